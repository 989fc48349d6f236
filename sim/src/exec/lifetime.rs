//! A block's shared memory exists only while the block runs. This checks that accesses from outside
//! the block, by its peers in a cluster or by a copy or a `wgmma` in flight, fall within that time.

use super::cluster::Cluster;
use super::locate::{Addresses, Piece, Request};
use super::race::{action, op_of};
use super::{Machine, Turn};
use crate::check::order::Knowledge;
use crate::check::{Epoch, FIRST_EVENT};
use crate::code::Op;
use crate::lanes::{self, ALL, Lanes};
use crate::{Fault, FaultKind};

const PEER_STARTS: &str =
    "a write to another block's shared memory may come before that block has started";
const ASYNC_OUTLIVES: &str = "a block may exit while a copy or a `wgmma` uses its shared memory";
const PEER_EXITS: &str =
    "nothing orders an access to another block's shared memory before that block's exit";

/// An access to a block's shared memory by another block, or by a copy or a `wgmma`.
#[derive(Clone, Copy)]
pub(super) struct RemoteAccess {
    epoch: Epoch,
    action: &'static str,
    address: u32,
    /// The first phase of the cluster's barrier that the access precedes.
    phase: u32,
}

impl Turn<'_, '_> {
    /// Notes that a copy or a `wgmma` uses a block's shared memory, and so must end before it
    /// exits.
    pub(super) fn note_async_access(
        &mut self,
        request: Request,
        at: &Addresses,
        piece: &Piece,
        rank: usize,
    ) {
        let Some(async_thread) =
            self.async_thread.filter(|async_thread| async_thread.time >= FIRST_EVENT)
        else {
            return;
        };
        let (epoch, block) =
            (Epoch::new(async_thread.time, async_thread.thread(), self.pc), &mut self.blocks[rank]);
        if block.async_accesses.last().is_some_and(|last| last.epoch == epoch) {
            return;
        }
        let action = action(op_of(self.machine.job.kernel, epoch), request.kind);
        let remote =
            RemoteAccess { epoch, action, address: at.low[lanes::first(piece.lanes)], phase: 0 };
        block.async_accesses.push(remote);
        if let Some(exit) = block.exit {
            self.machine.report_remote_access(self.cluster.serial, remote, Some(exit));
        }
    }

    /// Notes accesses to another block's shared memory, which exists only while that block runs.
    pub(super) fn note_peer_access(
        &mut self,
        request: Request,
        addresses: &Addresses,
        lanes: Lanes,
        rank: usize,
    ) {
        let (first, own) = (lanes::first(lanes), &self.blocks[self.warp.rank()]);
        let remote = |lane: usize| RemoteAccess {
            epoch: Epoch::new(self.machine.order.now(), self.warp.id + lane as u32, self.pc),
            action: request.action(),
            address: addresses.low[lane],
            phase: self.cluster.phases + (self.warp.cluster_arrived >> lane & 1),
        };
        let unannounced =
            own.phases_seen == 0 && self.warp.knowledge(first) == Knowledge::default();
        let (example, peer) = (remote(first), &mut self.blocks[rank]);
        peer.remote_accesses
            .extend(lanes::each(lanes).map(remote).map(|remote| (remote.epoch.thread(), remote)));
        if let Some(exit) = peer.exit {
            self.machine.report_remote_access(self.cluster.serial, example, Some(exit));
        } else if unannounced && request.kind.writes() {
            self.machine.report_remote_access(self.cluster.serial, example, None);
        }
    }
}

impl Machine<'_> {
    /// Reports an access that may come after a block's exit or, with no exit, before its start.
    fn report_remote_access(&mut self, cluster: u32, remote: RemoteAccess, exit: Option<Epoch>) {
        let pcs = (remote.epoch.pc(), exit.unwrap_or(remote.epoch).pc());
        // A block that exits early may do so because its warps have been abandoned.
        if !self.findings.wants_race(pcs.0, pcs.1) || self.findings.has_undefined() {
            return;
        }
        let (summary, remedy) = match (exit, op_of(self.job.kernel, remote.epoch)) {
            (None, _) => (PEER_STARTS, "`cluster.sync()` before the write"),
            (_, Op::Warpgroup(_)) => (ASYNC_OUTLIVES, "`wgmma.wait_group` before the exit"),
            (_, Op::BulkCopy(copy)) if copy.mbarrier.is_none() => (
                ASYNC_OUTLIVES,
                "`cp.async.bulk.commit_group` and `cp.async.bulk.wait_group.read` before the exit",
            ),
            (_, Op::BulkCopy(_)) => {
                (ASYNC_OUTLIVES, "a wait for the copy's mbarrier before the exit")
            }
            _ => (PEER_EXITS, "`cluster.sync()` before the exit"),
        };
        let parties = [Some((remote.action, remote.epoch)), exit.map(|exit| ("exits", exit))]
            .into_iter()
            .flatten();
        let accesses = parties
            .map(|(action, epoch)| self.job.access(action, cluster, epoch.thread(), epoch.pc()))
            .collect();
        let place = self.job.shared_place(remote.address);
        self.add_race(
            pcs.0,
            pcs.1,
            Fault::new(FaultKind::Race, summary, place, accesses).advising(remedy),
        );
    }
}

impl Cluster {
    /// Checks that every access from outside a block is ordered before its exit.
    pub(super) fn check_exit(&self, machine: &mut Machine<'_>, rank: usize, exit: Epoch) {
        let block = &self.blocks[rank];
        let mut late: Vec<_> = block
            .remote_accesses
            .values()
            .filter(|remote| remote.phase >= block.phases_seen)
            .collect();
        // Once there is a race, these would most likely be its consequences.
        late.extend(block.async_accesses.iter().filter(|_| !machine.findings.has_race()));
        if late.is_empty() {
            return;
        }
        late.sort_by_key(|remote| remote.epoch);
        let warps = self.warps[self.warps_of(rank)].iter();
        let pooled = warps.fold(Knowledge::default(), |sum, warp| {
            warp.pool_knowledge(&mut machine.order, ALL, sum)
        });
        for &remote in late {
            if !machine.order.precedes(remote.epoch, pooled.known) {
                machine.report_remote_access(self.common.serial, remote, Some(exit));
            }
        }
    }
}
