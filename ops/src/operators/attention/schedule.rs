//! Chooses the schedule and the default tunables for a shape, and lists the candidates to tune.

use either::{Either, Left, Right};
use kdsl::{DType, Target};

use super::{Forward, ForwardTunables, cpu, gpu, wgmma};
use crate::{
    op::{Choice, Error, Knob, Result, Schedule, Tunables},
    operators::{
        common::{FULL_GRID, pieces::lanes, residency::Residency},
        linear::wgmma::HOPPER,
    },
};

/// The rows, and the depth, of a tensor-core fragment.
const FRAGMENT: usize = 16;
/// The rows and columns of a GPU's largest tile.
const WIDE: usize = 128;

/// A CPU's backward pass splits heads into parts until there are this many blocks. It depends only
/// on the shape, so the bits of `dq` don't depend on the number of threads.
const CPU_BLOCKS: usize = 16;

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Warps,
    Panels,
    Wgmma,
}

#[derive(Clone, Copy, Debug)]
pub enum Tiling {
    Warps(gpu::Tiling),
    /// Going backward, `parts` blocks share each head.
    Panels {
        tiling: cpu::Tiling,
        parts: usize,
    },
}

pub(super) fn forward(
    shape: &Forward,
    t: &ForwardTunables,
) -> Result<Either<Tiling, wgmma::Tiling>> {
    let schedules = [
        Schedule::new(Kind::Warps, &[]).needs("a GPU", t.target.is_cuda()),
        Schedule::new(Kind::Panels, &[]).needs("a CPU", !t.target.is_cuda()),
        Schedule::new(Kind::Wgmma, &[]).needs("f16 or bf16", shape.dtype != DType::F32),
    ];
    match t.schedule.choose(&schedules, Kind::Warps)? {
        Kind::Warps => warps(false, shape, t).map(Left),
        Kind::Panels => panels(None, shape, t).map(Left),
        Kind::Wgmma => wgmma::Tiling::choose(shape, t).map(Right),
    }
}

pub(super) fn backward(shape: &Forward, t: &ForwardTunables, parts: &Knob) -> Result<Tiling> {
    match t.schedule.by_device(Kind::Warps, Kind::Panels)? {
        Kind::Panels => panels(Some(parts), shape, t),
        _ => warps(true, shape, t),
    }
}

/// The lengths of the dimension that is split among blocks, and of the one that a block loops over.
/// The backward kernels use queries and keys in both roles.
fn lengths(is_backward: bool, &Forward { seq, kv_seq, .. }: &Forward) -> [usize; 2] {
    if is_backward { [seq.max(kv_seq); 2] } else { [seq, kv_seq] }
}

/// The most columns with which a GPU's accumulators still fit in registers.
fn most_columns(is_backward: bool, shape: &Forward) -> usize {
    match (is_backward, shape.dtype, shape.head_dim) {
        (_, DType::F32, 65..) | (true, _, 129..) => 16,
        (_, _, 129..) => 32,
        (_, DType::F32, _) | (true, _, 65..) => 32,
        _ => 64,
    }
}

/// Whether a long forward pass has room for 128 keys an iteration. That halves the cost of
/// addressing, of the barrier and of rescaling the accumulators. The masks for a partial last tile
/// would spill registers.
fn takes_wide_tiles(is_backward: bool, shape: &Forward, target: Target) -> bool {
    let staged = 2 * 2 * WIDE * shape.head_dim.next_multiple_of(FRAGMENT) * shape.dtype.size();
    !is_backward
        && shape.dtype != DType::F32
        && shape.head_dim <= WIDE
        && shape.kv_seq >= 8 * WIDE
        && [shape.seq, shape.kv_seq].iter().all(|len| len.is_multiple_of(WIDE))
        && staged + (16 << 10) <= target.max_shared_bytes()
}

fn warps(is_backward: bool, shape: &Forward, t: &ForwardTunables) -> Result<Tiling> {
    let [own, walked] = lengths(is_backward, shape).map(|len| len.next_multiple_of(FRAGMENT));
    let unpinned =
        ![&t.warps, &t.stages, &t.rows, &t.blocks_per_sm].into_iter().any(Knob::is_pinned);
    let wide_blocks = shape.batch.saturating_mul(shape.heads).saturating_mul(shape.seq / WIDE);
    let wide = unpinned
        && shape.head_dim > 64
        && wide_blocks >= FULL_GRID
        && takes_wide_tiles(is_backward, shape, t.target);
    let most = match shape.dtype {
        _ if wide => WIDE / FRAGMENT,
        // With four warps, long f32 rows would exceed the 99 KB of shared memory of the smaller
        // GPUs.
        DType::F32 if shape.head_dim > WIDE && is_backward => 1,
        DType::F32 if shape.head_dim > 96 => 2,
        _ if shape.head_dim > WIDE && is_backward => 2,
        _ => 4,
    };
    let warps = t.warps.or((own / FRAGMENT).min(most).next_power_of_two())?;
    let rows = t.rows.multiple(warps * FRAGMENT, warps * FRAGMENT)?;
    let columns = if wide { WIDE } else { most_columns(is_backward, shape).min(walked) };
    let columns = t.columns.multiple(columns, FRAGMENT)?;
    let stages = if shape.dtype == DType::F32 && shape.head_dim > WIDE { 1 } else { 2 };
    let (stages, blocks_per_sm) = (t.stages.or(stages)?, Residency::of(&t.blocks_per_sm)?);
    Ok(Tiling::Warps(gpu::Tiling { warps, rows, columns, stages, blocks_per_sm }))
}

fn panels(parts: Option<&Knob>, shape: &Forward, t: &ForwardTunables) -> Result<Tiling> {
    let width = 2 * lanes(t.target);
    let [own, walked] = lengths(parts.is_some(), shape).map(|len| len.next_multiple_of(width));
    let rows = t.rows.multiple(own.min(128), width)?;
    let columns = t.columns.multiple(walked.min(64), width)?;
    let unroll = t.unroll.or(if width > 16 { 8 } else { 4 })?;
    if !width.is_multiple_of(unroll) {
        return Err(Error::Limit(format!("`unroll` is {unroll}, but should divide {width}")));
    }
    let tiles = shape.kv_seq.div_ceil(rows);
    let wanted = CPU_BLOCKS.div_ceil((shape.batch * shape.kv_heads).max(1));
    let parts = parts.map_or(Ok(1), |parts| parts.at_most(wanted, tiles))?;
    Ok(Tiling::Panels { tiling: cpu::Tiling { rows, columns, width, unroll }, parts })
}

pub(super) fn candidates(shape: &Forward, t: &ForwardTunables, is_backward: bool) -> Vec<Tunables> {
    let useful = |size: &usize| size / 2 < shape.seq.max(shape.kv_seq).max(32);
    if !t.target.is_cuda() {
        let sizes: Vec<_> = [32, 64, 128, 256].into_iter().filter(useful).collect();
        return Tunables::new().product(&[t.rows.among(&sizes[1..]), t.columns.among(&sizes)]);
    }
    // Two row fragments for each warp halve the shared-memory reads, if the accumulators fit in
    // registers.
    let roomy = !is_backward && shape.head_dim <= 64 && shape.dtype != DType::F32;
    let blocks = [(2, 32), (4, 64), (8, 128)].into_iter().chain(roomy.then_some((4, 128)));
    let most = if takes_wide_tiles(is_backward, shape, t.target) {
        WIDE
    } else {
        most_columns(is_backward, shape)
    };
    let columns = [16, 32, 64, WIDE].into_iter().filter(|&columns| columns <= most).filter(useful);
    let columns: Vec<_> = columns.collect();
    let each = |(warps, rows)| {
        let (rows, warps) = ([rows], [warps]);
        Tunables::new().product(&[
            t.rows.among(&rows),
            t.columns.among(&columns),
            t.warps.among(&warps),
            t.stages.among(&[2, 3]),
        ])
    };
    let has_wgmma = t.target == HOPPER && !is_backward && shape.dtype != DType::F32;
    let wgmma = if has_wgmma { wgmma::candidates(shape, t) } else { Vec::new() };
    wgmma.into_iter().chain(blocks.filter(|block| useful(&block.1)).flat_map(each)).collect()
}
