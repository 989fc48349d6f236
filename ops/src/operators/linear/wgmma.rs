//! The `wgmma` schedule: a persistent, warp-specialised GEMM, whose producer loads by TMA on sm_90.
//! `scaled-linear` and `experts` tile their GEMMs the same way.

use kdsl::prelude::*;

use super::epilogue::{Epilogue, Prologue};
use crate::{
    op::{Error, Formula, Knob, Result, Target},
    operators::common::FULL_GRID,
};

/// The only target that has the instructions, and so the only one where the schedule is a candidate.
pub(crate) const HOPPER: Target = Target::Cuda(90);
/// The warps of a warpgroup, and the rows that it multiplies at a time.
pub(crate) const GROUP_WARPS: usize = 4;
pub(crate) const GROUP_ROWS: usize = 64;
/// The most columns of one `wgmma` instruction.
const MAX_COLUMNS: usize = 256;
/// The shared memory that each warp's stores pass through, and that barriers take.
pub(crate) const STORE_STAGING_BYTES: usize = 4 << 10;
pub(crate) const BARRIER_BYTES: usize = 1 << 10;
/// A stage's bytes along k, which is TMA's widest swizzle.
const DEPTH_BYTES: usize = 128;
/// The rows of the grouped block order. An H100's 132 running tiles then form a square, whose
/// operands take the least of L2.
const BAND_ROWS: usize = 2048;

/// The tile sizes of a `wgmma` GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Warpgroups {
    pub block_m: usize,
    pub block_n: usize,
    pub block_k: usize,
    /// The consumer warps. The producer's are extra.
    pub warps: usize,
    pub stages: usize,
    /// The blocks of a cluster. They are neighbours along m, and share each load of the weight.
    pub cluster: usize,
}

/// An operator's tunables for a [`Warpgroups`].
pub(crate) struct Knobs<'a> {
    pub target: Target,
    pub block_m: &'a Knob,
    pub block_n: &'a Knob,
    pub warps: &'a Knob,
    pub stages: &'a Knob,
    /// `None` where blocks have no weights in common.
    pub cluster: Option<&'a Knob>,
}

impl Knobs<'_> {
    /// The largest tile, of at most `widest` columns, that still fills the GPU, with as many stages
    /// as fit.
    pub fn choose(&self, [m, k, n]: [usize; 3], dtype: DType, widest: usize) -> Result<Warpgroups> {
        // Rows that TMA can't take go through registers.
        let uses_tma = self.target == HOPPER && (k * dtype.size()).is_multiple_of(16);
        let fills = |&(rows, columns): &(usize, usize)| {
            uses_tma && m > rows / 2 && m.div_ceil(rows) * n.div_ceil(columns) >= FULL_GRID
        };
        let tiles = [(128, widest), (128, 128), (64, 128)];
        let (rows, columns) = tiles.into_iter().find(fills).unwrap_or((64, 64));
        let block_m = self.block_m.multiple(rows, GROUP_ROWS)?;
        let block_n = self.block_n.multiple(columns, 16)?;
        let groups = if block_m.is_multiple_of(2 * GROUP_ROWS) { 2 } else { 1 };
        let warps = self.warps.multiple(groups * GROUP_WARPS, GROUP_WARPS)?;
        check_tile([("block_m", block_m), ("block_n", block_n)], warps)?;
        let room = (self.target.max_shared_bytes() - BARRIER_BYTES)
            .saturating_sub(warps * STORE_STAGING_BYTES);
        let stages = self.stages.or((room / ((block_m + block_n) * DEPTH_BYTES)).clamp(1, 6))?;
        let pairs_up = uses_tma && m.div_ceil(block_m).is_multiple_of(2);
        let cluster = self.cluster.map_or(Ok(1), |knob| knob.or(if pairs_up { 2 } else { 1 }))?;
        let block_k = DEPTH_BYTES / dtype.size();
        Ok(Warpgroups { block_m, block_n, block_k, warps, stages, cluster })
    }
}

/// Refuses a tile that these warps can't cover with whole `wgmma` instructions. Each size comes
/// with its tunable's name, for the error.
pub(crate) fn check_tile([rows, columns]: [(&str, usize); 2], warps: usize) -> Result<()> {
    let unit = warps / GROUP_WARPS * GROUP_ROWS;
    let ((name, len), wanted) = if !rows.1.is_multiple_of(unit) {
        (rows, format!("a multiple of {unit} with {warps} warps"))
    } else if columns.1 > MAX_COLUMNS {
        (columns, format!("at most {MAX_COLUMNS}"))
    } else {
        return Ok(());
    };
    Err(Error::Limit(format!("`{name}` is {len}, but should be {wanted}")))
}

impl Warpgroups {
    /// A block's rows and columns, and the thread digit for k.
    #[helper]
    pub fn lay_out(self, rows: Axis, columns: Axis) -> (Axis, Axis, Digit) {
        let [warp, row, col] = warpgroups(self.warps / GROUP_WARPS);
        persistent();
        let tall = self.cluster * self.block_m;
        let m = rows.blocks_grouped(tall, BAND_ROWS.div_ceil(tall)).cluster(self.cluster);
        let n = columns.blocks(self.block_n);
        (m.over(warp).over(row), n.over(col).vector(2), col)
    }
}

/// `y = epilogue(prologue(x)·wᵀ)`.
#[kernel]
pub(super) fn matmul_wgmma(
    x: In<2>,
    w: In<2>,
    bias: Option<In<1>>,
    operand: [Option<In<2>>; 4],
    saved: Option<Out<2>>,
    y: Out<2>,
    prologue: Formula,
    epilogue: Formula,
    tiling: Warpgroups,
) {
    let (m, n, col) = tiling.lay_out(x.axis(0), w.axis(0));
    let mut acc = Var::zeros((m, n));
    for k in x.axis(1).steps(tiling.block_k).stages(tiling.stages).over(col).vector(2) {
        let (xs, ws) = (x.view((m, k)).stage(), w.view((n, k)).stage());
        acc += dot(Prologue::new(x, prologue, operand).of(xs.load(), m, k), ws, k);
    }
    Epilogue::new(bias, epilogue, operand, saved, y).store(m, n, acc.get());
}
