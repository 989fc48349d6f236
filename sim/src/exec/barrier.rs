//! The barriers of a block and of a cluster.

use super::cluster::Cluster;
use super::findings::DIVERGENT;
use super::warp::{Path, State};
use super::{Machine, Outcome, Turn};
use crate::check::order::{Knowledge, LaneGroup, Order};
use crate::code::{Barrier, Kernel, Op, Reduction};
use crate::lanes::{self, ALL, Lanes, WARP};
use crate::types::truth;
use crate::{Fault, FaultKind};

/// The state of one of a block's sixteen named barriers. It counts warps, as hardware does.
#[derive(Clone, Copy, Default)]
pub(super) struct NamedBarrier {
    /// `None` when it waits for every warp that has not exited.
    expected: Option<u32>,
    arrivals: u32,
    /// A bit for each warp that has arrived, and for each that waits.
    arrived: u32,
    waiting: u32,
    /// What the warps that arrived without waiting have released.
    knowledge: Knowledge,
    votes: Votes,
}

#[derive(Clone, Copy, Default)]
struct Votes {
    yes: u32,
    no: u32,
    undefined: bool,
}

/// A whole warp's arrival at a barrier.
pub(super) struct Arrival {
    id: usize,
    expected: Option<u32>,
    waits: bool,
}

fn barrier_at(kernel: &Kernel, path: Path) -> &Barrier {
    match &kernel.code[path.pc as usize].op {
        Op::Barrier(barrier) => barrier,
        _ => unreachable!("only a barrier parks lanes in its states"),
    }
}

/// `knowledge`, extended by what these lanes have done so far.
fn with_own_accesses(order: &mut Order, knowledge: Knowledge, lane_group: LaneGroup) -> Knowledge {
    order.tick();
    Knowledge { known: order.snapshot(lane_group, [knowledge.known, 0]), ..knowledge }
}

impl Turn<'_, '_> {
    /// The barrier at which all of the warp's live lanes now stand, if they do.
    pub(super) fn arrival(&mut self) -> Outcome<Option<Arrival>> {
        let paths = &self.warp.paths;
        if paths.is_empty() || paths.iter().any(|path| path.state != State::AtBarrier) {
            return Ok(None);
        }
        let (kernel, first) = (self.machine.job.kernel, paths[0]);
        let arrival = self.arrival_of(first)?;
        for index in 1..self.warp.paths.len() {
            let path = self.warp.paths[index];
            let aligned = barrier_at(kernel, first).aligned || barrier_at(kernel, path).aligned;
            if aligned || self.arrival_of(path)?.id != arrival.id {
                let accesses =
                    [first, path].map(|path| self.access("waits", path.lanes, path.pc)).into();
                let fault = Fault::new(FaultKind::Barrier, DIVERGENT, None, accesses);
                return Err(self.machine.fail(fault));
            }
        }
        Ok(Some(arrival))
    }

    fn arrival_of(&mut self, path: Path) -> Outcome<Arrival> {
        self.pc = path.pc;
        let barrier = barrier_at(self.machine.job.kernel, path);
        let mut read = |reg| {
            self.require_defined(reg, path.lanes, "a barrier")?;
            Ok(self.warp.registers.get(reg, lanes::first(path.lanes)) as u32)
        };
        let (id, threads) = (read(barrier.id)?, barrier.threads.map(read).transpose()?);
        let everyone = self.machine.job.geometry.block_warps();
        let expected =
            threads.map(|threads| threads / WARP as u32).filter(|&warps| warps != everyone);
        let problem = match self.blocks[self.warp.rank()].barriers.get(id as usize) {
            None => format!("there is no barrier {id}"),
            Some(_)
                if threads.is_some_and(|threads| {
                    threads == 0 || !threads.is_multiple_of(WARP as u32)
                }) =>
            {
                "a barrier's count of threads is not a positive multiple of 32".to_owned()
            }
            Some(named) if named.arrivals > 0 && named.expected != expected => {
                format!("warps disagree on how many threads barrier {id} waits for")
            }
            Some(_) => return Ok(Arrival { id: id as usize, expected, waits: barrier.waits }),
        };
        Err(self.fault(FaultKind::Barrier, problem, "arrives", path.lanes, None))
    }

    pub(super) fn cluster_arrive(&mut self, release: bool, lanes: Lanes) -> Outcome {
        let twice = lanes & (self.warp.cluster_arrived | self.warp.cluster_released);
        if twice != 0 {
            let summary = "a thread arrives at the cluster's barrier twice without waiting".into();
            return Err(self.fault(FaultKind::Barrier, summary, "arrives", twice, None));
        }
        self.warp.cluster_arrived |= lanes;
        let (lane_group, order) = (self.lane_group(lanes), &mut self.machine.order);
        let mut pooled = self.warp.pool_knowledge(order, lanes, Knowledge::default());
        pooled = if release {
            with_own_accesses(order, pooled, lane_group)
        } else {
            // A relaxed arrival publishes only what an earlier fence has released.
            let [_, cluster, device] = pooled.released;
            Knowledge { known: order.join(cluster, device), ..pooled }
        };
        self.cluster.arriving = order.merge(self.cluster.arriving, pooled);
        Ok(())
    }
}

impl Cluster {
    pub(super) fn arrive(&mut self, machine: &mut Machine<'_>, index: usize, arrival: &Arrival) {
        let warp = &mut self.warps[index];
        let lane_group = self.common.lane_group(&self.blocks[warp.rank()], warp, ALL);
        let named = &mut self.blocks[warp.rank()].barriers[arrival.id];
        named.expected = arrival.expected;
        named.arrivals += 1;
        named.arrived |= 1 << warp.index();
        for &path in &warp.paths {
            if let Some(reduction) = &barrier_at(machine.job.kernel, path).reduction {
                let yes =
                    lanes::matching(warp.registers.row(reduction.predicate.low), |predicate| {
                        predicate != 0
                    });
                named.votes.yes += (path.lanes & yes).count_ones();
                named.votes.no += (path.lanes & !yes).count_ones();
                named.votes.undefined |=
                    path.lanes & warp.registers.undefined(reduction.predicate) != 0;
            }
        }
        if arrival.waits {
            named.waiting |= 1 << warp.index();
            warp.paths.iter_mut().for_each(|path| path.state = State::Arrived);
        } else {
            let pooled = warp.pool_knowledge(&mut machine.order, ALL, named.knowledge);
            named.knowledge = with_own_accesses(&mut machine.order, pooled, lane_group);
            warp.resume(State::AtBarrier, ALL, 1);
        }
        let rank = warp.rank();
        self.release_if_complete(machine, rank, arrival.id);
    }

    /// Releases the warps that wait at a barrier, if all that it expects have arrived.
    pub(super) fn release_if_complete(
        &mut self,
        machine: &mut Machine<'_>,
        rank: usize,
        id: usize,
    ) {
        let warps = self.warps_of(rank);
        let (block, warps) = (&mut self.blocks[rank], &mut self.warps[warps]);
        let named = &block.barriers[id];
        let complete = named
            .expected
            .map_or(block.live_warps & !named.arrived == 0, |warps| named.arrivals >= warps);
        if named.arrivals == 0 || !complete {
            return;
        }
        let (named, order) = (std::mem::take(&mut block.barriers[id]), &mut machine.order);
        // A warp that has exited counts as having arrived at a barrier of the whole block.
        let stopped = named.waiting | if named.expected.is_none() { !block.live_warps } else { 0 };
        let is_whole_block = block.live_warps & !named.waiting == 0 && named.expected.is_none();
        let (mut knowledge, mut past_grid_wait) = (named.knowledge, 0);
        for warp in warps.iter().filter(|warp| lanes::has(stopped, warp.index())) {
            past_grid_wait |= warp.past_grid_wait;
            knowledge = warp.pool_knowledge(order, ALL, knowledge);
            if !is_whole_block {
                knowledge =
                    with_own_accesses(order, knowledge, self.common.lane_group(block, warp, ALL));
            }
        }
        if is_whole_block {
            block.sync_time = order.tick();
            block.deferred.restart(warps.iter().flat_map(|warp| warp.copies.spans()));
        }
        for warp in warps.iter_mut().filter(|warp| lanes::has(named.waiting, warp.index())) {
            warp.set_knowledge(ALL, knowledge);
            warp.past_grid_wait = if past_grid_wait == 0 { 0 } else { ALL };
            for &path in &warp.paths {
                let Some(reduction) = &barrier_at(machine.job.kernel, path).reduction else {
                    continue;
                };
                let value = match reduction.kind {
                    Reduction::And => truth(named.votes.no == 0),
                    Reduction::Or => truth(named.votes.yes != 0),
                    _ => named.votes.yes.into(),
                };
                for lane in lanes::each(path.lanes) {
                    warp.registers.set(reduction.result, lane, value, truth(named.votes.undefined));
                }
            }
            warp.resume(State::Arrived, ALL, 1);
        }
    }

    /// Completes a phase of the cluster's barrier, if every live thread has arrived.
    pub(super) fn complete_cluster_phase(&mut self, machine: &mut Machine<'_>) -> bool {
        let all_arrived = self.warps.iter().all(|warp| warp.alive & !warp.cluster_arrived == 0);
        if !all_arrived {
            return false;
        }
        let mut knowledge = std::mem::take(&mut self.common.arriving);
        let past_grid_wait = self.warps.iter().any(|warp| warp.past_grid_wait != 0);
        for warp in &mut self.warps {
            let exited = !warp.alive & !warp.cluster_arrived;
            if exited != 0 {
                knowledge = warp.pool_knowledge(&mut machine.order, exited, knowledge);
                let lane_group = self.common.lane_group(&self.blocks[warp.rank()], warp, exited);
                knowledge = with_own_accesses(&mut machine.order, knowledge, lane_group);
            }
            warp.cluster_released = std::mem::take(&mut warp.cluster_arrived);
        }
        self.common.released = knowledge;
        self.common.past_grid_wait = past_grid_wait;
        self.common.phases += 1;
        true
    }

    /// Lets a warp's lanes past `barrier.cluster.wait`, if the phase that they arrived in is over.
    pub(super) fn pass_cluster_barrier(&mut self, machine: &mut Machine<'_>, index: usize) {
        let warp = &mut self.warps[index];
        let passing = warp.paths_in(State::AtCluster).fold(0, |all, path| all | path.lanes)
            & warp.cluster_released;
        if passing == 0 {
            return;
        }
        for lane in lanes::each(passing) {
            let knowledge = machine.order.merge(warp.knowledge(lane), self.common.released);
            warp.set_knowledge(1 << lane, knowledge);
        }
        warp.past_grid_wait |= if self.common.past_grid_wait { passing } else { 0 };
        warp.cluster_released &= !passing;
        warp.resume(State::AtCluster, passing, 1);
        self.blocks[warp.rank()].phases_seen = self.common.phases;
    }
}
