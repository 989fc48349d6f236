//! The router's schedules. Each returns a block's partial logits without storing them, so `router`
//! and `router-topk` share them all.

use std::fmt;

use kdsl::prelude::*;

use crate::{
    operators::common::pieces::{aligned_vector, lanes},
    operators::common::residency::Residency,
};

/// How a launch divides the product.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Schedule {
    Stripes(Stripes),
    TensorCores(TensorCores),
    Panels(Panels),
}

/// A block takes a few experts. Its groups of threads divide the tokens, and a group's threads
/// stride along k.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stripes {
    pub block: usize,
    pub tokens_per_group: usize,
    pub elems_per_block: usize,
    pub groups: usize,
    pub split: usize,
    /// The elements along k whose weights are in registers at once.
    pub chunk: usize,
    pub blocks_per_sm: Residency,
}

/// A block takes a tile of tokens and experts, and its warps share out k.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TensorCores {
    pub tile_m: usize,
    pub tile_n: usize,
    pub warps: usize,
    pub split: usize,
    pub chunk: usize,
    pub blocks_per_sm: Residency,
}

/// A CPU's block takes a few experts, whose weights stay in L1 a chunk at a time while the tokens
/// pass in groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Panels {
    pub tokens_per_group: usize,
    pub elems_per_block: usize,
    pub chunk: usize,
    /// The tokens a block, where m is dynamic.
    pub tile_m: Option<usize>,
}

/// A block's sums over its own `part` of k.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub part: Axis,
    pub m: Axis,
    pub n: Axis,
    pub sums: Tile,
}

impl Share {
    /// Reduces the parts of k across the cluster, and stores the logits. Each of the cluster's
    /// blocks stores some of the tokens, and this returns them.
    #[helper]
    pub fn finish(self, bias: Option<In<1>>, logits: Out<2>) -> Axis {
        let Self { part, m, n, sums } = self;
        if part.len() == 1 {
            logits.store((m, n), biased(sums, bias, n));
            return m;
        }
        let [m, n] = spread([m.cluster(part.len()), n], 1);
        let total = sums.sum_to(part, (m, n));
        logits.store((m, n), biased(total, bias, n));
        m
    }
}

/// logits[m, n] = Σₖ x[m, k] · weight[n, k] + bias[n]. Without clusters a split k needs `partials`
/// and `counters`.
#[kernel]
pub(crate) fn router(
    x: In<2>,
    weight: Weights<2>,
    bias: Option<Weights<1>>,
    logits: Out<2>,
    partials: Option<Out<3>>,
    counters: Option<Out<2>>,
    schedule: Schedule,
) {
    let share @ Share { part, m, n, sums } = schedule.share(x, weight);
    let Some((partials, counters)) = partials.zip(counters) else {
        share.finish(bias, logits);
        return;
    };
    partials.store((part, m, n), sums);
    last_block(part, counters, (m.block(), n.block()), || {
        let part = partials.axis(0);
        logits.store((m, n), biased(partials.load((part, m, n)).sum(part), bias, n));
    });
}

#[track_caller]
pub(crate) fn biased(value: Tile, bias: Option<In<1>>, at: impl kdsl::Operand) -> Tile {
    match bias {
        Some(bias) => value + bias.load(at),
        None => value,
    }
}

/// What the emitted source's header shows.
impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stripes(config) => config.fmt(f),
            Self::TensorCores(config) => config.fmt(f),
            Self::Panels(config) => config.fmt(f),
        }
    }
}

impl Schedule {
    pub fn threads(self) -> usize {
        match self {
            Self::Stripes(c) => c.groups * c.block,
            Self::TensorCores(c) => c.warps * 32,
            Self::Panels(_) => 1,
        }
    }

    pub fn share(self, x: In<2>, weight: In<2>) -> Share {
        match self {
            Self::Stripes(config) => stripes(x, weight, config),
            Self::TensorCores(config) => tensor_cores(x, weight, config),
            Self::Panels(config) => panels(x, weight, config),
        }
    }
}

/// The axis along which blocks split k: a cluster where there are clusters.
fn parts(split: usize) -> Axis {
    if target().has_clusters() { axis(split).cluster(split) } else { axis(split).blocks(1) }
}

#[helper]
fn stripes(x: In<2>, weight: In<2>, c: Stripes) -> Share {
    let [group, lane] = threads([c.groups, c.block]);
    c.blocks_per_sm.apply();
    let m = x.axis(0).blocks(c.groups * c.tokens_per_group).over(group);
    let n = weight.axis(0).blocks(c.elems_per_block);
    let (part, len) = (parts(c.split), x.dim(1).div_ceil(c.split).next_multiple_of(8));
    let k = axis(len).over(lane).vector(8);
    let mut acc = Var::zeros((part, m, n, k.rest()));
    for k in k.steps(c.chunk) {
        let w = weight.load((n, part * len + k));
        acc += (x.load((m, part * len + k)) * w).partial(k);
    }
    let [m, n] = spread(
        [m, n],
        if c.split > 1 && target().has_clusters() {
            aligned_vector(c.elems_per_block, 4)
        } else {
            1
        },
    );
    Share { part, m, n, sums: acc.get().sum_to(k.rest(), (m, n)) }
}

#[helper]
fn tensor_cores(x: In<2>, weight: In<2>, c: TensorCores) -> Share {
    let [warp, row, col] = threads([c.warps, 8, 4]);
    c.blocks_per_sm.apply();
    let m = x.axis(0).blocks(c.tile_m).over(col).vector(2);
    let n = weight.axis(0).blocks(c.tile_n).over(row);
    let (part, slice) = (parts(c.split), axis(c.warps).over(warp));
    let len = x.dim(1).div_ceil(c.split * c.warps).next_multiple_of(32);
    let k = axis(len).over(col).vector(8);
    // Tensor cores truncate when they accumulate, so each chunk starts from zero and is added in
    // f32.
    let chunk_sums = |k: Axis| {
        let at = (part * c.warps + slice) * len + k;
        let (term, w) = exact_terms(weight.load((n, at)), x.dtype());
        let products = dot(w, x.view((m, at)), k);
        // An infinite x times a low-order term of 0 is NaN. `minimum` drops it, so the sum stays
        // infinite.
        select(term.index().eq(0), products, products.minimum(f32::MAX)).sum(term)
    };
    let sums = if len > c.chunk {
        let mut acc = Var::zeros((part, slice, n, m));
        k.steps(c.chunk).for_each(|k| acc += chunk_sums(k));
        acc.get()
    } else {
        chunk_sums(k)
    };
    // Send wide vectors to the cluster's other blocks, but keep several warps busy with the
    // reduction.
    let wide = if c.tile_m * c.tile_n > 256 { 4 } else { 2 };
    let [m, n] = spread([m, n], if c.split > 1 && target().has_clusters() { wide } else { 1 });
    Share { part, m, n, sums: sums.sum_to(slice, (m, n)) }
}

/// `w` as a sum of terms of x's `dtype`, along a new axis. Three bf16 hold all 24 bits of an f32.
#[helper]
fn exact_terms(w: Tile, dtype: DType) -> (Axis, Tile) {
    if w.dtype() == dtype {
        return (axis(1), w);
    }
    // Masking, unlike rounding, can't overflow and needs no conversion.
    let leading = |x: Tile| (x.f32().bitcast(DType::U32) & 0xffff_0000u32).bitcast(DType::F32);
    let term = axis(if w.dtype() == DType::F32 { 3 } else { 2 });
    let rest = w - leading(w);
    let low = rest - leading(rest);
    let terms = select(term.index().eq(0), w, select(term.index().eq(1), rest, low));
    (term, leading(terms).bf16())
}

#[helper]
fn panels(x: In<2>, weight: In<2>, c: Panels) -> Share {
    let tokens = c.tile_m.map_or(x.axis(0), |tile| x.axis(0).blocks(tile));
    let n = weight.axis(0).blocks(c.elems_per_block);
    let (k, lanes) = (x.axis(1).vector(8), lanes(target()));
    let sums = View::zeros((tokens, n, k.rest()));
    for chunk in k.steps(c.chunk) {
        for (run, size) in runs(tokens, c) {
            for m in run.steps(size) {
                let mut acc = Var::full((), sums.with(m).load());
                for k in chunk.steps(lanes) {
                    let x = x.load((m, k)).f32();
                    acc += (weight.load((n, k)) * x).partial(k);
                }
                sums.with(m).store(acc.get());
            }
        }
    }
    Share { part: axis(1), m: tokens, n, sums: sums.load().sum(k.rest()) }
}

/// Splits the tokens into at most two ranges, each with its size of group. The sizes differ by one
/// at most, since a group of one token would leave the FMA units waiting.
fn runs(tokens: Axis, c: Panels) -> Vec<(Axis, usize)> {
    if c.tile_m.is_some() {
        return vec![(tokens, c.tokens_per_group)];
    }
    let (m, groups) = (tokens.len(), tokens.len().div_ceil(c.tokens_per_group));
    let (size, in_larger) = (m / groups, m % groups * (m / groups + 1));
    let runs =
        [(0, in_larger, size + 1), (in_larger, m, size)].into_iter().filter(|run| run.0 < run.1);
    runs.map(|(start, end, size)| (tokens.range(start, end), size)).collect()
}
