//! The *stage*: a few slots of the register file that buffer each lane's bytes, in memory order.
//!
//! A load gathers memory into the stage and then unpacks it to registers. A store packs registers
//! into the stage and then scatters it. So every kind of access shares one checked path to memory.

use super::locate::{Piece, Request};
use super::registers::Registers;
use crate::bytes::Bytes;
use crate::code::{Reg, STAGE, STAGE_WORDS};
use crate::lanes::{self, ALL, Lanes, Row};
use crate::types::{Type, low_bits};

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
#[inline]
pub(super) fn gather(
    bytes: &Bytes,
    registers: &mut Registers,
    piece: &Piece,
    request: Request,
) -> Lanes {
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
        let undefined_bytes = bytes.undefined_bytes(piece.at(lane), request.len);
        if undefined_bytes != 0 {
            undefined |= 1 << lane;
            for (index, word) in staged(request.width).enumerate() {
                registers.set_unknown(
                    word.low,
                    lane,
                    bit_mask_of_bytes(undefined_bytes >> (4 * index)) as u32,
                );
            }
        }
    }
    undefined
}

/// Copies the stage to a piece. `undefined` is the lanes that hold undefined bytes.
#[inline]
pub(super) fn scatter(
    bytes: &mut Bytes,
    registers: &mut Registers,
    piece: &Piece,
    Request { width, len, .. }: Request,
    undefined: Lanes,
) {
    let stage = stage_of(registers);
    if len == width {
        by_width!(width, scatter_exactly(&mut bytes.data, stage, piece));
    } else {
        for lane in lanes::each(piece.lanes) {
            let staged = stage.iter().flat_map(|row| row[lane].to_le_bytes());
            let place = &mut bytes.data[piece.at(lane)..][..len as usize];
            place.iter_mut().zip(staged).for_each(|(to, from)| *to = from);
        }
    }
    for lane in lanes::each(if bytes.all_defined() { undefined } else { piece.lanes }) {
        let undefined_bytes = if lanes::has(undefined, lane) {
            registers.staged_undefined_bytes(lane, width)
        } else {
            0
        };
        bytes.set_undefined_bytes(piece.at(lane), len, undefined_bytes);
    }
}

/// Widens a mask of eight bytes to a mask of their 64 bits.
pub(super) fn bit_mask_of_bytes(undefined_bytes: u64) -> u64 {
    u64::from_le_bytes(std::array::from_fn(
        |byte| if undefined_bytes >> byte & 1 == 0 { 0 } else { 0xff },
    ))
}

/// Narrows a mask of 64 bits to a mask of the bytes that have any of them.
pub(super) fn byte_mask_of_bits(unknown: u64) -> u64 {
    unknown
        .to_le_bytes()
        .iter()
        .rev()
        .fold(0, |undefined_bytes, &byte| undefined_bytes << 1 | u64::from(byte != 0))
}

impl Registers {
    /// A bit for each of a lane's staged bytes that is undefined.
    pub(super) fn staged_undefined_bytes(&self, lane: usize, width: u32) -> u64 {
        let words = staged(width)
            .enumerate()
            .map(|(index, word)| byte_mask_of_bits(self.unknown(word, lane)) << (4 * index));
        words.fold(0, |all, undefined_bytes| all | undefined_bytes)
    }

    /// Moves the element at byte `offset` of the stage to a register, extending it to fit.
    #[inline]
    pub(super) fn unstage(&mut self, to: Reg, element: Type, offset: u32, lanes: Lanes) {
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
            self.set_origin(to, self.origin(&[from], lanes));
        }
    }

    /// Moves a register's low bits to byte `offset` of the stage. Elements come in order.
    #[inline]
    pub(super) fn stage(&mut self, from: Reg, element: Type, offset: u32, lanes: Lanes) {
        let (to, shift) = (Reg::word(STAGE + offset / 4), offset % 4 * 8);
        if element.bits >= 32 {
            let words = [from.low, from.high].into_iter().take(element.bits as usize / 32);
            return (to.low..).zip(words).for_each(|(to, from)| self.copy(to, from, lanes));
        }
        let (mask, earlier) = (element.mask() as u32, low_bits(shift) as u32);
        let merge = |old: &Row, new: &Row| {
            lanes::row_of(|lane| old[lane] & earlier | (new[lane] & mask) << shift)
        };
        let tainted =
            lanes & (self.undefined(from) | if shift == 0 { 0 } else { self.undefined(to) });
        let unknown =
            (tainted != 0).then(|| merge(&self.unknown_row(to.low), &self.unknown_row(from.low)));
        let origin = unknown.and_then(|_| self.origin(&[from, to], tainted));
        self.write(to.low, &merge(self.row(to.low), self.row(from.low)), ALL);
        if let Some(unknown) = unknown {
            self.taint(to.low, &unknown, tainted, origin);
        }
    }
}
