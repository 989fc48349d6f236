//! The kernels that a tape needs besides its operators.

use kdsl::prelude::*;

use crate::{op::Formula, operators::common::sums::add_rows};

const BLOCK: usize = 256;

#[kernel]
pub fn noop() {}

/// `y = formula(x)`, element by element.
#[kernel]
pub fn map(x: In<2>, operand: [Option<In<2>>; 4], #[in_place(x)] y: Out<2>, formula: Formula) {
    let [lane] = threads([BLOCK]);
    let columns = if target().is_cuda() { 8 * BLOCK } else { 1 << 14 };
    let (row, all) = (y.axis(0).blocks(1), y.axis(1).blocks(columns).over(lane).vector(4));
    for column in all.steps(8 * BLOCK) {
        y.store((row, column), formula.apply(x.load((row, column)), operand, (row, column)));
    }
}

/// Copies a token's `x` to each of its streams.
#[kernel]
pub fn repeat_streams(x: In<2>, y: Out<3>) {
    let [lane] = threads([BLOCK]);
    let (token, h) = (x.axis(0).blocks(1), x.axis(1).blocks(4 * BLOCK).over(lane).vector(4));
    y.store((token, y.axis(1), h), x.load((token, h)));
}

#[kernel]
pub fn sum_streams(x: In<3>, y: Out<2>) {
    let [lane] = threads([BLOCK]);
    let (token, stream, h) =
        (y.axis(0).blocks(1), x.axis(1), y.axis(1).blocks(4 * BLOCK).over(lane).vector(4));
    y.store((token, h), x.load((token, stream, h)).f32().sum(stream));
}

/// Each element's index in its row.
#[kernel]
pub fn positions(y: Out<2>) {
    let [lane] = threads([BLOCK]);
    let (row, column) = (y.axis(0).blocks(1), y.axis(1).blocks(BLOCK).over(lane));
    y.store((row, column), column);
}

#[kernel]
pub fn constant(y: Out<1>, value: Scalar<f32>) {
    y.store(0, value);
}

/// `scale` times the sum of the squares of `y`. Each row of `parts` holds one block's partial sum.
#[kernel]
pub fn mean_square(y: In<1>, loss: Out<1>, parts: Out<2>, arrived: Out<1>, scale: Scalar<f32>) {
    let ([lane], vector) = (threads([BLOCK]), 16 / y.dtype().size());
    let step = if target().is_cuda() { 2 * BLOCK * vector } else { 64 };
    let run = y.dim(0).div_ceil(parts.dim(0)).next_multiple_of(step);
    let (part, i) = (parts.axis(0).blocks(1), axis(run).over(lane).vector(vector));
    let mut sum = Var::zeros(i.rest());
    for i in i.steps(step) {
        let y = y.load(part * run + i).f32();
        sum += (y * y).partial(i);
    }
    parts.store((part, 0), sum.get().sum(i.rest()));
    last_block(part, arrived, 0, || add_rows(*parts, loss, scale, BLOCK));
}
