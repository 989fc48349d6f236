//! Quantises activations to int8, for GEMVs on a packed weight. A *step* is the scale of some
//! activations: their largest magnitude over 127.

use kdsl::{Axes, Operand, prelude::*};

use super::{blocks::Packing, epilogue::Prologue};
use crate::op::Formula;

/// The reciprocal of a tiny block's step would overflow, so such a block is scaled up first.
const TINY: f32 = 1e-20;
const LIFT: f32 = (1u128 << 64) as f32;
/// Below every nonzero value after that scaling. It avoids dividing by zero.
const FLOOR: f32 = 1e-30;

/// An array indexed by row, block and element, in global or in shared memory.
#[derive(Clone, Copy)]
pub(crate) enum Table {
    Tensor(In<3>),
    /// The first axis is `row · blocks + block`.
    Shared {
        view: View,
        axes: [Axis; 2],
        blocks: usize,
    },
}

impl Table {
    pub fn load(self, row: impl Operand, block: Tile, at: impl Operand) -> Tile {
        match self {
            Self::Tensor(tensor) => tensor.load((row, block, at)),
            Self::Shared { view, axes, blocks } => {
                view.at(axes[0], full(row) * blocks + block).at(axes[1], at).load()
            }
        }
    }
}

/// The quants, four to a word; the step of each run, or of the block; and each run's sum of quants.
#[derive(Clone, Copy)]
pub(crate) struct Rounded {
    pub words: Table,
    pub steps: Table,
    pub run_sums: Table,
}

/// The number of steps in a block: one for each f16 scale of the weights.
pub(super) fn steps(packing: Packing) -> usize {
    if packing.has_float_scales() { packing.runs() } else { 1 }
}

/// Quantises `x`, and gives the integers and the step that the elements `along` some axes share.
#[helper]
fn round(x: Tile, along: impl Axes) -> (Tile, Tile) {
    // As an integer a NaN is the largest, so the step carries it to the row's outputs.
    let largest = x.abs().bitcast(DType::I32).max(along).bitcast(DType::F32);
    let lift = select(largest.lt(TINY), LIFT, 1.0);
    let per_step = 127.0 / (largest * lift).maximum(FLOOR);
    let rounded = (x * lift * per_step).round();
    (rounded, largest / 127.0)
}

/// The same for a block, with the index of each step.
fn round_block(packing: Packing, x: Tile, run: Axis, k: Axis) -> (Tile, Tile, Tile) {
    let (rounded, step) = if packing.has_float_scales() { round(x, k) } else { round(x, (run, k)) };
    (rounded, step, if packing.has_float_scales() { run.index() } else { full(0) })
}

/// Rounds all the activations, for a later launch.
#[kernel]
pub(super) fn round_activations(
    x: In<2>,
    operand: [Option<In<2>>; 4],
    quants: Out<3>,
    steps: Out<3>,
    run_sums: Out<3>,
    prologue: Formula,
    packing: Packing,
    tokens: usize,
    blocks: usize,
) {
    let len = packing.run_len();
    let [outer, inner] = threads([packing.runs(), len / 8]);
    let (run, k) = (run_sums.axis(2).over(outer), axis(len).over(inner).vector(8));
    let (m, block) = (x.axis(0).blocks(tokens), steps.axis(1).blocks(blocks));
    let left = Prologue::new(x, prologue, operand);
    for m in m.steps(1) {
        for block in block.steps(1) {
            let x = left.load_padded(m, block * packing.block + run * len + k).f32();
            let (rounded, step, at) = round_block(packing, x, run, k);
            quants.store((m, block, run * len + k), rounded.i32());
            run_sums.store((m, block, run), rounded.sum(k));
            steps.store((m, block, at), step);
        }
    }
}

impl Rounded {
    /// Quantises the first `count` of `rows` rows into shared memory, with a block of `warps`
    /// warps. `load(row, column)` must give zeros past a row's end.
    #[helper]
    pub fn in_shared(
        packing: Packing,
        [rows, warps]: [usize; 2],
        count: Tile,
        load: impl Fn(Tile, Tile) -> Tile,
    ) -> Self {
        let (len, blocks) = (packing.run_len(), packing.blocks);
        let lanes = if target().is_cuda() { [256 / len, len / 8] } else { [1, 1] };
        let [warp, outer, inner] = threads([warps, lanes[0], lanes[1]]);
        let units = axis(rows * blocks);
        let [word, step, sum] = [packing.block / 4, steps(packing), packing.runs()].map(axis);
        let x_quants = View::full((units, word), 0);
        let (x_steps, x_sums) = (View::zeros((units, step)), View::zeros((units, sum)));
        let (run, k) = (axis(packing.runs()).over(outer), axis(len).over(inner).vector(8));
        let pairs = k.pairs();
        let quads = pairs.pairs();
        for unit in axis(rows * blocks).range(0, count * blocks).over(warp).steps(warps) {
            let x = load(unit / blocks, unit % blocks * packing.block + run * len + k).f32();
            let (rounded, size, at) = round_block(packing, x, run, k);
            let (even, odd) = (rounded.i32() & 255).split_pairs(pairs);
            let (low, high) = (even | odd << 8).u32().split_pairs(quads);
            x_quants
                .at(units, unit)
                .at(word, run * (len / 4) + quads)
                .store((low | high << 16).i32());
            x_sums.at(units, unit).at(sum, run).store(rounded.sum(k));
            x_steps.at(units, unit).at(step, at).store(size);
        }
        let table = |view, last| Table::Shared { view, axes: [units, last], blocks };
        Self {
            words: table(x_quants, word),
            steps: table(x_steps, step),
            run_sums: table(x_sums, sum),
        }
    }
}
