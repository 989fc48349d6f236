//! A linear layer on 8-bit operands with scales.

mod kernels;
mod reference;

use self::kernels::{ScaledGemv, ScaledMatmul, ScaledMatmulWgmma, Scales};
use super::{
    common::{FULL_GRID, residency::Residency},
    linear::{
        Tiling,
        wgmma::{HOPPER, Knobs, Warpgroups},
    },
};
use crate::op::*;

/// The columns that share a scale, and the products that are summed before they go into f32.
const GROUP: usize = 128;

/// The elements of a matrix that share a scale.
#[derive(Choice, Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scaling {
    /// All of them.
    Tensor,
    /// A row: one token, or one channel.
    Row,
    /// 128 columns of a row.
    Group,
    /// 128 rows by 128 columns.
    Block,
    /// 128 whole rows.
    Band,
    /// 128 whole columns.
    Slab,
}

impl Scaling {
    /// The rows that share a scale, unless all do.
    fn rows(self) -> Option<usize> {
        match self {
            Self::Row | Self::Group => Some(1),
            Self::Block | Self::Band => Some(GROUP),
            Self::Tensor | Self::Slab => None,
        }
    }

    fn varies_along_k(self) -> bool {
        matches!(self, Self::Group | Self::Block | Self::Slab)
    }

    /// The shape of a matrix's scales.
    fn shape(self, [rows, k]: [usize; 2]) -> [usize; 2] {
        let groups = if self.varies_along_k() { k.div_ceil(GROUP) } else { 1 };
        [self.rows().map_or(1, |shared| rows.div_ceil(shared)), groups]
    }
}

/// A linear layer in fp8 or int8, with scales for a tensor, a token, a channel or a block.
///
/// `y = (x ⊙ x_scale)·(weight ⊙ w_scale)ᵀ + bias`. One kernel serves every number of rows, with
/// tiles chosen for `m` of them.
#[operator("scaled-linear")]
#[rustfmt::skip]
pub struct Forward {
    #[dynamic] m: usize,
    k: usize,
    n: usize,
    #[default(DType::E4M3)] #[one_of(e4m3, e5m2, i8)] dtype: DType,
    #[default(DType::BF16)] y_dtype: DType,
    #[inferred] #[default(Scaling::Row)] #[one_of(tensor, row, group, slab)] x_scaling: Scaling,
    #[inferred] #[default(Scaling::Row)] w_scaling: Scaling,

    #[tensor(dtype[..m, k])] #[values(reference::operand(self.dtype))] x: Input,
    #[tensor(dtype[n, k])] #[values(reference::operand(self.dtype))] weight: Input,
    #[tensor(f32[..m, 1], when(x_scaling in [Scaling::Row, Scaling::Group]))]
    #[tensor(f32[1, 1], when(x_scaling in [Scaling::Tensor, Scaling::Slab]))]
    #[values(reference::scales(self.dtype, 1))] x_scale: Input,
    #[tensor(f32[1, 1])] #[values(reference::scales(self.dtype, self.k))] w_scale: Input,
    #[tensor(y_dtype[n], any_float)] #[values(Values::normal(0.25))] bias: Option<Input>,
    #[tensor(y_dtype[..m, n])] y: Output,

    #[tune] schedule: Kind,
    #[tune] block_m: usize, #[tune] block_n: usize, #[tune] tokens: usize, #[tune] rows: usize,
    #[tune] warps: usize, #[tune] stages: usize, #[tune] blocks_per_sm: usize, #[tune] cluster: usize,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Gemv,
    Tiled,
    Wgmma,
}

#[derive(Clone, Debug)]
pub enum Cut {
    Gemv(ScaledGemv),
    Tiled(ScaledMatmul),
    Wgmma(ScaledMatmulWgmma),
}

impl Forward {
    fn scales(&self) -> Scales {
        Scales { x: self.x_scaling, w: self.w_scaling }
    }

    /// The widest `wgmma` tile. A warpgroup has registers for one accumulator of 256 columns, or
    /// two of 128. Rows that TMA can't store need extra registers.
    fn widest(&self) -> usize {
        let is_whole = self.scales().sums_in_i32(self.dtype, self.k);
        if is_whole && self.n.is_multiple_of(8) { 256 } else { 128 }
    }

    fn warpgroups(&self, t: &ForwardTunables) -> Result<Warpgroups> {
        let ForwardTunables { target, block_m, block_n, warps, stages, cluster, .. } = t;
        let knobs =
            Knobs { target: *target, block_m, block_n, warps, stages, cluster: Some(cluster) };
        knobs.choose([self.m, self.k, self.n], self.dtype, self.widest())
    }

    /// The largest tile that still fills a GPU. Its two accumulators take 128 registers a thread.
    fn tiling(&self, t: &ForwardTunables) -> Result<Tiling> {
        let Self { m, n, .. } = *self;
        let fills = |&(rows, columns, _): &(usize, usize, usize)| {
            m >= rows && m.div_ceil(rows) * n.div_ceil(columns) >= FULL_GRID
        };
        let small =
            (m.clamp(16, 64).next_power_of_two(), if n >= 64 * FULL_GRID { 64 } else { 32 }, 4);
        let (block_m, block_n, warps) = match t.target.is_cuda() {
            true => [(128, 128, 8), (64, 128, 4)].into_iter().find(fills).unwrap_or(small),
            false => (m.clamp(1, 256), 64, 1),
        };
        let (block_m, block_n) =
            (t.block_m.multiple(block_m.next_multiple_of(8), 8)?, t.block_n.multiple(block_n, 8)?);
        let (warps, stages, blocks_per_sm) = match t.target.is_cuda() {
            true => (t.warps.or(warps)?, t.stages.or(3)?, Residency::of(&t.blocks_per_sm)?),
            false => (1, 1, Residency::default()),
        };
        Ok(Tiling { block_m, block_n, block_k: GROUP, warps, stages, blocks_per_sm })
    }
}

impl Op for Forward {
    type Cut = Cut;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        let scales = self.scales();
        let schedules = [
            Schedule::new(Kind::Gemv, &[&t.tokens, &t.rows]),
            Schedule::new(Kind::Tiled, &[&t.block_m, &t.block_n, &t.stages]),
            Schedule::new(Kind::Wgmma, &[]),
        ];
        // With more than one token, a GPU's GEMV is bound by converting bytes to f32, and not by
        // memory.
        let most = if t.target.is_cuda() { 1 } else { 8 };
        let preferred = if self.m <= most { Kind::Gemv } else { Kind::Tiled };
        Ok(match t.schedule.choose(&schedules, preferred)? {
            Kind::Gemv => {
                let tokens = t.tokens.at_most(self.m.clamp(1, 4), self.m.max(8))?;
                let warps = if t.target.is_cuda() { t.warps.or(4)? } else { 1 };
                Cut::Gemv(ScaledGemv { scales, tokens, rows: t.rows.at_most(2, 16)?, warps })
            }
            Kind::Tiled => Cut::Tiled(ScaledMatmul { scales, tiling: self.tiling(t)? }),
            Kind::Wgmma => Cut::Wgmma(ScaledMatmulWgmma { scales, tiling: self.warpgroups(t)? }),
        })
    }

    fn launch(&self, cut: &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, weight, w_scale, bias, y, .. } = args;
        let x_scale = args.x_scale.ok_or_else(|| Error::Invalid("`x_scale` is needed".into()))?;
        match cut.clone() {
            Cut::Gemv(kernel) => queue.launch(kernel.bind(x, weight, x_scale, w_scale, bias, y)),
            Cut::Tiled(kernel) => queue.launch(kernel.bind(x, weight, x_scale, w_scale, bias, y)),
            Cut::Wgmma(kernel) => queue.launch(kernel.bind(x, weight, x_scale, w_scale, bias, y)),
        }
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let (want, bound) = reference::outputs(self, inputs);
        vec![Expect::bounded("y", want, bound)]
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        match (tensor, shape) {
            ("x_scale", [.., groups]) => *groups = self.x_scaling.shape([1, self.k])[1],
            ("w_scale", shape) => shape.copy_from_slice(&self.w_scaling.shape([self.n, self.k])),
            _ => {}
        }
        Ok(())
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        let sizes: Vec<_> =
            [16, 64, 128].into_iter().filter(|&rows| rows / 4 < self.m.max(8)).collect();
        let mut tiled = vec![t.block_m.among(&sizes), t.block_n.among(&[32, 64, 128])];
        if t.target.is_cuda() {
            tiled.extend([t.warps.among(&[4, 8]), t.stages.among(&[2, 3, 4])]);
        }
        let gemv =
            (self.m <= 16).then(|| t.schedule.candidates(Kind::Gemv, &[t.rows.among(&[1, 2, 4])]));
        let widths = [self.widest(), self.widest() / 2];
        let wgmma = [
            t.block_m.among(if self.m > 64 { &[128, 64] } else { &[64] }),
            t.block_n.among(&widths),
            t.cluster.among(if self.m > 128 { &[2, 1] } else { &[1] }),
        ];
        let wgmma =
            (t.target == HOPPER && self.m > 16).then(|| t.schedule.candidates(Kind::Wgmma, &wgmma));
        [wgmma, Some(t.schedule.candidates(Kind::Tiled, &tiled)), gemv]
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    fn flops(&self) -> Option<f64> {
        Some(2.0 * self.m as f64 * self.k as f64 * self.n as f64)
    }
}
