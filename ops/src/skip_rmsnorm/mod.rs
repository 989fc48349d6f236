//! A residual add and RMSNorm in one pass: ONNX Runtime's `SkipSimplifiedLayerNormalization`.

pub(crate) mod operator;
mod reference;
mod rival;

use kdsl::DType;

use crate::{Error, Result, validate};

/// Its dimensions, dtypes and attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem {
    pub rows: usize,
    pub hidden: usize,
    /// The rows of `skip`, which repeat where they are fewer than `rows`.
    pub skip_rows: usize,
    pub dtype: DType,
    pub bias: Option<DType>,
    pub residual: bool,
    pub epsilon: f32,
}

impl Problem {
    pub fn validate(&self) -> Result<()> {
        validate::positive([("hidden", self.hidden)])?;
        validate::floats([("input", Some(self.dtype)), ("bias", self.bias)])?;
        if !(0.0..f32::INFINITY).contains(&self.epsilon) {
            let epsilon = self.epsilon;
            return Err(Error::Invalid(format!(
                "`epsilon` is {epsilon}, but should be finite and at least 0"
            )));
        }
        Ok(())
    }
}

/// Refuses a `skip` that is neither like `input` nor one sequence of it.
pub(crate) fn check_skip(input: &[usize], skip: &[usize]) -> Result<()> {
    let others = match *input {
        _ if skip == input => return Ok(()),
        [_, seq, hidden] if skip == [seq, hidden] || skip == [1, seq, hidden] => return Ok(()),
        [_, seq, hidden] => format!(", {:?} or {:?}", [1, seq, hidden], [seq, hidden]),
        _ => String::new(),
    };
    Err(Error::Invalid(format!(
        "`skip` is {skip:?}, but beside `input` it should be {input:?}{others}"
    )))
}
