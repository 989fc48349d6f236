//! An embedding in the DSL.

use kdsl::prelude::*;

use crate::operators::linear::blocks::{Block, Packing};

#[kernel]
pub fn embedding(ids: In<1>, table: Weights<2>, y: Out<2>, scale: Scalar<f32>, rows: usize) {
    let [lane] = threads([128]);
    let h = y.axis(1).blocks(1024).over(lane).vector(8);
    for token in ids.axis(0).blocks(rows).steps(1) {
        y.store((token, h), table.load((ids.load(token), h)) * scale);
    }
}

/// A warp decodes a packed block, a run at a time.
#[kernel]
pub fn embedding_blocks(
    ids: In<1>,
    packed: Weights<5>,
    y: Out<2>,
    scale: Scalar<f32>,
    packing: Packing,
    rows: usize,
) {
    let [warp, lane] = threads([4, 32]);
    let blocks = packed.axis(1).blocks(if target().is_cuda() { 4 } else { packing.blocks });
    let (k, group_rows) = (axis(packing.run_len()).over(lane), packed.dim(3));
    for token in ids.axis(0).blocks(rows).steps(1) {
        let id = ids.load(token).i32();
        let group = select(id.lt(0), -1, id / group_rows);
        for block in blocks.over(warp).steps(if target().is_cuda() { 4 } else { 1 }) {
            let w =
                Block { packing, packed, group, block: block.index(), row: id & (group_rows - 1) };
            let runs = w.runs();
            for run in 0..packing.runs() {
                let at = block * packing.block + run * k.len() + k;
                y.store((token, at), w.weights(run, runs(run), k) * scale);
            }
        }
    }
}

/// Initialises the table's gradient, to `start` or to zeros.
#[kernel]
pub fn embedding_start(start: Option<In<2>>, #[in_place(start)] dtable: Out<2>) {
    let [row, lane] = threads([8, 32]);
    let (v, h) =
        (dtable.axis(0).blocks(16).over(row), dtable.axis(1).blocks(1024).over(lane).vector(4));
    dtable.store((v, h), start.map_or(full(0.0), |start| start.load((v, h))));
}

/// A warp takes a token. If that is the first token with its id, the warp sums the `dy` rows of all
/// tokens with that id, in order. Otherwise it stops.
#[kernel]
pub fn embedding_gradient(
    ids: In<1>,
    dy: In<2>,
    start: Option<In<2>>,
    #[in_place(start)] dtable: Out<2>,
    scale: Scalar<f32>,
    columns: usize,
) {
    const STEP: usize = 256;
    const NONE: i32 = i32::MAX;
    let [lane] = threads([32]);
    let (token, h) = (ids.axis(0).blocks(1), dy.axis(1).blocks(columns).over(lane).vector(4));
    let id = ids.load(token).i32();
    let (mut sum, mut first) = (Var::zeros((token, h)), Var::full(token, NONE));
    for other in ids.axis(0).steps(STEP).over(lane).vector(4) {
        let alike = select(ids.load(other).i32().eq(id), other, NONE);
        let mut next = Var::full(token, alike.min(other));
        first.set(first.get().minimum(next.get()));
        when(first.get().eq(token) & next.get().lt(NONE), || {
            for _ in axis(STEP).steps(1) {
                sum += dy.load((next.get(), h));
                next.set(select(alike.gt(next.get()), alike, NONE).min(other));
                last_trip_if(next.get().eq(NONE));
            }
        });
        last_trip_if(first.get().lt(token));
    }
    when(first.get().eq(token), || {
        let sum = sum.get() * scale;
        dtable.store((id, h), start.map_or(sum, |start| sum + start.load((id, h))));
    });
}
