//! Plans a dense GEMM on operands of any strides, for `linear` and for the backward operators.

#[cfg(test)]
mod tests;

use kdsl::{DType, Isa, Target};
use kdsl_runtime::{Queue, Tensor};

use super::{
    ForwardTunables,
    dense_cpu::{Blocking, MatmulPacked},
    dense_gpu::{Matmul, MatmulSplitK, Tiling, suits_tensor_cores},
};
use crate::{
    harness::{Error, Formula, Result, check_workspace},
    operators::common::{
        FULL_GRID,
        pieces::{even_piece, lanes},
        residency::Residency,
    },
};

/// Split-K's counters come first in the workspace, and every launch resets them to zero. So the
/// GEMMs for all of a layer's row counts can share one workspace.
const COUNTERS: usize = 1024;
pub(super) const COUNTER_BYTES: usize = 4 * COUNTERS;

/// `y[m, n] = epilogue(Σₖ x[m, k] · w[n, k])`, summed in `f32`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gemm {
    schedule: Schedule,
    workspace_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
enum Schedule {
    Packed(Blocking),
    Tiled(Tiling),
    SplitK { tiling: Tiling, parts: usize, share: usize },
}

/// What is fused into a GEMM, in the order that it is applied.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fused<'a> {
    pub prologue: Formula,
    /// Multiplies the sums. Only a [`Gemm`] takes one.
    pub scale: Option<f32>,
    /// `[n]`.
    pub bias: Option<&'a Tensor>,
    /// `[m, n]`, which receives the epilogue's argument.
    pub saved: Option<&'a Tensor>,
    pub epilogue: Formula,
    /// The formulas' tensors, as matrices.
    pub operands: [Option<&'a Tensor>; 4],
    /// Adds the result to what `y` holds. Only a [`Gemm`] does this.
    pub accumulate: bool,
}

impl Gemm {
    pub(super) fn prefers_split(target: Target, shape: [usize; 3], dtypes: [DType; 2]) -> bool {
        target.is_cuda() && default_parts(shape, default_tiling(shape, dtypes)) > 1
    }

    pub(super) fn choose(
        shape @ [m, k, n]: [usize; 3],
        dtypes: [DType; 2],
        split: bool,
        t: &ForwardTunables,
    ) -> Result<Self> {
        if !t.target.is_cuda() {
            let schedule = Schedule::Packed(blocking(shape, t)?);
            return Ok(Self { schedule, workspace_bytes: 0 });
        }
        let default = default_tiling(shape, dtypes);
        // Tile sizes are multiples of an `mma` fragment, or without tensor cores of a vector along
        // k.
        let unit = if suits_tensor_cores(dtypes[0], dtypes[1]) { [16, 8, 16] } else { [1, 1, 4] };
        let tiling = Tiling {
            block_m: t.block_m.multiple(default.block_m, unit[0])?,
            block_n: t.block_n.multiple(default.block_n, unit[1])?,
            block_k: t.block_k.multiple(default.block_k, unit[2])?,
            warps: t.warps.or(default.warps)?,
            stages: t.stages.or(default.stages)?,
            blocks_per_sm: Residency::of(&t.blocks_per_sm)?,
        };
        if !split {
            return Ok(Self { schedule: Schedule::Tiled(tiling), workspace_bytes: 0 });
        }
        if tiles(shape, tiling) > COUNTERS {
            return Err(Error::Limit(format!("schedule `split-k` takes up to {COUNTERS} tiles")));
        }
        let parts = t.splits.or(default_parts(shape, tiling).max(2))?;
        let share = k.div_ceil(parts).next_multiple_of(tiling.block_k);
        let parts = k.div_ceil(share);
        let workspace_bytes = COUNTER_BYTES + 4 * parts * m * n;
        Ok(Self { schedule: Schedule::SplitK { tiling, parts, share }, workspace_bytes })
    }

    /// The size of the workspace, which must start as zeros.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// `x` is `[m, k]` and `w` is `[n, k]`; either may be a transposed view. `y` has any float type.
    pub fn launch(
        &self,
        queue: &Queue,
        [x, w, y]: [&Tensor; 3],
        Fused { prologue, scale, bias, saved, epilogue, operands, accumulate }: Fused<'_>,
        workspace: Option<&Tensor>,
    ) -> Result<()> {
        let (scale, start) = (scale.unwrap_or(1.0), accumulate.then_some(y));
        match self.schedule {
            Schedule::Packed(blocking) => {
                let x_is_transposed = matches!(x.strides(), &[1, along_k] if along_k > 1);
                let kernel = MatmulPacked { prologue, epilogue, blocking, x_is_transposed };
                queue.launch(kernel.bind(x, w, bias, operands, saved, start, y, scale))
            }
            Schedule::Tiled(tiling) => queue.launch(
                Matmul { prologue, epilogue, tiling }
                    .bind(x, w, bias, operands, saved, start, y, scale),
            ),
            Schedule::SplitK { tiling, parts, share } => {
                let (m, n) = (y.shape()[0], y.shape()[1]);
                let workspace = check_workspace(workspace, self.workspace_bytes)?;
                let across = n.div_ceil(tiling.block_n);
                let finished = workspace.carve(0, DType::I32, &[COUNTERS / across, across])?;
                let partials = workspace.carve(COUNTER_BYTES, DType::F32, &[parts, m, n])?;
                let (partials, kernel) =
                    (partials.dynamic(1)?, MatmulSplitK { prologue, epilogue, tiling, share });
                queue.launch(
                    kernel.bind(x, w, bias, operands, saved, start, y, scale, &partials, &finished),
                )
            }
        }
    }
}

fn tiles([m, _, n]: [usize; 3], tiling: Tiling) -> usize {
    m.div_ceil(tiling.block_m) * n.div_ceil(tiling.block_n)
}

/// The largest tile that still fills the GPU. Each fits the smallest GPUs' 99 KB of shared memory.
fn default_tiling(shape @ [m, ..]: [usize; 3], [x, w]: [DType; 2]) -> Tiling {
    let tensor_cores = suits_tensor_cores(x, w);
    let block_k = if tensor_cores { 64 } else { 16 };
    let tiling = |block_m, block_n, warps, stages| Tiling {
        block_m,
        block_n,
        block_k,
        warps,
        stages,
        blocks_per_sm: Residency::default(),
    };
    let large = [tiling(128, 128, 8, 3), tiling(64, 128, 4, 3)];
    let fills = |large: &Tiling| m >= large.block_m && tiles(shape, *large) >= FULL_GRID;
    let small = tiling(m.clamp(16, 64).next_power_of_two(), 64, 4, 4);
    large.into_iter().find(fills).unwrap_or(small)
}

/// Enough splits of k to fill the GPU, each long enough to be worth writing its partial sums.
fn default_parts(shape @ [_, k, _]: [usize; 3], tiling: Tiling) -> usize {
    (2 * FULL_GRID / tiles(shape, tiling).max(1)).min(k / 512).clamp(1, 16)
}

fn blocking([m, k, n]: [usize; 3], t: &ForwardTunables) -> Result<Blocking> {
    // A block's sizes are multiples of the tile of registers that `dot` uses.
    let tokens = match t.target {
        Target::Cpu(Isa::Avx512) => 12,
        Target::Cpu(Isa::Avx2) => 6,
        _ => 4,
    };
    let lanes = lanes(t.target);
    let (tokens, rows) = (t.tokens.or(tokens)?, t.rows.or(2 * lanes)?);
    let block_n = even_piece(n, (n / 4).min(240).max(rows));
    Ok(Blocking {
        block_m: t.block_m.or(even_piece(m, 264).next_multiple_of(tokens))?,
        block_n: t.block_n.or(block_n.next_multiple_of(rows))?,
        block_k: t.block_k.or(even_piece(k, 256).next_multiple_of(lanes))?,
        tokens,
        rows,
    })
}
