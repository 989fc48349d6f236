//! The race detector. [`shadow`] finds the accesses that conflict, and [`order`] says which of
//! those are ordered by happens-before.

pub(crate) mod deferred;
pub(crate) mod order;
pub(crate) mod shadow;
pub(crate) mod update;

use self::order::NodeId;
use crate::code::{PC_BITS, Pc};

/// A logical clock for the whole launch. It ticks when threads synchronise, and starts at 1.
pub(crate) type Time = u32;

/// The time of a `cp.async` write that its thread has not waited for: nothing is ordered after it.
pub(crate) const IN_FLIGHT: Time = Time::MAX;

/// Times from here on don't come from the clock. Each is the *event* at which an asynchronous copy
/// or a `wgmma` completes: `FIRST_EVENT` plus that event's node in the happens-before graph.
pub(crate) const FIRST_EVENT: Time = 4_100_000_000;

pub(crate) fn time_of_event(event: NodeId) -> Time {
    FIRST_EVENT + event
}

/// A thread within its cluster: 4 bits of block rank, 5 of warp and 5 of lane.
pub(crate) type ThreadId = u32;

pub(crate) const BLOCK_SHIFT: u32 = 10;
pub(crate) const WARP_SHIFT: u32 = 5;

/// An access as shadow memory records it: its time, its thread and its instruction. Epochs sort by
/// time, and the default one means no access.
///
/// The cluster isn't stored: only one runs at a time, so the time tells which it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(u64);

impl Epoch {
    #[inline(always)]
    pub fn new(time: Time, thread: ThreadId, pc: Pc) -> Self {
        Self(u64::from(time) << 32 | u64::from(thread << PC_BITS | pc))
    }

    #[inline(always)]
    pub fn time(self) -> Time {
        (self.0 >> 32) as Time
    }

    #[inline(always)]
    pub fn thread(self) -> ThreadId {
        self.0 as u32 >> PC_BITS
    }

    /// The node at which an asynchronous access is complete.
    #[inline(always)]
    pub fn event(self) -> Option<NodeId> {
        self.time().checked_sub(FIRST_EVENT).filter(|_| self.time() != IN_FLIGHT)
    }

    pub fn pc(self) -> Pc {
        self.0 as u32 % (1 << PC_BITS)
    }
}
