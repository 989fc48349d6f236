//! The `wgmma` schedule of the forward pass: each warpgroup keeps 64 rows of the scores.
//!
//! The loop handles one tile of keys at a time. On sm_90 the compiler issues a tile's p·v after the
//! next tile's q·kᵀ, so that the softmax overlaps the tensor cores' work.

use kdsl::prelude::*;

use super::{Forward, ForwardTunables, exponent_scale, groups::Pairing, range::Lift, score_scale};
use crate::{
    op::{Result, Tunables},
    operators::linear::wgmma::{
        BARRIER_BYTES, GROUP_ROWS, GROUP_WARPS, HOPPER, STORE_STAGING_BYTES, check_tile,
    },
};

/// The bytes of keys and values that the running blocks may keep in L2.
const CACHED_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The consumer warps. The producer's are extra.
    warps: usize,
    rows: usize,
    columns: usize,
    stages: usize,
    /// The heads whose blocks are scheduled together.
    heads: usize,
    /// Whether the queries stay in registers, which spares each product a third of its reads.
    holds_queries: bool,
}

/// The most keys for which the scores, the probabilities and the accumulators fit in registers.
fn most_columns(shape: &Forward) -> usize {
    if shape.head_dim > 128 { 64 } else { 128 }
}

impl Tiling {
    pub(super) fn choose(shape: &Forward, t: &ForwardTunables) -> Result<Self> {
        let row_bytes = shape.head_dim.next_multiple_of(16) * shape.dtype.size();
        let groups = if shape.seq > GROUP_ROWS && t.target == HOPPER { 2 } else { 1 };
        let warps = t.warps.multiple(groups * GROUP_WARPS, GROUP_WARPS)?;
        let rows = t.rows.or(warps / GROUP_WARPS * GROUP_ROWS)?;
        let stages = t.stages.or(2)?;
        // Rows that TMA can't take go through registers.
        let most = if t.target == HOPPER && shape.head_dim.is_multiple_of(8) {
            most_columns(shape)
        } else {
            32
        };
        let fits = |columns: &usize| {
            let staged = (rows + 2 * stages * columns) * row_bytes;
            staged + warps * STORE_STAGING_BYTES + BARRIER_BYTES <= t.target.max_shared_bytes()
        };
        let columns = [most, most / 2].into_iter().find(fits).unwrap_or(16);
        let columns = t.columns.multiple(columns.min(shape.kv_seq.next_multiple_of(16)), 16)?;
        check_tile([("rows", rows), ("columns", columns)], warps)?;
        // Causal blocks differ in length, so the longest of several heads go first.
        let cached = (CACHED_BYTES / (2 * shape.kv_seq * row_bytes)).max(1);
        let heads =
            if shape.causal { (cached * shape.heads / shape.kv_heads).min(shape.heads) } else { 1 };
        let holds_queries = shape.head_dim <= 128 && warps <= 2 * GROUP_WARPS && rows == 16 * warps;
        Ok(Self { warps, rows, columns, stages, heads, holds_queries })
    }
}

pub(super) fn candidates(shape: &Forward, t: &ForwardTunables) -> Vec<Tunables> {
    // A third warpgroup leaves each thread 160 registers.
    let warps: &[usize] = match (shape.seq, shape.head_dim) {
        (..=GROUP_ROWS, _) => &[4],
        (_, ..=64) => &[8, 12],
        _ => &[8],
    };
    let columns = [most_columns(shape), most_columns(shape) / 2];
    t.schedule.candidates(
        super::schedule::Kind::Wgmma,
        &[t.warps.among(warps), t.columns.among(&columns)],
    )
}

/// A row's `(factor, offset)`, which turn a score into its exponent with one FMA.
///
/// Rounding the offset scales a whole row alike, which cancels. Where that could leave f16's range,
/// the scores' own rounding already changes their weights twofold. A power of two then serves as
/// well as `scale`, and makes the offset exact.
#[helper]
fn exponents(top: Tile, scale: f32, lift: Lift) -> (Tile, Tile) {
    let is_huge = top.abs().ge(2f32.powi(23) / scale);
    let factor = select(is_huge, scale.log2().ceil().exp2(), scale);
    (factor, lift.0.map_or(top * factor, |lift| top * factor - select(is_huge, 0.0, lift)))
}

/// −∞ for the keys after the `last` that each query sees. Only a block's last tiles have any.
#[helper]
fn hide_unseen(products: Tile, query: Axis, key: Axis, last: impl Fn(Tile) -> Tile) -> Tile {
    let mut scores = Var::full((), products);
    when(last(query.start()).lt(key.end() - 1), || {
        scores.set(select(key.index().le(last(query.index())), scores.get(), f32::NEG_INFINITY));
    });
    scores.get()
}

#[kernel]
pub(super) fn attention_wgmma(
    q: In<4>,
    k: In<4>,
    v: In<4>,
    out: Out<4>,
    lse: Option<Out<3>>,
    causal: bool,
    tiling: Tiling,
) {
    let [warp, row, col] = warpgroups(tiling.warps / GROUP_WARPS);
    // Causal blocks differ in length. The GPU's block scheduler balances them, and a persistent
    // kernel's fixed order would not.
    if !causal {
        persistent();
    }
    let (b, h) = (q.axis(0).blocks(1), q.axis(1).blocks_grouped(1, tiling.heads));
    let i = q.axis(2).blocks_reversed(tiling.rows).over(warp).over(row);
    let d = q.axis(3).padded(16).over(col).vector(2);
    let (Pairing { group, ahead }, columns) = (Pairing::of(q, k, causal), tiling.columns);
    let (shared, scale, lift) = (h / group, exponent_scale(q.dim(3)), Lift::of(q.dtype()));
    let last = |query: Tile| ahead.map_or(full(k.dim(2) - 1), |ahead| query + ahead);
    let hides = causal || !k.dim(2).is_multiple_of(columns);

    // Keys are padded with zeros to whole tiles, so that no iteration needs a bounds mask.
    let all = axis(k.dim(2).next_multiple_of(columns));
    let last_tile = last(i.end() - 1) / columns;
    let j = if causal { all.range(0, (last_tile + 1) * columns) } else { all }.over(col).vector(2);
    let staged = q.view((b, h, i, d)).stage();
    let queries = tiling.holds_queries.then(|| staged.load());
    let (mut top, mut level) = (Var::full(i, f32::NEG_INFINITY), Var::full(i, f32::NEG_INFINITY));
    let (mut total, mut acc) = (Var::zeros((i, j.rest())), Var::zeros((i, d)));
    for j in j.steps(columns).stages(tiling.stages) {
        let at = (b, shared, j.index(), d);
        let (keys, values) = (k.view(at).stage(), v.view(at).stage());
        let products = dot(queries.unwrap_or_else(|| staged.load()), keys, d);
        let scores = if hides { hide_unseen(products, i, j, last) } else { products };
        top.set(top.get().maximum(scores.max(j)));
        let (factor, offset) = exponents(top.get(), scale, lift);
        let (decay, p) = ((level.get() - offset).exp2(), (scores * factor - offset).exp2());
        level.set(offset);
        total.set(total.get() * decay + p.partial(j));
        acc *= decay;
        acc += dot(p.cast(v.dtype()), values, j);
    }
    let total = total.get().sum(j.rest());
    out.store((b, h, i, d), acc.get() * (1.0 / total));
    if let Some(lse) = lse {
        let peak = top.get() * exponents(top.get(), scale, lift).0 - level.get();
        lse.store((b, h, i), top.get() + (total * (-peak).exp2()).ln() / score_scale(q.dim(3)));
    }
}
