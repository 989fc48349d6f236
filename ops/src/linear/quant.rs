//! GGML's block formats.

use std::fmt;

use crate::{Error, Result};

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
}

impl Quant {
    /// The format of this name, in either case.
    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Q4K, Self::Q6K, Self::Q8_0]
            .into_iter()
            .find(|quant| quant.name().eq_ignore_ascii_case(name))
    }

    /// Its name, such as `q4_k`.
    const fn name(self) -> &'static str {
        ["q4_k", "q6_k", "q8_0"][self as usize]
    }

    /// The weights in a block.
    pub(super) const fn block_weights(self) -> usize {
        [256, 256, 32][self as usize]
    }

    /// The bytes of a block.
    pub(super) const fn block_bytes(self) -> usize {
        [144, 210, 34][self as usize]
    }

    /// The bytes of a row of `k` weights. Fails unless they are whole blocks.
    pub fn row_bytes(self, k: usize) -> Result<usize> {
        let block = self.block_weights();
        if !k.is_multiple_of(block) {
            return Err(Error::Invalid(format!(
                "`k` is {k}, but a {self} `weight` has whole blocks of {block} along it"
            )));
        }
        Ok((k / block).saturating_mul(self.block_bytes()))
    }
}

impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
