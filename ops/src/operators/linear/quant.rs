//! GGML's block formats.

use std::fmt;

use kdsl::DType;

use super::blocks::Packing;
use crate::op::{Choice, Error, Result};

/// How a weight is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `[n, k]` floats.
    Dense(DType),
    /// `[n, bytes of a row]` of `u8`.
    Blocks(Quant),
}

impl Format {
    pub(crate) fn quant(self) -> Option<Quant> {
        if let Self::Blocks(quant) = self { Some(quant) } else { None }
    }

    /// How rows of `k` weights are packed, if they are.
    pub(crate) fn packing(self, k: usize) -> Option<Packing> {
        self.quant().map(|quant| Packing::new(quant, k))
    }

    /// Refuses rows that are not whole blocks. `dim` is the parameter that gives their length, `k`.
    pub(crate) fn check_rows(self, tensor: &str, dim: &str, k: usize) -> Result<()> {
        self.quant().map_or(Ok(()), |quant| quant.check_rows(tensor, dim, k))
    }

    /// Turns the last dimension from weights into what is stored.
    pub(crate) fn adjust(self, shape: &mut [usize]) -> Result<()> {
        let rows = self.quant().zip(shape.last_mut());
        rows.map_or(Ok(()), |(quant, k)| quant.row_bytes(*k).map(|bytes| *k = bytes))
    }
}

impl Choice for Format {
    const ALL: &'static [(&'static str, Self)] = &{
        let mut all = [("f32", Self::Dense(DType::F32)); 3 + FORMATS.len()];
        (all[1], all[2]) = (("f16", Self::Dense(DType::F16)), ("bf16", Self::Dense(DType::BF16)));
        let mut at = 0;
        while at < FORMATS.len() {
            all[3 + at] = (FORMATS[at].1, Self::Blocks(FORMATS[at].0));
            at += 1;
        }
        all
    };

    fn word(self) -> &'static str {
        match self {
            Self::Dense(dtype) => dtype.name(),
            Self::Blocks(quant) => quant.name(),
        }
    }
}

/// A format in which a row of weights is a run of blocks, each with scales of its own. It prints
/// as GGML names it, in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quant {
    /// `q4_k`: 256 weights in 144 bytes.
    Q4K,
    /// `q6_k`: 256 weights in 210 bytes.
    Q6K,
    /// `q8_0`: 32 weights in 34 bytes.
    Q8_0,
    /// `q4_0`: 32 weights in 18 bytes.
    Q4_0,
    /// `q5_0`: 32 weights in 22 bytes.
    Q5_0,
    /// `q5_k`: 256 weights in 176 bytes.
    Q5K,
    /// `q5_1`: 32 weights in 24 bytes.
    Q5_1,
}

/// Each format in the order of its declaration, with its name and a block's weights and bytes.
const FORMATS: [(Quant, &str, usize, usize); 7] = [
    (Quant::Q4K, "q4_k", 256, 144),
    (Quant::Q6K, "q6_k", 256, 210),
    (Quant::Q8_0, "q8_0", 32, 34),
    (Quant::Q4_0, "q4_0", 32, 18),
    (Quant::Q5_0, "q5_0", 32, 22),
    (Quant::Q5K, "q5_k", 256, 176),
    (Quant::Q5_1, "q5_1", 32, 24),
];

impl Quant {
    /// Its name, such as `q4_k`.
    const fn name(self) -> &'static str {
        FORMATS[self as usize].1
    }

    /// The weights in a block.
    pub(crate) const fn block_weights(self) -> usize {
        FORMATS[self as usize].2
    }

    /// The bytes of a block.
    pub(crate) const fn block_bytes(self) -> usize {
        FORMATS[self as usize].3
    }

    /// The bytes of a row of `k` weights. Fails unless they are whole blocks.
    pub fn row_bytes(self, k: usize) -> Result<usize> {
        self.check_rows("weight", "k", k)?;
        Ok((k / self.block_weights()).saturating_mul(self.block_bytes()))
    }

    fn check_rows(self, tensor: &str, dim: &str, k: usize) -> Result<()> {
        let block = self.block_weights();
        if !k.is_multiple_of(block) {
            return Err(Error::Invalid(format!(
                "`{dim}` is {k}, but a {self} `{tensor}` has whole blocks of {block} along it"
            )));
        }
        Ok(())
    }
}

impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
