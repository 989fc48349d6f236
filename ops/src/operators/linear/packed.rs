//! GEMVs on a packed quantised weight, for both a GPU and a CPU. A row that one GPU thread takes
//! goes to one SIMD lane on a CPU.

use std::ops::Range;

use itertools::Itertools;
use kdsl::prelude::*;

use super::{
    Quant,
    blocks::{Block, Packing, Run},
    rounded::Rounded,
};

/// A packed weight, and how threads share a group of its rows.
#[derive(Clone, Copy)]
pub(crate) struct Packed {
    pub packing: Packing,
    pub words: Weights<5>,
    pub row: Axis,
    block: Axis,
    slices: usize,
}

impl Packed {
    /// Declares the threads: `slices` of them share a row, and each of `teams` sets of those takes
    /// a group of rows. Also returns the thread digit that numbers the teams.
    #[helper]
    pub fn lay_out(
        packing: Packing,
        words: Weights<5>,
        teams: usize,
        slices: usize,
    ) -> (Self, Digit) {
        let (rows, on_gpu) = (words.dim(3), target().is_cuda());
        let [team, slice, row] = threads([teams, slices, if on_gpu { rows } else { 1 }]);
        let row = words.axis(3).over(row).vector(if on_gpu { 1 } else { rows });
        let block = words.axis(1).over(slice);
        (Self { packing, words: words.read_once(), row, block, slices }, team)
    }

    /// Sums `product`, which varies along `others` too, over the blocks of a group's rows.
    #[helper]
    pub fn sums(
        self,
        group: Tile,
        others: [Axis; 2],
        product: impl Fn(Axis, Block) -> Tile,
    ) -> Tile {
        let Self { packing, words: packed, row, block, slices } = self;
        let mut acc = Var::zeros((others[0], others[1], block.rest(), row));
        for block in block.steps(slices) {
            let w = Block { packing, packed, group, block: block.index(), row: row.index() };
            acc += product(block, w).partial(block);
        }
        acc.get().sum(block.rest())
    }
}

/// A block's products with these `rows` of the activations, in integers.
// A `let` that is returned at once names its value in the emitted source.
#[helper]
pub(crate) fn in_integers(w: Block, x: Rounded, rows: impl kdsl::Operand) -> Tile {
    let (runs, count, words) = (w.runs(), w.packing.runs(), w.packing.run_len() / 4);
    let word = axis(w.chunk_len()).vector(w.chunk_len());
    let chunk = w.chunks(word);
    let product = |run: usize, part: Range<usize>, scale: Option<Tile>| {
        if part.start == 0 {
            w.prefetch(run);
        }
        let firsts = part.step_by(w.chunk_len());
        let ws = firsts.clone().map(|at| {
            let w_quants = w.quants(run, |first| chunk(first + at));
            w_quants
        });
        let ws = ws.collect_vec();
        let xs = firsts.map(|at| {
            let x_quants = x.words.load(rows, w.block, run * words + at + word);
            x_quants
        });
        dot_run(ws.into_iter().zip(xs), word, scale)
    };
    let less_offset = |sum: Tile, run: usize, offset: Option<Tile>| {
        let Some(offset) = offset else { return sum };
        let x_sum = x.run_sums.load(rows, w.block, run);
        let net = sum - offset * x_sum;
        net
    };
    // Multiply by the activations' step last, since its product with the weight's scale could
    // underflow.
    if w.packing.has_float_scales() {
        return sum_in_order((0..count).map(|run| {
            let Run { unit, offset, .. } = runs(run);
            let scaled = less_offset(unit * product(run, 0..words, None).f32(), run, offset);
            x.steps.load(rows, w.block, run) * scaled
        }));
    }
    // In Q5_K all runs share the words of high bits, and a CPU has registers for only half of them.
    let len = if w.packing.quant == Quant::Q5K && !target().is_cuda() { words / 2 } else { words };
    let parts = (0..words).step_by(len).cartesian_product(0..count);
    let whole =
        sum_in_order(parts.map(|(first, run)| product(run, first..first + len, runs(run).scale)));
    let offsets = (0..count).map(|run| runs(run).offset).collect_vec();
    let scaled = runs(0).unit * whole.f32();
    let sum = (0..count).fold(scaled, |sum, run| less_offset(sum, run, offsets[run]));
    let step = x.steps.load(rows, w.block, 0);
    step * sum
}

/// Adds each term before the next is computed, which keeps few of them in registers.
#[helper]
fn sum_in_order(mut terms: impl Iterator<Item = Tile>) -> Tile {
    let mut sum = Var::full((), terms.next().expect("a block has runs"));
    terms.for_each(|term| sum += term);
    sum.get()
}

/// Σ `w · x` over the bytes of some words, times the run's scale.
fn dot_run(words: impl Iterator<Item = (Tile, Tile)>, word: Axis, scale: Option<Tile>) -> Tile {
    // A CPU's widening multiply-add applies the scale for free. A GPU applies it once, at the end.
    let (each, once) = if target().is_cuda() { (None, scale) } else { (scale, None) };
    let products = words.map(|(w, x)| each.map_or_else(|| dot4(w, x), |by| dot4_scaled(w, x, by)));
    let sum = products.tree_reduce(|a, b| a + b).expect("a run has words").sum(word);
    once.map_or(sum, |scale| sum * scale)
}
