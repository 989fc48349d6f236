//! GEMMs on 8-bit operands with scales. Each kernel serves a GPU and a CPU.

use kdsl::prelude::*;

use super::{GROUP, Scaling};
use crate::operators::{
    common::pieces::warps_along_m,
    linear::{Tiling, epilogue::Epilogue, wgmma::Warpgroups},
};

/// The most products of two `i8`s that an `i32` is sure to hold.
const EXACT_TERMS: usize = (1 << 17) - 1;

/// The elements of `x`, and of the weight, that share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scales {
    pub x: Scaling,
    pub w: Scaling,
}

impl Scales {
    /// Multiplies `sums` by the scales of one `group` of k, or with `None` by the scales that don't
    /// vary along k. Each operand is given as its scales, its rows, and the rows of a block.
    #[helper]
    fn apply(self, sums: Tile, [x, w]: [(In<2>, Axis, usize); 2], group: Option<Tile>) -> Tile {
        let scale = |(scaling, (scales, row, piece)): (Scaling, (In<2>, Axis, usize))| {
            let column = group.unwrap_or(full(0));
            (scaling.varies_along_k() == group.is_some()).then(|| match scaling.rows() {
                Some(1) => scales.load((row, column)),
                // All of a block's rows share one scale if its height divides 128.
                Some(_) if GROUP.is_multiple_of(piece) => {
                    scales.load((row.start() / GROUP, column))
                }
                Some(_) => scales.load((row / GROUP, column)),
                None => scales.load((0, column)),
            })
        };
        // Multiplying the scales together first could underflow.
        [(self.x, x), (self.w, w)].into_iter().filter_map(scale).fold(sums, |sums, by| sums * by)
    }

    /// Whether one `i32` accumulator can take all `k` products, with no scaling along the way.
    pub fn sums_in_i32(self, dtype: DType, k: usize) -> bool {
        let is_grouped = self.x.varies_along_k() || self.w.varies_along_k();
        dtype == DType::I8 && !is_grouped && k <= EXACT_TERMS
    }

    /// A block's scaled sums. Hopper keeps about 14 bits of a sum of fp8 products, so each group's
    /// sum starts from zero, and is added in f32.
    #[helper]
    fn product(
        self,
        [x, w]: [In<2>; 2],
        by: [(In<2>, Axis, usize); 2],
        col: Digit,
        stages: usize,
    ) -> Tile {
        let ([(_, m, _), (_, n, _)], stays_whole) = (by, self.sums_in_i32(x.dtype(), x.dim(1)));
        let mut sums = if stays_whole { Var::full((m, n), 0) } else { Var::zeros((m, n)) };
        for k in x.axis(1).steps(GROUP).stages(stages).over(col).vector(4) {
            let (xs, ws) = (x.view((m, k)).stage(), w.view((n, k)).stage());
            if stays_whole {
                sums += dot(xs.load(), ws, k);
            } else {
                let group = dot(xs.load(), ws, k).f32();
                sums += self.apply(group, by, Some(k.start() / GROUP));
            }
        }
        self.apply(sums.get().f32(), by, None)
    }
}

/// A tile to a block.
#[kernel]
pub fn scaled_matmul(
    x: In<2>,
    w: Weights<2>,
    x_scale: In<2>,
    w_scale: Weights<2>,
    bias: Option<Weights<1>>,
    y: Out<2>,
    scales: Scales,
    tiling: Tiling,
) {
    let down = warps_along_m(tiling.block_m, tiling.warps);
    let [warp_m, warp_n, row, col] = threads([down, tiling.warps / down, 8, 4]);
    tiling.blocks_per_sm.apply();
    let m = tiling.rows(x).over(warp_m).over(row);
    let n = w.axis(0).blocks(tiling.block_n).over(warp_n).over(col).vector(2);
    let by = [(x_scale, m, tiling.block_m), (w_scale, n, tiling.block_n)];
    Epilogue::plain(bias, y).store_spread(m, n, scales.product([x, w], by, col, tiling.stages));
}

/// The same by warpgroups, in persistent blocks.
#[kernel]
pub fn scaled_matmul_wgmma(
    x: In<2>,
    w: Weights<2>,
    x_scale: In<2>,
    w_scale: Weights<2>,
    bias: Option<Weights<1>>,
    y: Out<2>,
    scales: Scales,
    tiling: Warpgroups,
) {
    let (m, n, col) = tiling.lay_out(x.axis(0), w.axis(0));
    let by = [(x_scale, m, tiling.block_m), (w_scale, n, tiling.block_n)];
    Epilogue::plain(bias, y).store(m, n, scales.product([x, w], by, col, tiling.stages));
}

/// A few tokens, in f32. A warp takes `rows` of the weight, and eight of its lanes take a group.
#[kernel]
pub fn scaled_gemv(
    x: In<2>,
    w: Weights<2>,
    x_scale: In<2>,
    w_scale: Weights<2>,
    bias: Option<Weights<1>>,
    y: Out<2>,
    scales: Scales,
    tokens: usize,
    rows: usize,
    warps: usize,
) {
    let [warp, outer, inner] = threads([warps, 4, 8]);
    let (m, n) = (x.axis(0).blocks(tokens), w.axis(0).blocks(warps * rows).over(warp));
    let groups = axis(x.dim(1).div_ceil(GROUP)).over(outer);
    let k = axis(GROUP).over(inner).vector(16);
    let by = [(x_scale, m, tokens), (w_scale, n, warps * rows)];
    let mut sums = Var::zeros((m, n, groups.rest(), k.rest()));
    for group in groups.steps(if target().is_cuda() { 16 } else { 1 }) {
        let ws = w.read_once().load((n, group * GROUP + k)).f32();
        let products = (x.load((m, group * GROUP + k)).f32() * ws).partial(k);
        sums += scales.apply(products, by, Some(group.index())).partial(group);
    }
    let total = sums.get().sum((groups.rest(), k.rest()));
    Epilogue::plain(bias, y).store(m, n, scales.apply(total, by, None));
}
