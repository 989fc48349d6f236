//! `cp.async`. The bytes move at once, and count as in flight until their thread waits for them,
//! or hands them to an `mbarrier`.

use std::collections::VecDeque;

use super::locate::Request;
use super::stage::staged;
use super::{Outcome, Turn};
use crate::check::deferred::Span;
use crate::check::order::NodeId;
use crate::check::shadow::{Kind, Shadow};
use crate::check::{Epoch, IN_FLIGHT, ThreadId, Time, time_of_event};
use crate::code::{AsyncCopy, Pc};
use crate::lanes::{self, Lanes, Row, WARP};
use crate::{FaultKind, address};

/// Enough to fill shared memory with four-byte copies, twice. Only a loop that never waits has more.
const MAX_IN_FLIGHT: usize = 4096;
/// How many hand-overs to an `mbarrier` are remembered. Each event follows the earlier ones, so
/// only a `wait_group` that leaves more groups than this pending could miss one that was dropped.
const MAX_SIGNALLED: usize = 64;

/// One `cp.async` instruction's copies, of which those of `lanes` are still in flight.
struct PendingCopy {
    pc: Pc,
    width: u32,
    lanes: Lanes,
    /// Shared addresses.
    destinations: Row,
    /// How many groups each lane had committed before it.
    groups: Row,
}

impl PendingCopy {
    fn land(&mut self, lanes: Lanes, warp: ThreadId, shadow: &mut Shadow, now: Time) {
        self.lanes &= !lanes;
        for lane in lanes::each(lanes) {
            let offset = address::packed_offset(self.destinations[lane]) as usize;
            shadow.land(
                offset,
                self.width,
                Epoch::new(IN_FLIGHT, warp + lane as u32, self.pc),
                now,
            );
        }
    }
}

/// Copies that `cp.async.mbarrier.arrive` has handed to an `mbarrier`.
struct Signalled {
    lanes: Lanes,
    /// How many groups each lane had committed before them.
    groups: Row,
    /// The event at which they land.
    event: NodeId,
}

/// A warp's copies in flight.
#[derive(Default)]
pub(super) struct Copies {
    in_flight: Vec<PendingCopy>,
    signalled: VecDeque<Signalled>,
    /// How many groups each lane has committed.
    committed: Row,
}

impl Copies {
    pub fn commit(&mut self, lanes: Lanes) {
        self.committed = lanes::row_of(|lane| self.committed[lane].wrapping_add(lanes >> lane & 1));
    }

    /// Where in shared memory they land.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.in_flight.iter().map(|copy| {
            let offsets =
                lanes::each(copy.lanes).map(|lane| address::packed_offset(copy.destinations[lane]));
            let (least, greatest) = offsets
                .fold((u32::MAX, 0), |(least, greatest), at| (at.min(least), at.max(greatest)));
            least..=greatest
        })
    }

    pub fn land_all(&mut self, warp: ThreadId, shadow: &mut Shadow, now: Time) {
        self.in_flight.drain(..).for_each(|mut copy| copy.land(copy.lanes, warp, shadow, now));
    }
}

impl Turn<'_, '_> {
    pub(super) fn async_copy(&mut self, op: &AsyncCopy, lanes: Lanes) -> Outcome {
        self.require_defined(op.source_bytes, lanes, "a copy's size")?;
        let sizes = *self.warp.registers.row(op.source_bytes.low);
        for (len, alike) in lanes::group_by_value(sizes, lanes) {
            if len > op.width {
                let summary = format!("a {}-byte copy has a source size of {len}", op.width);
                return Err(self.fault(FaultKind::OutOfBounds, summary, "copies", alike, None));
            } else if len == 0 {
                staged(op.width)
                    .for_each(|word| self.warp.registers.write(word.low, &[0; WARP], alike));
            } else {
                let sources = self.addresses(op.from, alike)?;
                self.read(
                    Request { len, ..Request::new(Kind::Read, op.from, op.width) },
                    &sources,
                    alike,
                )?;
            }
        }
        let destinations = self.addresses(op.to, lanes)?;
        self.write(Request::new(Kind::Write, op.to, op.width), &destinations, lanes)?;

        let (id, shadow) = (self.warp.id, &mut self.blocks[self.warp.rank()].shadow);
        let copies = &mut self.warp.copies;
        if copies.in_flight.len() == MAX_IN_FLIGHT {
            copies.land_all(id, shadow, self.machine.order.now());
        }
        let groups = copies.committed;
        copies.in_flight.push(PendingCopy {
            pc: self.pc,
            width: op.width,
            lanes,
            destinations: destinations.low,
            groups,
        });
        Ok(())
    }

    /// Gives an event at which the lanes' copies have all landed.
    pub(super) fn signal_copies(&mut self, lanes: Lanes) -> NodeId {
        let async_thread = self.async_thread_of(lanes);
        let (mut earlier, order) = (self.issue_point(&async_thread), &mut self.machine.order);
        let (id, shadow) = (self.warp.id, &mut self.blocks[self.warp.rank()].shadow);
        let Copies { in_flight, signalled, committed } = &mut self.warp.copies;
        if let Some(last) = signalled.iter().rfind(|last| last.lanes & lanes != 0) {
            earlier = order.join(earlier, last.event);
        }
        let (event, mut groups) = (order.event(self.cluster.serial, earlier), *committed);
        in_flight.retain_mut(|copy| {
            lanes::blend(&mut groups, &copy.groups, copy.lanes);
            copy.land(copy.lanes & lanes, id, shadow, time_of_event(event));
            copy.lanes != 0
        });
        signalled.drain(..signalled.len().saturating_sub(MAX_SIGNALLED));
        signalled.push_back(Signalled { lanes, groups, event });
        event
    }

    /// Lands each lane's committed groups, all but the newest `pending`.
    pub(super) fn async_wait(&mut self, pending: u32, lanes: Lanes) {
        let (id, shadow, now) =
            (self.warp.id, &mut self.blocks[self.warp.rank()].shadow, self.machine.order.now());
        let committed = self.warp.copies.committed;
        let covered = |groups: &Row| {
            let ages = lanes::row_of(|lane| committed[lane].wrapping_sub(groups[lane]));
            lanes & lanes::matching(&ages, |age| age > pending)
        };
        self.warp.copies.in_flight.retain_mut(|copy| {
            copy.land(copy.lanes & covered(&copy.groups), id, shadow, now);
            copy.lanes != 0
        });
        let mut signalled = std::mem::take(&mut self.warp.copies.signalled);
        signalled.retain_mut(|copies| {
            let landed = copies.lanes & covered(&copies.groups);
            self.warp.learn(&mut self.machine.order, landed, copies.event, false);
            copies.lanes &= !landed;
            copies.lanes != 0
        });
        self.warp.copies.signalled = signalled;
    }
}
