//! `mbarrier`, whose phase completes when all its expected arrivals and transaction bytes are in.

use super::cluster::Cluster;
use super::locate::{Addresses, Request, Target};
use super::stage::staged;
use super::warp::State;
use super::{Machine, Outcome, Turn};
use crate::check::order::{Knowledge, NodeId};
use crate::check::shadow::Kind;
use crate::code::{Arrive, Mbarrier, MbarrierAction, Pc, Reg, Scope, Window};
use crate::lanes::{self, Lanes, WARP};
use crate::types::truth;
use crate::{Fault, FaultKind, address};

const BYTES: u32 = 8;
/// The most arrivals or bytes that a phase can wait for.
const MAX_COUNT: i64 = (1 << 20) - 1;
/// What a valid object's bytes hold, so that one which has been overwritten shows.
const VALID: [u8; BYTES as usize] = *b"mbarrier";

/// The state of an `mbarrier`, which is kept beside shared memory and not in its eight bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct MbarrierState {
    completed: u32,
    expected: i64,
    pending: i64,
    /// The transaction count: the bytes expected, less those that have landed.
    bytes: i64,
    /// What arrivals have released so far, and what they had by the end of the last phase.
    arriving: NodeId,
    released: NodeId,
    /// Whether a thread that has arrived had passed `griddepcontrol.wait`.
    past_grid_wait: bool,
}

/// What one thread or copy does to an object.
#[derive(Clone, Copy, Default)]
pub(super) struct Signal {
    pub arrivals: i64,
    pub bytes: i64,
    pub publishes: NodeId,
}

/// An object's block, and its offset in that block's shared memory.
#[derive(Clone, Copy)]
pub(super) struct MbarrierId {
    rank: usize,
    offset: u32,
}

/// A wait that has just failed.
#[derive(Clone, Copy)]
pub(super) struct Poll {
    pc: Pc,
    lanes: Lanes,
    address: u32,
}

impl Turn<'_, '_> {
    /// Says whether the lanes go on. Those that find a phase unfinished let other warps run first.
    pub(super) fn mbarrier(&mut self, op: &Mbarrier, lanes: Lanes) -> Outcome<bool> {
        let addresses = self.addresses(op.address, lanes)?;
        let mut succeeded = true;
        for (_, group) in addresses.groups(lanes) {
            succeeded &= self.act_on_mbarrier(op, &addresses, group)?;
        }
        if !succeeded {
            self.warp.park(self.pc + 1, lanes, State::Polling);
        }
        Ok(succeeded)
    }

    /// All of `lanes` name the same object.
    fn act_on_mbarrier(&mut self, op: &Mbarrier, at: &Addresses, lanes: Lanes) -> Outcome<bool> {
        let window = op.address.window;
        match op.action {
            MbarrierAction::Init { count } => {
                let expected = self.counts(count, lanes)?[lanes::first(lanes)];
                if !(1..=MAX_COUNT).contains(&expected) {
                    let summary =
                        format!("an mbarrier expects 1 to {MAX_COUNT} arrivals, not {expected}");
                    return Err(self.misuse(summary, at, lanes));
                }
                let MbarrierId { rank, offset } = self.fill_mbarrier(window, at, lanes, VALID)?;
                let phases =
                    MbarrierState { expected, pending: expected, ..MbarrierState::default() };
                self.blocks[rank].mbarriers.insert(offset, phases);
            }
            MbarrierAction::Invalidate => _ = self.fill_mbarrier(window, at, lanes, [0; 8])?,
            MbarrierAction::ExpectBytes(bytes) | MbarrierAction::CompleteBytes(bytes) => {
                let bytes = self.counts(bytes, lanes)?;
                let object = self.touch_mbarrier(window, at, lanes)?;
                let completes = matches!(op.action, MbarrierAction::CompleteBytes(_));
                let publishes = if completes { self.published(op.relaxed, lanes) } else { 0 };
                for lane in lanes::each(lanes) {
                    let bytes = if completes { -bytes[lane] } else { bytes[lane] };
                    self.signal(object, Signal { arrivals: 0, bytes, publishes }, at, 1 << lane)?;
                }
            }
            MbarrierAction::Arrive(ref arrive) => self.arrive_at_mbarrier(op, arrive, at, lanes)?,
            MbarrierAction::ArriveAfterCopies { counts } => {
                let object = self.touch_mbarrier(window, at, lanes)?;
                let publishes = self.signal_copies(lanes);
                for lane in lanes::each(lanes) {
                    let signal = Signal { arrivals: counts.into(), bytes: 0, publishes };
                    self.signal(object, signal, at, 1 << lane)?;
                }
            }
            MbarrierAction::Test { phase, result } => {
                return self.test(op, phase, result, at, lanes);
            }
        }
        Ok(true)
    }

    fn counts(&mut self, reg: Reg, lanes: Lanes) -> Outcome<[i64; WARP]> {
        self.require_defined(reg, lanes, "an mbarrier's count")?;
        Ok(self.warp.registers.row(reg.low).map(i64::from))
    }

    fn arrive_at_mbarrier(
        &mut self,
        op: &Mbarrier,
        arrive: &Arrive,
        at: &Addresses,
        lanes: Lanes,
    ) -> Outcome {
        let (counts, bytes) =
            (self.counts(arrive.count, lanes)?, self.counts(arrive.bytes, lanes)?);
        let object = self.touch_mbarrier(op.address.window, at, lanes)?;
        let publishes = self.published(op.relaxed, lanes);
        for lane in lanes::each(lanes) {
            let phases = self.phases(object);
            let MbarrierState { completed, pending, .. } = *phases;
            phases.expected -= if arrive.drops { counts[lane] } else { 0 };
            let signal = Signal { arrivals: counts[lane], bytes: bytes[lane], publishes };
            self.signal(object, signal, at, 1 << lane)?;
            if !arrive.may_complete && self.phases(object).completed != completed {
                let summary = "an arrival that is marked `.noComplete` completes its phase";
                return Err(self.misuse(summary.into(), at, 1 << lane));
            }
            self.warp.registers.set(
                arrive.state,
                lane,
                address::join(completed, pending as u32),
                0,
            );
        }
        Ok(())
    }

    /// What an arrival of these lanes publishes.
    fn published(&mut self, relaxed: bool, lanes: Lanes) -> NodeId {
        if relaxed {
            let order = &mut self.machine.order;
            let pooled = self.warp.pool_knowledge(order, lanes, Knowledge::default());
            return pooled.released[Scope::Block as usize];
        }
        let async_thread = self.async_thread_of(lanes);
        self.issue_point(&async_thread)
    }

    fn test(
        &mut self,
        op: &Mbarrier,
        phase: Reg,
        result: Reg,
        at: &Addresses,
        lanes: Lanes,
    ) -> Outcome<bool> {
        self.require_defined(phase, lanes, "an mbarrier's phase")?;
        let object = self.find_mbarrier(op.address.window, at, lanes)?;
        if object.rank != self.warp.rank() {
            return Err(self.misuse(
                "a thread waits on another block's mbarrier".into(),
                at,
                lanes,
            ));
        }
        let MbarrierState { completed, released, past_grid_wait, .. } = *self.phases(object);
        let is_over = |phase: u32| (phase ^ completed) & 1 != 0;
        let over = lanes & lanes::matching(self.warp.registers.row(phase.low), is_over);
        let row = lanes::row_of(|lane| truth(lanes::has(over, lane)) as u32);
        self.warp.registers.write(result.low, &row, lanes);
        if over != 0 {
            self.touch_mbarrier(op.address.window, at, over)?;
            self.warp.past_grid_wait |= if past_grid_wait { over } else { 0 };
            self.warp.learn(&mut self.machine.order, over, released, op.relaxed);
        }
        let (pc, address) = (self.pc, at.low[lanes::first(lanes)]);
        self.warp.poll = (over != lanes).then_some(Poll { pc, lanes: lanes & !over, address });
        Ok(over == lanes)
    }

    pub(super) fn signal(
        &mut self,
        object: MbarrierId,
        Signal { arrivals, bytes, publishes }: Signal,
        at: &Addresses,
        lanes: Lanes,
    ) -> Outcome {
        let mut phases = *self.phases(object);
        if arrivals > phases.pending {
            let summary = format!(
                "an mbarrier gets more arrivals than the {} that its phase expects",
                phases.expected
            );
            return Err(self.misuse(summary, at, lanes));
        }
        phases.pending -= arrivals;
        phases.bytes += bytes;
        if phases.bytes.abs() > MAX_COUNT {
            let summary = format!("an mbarrier counts at most {MAX_COUNT} bytes at once");
            return Err(self.misuse(summary, at, lanes));
        }
        phases.arriving = self.machine.order.join(phases.arriving, publishes);
        phases.past_grid_wait |=
            self.warp.past_grid_wait & self.async_thread.map_or(lanes, |one| one.who.lanes) != 0;
        if (phases.pending, phases.bytes) == (0, 0) {
            phases.completed = phases.completed.wrapping_add(1);
            (phases.pending, phases.released) = (phases.expected, phases.arriving);
        }
        *self.phases(object) = phases;
        self.machine.note_change();
        Ok(())
    }

    fn phases(&mut self, MbarrierId { rank, offset }: MbarrierId) -> &mut MbarrierState {
        self.blocks[rank].mbarriers.entry(offset).or_default()
    }

    fn locate_mbarrier(
        &mut self,
        request: Request,
        at: &Addresses,
        lanes: Lanes,
    ) -> Outcome<MbarrierId> {
        let piece = self.locate(request, at, lanes)?;
        let Target::Shared(rank) = piece.target else {
            return Err(self.misuse("an mbarrier is not in shared memory".into(), at, lanes));
        };
        Ok(MbarrierId { rank, offset: piece.least })
    }

    /// The `mbarrier` at an address. It is a fault if that isn't initialised.
    fn find_mbarrier(
        &mut self,
        window: Window,
        at: &Addresses,
        lanes: Lanes,
    ) -> Outcome<MbarrierId> {
        let request = Request::of(Kind::StrongRead, window, BYTES);
        let object @ MbarrierId { rank, offset } = self.locate_mbarrier(request, at, lanes)?;
        let block = &self.blocks[rank];
        if block.mbarriers.contains_key(&offset)
            && block.shared.data[offset as usize..].starts_with(&VALID)
        {
            return Ok(object);
        }
        // If the `init` is yet to come, it will race with this.
        self.read(request, at, lanes)?;
        let summary = "an mbarrier is used before `mbarrier.init`, or after its bytes have been \
                       invalidated or overwritten";
        self.undefined_use(&[], lanes, summary, "uses it", Some(at.of(lanes::first(lanes))));
        Err(self.abandon())
    }

    /// Finds an `mbarrier`, and records the use, which must follow the `init` and precede the
    /// `inval`.
    pub(super) fn touch_mbarrier(
        &mut self,
        window: Window,
        at: &Addresses,
        lanes: Lanes,
    ) -> Outcome<MbarrierId> {
        let object = self.find_mbarrier(window, at, lanes)?;
        self.read(Request::of(Kind::StrongRead, window, BYTES), at, lanes)?;
        Ok(object)
    }

    fn fill_mbarrier(
        &mut self,
        window: Window,
        at: &Addresses,
        lanes: Lanes,
        bytes: [u8; BYTES as usize],
    ) -> Outcome<MbarrierId> {
        for (slot, &word) in staged(BYTES).zip(bytes.as_chunks().0) {
            self.warp.registers.write(slot.low, &[u32::from_le_bytes(word); WARP], lanes);
        }
        let request = Request::of(Kind::Write, window, BYTES);
        let object = self.locate_mbarrier(request, at, lanes)?;
        self.write(request, at, lanes).map(|()| object)
    }

    fn misuse(&mut self, summary: String, at: &Addresses, lanes: Lanes) -> super::Stop {
        let place = self.place(at.of(lanes::first(lanes)));
        self.fault(FaultKind::Barrier, summary, "uses it", lanes, place)
    }
}

impl Cluster {
    /// Describes the wait that is likeliest to be the cause, when every warp waits for ever.
    pub(super) fn endless_phase(&self, machine: &Machine<'_>) -> Option<Fault> {
        let polls = self.warps.iter().filter(|warp| warp.alive != 0).filter_map(|warp| {
            let poll = warp.poll?;
            let offset = address::packed_offset(poll.address);
            Some((warp, poll, *self.blocks[warp.rank()].mbarriers.get(&offset)?))
        });
        let (warp, poll, phases) = polls
            // Missing bytes are the likeliest cause, and then a phase at which only some have
            // arrived.
            .min_by_key(|(.., phases)| (phases.bytes == 0, phases.pending == phases.expected))?;
        let MbarrierState { completed, expected, pending, bytes, .. } = phases;
        let lacks = match (pending, bytes) {
            (0, 1..) => format!("lacks {bytes} of the bytes that it expects"),
            (0, _) => format!("has received {} more bytes than it expects", -bytes),
            (_, 0) => format!("lacks {pending} of its {expected} arrivals"),
            _ => format!(
                "lacks {pending} of its {expected} arrivals, and its count of bytes is {bytes}"
            ),
        };
        let summary = format!("phase {completed} of an mbarrier can never complete: it {lacks}");
        let thread = warp.id + lanes::first(poll.lanes) as u32;
        let accesses = vec![machine.job.access("waits", self.common.serial, thread, poll.pc)];
        Some(Fault::new(
            FaultKind::Barrier,
            summary,
            machine.job.shared_place(poll.address),
            accesses,
        ))
    }
}
