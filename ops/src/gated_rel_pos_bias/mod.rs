//! WavLM's gated relative position bias: ONNX Runtime's `GatedRelativePositionBias`.

pub(crate) mod operator;
mod reference;
mod rival;

use kdsl::DType;

use crate::{Error, Result, validate};

/// Its dimensions and dtypes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem {
    pub batch: usize,
    pub seq: usize,
    pub num_heads: usize,
    pub head_size: usize,
    pub d: usize,
    pub dtype: DType,
    pub query_bias: DType,
    pub bias: DType,
}

impl Problem {
    pub fn validate(&self) -> Result<()> {
        let Self { num_heads, head_size, d, .. } = *self;
        validate::positive([("num_heads", num_heads), ("head_size", head_size), ("d", d)])?;
        if d % 2 == 1 {
            return Err(Error::Invalid(format!(
                "`weight` is [{head_size}, {d}], but its `d` should be even: each gate sums a half"
            )));
        }
        validate::floats([
            ("query_layer", Some(self.dtype)),
            ("query_bias", Some(self.query_bias)),
            ("bias", Some(self.bias)),
        ])
    }
}
