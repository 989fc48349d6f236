//! The `warps` schedule: each warp keeps 16 or more rows of the scores in tensor-core fragments.
//!
//! Scores stay as plain q·k until they are exponentiated. Subtracting before scaling makes the
//! largest exponent exactly 0, however large the scores are.

use kdsl::prelude::*;

use super::{
    excess::lost_to_rounding,
    exponent_scale,
    groups::Pairing,
    range::{Gain, Lift},
    score_scale,
};
use crate::operators::common::residency::Residency;

/// A block's tile sizes. Rows are queries and columns are keys, except in [`attention_dkv`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warps: usize,
    pub rows: usize,
    pub columns: usize,
    pub stages: usize,
    pub blocks_per_sm: Residency,
}

#[kernel]
pub(super) fn attention(
    q: In<4>,
    k: In<4>,
    v: In<4>,
    out: Out<4>,
    lse: Option<Out<3>>,
    causal: bool,
    tiling: Tiling,
) {
    let ([b, h, i, d], col, run) = lay_out(q, tiling, Axis::blocks_reversed);
    let pairing = Pairing::of(q, k, causal);
    let shared = h / pairing.group;
    let (scale, lift) = (exponent_scale(q.dim(3)), Lift::of(q.dtype()));

    // Past a `head_dim` of 128 the queries don't fit in registers beside the accumulators.
    let staged = q.view((b, h, i, d)).stage();
    let queries = (q.dim(3) <= 128).then(|| staged.load());
    let mut top = Var::full(i, f32::NEG_INFINITY);
    let j = pairing.seen(k, i.end()).over(col).vector(run);
    let (mut total, mut acc) = (Var::zeros((i, j.rest())), Var::zeros((i, d)));
    for j in j.steps(tiling.columns).stages(tiling.stages) {
        let (keys, values) = (k.view((b, shared, j, d)).stage(), v.view((b, shared, j, d)).stage());
        let scores =
            hide_future(dot(queries.unwrap_or_else(|| staged.load()), keys, d), pairing, i, j);
        let new_top = top.get().maximum(scores.max(j));
        let decay = ((top.get() - new_top) * scale).exp2();
        let p = lift.exponent((scores - new_top) * scale).exp2();
        top.set(new_top);
        total.set(total.get() * decay + p.partial(j));
        acc *= decay;
        acc += dot(p.cast(v.dtype()), values, j);
    }
    let total = total.get().sum(j.rest());
    store_rows(out, [b, h, i, d], acc.get() * (1.0 / total));
    if let Some(lse) = lse {
        lse.store((b, h, i), top.get() + lift.undo(total).ln() / score_scale(q.dim(3)));
    }
}

/// Each block takes a tile of queries, and loops over the keys. It also writes each query's Σ
/// dout·out to `delta`, and its correction of `lse` to `excess`, both scaled for [`attention_dkv`].
#[kernel]
pub(super) fn attention_dq(
    q: In<4>,
    k: In<4>,
    v: In<4>,
    out: In<4>,
    lse: In<3>,
    dout: In<4>,
    peaks: Option<In<4>>,
    dq: Out<4>,
    excess: Out<3>,
    delta: Out<3>,
    causal: bool,
    tiling: Tiling,
) {
    let ([b, h, i, d], col, run) = lay_out(q, tiling, Axis::blocks_reversed);
    let pairing = Pairing::of(q, k, causal);
    let shared = h / pairing.group;

    let (queries, grads) = (q.view((b, h, i, d)).stage(), dout.view((b, h, i, d)).stage());
    let level = lse.load((b, h, i));
    let (lift, gain) = (Lift::of(q.dtype()), Gain::of(peaks, b, shared));
    let mean = gain.apply((out.load((b, h, i, d)) * grads.load()).sum(d));
    delta.store((b, h, i), mean);
    let j = pairing.seen(k, i.end()).over(col).vector(run);
    let (mut total, mut acc) = (Var::zeros((i, j.rest())), Var::zeros((i, d)));
    for j in j.steps(tiling.columns).stages(tiling.stages) {
        let (keys, values) = (k.view((b, shared, j, d)).stage(), v.view((b, shared, j, d)).stage());
        let scores = hide_future(dot(queries.load(), keys, d), pairing, i, j);
        let p = lift.exponent((scores - level) * exponent_scale(q.dim(3))).exp2();
        total += p.partial(j);
        let ds = p * (gain.apply(dot(grads.load(), values, d)) - mean);
        acc += dot(ds.cast(k.dtype()), keys, j);
    }
    let lost = lost_to_rounding(level, lift.undo(total.get().sum(j.rest())), q.dim(3));
    excess.store((b, h, i), lift.subtrahend(lost));
    let unscale = gain.undo(lift.undo((-lost).exp2() * score_scale(q.dim(3))));
    store_rows(dq, [b, h, i, d], acc.get() * unscale);
}

/// Each block takes a tile of keys, and loops over the queries of every head that shares them, so
/// no two blocks add to one gradient. Past a `head_dim` of 128, `dk` and `dv` don't fit in
/// registers together, and take a launch each.
#[kernel]
pub(super) fn attention_dkv(
    q: In<4>,
    k: In<4>,
    v: In<4>,
    lse: In<3>,
    excess: In<3>,
    delta: In<3>,
    dout: In<4>,
    peaks: Option<In<4>>,
    dk: Option<Out<4>>,
    dv: Option<Out<4>>,
    causal: bool,
    tiling: Tiling,
) {
    let ([b, h, j, d], col, run) = lay_out(k, tiling, Axis::blocks);

    let (keys, values) = (k.view((b, h, j, d)).stage(), v.view((b, h, j, d)).stage());
    let (lift, gain) = (Lift::of(q.dtype()), Gain::of(peaks, b, h.index()));
    let (mut key_acc, mut value_acc) = (Var::zeros((j, d)), Var::zeros((j, d)));
    let pairing = Pairing::of(q, k, causal);
    let seeing = pairing.seeing(q, j.start());
    pairing.each_head(h, |h| {
        for i in seeing.steps(tiling.columns).stages(tiling.stages).over(col).vector(run) {
            let (queries, grads) = (q.view((b, h, i, d)).stage(), dout.view((b, h, i, d)).stage());
            let (level, mean) = (lse.load((b, h, i)), delta.load((b, h, i)));
            let scores = hide_future(dot(keys.load(), queries, d), pairing, i, j);
            let p = ((scores - level) * exponent_scale(q.dim(3)) - excess.load((b, h, i))).exp2();
            if dv.is_some() {
                value_acc += dot(p.cast(q.dtype()), grads, i);
            }
            if dk.is_some() {
                let ds = p * (gain.apply(dot(values.load(), grads, d)) - mean);
                key_acc += dot(ds.cast(q.dtype()), queries, i);
            }
        }
    });
    let unscale = gain.undo(lift.undo(full(score_scale(q.dim(3)))));
    dk.inspect(|&dk| store_rows(dk, [b, h, j, d], key_acc.get() * unscale));
    dv.inspect(|&dv| store_rows(dv, [b, h, j, d], lift.undo(value_acc.get())));
}

/// A block's axes `[batch, head, rows, head_dim]`, and the thread digit and the vector length for
/// its columns.
///
/// `cut` must put the rows with the most unmasked work first. Rows vary more slowly than heads in
/// the grid, so the shortest blocks run last.
#[helper]
fn lay_out(x: In<4>, tiling: Tiling, cut: fn(Axis, usize) -> Axis) -> ([Axis; 4], Digit, usize) {
    // In f32, a squarer tile for each thread needs fewer shared-memory reads for each multiply.
    let (lanes, vector, run) = if x.dtype() == DType::F32 { (8, 4, 1) } else { (4, 2, 2) };
    let [warp, row, col] = threads([tiling.warps, 32 / lanes, lanes]);
    tiling.blocks_per_sm.apply();
    let b = x.axis(0).blocks(1);
    let i = cut(x.axis(2), tiling.rows).over(warp).over(row);
    let h = x.axis(1).blocks(1);
    let d = x.axis(3).padded(4 * lanes).over(col).vector(vector);
    ([b, h, i, d], col, run)
}

/// −∞ for the keys after each query. Only tiles that cross the diagonal have any.
#[helper]
fn hide_future(products: Tile, pairing: Pairing, query: Axis, key: Axis) -> Tile {
    let Some(ahead) = pairing.ahead else { return products };
    let mut scores = Var::full((), products);
    when((query.start() + ahead).lt(key.end() - 1), || {
        scores.set(select(key.index().le(query + ahead), scores.get(), f32::NEG_INFINITY));
    });
    scores.get()
}

/// Stores fragments 16 bytes at a time, by way of shared memory.
#[helper]
fn store_rows(to: Out<4>, [b, h, rows, d]: [Axis; 4], value: Tile) {
    let result = value.cast(to.dtype()).shared();
    let [rows, d] = spread([rows, d], 16 / to.dtype().size());
    to.store((b, h, rows, d), result.with((rows, d)).load());
}
