//! The gated relative position bias in the DSL.
//!
//! The kernels see `query` as `[batch, seq, heads, head_size]`, `rel_pos` as `[heads, seq, seq]`,
//! and the `d` columns of `weight` and `bias` as two halves, `[2, d / 2]`.

use kdsl::prelude::*;

/// The most columns of a half, and elements of a head, that a thread takes at once.
const COLUMNS: usize = 16;
const ELEMENTS: usize = 8;

/// A team of `lanes` threads scales one row of `rel_pos` for `sequences` sequences of the batch.
#[kernel]
pub(super) fn gated_rel_pos_bias(
    query: In<4>,
    query_bias: Weights<2>,
    rel_pos: In<3>,
    weight: Weights<3>,
    bias: Weights<2>,
    eco_a: Weights<1>,
    output: Out<4>,
    rows: usize,
    lanes: usize,
    step: usize,
    sequences: usize,
) {
    let ([team, lane], word) = (threads([rows, lanes]), 16 / output.dtype().size());
    let (head, i) = (rel_pos.axis(0).blocks(1), rel_pos.axis(1).blocks(rows).over(team));
    let (b, half, h) = (output.axis(0).blocks(sequences), axis(2), weight.axis(0).over(lane));
    let j = rel_pos.axis(2).aligned_to(output.view((b, head, i, 0))).over(lane).vector(word);
    for j in j.steps(step) {
        // The row, which is one step unless it is huge, is in flight while its gate is computed.
        let position = rel_pos.load((head, i, j));
        let p = project(query, query_bias, weight, [b, i, head, half, h], ELEMENTS * lanes);
        let gate = gate(p, bias, half, eco_a.load(head));
        output.store((b, head, i, j), gate * position);
    }
}

/// A CPU's block computes the gates of `rows` rows in vectors, then scales each row for every
/// sequence while it is in cache.
#[kernel]
pub(super) fn gated_rel_pos_bias_simd(
    query: In<4>,
    query_bias: Weights<2>,
    rel_pos: In<3>,
    weight: Weights<3>,
    bias: Weights<2>,
    eco_a: Weights<1>,
    output: Out<4>,
    rows: usize,
    sequences: usize,
    stream: bool,
) {
    let lanes = target().vector_bytes() / 4;
    let (head, i) = (rel_pos.axis(0).blocks(1), rel_pos.axis(1).blocks(rows));
    let (b, half, h) = (output.axis(0).blocks(sequences), axis(2), weight.axis(0).vector(lanes));
    let p = project(query, query_bias, weight, [b, i, head, half, h], ELEMENTS * lanes);
    let gates = gate(p.to(i.vector(lanes)), bias, half, eco_a.load(head)).shared();
    for i in i.steps(1) {
        for b in b.steps(1) {
            // The next block's queries lie too far apart for the processor to see them coming.
            query.view((b, i + rows, head, h)).prefetch();
            let gate = gates.with((b, i)).load();
            let (j, row) = (rel_pos.axis(2).vector(lanes), output.view((b, head, i, 0)));
            let j = if stream { j.aligned_to(row) } else { j };
            let output = if stream { output.streaming(0) } else { output };
            output.store((b, head, i, j), gate * rel_pos.load((head, i, j)));
            rel_pos.view((head, i + 1, j)).prefetch();
        }
    }
}

/// The biased query times `weight`, summed over each half of the columns.
#[helper]
fn project(
    query: In<4>,
    query_bias: Weights<2>,
    weight: Weights<3>,
    [b, i, head, half, h]: [Axis; 5],
    step: usize,
) -> Tile {
    let mut dots = Var::zeros((b, half, i, h.rest()));
    let mut shifts = Var::zeros((half, h.rest()));
    for h in h.steps(step.min(h.len())) {
        // Summing the columns first leaves two dot products a row. The whole block does it, once.
        let [k] = spread([h], 1);
        let w = sum_columns(weight.axis(2), (half, k), |c| weight.load((k, half, c))).to(h);
        dots += (query.load((b, i, head, h)) * w).partial(h);
        shifts += (query_bias.load((head, h)) * w).partial(h);
    }
    (dots.get() + shifts.get()).sum(h.rest())
}

/// `u · (r · eco_a − 1) + 2`, where `u` and `r` are the sigmoids of the two biased halves of `p`.
#[helper]
fn gate(p: Tile, bias: Weights<2>, half: Axis, eco_a: Tile) -> Tile {
    let s = (p + sum_columns(bias.axis(1), half, |c| bias.load((half, c)))).sigmoid();
    let u = select(half.index().eq(0), s, 0.0).sum(half);
    let r = select(half.index().eq(1), s, 0.0).sum(half);
    u * (r * eco_a - 1.0) + 2.0
}

#[helper]
fn sum_columns(c: Axis, others: impl kdsl::Axes, load: impl Fn(Axis) -> Tile) -> Tile {
    let vector = match target().is_cuda() {
        true => 1 << c.len().trailing_zeros().min(3),
        false if 4 * c.len() >= target().vector_bytes() => COLUMNS,
        false => 1,
    };
    let mut total = Var::zeros(others);
    for c in c.steps(COLUMNS.min(c.len())).vector(vector) {
        total += load(c).sum(c);
    }
    total.get()
}
