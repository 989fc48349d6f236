//! Atomic updates, fences, and the ordering that strong accesses carry between threads.

use super::locate::{Addresses, Piece, Request, Target};
use super::registers::Origin;
use super::stage::{bit_mask_of_bytes, byte_mask_of_bits};
use super::{Outcome, Stop, Turn, traffic};
use crate::address::{self, SHARED_WINDOW};
use crate::check::shadow::Kind;
use crate::code::{Atomic, Scope, Strong};
use crate::lanes::{self, Lanes};
use crate::types::{little_endian, truth};

/// A location through which threads release and acquire, at the scope of a block, a cluster or the
/// device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SyncLocation {
    address: u64,
    scope: Scope,
    cluster: u32,
    rank: u32,
}

impl Turn<'_, '_> {
    pub(super) fn atomic(&mut self, op: &Atomic, lanes: Lanes) -> Outcome {
        let request = Request::new(Kind::StrongWrite, op.address, op.ty.bytes());
        let addresses = self.addresses(op.address, lanes)?;
        let mut rest = lanes;
        while rest != 0 {
            let piece = self.locate(request, &addresses, rest)?;
            rest &= !piece.lanes;
            self.observe_update(request, &addresses, &piece)?;
            lanes::each(piece.lanes)
                .for_each(|lane| self.update(op, &piece, lane, addresses.of(lane)));
        }
        self.synchronize(op.strong, &addresses, lanes, lanes)
    }

    /// Counts and checks an access that both reads and writes.
    pub(super) fn observe_update(
        &mut self,
        request: Request,
        at: &Addresses,
        piece: &Piece,
    ) -> Outcome {
        self.survey_atomic(piece, request.len)?;
        self.observe(request, at, piece)?;
        if let Target::Global(position) = piece.target {
            let counted = &mut self.machine.global.regions[position].traffic;
            counted.load_bytes += u64::from(piece.lanes.count_ones() * request.len);
            counted.load_sectors += traffic::sectors(piece);
        }
        Ok(())
    }

    fn update(&mut self, op: &Atomic, piece: &Piece, lane: usize, address: u64) {
        let (offset, len, global) =
            (piece.at(lane), op.ty.bytes(), matches!(piece.target, Target::Global(_)));
        let origin = Origin { pc: self.pc, thread: self.warp.id + lane as u32, address };
        let (bytes, registers) = self.bytes(piece.target);
        let cell = &mut bytes.data[offset..][..len as usize];
        let old = little_endian(cell);
        let [a, b] = op.operands.map(|reg| registers.get(reg, lane) & op.ty.mask());
        let new = (op.update)([old, a, b, global.into()]) & op.ty.mask();
        cell.copy_from_slice(&new.to_le_bytes()[..len as usize]);

        let old_undefined = bytes.undefined_bytes(offset, len);
        let given = op.operands.iter().fold(0, |bits, &reg| bits | registers.unknown(reg, lane))
            & op.ty.mask();
        let new_undefined = match (op.overwrites, given != 0 || old_undefined != 0) {
            (true, _) => byte_mask_of_bits(given),
            (false, tainted) => truth(tainted),
        };
        bytes.set_undefined_bytes(offset, len, new_undefined);
        if new_undefined != 0 && global {
            let summary = if given == 0 {
                "an atomic updates unwritten memory"
            } else {
                "an undefined value is stored"
            };
            self.undefined_use(
                &op.operands,
                1 << lane,
                summary,
                "updates it atomically",
                Some(address),
            );
        }
        if let Some(result) = op.result {
            self.warp.registers.set(
                result,
                lane,
                op.ty.extend(old),
                bit_mask_of_bytes(old_undefined),
            );
            if old_undefined != 0 {
                self.warp.registers.set_origin(result, Some(origin));
            }
        }
        if new != old {
            self.machine.strong_writes += 1;
            self.machine.note_change();
        }
    }

    /// Acquires through the locations that `reading` lanes read, and releases through those that
    /// `writing` lanes write. A read-modify-write keeps what was released there before, as in a
    /// release sequence.
    pub(super) fn synchronize(
        &mut self,
        strong: Strong,
        addresses: &Addresses,
        reading: Lanes,
        writing: Lanes,
    ) -> Outcome {
        if reading != 0 {
            self.warp.spin.note_poll(addresses.of(lanes::first(reading)));
            self.blocks[self.warp.rank()].has_polled = true;
        }
        let scopes = &self.machine.job.kernel.scopes;
        if scopes.is_empty() {
            return Ok(());
        }
        self.machine
            .published
            .try_reserve(lanes::WARP * scopes.len())
            .map_err(|_| Stop::OutOfHostMemory)?;
        self.machine.order.tick();
        for lane in lanes::each(reading | writing) {
            let (mut knowledge, lane_group) =
                (self.warp.knowledge(lane), self.lane_group(1 << lane));
            for &scope in scopes.iter().filter(|&&scope| scope <= strong.scope) {
                let location = self.location(addresses.of(lane), scope);
                let (order, published) = (&mut self.machine.order, &mut self.machine.published);
                let seen = published.get(&location).copied().filter(|_| reading != 0).unwrap_or(0);
                if writing != 0 {
                    let released = knowledge.released[scope as usize];
                    let node = if strong.release {
                        order.snapshot(lane_group, [knowledge.known, seen])
                    } else {
                        order.join(seen, released)
                    };
                    if node != 0 || reading == 0 && published.contains_key(&location) {
                        published.insert(location, node);
                    }
                    if strong.release && strong.acquire {
                        knowledge.known = node;
                        continue;
                    }
                }
                let gains = if strong.acquire {
                    &mut knowledge.known
                } else {
                    &mut knowledge.observed[scope as usize]
                };
                *gains = order.join(*gains, seen);
            }
            self.warp.set_knowledge(1 << lane, knowledge);
        }
        Ok(())
    }

    fn location(&self, mut address: u64, scope: Scope) -> SyncLocation {
        let (serial, own) = (self.cluster.serial, self.warp.rank() as u32);
        let shared = (address >> 32) as u32 == SHARED_WINDOW;
        if shared {
            address =
                address::in_block(address as u32, address::rank_of(address as u32, own)).into();
        }
        let cluster = if shared || scope < Scope::Device { serial } else { 0 };
        SyncLocation { address, scope, cluster, rank: if scope == Scope::Block { own } else { 0 } }
    }

    pub(super) fn fence(&mut self, strong: Strong, lanes: Lanes) {
        self.machine.order.tick();
        self.warp.has_fenced |= strong.acquire;
        let levels = 0..=strong.scope as usize;
        for lane in lanes::each(lanes) {
            let (mut knowledge, lane_group) =
                (self.warp.knowledge(lane), self.lane_group(1 << lane));
            let order = &mut self.machine.order;
            if strong.acquire {
                let observed = knowledge.observed[levels.clone()].iter_mut().map(std::mem::take);
                knowledge.known =
                    observed.fold(knowledge.known, |known, seen| order.join(known, seen));
            }
            if strong.release {
                knowledge.released[levels.clone()]
                    .fill(order.snapshot(lane_group, [knowledge.known, 0]));
            }
            self.warp.set_knowledge(1 << lane, knowledge);
        }
    }
}
