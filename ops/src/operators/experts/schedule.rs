//! Chooses how the pairs of tokens and experts are grouped, and launches that.

use super::{
    Forward, ForwardArgs, ForwardTunables,
    gemv::Gemv,
    kernels::{ExpertsDown, ExpertsDownByToken, ExpertsUp, Layer, Method, SumExperts},
    rows::{Order, SortPairs},
    tiles::Tiles,
    wgmma::Products,
};
use crate::{
    op::*,
    operators::{
        common::pieces::even_piece,
        linear::{Format, blocks::GROUP_ROWS, wgmma::HOPPER},
    },
};

/// Up to this many tokens, multiplying all of them by an expert takes no longer than loading its
/// weights.
const MASKED_TOKENS: usize = 64;
/// The blocks that keep a CPU's threads evenly busy.
const CPU_BLOCKS: usize = 8;

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Direct,
    Masked,
    Sorted,
    Wgmma,
}

#[derive(Clone, Debug)]
pub struct Cut {
    pub(super) target: Target,
    kernels: Kernels,
}

#[derive(Clone, Debug)]
enum Kernels {
    Layers(Layers),
    Wgmma(Products),
}

#[derive(Clone, Debug)]
struct Layers {
    layers: [Layer; 2],
    activation: Formula,
    /// The first layer's output, and the second's unless its kernel does the weighted sum itself.
    inner: Buffer<2>,
    results: Option<Buffer<2>>,
    /// For each tile, a count of the experts that have finished it.
    finished: Option<Buffer<2>>,
    /// The sorted pairs, and their tiles.
    sorted: Option<(Buffer<1>, Buffer<2>)>,
}

fn preferred(&Forward { m, experts, top_k, routed, .. }: &Forward, on_gpu: bool) -> Kind {
    match (on_gpu, routed) {
        (true, _) if m <= 2 || !routed && m <= 4 => Kind::Direct,
        (true, _) if m <= MASKED_TOKENS || !routed => Kind::Masked,
        // Few experts are then chosen twice.
        (false, _) if m <= 1 || 2 * m * top_k <= experts || !routed => Kind::Direct,
        _ => Kind::Sorted,
    }
}

fn schedules(op: &Forward, t: &ForwardTunables) -> [Schedule<Kind>; 4] {
    let all = [&t.block_n, &t.block_m, &t.stages];
    let is_narrow =
        op.dtype != DType::F32 && [op.w_dtype, op.down_dtype] == [Format::Dense(op.dtype); 2];
    [
        Schedule::new(Kind::Direct, &all[..1]),
        Schedule::new(Kind::Masked, &all).needs("a GPU", t.target.is_cuda()),
        Schedule::new(Kind::Sorted, &all[..2]).needs("routed=true", op.routed),
        Schedule::new(Kind::Wgmma, &[])
            .needs("`x` and the weights all in f16 or in bf16", is_narrow),
    ]
}

impl Cut {
    pub(super) fn choose(
        op: &Forward,
        t: &ForwardTunables,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        let kernels =
            match t.schedule.choose(&schedules(op, t), preferred(op, t.target.is_cuda()))? {
                Kind::Wgmma => Kernels::Wgmma(Products::choose(op, t, workspace)?),
                kind => Kernels::Layers(Layers::choose(op, kind, t, workspace)?),
            };
        Ok(Self { target: t.target, kernels })
    }

    pub(super) fn launch(&self, op: &Forward, queue: &Queue, args: ForwardArgs) -> Result<()> {
        match &self.kernels {
            Kernels::Layers(layers) => layers.launch(op, self.target, queue, args),
            Kernels::Wgmma(products) => products.launch(op, queue, args),
        }
    }
}

impl Layers {
    fn choose(
        op: &Forward,
        kind: Kind,
        t: &ForwardTunables,
        workspace: &mut Workspace,
    ) -> Result<Self> {
        let (Forward { hidden, width, experts, top_k, routed, .. }, m) = (*op, op.m.max(1));
        let (order, rows, usual) = match kind {
            Kind::Direct if routed => (Order::Pairs, m * top_k, 1),
            Kind::Sorted => (Order::Sorted, m * top_k, (m * top_k).div_ceil(experts).min(m)),
            _ => (Order::Every { room: m }, m.saturating_mul(experts), m),
        };
        let layers = match t.target.is_cuda() && kind != Kind::Direct {
            true => tiled(op, t, order, usual)?,
            false => by_rows(op, t, order, usual)?,
        };
        let [Layer { block_m, .. }, Layer { block_n, .. }] = layers;
        let has_results = routed && order != Order::Pairs;
        let finished = (has_results && order != Order::Sorted).then(|| {
            workspace.counter(DType::I32, [m.div_ceil(block_m), hidden.div_ceil(block_n)])
        });
        // Each chosen expert has at most one partial tile.
        let tiles = rows / block_m + experts.min(rows);
        let sorted = (order == Order::Sorted).then(|| {
            (workspace.scratch(DType::I32, [rows]), workspace.scratch(DType::I32, [tiles, 3]))
        });
        let inner = workspace.scratch(op.dtype, [rows, width]);
        let results = has_results.then(|| workspace.scratch(DType::F32, [rows, hidden]));
        Ok(Self { layers, activation: op.activation.formula(), inner, results, finished, sorted })
    }

    fn launch(&self, op: &Forward, target: Target, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, ids, weights, gate_up_bias, down_bias, y, workspace, .. } = args;
        let (Forward { experts, prologue, epilogue, .. }, [up, down]) = (*op, self.layers);
        let operands = Operands::new([args.a, args.b, args.c, args.d])?;
        let of = |buffer: Option<Buffer<2>>| buffer.map(|buffer| buffer.of(workspace)).transpose();
        let (inner, results, finished) =
            (&self.inner.of(workspace)?, of(self.results)?, of(self.finished)?);
        let sorted = self.sorted.map(|sorted| sorted.0.of(workspace)).transpose()?;
        let tiles = of(self.sorted.map(|sorted| sorted.1))?;
        let [results, finished, sorted, tiles] =
            [&results, &finished, &sorted, &tiles].map(Option::as_ref);
        if let (Some(ids), Some(sorted), Some(tiles)) = (ids, sorted, tiles) {
            queue.launch(SortPairs { experts, block_m: up.block_m }.bind(ids, sorted, tiles))?;
        }

        let [dense, packed] = Self::stack(op, target, "gate_up", args.gate_up)?;
        let kernel = ExpertsUp { prologue, activation: self.activation, layer: up };
        let (dense, packed) = (dense.as_ref(), packed.as_ref());
        queue.launch(kernel.bind(
            x,
            ids,
            sorted,
            tiles,
            dense,
            packed,
            gate_up_bias,
            operands.get(),
            inner,
        ))?;

        let [dense, packed] = Self::stack(op, target, "down", args.down)?;
        let (dense, packed, operands) = (dense.as_ref(), packed.as_ref(), operands.get());
        if let (Order::Pairs, Some(ids), Some(weights)) = (down.order, ids, weights) {
            let kernel = ExpertsDownByToken { epilogue, layer: down };
            return queue
                .launch(kernel.bind(inner, ids, weights, dense, packed, down_bias, operands, y));
        }
        queue.launch(ExpertsDown { epilogue, layer: down }.bind(
            inner, ids, weights, sorted, tiles, dense, packed, down_bias, operands, results,
            finished, y,
        ))?;
        match (sorted.and(results), ids, weights) {
            (Some(results), Some(ids), Some(weights)) => queue
                .launch(SumExperts { epilogue, experts }.bind(results, ids, weights, operands, y)),
            _ => Ok(()),
        }
    }

    /// A weight as its kernels take it: dense matrices, or packed words.
    fn stack(
        op: &Forward,
        target: Target,
        name: &str,
        weight: &Tensor,
    ) -> Result<[Option<Tensor>; 2]> {
        let (format, shape @ [matrices, n, k]) = op.stack(name);
        Ok(match format.packing(k) {
            Some(packing) => [None, Some(packing.words(target, [matrices, n], weight)?)],
            None => [Some(weight.reshape(&shape)?), None],
        })
    }
}

/// Both layers on tensor cores, where an expert has `usual` rows.
fn tiled(op: &Forward, t: &ForwardTunables, order: Order, usual: usize) -> Result<[Layer; 2]> {
    let block_m = t.block_m.multiple(usual.next_power_of_two().clamp(16, 64), 16)?;
    let block_n = t.block_n.multiple(64, GROUP_ROWS)?;
    let method = Method::Tiles(Tiles { warps: t.warps.or(4)?, stages: t.stages.or(2)? });
    Ok(["gate_up", "down"].map(|name| {
        let (format, [.., k]) = op.stack(name);
        Layer { experts: op.experts, packing: format.packing(k), order, block_m, block_n, method }
    }))
}

/// Both layers a few rows at a time.
fn by_rows(op: &Forward, t: &ForwardTunables, order: Order, usual: usize) -> Result<[Layer; 2]> {
    let (on_gpu, is_paired) = (t.target.is_cuda(), order == Order::Pairs);
    let most = if on_gpu || op.w_dtype.quant().is_some() { 4 } else { 3 };
    let tokens = if is_paired { 1 } else { t.tokens.at_most(usual.min(most), 8)? };
    let block_m = match is_paired || on_gpu {
        true => tokens,
        false => {
            t.block_m.or(even_piece(if order == Order::Sorted { 2 * usual } else { usual }, 64))?
        }
    };
    let block_m = block_m.next_multiple_of(tokens);
    let layer = |name, teams: usize| {
        let (format, [_, n, k]) = op.stack(name);
        let packing = format.packing(k);
        // Half a warp takes a packed block of a group of rows.
        let usual_warps = packing.map_or(4, |packing| even_piece(packing.blocks.div_ceil(2), 8));
        let (teams, warps) =
            if on_gpu { (teams, t.warps.or(usual_warps)?.min(16 / teams)) } else { (1, 1) };
        let gemv = Gemv { tokens, teams, warps };
        let group = if packing.is_none() && on_gpu { gemv.dense_rows(true) } else { GROUP_ROWS };
        // Each block gathers its rows again, so on a CPU blocks are as wide as they can be while
        // there are enough of them.
        let tiles = match order {
            Order::Pairs if name == "down" => op.m,
            Order::Every { room } => room.div_ceil(block_m),
            _ => (op.m * op.top_k).min(op.experts),
        };
        let wide = n.div_ceil(CPU_BLOCKS.div_ceil(tiles.max(1))).min(1024);
        let block_n = match t.block_n.is_pinned() {
            true => t.block_n.or(1)?,
            false if on_gpu => group,
            false => even_piece(n, wide),
        };
        let (block_n, method) = (block_n.next_multiple_of(group), Method::Gemv(gemv));
        Ok::<_, Error>(Layer { experts: op.experts, packing, order, block_m, block_n, method })
    };
    Ok([layer("gate_up", 2)?, layer("down", if is_paired { even_piece(op.top_k, 4) } else { 1 })?])
}

pub(super) fn candidates(op: &Forward, t: &ForwardTunables) -> Vec<Tunables> {
    let pins = |kind| {
        let space = match (kind, t.target.is_cuda()) {
            (Kind::Direct, _) if op.m > 16 && (op.routed || t.target.is_cuda()) => {
                return Vec::new();
            }
            (Kind::Masked, _) if op.routed && op.m > 2 * MASKED_TOKENS => return Vec::new(),
            (Kind::Wgmma, _) if t.target != HOPPER || op.m <= 16 => return Vec::new(),
            (Kind::Wgmma, _) => vec![t.block_m.among(&[128, 64]), t.block_n.among(&[256, 128])],
            (Kind::Direct, true) => vec![t.warps.among(&[1, 2, 4, 8]), t.block_n.among(&[16, 32])],
            (_, true) => vec![
                t.block_m.among(&[16, 32, 64]),
                t.block_n.among(&[64, 128]),
                t.stages.among(&[2, 3]),
            ],
            (Kind::Direct, false) if op.routed => vec![t.block_n.among(&[64, 128, 256, 512])],
            (_, false) => vec![t.tokens.among(&[2, 3, 4, 6]), t.block_n.among(&[128, 512])],
        };
        t.schedule.candidates(kind, &space)
    };
    schedules(op, t).into_iter().filter_map(Schedule::runnable).flat_map(pins).collect()
}
