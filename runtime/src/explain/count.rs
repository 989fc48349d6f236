//! Running a recording on a private simulator, for its counters and the bytes that it touches.

use std::{ops::Range, sync::Arc};

use itertools::Itertools;
use kdsl_sim::{Counters, Footprint, Memory, Survey, Touches};
use rustc_hash::FxHashMap;

use crate::{
    Cache, Launch, RawArg, Recording, Result,
    backend::{Argument, SimModule, check_host_memory, host_vec},
    layout::Runs,
    tensor::Storage,
    toolchain::Artifact,
};

/// How many blocks are run first, to estimate the cost of simulating one.
const PROBE_BLOCKS: u64 = 2;
/// About a second of simulation, in warp instructions. A launch that needs more is sampled.
const BUDGET: u64 = 8_000_000;
/// The most consecutive blocks that are run to learn how much data neighbouring blocks share.
const LEADING_BLOCKS: u64 = 32;
/// Bytes that are copied at a time.
const PIECE: usize = 4 << 20;

/// What the simulator saw of a launch.
pub(super) struct Counted {
    /// Scaled up from the blocks that ran.
    pub counters: Counters,
    pub blocks_run: u64,
    /// What those blocks touched.
    pub footprints: Footprints,
    /// What the grid's first blocks touch, if the plan is sampled.
    pub leading: Footprints,
}

/// The footprint in each storage's copy, by the storage's identity.
#[derive(Default)]
pub(super) struct Footprints(FxHashMap<usize, Footprint>);

impl Footprints {
    /// The accesses within a range of byte offsets in a storage.
    pub fn within(
        &self,
        storage: &Arc<Storage>,
        range: Range<usize>,
    ) -> impl Iterator<Item = (usize, Touches)> {
        let range = range.start + padding(storage)..range.end + padding(storage);
        self.0.get(&identity(storage)).into_iter().flat_map(move |one| one.within(range.clone()))
    }
}

fn identity(storage: &Arc<Storage>) -> usize {
    Arc::as_ptr(storage).addr()
}

/// How far into its simulated allocation a storage's copy starts, to keep its alignment.
fn padding(storage: &Storage) -> usize {
    (storage.address % 256) as usize
}

/// Refuses a recording whose tensors can't all be copied, before any of them is.
pub(super) fn check_memory(recording: &Recording) -> Result<()> {
    check_host_memory(storages(recording).map(|named| named.1.bytes).fold(0, usize::saturating_add))
}

/// Each storage once, with the name of the first tensor in it.
fn storages(recording: &Recording) -> impl Iterator<Item = (&str, &Arc<Storage>)> {
    let tensors = recording.launches().flat_map(Launch::tensors);
    tensors.map(|(name, _, tensor)| (name, &tensor.storage)).unique_by(|named| identity(named.1))
}

pub(super) fn count(recording: &Recording, cache: &Cache, sm: u32) -> Result<Vec<Counted>> {
    let load = |launch: &Launch| {
        let image = cache.build(&launch.code.0, Artifact::Ptx { sm, lines: true })?;
        SimModule::load(&launch.code.0, &image)
    };
    let modules = recording.launches().map(load).collect::<Result<Vec<_>>>()?;
    let grids = || recording.launches().map(|launch| launch.grid().block_count());
    let probes = run(recording, &modules, None, grids().map(|_| PROBE_BLOCKS))?;
    let affordable = probes.iter().zip(grids()).map(|(probe, blocks)| {
        (BUDGET.saturating_mul(blocks) / probe.counters.warp_instructions.max(1)).max(PROBE_BLOCKS)
    });
    let mut counted = run(recording, &modules, Some(Survey::Scattered), affordable)?;
    if counted.iter().zip(grids()).any(|(one, blocks)| one.blocks_run < blocks) {
        let few = counted.iter().map(|one| one.blocks_run.min(LEADING_BLOCKS));
        let leading = run(recording, &modules, Some(Survey::Leading), few)?;
        counted.iter_mut().zip(leading).for_each(|(one, first)| one.leading = first.footprints);
    }
    Ok(counted)
}

/// Runs `samples` blocks of each launch, on a fresh copy of the tensors.
fn run(
    recording: &Recording,
    modules: &[SimModule],
    survey: Option<Survey>,
    samples: impl Iterator<Item = u64>,
) -> Result<Vec<Counted>> {
    let (mut memory, mut copies) = (Memory::new(), FxHashMap::default());
    for (name, storage) in storages(recording) {
        copies.insert(identity(storage), mirror(&mut memory, name, storage)?);
    }
    let originals: FxHashMap<_, _> =
        copies.iter().map(|(&storage, &copy)| (copy, storage)).collect();
    let value = |arg: RawArg<'_>| match arg.tensor() {
        Some((.., tensor)) => {
            let offset = padding(&tensor.storage) + tensor.byte_offset();
            copies[&identity(&tensor.storage)] + offset as u64
        }
        None => arg.bits(),
    };
    let counted =
        recording.launches().zip(modules).zip(samples).map(|((launch, module), sample)| {
            let grid = launch.grid();
            let mut simulated = module.prepare(&grid, launch.raw_args().iter().copied(), value)?;
            (simulated.sample, simulated.survey) = (Some(sample), survey);
            let report = module.run(&simulated, &mut memory)?;
            module.check(&report, launch.program())?;
            let traffic = report.traffic.into_iter();
            let footprints =
                traffic.filter_map(|one| Some((*originals.get(&one.address)?, one.footprint)));
            Ok(Counted {
                counters: scale(report.counters, grid.block_count(), report.blocks_run),
                blocks_run: report.blocks_run,
                footprints: Footprints(footprints.collect()),
                leading: Footprints::default(),
            })
        });
    counted.collect()
}

/// Copies a storage into the simulator; a phantom becomes zeros. Runs of zeros are never written,
/// so they take no memory.
fn mirror(memory: &mut Memory, name: &str, storage: &Storage) -> Result<u64> {
    let copy = memory.allocate_zeroed(name, padding(storage) + storage.bytes)?;
    let Some(device) = &storage.device else { return Ok(copy) };
    let mut piece = host_vec(PIECE.min(storage.bytes))?;
    let zeros = host_vec::<u8>(piece.len())?;
    for offset in (0..storage.bytes).step_by(PIECE) {
        let piece = &mut piece[..PIECE.min(storage.bytes - offset)];
        device.backend().read(storage.address, Runs::one(offset, piece.len()), piece)?;
        if !zeros.starts_with(piece) {
            memory.write(copy + (padding(storage) + offset) as u64, piece)?;
        }
    }
    Ok(copy)
}

fn scale(mut counters: Counters, blocks: u64, blocks_run: u64) -> Counters {
    for count in [
        &mut counters.warp_instructions,
        &mut counters.thread_instructions,
        &mut counters.global_load_bytes,
        &mut counters.global_load_sectors,
        &mut counters.global_store_bytes,
        &mut counters.global_store_sectors,
        &mut counters.shared_bank_conflicts,
        &mut counters.tensor_multiply_adds,
        &mut counters.byte_multiply_adds,
    ] {
        *count = (u128::from(*count) * u128::from(blocks) / u128::from(blocks_run.max(1))) as u64;
    }
    counters
}
