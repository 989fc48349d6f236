//! Bulk copies, which move 16-byte chunks between global and shared memory, or between blocks.

use smallvec::SmallVec;

use super::async_thread::AsyncThread;
use super::locate::{Addresses, Request, Target};
use super::mbarrier::Signal;
use super::stage::staged;
use super::{Outcome, Turn};
use crate::address::{self, MAX_SHARED_BYTES, SHARED_WINDOW};
use crate::check::order::NodeId;
use crate::check::shadow::Kind;
use crate::code::{Address, BulkCopy, BulkReduction, Extent, Reg, STAGE, ScalarFn, Window};
use crate::lanes::{self, Lanes, Row, WARP};
use crate::types::{Type, little_endian, low_bits, truth};
use crate::{FaultKind, Space};

pub(super) const CHUNK: u32 = 16;
/// The most copies that a warp tracks separately. Only a loop that never waits has more.
const MAX_IN_FLIGHT: usize = 4096;

/// The generic addresses of one chunk.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub to: u64,
    pub from: u64,
    /// How many of its bytes lie inside the tensor.
    pub len: u32,
}

/// What one thread's copy does.
pub(super) struct Plan {
    pub moves: Vec<Move>,
    /// The word with which a load fills the part of a chunk that lies outside the tensor.
    pub fill: u32,
    /// A tensor's type of element.
    pub element: Option<Type>,
}

/// A copy that belongs to a bulk group.
struct Pending {
    lane: usize,
    /// How many groups its thread had committed before it.
    group: u32,
    read: NodeId,
    written: NodeId,
}

/// A warp's bulk groups.
#[derive(Default)]
pub(super) struct BulkGroups {
    in_flight: Vec<Pending>,
    committed: Row,
}

impl BulkGroups {
    pub fn commit(&mut self, lanes: Lanes) {
        lanes::each(lanes).for_each(|lane| self.committed[lane] += 1);
    }
}

/// Where a copy's bytes go.
struct Destination {
    /// The block that a multicast gives them to.
    rank: Option<u32>,
    written: NodeId,
}

impl Destination {
    fn address(&self, address: u64) -> u64 {
        let in_block = |rank| address::join(address::in_block(address as u32, rank), SHARED_WINDOW);
        self.rank.map_or(address, in_block)
    }
}

impl Turn<'_, '_> {
    pub(super) fn bulk_copy(&mut self, op: &BulkCopy, mut lanes: Lanes) -> Outcome {
        while lanes != 0 {
            let issuers = lanes & self.same_store(op, lanes::first(lanes));
            lanes &= !issuers;
            self.copy_for(op, issuers)?;
        }
        Ok(())
    }

    /// The lanes whose copy would only repeat this one's. CUTLASS has a whole warp issue a store.
    fn same_store(&self, op: &BulkCopy, lane: usize) -> Lanes {
        if op.mbarrier.is_some() || op.reduction.is_some() {
            return 1 << lane;
        }
        let extent = match &op.extent {
            Extent::Bytes(size) => std::slice::from_ref(size),
            Extent::Box(corner) => corner,
        };
        let registers = &self.warp.registers;
        let slots = extent.iter().chain([&op.to.base, &op.from.base]).flat_map(|reg| reg.slots());
        let rows =
            slots.map(|slot| *registers.row(slot)).chain([lanes::row_of(|at| self.known(at))]);
        rows.fold(lanes::ALL, |same, row| same & lanes::matching(&row, |value| value == row[lane]))
    }

    fn copy_for(&mut self, op: &BulkCopy, issuers: Lanes) -> Outcome {
        let lane = lanes::first(issuers);
        let (to, from) = (self.address_of(op.to, lane)?, self.address_of(op.from, lane)?);
        let plan = match &op.extent {
            &Extent::Bytes(size) => self.plan_bytes(to, from, size, lane)?,
            Extent::Box(corner) => self.plan_box(op.mbarrier.is_some(), to, from, corner, lane)?,
        };
        let reduction = op.reduction.as_ref().map(|one| self.reduction(one, &plan, lane));
        let reduction = reduction.transpose()?;
        let mbarrier = op.mbarrier.map(|at| self.address_of(at, lane)).transpose()?;
        let ranks: SmallVec<[_; 4]> = match op.multicast {
            Some(mask) => {
                self.require_defined(mask, 1 << lane, "a multicast's mask")?;
                let mask = self.warp.registers.get(mask, lane) as u16;
                lanes::each(mask.into()).map(|rank| Some(rank as u32)).collect()
            }
            None => [None].into_iter().collect(),
        };

        let async_thread = self.async_thread_of(issuers);
        let (started, serial) = (self.issue_point(&async_thread), self.cluster.serial);
        let order = &mut self.machine.order;
        let read = order.event(serial, started);
        let destination = |rank| Destination { rank, written: order.event(serial, read) };
        let destinations: SmallVec<[_; 4]> = ranks.into_iter().map(destination).collect();
        for moves in plan.moves.chunks(WARP) {
            self.run_as(async_thread.until(read), |turn| turn.read_chunks(op, moves, plan.fill))?;
            for destination in &destinations {
                self.run_as(async_thread.until(destination.written), |turn| {
                    turn.write_chunks(op, moves, destination, reduction)
                })?;
            }
        }
        for destination in &destinations {
            match mbarrier {
                Some(at) => self.complete_bytes(async_thread, at, destination, plan.moves.len())?,
                None => lanes::each(issuers)
                    .for_each(|lane| self.join_bulk_group(lane, read, destination.written)),
            }
        }
        Ok(())
    }

    pub(super) fn address_of(&mut self, address: Address, lane: usize) -> Outcome<u64> {
        Ok(self.addresses(address, 1 << lane)?.of(lane))
    }

    fn plan_bytes(&mut self, to: u64, from: u64, size: Reg, lane: usize) -> Outcome<Plan> {
        self.require_defined(size, 1 << lane, "a copy's size")?;
        let size = self.warp.registers.get(size, lane) as u32;
        if !size.is_multiple_of(CHUNK) {
            let summary = format!("a bulk copy's {size} bytes are not a multiple of {CHUNK}");
            return Err(self.fault(FaultKind::Misaligned, summary, "copies", 1 << lane, None));
        }
        // A longer copy overruns shared memory within these chunks, so the rest need no plan.
        let offsets = (0..size.min(MAX_SHARED_BYTES + CHUNK).into()).step_by(CHUNK as usize);
        let chunk = |at| Move { to: to.wrapping_add(at), from: from.wrapping_add(at), len: CHUNK };
        Ok(Plan { moves: offsets.map(chunk).collect(), fill: 0, element: None })
    }

    fn reduction<'r>(
        &mut self,
        BulkReduction(updates): &'r BulkReduction,
        plan: &Plan,
        lane: usize,
    ) -> Outcome<&'r (Type, ScalarFn)> {
        updates.iter().find(|(ty, _)| plan.element.is_none_or(|own| own == *ty)).ok_or_else(|| {
            let summary = "this reduction doesn't take the tensor map's type of element".into();
            self.fault(FaultKind::Trap, summary, "copies", 1 << lane, None)
        })
    }

    fn read_chunks(&mut self, op: &BulkCopy, moves: &[Move], fill: u32) -> Outcome {
        let (from, window) =
            (Addresses::from_fn(moves.len(), |at| moves[at].from), window(op.from));
        let loads = window == Window::Global;
        for (len, lanes) in by_length(moves, loads) {
            if len > 0 {
                self.read(Request { len, ..Request::of(Kind::Read, window, CHUNK) }, &from, lanes)?;
            }
            for (start, word) in (0..).step_by(4).zip(staged(CHUNK)).filter(|_| len < CHUNK) {
                let kept = low_bits(8 * len.saturating_sub(start)) as u32;
                let registers = &mut self.warp.registers;
                if kept == 0 {
                    registers.write(word.low, &[fill; WARP], lanes);
                } else {
                    let row = &mut registers.rows[word.low as usize];
                    lanes::each(lanes).for_each(|lane| row[lane] |= fill & !kept);
                }
            }
        }
        Ok(())
    }

    fn write_chunks(
        &mut self,
        op: &BulkCopy,
        moves: &[Move],
        destination: &Destination,
        reduction: Option<&(Type, ScalarFn)>,
    ) -> Outcome {
        let to = Addresses::from_fn(moves.len(), |at| destination.address(moves[at].to));
        let window = window(op.to);
        for (len, lanes) in by_length(moves, window == Window::Global).filter(|group| group.0 > 0) {
            let request = |kind| Request { len, ..Request::of(kind, window, CHUNK) };
            match reduction {
                None => self.write(request(Kind::Write), &to, lanes)?,
                Some(reduction) => {
                    self.reduce(request(Kind::StrongWrite), &to, lanes, reduction)?
                }
            }
        }
        Ok(())
    }

    /// Combines the stage with memory, element by element.
    fn reduce(
        &mut self,
        request: Request,
        to: &Addresses,
        mut lanes: Lanes,
        (ty, update): &(Type, ScalarFn),
    ) -> Outcome {
        let size = ty.bytes();
        self.machine.note_change();
        while lanes != 0 {
            let piece = self.locate(request, to, lanes)?;
            lanes &= !piece.lanes;
            self.observe_update(request, to, &piece)?;
            let (bytes, registers) = self.bytes(piece.target);
            let mut tainted = 0;
            for lane in lanes::each(piece.lanes) {
                for at in (0..request.len).step_by(size as usize) {
                    let (word, shift) = (Reg::at(STAGE + at / 4, ty.bits.max(32)), at % 4 * 8);
                    let [value, unknown] =
                        [registers.get(word, lane), registers.unknown(word, lane)]
                            .map(|bits| bits >> shift & ty.mask());
                    let offset = piece.at(lane) + at as usize;
                    let cell = &mut bytes.data[offset..][..size as usize];
                    let new = update([little_endian(cell), value, 0, 1]);
                    cell.copy_from_slice(&new.to_le_bytes()[..size as usize]);
                    let undefined = unknown != 0 || bytes.undefined_bytes(offset, size) != 0;
                    bytes.set_undefined_bytes(offset, size, truth(undefined));
                    tainted |= Lanes::from(undefined) << lane;
                }
            }
            if tainted != 0 && matches!(piece.target, Target::Global(_)) {
                let (words, target) =
                    (staged(CHUNK).collect::<Vec<_>>(), to.of(lanes::first(tainted)));
                let summary = "a bulk reduction has an undefined operand";
                self.undefined_use(&words, tainted, summary, "reduces it", Some(target));
            }
        }
        Ok(())
    }

    fn complete_bytes(
        &mut self,
        async_thread: AsyncThread,
        mbarrier: u64,
        destination: &Destination,
        chunks: usize,
    ) -> Outcome {
        let at = Addresses::from_fn(1, |_| destination.address(mbarrier));
        let (bytes, publishes) = (-(chunks as i64) * i64::from(CHUNK), destination.written);
        self.run_as(async_thread.until(publishes), |turn| {
            let object = turn.touch_mbarrier(Window::ClusterShared, &at, 1)?;
            turn.signal(object, Signal { arrivals: 0, bytes, publishes }, &at, 1)
        })
    }

    fn join_bulk_group(&mut self, lane: usize, read: NodeId, written: NodeId) {
        let BulkGroups { in_flight, committed } = &mut self.warp.bulk;
        if in_flight.len() == MAX_IN_FLIGHT {
            // The oldest copy is then complete only when its thread's next one is.
            let oldest = in_flight.remove(0);
            if let Some(next) = in_flight.iter_mut().find(|next| next.lane == oldest.lane) {
                next.read = self.machine.order.join(next.read, oldest.read);
                next.written = self.machine.order.join(next.written, oldest.written);
            }
        }
        in_flight.push(Pending { lane, group: committed[lane], read, written });
    }

    /// Completes each lane's committed groups, all but the newest `groups`.
    pub(super) fn bulk_wait(&mut self, groups: u32, only_reads: bool, lanes: Lanes) {
        let (mut in_flight, order) =
            (std::mem::take(&mut self.warp.bulk.in_flight), &mut self.machine.order);
        in_flight.retain_mut(|copy| {
            let age = self.warp.bulk.committed[copy.lane] - copy.group;
            if !lanes::has(lanes, copy.lane) || age <= groups {
                return true;
            }
            let event = if only_reads { std::mem::take(&mut copy.read) } else { copy.written };
            self.warp.learn(order, 1 << copy.lane, event, false);
            only_reads
        });
        self.warp.bulk.in_flight = in_flight;
    }
}

/// The window of one side of a copy. A generic address there is that of a tensor map.
fn window(address: Address) -> Window {
    if address.window.space() == Some(Space::Shared) { address.window } else { Window::Global }
}

/// Groups the moves, one to a lane, by length. Only the side that is `in_tensor` is cut short.
fn by_length(moves: &[Move], in_tensor: bool) -> impl Iterator<Item = (u32, Lanes)> {
    let length = |one: &Move| if in_tensor { one.len } else { CHUNK };
    let lengths = lanes::row_of(|lane| moves.get(lane).map_or(0, length));
    lanes::group_by_value(lengths, low_bits(moves.len() as u32) as Lanes)
}
