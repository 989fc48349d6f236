//! Loads and stores. Values pass through the stage: slots that hold each lane's bytes in order.

use super::locate::{Addresses, Piece, Request, Target};
use super::registers::{Origin, Registers};
use super::{Outcome, Turn, traffic};
use crate::FaultKind;
use crate::bytes::Bytes;
use crate::check::shadow::Kind;
use crate::code::{Reg, STAGE, STAGE_WORDS, Transfer};
use crate::lanes::{self, ALL, Lanes, Row};
use crate::types::{Type, low_bits};

impl Turn<'_, '_> {
    pub(super) fn load(&mut self, op: &Transfer, lanes: Lanes) -> Outcome {
        let kind = if op.strong.is_some() { Kind::StrongRead } else { Kind::Read };
        let addresses = self.addresses(op.address, lanes)?;
        let request = Request { len: op.len, ..Request::new(kind, op.address, op.width()) };
        self.read(request, &addresses, lanes)?;
        if let Some(strong) = op.strong {
            self.synchronize(strong, &addresses, lanes, 0);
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
            self.machine.changes += 1;
            self.synchronize(strong, &addresses, 0, lanes);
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
                let origin = Origin {
                    pc: self.pc,
                    thread: self.warp.id + lane as u32,
                    address: addresses.of(lane),
                };
                staged(request.width)
                    .for_each(|word| self.warp.registers.blame(word, Some(origin)));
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
        let undefined =
            staged(request.width).fold(0, |any, word| any | self.warp.registers.undefined(word));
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
            }
            let (bytes, registers) = self.bytes(piece.target);
            scatter(bytes, registers, &piece, request.width, undefined);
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
            Target::Shared(rank) => {
                self.machine.counters.shared_bank_conflicts +=
                    traffic::bank_conflicts(piece, request.width);
                if rank != self.warp.rank() {
                    self.visit_peer(request, addresses, piece.lanes, rank);
                }
            }
            Target::Global(position) => {
                if piece.lanes & !self.warp.waited != 0 {
                    self.check_early(request, addresses, piece.lanes & !self.warp.waited)?;
                }
                let region = &mut self.machine.global.regions[position];
                let (bytes, sectors) =
                    (u64::from(piece.lanes.count_ones() * request.len), traffic::sectors(piece));
                if request.kind.writes() {
                    region.prepare_write(lanes::each(piece.lanes).map(|lane| piece.at(lane)))?;
                    region.traffic.store_bytes += bytes;
                    region.traffic.store_sectors += sectors;
                } else {
                    region.traffic.load_bytes += bytes;
                    region.traffic.load_sectors += sectors;
                }
            }
        }
        self.check_races(request, addresses, piece);
        Ok(())
    }

    /// Before its wait, a dependent launch may read only its weights and the module's variables.
    fn check_early(&mut self, request: Request, addresses: &Addresses, lanes: Lanes) -> Outcome {
        let job = self.machine.job;
        let allowed = |address: u64| {
            let end = address + u64::from(request.len);
            job.launch.weights.iter().any(|range| range.start <= address && end <= range.end)
                || job.variables.contains(&(address >> 32 << 32))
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

/// The stage's words that an access of `width` bytes uses.
pub(super) fn staged(width: u32) -> impl Iterator<Item = Reg> {
    (STAGE..STAGE + width.div_ceil(4)).map(Reg::word)
}

/// Calls a function that is generic over a width in bytes.
macro_rules! by_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            4 => $function::<4>($($argument),*),
            8 => $function::<8>($($argument),*),
            16 => $function::<16>($($argument),*),
            _ => $function::<32>($($argument),*),
        }
    };
}

type Stage = [Row; STAGE_WORDS as usize];

fn stage_of(registers: &mut Registers) -> &mut Stage {
    registers.rows[STAGE as usize..].first_chunk_mut().expect("every register file has a stage")
}

fn gather_exactly<const WIDTH: usize>(data: &[u8], stage: &mut Stage, piece: &Piece) {
    let (elements, _) = data[piece.base..].as_chunks::<WIDTH>();
    for lane in lanes::each(piece.lanes) {
        let element = &elements[piece.offsets[lane] as usize / WIDTH];
        for index in 0..WIDTH.div_ceil(4) {
            let mut word = [0; 4];
            word[..WIDTH.min(4)].copy_from_slice(&element[4 * index..][..WIDTH.min(4)]);
            stage[index][lane] = u32::from_le_bytes(word);
        }
    }
}

fn scatter_exactly<const WIDTH: usize>(data: &mut [u8], stage: &Stage, piece: &Piece) {
    let (elements, _) = data[piece.base..].as_chunks_mut::<WIDTH>();
    for lane in lanes::each(piece.lanes) {
        let element = &mut elements[piece.offsets[lane] as usize / WIDTH];
        for index in 0..WIDTH.div_ceil(4) {
            let word = stage[index][lane].to_le_bytes();
            element[4 * index..][..WIDTH.min(4)].copy_from_slice(&word[..WIDTH.min(4)]);
        }
    }
}

/// Copies a piece to the stage, padded with zeros. Gives the lanes that read undefined bytes.
fn gather(bytes: &Bytes, registers: &mut Registers, piece: &Piece, request: Request) -> Lanes {
    let stage = stage_of(registers);
    if request.len == request.width {
        by_width!(request.width, gather_exactly(&bytes.data, stage, piece));
    } else {
        for lane in lanes::each(piece.lanes) {
            let (mut padded, len) = ([0; 4 * STAGE_WORDS as usize], request.len as usize);
            padded[..len].copy_from_slice(&bytes.data[piece.at(lane)..][..len]);
            stage
                .iter_mut()
                .zip(padded.as_chunks().0)
                .for_each(|(row, &word)| row[lane] = u32::from_le_bytes(word));
        }
    }
    staged(request.width).for_each(|word| registers.define(word.low, piece.lanes));
    let mut undefined = 0;
    for lane in lanes::each(if bytes.all_defined() { 0 } else { piece.lanes }) {
        let holes = bytes.holes(piece.at(lane), request.len);
        if holes != 0 {
            undefined |= 1 << lane;
            for (index, word) in staged(request.width).enumerate() {
                registers.set_unknown(word.low, lane, bits_of_holes(holes >> (4 * index)) as u32);
            }
        }
    }
    undefined
}

fn scatter(
    bytes: &mut Bytes,
    registers: &mut Registers,
    piece: &Piece,
    width: u32,
    undefined: Lanes,
) {
    by_width!(width, scatter_exactly(&mut bytes.data, stage_of(registers), piece));
    for lane in lanes::each(if bytes.all_defined() { undefined } else { piece.lanes }) {
        let holes =
            if lanes::has(undefined, lane) { registers.staged_holes(lane, width) } else { 0 };
        bytes.set_holes(piece.at(lane), width, holes);
    }
}

/// From a bit for each of eight undefined bytes to their bits.
pub(super) fn bits_of_holes(holes: u64) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|byte| if holes >> byte & 1 == 0 { 0 } else { 0xff }))
}

/// From undefined bits to a bit for each byte that has one.
pub(super) fn holes_of_bits(unknown: u64) -> u64 {
    unknown.to_le_bytes().iter().rev().fold(0, |holes, &byte| holes << 1 | u64::from(byte != 0))
}

impl Registers {
    /// A bit for each of a lane's staged bytes that is undefined.
    pub(super) fn staged_holes(&self, lane: usize, width: u32) -> u64 {
        let words = staged(width)
            .enumerate()
            .map(|(index, word)| holes_of_bits(self.unknown(word, lane)) << (4 * index));
        words.fold(0, |all, holes| all | holes)
    }

    /// Moves the element at byte `offset` of the stage to a register, extending it to fit.
    #[inline]
    fn unstage(&mut self, to: Reg, element: Type, offset: u32, lanes: Lanes) {
        let (from, shift) = (Reg::at(STAGE + offset / 4, element.bits.max(32)), offset % 4 * 8);
        if to.bits == from.bits && element.bits >= 32 {
            (0..to.bits / 32).for_each(|word| self.copy(to.low + word, from.low + word, lanes));
        } else if to.bits <= 32 && self.undefined(from) & lanes == 0 {
            let (words, spare) = (self.row(from.low), 32 - element.bits);
            let keep = low_bits(if element.is_signed() { to.bits } else { element.bits }) as u32;
            let row = lanes::row_of(|lane| {
                ((words[lane] << (spare - shift)) as i32 >> spare) as u32 & keep
            });
            self.write(to.low, &row, lanes);
        } else {
            for lane in lanes::each(lanes) {
                let [value, unknown] = [self.get(from, lane), self.unknown(from, lane)]
                    .map(|bits| element.extend(bits >> shift));
                self.set(to, lane, value, unknown);
            }
            self.blame(to, self.origin(&[from], lanes));
        }
    }

    /// Moves a register's low bits to byte `offset` of the stage. Elements come in order.
    #[inline]
    fn stage(&mut self, from: Reg, element: Type, offset: u32, lanes: Lanes) {
        let (to, shift) = (Reg::word(STAGE + offset / 4), offset % 4 * 8);
        if element.bits >= 32 {
            let words = [from.low, from.high].into_iter().take(element.bits as usize / 32);
            return (to.low..).zip(words).for_each(|(to, from)| self.copy(to, from, lanes));
        }
        let (mask, earlier) = (element.mask() as u32, low_bits(shift) as u32);
        let merge = |old: &Row, new: &Row| {
            lanes::row_of(|lane| old[lane] & earlier | (new[lane] & mask) << shift)
        };
        let spoiled =
            lanes & (self.undefined(from) | if shift == 0 { 0 } else { self.undefined(to) });
        let unknown =
            (spoiled != 0).then(|| merge(&self.unknown_row(to.low), &self.unknown_row(from.low)));
        let origin = unknown.and_then(|_| self.origin(&[from, to], spoiled));
        self.write(to.low, &merge(self.row(to.low), self.row(from.low)), ALL);
        if let Some(unknown) = unknown {
            self.spoil(to.low, &unknown, spoiled, origin);
        }
    }
}
