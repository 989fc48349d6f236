//! Places a plan's buffers in its workspace.

use kdsl::DType;
use kdsl_runtime::Tensor;

use crate::Result;

/// Each buffer begins on a GPU's cache line.
const ALIGN: usize = 128;

/// Hands out places, one after another.
#[derive(Default)]
pub(super) struct Arena {
    /// The size so far, saturating.
    pub bytes: usize,
}

/// A row-major tensor's place.
pub(super) struct Buffer {
    offset: usize,
    dtype: DType,
    shape: Vec<usize>,
}

impl Arena {
    pub fn take(&mut self, dtype: DType, shape: &[usize]) -> Buffer {
        let bytes = shape.iter().copied().fold(dtype.size(), usize::saturating_mul);
        let offset = self.bytes;
        self.bytes = offset.saturating_add(bytes.div_ceil(ALIGN).saturating_mul(ALIGN));
        Buffer { offset, dtype, shape: shape.into() }
    }

    /// A workspace within the workspace.
    pub fn scratch(&mut self, bytes: usize) -> Buffer {
        self.take(DType::U8, &[bytes])
    }
}

impl Buffer {
    pub fn of(&self, workspace: &Tensor) -> Result<Tensor> {
        workspace.carve(self.offset, self.dtype, &self.shape)
    }
}
