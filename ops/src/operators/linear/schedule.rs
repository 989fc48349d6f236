//! Chooses a schedule for a number of rows, and launches it.

use kdsl::{DType, Isa, Target};
use kdsl_runtime::{Queue, Tensor};

use super::{
    Activation, Format, Forward, ForwardTunables,
    blocks::Packing,
    dense_cpu::{Blocking, MatmulDirect},
    dense_gpu::{Gemv, suits_tensor_cores},
    gemm::{Fused, Gemm},
    quantised::{GemvExact, GemvInt8, GemvRounding, MatmulBlocks, NarrowActivations, Sharing},
    rounded::{self, RoundActivations},
    wgmma::{HOPPER, Knobs, MatmulWgmma, Warpgroups},
};
use crate::{
    op::{Buffer, Choice, Formula, Result, Schedule, Tunables, Workspace},
    operators::common::{
        pieces::{even_piece, lanes},
        residency::Residency,
    },
};

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Gemv,
    FusedGemv,
    Tiled,
    SplitK,
    Wgmma,
}

/// The kernels that serve a layer for up to some number of rows.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kernels {
    Gemm(Gemm),
    Wgmma(Warpgroups),
    Gemv {
        tokens: usize,
        rows: usize,
        warps: usize,
        loads: usize,
        blocks_per_sm: Residency,
    },
    Direct(Blocking),
    Int8(Packing, Sharing, RoundedBuffers),
    Rounding(Packing, Sharing),
    Exact(Packing, Sharing),
    TensorCores {
        packing: Packing,
        block_m: usize,
        warps: usize,
        stages: usize,
        blocks_per_sm: Residency,
        /// `x` in `bf16`, unless it is that already.
        narrow: Option<Buffer<2>>,
        bytes: usize,
    },
}

/// Where the activations go in the workspace, once they are rounded to int8.
#[derive(Clone, Copy, Debug)]
pub(super) struct RoundedBuffers {
    quants: Buffer<3>,
    steps: Buffer<3>,
    run_sums: Buffer<3>,
    bytes: usize,
}

impl RoundedBuffers {
    fn new(packing: Packing, m: usize) -> Self {
        // Rounding m up gives plans for similar m the same offsets, so an export serves them with
        // one case.
        let (m, mut arena) = (m.next_power_of_two(), Workspace::default());
        Self {
            quants: arena.scratch(DType::I8, [m, packing.blocks, packing.block]),
            steps: arena.scratch(DType::F32, [m, packing.blocks, rounded::steps(packing)]),
            run_sums: arena.scratch(DType::F32, [m, packing.blocks, packing.runs()]),
            bytes: arena.bytes(),
        }
    }
}

fn schedules(layer: Forward, t: &ForwardTunables) -> [Schedule<Kind>; 5] {
    let (gpu, dense) = (t.target.is_cuda(), layer.w_dtype.quant().is_none());
    let split = [&t.block_m, &t.warps, &t.stages, &t.block_n, &t.block_k, &t.splits];
    let gemv = [&t.tokens, &t.warps, &t.rows, &t.loads];
    let (gemv, tiled) = match (gpu, dense) {
        (true, true) => (&gemv[..], &split[..5]),
        (true, false) => (&gemv[..2], &split[..3]),
        (false, _) => (&gemv[..0], &split[..0]),
    };
    let tiles = dense || (gpu && !layer.exact);
    [
        Schedule::new(Kind::Gemv, gemv),
        Schedule::new(Kind::FusedGemv, gemv)
            .needs("a quantised weight and `exact=false`", !dense && !layer.exact),
        Schedule::new(Kind::Tiled, tiled)
            .needs("a dense weight, or a GPU and `exact=false`", tiles),
        Schedule::new(Kind::SplitK, &split).needs("a GPU and a dense weight", gpu && dense),
        Schedule::new(Kind::Wgmma, &[])
            .needs("`x` and the weight both in f16 or in bf16", has_tensor_cores(layer)),
    ]
}

fn has_tensor_cores(layer: Forward) -> bool {
    matches!(layer.w_dtype, Format::Dense(w) if suits_tensor_cores(layer.dtype, w))
}

fn preferred(Forward { m, k, n, dtype, w_dtype, .. }: Forward, target: Target) -> Kind {
    match w_dtype {
        _ if m <= if target.is_cuda() { 4 } else { 40 } => Kind::Gemv,
        Format::Dense(w) if Gemm::prefers_split(target, [m, k, n], [dtype, w]) => Kind::SplitK,
        _ => Kind::Tiled,
    }
}

impl Kernels {
    pub fn choose(layer: Forward, t: &ForwardTunables) -> Result<Self> {
        let (Forward { m, k, n, .. }, target) = (layer, t.target);
        let schedule = t.schedule.choose(&schedules(layer, t), preferred(layer, target))?;
        Ok(match (layer.w_dtype, schedule) {
            (Format::Dense(w), Kind::Gemv) if target.is_cuda() => Self::gemv([m, k, n], w, t)?,
            (Format::Dense(_), Kind::Gemv) => Self::Direct(direct(m, k, t)?),
            (_, Kind::Wgmma) => Self::wgmma(layer, t)?,
            (Format::Dense(w), _) => {
                let split = schedule == Kind::SplitK;
                Self::Gemm(Gemm::choose([m, k, n], [layer.dtype, w], split, t)?)
            }
            (Format::Blocks(quant), Kind::Tiled) => {
                Self::tensor_cores(layer, Packing::new(quant, k), t)?
            }
            (Format::Blocks(quant), _) => {
                let (packing, is_fused) = (Packing::new(quant, k), schedule == Kind::FusedGemv);
                let sharing = sharing(m, packing, is_fused, t)?;
                match (layer.exact, is_fused) {
                    (true, _) => Self::Exact(packing, sharing),
                    (_, true) => Self::Rounding(packing, sharing),
                    _ => Self::Int8(packing, sharing, RoundedBuffers::new(packing, m)),
                }
            }
        })
    }

    fn gemv([m, k, n]: [usize; 3], w: DType, t: &ForwardTunables) -> Result<Self> {
        let tokens = tokens(m, 8, t)?;
        let rows = t.rows.or(if n >= 4096 { 2 } else { 1 })?;
        let warps = t.warps.or(4)?;
        // The 16-byte loads in which a warp's 32 lanes cover a row.
        let needed = (k * w.size()).div_ceil(32 * 16);
        let loads = even_piece(needed, (16 / (tokens + rows)).min(8));
        let loads = t.loads.at_most(loads, needed)?;
        Ok(Self::Gemv {
            tokens,
            rows,
            warps,
            loads,
            blocks_per_sm: Residency::of(&t.blocks_per_sm)?,
        })
    }

    fn wgmma(layer: Forward, t: &ForwardTunables) -> Result<Self> {
        let ForwardTunables { target, block_m, block_n, warps, stages, cluster, .. } = t;
        let knobs =
            Knobs { target: *target, block_m, block_n, warps, stages, cluster: Some(cluster) };
        // A formula's tensors need registers beside the accumulators. So does an activation, unless
        // TMA stores the output.
        let is_plain = [layer.prologue, layer.epilogue] == [Formula::X; 2]
            && (layer.activation == Activation::None || layer.n.is_multiple_of(8));
        let widest = if is_plain { 256 } else { 128 };
        Ok(Self::Wgmma(knobs.choose([layer.m, layer.k, layer.n], layer.dtype, widest)?))
    }

    fn tensor_cores(layer: Forward, packing: Packing, t: &ForwardTunables) -> Result<Self> {
        let Forward { m, k, n, dtype, prologue, .. } = layer;
        let block_m = t.block_m.multiple(m.clamp(8, 64).next_power_of_two(), 8)?;
        let warps = t.warps.or(if n * m.div_ceil(64) >= 8192 { 4 } else { 2 })?;
        let (stages, mut arena) = (t.stages.or(2)?, Workspace::default());
        let is_ready = dtype == DType::BF16 && prologue == Formula::X;
        let narrow = (!is_ready).then(|| arena.scratch(DType::BF16, [m, k]));
        let (blocks_per_sm, bytes) = (Residency::of(&t.blocks_per_sm)?, arena.bytes());
        Ok(Self::TensorCores { packing, block_m, warps, stages, blocks_per_sm, narrow, bytes })
    }

    pub fn workspace_bytes(&self) -> usize {
        match *self {
            Self::Gemm(gemm) => gemm.workspace_bytes(),
            Self::Int8(.., RoundedBuffers { bytes, .. }) | Self::TensorCores { bytes, .. } => bytes,
            Self::Gemv { .. } | Self::Direct(_) | Self::Rounding(..) | Self::Exact(..) => 0,
            Self::Wgmma(_) => 0,
        }
    }

    /// `x` and `y` are matrices, and a quantised weight has its packed shape.
    pub fn launch(
        &self,
        queue: &Queue,
        [x, w, y]: [&Tensor; 3],
        fused: Fused,
        workspace: Option<&Tensor>,
    ) -> Result<()> {
        let Fused { prologue, bias, saved, epilogue, operands, .. } = fused;
        let m = x.shape()[0];
        match *self {
            Self::Gemm(gemm) => gemm.launch(queue, [x, w, y], fused, workspace),
            Self::Wgmma(tiling) => queue.launch(
                MatmulWgmma { prologue, epilogue, tiling }.bind(x, w, bias, operands, saved, y),
            ),
            Self::Gemv { tokens, rows, warps, loads, blocks_per_sm } => {
                let gemv = Gemv { prologue, epilogue, tokens, rows, warps, loads, blocks_per_sm };
                queue.launch(gemv.bind(x, w, bias, operands, saved, y))
            }
            Self::Direct(blocking) => queue.launch(
                MatmulDirect { prologue, epilogue, blocking }.bind(x, w, bias, operands, saved, y),
            ),
            Self::Rounding(packing, sharing) => {
                let gemv = GemvRounding { packing, prologue, epilogue, sharing };
                queue.launch(gemv.bind(x, w, bias, operands, saved, y))
            }
            Self::Exact(packing, sharing) => queue.launch(
                GemvExact { packing, prologue, epilogue, sharing }
                    .bind(x, w, bias, operands, saved, y),
            ),
            Self::Int8(packing, sharing, rounded) => {
                let quants = first_rows(rounded.quants, m, workspace)?;
                let steps = first_rows(rounded.steps, m, workspace)?;
                let sums = first_rows(rounded.run_sums, m, workspace)?;
                // Waking a CPU's other threads costs more than rounding a few rows.
                let blocks = if queue.target().is_cuda() { 1 } else { packing.blocks };
                let tokens = if queue.target().is_cuda() { 1 } else { (32 / blocks).max(1) };
                let round = RoundActivations { prologue, packing, tokens, blocks };
                queue.launch(round.bind(x, operands, &quants, &steps, &sums))?;
                let gemv = GemvInt8 { packing, epilogue, sharing };
                queue.launch(gemv.bind(&quants, &steps, &sums, w, bias, operands, saved, y))
            }
            Self::TensorCores {
                packing, block_m, warps, stages, blocks_per_sm, narrow, ..
            } => {
                let narrow = narrow.map(|narrow| first_rows(narrow, m, workspace)).transpose()?;
                if let Some(narrow) = &narrow {
                    queue.launch(NarrowActivations { prologue }.bind(x, operands, narrow))?;
                }
                let matmul =
                    MatmulBlocks { packing, epilogue, block_m, warps, stages, blocks_per_sm };
                queue.launch(matmul.bind(narrow.as_ref().unwrap_or(x), w, bias, operands, saved, y))
            }
        }
    }
}

fn first_rows<const N: usize>(
    buffer: Buffer<N>,
    m: usize,
    workspace: Option<&Tensor>,
) -> Result<Tensor> {
    buffer.shortened(0, m).of(workspace)?.dynamic(0)
}

fn direct(m: usize, k: usize, t: &ForwardTunables) -> Result<Blocking> {
    let lanes = lanes(t.target);
    let (tokens, rows) = match (t.target, m) {
        (_, 1) => (1, 8),
        (_, 2) => (2, 4),
        (Target::Cpu(Isa::Avx512), _) => (4, 6),
        (Target::Cpu(Isa::Avx2), _) => (4, 3),
        _ => (4, 2),
    };
    let (tokens, rows) = (t.tokens.or(tokens)?, t.rows.or(rows)?);
    let block_k = if m > 4 { even_piece(k, 1024) } else { k };
    Ok(Blocking {
        block_m: t.block_m.or(even_piece(m, 64).next_multiple_of(tokens))?,
        block_n: t.block_n.or(rows * lanes)?,
        block_k: t.block_k.or(block_k.next_multiple_of(lanes))?,
        tokens,
        rows,
    })
}

/// The tokens that a GEMV holds in registers. Far more than `m` of them add only compile time.
fn tokens(m: usize, usual: usize, t: &ForwardTunables) -> Result<usize> {
    t.tokens.at_most(m.min(usual), m.max(16))
}

fn sharing(m: usize, packing: Packing, is_fused: bool, t: &ForwardTunables) -> Result<Sharing> {
    let tokens = tokens(m, 4, t)?;
    let [_, blocks, _, rows, _] = packing.shape(t.target, 1);
    if t.target.is_cuda() {
        let warps = t.warps.or(even_piece(blocks.div_ceil(2), 8))?;
        let (slices, blocks_per_sm) = (warps * 32 / rows, Residency::of(&t.blocks_per_sm)?);
        return Ok(Sharing { block_m: tokens, groups: 1, tokens, slices, blocks_per_sm });
    }
    let block_m = t.block_m.or(even_piece(m, 32).next_multiple_of(tokens))?;
    let groups = t.block_n.or(if is_fused { 128 } else { 32 })?.div_ceil(rows);
    Ok(Sharing { block_m, groups, tokens, slices: 1, blocks_per_sm: Residency::default() })
}

/// The configurations worth timing, of the schedules that suit this many rows.
pub(super) fn candidates(layer: Forward, t: &ForwardTunables) -> Vec<Tunables> {
    let (m, target, dense) = (layer.m, t.target, layer.w_dtype.quant().is_none());
    let (block_m, block_n) = (t.block_m.among(&[16, 64, 128]), t.block_n.among(&[64, 128]));
    let pins = |schedule| {
        let space: &[(&str, &[usize])] = match (schedule, target.is_cuda(), dense) {
            (Kind::Gemv, true, true) if m <= 16 => {
                &[t.rows.among(&[1, 2, 4]), t.warps.among(&[2, 4, 8]), t.loads.among(&[2, 4, 8])]
            }
            (Kind::Gemv | Kind::FusedGemv, true, false) if m <= 16 || layer.exact => {
                &[t.warps.among(&[2, 4, 8, 16])]
            }
            (Kind::Gemv, false, true) if m <= 128 => {
                &[t.tokens.among(&[1, 2, 3, 4, 6]), t.rows.among(&[2, 3, 4, 8])]
            }
            (Kind::Gemv, false, false) => {
                &[t.tokens.among(&[1, 2, 4, 8]), t.block_n.among(&[16, 32, 128])]
            }
            (Kind::Tiled, true, true) => {
                &[block_m, block_n, t.warps.among(&[4, 8]), t.stages.among(&[2, 3, 4])]
            }
            (Kind::Tiled, true, false) => {
                &[t.block_m.among(&[16, 32, 64]), t.warps.among(&[2, 4, 8])]
            }
            (Kind::Tiled, false, _) => {
                &[t.block_n.among(&[96, 192, 384]), t.block_k.among(&[128, 256, 384])]
            }
            (Kind::SplitK, ..) if m <= 256 => &[block_m, block_n, t.splits.among(&[2, 4, 8])],
            (Kind::Wgmma, ..) if target == HOPPER && m > 16 => &[
                t.block_m.among(if m > 64 { &[128, 64] } else { &[64] }),
                t.block_n.among(&[256, 128]),
                t.cluster.among(if m > 128 { &[2, 1] } else { &[1] }),
            ],
            _ => return Vec::new(),
        };
        t.schedule.candidates(schedule, space)
    };
    let able = schedules(layer, t).into_iter().filter_map(Schedule::runnable);
    // These give each warp a 64 × 64 tile, which needs the fewest shared-memory reads for each
    // multiply, and all the registers of an SM.
    let widest = [
        t.block_m.among(&[128]),
        t.block_n.among(&[256]),
        t.block_k.among(&[32, 64]),
        t.warps.among(&[8]),
        t.stages.among(&[3, 4]),
    ];
    let is_large = target.is_cuda() && m >= 128 && layer.n >= 256;
    let widest =
        (is_large && has_tensor_cores(layer)).then(|| t.schedule.candidates(Kind::Tiled, &widest));
    (widest.into_iter().flatten())
        .chain(able.flat_map(pins))
        .filter(|pins| pins.count("tokens").is_none_or(|tokens| tokens <= m))
        .collect()
}
