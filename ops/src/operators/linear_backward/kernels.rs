//! The kernel of a linear layer's backward pass, other than its GEMMs.

use kdsl::prelude::*;

use crate::op::Formula;

/// The columns that a block takes.
pub const COLUMNS: usize = 64;
const BLOCK: usize = 256;

/// Writes `dsums = dy · slope(saved)`, where `slope` is the activation's derivative, and
/// `dbias = scale · Σ dsums` over the rows. Each row of `parts` holds one block's partial sum.
#[kernel]
pub fn bias_gradient(
    dy: In<2>,
    saved: Option<In<2>>,
    dsums: Option<Out<2>>,
    dbias: Option<Out<1>>,
    parts: Out<2>,
    arrived: Out<1>,
    scale: Scalar<f32>,
    slope: Formula,
) {
    // Longer vectors would cause shared-memory bank conflicts in the reduction.
    let vector = 4;
    let [row, lane] = threads([BLOCK * vector / COLUMNS, COLUMNS / vector]);
    let (part, rows) = (parts.axis(0).blocks(1), dy.axis(0));
    let run = (rows.extent() - 1) / parts.dim(0) + 1;
    let n = dy.axis(1).blocks(COLUMNS).over(lane).vector(vector);
    let m = rows.range(part.start() * run, (part.start() + 1) * run).over(row);
    let mut sum = Var::zeros((part, m.rest(), n));
    for m in m.steps(if target().is_cuda() { 8 * row.len() } else { 1 }) {
        let at = (m, n);
        let dy = dy.load(at).f32();
        let dsum = saved.map_or(dy, |saved| dy * slope.apply(saved.load(at), [None; 4], at));
        dsums.inspect(|dsums| dsums.store(at, dsum));
        sum += dsum.partial(m);
    }
    let Some(dbias) = dbias else { return };
    parts.store((part, n), sum.get().sum(m.rest()));
    last_block(part, arrived, n.block(), || {
        let part = parts.axis(0).over(row);
        dbias.store(n, parts.load((part, n)).sum(part) * scale);
    });
}
