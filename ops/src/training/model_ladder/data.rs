//! The rungs that only load a batch.

use std::{fmt, io::Write, sync::OnceLock};

use crate::{
    op::{Error, Expect, Result, Tensor},
    training::{corpus::Corpus, layers::check_tokens},
};

/// The step whose batch is read. It is the file's last.
const STEP: usize = 3;

/// Reads a batch of `count` tokens from a temporary file, which its first launch writes.
pub struct Loader {
    count: usize,
    vocab: usize,
    corpus: OnceLock<Result<Corpus>>,
}

/// The file's token at this place.
fn token(at: usize, vocab: usize) -> u16 {
    (at * 7919 % vocab.min(1 << 16)) as u16
}

pub fn expect<'a>(count: usize, vocab: usize) -> Expect<'a> {
    Expect::each("tokens", move |at| {
        (token(STEP * count + at % count + at / count, vocab).into(), 0.0)
    })
}

impl Loader {
    pub fn new(count: usize, vocab: usize) -> Result<Self> {
        check_tokens(count)?;
        Ok(Self { count, vocab, corpus: OnceLock::new() })
    }

    fn write(&self) -> Result<Corpus> {
        let bytes: Vec<_> = (0..=(STEP + 1) * self.count)
            .flat_map(|at| token(at, self.vocab).to_le_bytes())
            .collect();
        let file = tempfile::tempfile().and_then(|mut file| file.write_all(&bytes).map(|()| file));
        let file = file.map_err(|error| {
            Error::Invalid(format!("can't write a temporary file of tokens: {error}"))
        })?;
        let corpus = Corpus::of_file("the temporary file of tokens".into(), file)?;
        corpus.check(self.count, self.vocab).map(|()| corpus)
    }

    /// Makes the inputs and the targets on the host, and copies them to any `tokens` that has memory.
    pub fn load(&self, tokens: Option<&Tensor>) -> Result<()> {
        let batch = self
            .corpus
            .get_or_init(|| self.write())
            .as_ref()
            .map_err(Error::clone)?
            .batch(STEP, self.count)?;
        let both = std::hint::black_box([&batch[..self.count], &batch[1..]].concat());
        tokens
            .filter(|tokens| tokens.device().is_some())
            .map_or(Ok(()), |tokens| tokens.write(&both))
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a loader of {} tokens", self.count)
    }
}
