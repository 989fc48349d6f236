//! Runs a launch's clusters.

use super::cluster::{Cluster, Progress};
use super::global::{Global, Tracked};
use super::warp::Template;
use super::{Job, Machine, Outcome, Stop};
use crate::lanes::{Row, WARP};
use crate::launch::resident_blocks;
use crate::{Error, Memory, Report};

/// The host memory that the registers, stacks and shared memory of running clusters may take.
const RESIDENT_BYTES: usize = 2 << 30;
/// More clusters start after this many passes in any case: those that keep changing memory may
/// still be waiting for one that has not started.
const PASSES_BEFORE_ADMITTING: u32 = 64;
/// How many passes over the clusters must find all stuck. After one, the last could have woken the
/// first.
const STUCK_PASSES: u32 = 2;

pub(crate) fn run(job: Job<'_>, memory: &mut Memory) -> Result<Report, Error> {
    if cluster_bytes(&job) > RESIDENT_BYTES {
        return Err(Error::Launch(format!(
            "a block or cluster needs {} MiB for its registers and local memory, past the limit of {} MiB",
            cluster_bytes(&job) >> 20,
            RESIDENT_BYTES >> 20
        )));
    }
    let mut tracked = Tracked::These(Vec::new());
    let (mut keeps_all_shared, mut keeps_all_global) = (job.kernel.is_asynchronous, false);
    loop {
        let global = Global::new(memory, tracked.clone(), keeps_all_global);
        let mut machine = Machine::new(job, global, keeps_all_shared);
        let mut finished = 0;
        match run_clusters(&mut machine, &mut finished) {
            Err(Stop::Retry(allocation)) => {
                machine.global.undo_writes();
                tracked.add(allocation);
            }
            Err(Stop::KeepAll { shared }) => {
                machine.global.undo_writes();
                *if shared { &mut keeps_all_shared } else { &mut keeps_all_global } = true;
            }
            Err(Stop::OutOfHostMemory) => {
                let message = "the launch needs more memory than this process may have, for its \
                               threads and for the race check's record of their accesses";
                return Err(Error::Launch(message.into()));
            }
            Ok(()) | Err(Stop::Launch | Stop::Warp) => return Ok(report(machine, finished)),
        }
    }
}

fn report(mut machine: Machine<'_>, finished_clusters: u64) -> Report {
    let (mut counters, traffic) = (machine.counters, machine.global.traffic());
    for one in &traffic {
        counters.global_load_bytes += one.load_bytes;
        counters.global_load_sectors += one.load_sectors;
        counters.global_store_bytes += one.store_bytes;
        counters.global_store_sectors += one.store_sectors;
    }
    Report {
        suppressed: std::mem::take(&mut machine.findings.suppressed),
        faults: machine.findings.into_faults(),
        counters,
        traffic,
        printed: machine.printed,
        blocks_run: finished_clusters * u64::from(machine.job.geometry.cluster_blocks),
    }
}

/// Runs clusters in order. Only when all that have started are waiting do more start beside them.
fn run_clusters(machine: &mut Machine<'_>, finished: &mut u64) -> Outcome {
    let job = machine.job;
    let (template, capacity) = (Template::new(&job), capacity(&job));
    let (mut resident, mut spare) = (Vec::<Cluster>::new(), Vec::new());
    let (mut started, mut passes, mut stuck_passes) = (0, 0, 0);
    let mut admit = if job.launch.cooperative { u64::MAX } else { 1 };
    machine.renew_deadline();
    while *finished < job.geometry.clusters_run && !machine.findings.has_race() {
        let places = (capacity - resident.len()) as u64;
        for _ in 0..admit.min(places).min(job.geometry.clusters_run - started) {
            machine.host_memory.charge(if spare.is_empty() { cluster_bytes(&job) } else { 0 })?;
            let mut cluster =
                spare.pop().unwrap_or_else(|| Cluster::new(&job, machine.keeps_all_shared));
            cluster.start(machine, &template, started as u32);
            resident.push(cluster);
            started += 1;
        }
        let before = (machine.strong_writes, *finished);
        let mut is_stuck = resident.len() == capacity || started == job.geometry.clusters_run;
        let mut waiting = Vec::new();
        for mut cluster in resident {
            let progress = cluster.run(machine)?;
            is_stuck &= progress == Progress::Stuck;
            if progress != Progress::Finished {
                waiting.push(cluster);
                continue;
            }
            *finished += 1;
            machine.renew_deadline();
            spare.push(cluster);
        }
        resident = waiting;
        passes += 1;
        stuck_passes = if is_stuck { stuck_passes + 1 } else { 0 };
        if stuck_passes == STUCK_PASSES {
            let warps = resident
                .iter()
                .flat_map(|one| one.warps.iter().map(|warp| (one.common.serial, warp)));
            let fault = machine.endless_loops(warps);
            return Err(machine.fail(fault));
        }
        let stuck =
            before == (machine.strong_writes, *finished) || passes % PASSES_BEFORE_ADMITTING == 0;
        admit = (*finished - before.1).max(if stuck { resident.len() as u64 } else { 0 });
    }
    Ok(())
}

/// How many clusters can be under way at once: as many as on an H100, if the host has room.
fn capacity(job: &Job<'_>) -> usize {
    let on_device = resident_blocks(job.geometry.block_threads, 0);
    ((on_device / job.geometry.cluster_blocks) as usize).min(RESIDENT_BYTES / cluster_bytes(job))
}

/// The host memory that a cluster starts with.
fn cluster_bytes(job: &Job<'_>) -> usize {
    // Each slot has a second row for its undefined bits.
    let registers = job.kernel.slots.len() * 2 * size_of::<Row>();
    let warp = registers + job.kernel.stack_bytes as usize * WARP;
    let shared = (job.kernel.entry.static_shared_bytes + job.launch.shared_bytes) as usize;
    (warp * job.geometry.block_warps() as usize + shared) * job.geometry.cluster_blocks as usize
}
