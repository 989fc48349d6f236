//! An expert's GEMVs, a few rows at a time. A CPU always uses them, and a GPU for a token or two.

use kdsl::prelude::*;

use super::kernels::Stack;
use crate::operators::{
    common::pieces::lanes,
    linear::{
        packed::{Packed, in_integers},
        rounded::Rounded,
    },
};

/// How a block divides its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gemv {
    /// The rows of activations that share each load of the weights.
    pub tokens: usize,
    /// On a GPU, the groups of `warps` warps that each take one matrix.
    pub teams: usize,
    pub warps: usize,
}

/// Rows of activations, ready to be multiplied by a group of a matrix's rows at a time.
pub struct Multiplier<'a> {
    /// A row within a group.
    pub row: Axis,
    pub team: Digit,
    /// The groups of a matrix.
    pub groups: usize,
    sums: Box<dyn Fn(Tile, Tile, Tile, [Axis; 2]) -> Tile + 'a>,
}

impl Gemv {
    /// The rows in a group of a dense matrix. On a CPU their accumulators fill most of the
    /// registers.
    pub fn dense_rows(self, on_gpu: bool) -> usize {
        if on_gpu { 2 * self.warps } else { [8, 4, 4, 2][self.tokens.min(4) - 1] }
    }

    /// Prepares the first `count` of `rows` rows, which `load` gives by row and column, with zeros
    /// past their ends.
    #[helper]
    pub fn multiplier<'a>(
        self,
        w: Stack,
        rows: usize,
        count: Tile,
        load: impl Fn(Tile, Tile) -> Tile + 'a,
    ) -> Multiplier<'a> {
        let on_gpu = target().is_cuda();
        match w {
            Stack::Packed { packing, words, n } => {
                let (w, team) = Packed::lay_out(
                    packing,
                    words,
                    self.teams,
                    if on_gpu { 2 * self.warps } else { 1 },
                );
                let x = Rounded::in_shared(packing, [rows, self.teams * self.warps], count, load);
                let groups = n.div_ceil(w.row.len());
                let sums = move |matrix: Tile, group: Tile, rows: Tile, axes| {
                    w.sums(matrix * groups + group, axes, |_, w| in_integers(w, x, rows))
                };
                Multiplier { row: w.row, team, groups, sums: Box::new(sums) }
            }
            Stack::Dense(w) => {
                let [team, warp, lane] =
                    threads([self.teams, self.warps, if on_gpu { 32 } else { 1 }]);
                let (row, vector) =
                    (axis(self.dense_rows(on_gpu)).over(warp), 16 / w.dtype().size());
                let (k, step) = (
                    w.axis(2).over(lane).vector(vector),
                    if on_gpu { 128 * vector } else { lanes(target()) },
                );
                // A CPU gathers and widens the rows once, for all of the block's groups.
                let gathered = (!on_gpu).then(|| {
                    let all = axis(rows);
                    let xs = View::zeros((all, k));
                    for at in all.range(0, count).steps(1) {
                        xs.with(at).store(load(at.index(), k.index()).f32());
                    }
                    (xs, all)
                });
                let sums = move |matrix: Tile, group: Tile, rows: Tile, [a, b]: [Axis; 2]| {
                    let mut acc = Var::zeros((a, b, row, k.rest()));
                    for k in k.steps(step) {
                        let ws = w.read_once().load((matrix, group * row.len() + row, k)).f32();
                        let xs = gathered.map_or_else(
                            || load(rows, k.index()),
                            |(xs, all)| xs.at(all, rows).with(k).load(),
                        );
                        acc += (xs.f32() * ws).partial(k);
                    }
                    acc.get().sum(k.rest())
                };
                Multiplier { row, team, groups: w.dim(1).div_ceil(row.len()), sums: Box::new(sums) }
            }
        }
    }
}

impl Multiplier<'_> {
    /// The products of a group of a `matrix` with some `rows`. Both may vary along `axes`.
    pub fn sums(&self, matrix: Tile, group: Tile, rows: Tile, axes: [Axis; 2]) -> Tile {
        (self.sums)(matrix, group, rows, axes)
    }

    /// Runs `body` for each group of a block's `block_n` columns, with the group's own columns.
    pub fn each_group(&self, columns: Axis, block_n: usize, mut body: impl FnMut(Tile, Tile)) {
        let (len, first) = (self.row.len(), columns.block() * (block_n / self.row.len()));
        for at in axis(block_n / len).range(0, self.groups - first).steps(1) {
            // The clamp changes nothing, and spares every weight's load a bounds check.
            let group = (first + at).minimum(self.groups - 1);
            body(group, group * len + self.row);
        }
    }
}
