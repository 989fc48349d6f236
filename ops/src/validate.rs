//! Checks that the operators' problems share.

use kdsl::DType;
use kdsl_runtime::Tensor;

use crate::{Error, Result};

/// Refuses a size of 0.
pub(crate) fn positive<const N: usize>(sizes: [(&str, usize); N]) -> Result<()> {
    match sizes.iter().find(|(_, size)| *size == 0) {
        Some((name, _)) => Err(Error::Invalid(format!("`{name}` is 0, but should be at least 1"))),
        None => Ok(()),
    }
}

/// Refuses a tensor, where there is one, that isn't f32, f16 or bf16.
pub(crate) fn floats<const N: usize>(tensors: [(&str, Option<DType>); N]) -> Result<()> {
    tensors.into_iter().try_for_each(|(name, dtype)| match dtype {
        None | Some(DType::F32 | DType::F16 | DType::BF16) => Ok(()),
        Some(other) => {
            Err(Error::Invalid(format!("`{name}` is {other}, but should be f32, f16 or bf16")))
        }
    })
}

/// Refuses a tensor, where there is one, of another shape, or of another dtype if one is named.
pub(crate) fn layout(
    name: &str,
    tensor: Option<&Tensor>,
    dtype: Option<DType>,
    shape: &[usize],
) -> Result<()> {
    match tensor {
        Some(tensor)
            if tensor.shape() != shape || dtype.is_some_and(|dtype| dtype != tensor.dtype()) =>
        {
            let (is, wanted) = (tensor.dtype(), dtype.unwrap_or(tensor.dtype()));
            Err(Error::Invalid(format!(
                "`{name}` is {is}{:?}, but should be {wanted}{shape:?}",
                tensor.shape()
            )))
        }
        _ => Ok(()),
    }
}
