//! A cluster and its blocks, and the round-robin scheduling of its warps. In a launch without
//! clusters, each block is a cluster of one.

use rustc_hash::FxHashMap;

use super::barrier::NamedBarrier;
use super::lifetime::RemoteAccess;
use super::mbarrier::MbarrierState;
use super::warp::{State, Template, Warp};
use super::warpgroup::Group;
use super::{Job, Machine, Outcome, Stop, Turn};
use crate::bytes::Bytes;
use crate::check::deferred::Deferred;
use crate::check::order::{Knowledge, LaneGroup};
use crate::check::shadow::Shadow;
use crate::check::{Epoch, ThreadId, Time};
use crate::code::{Op, Pc, Warpgroup};
use crate::lanes::{self, Lanes};
use crate::{Fault, FaultKind};

/// A cluster in which some warp has spun for this many rounds lets other clusters run.
const SPINNING_ROUNDS: u32 = 4;
/// After this many rounds in which every warp only polls and nothing changes, it is a deadlock.
const IDLE_ROUNDS: u32 = 1 << 14;
/// After this many rounds in which every warp is in a loop that changes nothing, it is a livelock.
const STUCK_ROUNDS: u32 = 1 << 10;

pub(super) struct Block {
    pub shared: Bytes,
    pub shadow: Shadow,
    pub deferred: Deferred,
    /// When all its threads last synchronised.
    pub sync_time: Time,
    pub barriers: [NamedBarrier; 16],
    /// A bit for each warp that has not exited.
    pub live_warps: u32,
    /// The latest access to its shared memory by each thread of the other blocks.
    pub remote_accesses: FxHashMap<ThreadId, RemoteAccess>,
    /// How many phases of the cluster's barrier its threads have waited for.
    pub phases_seen: u32,
    /// Its last thread's exit.
    pub exit: Option<Epoch>,
    /// Its initialised `mbarrier`s, by their offsets in shared memory.
    pub mbarriers: FxHashMap<u32, MbarrierState>,
    pub warpgroups: [Group; 8],
    /// What `setmaxnreg` has freed, in registers of a whole warp.
    pub spare_registers: u32,
    /// Each bulk copy or `wgmma` that has used its shared memory.
    pub async_accesses: Vec<RemoteAccess>,
    /// Whether a thread has read an atomic or `volatile` location, which may be a signal.
    pub has_polled: bool,
}

/// What all of a cluster's threads share.
#[derive(Default)]
pub(super) struct ClusterState {
    /// Its place in the order in which clusters start.
    pub serial: u32,
    pub start: Time,
    /// How many phases of its barrier are complete.
    pub phases: u32,
    /// What has been released in the current phase, and in the last complete one.
    pub arriving: Knowledge,
    pub released: Knowledge,
    /// Whether, by the last complete phase, a thread had passed `griddepcontrol.wait`.
    pub past_grid_wait: bool,
}

impl ClusterState {
    pub fn lane_group(&self, block: &Block, warp: &Warp, lanes: Lanes) -> LaneGroup {
        LaneGroup {
            cluster: self.serial,
            warp: warp.id,
            lanes,
            warp_sync_time: warp.sync_time,
            block_sync_time: block.sync_time,
        }
    }
}

pub(super) struct Cluster {
    pub common: ClusterState,
    pub blocks: Vec<Block>,
    /// Block by block.
    pub warps: Vec<Warp>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Progress {
    Finished,
    Waiting,
    /// Waiting, in loops that are known to change nothing.
    Stuck,
}

impl Cluster {
    pub fn new(job: &Job<'_>, keeps_all: bool) -> Self {
        let ranks = 0..job.geometry.cluster_blocks;
        let block = |_| Block {
            shared: Bytes::undefined(
                (job.kernel.shared[0].range.start + job.launch.shared_bytes) as usize,
            ),
            shadow: Shadow::new(keeps_all),
            deferred: Deferred::default(),
            sync_time: 0,
            barriers: Default::default(),
            live_warps: 0,
            remote_accesses: FxHashMap::default(),
            phases_seen: 0,
            exit: None,
            mbarriers: FxHashMap::default(),
            warpgroups: Default::default(),
            spare_registers: 0,
            async_accesses: Vec::new(),
            has_polled: false,
        };
        let warps =
            |rank| (0..job.geometry.block_warps()).map(move |index| Warp::new(job, rank, index));
        Self {
            common: ClusterState::default(),
            blocks: ranks.clone().map(block).collect(),
            warps: ranks.flat_map(warps).collect(),
        }
    }

    /// Resets it to run as the `serial`th cluster. A shadow can keep its records, which are all
    /// older than `start`, unless it may hold events.
    pub fn start(&mut self, machine: &mut Machine<'_>, template: &Template, serial: u32) {
        let (job, start) = (machine.job, machine.order.tick());
        self.common = ClusterState { serial, start, ..ClusterState::default() };
        let warps = self.warps.chunks_mut(job.geometry.block_warps() as usize);
        for (rank, (block, warps)) in (0..).zip(self.blocks.iter_mut().zip(warps)) {
            block.shared.mark(0..block.shared.len(), false);
            // Cooperative groups clear only the bits that they go on to use.
            block.shared.mark(job.kernel.reserved_shared.clone(), true);
            block.barriers = Default::default();
            block.remote_accesses.clear();
            (block.spare_registers, block.has_polled) = (0, false);
            if job.kernel.is_asynchronous {
                block.shadow = Shadow::new(true);
                (block.mbarriers, block.warpgroups, block.async_accesses) = Default::default();
            }
            block.deferred.restart(std::iter::empty());
            block.live_warps = u32::MAX >> (32 - warps.len());
            (block.sync_time, block.phases_seen, block.exit) = (start, 0, None);
            let position = job.geometry.block(serial, rank);
            for warp in warps {
                warp.issued = 0;
                warp.start(&job, template, position);
            }
        }
    }

    /// The warps of one block.
    pub fn warps_of(&self, rank: usize) -> std::ops::Range<usize> {
        let count = self.warps.len() / self.blocks.len();
        rank * count..(rank + 1) * count
    }

    /// Gives the warps turns until all have exited, or until they wait for another cluster.
    pub fn run(&mut self, machine: &mut Machine<'_>) -> Outcome<Progress> {
        machine.order.begin_turn(self.common.serial);
        let (mut spinning_rounds, mut idle_rounds, mut stuck_rounds) = (0, 0, 0);
        while spinning_rounds < SPINNING_ROUNDS {
            let (mut ran, mut spun, mut only_polled, effects) =
                (false, false, true, machine.effects);
            let mut is_stuck = machine.loop_detector.is_watching();
            for index in 0..self.warps.len() {
                self.warps[index].resume(State::Yielded, lanes::ALL, 0);
                self.warps[index].resume(State::Polling, lanes::ALL, 0);
                self.pass_cluster_barrier(machine, index);
                if self.warps[index].has(State::Ready) {
                    let before = machine.counters.warp_instructions;
                    self.turn(machine, index)?;
                    let has_moved = machine.counters.warp_instructions != before;
                    is_stuck &=
                        !has_moved || machine.loop_detector.is_repeating(&self.warps[index]);
                    ran = true;
                    spun |= self.warps[index].has(State::Yielded);
                    only_polled &= self.warps[index].has(State::Polling);
                }
            }
            if self.blocks.iter().all(|block| block.live_warps == 0) {
                return Ok(Progress::Finished);
            }
            let is_idle = only_polled && machine.effects == effects;
            idle_rounds = if is_idle { idle_rounds + 1 } else { 0 };
            if !self.complete_cluster_phase(machine) && !ran || idle_rounds == IDLE_ROUNDS {
                return Err(self.deadlock(machine));
            }
            stuck_rounds = if is_stuck { stuck_rounds + 1 } else { 0 };
            if stuck_rounds >= STUCK_ROUNDS && spinning_rounds == 0 {
                return Err(self.hang(machine));
            }
            spinning_rounds += u32::from(spun);
        }
        Ok(if stuck_rounds >= SPINNING_ROUNDS { Progress::Stuck } else { Progress::Waiting })
    }

    fn hang(&self, machine: &mut Machine<'_>) -> Stop {
        let warps = self.warps.iter().map(|warp| (self.common.serial, warp));
        let fault = self.endless_phase(machine).unwrap_or_else(|| machine.endless_loops(warps));
        machine.fail(fault)
    }

    fn turn(&mut self, machine: &mut Machine<'_>, index: usize) -> Outcome {
        let (warp, before) = (&mut self.warps[index], machine.counters.warp_instructions);
        let mut turn = Turn {
            machine,
            cluster: &mut self.common,
            blocks: &mut self.blocks,
            warp,
            pc: 0,
            async_thread: None,
        };
        let arrival = match turn.run().and_then(|()| turn.arrival()) {
            Err(Stop::Warp) => {
                turn.warp.alive = 0;
                turn.warp.paths.clear();
                None
            }
            other => other?,
        };
        let (pc, warp, counters) = (turn.pc, &mut self.warps[index], &mut machine.counters);
        warp.issued += counters.warp_instructions - before;
        counters.longest_warp_instructions = counters.longest_warp_instructions.max(warp.issued);
        let rank = warp.rank();
        if let Some(arrival) = arrival {
            self.arrive(machine, index, &arrival);
        } else if warp.alive == 0 {
            let block = &mut self.blocks[rank];
            block.live_warps &= !(1 << warp.index());
            if block.live_warps == 0 {
                let exit = Epoch::new(machine.order.now(), warp.id, pc);
                self.exit_block(machine, rank, exit);
            } else {
                (0..block.barriers.len())
                    .for_each(|id| self.release_if_complete(machine, rank, id));
            }
        }
        Ok(())
    }

    fn exit_block(&mut self, machine: &mut Machine<'_>, rank: usize, exit: Epoch) {
        for index in self.warps_of(rank) {
            let warp = &mut self.warps[index];
            warp.copies.land_all(warp.id, &mut self.blocks[rank].shadow, machine.order.now());
        }
        self.blocks[rank].exit = Some(exit);
        self.check_exit(machine, rank, exit);
    }

    /// Names a waiting thread for each of the first few instructions at which some wait.
    fn deadlock(&self, machine: &mut Machine<'_>) -> Stop {
        let mut waiters: Vec<_> = self
            .warps
            .iter()
            .flat_map(|warp| {
                warp.paths
                    .iter()
                    .map(move |path| (path.pc, warp.id + lanes::first(path.lanes) as u32))
            })
            .collect();
        waiters.sort_unstable();
        waiters.dedup_by_key(|waiter| waiter.0);
        let describe = |&(pc, thread)| machine.job.access("waits", self.common.serial, thread, pc);
        let accesses = waiters.iter().take(4).map(describe).collect();
        let wants_registers = |&(pc, _): &(Pc, ThreadId)| {
            matches!(
                machine.job.kernel.code[pc as usize].op,
                Op::Warpgroup(Warpgroup::SetRegisters { .. })
            )
        };
        let lacks_registers = waiters.iter().any(wants_registers);
        if let Some(fault) = self.endless_phase(machine).filter(|_| !lacks_registers) {
            return machine.fail(fault);
        }
        let summary = if lacks_registers {
            "deadlock, with `setmaxnreg.inc` waiting for registers that no warp of its block gives up"
        } else {
            "deadlock, with every live thread waiting for one that will never arrive"
        };
        machine.fail(Fault::new(FaultKind::Barrier, summary, None, accesses))
    }
}
