//! Dense GEMMs and GEMVs on a GPU.

use kdsl::prelude::*;

use super::epilogue::{Epilogue, Prologue};
use crate::{
    op::Formula,
    operators::common::{pieces::warps_along_m, residency::Residency},
};

/// A GPU GEMM's tile sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub block_m: usize,
    pub block_n: usize,
    pub block_k: usize,
    pub warps: usize,
    pub stages: usize,
    pub blocks_per_sm: Residency,
}

/// Grouped block order: the grid covers this many rows of `x` against all of `w` before it moves
/// on. Blocks that run together then share both operands in L2.
const GROUP_ROWS: usize = 1024;

impl Tiling {
    /// A block's rows of `x`.
    #[track_caller]
    pub fn rows(self, x: In<2>) -> Axis {
        x.axis(0).blocks_grouped(self.block_m, GROUP_ROWS.div_ceil(self.block_m))
    }
}

/// `y = epilogue(x·wᵀ) + start`, with a block for each tile. The strides say which operands are
/// transposed.
#[kernel]
pub(super) fn matmul(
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
    tiling: Tiling,
) {
    let m = tiling.rows(x);
    let n = w.axis(0).blocks(tiling.block_n);
    let (m, n, sums) =
        tile_product(Prologue::new(x, prologue, operand), w, [m, n, x.axis(1)], tiling);
    Epilogue::new(bias, epilogue, operand, saved, y).added_to(start).store_spread(
        m,
        n,
        scale * sums,
    );
}

/// [`matmul`] for when there are too few tiles to fill the GPU. Each block sums `share` elements of
/// k, and the last to finish adds the partial sums in order.
#[kernel]
pub(super) fn matmul_split_k(
    x: In<2>,
    w: In<2>,
    bias: Option<In<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    start: Option<In<2>>,
    #[in_place(start)] y: Out<2>,
    scale: Scalar<f32>,
    partials: Out<3>,
    finished: Out<2>,
    prologue: Formula,
    epilogue: Formula,
    tiling: Tiling,
    share: usize,
) {
    let (m, n) = (x.axis(0).blocks(tiling.block_m), w.axis(0).blocks(tiling.block_n));
    let part = partials.axis(0).blocks(1);
    let k = x.axis(1).range(part * share, (part + 1) * share);
    let (m, n, sums) = tile_product(Prologue::new(x, prologue, operand), w, [m, n, k], tiling);
    let [m, n] = spread([m, n], 4);
    partials.store((part, m, n), sums.to((m, n)));
    last_block(part, finished, (m.block(), n.block()), || {
        let mut total = Var::zeros((m, n));
        for part in partials.axis(0).steps(1) {
            total += partials.load((part, m, n));
        }
        Epilogue::new(bias, epilogue, operand, saved, y).added_to(start).store(
            m,
            n,
            scale * total.get(),
        );
    });
}

/// Whether tensor cores multiply these types without rounding either.
pub(super) fn suits_tensor_cores(x: DType, w: DType) -> bool {
    x == w && x != DType::F32
}

/// The sums along `k`, and the layouts of `m` and `n` in which they lie.
fn tile_product(left: Prologue, w: In<2>, axes: [Axis; 3], tiling: Tiling) -> (Axis, Axis, Tile) {
    let product =
        if suits_tensor_cores(left.x.dtype(), w.dtype()) { on_tensor_cores } else { in_f32 };
    let sums = product(left, w, axes, tiling);
    tiling.blocks_per_sm.apply();
    sums
}

#[helper]
fn on_tensor_cores(
    left: Prologue,
    w: In<2>,
    [m, n, k]: [Axis; 3],
    tiling: Tiling,
) -> (Axis, Axis, Tile) {
    let down = warps_along_m(tiling.block_m, tiling.warps);
    let [warp_m, warp_n, row, col] = threads([down, tiling.warps / down, 8, 4]);
    let m = m.over(warp_m).over(row);
    let n = n.over(warp_n).over(col).vector(2);
    let mut acc = Var::zeros((m, n));
    for k in k.steps(tiling.block_k).stages(tiling.stages).over(col).vector(2) {
        let (xs, ws) = (left.x.view((m, k)).stage(), w.view((n, k)).stage());
        acc += dot(left.of(xs.load(), m, k), ws, k);
    }
    (m, n, acc.get())
}

#[helper]
fn in_f32(left: Prologue, w: In<2>, [m, n, k]: [Axis; 3], tiling: Tiling) -> (Axis, Axis, Tile) {
    let [row, col] = threads([2 * tiling.warps, 16]);
    let (m, n) = (m.over(row), n.over(col));
    let mut acc = Var::zeros((m, n));
    for k in k.steps(tiling.block_k).stages(tiling.stages) {
        let (xs, ws) = (left.x.view((m, k)).stage(), w.view((n, k)).stage());
        for k in k.steps(4).vector(4) {
            acc += dot(left.of(xs.with(k).load(), m, k), ws.with(k), k);
        }
    }
    (m, n, acc.get())
}

/// A GEMV for a few tokens, which reads each weight once. A warp takes `rows` rows of the weight,
/// and its lanes stride along k with `loads` 16-byte loads in flight for each row.
#[kernel]
pub(super) fn gemv(
    x: In<2>,
    w: Weights<2>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    y: Out<2>,
    prologue: Formula,
    epilogue: Formula,
    tokens: usize,
    rows: usize,
    warps: usize,
    loads: usize,
    blocks_per_sm: Residency,
) {
    let [warp, lane] = threads([warps, 32]);
    blocks_per_sm.apply();
    let n = w.axis(0).blocks(warps * rows).over(warp);
    let m = x.axis(0).blocks(tokens);
    let vector = 16 / w.dtype().size();
    let k = x.axis(1).over(lane).vector(vector);
    let mut acc = Var::zeros((m, n, k.rest()));
    for k in k.steps(32 * vector * loads) {
        let w = w.read_once().load((n, k));
        acc += (Prologue::new(x, prologue, operand).load(m, k).f32() * w.f32()).partial(k);
    }
    Epilogue::new(bias, epilogue, operand, saved, y).store(m, n, acc.get().sum(k.rest()));
}
