//! Scaled dot-product attention and its gradients, in memory that is linear in the sequence.
//!
//! Tensors are `[batch, heads, seq, head_dim]` with any strides, so `q`, `k` and `v` may be slices
//! of one projection. There are no atomics, and a plan gives the same bits on every run.
//!
//! ```
//! use kdsl::DType;
//! use kdsl_ops::{Tunables, attention::{Attention, Shape}};
//! use kdsl_runtime::{Device, DeviceKind, DeviceOptions};
//!
//! let queue = Device::open(&DeviceOptions::new(DeviceKind::Cpu))?.queue();
//! let shape = Shape { batch: 1, heads: 2, seq: 50, head_dim: 8, dtype: DType::F32, causal: true };
//! let attention = Attention::new(queue.target(), shape, &Tunables::new())?;
//!
//! let qkv = queue.zeros(DType::F32, &[1, 50, 3, 2, 8])?.permute(&[2, 0, 3, 1, 4])?;
//! let (q, k, v) = (qkv.select(0, 0)?, qkv.select(0, 1)?, qkv.select(0, 2)?);
//! let out = queue.zeros(DType::F32, &shape.dims())?;
//! attention.launch(&queue, [&q, &k, &v], &out, None)?;
//! # Ok::<(), kdsl_ops::Error>(())
//! ```

mod cpu;
mod gpu;
pub(crate) mod operator;
pub(crate) mod reference;
mod schedule;

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

use self::schedule::{Pass, Tiling};
use crate::{Error, Result, Tunables, validate};

const MAX_HEAD_DIM: usize = 128;
/// Each buffer in a workspace begins on a cache line.
const ALIGN: usize = 64;

/// An attention layer's dimensions and attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Sequences, which may be 0.
    pub batch: usize,
    /// Heads of each sequence.
    pub heads: usize,
    /// Positions of each sequence.
    pub seq: usize,
    /// Elements of a query, a key or a value: up to 128.
    pub head_dim: usize,
    /// f32, f16 or bf16.
    pub dtype: DType,
    /// Whether position i sees only the positions up to i.
    pub causal: bool,
}

impl Shape {
    /// `[batch, heads, seq, head_dim]`.
    pub fn dims(&self) -> [usize; 4] {
        [self.batch, self.heads, self.seq, self.head_dim]
    }

    fn rows(&self) -> [usize; 3] {
        [self.batch, self.heads, self.seq]
    }

    fn validate(&self) -> Result<()> {
        let Self { heads, seq, head_dim, .. } = *self;
        validate::positive([("heads", heads), ("seq", seq), ("head_dim", head_dim)])?;
        if head_dim > MAX_HEAD_DIM {
            return Err(Error::Invalid(format!(
                "`head_dim` is {head_dim}, but should be at most {MAX_HEAD_DIM}"
            )));
        }
        validate::floats([("q", Some(self.dtype))])
    }

    fn check<const N: usize>(&self, names: [&str; N], tensors: [&Tensor; N]) -> Result<()> {
        names.into_iter().zip(tensors).try_for_each(|(name, tensor)| {
            validate::layout(name, Some(tensor), Some(self.dtype), &self.dims())
        })
    }
}

/// The room that a buffer takes in a workspace, saturating.
fn room(dtype: DType, shape: &[usize]) -> usize {
    let bytes = shape.iter().copied().fold(dtype.size(), usize::saturating_mul);
    bytes.div_ceil(ALIGN).saturating_mul(ALIGN)
}

/// What turns q·k into a score.
fn score_scale(head_dim: usize) -> f32 {
    (head_dim as f64).sqrt().recip() as f32
}

/// What turns q·k into a score in powers of two.
fn exponent_scale(head_dim: usize) -> f32 {
    (std::f64::consts::LOG2_E / (head_dim as f64).sqrt()) as f32
}

/// `out` = softmax(q·kᵀ/√head_dim)·v, in one launch.
#[derive(Clone, Debug)]
pub struct Attention {
    shape: Shape,
    tiling: Tiling,
    tunables: Tunables,
}

impl Attention {
    /// Chooses whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        let (tiling, tunables) = schedule::choose(Pass::Forward, target, &shape, pinned)?;
        Ok(Self { shape, tiling, tunables })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// Writes `out`, and [`lse`](Saved::lse) if a backward pass will follow.
    pub fn launch(
        &self,
        queue: &Queue,
        [q, k, v]: [&Tensor; 3],
        out: &Tensor,
        lse: Option<&Tensor>,
    ) -> Result<()> {
        let Self { shape, .. } = self;
        shape.check(["q", "k", "v", "out"], [q, k, v, out])?;
        validate::layout("lse", lse, Some(DType::F32), &shape.rows())?;
        let causal = shape.causal;
        match self.tiling {
            Tiling::Warps(tiling) => {
                queue.launch(gpu::Attention { causal, tiling }.bind(q, k, v, out, lse))
            }
            Tiling::Panels(tiling, _) => {
                queue.launch(cpu::AttentionPanels { causal, tiling }.bind(q, k, v, out, lse))
            }
        }
    }
}

/// What [`Attention`] wrote for the same `q`, `k` and `v`.
#[derive(Clone, Copy, Debug)]
pub struct Saved<'a> {
    /// Its result.
    pub out: &'a Tensor,
    /// f32 `[batch, heads, seq]`: the log of each query's Σ exp(score), times √head_dim. In the
    /// units of q·k it cancels a huge score exactly.
    pub lse: &'a Tensor,
}

/// The gradients of [`Attention`]. It computes the scores anew, a tile at a time.
#[derive(Clone, Debug)]
pub struct AttentionBackward {
    shape: Shape,
    tiling: Tiling,
    tunables: Tunables,
}

impl AttentionBackward {
    /// Chooses whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        let (tiling, tunables) = schedule::choose(Pass::Backward, target, &shape, pinned)?;
        Ok(Self { shape, tiling, tunables })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// The size of the workspace, whose contents don't matter.
    pub fn workspace_bytes(&self) -> usize {
        room(DType::F32, &self.shape.rows()).saturating_add(room(DType::F32, &self.partial_dims()))
    }

    /// A CPU's unfinished `dq`, padded to whole panels both ways.
    fn partial_dims(&self) -> [usize; 5] {
        let Tiling::Panels(tiling, parts) = self.tiling else { return [0; 5] };
        let Shape { batch, heads, seq, head_dim, .. } = self.shape;
        let [seq, head_dim] = [seq, head_dim].map(|size| size.next_multiple_of(tiling.width));
        [batch, heads, parts, seq, head_dim]
    }

    /// Writes `dq`, `dk` and `dv`, given the gradient of the forward pass's result.
    pub fn launch(
        &self,
        queue: &Queue,
        [q, k, v]: [&Tensor; 3],
        Saved { out, lse }: Saved<'_>,
        dout: &Tensor,
        [dq, dk, dv]: [&Tensor; 3],
        workspace: &Tensor,
    ) -> Result<()> {
        let Self { shape, .. } = self;
        shape.check(["q", "k", "v", "out", "dout"], [q, k, v, out, dout])?;
        shape.check(["dq", "dk", "dv"], [dq, dk, dv])?;
        validate::layout("lse", Some(lse), Some(DType::F32), &shape.rows())?;
        let (has, needs) = (workspace.size_in_bytes(), self.workspace_bytes());
        if has < needs {
            return Err(Error::Invalid(format!(
                "`workspace` has {has} bytes, but should have at least {needs}"
            )));
        }
        let (delta, causal) = (&workspace.carve(0, DType::F32, &shape.rows())?, shape.causal);
        match self.tiling {
            Tiling::Warps(tiling) => {
                let by_query = gpu::AttentionDq { causal, tiling };
                queue.launch(by_query.bind(q, k, v, out, lse, dout, dq, delta))?;
                let by_key = gpu::AttentionDkv { causal, tiling };
                queue.launch(by_key.bind(q, k, v, lse, delta, dout, dk, dv))
            }
            Tiling::Panels(tiling, _) => {
                let (start, rows) = (room(DType::F32, &shape.rows()), tiling.rows);
                let partial = &workspace.carve(start, DType::F32, &self.partial_dims())?;
                queue.launch(cpu::AttentionDelta { rows }.bind(out, dout, delta))?;
                let gradients = cpu::AttentionGradients { causal, tiling };
                queue.launch(gradients.bind(q, k, v, lse, delta, dout, partial, dk, dv))?;
                queue.launch(cpu::AttentionSumParts { rows }.bind(partial, dq))
            }
        }
    }
}
