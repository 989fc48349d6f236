//! A layer's kernels for the packed block formats.

use kdsl::prelude::*;

use super::{
    blocks::{Block, Packing},
    epilogue::{Epilogue, Prologue},
    packed::{Packed, in_integers},
    rounded::{Rounded, Table},
};
use crate::{op::Formula, operators::common::residency::Residency};

/// How a quantised GEMV is divided among blocks and threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sharing {
    /// The tokens and the groups of rows that a block takes.
    pub block_m: usize,
    pub groups: usize,
    /// The tokens that share one decoding of the weights.
    pub tokens: usize,
    /// The threads that share a row.
    pub slices: usize,
    pub blocks_per_sm: Residency,
}

/// Multiplies in integers, by activations that an earlier launch has rounded.
#[kernel]
pub(super) fn gemv_int8(
    quants: In<3>,
    steps: In<3>,
    run_sums: In<3>,
    packed: Weights<5>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    y: Out<2>,
    packing: Packing,
    epilogue: Formula,
    sharing: Sharing,
) {
    let [words, steps, run_sums] = [quants.bitcast(DType::I32), steps, run_sums].map(Table::Tensor);
    let epilogue = Epilogue::new(bias, epilogue, operand, saved, y);
    let (w, m) = (sharing.lay_out(packing, packed), y.axis(0).blocks(sharing.block_m));
    sharing.each_group(w, m, epilogue, |[m, ..], w| {
        in_integers(w, Rounded { words, steps, run_sums }, m)
    });
}

/// The same in one launch, in which each block rounds the activations for itself.
#[kernel]
pub(super) fn gemv_rounding(
    x: In<2>,
    packed: Weights<5>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    y: Out<2>,
    packing: Packing,
    prologue: Formula,
    epilogue: Formula,
    sharing: Sharing,
) {
    let epilogue = Epilogue::new(bias, epilogue, operand, saved, y);
    let (w, m) = (sharing.lay_out(packing, packed), y.axis(0).blocks(sharing.block_m));
    let (left, first) = (Prologue::new(x, prologue, operand), m.start());
    let size = [sharing.block_m, sharing.slices.div_ceil(2)];
    let x = Rounded::in_shared(packing, size, m.end() - first, |row, k| {
        left.load_padded(first + row, k)
    });
    sharing.each_group(w, m, epilogue, |[m, ..], w| in_integers(w, x, m - first));
}

/// Multiplies in `f32`, with the activations as they are.
#[kernel]
pub(super) fn gemv_exact(
    x: In<2>,
    packed: Weights<5>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    y: Out<2>,
    packing: Packing,
    prologue: Formula,
    epilogue: Formula,
    sharing: Sharing,
) {
    let epilogue = Epilogue::new(bias, epilogue, operand, saved, y);
    let (w, m) = (sharing.lay_out(packing, packed), y.axis(0).blocks(sharing.block_m));
    let (x, len) = (Prologue::new(x, prologue, operand), packing.run_len());
    sharing.each_group(w, m, epilogue, |[m, block, row], w| {
        let runs = w.runs();
        let mut sums = Var::zeros((m, block, row));
        for run in 0..packing.runs() {
            let factors = runs(run);
            w.prefetch(run);
            for k in axis(len).steps(4).vector(w.chunk_len()) {
                let x = x.load_padded(m, w.block * packing.block + run * len + k);
                sums += (x.f32() * w.weights(run, factors, k)).sum(k);
            }
        }
        sums.get()
    });
}

impl Sharing {
    fn lay_out(self, packing: Packing, packed: Weights<5>) -> Packed {
        let (w, _) = Packed::lay_out(packing, packed, 1, self.slices);
        self.blocks_per_sm.apply();
        w
    }

    /// Sums `product(tokens, block)` over the blocks of each row, and stores that.
    #[helper]
    fn each_group(
        self,
        w: Packed,
        m: Axis,
        epilogue: Epilogue,
        product: impl Fn([Axis; 3], Block) -> Tile,
    ) {
        for group in w.words.axis(0).blocks(self.groups).steps(1) {
            for m in m.steps(self.tokens) {
                let sums =
                    w.sums(group.index(), [m, group], |block, of| product([m, block, w.row], of));
                epilogue.store(m, group * w.row.len() + w.row, sums);
            }
        }
    }
}

/// Rounds activations to `bf16`, which errs less than int8 does.
#[kernel]
pub(super) fn narrow_activations(
    x: In<2>,
    operand: [Option<In<2>>; 4],
    narrow: Out<2>,
    prologue: Formula,
) {
    let [lane] = threads([128]);
    let (m, k) = (x.axis(0).blocks(1), narrow.axis(1).blocks(1024).over(lane).vector(8));
    narrow.store((m, k), Prologue::new(x, prologue, operand).load(m, k));
}

/// Many tokens on tensor cores. Each warp decodes a group of rows straight into its fragments.
#[kernel]
pub(super) fn matmul_blocks(
    x: In<2>,
    packed: Weights<5>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    y: Out<2>,
    packing: Packing,
    epilogue: Formula,
    block_m: usize,
    warps: usize,
    stages: usize,
    blocks_per_sm: Residency,
) {
    let [warp, row, col] = threads([warps, 8, 4]);
    blocks_per_sm.apply();
    let group = packed.axis(0).blocks(warps).over(warp);
    let m = x.axis(0).blocks(block_m).over(col).vector(2);
    let (row, len) = (packed.axis(3).over(row), packing.run_len());
    let k = axis(len).over(col).vector(2);
    let mut acc = Var::zeros((group, row, m));
    for block in packed.axis(1).steps(1).stages(stages) {
        let w =
            Block { packing, packed, group: group.index(), block: block.index(), row: row.index() };
        let runs = w.runs();
        for run in 0..packing.runs() {
            let xs = x.view((m, block * packing.block + run * len + k)).stage();
            acc += dot(w.weights(run, runs(run), k).bf16(), xs, k);
        }
    }
    Epilogue::new(bias, epilogue, operand, saved, y).store(m, group * row.len() + row, acc.get());
}
