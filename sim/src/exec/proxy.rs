//! Proxy fences. TMA and `wgmma` see an ordinary store only if such a fence comes between the two,
//! in any thread, and TMA sees a tensor map only after a release and then an acquire.

use super::async_thread::{AsyncThread, Proxy};
use super::locate::{Addresses, Piece, Request, Target};
use super::{Outcome, Turn};
use crate::check::order::{LaneGroup, NodeId, Order};
use crate::check::{Epoch, Time};
use crate::code::{Op, ProxyFence};
use crate::lanes::{self, Lanes};
use crate::{Fault, FaultKind};

/// The accesses that a proxy fence orders.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Covers {
    Shared,
    Global,
    MapWrites,
    MapAt(u64),
}

/// A fence that some lanes have executed.
pub(super) struct ExecutedFence {
    covers: Covers,
    time: Time,
    who: LaneGroup,
    known: NodeId,
}

/// The lanes of `who` that follow `earlier`.
fn followers(order: &mut Order, earlier: Epoch, who: LaneGroup, known: NodeId) -> Lanes {
    match who.lanes_after(earlier, order) {
        lanes if lanes == who.lanes || order.precedes(earlier, known) => who.lanes,
        lanes => lanes,
    }
}

/// Whether one of the fences follows `write` and precedes the async thread's work.
fn is_fenced(
    order: &mut Order,
    all: &[ExecutedFence],
    covers: Covers,
    write: Epoch,
    async_thread: &AsyncThread,
) -> bool {
    let clusters = [order.cluster_at(write.time()), async_thread.who.cluster];
    let later = &all[all.partition_point(|fence| fence.time <= write.time())..];
    later.iter().filter(|one| one.covers == covers && clusters.contains(&one.who.cluster)).any(
        |fence| {
            lanes::each(followers(order, write, fence.who, fence.known)).any(|lane| {
                let fence = Epoch::new(fence.time, fence.who.warp + lane as u32, 0);
                followers(order, fence, async_thread.who, async_thread.known) != 0
            })
        },
    )
}

impl Turn<'_, '_> {
    pub(super) fn proxy_fence(&mut self, fence: ProxyFence, lanes: Lanes) -> Outcome {
        match fence {
            ProxyFence::Async { shared, global } => {
                if shared {
                    self.note_fence(Covers::Shared, lanes)?;
                }
                if global {
                    self.note_fence(Covers::Global, lanes)?;
                }
                Ok(())
            }
            ProxyFence::ReleaseMap => self.note_fence(Covers::MapWrites, lanes),
            ProxyFence::AcquireMap(map) => {
                for (address, alike) in self.addresses(map, lanes)?.groups(lanes) {
                    self.note_fence(Covers::MapAt(address), alike)?;
                }
                Ok(())
            }
        }
    }

    fn note_fence(&mut self, covers: Covers, lanes: Lanes) -> Outcome {
        let known_by_lane = lanes::row_of(|lane| self.known(lane));
        for (known, alike) in lanes::group_by_value(known_by_lane, lanes) {
            let (who, time) = (self.lane_group(alike), self.machine.order.tick());
            self.machine.host_memory.charge(2 * size_of::<ExecutedFence>())?;
            self.machine.proxy_fences.push(ExecutedFence { covers, time, who, known });
        }
        Ok(())
    }

    /// Checks that a proxy fence has made each store that an async thread reads visible to it.
    pub(super) fn check_proxy(
        &mut self,
        async_thread: &AsyncThread,
        request: Request,
        addresses: &Addresses,
        piece: &Piece,
    ) {
        let machine = &mut *self.machine;
        let (shadow, space) = match piece.target {
            Target::Global(at) => (machine.global.regions[at].shadow.as_ref(), Covers::Global),
            Target::Shared(rank) => (Some(&self.blocks[rank].shadow), Covers::Shared),
            Target::Local | Target::Param => return,
        };
        let Some(shadow) = shadow.filter(|_| async_thread.proxy != Proxy::Generic) else { return };
        let (order, fences, code) =
            (&mut machine.order, &machine.proxy_fences, &machine.job.kernel.code);
        let mut missing = |write: Epoch| {
            let mut lacks = |covers| !is_fenced(order, fences, covers, write, async_thread);
            match async_thread.proxy {
                Proxy::TensorMap(_) if lacks(Covers::MapWrites) => {
                    Some("`fence.proxy.tensormap::generic.release` after the write")
                }
                Proxy::TensorMap(address) => lacks(Covers::MapAt(address)).then_some(
                    "`fence.proxy.tensormap::generic.acquire` of the map before the copy",
                ),
                // Triton and CUTLASS hand what `cp.async` has loaded to `wgmma` with no fence.
                _ if matches!(code[write.pc() as usize].op, Op::AsyncCopy(_)) => None,
                _ => lacks(space).then_some("`fence.proxy.async` between the two"),
            }
        };
        let mut previous = Epoch::default();
        let unfenced = lanes::each(piece.lanes).find_map(|lane| {
            let writes = shadow.last_stores(piece.at(lane), request.len);
            let mut news = writes.filter(|&write| std::mem::replace(&mut previous, write) != write);
            news.find_map(|write| Some((lane, write, missing(write)?)))
        });
        let Some((lane, write, fence)) = unfenced else { return };
        if self.machine.findings.wants_race(self.pc, write.pc()) {
            let cluster = self.machine.order.cluster_at(write.time());
            let accesses = vec![
                self.access("issues an asynchronous read", 1, self.pc),
                self.machine.job.access("writes", cluster, write.thread(), write.pc()),
            ];
            let summary = "no proxy fence makes a store visible to an asynchronous read";
            let fault =
                Fault::new(FaultKind::Race, summary, self.place(addresses.of(lane)), accesses);
            self.machine.add_race(self.pc, write.pc(), fault.advising(fence));
        }
    }
}
