//! The accesses of a bulk copy or a `wgmma`, which CUDA's memory model gives to an *async thread*.
//!
//! An async thread moves 32 chunks at a time through the stage, as a warp's lanes do, so it passes
//! the same checks. The bytes move at once, but each access is stamped with an *event*: a node of
//! the happens-before graph that only a wait acquires. So whatever touches those bytes without that
//! wait is a race.

use super::{Outcome, Turn};
use crate::check::order::{Knowledge, LaneGroup, NodeId};
use crate::check::{ThreadId, Time, time_of_event};
use crate::lanes::{self, Lanes};

#[derive(Clone, Copy)]
pub(super) struct AsyncThread {
    /// The threads that issued it.
    pub who: LaneGroup,
    /// What happens before it starts.
    pub known: NodeId,
    /// The time with which its accesses are stamped.
    pub time: Time,
    pub proxy: Proxy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Proxy {
    Generic,
    Async,
    /// The proxy through which TMA reads the tensor map at this address.
    TensorMap(u64),
}

impl AsyncThread {
    /// The same async thread in the async proxy, with its accesses complete at `event`.
    pub fn until(self, event: NodeId) -> Self {
        Self { time: time_of_event(event), proxy: Proxy::Async, ..self }
    }

    pub fn thread(&self) -> ThreadId {
        self.who.warp + lanes::first(self.who.lanes) as ThreadId
    }
}

impl Turn<'_, '_> {
    /// An async thread that `lanes` issue. It follows all that happens before any of them, and its
    /// accesses are attributed to the first.
    pub(super) fn async_thread_of(&mut self, lanes: Lanes) -> AsyncThread {
        let order = &mut self.machine.order;
        let known = self.warp.pool_knowledge(order, lanes, Knowledge::default()).known;
        let time = order.now();
        AsyncThread { who: self.lane_group(lanes), known, time, proxy: Proxy::Generic }
    }

    /// A node that follows all that an async thread's issuers have done and acquired.
    pub(super) fn issue_point(&mut self, async_thread: &AsyncThread) -> NodeId {
        self.machine.order.tick();
        self.machine.order.snapshot(async_thread.who, [async_thread.known, 0])
    }

    /// Makes `accesses` as an async thread, and not as the warp's lanes.
    pub(super) fn run_as<T>(
        &mut self,
        async_thread: AsyncThread,
        accesses: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<T> {
        self.async_thread = Some(async_thread);
        let outcome = accesses(self);
        self.async_thread = None;
        outcome
    }

    /// The thread to which a lane's access is attributed.
    pub(super) fn thread(&self, lane: usize) -> ThreadId {
        self.async_thread
            .map_or(self.warp.id + lane as ThreadId, |async_thread| async_thread.thread())
    }

    /// What happens before a lane's access.
    pub(super) fn known(&self, lane: usize) -> NodeId {
        self.async_thread
            .as_ref()
            .map_or_else(|| self.warp.knowledge(lane).known, |async_thread| async_thread.known)
    }
}
