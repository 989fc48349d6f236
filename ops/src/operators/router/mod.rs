//! A mixture-of-experts router.

pub(super) mod kernels;
pub(super) mod reference;
pub(super) mod rival;
pub(super) mod schedule;

use self::schedule::Config;
use super::common::{QUIET, handwritten::cublas::Cublas};
use crate::op::*;

/// The most tokens for which m is a constant of the kernel.
const MAX_STATIC_TOKENS: usize = 32;

/// A mixture-of-experts router's logits, in f32.
///
/// `logits = x·weightᵀ + bias`, in one launch. Up to an `m` of 32 each number of tokens has its own
/// kernel; above that, one kernel serves them all. The workspace is empty from `sm_90` on, and on a CPU.
#[operator("router")]
#[rustfmt::skip]
pub struct Forward {
    #[up_to] m: usize,
    k: usize,
    n: usize,
    #[default(DType::BF16)] x_dtype: DType,
    #[default(DType::F32)] w_dtype: DType,
    /// Whether a row's bits must not depend on `m`.
    #[default(false)] batch_invariant: bool,

    #[tensor(x_dtype[..m, k])] #[values(Values::normal(1.0).quiet_rows(QUIET))] x: Input,
    #[tensor(w_dtype[n, k])] #[values(self.weights())] weight: Input,
    #[tensor(f32[n], any_float)] #[values(Values::normal(0.25))] bias: Option<Input>,
    #[tensor(f32[..m, n])] logits: Output,

    #[tune] schedule: schedule::Kind,
    #[tune] block: usize, #[tune] tokens_per_group: usize, #[tune] elems_per_block: usize,
    #[tune] split: usize, #[tune] tile_m: usize, #[tune] tile_n: usize, #[tune] warps: usize,
    #[tune] chunk: usize, #[tune] blocks_per_sm: usize,
}

/// A schedule, and the workspace through which the blocks of one tile combine their sums.
#[derive(Clone, Debug)]
pub struct Cut {
    pub(super) schedule: kernels::Schedule,
    /// Counts of finished blocks: for each tile of tokens, one for each tile of experts or for each
    /// block of a cluster.
    counters: Option<Buffer<2>>,
    tile_m: usize,
    /// `[part of k, m, n]`, unless k is whole or a cluster adds its parts.
    partials: Option<Buffer<3>>,
}

impl Forward {
    /// Logits have unit variance, as a trained router's roughly do.
    pub(super) fn weights(&self) -> Values {
        Values::normal((self.k as f64).sqrt().recip())
    }

    /// `needs_counters` is for `router-topk`, where the last block of each tile of tokens picks
    /// their experts.
    pub(super) fn cut_with(
        &self,
        t: &ForwardTunables,
        workspace: &mut Workspace,
        needs_counters: bool,
    ) -> Result<Cut> {
        let (Config { schedule, tile: [tile_m, tile_n], split }, Self { m, n, .. }) =
            (schedule::choose(self, t)?, *self);
        let (in_memory, tiles) = (
            split > 1 && !t.target.has_clusters(),
            [m.div_ceil(tile_m), n.div_ceil(tile_n).max(split)],
        );
        let counters = (in_memory || needs_counters).then(|| workspace.counter(DType::I32, tiles));
        let partials = in_memory.then(|| workspace.scratch(DType::F32, [split, m, n]));
        Ok(Cut { schedule, counters, tile_m, partials })
    }

    /// The partial sums and the counters for the tokens of `x`.
    pub(super) fn buffers(
        &self,
        cut: &Cut,
        x: &Tensor,
        workspace: Option<&Tensor>,
    ) -> Result<[Option<Tensor>; 2]> {
        let tokens =
            |of: Tensor, axis| if self.specialises(false) { Ok(of) } else { of.dynamic(axis) };
        let m = x.shape()[0];
        let partials = cut.partials.map(|of| tokens(of.shortened(1, m).of(workspace)?, 1));
        let counters = cut
            .counters
            .map(|of| tokens(of.shortened(0, m.div_ceil(cut.tile_m)).of(workspace)?, 0));
        Ok([partials.transpose()?, counters.transpose()?])
    }
}

impl Op for Forward {
    type Cut = Cut;

    fn cut(&self, t: &ForwardTunables, workspace: &mut Workspace) -> Result<Cut> {
        self.cut_with(t, workspace, false)
    }

    fn launch(&self, cut: &Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, weight, bias, logits, workspace } = args;
        let ([partials, counters], kernel) =
            (self.buffers(cut, x, workspace)?, kernels::Router { schedule: cut.schedule });
        queue.launch(kernel.bind(x, weight, bias, logits, partials.as_ref(), counters.as_ref()))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (want, bound) = reference::logits(self, inputs);
        vec![Expect::bounded("logits", want, bound)]
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        schedule::candidates(self, t)
    }

    fn rivals(rivals: &mut Rivals<Self>) {
        [rival::HANDWRITTEN, rival::HANDWRITTEN_MMA].into_iter().for_each(|own| rivals.push(own));
        Cublas::BOTH.into_iter().for_each(|rival| rivals.push(rival));
    }

    fn flops(&self) -> Option<f64> {
        Some(2.0 * self.m as f64 * self.k as f64 * self.n as f64)
    }

    fn specialises(&self, _: bool) -> bool {
        self.m <= MAX_STATIC_TOKENS
    }
}
