//! Places a plan's buffers in its workspace.

use kdsl::DType;
use kdsl_runtime::Tensor;

use crate::{Error, Result, validate};

/// Each buffer begins on a GPU's cache line, if the workspace does.
const LINE: usize = 128;
/// The widest access that a kernel makes.
const ALIGN: u64 = 16;

/// Hands out places, one after another.
#[derive(Default)]
pub(crate) struct Arena {
    /// The size so far, saturating.
    pub bytes: usize,
}

/// A row-major tensor's place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer<const N: usize> {
    offset: usize,
    dtype: DType,
    shape: [usize; N],
}

impl Arena {
    pub fn take<const N: usize>(&mut self, dtype: DType, shape: [usize; N]) -> Buffer<N> {
        let bytes = shape.into_iter().fold(dtype.size(), usize::saturating_mul);
        let offset = self.bytes;
        self.bytes = offset.saturating_add(bytes.div_ceil(LINE).saturating_mul(LINE));
        Buffer { offset, dtype, shape }
    }

    /// A workspace within the workspace.
    pub fn scratch(&mut self, bytes: usize) -> Buffer<1> {
        self.take(DType::U8, [bytes])
    }
}

impl<const N: usize> Buffer<N> {
    pub fn of(&self, workspace: &Tensor) -> Result<Tensor> {
        workspace.carve(self.offset, self.dtype, &self.shape)
    }

    /// The same place, with fewer elements along `axis`.
    pub fn shortened(mut self, axis: usize, len: usize) -> Self {
        self.shape[axis] = len.min(self.shape[axis]);
        self
    }
}

/// Refuses a workspace that can't hold buffers of `bytes` in all.
pub(crate) fn check(workspace: &Tensor, bytes: usize) -> Result<()> {
    let fault = if bytes == 0 {
        return Ok(());
    } else if workspace.size_in_bytes() < bytes {
        format!("should have at least {bytes} bytes")
    } else if !workspace.is_contiguous() || !workspace.address().is_multiple_of(ALIGN) {
        format!("should be contiguous and aligned to {ALIGN} bytes")
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("`workspace` is {workspace}, but {fault}")))
}

/// As [`check`], and refuses one that overlaps any of `tensors`. The runtime sees to that only
/// within a launch, and one launch's buffers may be the next one's inputs.
pub(crate) fn check_apart<'a>(
    workspace: &Tensor,
    bytes: usize,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    check(workspace, bytes)?;
    validate::apart(("workspace", &workspace.carve(0, DType::U8, &[bytes])?), tensors)
}
