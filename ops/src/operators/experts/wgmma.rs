//! The `wgmma` schedule. TMA can't gather, so each expert's rows are first copied into whole tiles.
//! Both layers are then grouped GEMMs, in which each tile of rows has its own weights.

use kdsl::prelude::*;

use super::{Forward, ForwardArgs, ForwardTunables, kernels::SumExperts, rows::SortPairs};
use crate::{
    op::{Buffer, Formula, Operands, Queue, Result, Workspace},
    operators::linear::{
        epilogue::Prologue,
        wgmma::{Knobs, Warpgroups},
    },
};

/// The rows that a block of [`gather_rows`] takes, a warp each.
const GATHERED_ROWS: usize = 4;

#[derive(Clone, Debug)]
pub(super) struct Products {
    tiling: Warpgroups,
    inner: Buffer<2>,
    routing: Option<Routing>,
}

#[derive(Clone, Copy, Debug)]
struct Routing {
    sorted: Buffer<1>,
    tiles: Buffer<2>,
    gathered: Buffer<2>,
    results: Buffer<2>,
}

impl Products {
    pub fn choose(op: &Forward, t: &ForwardTunables, workspace: &mut Workspace) -> Result<Self> {
        let (Forward { hidden, width, experts, routed, dtype, .. }, pairs) =
            (*op, op.m.max(1) * op.top_k);
        let ForwardTunables { target, block_m, block_n, warps, stages, .. } = t;
        let knobs = Knobs { target: *target, block_m, block_n, warps, stages, cluster: None };
        // For counting tiles, many experts with few rows each are like one GEMM with more columns.
        let chosen = experts.min(pairs);
        // Only the alignment of k matters to the choice, and both layers' must suit TMA.
        let least_aligned_k = std::cmp::min_by_key(hidden, width, |k| k.trailing_zeros());
        let shape = [pairs.div_ceil(chosen), least_aligned_k, chosen * hidden.min(2 * width)];
        // A formula's tensors need registers beside the accumulators.
        let is_plain = routed || [op.prologue, op.epilogue] == [Formula::X; 2];
        let tiling = knobs.choose(shape, dtype, if is_plain { 256 } else { 128 })?;
        // Each chosen expert has at most one partial tile.
        let tiles = pairs / tiling.block_m + chosen;
        let rows = if routed { tiles * tiling.block_m } else { pairs };
        let routing = routed.then(|| Routing {
            sorted: workspace.scratch(DType::I32, [pairs]),
            tiles: workspace.scratch(DType::I32, [tiles, 3]),
            gathered: workspace.scratch(dtype, [rows, hidden]),
            results: workspace.scratch(DType::F32, [pairs, hidden]),
        });
        Ok(Self { tiling, inner: workspace.scratch(dtype, [rows, width]), routing })
    }

    pub fn launch(&self, op: &Forward, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, ids, weights, gate_up_bias, down, down_bias, y, workspace, .. } = args;
        let (Forward { experts, prologue, epilogue, .. }, tiling) = (*op, self.tiling);
        let operands = Operands::new([args.a, args.b, args.c, args.d])?;
        let (operands, gate_up) = (operands.get(), &args.gate_up.reshape(&op.stack("gate_up").1)?);
        let halves = Warpgroups { block_n: tiling.block_n / 2, ..tiling };
        let first = |prologue| ExpertsUpWgmma {
            prologue,
            activation: op.activation.formula(),
            tiling: halves,
        };
        let second = |epilogue| ExpertsDownWgmma { epilogue, tiling };
        let (Some(routing), Some(ids), Some(weights)) = (self.routing, ids, weights) else {
            let inner = &self.inner.shortened(0, x.shape()[0]).of(workspace)?.dynamic(0)?;
            queue.launch(first(prologue).bind(x, None, gate_up, gate_up_bias, operands, inner))?;
            return queue
                .launch(second(epilogue).bind(inner, None, None, down, down_bias, operands, y));
        };
        let [tiles, gathered, inner, results] =
            [routing.tiles, routing.gathered, self.inner, routing.results]
                .map(|it| it.of(workspace));
        let (tiles, gathered, inner, results) = (&tiles?, &gathered?, &inner?, &results?);
        let (sorted, block_m, none) = (&routing.sorted.of(workspace)?, tiling.block_m, [None; 4]);
        queue.launch(SortPairs { experts, block_m }.bind(ids, sorted, tiles))?;
        let gather = GatherRows { prologue, top_k: op.top_k, block_m };
        queue.launch(gather.bind(x, sorted, tiles, operands, gathered))?;
        queue.launch(first(Formula::X).bind(
            gathered,
            Some(tiles),
            gate_up,
            gate_up_bias,
            none,
            inner,
        ))?;
        let second = second(Formula::X);
        queue.launch(second.bind(
            inner,
            Some(sorted),
            Some(tiles),
            down,
            down_bias,
            none,
            results,
        ))?;
        queue.launch(SumExperts { epilogue, experts }.bind(results, ids, weights, operands, y))
    }
}

/// The pair in a row of a tile, or −1 past its last.
fn pair(sorted: In<1>, tiles: In<2>, tile: Tile, row: Tile) -> Tile {
    select(row.lt(tiles.load((tile, 2))), sorted.load(tiles.load((tile, 1)) + row), -1)
}

/// Runs `body` with the expert of the block's rows, unless the tile is empty.
#[helper]
fn with_expert(tiles: Option<In<2>>, m: Axis, experts: usize, body: impl Fn(Tile)) {
    let Some(tiles) = tiles else { return body(full(0)) };
    // The clamp changes nothing, and spares each bias a bounds check.
    let expert = tiles.load((m.block(), 0)).maximum(0).minimum(experts - 1);
    when(tiles.load((m.block(), 2)).gt(0), || body(expert));
}

/// `prologue(x)`, a row for each row of each tile.
#[kernel]
pub fn gather_rows(
    x: In<2>,
    sorted: In<1>,
    tiles: In<2>,
    operand: [Option<In<2>>; 4],
    gathered: Out<2>,
    prologue: Formula,
    top_k: usize,
    block_m: usize,
) {
    let [warp, lane] = threads([GATHERED_ROWS, 32]);
    let m = gathered.axis(0).blocks(GATHERED_ROWS).over(warp);
    let tile = m.start() / block_m;
    when(tiles.load((tile, 2)).gt(0), || {
        let pair = pair(sorted, tiles, tile, m - tile * block_m);
        let token = select(pair.ge(0), pair / top_k, -1);
        for k in x.axis(1).steps(1024).over(lane).vector(8) {
            gathered.store(
                (m, k),
                Prologue::new(x, prologue, operand).of(x.load((token, k)), token, k),
            );
        }
    });
}

/// `inner = activation(x·gateᵀ) · x·upᵀ`.
#[kernel]
pub fn experts_up_wgmma(
    x: In<2>,
    tiles: Option<In<2>>,
    w: Weights<3>,
    bias: Option<Weights<2>>,
    operand: [Option<In<2>>; 4],
    inner: Out<2>,
    prologue: Formula,
    activation: Formula,
    tiling: Warpgroups,
) {
    let (m, n, col) = tiling.lay_out(x.axis(0), inner.axis(1));
    with_expert(tiles, m, w.dim(0) / 2, |expert| {
        let (mut gate, mut up) = (Var::zeros((m, n)), Var::zeros((m, n)));
        for k in x.axis(1).steps(tiling.block_k).stages(tiling.stages).over(col).vector(2) {
            let xs = x.view((m, k)).stage();
            let (gates, ups) =
                (w.view((2 * expert, n, k)).stage(), w.view((2 * expert + 1, n, k)).stage());
            let xs = Prologue::new(x, prologue, operand).of(xs.load(), m, k);
            gate += dot(xs, gates, k);
            up += dot(xs, ups, k);
        }
        let biased = |sums: Tile, first: usize| {
            bias.map_or(sums, |bias| sums + bias.load((expert, first + n)))
        };
        let gate = activation.apply(biased(gate.get(), 0), [None; 4], (m, n));
        inner.store((m, n), gate * biased(up.get(), inner.dim(1)));
    });
}

/// Each pair's result, or with no routing `y` itself.
#[kernel]
pub fn experts_down_wgmma(
    inner: In<2>,
    sorted: Option<In<1>>,
    tiles: Option<In<2>>,
    w: Weights<3>,
    bias: Option<Weights<2>>,
    operand: [Option<In<2>>; 4],
    y: Out<2>,
    epilogue: Formula,
    tiling: Warpgroups,
) {
    let (m, n, col) = tiling.lay_out(inner.axis(0), y.axis(1));
    with_expert(tiles, m, w.dim(0), |expert| {
        let mut acc = Var::zeros((m, n));
        for k in inner.axis(1).steps(tiling.block_k).stages(tiling.stages).over(col).vector(2) {
            let (xs, ws) = (inner.view((m, k)).stage(), w.view((expert, n, k)).stage());
            acc += dot(xs.load(), ws, k);
        }
        let result = bias.map_or(acc.get(), |bias| acc.get() + bias.load((expert, n)));
        match sorted.zip(tiles) {
            Some((sorted, tiles)) => {
                y.store((pair(sorted, tiles, m.block(), m - m.start()), n), result)
            }
            None => y.store((m, n), epilogue.apply(result, operand, (m, n))),
        }
    });
}
