//! Runs a launch's clusters.

use super::cluster::{Cluster, Progress};
use super::global::{Global, Tracked};
use super::warp::Template;
use super::{Job, Machine, Outcome, Stop};
use crate::bytes::Bytes;
use crate::check::order::Order;
use crate::lanes::{Row, WARP};
use crate::special::MULTIPROCESSORS;
use crate::{Memory, Report};

/// The host memory that the registers and stacks of waiting clusters may take.
const RESIDENT_BYTES: usize = 1 << 30;
/// Clusters that keep changing memory may still be waiting for one that has not started.
const PASSES_BEFORE_ADMITTING: u32 = 64;

pub(crate) fn run(job: Job<'_>, memory: &mut Memory) -> Report {
    let mut tracked = Tracked::These(Vec::new());
    loop {
        let mut machine = Machine {
            job,
            global: Global::new(memory, tracked.clone()),
            params: Bytes::defined(&job.launch.params),
            order: Order::new(),
            published: Default::default(),
            conflicts: Vec::new(),
            findings: Default::default(),
            counters: Default::default(),
            printed: String::new(),
            deadline: job.launch.step_limit,
            changes: 0,
        };
        let mut finished = 0;
        if let Err(Stop::Retry(allocation)) = run_clusters(&mut machine, &mut finished) {
            machine.global.undo_writes();
            tracked.add(allocation);
            continue;
        }
        let (mut counters, traffic) = (machine.counters, machine.global.traffic());
        for one in &traffic {
            counters.global_load_bytes += one.load_bytes;
            counters.global_load_sectors += one.load_sectors;
            counters.global_store_bytes += one.store_bytes;
            counters.global_store_sectors += one.store_sectors;
        }
        let blocks_run = finished * u64::from(job.geometry.cluster_blocks);
        return Report {
            faults: machine.findings.into_faults(),
            counters,
            traffic,
            printed: machine.printed,
            blocks_run,
        };
    }
}

/// Runs clusters in order. Only when all that have started are waiting do more start beside them.
fn run_clusters(machine: &mut Machine<'_>, finished: &mut u64) -> Outcome {
    let job = machine.job;
    let (template, capacity) = (Template::new(&job), capacity(&job));
    let (mut resident, mut spare) = (Vec::<Cluster>::new(), Vec::new());
    let (mut started, mut admit, mut passes) = (0, 1, 0);
    while *finished < job.geometry.clusters_run && !machine.findings.has_race() {
        let room = (capacity - resident.len()) as u64;
        for _ in 0..admit.min(room).min(job.geometry.clusters_run - started) {
            let mut cluster = spare.pop().unwrap_or_else(|| Cluster::new(&job));
            cluster.start(machine, &template, started as u32);
            resident.push(cluster);
            started += 1;
        }
        let before = (machine.changes, *finished);
        let mut waiting = Vec::new();
        for mut cluster in resident {
            if cluster.run(machine)? == Progress::Waiting {
                waiting.push(cluster);
                continue;
            }
            *finished += 1;
            machine.deadline =
                machine.counters.warp_instructions.saturating_add(job.launch.step_limit);
            spare.push(cluster);
        }
        resident = waiting;
        passes += 1;
        let stuck = before == (machine.changes, *finished) || passes % PASSES_BEFORE_ADMITTING == 0;
        admit = (*finished - before.1).max(if stuck { resident.len() as u64 } else { 0 });
    }
    Ok(())
}

/// How many clusters can be under way at once: as many as on an H100, if the host has room.
fn capacity(job: &Job<'_>) -> usize {
    let (warps, blocks) =
        (job.geometry.block_warps() as usize, job.geometry.cluster_blocks as usize);
    let on_device = MULTIPROCESSORS as usize * (64 / warps).min(32);
    let warp_bytes =
        job.kernel.slots.len() * size_of::<Row>() + job.kernel.stack_bytes as usize * WARP;
    (on_device.min(RESIDENT_BYTES / (warps * warp_bytes)) / blocks).max(2)
}
