//! Decides whether the conflicts that a shadow finds are races, and reports those that are.

use std::cell::LazyCell;

use super::findings::{READ_AND_WRITE, TWO_WRITES};
use super::locate::{Addresses, Piece, Request, Target};
use super::{Outcome, Stop, Turn};
use crate::check::shadow::{Conflict, Kind, WarpAccess};
use crate::check::update::is_update;
use crate::check::{Epoch, FIRST_EVENT, IN_FLIGHT, Time, WARP_SHIFT};
use crate::code::{Kernel, MbarrierAction, Op, Reg, STAGE};
use crate::lanes;
use crate::{Fault, FaultKind};

pub(super) fn op_of(kernel: &Kernel, epoch: Epoch) -> &Op {
    &kernel.code[epoch.pc() as usize].op
}

/// What a report says that an instruction did to the memory.
pub(super) fn action(op: &Op, kind: Kind) -> &'static str {
    match (op, kind) {
        (Op::Atomic(_), _) => "updates it atomically",
        (Op::AsyncCopy(_) | Op::BulkCopy(_), Kind::Write | Kind::StrongWrite) => "copies to it",
        (Op::BulkCopy(_), Kind::Read) => "copies from it",
        (Op::Warpgroup(_), _) => "reads it with `wgmma`",
        (Op::Mbarrier(_), Kind::Write) => "initialises or invalidates the mbarrier",
        (Op::Mbarrier(_) | Op::BulkCopy(_), _) => "uses the mbarrier",
        (_, Kind::Write | Kind::StrongWrite) => "writes",
        _ => "reads",
    }
}

impl Turn<'_, '_> {
    /// Records an access in shadow memory, and reports any race that it is part of.
    #[inline]
    pub(super) fn check_races(
        &mut self,
        request: Request,
        addresses: &Addresses,
        piece: &Piece,
    ) -> Outcome {
        let async_thread = self.async_thread.as_ref();
        let who = async_thread
            .map_or_else(|| self.lane_group(piece.lanes), |async_thread| async_thread.who);
        let machine = &mut *self.machine;
        let alone =
            self.blocks.len() == 1 && !machine.job.kernel.is_asynchronous && async_thread.is_none();
        let mut deferred = None;
        let (shadow, horizon) = match piece.target {
            Target::Global(position) => (machine.global.regions[position].shadow.as_mut(), 1),
            // Only cooperative groups use this memory, and they rely on a shuffle to order their
            // lanes.
            Target::Shared(_) if machine.job.kernel.reserved_shared.contains(&piece.at(0)) => {
                return Ok(());
            }
            Target::Shared(rank) => {
                let block = &mut self.blocks[rank];
                let private = rank == self.warp.rank() && block.remote_accesses.is_empty();
                deferred = alone.then_some(&mut block.deferred);
                (
                    Some(&mut block.shadow),
                    if private { block.sync_time } else { self.cluster.start },
                )
            }
            Target::Local | Target::Param => return Ok(()),
        };
        let Some(shadow) = shadow else { return Ok(()) };
        let copies = request.kind == Kind::Write
            && matches!(machine.job.kernel.code[self.pc as usize].op, Op::AsyncCopy(_));
        let time = match request.kind {
            _ if copies => IN_FLIGHT,
            _ if let Some(async_thread) = async_thread => async_thread.time,
            Kind::Read | Kind::Write => machine.order.now(),
            // Each strong access gets its own time, which says who could have observed whom.
            Kind::StrongRead | Kind::StrongWrite => machine.order.tick(),
        };
        let (order, kind, pc) = (&machine.order, request.kind, self.pc);
        let access = WarpAccess {
            order,
            who,
            kind,
            time,
            pc,
            horizon,
            base: piece.base,
            offsets: &piece.offsets,
            len: request.len,
            issuer: async_thread.map(|async_thread| async_thread.thread()),
        };
        if deferred.is_some_and(|deferred| {
            deferred.defer(&access, &(piece.least..=piece.greatest), shadow)
        }) {
            return Ok(());
        }
        shadow.record(&access, piece.lanes, &mut machine.conflicts);
        machine.host_memory.charge(std::mem::take(&mut shadow.retention.grown))?;
        if machine.conflicts.is_empty() {
            return Ok(());
        }
        let has_forgotten = shadow.retention.has_forgotten && !machine.findings.has_race();
        self.judge_conflicts(kind, addresses, piece, time, has_forgotten)
    }

    /// Reports each of the machine's conflicts that is a race. `has_forgotten` says that the shadow
    /// has dropped accesses, so that a conflict found to be ordered may hide one that isn't.
    fn judge_conflicts(
        &mut self,
        kind: Kind,
        addresses: &Addresses,
        piece: &Piece,
        time: Time,
        has_forgotten: bool,
    ) -> Outcome {
        let mut conflicts = std::mem::take(&mut self.machine.conflicts);
        let (kernel, pc) = (self.machine.job.kernel, self.pc);
        let updates = LazyCell::new(|| is_update(kernel, pc));
        // A tile that one copy wrote gives a conflict for every cell, so the last event found to be
        // ordered is remembered.
        let mut awaited = None;
        for conflict in conflicts.drain(..) {
            let question = conflict.earlier.event().map(|event| (event, self.known(conflict.lane)));
            if question.is_some() && question == awaited {
                continue;
            }
            // Unordered stores of the same bytes are benign, unless they follow a read: that is a
            // lost update. Compilers reuse shared memory as scratch, and let every thread that
            // holds a value store it, so there a read counts only if it feeds the store.
            let follows_read = match piece.target {
                Target::Global(position) => {
                    let shadow = self.machine.global.regions[position].shadow.as_ref();
                    shadow.is_some_and(|shadow| shadow.was_read(conflict.offset))
                }
                _ => *updates,
            };
            let is_observed = |turn: &mut Self| {
                conflict.kind == Kind::StrongWrite && turn.has_observed(piece.target, &conflict)
            };
            if self.machine.order.precedes(conflict.earlier, self.known(conflict.lane)) {
                if has_forgotten && conflict.kind != Kind::Write && !is_observed(self) {
                    return Err(Stop::KeepAll {
                        shared: matches!(piece.target, Target::Shared(_)),
                    });
                }
                awaited = question;
            } else if (follows_read || !self.is_benign(kind, piece, &conflict, time))
                && !is_observed(self)
                && !self.ends_shared_use(&conflict)
            {
                let findings = &mut self.machine.findings;
                if !findings.wants_race(pc, conflict.earlier.pc()) {
                    if (conflict.earlier.thread() ^ self.warp.id) >> WARP_SHIFT != 0 {
                        findings.widen_race(pc, conflict.earlier.pc());
                    }
                    continue;
                }
                let address = addresses.of(conflict.lane)
                    + (conflict.offset - piece.at(conflict.lane)) as u64;
                self.report_race(kind, address, &conflict);
            }
        }
        self.machine.conflicts = conflicts;
        Ok(())
    }

    /// Whether this is an `mbarrier.inval` that follows some lane of the warp that last used the
    /// `mbarrier`. libcu++ lets one lane stand for its warp, with nothing to order the others.
    fn ends_shared_use(&mut self, conflict: &Conflict) -> bool {
        let (earlier, code) = (conflict.earlier, &self.machine.job.kernel.code);
        let (Op::Mbarrier(now), Op::Mbarrier(_)) =
            (&code[self.pc as usize].op, &code[earlier.pc() as usize].op)
        else {
            return false;
        };
        let (warp, known) =
            (earlier.thread() >> WARP_SHIFT << WARP_SHIFT, self.known(conflict.lane));
        let follows =
            |thread| self.machine.order.precedes(Epoch::new(earlier.time(), thread, 0), known);
        matches!(now.action, MbarrierAction::Invalidate)
            && (warp == self.warp.id || (warp..warp + lanes::WARP as u32).any(follows))
    }

    /// Whether both accesses store the same bytes.
    fn is_benign(&mut self, kind: Kind, piece: &Piece, conflict: &Conflict, time: Time) -> bool {
        let (earlier, kernel) = (conflict.earlier, self.machine.job.kernel);
        let updates =
            [&kernel.code[self.pc as usize].op, op_of(kernel, earlier)].iter().any(|op| match op {
                Op::BulkCopy(copy) => copy.reduction.is_some(),
                op => matches!(op, Op::Atomic(_)),
            });
        // A store must not touch a copy in flight, whatever it stores.
        kind.writes()
            && conflict.kind.writes()
            && !updates
            && (earlier.time() < FIRST_EVENT || time >= FIRST_EVENT)
            && self.stores_same_bytes(piece, conflict, time)
    }

    fn stores_same_bytes(&mut self, piece: &Piece, conflict: &Conflict, time: Time) -> bool {
        let (lane, other) = (conflict.lane, conflict.earlier.thread() as usize % lanes::WARP);
        // The bytes of an earlier lane of this same instruction are not in memory yet.
        let simultaneous = conflict.earlier
            == Epoch::new(time, self.warp.id + other as u32, self.pc)
            && other < lane
            && lanes::has(piece.lanes, other)
            && piece.offsets[other] == piece.offsets[lane];
        let (bytes, registers) = self.bytes(piece.target);
        let staged = |lane: usize, at: usize| {
            let (word, shift) = (Reg::word(STAGE + at as u32 / 4), at % 4 * 8);
            ((registers.unknown(word, lane) >> shift) as u8 == 0)
                .then(|| (registers.get(word, lane) >> shift) as u8)
        };
        (conflict.offset..conflict.offset + conflict.len as usize).all(|offset| {
            let at = offset - piece.at(lane);
            let stored = || (bytes.undefined_bytes(offset, 1) == 0).then(|| bytes.data[offset]);
            staged(lane, at) == if simultaneous { staged(other, at) } else { stored() }
        })
    }

    /// Whether the lane follows a strong read that came after a strong write, and so follows the
    /// write: the last block to count itself may reset the counter with a plain store.
    fn has_observed(&mut self, target: Target, conflict: &Conflict) -> bool {
        let own_lane = self.thread(conflict.lane) as usize % lanes::WARP;
        let (who, known) = (self.lane_group(1 << own_lane), self.known(conflict.lane));
        let machine = &mut *self.machine;
        let shadow = match target {
            Target::Global(position) => machine.global.regions[position].shadow.as_ref(),
            Target::Shared(rank) => Some(&self.blocks[rank].shadow),
            Target::Local | Target::Param => None,
        };
        let Some(shadow) = shadow else { return false };
        shadow.strong_accesses(conflict.offset).any(|read| {
            let observes = match op_of(machine.job.kernel, read) {
                Op::Atomic(atomic) => atomic.result.is_some(),
                op => matches!(op, Op::Load(_)),
            };
            observes
                && read >= conflict.earlier
                && (who.lanes_after(read, &machine.order) != 0
                    || machine.order.precedes(read, known))
        })
    }

    #[cold]
    fn report_race(&mut self, kind: Kind, address: u64, conflict: &Conflict) {
        let (job, earlier) = (self.machine.job, conflict.earlier);
        let summary = match earlier.time() {
            IN_FLIGHT => {
                "an access touches the destination of an asynchronous copy that has not been waited for"
            }
            FIRST_EVENT.. => "an access touches memory that a copy or a `wgmma` in flight is using",
            _ if kind.writes() && conflict.kind.writes() => TWO_WRITES,
            _ => READ_AND_WRITE,
        };
        let cluster = self.machine.order.cluster_of(earlier);
        let accesses = vec![
            self.access(
                action(&job.kernel.code[self.pc as usize].op, kind),
                1 << conflict.lane,
                self.pc,
            ),
            job.access(
                action(op_of(job.kernel, earlier), conflict.kind),
                cluster,
                earlier.thread(),
                earlier.pc(),
            ),
        ];
        let fault = Fault::new(FaultKind::Race, summary, self.place(address), accesses);
        let fault = fault.advising(self.remedy(kind, conflict));
        self.machine.add_race(self.pc, earlier.pc(), fault);
    }
}
