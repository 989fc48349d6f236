//! The kernels of gated experts: the gate and up projections, the down projection, and the weighted
//! sum.

use kdsl::prelude::*;

use super::{
    gemv::Gemv,
    rows::{Order, Rows},
    tiles::Tiles,
};
use crate::{
    op::Formula,
    operators::linear::{blocks::Packing, epilogue::Prologue},
};

/// One projection's matrices for all experts. A packed matrix has `n` rows.
#[derive(Clone, Copy)]
pub enum Stack {
    Dense(Weights<3>),
    Packed { packing: Packing, words: Weights<5>, n: usize },
}

/// How one of the two layers is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layer {
    pub experts: usize,
    pub packing: Option<Packing>,
    pub order: Order,
    pub block_m: usize,
    pub block_n: usize,
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Gemv(Gemv),
    Tiles(Tiles),
}

impl Layer {
    fn stack(self, dense: Option<Weights<3>>, packed: Option<Weights<5>>, n: usize) -> Stack {
        let packed =
            self.packing.zip(packed).map(|(packing, words)| Stack::Packed { packing, words, n });
        packed.or(dense.map(Stack::Dense)).expect("a layer has weights")
    }

    /// Declares the block's threads, and finds its rows.
    fn rows(self, tokens: In<2>, ids: Option<In<2>>, sorted: Option<(In<1>, In<2>)>) -> Rows {
        threads([match self.method {
            _ if !target().is_cuda() => 1,
            Method::Gemv(gemv) => 32 * gemv.teams * gemv.warps,
            Method::Tiles(tiles) => 32 * tiles.warps,
        }]);
        Rows::of(self.order, tokens, ids, sorted, [self.experts, self.block_m])
    }

    /// Multiplies the block's rows of `x` by each of its expert's `each` matrices. `source` maps a
    /// row of the block to a row of `x`. `finish` gets rows, columns, and each matrix's sums there.
    #[helper]
    fn multiply(
        self,
        (x, source): (Prologue, &dyn Fn(Tile) -> Tile),
        (w, each): (Stack, usize),
        (rows, columns): (Rows, Axis),
        finish: impl Fn(Tile, Tile, &[Tile]),
    ) {
        when(rows.count.gt(0), || match self.method {
            Method::Tiles(tiles) => {
                let matrices: Vec<_> = (0..each).map(|at| rows.expert * each + at).collect();
                let (row, n, sums) = tiles.multiply(
                    x,
                    source,
                    (w, &matrices),
                    columns,
                    [self.block_m, self.block_n],
                );
                finish(row, n, &sums);
            }
            Method::Gemv(gemv @ Gemv { tokens, teams, .. }) => {
                let by = gemv.multiplier(w, self.block_m, rows.count, |row, k| {
                    x.load_padded(source(row), k)
                });
                let (token, which) = (axis(tokens), axis(each).over(by.team));
                by.each_group(columns, self.block_n, |group, n| {
                    let batches =
                        axis(self.block_m / tokens).range(0, (rows.count + (tokens - 1)) / tokens);
                    for batch in batches.steps(1) {
                        let row = batch * tokens + token;
                        let mut all: Vec<_> =
                            (0..each).map(|_| Var::zeros((token, by.row))).collect();
                        for which in which.steps(teams) {
                            let sums =
                                by.sums(rows.expert * each + which, group, row, [token, which]);
                            for (at, all) in all.iter_mut().enumerate() {
                                *all += select(which.index().eq(at), sums, 0.0).sum(which);
                            }
                        }
                        finish(row, n, &all.iter().map(Var::get).collect::<Vec<_>>());
                    }
                });
            }
        });
    }
}

/// `inner = activation(x·gateᵀ) · x·upᵀ`.
#[kernel]
pub fn experts_up(
    x: In<2>,
    ids: Option<In<2>>,
    sorted: Option<In<1>>,
    tiles: Option<In<2>>,
    dense: Option<Weights<3>>,
    packed: Option<Weights<5>>,
    bias: Option<Weights<2>>,
    operand: [Option<In<2>>; 4],
    inner: Out<2>,
    prologue: Formula,
    activation: Formula,
    layer: Layer,
) {
    let (rows, width) = (layer.rows(x, ids, sorted.zip(tiles)), inner.dim(1));
    let (w, columns) = (layer.stack(dense, packed, width), inner.axis(1).blocks(layer.block_n));
    let x = Prologue::new(x, prologue, operand);
    layer.multiply((x, &|row| rows.token(row)), (w, 2), (rows, columns), |row, n, sums| {
        let biased = |at: usize| {
            bias.map_or(sums[at], |bias| sums[at] + bias.load((rows.expert, at * width + n)))
        };
        inner.store(
            (rows.place(row), n),
            activation.apply(biased(0), [None; 4], (row, n)) * biased(1),
        );
    });
}

/// The down projection, into `results`, or without routing straight into `y`. With `finished`, the
/// last expert to finish a tile also does its weighted sum.
#[kernel]
pub fn experts_down(
    inner: In<2>,
    ids: Option<In<2>>,
    weights: Option<In<2>>,
    sorted: Option<In<1>>,
    tiles: Option<In<2>>,
    dense: Option<Weights<3>>,
    packed: Option<Weights<5>>,
    bias: Option<Weights<2>>,
    operand: [Option<In<2>>; 4],
    results: Option<Out<2>>,
    finished: Option<Out<2>>,
    y: Out<2>,
    epilogue: Formula,
    layer: Layer,
) {
    let rows = layer.rows(*y, ids, sorted.zip(tiles));
    let (w, columns) = (layer.stack(dense, packed, y.dim(1)), y.axis(1).blocks(layer.block_n));
    let inner = Prologue::new(inner, Formula::X, [None; 4]);
    layer.multiply((inner, &|row| rows.place(row)), (w, 1), (rows, columns), |row, n, sums| {
        let result = bias.map_or(sums[0], |bias| sums[0] + bias.load((rows.expert, n)));
        match results {
            Some(results) => results.store((rows.result(row), n), result),
            None => {
                y.store((rows.token(row), n), epilogue.apply(result, operand, (rows.token(row), n)))
            }
        }
    });
    if let (
        Some(finished),
        Some(results),
        Some(ids),
        Some(weights),
        Some((expert, m)),
        Order::Every { room },
    ) = (finished, results, ids, weights, rows.cuts, layer.order)
    {
        last_block(expert, finished, (m.block(), columns.block()), || {
            let [m, n] = spread([m, columns], 4);
            let sum = weighted_sum(*results, [ids, weights], layer.experts, (m, n), |id, _| {
                id * room + m
            });
            y.store((m, n), epilogue.apply(sum, operand, (m, n)));
        });
    }
}

/// `y` from the results of each pair.
#[kernel]
pub fn sum_experts(
    results: In<2>,
    ids: In<2>,
    weights: In<2>,
    operand: [Option<In<2>>; 4],
    y: Out<2>,
    epilogue: Formula,
    experts: usize,
) {
    let [lane] = threads([128]);
    let (m, n) = (y.axis(0).blocks(1), y.axis(1).blocks(1024).over(lane).vector(4));
    let sum =
        weighted_sum(results, [ids, weights], experts, (m, n), |_, choice| m * ids.dim(1) + choice);
    y.store((m, n), epilogue.apply(sum, operand, (m, n)));
}

/// Sums each token's weighted results, in the order of its choices. `row(id, choice)` is a result's
/// row.
#[helper]
fn weighted_sum(
    results: In<2>,
    [ids, weights]: [In<2>; 2],
    experts: usize,
    (m, n): (Axis, Axis),
    row: impl Fn(Tile, Axis) -> Tile,
) -> Tile {
    let mut sum = Var::zeros((m, n));
    for choice in ids.axis(1).steps(if target().is_cuda() { 2 } else { 1 }) {
        let id = ids.load((m, choice));
        let is_expert = id.ge(0) & id.lt(experts);
        let result = results.load((select(is_expert, row(id, choice), -1), n));
        sum += (select(is_expert, weights.load((m, choice)), 0.0) * result).sum(choice);
    }
    sum.get()
}

/// The second layer and the weighted sum at once: a block takes one token through all its experts.
#[kernel]
pub fn experts_down_by_token(
    inner: In<2>,
    ids: In<2>,
    weights: In<2>,
    dense: Option<Weights<3>>,
    packed: Option<Weights<5>>,
    bias: Option<Weights<2>>,
    operand: [Option<In<2>>; 4],
    y: Out<2>,
    epilogue: Formula,
    layer: Layer,
) {
    let (Method::Gemv(gemv), top_k) = (layer.method, ids.dim(1)) else {
        unreachable!("tokens are few")
    };
    let (token, columns) = (y.axis(0).blocks(1), y.axis(1).blocks(layer.block_n));
    let id = |choice: Tile| ids.load((token, choice));
    let is_expert = |id: Tile| id.ge(0) & id.lt(layer.experts);
    let load = |choice: Tile, k: Tile| {
        inner.load((select(is_expert(id(choice)), token * top_k + choice, -1), k))
    };
    let by = gemv.multiplier(layer.stack(dense, packed, y.dim(1)), top_k, full(top_k), load);
    // Experts are the outer loop, so that a CPU reads long contiguous stretches of weights.
    let all = axis(layer.block_n);
    let sums = View::zeros(all);
    for choice in ids.axis(1).over(by.team).steps(gemv.teams) {
        let (id, weight) = (id(choice.index()), weights.load((token, choice)));
        let expert = id.maximum(0).minimum(layer.experts - 1);
        by.each_group(columns, layer.block_n, |group, n| {
            let result = by.sums(expert, group, choice.index(), [choice, token]);
            let result = bias.map_or(result, |bias| result + bias.load((expert, n)));
            let sum = sums.at(all, n - columns.start());
            sum.store(sum.load() + select(is_expert(id), weight * result, 0.0).sum(choice));
        });
    }
    let [n] = spread([columns], 4);
    y.store(
        (token, n),
        epilogue.apply(sums.at(all, n - columns.start()).load(), operand, (token, n)),
    );
}
