//! Loads and stores, and the checks that every access passes.

use super::locate::{Addresses, Piece, Request, Target};
use super::registers::Origin;
use super::stage::{gather, scatter, staged};
use super::{Outcome, Turn, traffic};
use crate::FaultKind;
use crate::check::shadow::Kind;
use crate::code::Transfer;
use crate::lanes::{self, Lanes};
use crate::types::low_bits;

impl Turn<'_, '_> {
    pub(super) fn load(&mut self, op: &Transfer, lanes: Lanes) -> Outcome {
        let kind = if op.strong.is_some() { Kind::StrongRead } else { Kind::Read };
        let addresses = self.addresses(op.address, lanes)?;
        let request = Request { len: op.len, ..Request::new(kind, op.address, op.width()) };
        self.read(request, &addresses, lanes)?;
        if let Some(strong) = op.strong {
            self.synchronize(strong, &addresses, lanes, 0)?;
        }
        for (index, &value) in (0..).zip(&op.values) {
            self.warp.registers.unstage(value, op.element, index * op.element.bytes(), lanes);
        }
        Ok(())
    }

    pub(super) fn store(&mut self, op: &Transfer, lanes: Lanes) -> Outcome {
        let kind = if op.strong.is_some() { Kind::StrongWrite } else { Kind::Write };
        let addresses = self.addresses(op.address, lanes)?;
        for (index, &value) in (0..).zip(&op.values) {
            self.warp.registers.stage(value, op.element, index * op.element.bytes(), lanes);
        }
        self.write(Request::new(kind, op.address, op.width()), &addresses, lanes)?;
        if let Some(strong) = op.strong {
            self.machine.strong_writes += 1;
            self.synchronize(strong, &addresses, 0, lanes)?;
        }
        Ok(())
    }

    /// Fills the stage from memory, with every check.
    pub(super) fn read(
        &mut self,
        request: Request,
        addresses: &Addresses,
        mut lanes: Lanes,
    ) -> Outcome {
        while lanes != 0 {
            let piece = self.locate(request, addresses, lanes)?;
            lanes &= !piece.lanes;
            self.observe(request, addresses, &piece)?;
            let (bytes, registers) = self.bytes(piece.target);
            let undefined = gather(bytes, registers, &piece, request);
            if undefined != 0 {
                let lane = lanes::first(undefined);
                let origin =
                    Origin { pc: self.pc, thread: self.thread(lane), address: addresses.of(lane) };
                staged(request.width)
                    .for_each(|word| self.warp.registers.set_origin(word, Some(origin)));
            }
        }
        Ok(())
    }

    /// Empties the stage into memory, with every check.
    pub(super) fn write(
        &mut self,
        request: Request,
        addresses: &Addresses,
        mut lanes: Lanes,
    ) -> Outcome {
        let registers = &self.warp.registers;
        let mut undefined =
            staged(request.width).fold(0, |any, word| any | registers.undefined(word));
        for lane in lanes::each(if request.len < request.width { undefined } else { 0 }) {
            let undefined_bytes =
                registers.staged_undefined_bytes(lane, request.width) & low_bits(request.len);
            undefined &= !(Lanes::from(undefined_bytes == 0) << lane);
        }
        self.machine.effects += 1;
        while lanes != 0 {
            let piece = self.locate(request, addresses, lanes)?;
            lanes &= !piece.lanes;
            self.observe(request, addresses, &piece)?;
            let undefined = undefined & piece.lanes;
            if undefined != 0 && matches!(piece.target, Target::Global(_)) {
                let (words, target) = (
                    staged(request.width).collect::<Vec<_>>(),
                    addresses.of(lanes::first(undefined)),
                );
                self.undefined_use(
                    &words,
                    undefined,
                    "an undefined value is stored",
                    "stores it",
                    Some(target),
                );
            } else if undefined != 0 {
                self.undefined_copy(request.width, undefined);
            }
            if self.machine.loop_detector.is_watching() {
                self.watch_store(&piece, request.len);
            }
            let (bytes, registers) = self.bytes(piece.target);
            scatter(bytes, registers, &piece, request, undefined);
        }
        Ok(())
    }

    /// Counts an access that is in bounds, and checks it against those of other threads.
    #[inline]
    pub(super) fn observe(
        &mut self,
        request: Request,
        addresses: &Addresses,
        piece: &Piece,
    ) -> Outcome {
        match piece.target {
            Target::Local | Target::Param => return Ok(()),
            Target::Shared(rank) if self.async_thread.is_some() => {
                self.note_async_access(request, addresses, piece, rank)
            }
            Target::Shared(rank) => {
                self.machine.counters.shared_bank_conflicts +=
                    traffic::bank_conflicts(piece, request.width);
                if rank != self.warp.rank() {
                    self.note_peer_access(request, addresses, piece.lanes, rank);
                }
            }
            Target::Global(position) => {
                let early = match &self.async_thread {
                    None => piece.lanes & !self.warp.past_grid_wait,
                    Some(async_thread)
                        if async_thread.who.lanes & self.warp.past_grid_wait == 0 =>
                    {
                        piece.lanes
                    }
                    Some(_) => 0,
                };
                if early != 0 {
                    self.check_early(request, addresses, early)?;
                }
                self.survey(piece, request.len, request.kind.writes())?;
                let region = &mut self.machine.global.regions[position];
                let (bytes, sectors) =
                    (u64::from(piece.lanes.count_ones() * request.len), traffic::sectors(piece));
                if request.kind.writes() {
                    let offsets = lanes::each(piece.lanes).map(|lane| piece.at(lane));
                    region.prepare_write(offsets, &mut self.machine.host_memory)?;
                    region.traffic.store_bytes += bytes;
                    region.traffic.store_sectors += sectors;
                } else {
                    region.traffic.load_bytes += bytes;
                    region.traffic.load_sectors += sectors;
                }
            }
        }
        self.check_races(request, addresses, piece)?;
        if let Some(async_thread) =
            self.async_thread.as_ref().filter(|_| request.kind == Kind::Read).copied()
        {
            self.check_proxy(&async_thread, request, addresses, piece);
        }
        Ok(())
    }

    /// Before its wait, a dependent launch may read only its weights and the module's variables.
    fn check_early(&mut self, request: Request, addresses: &Addresses, lanes: Lanes) -> Outcome {
        let job = self.machine.job;
        let allowed = |address: u64| {
            let end = address + u64::from(request.len);
            job.launch.weights.iter().any(|range| range.start <= address && end <= range.end)
                || job.variables.binary_search(&(address >> 32 << 32)).is_ok()
        };
        let early =
            lanes::each(lanes).find(|&lane| request.kind.writes() || !allowed(addresses.of(lane)));
        let Some(lane) = early else { return Ok(()) };
        let summary =
            "a dependent launch touches its predecessor's data before `griddepcontrol.wait`".into();
        let place = self.place(addresses.of(lane));
        Err(self.fault(FaultKind::EarlyAccess, summary, request.action(), 1 << lane, place))
    }
}
