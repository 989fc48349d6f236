//! An expert's products with a tile of rows, on a GPU's tensor cores.

use kdsl::prelude::*;

use super::kernels::Stack;
use crate::{
    op::Formula,
    operators::{
        common::pieces::warps_along_m,
        linear::{blocks::Block, epilogue::Prologue},
    },
};

/// A block's warps, and its pipeline's stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiles {
    pub warps: usize,
    pub stages: usize,
}

/// What a block has computed: its rows within the tile, its columns, and each matrix's sums.
pub type Sums = (Tile, Tile, Vec<Tile>);

impl Tiles {
    /// Multiplies rows of `x` by the block's `columns` of each of `matrices`. `source` picks the
    /// rows, which are gathered as they are copied to shared memory.
    pub fn multiply(
        self,
        x: Prologue,
        source: impl Fn(Tile) -> Tile,
        (w, matrices): (Stack, &[Tile]),
        columns: Axis,
        [block_m, block_n]: [usize; 2],
    ) -> Sums {
        match w {
            Stack::Dense(w) => self.dense(x, source, (w, matrices), columns, block_m),
            Stack::Packed { .. } => {
                self.packed(x, source, (w, matrices), columns, [block_m, block_n])
            }
        }
    }

    #[helper]
    fn dense(
        self,
        x: Prologue,
        source: impl Fn(Tile) -> Tile,
        (w, matrices): (Weights<3>, &[Tile]),
        columns: Axis,
        block_m: usize,
    ) -> Sums {
        let down = warps_along_m(block_m, self.warps);
        let [warp_m, warp_n, row, col] = threads([down, self.warps / down, 8, 4]);
        let (m, n) =
            (axis(block_m).over(warp_m).over(row), columns.over(warp_n).over(col).vector(2));
        let (from, depth) = (
            source(m.index()),
            if x.x.dtype() == w.dtype() && w.dtype() != DType::F32 { 64 } else { 16 },
        );
        let mut sums: Vec<_> = matrices.iter().map(|_| Var::zeros((m, n))).collect();
        for k in w.axis(2).steps(depth).stages(self.stages).over(col).vector(2) {
            let xs = x.x.view((from, k)).stage();
            let ws: Vec<_> =
                matrices.iter().map(|&matrix| w.view((matrix, n, k)).stage()).collect();
            let xs = x.of(xs.load(), from, k);
            sums.iter_mut().zip(ws).for_each(|(sums, ws)| *sums += dot(xs, ws, k));
        }
        (m.index(), n.index(), sums.iter().map(Var::get).collect())
    }

    /// Each warp decodes a group of rows straight into its fragments, as `bf16`.
    #[helper]
    fn packed(
        self,
        x: Prologue,
        source: impl Fn(Tile) -> Tile,
        (w, matrices): (Stack, &[Tile]),
        columns: Axis,
        [block_m, block_n]: [usize; 2],
    ) -> Sums {
        let Stack::Packed { packing, words: packed, n } = w else { unreachable!("it is packed") };
        let [warp, row, col] = threads([self.warps, 8, 4]);
        let (m, row) = (axis(block_m).over(col).vector(2), packed.axis(3).over(row));
        let (own, groups) = (axis(block_n / row.len()).over(warp), n.div_ceil(row.len()));
        let (group, len) = (columns.block() * own.len() + own, packing.run_len());
        let k = axis(len).over(col).vector(2);
        let is_ready = x.x.dtype() == DType::BF16 && x.formula == Formula::X;
        let [by_row, by_column] = spread([m, k], 4);
        let from = source(if is_ready { m } else { by_row }.index());
        let mut sums: Vec<_> = matrices.iter().map(|_| Var::zeros((own, row, m))).collect();
        for block in packed.axis(1).steps(1).stages(if is_ready { self.stages } else { 1 }) {
            let of = |&matrix: &Tile| {
                let group = matrix * groups + group.minimum(groups - 1);
                let w = Block { packing, packed, group, block: block.index(), row: row.index() };
                (w, w.runs())
            };
            let ws: Vec<_> = matrices.iter().map(of).collect();
            for run in 0..packing.runs() {
                let first = block * packing.block + run * len;
                let xs = match is_ready {
                    true => x.x.view((from, first + k)).stage(),
                    false => x.load_padded(from, first + by_column).bf16().shared().with((m, k)),
                };
                for (sums, (w, runs)) in sums.iter_mut().zip(&ws) {
                    *sums += dot(w.weights(run, runs(run), k).bf16(), xs, k);
                }
            }
        }
        (m.index(), group * row.len() + row, sums.iter().map(Var::get).collect())
    }
}
