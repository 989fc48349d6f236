//! The gated relative position bias in the DSL.

use kdsl::prelude::*;

use crate::operators::common::pieces::{aligned_vector, lanes};

/// What a thread takes in one iteration: columns of one half of `weight`, and elements of a head.
const COLUMNS: usize = 16;
const ELEMENTS: usize = 8;

/// A team of `lanes` threads scales one row of `rel_pos` for `sequences` sequences of the batch.
#[kernel]
pub fn gated_rel_pos_bias(
    query: In<3>,
    query_bias: Weights<1>,
    rel_pos: In<4>,
    weight: Weights<2>,
    bias: Weights<1>,
    eco_a: Weights<4>,
    output: Out<4>,
    rows: usize,
    lanes: usize,
    step: usize,
    sequences: usize,
) {
    let ([team, lane], word) = (threads([rows, lanes]), 16 / output.dtype().size());
    let (head, i) = (rel_pos.axis(1).blocks(1), rel_pos.axis(2).blocks(rows).over(team));
    let (b, half, h) = (output.axis(0).blocks(sequences), axis(2), weight.axis(0).over(lane));
    let j = rel_pos.axis(3).aligned_to(output.view((b, head, i, 0))).over(lane).vector(word);
    for j in j.steps(step) {
        // The row's load is in flight while its gate is computed. Only a huge row takes several
        // steps.
        let position = rel_pos.load((0, head, i, j));
        let p = project(query, query_bias, weight, [b, i, head, half, h], ELEMENTS * lanes);
        let gate = gate(p, bias, half, eco_a.load((0, head, 0, 0)));
        output.store((b, head, i, j), gate * position);
    }
}

/// A CPU's block computes the gates of `rows` rows in vectors, then scales each row for every
/// sequence while it is in cache. With `any_seq` a row's length is dynamic.
#[kernel]
pub fn gated_rel_pos_bias_simd(
    query: In<3>,
    query_bias: Weights<1>,
    rel_pos: In<4>,
    weight: Weights<2>,
    bias: Weights<1>,
    eco_a: Weights<4>,
    output: Out<4>,
    rows: usize,
    sequences: usize,
    stream: bool,
    any_seq: bool,
) {
    let lanes = lanes(target());
    let (head, i) = (rel_pos.axis(1).blocks(1), rel_pos.axis(2).blocks(rows));
    let (b, half, h) = (output.axis(0).blocks(sequences), axis(2), weight.axis(0).vector(lanes));
    let p = project(query, query_bias, weight, [b, i, head, half, h], ELEMENTS * lanes);
    let gates = gate(p.to(i.vector(lanes)), bias, half, eco_a.load((0, head, 0, 0))).shared();
    for i in i.steps(1) {
        for b in b.steps(1) {
            if stream {
                // The next block's queries are too far apart for the hardware prefetcher.
                query.view((b, i + rows, head * h.len() + h)).prefetch();
            }
            let gate = gates.with((b, i)).load();
            let (j, row) = (rel_pos.axis(3).vector(lanes), output.view((b, head, i, 0)));
            let j = if stream { j.aligned_to(row) } else { j };
            let output = if stream { output.streaming(0) } else { output };
            let scale = |j: Axis| {
                output.store((b, head, i, j), gate * rel_pos.load((0, head, i, j)));
                if stream {
                    rel_pos.view((0, head, i + 1, j)).prefetch();
                }
            };
            if any_seq { j.steps(lanes).for_each(scale) } else { scale(j) }
        }
    }
}

/// The biased query times `weight`, summed over each half of the columns.
#[helper]
fn project(
    query: In<3>,
    query_bias: Weights<1>,
    weight: Weights<2>,
    [b, i, head, half, h]: [Axis; 5],
    step: usize,
) -> Tile {
    let mut dots = Var::zeros((b, half, i, h.rest()));
    let mut shifts = Var::zeros((half, h.rest()));
    for h in h.steps(step.min(h.len())) {
        // Summing the columns first leaves two dot products a row. The whole block does it, once.
        let [k] = spread([h], 1);
        let w = sum_halves(weight.dim(1), half, (half, k), |column| weight.load((k, column))).to(h);
        dots += (query.load((b, i, head * h.len() + h)) * w).partial(h);
        shifts += (query_bias.load(head * h.len() + h) * w).partial(h);
    }
    (dots.get() + shifts.get()).sum(h.rest())
}

/// `u · (r · eco_a − 1) + 2`, where `u` and `r` are the sigmoids of the two biased halves of `p`.
#[helper]
fn gate(p: Tile, bias: Weights<1>, half: Axis, eco_a: Tile) -> Tile {
    let s = (p + sum_halves(bias.dim(0), half, half, |column| bias.load(column))).sigmoid();
    let u = select(half.index().eq(0), s, 0.0).sum(half);
    let r = select(half.index().eq(1), s, 0.0).sum(half);
    u * (r * eco_a - 1.0) + 2.0
}

/// The sum over each `half` of `d` columns, as a tile over `axes`.
#[helper]
fn sum_halves(d: usize, half: Axis, axes: impl kdsl::Axes, load: impl Fn(Tile) -> Tile) -> Tile {
    let c = axis(d / 2);
    let vector = match target().is_cuda() {
        true => aligned_vector(c.len(), 8),
        false if c.len() >= lanes(target()) => COLUMNS,
        false => 1,
    };
    let mut total = Var::zeros(axes);
    for c in c.steps(COLUMNS.min(c.len())).vector(vector) {
        total += load(half * c.len() + c).sum(c);
    }
    total.get()
}
