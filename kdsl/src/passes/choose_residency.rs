//! Chooses the resident blocks per SM for `__launch_bounds__`, unless the kernel has.
//!
//! Given 1, `ptxas` takes the registers of a second block for a slightly better schedule, which
//! costs occupancy. Given too many, it spills. So the choice is the most blocks that leave room for
//! a thread's tiles.

mod liveness;

use self::liveness::Liveness;
use crate::{
    Error, Size, Target,
    build::Result,
    ir::{Function, Kind, Stmt, Sync, WARP, WARPGROUP, walk},
};

/// The registers of each of an SM's four schedulers.
const REGISTERS: usize = 16 << 10;
/// The most registers of one thread.
const MAX_REGISTERS: usize = 255;
/// With 16 warps resident a thread has 128 registers. Fewer would cost it loads in flight.
const ENOUGH_WARPS: usize = 16;
/// The registers allowed for addresses, counters and temporaries.
const OVERHEAD: usize = 32;
/// `ptxas` places a `wgmma`'s accumulator no lower than this register.
const LEAST_OVERHEAD: usize = 24;
/// The fewest registers that a thread of the producer's warpgroup keeps.
const PRODUCER_REGISTERS: usize = 32;
/// The driver's own shared memory for each block.
const RESERVED_BYTES: usize = 1 << 10;

pub fn run(mut f: Function) -> Result<Function> {
    if !f.is_cuda() {
        return Ok(f);
    }
    let blocks = f.resident_blocks.unwrap_or_else(|| choose(&f));
    f.resident_blocks = Some(blocks);
    let own = guaranteed_registers(&f);
    if f.is_hopper() {
        check_products(&f, own)?;
    }
    // If the hoisted loads don't all fit in registers, letting `ptxas` sink some beats spilling.
    if Liveness::peak(&f, true) + OVERHEAD > own {
        unpin_loads(&mut f.body);
    }
    Ok(f)
}

/// The registers per thread of the producer and of the consumers, if `setmaxnreg` is to move some.
pub fn register_split(f: &Function) -> Option<[usize; 2]> {
    let each = registers(f.launched_threads(), f.resident_blocks?);
    let (groups, most) = (f.threads / WARPGROUP, MAX_REGISTERS / 8 * 8);
    let spare = each.checked_sub(PRODUCER_REGISTERS).filter(|_| !f.producer.is_empty())?;
    let more = (spare / groups / 8 * 8).min(most.saturating_sub(each));
    (more > 0).then(|| [each - more * groups, each + more])
}

/// While a `wgmma` runs, `ptxas` can spill nothing.
fn check_products(f: &Function, own: usize) -> Result<()> {
    let (live, mut all) = (Liveness::profile(f, false), Vec::new());
    walk(&f.body, &mut |stmt| all.push(stmt));
    let mut products = all.iter().zip(&live[1..]).filter(|it| matches!(it.0.kind, Kind::Wgmma(_)));
    let Some((stmt, words)) = products.find(|it| it.1 + LEAST_OVERHEAD > own) else {
        return Ok(());
    };
    let message = format!(
        "during this product tiles hold {words} of a thread's {own} registers, which leaves too \
         few; make them smaller"
    );
    Err(Error::Limit { message, at: Some(stmt.at) })
}

fn choose(f: &Function) -> usize {
    let by_shared = (f.options.target.max_shared_bytes() + RESERVED_BYTES)
        / (f.shared_bytes() + RESERVED_BYTES);
    // A quarter more lets `ptxas` overlap one tile's work with the next one's.
    let needed = Liveness::peak(f, false) * 5 / 4 + OVERHEAD;
    // `ptxas` can sink a few loads to save registers, but sinking many leaves too few in flight.
    let needed = needed.max(Liveness::peak(f, true)).max(most_loaded(f, &f.body) * 2 / 3);
    let fits = |&blocks: &usize| needed <= registers(f.threads, blocks);
    (1..=useful_blocks(f).min(by_shared)).rev().find(fits).unwrap_or(1)
}

/// The most registers that the loads of any one body fill.
fn most_loaded(f: &Function, body: &[Stmt]) -> usize {
    let own = body.iter().filter_map(|stmt| f.tensor_load(&stmt.kind)).map(|at| f.load_words(at));
    let inner = body.iter().filter_map(|stmt| stmt.kind.body());
    inner.map(|inner| most_loaded(f, inner)).fold(own.sum(), usize::max)
}

fn unpin_loads(body: &mut Vec<Stmt>) {
    body.retain(|stmt| stmt.kind != Kind::Sync(Sync::IssueLoads));
    body.iter_mut().filter_map(|stmt| stmt.kind.body_mut()).for_each(unpin_loads);
}

/// The most resident blocks that help: enough to hide latency, or to hold the whole grid at once on
/// the architecture's usual card.
fn useful_blocks(f: &Function) -> usize {
    let processors = match f.options.target {
        Target::Cuda(90..) if f.cluster > 2 => 120,
        Target::Cuda(89..) => 128,
        Target::Cuda(80) => 108,
        _ => 72,
    };
    let counts = f.grid.iter().map(|(_, (cut, _))| match cut.extent {
        Size::Static(extent) => extent.div_ceil(cut.piece),
        Size::Dim { .. } => usize::MAX,
    });
    let grid = counts.fold(f.cluster, usize::saturating_mul);
    (ENOUGH_WARPS / f.threads.div_ceil(WARP)).clamp(1, grid.div_ceil(processors))
}

/// A thread's registers with this many blocks resident.
fn registers(threads: usize, blocks: usize) -> usize {
    let warps = blocks * threads.div_ceil(WARP);
    (REGISTERS / WARP / warps.div_ceil(4) / 8 * 8).min(MAX_REGISTERS)
}

/// The registers that a thread is sure to be given.
pub(super) fn guaranteed_registers(f: &Function) -> usize {
    let blocks = f.resident_blocks.unwrap_or_else(|| useful_blocks(f));
    register_split(f).map_or(registers(f.launched_threads(), blocks), |[_, consumers]| consumers)
}
