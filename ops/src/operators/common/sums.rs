//! The last step of a reduction across blocks: adding up their partial sums.

use kdsl::prelude::*;

/// Stores `scale` times the sum of the rows of `parts`, in an order that the shape fixes. The
/// block has `block` threads, a multiple of 32.
#[helper]
pub(crate) fn add_rows(parts: In<2>, total: Out<1>, scale: Scalar<f32>, block: usize) {
    let columns = parts.dim(1).next_power_of_two().min(32);
    let [row, lane] = threads([block / columns, columns]);
    for column in parts.axis(1).steps(columns).over(lane) {
        let part = parts.axis(0).over(row);
        let mut sum = Var::zeros((part.rest(), column));
        for part in part.steps(if target().is_cuda() { 4 * row.len() } else { 1 }) {
            sum += parts.load((part, column)).partial(part);
        }
        total.store(column, sum.get().sum(part.rest()) * scale);
    }
}

/// `scale` times the sum of the rows of `parts`, and likewise of `more_parts`, which has the same
/// shape. The order is fixed, so the result is deterministic.
#[kernel]
pub(crate) fn sum_parts(
    parts: In<2>,
    more_parts: Option<In<2>>,
    total: Out<1>,
    other_total: Option<Out<1>>,
    scale: Scalar<f32>,
) {
    let [group, lane] = threads([8, 32]);
    let (part, h) = (parts.axis(0).over(group), parts.axis(1).blocks(64).over(lane).vector(2));
    for (parts, total) in std::iter::once((parts, total)).chain(more_parts.zip(other_total)) {
        let mut sum = Var::zeros((part.rest(), h));
        for part in part.steps(32) {
            sum += parts.load((part, h)).partial(part);
        }
        total.store(h, sum.get().sum(part.rest()) * scale);
    }
}
