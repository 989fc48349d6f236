//! A mixture-of-experts router: `logits = x·weightᵀ + bias`, in f32.

pub(crate) mod operator;
pub(crate) mod reference;
pub(crate) mod rival;

use kdsl::DType;

use crate::{Result, validate};

/// The most tokens for which m is a constant of the kernel.
pub(crate) const MAX_STATIC_TOKENS: usize = 32;

/// A router's dimensions, dtypes and attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub x_dtype: DType,
    pub w_dtype: DType,
    pub bias: Option<DType>,
    /// Whether a row's bits must not depend on m.
    pub batch_invariant: bool,
}

impl Problem {
    pub fn validate(&self) -> Result<()> {
        validate::positive([("k", self.k), ("n", self.n)])?;
        let (x, weight) = (Some(self.x_dtype), Some(self.w_dtype));
        validate::floats([("x", x), ("weight", weight), ("bias", self.bias)])
    }
}
