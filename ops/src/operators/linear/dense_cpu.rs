//! Dense GEMMs on a CPU. These kernels do the cache blocking, and `dot` does the register blocking.

use kdsl::prelude::*;

use super::epilogue::{Epilogue, Prologue};
use crate::{op::Formula, operators::common::pieces::lanes};

/// A CPU GEMM's block sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Blocking {
    pub block_m: usize,
    pub block_n: usize,
    pub block_k: usize,
    /// The register tile: rows of `x`, and rows of `w`.
    pub tokens: usize,
    pub rows: usize,
}

/// `y = epilogue(x·wᵀ)` by outer products, for which `dot` packs both operands as `f32`.
#[kernel]
pub(super) fn matmul_packed(
    x: In<2>,
    w: In<2>,
    bias: Option<In<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    start: Option<In<2>>,
    #[in_place(start)] y: Out<2>,
    scale: Scalar<f32>,
    prologue: Formula,
    epilogue: Formula,
    blocking: Blocking,
    x_is_transposed: bool,
) {
    let (left, lanes) = (Prologue::new(x, prologue, operand), lanes(target()));
    let n = w.axis(0).blocks(blocking.block_n).vector(lanes);
    let m = x.axis(0).blocks(blocking.block_m);
    let mut sums = Var::zeros((m, n));
    for k in x.axis(1).steps(blocking.block_k).vector(if x_is_transposed { 1 } else { lanes }) {
        sums += match x_is_transposed {
            // Vectorise the load along the contiguous dimension, which is m.
            true => dot(left.load(m.vector(lanes), k).f32().to(m), w.view((n, k)), k),
            false => dot(left.load(m, k), w.view((n, k)), k),
        };
    }
    Epilogue::new(bias, epilogue, operand, saved, y).added_to(start).store(
        m,
        n,
        scale * sums.get(),
    );
}

/// A few tokens, by inner products along k, which need no packing.
#[kernel]
pub(super) fn matmul_direct(
    x: In<2>,
    w: Weights<2>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    y: Out<2>,
    prologue: Formula,
    epilogue: Formula,
    blocking: Blocking,
) {
    let (left, lanes) = (Prologue::new(x, prologue, operand), lanes(target()));
    let n = w.axis(0).blocks(blocking.block_n);
    let m = x.axis(0).blocks(blocking.block_m);
    let columns = n.vector(lanes);
    let sums = View::zeros((m, columns));
    for n in n.steps(blocking.rows) {
        for k in x.axis(1).steps(blocking.block_k).vector(lanes) {
            for m in m.steps(blocking.tokens) {
                let products = dot(left.load(m, k), w.view((n, k)), k);
                sums.with((m, n)).store(sums.with((m, n)).load() + products);
            }
        }
    }
    Epilogue::new(bias, epilogue, operand, saved, y).store(m, columns, sums.load());
}
