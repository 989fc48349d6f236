//! GGUF, versions 2 and 3: metadata, a list of tensors, then their aligned data.

use std::io::{self, BufReader, Read, Seek};

use anyhow::{bail, ensure};
use kdsl::DType;
use serde_json::{Map, Value};

use super::shard::{Entries, Entry};
use crate::harness::Layout;

const MAX_NAME_BYTES: u64 = 65_535;
/// A value may be a whole `tokenizer.json`.
const MAX_TEXT_BYTES: u64 = 1 << 26;
const MAX_TENSORS: u64 = 1 << 20;
/// Values of metadata, a tokenizer's every word included.
const MAX_VALUES: u64 = 1 << 26;
const MAX_RANK: u32 = 4;
const MAX_ARRAY_DEPTH: usize = 8;

/// The codes of the types of metadata that are not simply skipped.
const U16: u32 = 2;
const U32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// GGML's tensor types by their codes. A gap is a type that was withdrawn.
const TYPES: [&str; 40] = [
    "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K",
    "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S",
    "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M", "BF16", "", "", "", "TQ1_0", "TQ2_0", "",
    "", "", "MXFP4",
];

/// Each supported block format, with the weights and the bytes in a block.
const BLOCKS: [(&str, usize, usize); 7] = [
    ("q4_0", 32, 18),
    ("q5_0", 32, 22),
    ("q5_1", 32, 24),
    ("q8_0", 32, 34),
    ("q4_k", 256, 144),
    ("q5_k", 256, 176),
    ("q6_k", 256, 210),
];

/// Which of a model's files this is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Split {
    /// From 0, where a file's name counts from 1.
    pub index: u16,
    /// A whole model has 0 or 1.
    pub count: u16,
}

/// What a header says. Its `metadata` has only the keys that were asked for.
pub(super) struct Contents {
    pub entries: Entries,
    pub split: Split,
    #[cfg_attr(not(feature = "models"), expect(dead_code))]
    pub metadata: Map<String, Value>,
}

pub(super) fn read(
    reader: BufReader<impl Read + Seek>,
    keeps: &dyn Fn(&str) -> bool,
) -> anyhow::Result<Contents> {
    Header { reader, values: 0 }.read(keeps).map_err(|error| {
        match error.downcast_ref::<io::Error>() {
            Some(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                anyhow::anyhow!("it is truncated within its GGUF header")
            }
            _ => error,
        }
    })
}

struct Header<R> {
    reader: BufReader<R>,
    values: u64,
}

impl<R: Read + Seek> Header<R> {
    fn read(mut self, keeps: &dyn Fn(&str) -> bool) -> anyhow::Result<Contents> {
        let [_magic, version] = [self.u32()?, self.u32()?];
        ensure!(
            matches!(version, 2 | 3),
            "it is GGUF version {version}; little-endian 2 and 3 are read"
        );
        let [tensors, keys] = [self.u64()?, self.u64()?];
        ensure!(
            tensors <= MAX_TENSORS,
            "its {tensors} tensors are past the limit of {MAX_TENSORS}"
        );
        let (mut alignment, mut split, mut metadata) = (32, Split::default(), Map::new());
        for _ in 0..keys {
            match (self.name()?.as_str(), self.u32()?) {
                ("general.alignment", U32) => alignment = self.u32()?,
                ("split.no", U16) => split.index = self.bytes().map(u16::from_le_bytes)?,
                ("split.count", U16) => split.count = self.bytes().map(u16::from_le_bytes)?,
                (key, kind) if keeps(key) => _ = metadata.insert(key.into(), self.value(kind, 0)?),
                (_, kind) => self.skip(kind, 1, 0)?,
            }
        }
        ensure!(alignment > 0, "its general.alignment is 0");
        let Split { index, count } = split;
        ensure!(index < count.max(1), "its split.no is {index}, but its split.count is {count}");
        let mut entries: Entries = (0..tensors).map(|_| self.tensor()).collect::<Result<_, _>>()?;
        let data = self.reader.stream_position()?.next_multiple_of(alignment.into());
        entries.values_mut().for_each(|entry| entry.offset = entry.offset.saturating_add(data));
        Ok(Contents { entries, split, metadata })
    }

    fn tensor(&mut self) -> anyhow::Result<(String, Entry)> {
        let (name, rank) = (self.name()?, self.u32()?);
        ensure!(
            rank <= MAX_RANK,
            "`{name}` has {rank} dimensions, past GGUF's limit of {MAX_RANK}"
        );
        let mut shape = Vec::new();
        for _ in 0..rank {
            shape.insert(0, usize::try_from(self.u64()?)?);
        }
        let (code, offset) = (self.u32()?, self.u64()?);
        let known = TYPES.get(code as usize).filter(|name| !name.is_empty());
        let kind = known.map_or_else(|| format!("number {code}"), |&name| name.into());
        let block = BLOCKS.into_iter().find(|block| block.0.eq_ignore_ascii_case(&kind));
        let layout = match (block, shape.last_mut()) {
            (Some((_, weights, bytes)), Some(row)) => {
                ensure!(
                    row.is_multiple_of(weights),
                    "`{name}` has rows of {row}, not whole {kind} blocks"
                );
                *row = (*row / weights).saturating_mul(bytes);
                Ok(Layout { dtype: DType::U8, shape })
            }
            _ => kind.parse().map(|dtype| Layout { dtype, shape }).map_err(|_| kind),
        };
        Ok((name, Entry { layout, block_format: block.map(|block| block.0), offset }))
    }

    fn value(&mut self, kind: u32, depth: usize) -> anyhow::Result<Value> {
        self.count(1, depth)?;
        Ok(match kind {
            0 => self.bytes().map(u8::from_le_bytes)?.into(),
            1 => self.bytes().map(i8::from_le_bytes)?.into(),
            U16 => self.bytes().map(u16::from_le_bytes)?.into(),
            3 => self.bytes().map(i16::from_le_bytes)?.into(),
            U32 => self.u32()?.into(),
            5 => self.bytes().map(i32::from_le_bytes)?.into(),
            6 => self.bytes().map(f32::from_le_bytes)?.into(),
            7 => (self.bytes()? != [0]).into(),
            STRING => self.text(MAX_TEXT_BYTES)?.into(),
            ARRAY => {
                let (kind, count) = (self.u32()?, self.u64()?);
                (0..count).map(|_| self.value(kind, depth + 1)).collect::<Result<_, _>>()?
            }
            10 => self.u64()?.into(),
            11 => self.bytes().map(i64::from_le_bytes)?.into(),
            12 => self.bytes().map(f64::from_le_bytes)?.into(),
            _ => bail!("its metadata has a value of the unknown type {kind}"),
        })
    }

    /// Passes over `count` values of metadata.
    fn skip(&mut self, kind: u32, count: u64, depth: usize) -> anyhow::Result<()> {
        self.count(count, depth)?;
        match kind {
            0 | 1 | 7 => self.pass(count),
            2 | 3 => self.pass(2 * count),
            4..=6 => self.pass(4 * count),
            10..=12 => self.pass(8 * count),
            STRING => (0..count).try_for_each(|_| self.u64().and_then(|length| self.pass(length))),
            ARRAY => (0..count).try_for_each(|_| {
                let (kind, count) = (self.u32()?, self.u64()?);
                self.skip(kind, count, depth + 1)
            }),
            _ => bail!("its metadata has a value of the unknown type {kind}"),
        }
    }

    fn count(&mut self, count: u64, depth: usize) -> anyhow::Result<()> {
        self.values = self.values.saturating_add(count);
        ensure!(self.values <= MAX_VALUES, "its metadata is past the limit of {MAX_VALUES} values");
        ensure!(depth <= MAX_ARRAY_DEPTH, "its arrays nest past the limit of {MAX_ARRAY_DEPTH}");
        Ok(())
    }

    fn pass(&mut self, bytes: u64) -> anyhow::Result<()> {
        ensure!(bytes <= u32::MAX.into(), "its metadata has a value of {bytes} bytes");
        Ok(self.reader.seek_relative(bytes.cast_signed())?)
    }

    fn name(&mut self) -> anyhow::Result<String> {
        self.text(MAX_NAME_BYTES)
    }

    fn text(&mut self, most: u64) -> anyhow::Result<String> {
        let length = self.u64()?;
        ensure!(length <= most, "a string in its header is past the limit of {most} bytes");
        let mut bytes = vec![0; length as usize];
        self.reader.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn u32(&mut self) -> anyhow::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> anyhow::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn bytes<const N: usize>(&mut self) -> anyhow::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A header with an array of two strings, an alignment, a split, and a Q4_K and a Q3_K tensor.
    fn sample() -> Vec<u8> {
        let (word, long) = (|n: u32| n.to_le_bytes().to_vec(), |n: u64| n.to_le_bytes().to_vec());
        let text = |text: &str| [long(text.len() as u64), text.into()].concat();
        let tensor = |name, code, at| {
            [text(name), word(2), long(512), long(3), word(code), long(at)].concat()
        };
        let words = [text("tokens"), word(ARRAY), word(STRING), long(2), text("a"), text("bc")];
        let alignment = [text("general.alignment"), word(U32), word(256)];
        let start = [b"GGUF".to_vec(), word(3), long(2), long(4)];
        let split =
            [text("split.no"), word(U16), vec![1, 0], text("split.count"), word(U16), vec![3, 0]];
        [
            start.concat(),
            words.concat(),
            alignment.concat(),
            split.concat(),
            tensor("w", 12, 0),
            tensor("v", 11, 1024),
        ]
        .concat()
    }

    fn read(bytes: &[u8]) -> anyhow::Result<(Entries, Split)> {
        let [plain, whole] =
            [false, true].map(|all| super::read(BufReader::new(io::Cursor::new(bytes)), &|_| all));
        if bytes == sample() {
            assert_eq!(whole?.metadata["tokens"], serde_json::json!(["a", "bc"]));
        }
        plain.map(|contents| (contents.entries, contents.split))
    }

    #[test]
    fn a_quantised_tensor_is_rows_of_bytes() {
        let (entries, split) = read(&sample()).unwrap();
        assert_eq!(split, Split { index: 1, count: 3 });
        assert_eq!(entries["w"].layout, Ok(Layout { dtype: DType::U8, shape: vec![3, 288] }));
        assert_eq!((entries["w"].block_format, entries["w"].offset), (Some("q4_k"), 256));
        assert_eq!((&entries["v"].layout, entries["v"].offset), (&Err("Q3_K".into()), 1280));
    }

    #[test]
    fn every_truncation_says_so() {
        let sample = sample();
        for length in 0..sample.len() {
            let error = read(&sample[..length]).err().unwrap();
            assert!(error.to_string().contains("truncated"), "{length}: {error}");
        }
    }

    #[test]
    fn each_limit_is_named() {
        let (word, long) = (|n: u32| n.to_le_bytes().to_vec(), |n: u64| n.to_le_bytes().to_vec());
        let start = |tensors, keys| [b"GGUF".to_vec(), word(3), long(tensors), long(keys)].concat();
        let key = |kind| [start(0, 1), long(0), word(kind)].concat();
        let nested = [word(ARRAY), long(1)].concat().repeat(MAX_ARRAY_DEPTH + 1);
        for (parts, keeps, words) in [
            (vec![start(MAX_TENSORS + 1, 0)], false, "tensors are past the limit of 1048576"),
            (vec![start(1, 0), long(0), word(5)], false, "5 dimensions, past GGUF's limit of 4"),
            (vec![start(1, 0), long(MAX_NAME_BYTES + 1)], false, "limit of 65535 bytes"),
            (vec![key(STRING), long(MAX_TEXT_BYTES + 1)], true, "limit of 67108864 bytes"),
            (vec![key(ARRAY), word(U32), long(MAX_VALUES)], false, "limit of 67108864 values"),
            (vec![key(ARRAY), nested.clone()], false, "nest past the limit of 8"),
            (vec![key(ARRAY), nested.clone()], true, "nest past the limit of 8"),
        ] {
            let reader = BufReader::new(io::Cursor::new(parts.concat()));
            let error = super::read(reader, &|_| keeps).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn no_damaged_byte_panics_or_adds_a_tensor() {
        // Every code of a type, and lengths from small to huge.
        let (whole, bytes) = (sample(), (0..=40).chain([0x7f, 0x80, 0xc3, 0xff]));
        for (at, byte) in itertools::iproduct!(0..whole.len(), bytes) {
            let mut damaged = whole.clone();
            damaged[at] = byte;
            assert!(read(&damaged).map_or(0, |(entries, _)| entries.len()) <= 2);
        }
    }
}
