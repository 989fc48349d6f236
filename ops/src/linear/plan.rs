//! Chooses a schedule for a number of rows, and launches it.

use kdsl::{DType, Isa, Target};
use kdsl_runtime::{Queue, Tensor};

use super::{
    Format, Layer, Quant,
    blocks::{BLOCK, packed_shape, run_len},
    dense_cpu::{Blocking, MatmulDirect, lanes},
    dense_gpu::Gemv,
    gemm::{Fused, Gemm, even_pieces},
    quantised::{GemvExact, GemvInt8, MatmulBlocks, NarrowActivations, RoundActivations, Sharing},
};
use crate::{
    Result, Tunables,
    choices::{Choices, Schedule},
    handwritten::combinations,
};

pub(super) const TUNABLES: &[&str] = &[
    "schedule", "block_m", "block_n", "block_k", "tokens", "rows", "warps", "stages", "splits",
    "loads",
];

/// Where each buffer of a workspace begins.
const ALIGN: usize = 256;

/// The kernels that serve a layer for up to some number of rows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kernels {
    Gemm(Gemm),
    Gemv { tokens: usize, rows: usize, warps: usize, loads: usize },
    Direct(Blocking),
    Int8(Quant, Sharing),
    Exact(Quant, Sharing),
    TensorCores { quant: Quant, block_m: usize, warps: usize, stages: usize },
}

fn schedules(target: Target, layer: Layer) -> [Schedule; 3] {
    let schedule = |name, tunables, lacks| Schedule { name, tunables, lacks };
    let needs = |has: bool, what| (!has).then_some(what);
    let (gpu, dense) = (target.is_cuda(), matches!(layer.weight, Format::Dense(_)));
    let (gemv, tiled): (&[_], &[_]) = match (gpu, dense) {
        (true, true) => (
            &["tokens", "rows", "warps", "loads"],
            &["block_m", "block_n", "block_k", "warps", "stages"],
        ),
        (true, false) => (&["tokens", "warps"], &["block_m", "warps", "stages"]),
        (false, _) => (&[], &[]),
    };
    let split = &["block_m", "block_n", "block_k", "warps", "stages", "splits"];
    let tiles = dense || (gpu && !layer.exact);
    [
        schedule("gemv", gemv, None),
        schedule("tiled", tiled, needs(tiles, "a dense weight, or a GPU and `exact=false`")),
        schedule("split-k", split, needs(gpu && dense, "a GPU and a dense weight")),
    ]
}

fn preferred(target: Target, layer: Layer, m: usize) -> &'static str {
    match layer.weight {
        _ if m <= if target.is_cuda() { 4 } else { 40 } => "gemv",
        Format::Dense(w)
            if Gemm::prefers_split(target, [m, layer.k, layer.n], [layer.dtype, w]) =>
        {
            "split-k"
        }
        _ => "tiled",
    }
}

impl Kernels {
    pub fn choose(
        target: Target,
        layer: Layer,
        m: usize,
        choices: &mut Choices<'_>,
    ) -> Result<Self> {
        let Layer { k, n, .. } = layer;
        let schedule = choices.schedule(&schedules(target, layer), preferred(target, layer, m))?;
        Ok(match (layer.weight, schedule) {
            (Format::Dense(w), "gemv") if target.is_cuda() => {
                let tokens = choices.count("tokens", m.min(8))?;
                let rows = choices.count("rows", if n >= 4096 { 2 } else { 1 })?;
                let needed = (k * w.size()).div_ceil(32 * 16);
                let loads = even_pieces(needed, (16 / (tokens + rows)).clamp(1, 8), 1);
                let warps = choices.count("warps", 4)?;
                Self::Gemv { tokens, rows, warps, loads: choices.count("loads", loads)? }
            }
            (Format::Dense(_), "gemv") => Self::Direct(direct(target, [m, k, n], choices)?),
            (Format::Dense(w), _) => {
                let split = schedule == "split-k";
                Self::Gemm(Gemm::choose(target, [m, k, n], [layer.dtype, w], split, choices)?)
            }
            (Format::Blocks(quant), "gemv") => {
                let sharing = sharing(target, [m, k, n], choices)?;
                if layer.exact { Self::Exact(quant, sharing) } else { Self::Int8(quant, sharing) }
            }
            (Format::Blocks(quant), _) => Self::TensorCores {
                quant,
                block_m: choices.count("block_m", m.clamp(8, 64).next_power_of_two())?,
                warps: choices.count("warps", if n * m.div_ceil(64) >= 8192 { 4 } else { 2 })?,
                stages: choices.count("stages", 2)?,
            },
        })
    }

    /// Only dense schedules keep counters there, and only quantised ones write from its start.
    pub fn workspace_bytes(&self, layer: Layer, m: usize) -> usize {
        let bytes = match *self {
            Self::Gemm(gemm) => gemm.workspace_bytes(),
            Self::Int8(quant, _) => rounded_offsets(quant, m, layer.k)[2],
            Self::TensorCores { .. } => 2 * m * layer.k.next_multiple_of(BLOCK),
            Self::Gemv { .. } | Self::Direct(_) | Self::Exact(..) => 0,
        };
        bytes.next_multiple_of(ALIGN)
    }

    /// `x` and `y` are matrices, and a quantised weight has its packed shape.
    pub fn launch(
        &self,
        queue: &Queue,
        Layer { k, activation, .. }: Layer,
        [x, w, y]: [&Tensor; 3],
        bias: Option<&Tensor>,
        workspace: &Tensor,
    ) -> Result<()> {
        let (m, blocks) = (x.shape()[0], k.div_ceil(BLOCK));
        let carve = |at, dtype, shape: &[usize]| workspace.carve(at, dtype, shape)?.dynamic(0);
        match *self {
            Self::Gemm(gemm) => {
                let fused = Fused { bias, activation, ..Fused::default() };
                gemm.launch(queue, [x, w, y], fused, workspace)
            }
            Self::Gemv { tokens, rows, warps, loads } => {
                queue.launch(Gemv { activation, tokens, rows, warps, loads }.bind(x, w, bias, y))
            }
            Self::Direct(blocking) => {
                queue.launch(MatmulDirect { activation, blocking }.bind(x, w, bias, y))
            }
            Self::Exact(quant, sharing) => {
                queue.launch(GemvExact { quant, activation, sharing }.bind(x, w, bias, y))
            }
            Self::Int8(quant, sharing) => {
                let [steps_at, sums_at, _] = rounded_offsets(quant, m, k);
                let quants = carve(0, DType::I8, &[m, blocks, BLOCK])?;
                let steps = carve(steps_at, DType::F32, &[m, blocks])?;
                let sums = carve(sums_at, DType::F32, &[m, blocks, BLOCK / run_len(quant)])?;
                // Waking a CPU's other threads costs more than rounding a few rows.
                let round = match queue.target().is_cuda() {
                    true => RoundActivations { tokens: 1, blocks: 1 },
                    false => RoundActivations { tokens: (32 / blocks).max(1), blocks },
                };
                queue.launch(round.bind(x, &quants, &steps, &sums))?;
                let gemv = GemvInt8 { quant, activation, sharing };
                queue.launch(gemv.bind(&quants, &steps, &sums, w, bias, y))
            }
            Self::TensorCores { quant, block_m, warps, stages } => {
                let narrow = carve(0, DType::BF16, &[m, blocks * BLOCK])?;
                queue.launch(NarrowActivations {}.bind(x, &narrow))?;
                let matmul = MatmulBlocks { quant, activation, block_m, warps, stages };
                queue.launch(matmul.bind(&narrow, w, bias, y))
            }
        }
    }
}

/// Where the steps and the sums of rounded activations begin, after their quants, and where they end.
fn rounded_offsets(quant: Quant, m: usize, k: usize) -> [usize; 3] {
    let blocks = m * k.div_ceil(BLOCK);
    let sums_at = blocks * BLOCK + (4 * blocks).next_multiple_of(ALIGN);
    [blocks * BLOCK, sums_at, sums_at + 4 * blocks * (BLOCK / run_len(quant))]
}

fn direct(target: Target, [m, k, _]: [usize; 3], choices: &mut Choices<'_>) -> Result<Blocking> {
    let (tokens, rows) = match (target, m) {
        (_, 1) => (1, 8),
        (_, 2) => (2, 4),
        (Target::Cpu(Isa::Avx512), _) => (4, 6),
        (Target::Cpu(Isa::Avx2), _) => (4, 3),
        _ => (4, 2),
    };
    let (tokens, rows) = (choices.count("tokens", tokens)?, choices.count("rows", rows)?);
    Ok(Blocking {
        block_m: choices.count("block_m", even_pieces(m, 64, tokens))?,
        block_n: choices.count("block_n", rows * lanes(target))?,
        block_k: choices
            .count("block_k", even_pieces(k, if m > 4 { 1024 } else { k }, lanes(target)))?,
        tokens,
        rows,
    })
}

fn sharing(target: Target, [m, k, n]: [usize; 3], choices: &mut Choices<'_>) -> Result<Sharing> {
    let tokens = choices.count("tokens", m.min(4))?;
    let [_, blocks, _, rows, _] = packed_shape(target, Quant::Q4K, n, k);
    if target.is_cuda() {
        let warps = choices.count("warps", even_pieces(blocks.div_ceil(2), 8, 1))?;
        return Ok(Sharing { block_m: tokens, groups: 1, tokens, slices: warps * 32 / rows });
    }
    let block_m = choices.count("block_m", even_pieces(m, 32, tokens))?;
    let groups = choices.count("block_n", 32)?.div_ceil(rows);
    Ok(Sharing { block_m, groups, tokens, slices: 1 })
}

/// The configurations worth timing, of the schedules that suit this many rows.
pub(super) fn candidates(target: Target, layer: Layer, m: usize) -> Vec<Tunables> {
    let dense = matches!(layer.weight, Format::Dense(_));
    let tiles: [(&str, &[usize]); 2] = [("block_m", &[16, 64, 128]), ("block_n", &[64, 128])];
    let space = |schedule| match (schedule, target.is_cuda(), dense) {
        ("gemv", true, true) if m <= 16 => {
            combinations(&[("rows", &[1, 2, 4]), ("warps", &[2, 4, 8]), ("loads", &[2, 4, 8])])
        }
        ("gemv", true, false) if m <= 16 || layer.exact => {
            combinations(&[("warps", &[2, 4, 8, 16])])
        }
        ("gemv", false, true) if m <= 128 => {
            combinations(&[("tokens", &[1, 2, 3, 4, 6]), ("rows", &[2, 3, 4, 8])])
        }
        ("gemv", false, false) => {
            combinations(&[("tokens", &[1, 2, 4, 8]), ("block_n", &[16, 32, 128])])
        }
        ("tiled", true, true) => {
            combinations(&[tiles[0], tiles[1], ("warps", &[4, 8]), ("stages", &[2, 3, 4])])
        }
        ("tiled", true, false) => {
            combinations(&[("block_m", &[16, 32, 64]), ("warps", &[2, 4, 8])])
        }
        ("tiled", false, _) => {
            combinations(&[("block_n", &[96, 192, 384]), ("block_k", &[128, 256, 384])])
        }
        ("split-k", ..) if m <= 256 => combinations(&[tiles[0], tiles[1], ("splits", &[2, 4, 8])]),
        _ => Vec::new(),
    };
    let able = schedules(target, layer).into_iter().filter(|schedule| schedule.lacks.is_none());
    let each = |Schedule { name, .. }| {
        space(name).into_iter().map(move |pins| pins.with("schedule", name))
    };
    able.flat_map(each)
        .filter(|pins| pins.count("tokens").is_none_or(|tokens| tokens <= m))
        .collect()
}
