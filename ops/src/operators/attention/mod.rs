//! Scaled dot-product attention, in memory that is linear in the sequence.

mod backward;
pub(super) mod bounds;
mod cpu;
mod excess;
mod expect;
mod gpu;
mod groups;
mod masked_rows;
mod range;
pub(crate) mod reference;
mod schedule;
mod wgmma;

use either::{Either, Left, Right};

pub(crate) use self::backward::BothPasses;
pub use self::backward::{Backward, BackwardArgs, BackwardTunables};
use self::schedule::Tiling;
use super::common::{QUIET, check_kv_heads};
use crate::op::*;

pub(crate) const MAX_HEAD_DIM: usize = 256;

/// Scaled dot-product attention, causal or not, with grouped queries.
///
/// `out = softmax(q·kᵀ/√head_dim)·v`, in one launch. Tensors may have any strides, so `q`, `k` and
/// `v` may be slices of one projection. There are no atomics, and a plan gives the same bits on every run.
#[operator("attention", backward = Backward)]
#[rustfmt::skip]
pub struct Forward {
    #[range(0..)] batch: usize,
    heads: usize,
    seq: usize,
    #[range(..=MAX_HEAD_DIM)] head_dim: usize,
    #[default(DType::F16)] dtype: DType,
    /// Whether query i sees only the keys up to i + `kv_seq` − `seq`.
    #[default(true)] causal: bool,
    /// It divides `heads`, and each run of `heads / kv_heads` of them shares its keys and values.
    #[added] #[follows(heads)] kv_heads: usize,
    #[added] #[follows(seq)] kv_seq: usize,

    #[tensor(dtype[batch, heads, seq, head_dim])] #[values(Values::normal(1.0).quiet_rows(QUIET))] q: Input,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] k: Input,
    #[tensor(dtype[batch, kv_heads, kv_seq, head_dim])] v: Input,
    #[tensor(dtype[batch, heads, seq, head_dim])] out: Output,
    /// For a backward pass: the log of each query's Σ exp(score), times √head_dim. In the units of
    /// q·k it cancels a huge score exactly.
    #[tensor(f32[batch, heads, seq])] lse: Option<Output>,

    #[tune] schedule: schedule::Kind,
    #[tune] warps: usize, #[tune] rows: usize, #[tune] columns: usize, #[tune] stages: usize,
    #[tune] unroll: usize, #[tune] blocks_per_sm: usize,
}

/// 1/√head_dim, which turns q·k into a score.
fn score_scale(head_dim: usize) -> f32 {
    (head_dim as f64).sqrt().recip() as f32
}

/// log₂e/√head_dim, which turns q·k into an argument for `exp2`.
fn exponent_scale(head_dim: usize) -> f32 {
    (std::f64::consts::LOG2_E / (head_dim as f64).sqrt()) as f32
}

impl Op for Forward {
    type Cut = Either<Tiling, wgmma::Tiling>;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        schedule::forward(&self.without_masked_rows().folded(), t)
    }

    fn launch(&self, &tiling: &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { q, k, v, out, lse, .. } = args;
        self.fill_masked_rows(queue, out, lse)?;
        let of = |tensor| self.fold(self.skip_masked_rows(tensor)?);
        let (q, out, lse) = (&of(q)?, &of(out)?, lse.map(of).transpose()?);
        let (lse, causal) = (lse.as_ref(), self.without_masked_rows().folded().causal);
        match tiling {
            Left(Tiling::Warps(tiling)) => {
                queue.launch(gpu::Attention { causal, tiling }.bind(q, k, v, out, lse))
            }
            Right(tiling) => {
                queue.launch(wgmma::AttentionWgmma { causal, tiling }.bind(q, k, v, out, lse))
            }
            Left(Tiling::Panels { tiling, .. }) => {
                queue.launch(cpu::AttentionPanels { causal, tiling }.bind(q, k, v, out, lse))
            }
        }
    }

    fn validate(&self) -> Result<()> {
        check_kv_heads(self.heads, self.kv_heads)
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        expect::by_head(self, inputs, ["out", "lse"], |bounds, _| bounds.outputs())
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        schedule::candidates(&self.without_masked_rows().folded(), t, false)
    }

    /// Two matrix products, over the unmasked scores only.
    fn flops(&self) -> Option<f64> {
        let Self { batch, heads, seq, head_dim, kv_seq, causal, .. } = self.without_masked_rows();
        let seen = kv_seq as f64 - if causal { (seq - 1) as f64 / 2.0 } else { 0.0 };
        Some([batch, heads, seq, head_dim].iter().fold(4.0 * seen, |all, &dim| all * dim as f64))
    }
}
