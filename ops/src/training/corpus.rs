//! The tokens that a model trains on, and each step's batch of them.

use std::{fs::File, os::unix::fs::FileExt};

use crate::op::{Error, Result};

/// The tokens that `check` reads at a time.
const PIECE: usize = 1 << 20;

pub struct Corpus {
    /// What errors call it.
    name: String,
    source: Source,
    len: usize,
}

enum Source {
    /// Little-endian u16s, which are read as they are needed.
    File(File),
    #[cfg_attr(not(feature = "models"), expect(dead_code))]
    Memory(Vec<u32>),
}

impl Corpus {
    pub fn of_file(name: String, file: File) -> Result<Self> {
        let bytes = file.metadata().map_err(|error| unreadable(&name, error))?.len() as usize;
        if !bytes.is_multiple_of(2) {
            return Err(Error::Invalid(format!(
                "{name} has {bytes} bytes, but each of its tokens should be a u16"
            )));
        }
        Ok(Self { name, source: Source::File(file), len: bytes / 2 })
    }

    #[cfg(feature = "models")]
    pub fn of_tokens(name: String, tokens: Vec<u32>) -> Self {
        Self { name, len: tokens.len(), source: Source::Memory(tokens) }
    }

    /// Refuses too few tokens for a batch of `count`, and any that is past the vocabulary.
    pub fn check(&self, count: usize, vocab: usize) -> Result<()> {
        let Self { name, len, .. } = self;
        if *len == 0 {
            return Err(Error::Invalid(format!("{name} is empty")));
        }
        if *len <= count {
            return Err(Error::Invalid(format!(
                "{name} has {len} tokens, and a batch takes batch·seq + 1 = {}",
                count + 1
            )));
        }
        for start in (0..*len).step_by(PIECE) {
            let tokens = self.read(start, PIECE.min(len - start))?;
            if let Some(at) =
                tokens.iter().position(|&token| token.cast_unsigned() as usize >= vocab)
            {
                let (token, at) = (tokens[at], start + at);
                return Err(Error::Invalid(format!(
                    "token {at} of {name} is {token}, past the vocabulary, which has {vocab}"
                )));
            }
        }
        Ok(())
    }

    /// The `count + 1` tokens of a step. The inputs are all but the last, and the targets all but the first.
    pub fn batch(&self, step: usize, count: usize) -> Result<Vec<i32>> {
        self.read(step % ((self.len - 1) / count) * count, count + 1)
    }

    fn read(&self, start: usize, count: usize) -> Result<Vec<i32>> {
        match &self.source {
            Source::Memory(tokens) => {
                Ok(tokens[start..][..count].iter().map(|token| token.cast_signed()).collect())
            }
            Source::File(file) => {
                let mut bytes = vec![0; 2 * count];
                file.read_exact_at(&mut bytes, 2 * start as u64)
                    .map_err(|error| unreadable(&self.name, error))?;
                Ok(bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&token| u16::from_le_bytes(token).into())
                    .collect())
            }
        }
    }
}

fn unreadable(name: &str, error: std::io::Error) -> Error {
    Error::Invalid(format!("can't read {name}: {error}"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn corpus(len: u16) -> Corpus {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&(0..len).flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
        Corpus::of_file("it".into(), file).unwrap()
    }

    #[test]
    fn steps_start_over_when_too_few_tokens_are_left() {
        let firsts =
            |len| (0..4).map(|step| corpus(len).batch(step, 3).unwrap()[0]).collect::<Vec<_>>();
        assert_eq!([firsts(4), firsts(9), firsts(10)], [[0; 4], [0, 3, 0, 3], [0, 3, 6, 0]]);
        assert_eq!(corpus(10).batch(2, 3).unwrap(), [6, 7, 8, 9]);
    }
}
