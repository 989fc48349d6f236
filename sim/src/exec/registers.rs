//! A warp's register file, which also tracks which bits are undefined.
//!
//! Throughout the interpreter, `undefined` is a set of lanes that have any undefined bit, and
//! `unknown` is a mask of the undefined bits themselves.

use rustc_hash::FxHashMap;

use crate::address::join;
use crate::code::{Pc, Reg, Slot};
use crate::lanes::{self, ALL, Lanes, Row, WARP};
use crate::types::low_bits;

/// A load that read undefined bytes.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub pc: Pc,
    pub thread: u32,
    /// A generic address.
    pub address: u64,
}

pub(super) struct Registers {
    pub rows: Vec<Row>,
    /// For each slot, the lanes with any undefined bit. The common case reads only this.
    undefined: Vec<Lanes>,
    /// Of those, the lanes that also have defined bits, and so an entry in `unknown_bits`.
    partial: Vec<Lanes>,
    unknown_bits: Vec<u32>,
    origins: FxHashMap<Slot, Origin>,
}

impl Registers {
    pub fn new(slots: usize) -> Self {
        Self {
            rows: vec![[0; WARP]; slots],
            undefined: vec![ALL; slots],
            partial: vec![0; slots],
            unknown_bits: vec![0; slots * WARP],
            origins: FxHashMap::default(),
        }
    }

    /// Starts a new block, in which these lanes of each slot are undefined.
    pub fn reset(&mut self, undefined: &[Lanes]) {
        self.undefined.copy_from_slice(undefined);
        self.partial.fill(0);
        self.origins.clear();
    }

    #[inline(always)]
    pub fn row(&self, slot: Slot) -> &Row {
        &self.rows[slot as usize]
    }

    /// The lanes in which any bit of `reg` is undefined.
    #[inline(always)]
    pub fn undefined(&self, reg: Reg) -> Lanes {
        self.undefined[reg.low as usize] | self.undefined[reg.high as usize]
    }

    /// The lanes in which any of these `bits` of `reg` is undefined.
    #[inline(always)]
    pub fn undefined_in(&self, reg: Reg, bits: u64) -> Lanes {
        let wholly = if bits as u32 == 0 { 0 } else { self.wholly_undefined(reg.low) };
        let tainted = |&lane: &usize| self.unknown(reg, lane) & bits != 0;
        let rest = lanes::each(self.undefined(reg) & !wholly);
        rest.filter(tainted).fold(wholly, |all, lane| all | 1 << lane)
    }

    fn wholly_undefined(&self, slot: Slot) -> Lanes {
        self.undefined[slot as usize] & !self.partial[slot as usize]
    }

    #[inline(always)]
    pub fn define(&mut self, slot: Slot, lanes: Lanes) {
        self.undefined[slot as usize] &= !lanes;
    }

    /// Writes defined values.
    #[inline(always)]
    pub fn write(&mut self, slot: Slot, row: &Row, lanes: Lanes) {
        if lanes == ALL {
            self.rows[slot as usize] = *row;
        } else {
            lanes::blend(&mut self.rows[slot as usize], row, lanes);
        }
        self.define(slot, lanes);
    }

    /// Copies values, defined or not.
    #[inline]
    pub fn copy(&mut self, to: Slot, from: Slot, lanes: Lanes) {
        let (row, undefined) = (*self.row(from), self.undefined[from as usize] & lanes);
        if undefined == 0 {
            return self.write(to, &row, lanes);
        }
        let unknown = self.unknown_row(from);
        self.write(to, &row, lanes);
        self.taint(to, &unknown, undefined, self.origin(&[Reg::word(from)], lanes));
    }

    #[inline]
    pub fn get(&self, reg: Reg, lane: usize) -> u64 {
        join(self.row(reg.low)[lane], self.row(reg.high)[lane])
    }

    /// The undefined bits of one lane's value.
    pub fn unknown(&self, reg: Reg, lane: usize) -> u64 {
        join(self.unknown_word(reg.low, lane), self.unknown_word(reg.high, lane))
            & low_bits(reg.bits)
    }

    fn unknown_word(&self, slot: Slot, lane: usize) -> u32 {
        let slot = slot as usize;
        match (lanes::has(self.undefined[slot], lane), lanes::has(self.partial[slot], lane)) {
            (false, _) => 0,
            (true, false) => !0,
            (true, true) => self.unknown_bits[slot * WARP + lane],
        }
    }

    pub fn unknown_row(&self, slot: Slot) -> Row {
        let (mut row, wholly) = ([0; WARP], self.wholly_undefined(slot));
        lanes::blend(&mut row, &[!0; WARP], wholly);
        for lane in lanes::each(self.undefined[slot as usize] & !wholly) {
            row[lane] = self.unknown_bits[slot as usize * WARP + lane];
        }
        row
    }

    /// Sets one lane's value and its undefined bits, both cut to the register's width.
    #[inline]
    pub fn set(&mut self, reg: Reg, lane: usize, value: u64, unknown: u64) {
        let (value, unknown) = (value & low_bits(reg.bits), unknown & low_bits(reg.bits));
        self.rows[reg.low as usize][lane] = value as u32;
        self.set_unknown(reg.low, lane, unknown as u32);
        if reg.bits > 32 {
            self.rows[reg.high as usize][lane] = (value >> 32) as u32;
            self.set_unknown(reg.high, lane, (unknown >> 32) as u32);
        }
    }

    #[inline]
    pub fn set_unknown(&mut self, slot: Slot, lane: usize, unknown: u32) {
        let (slot, bit) = (slot as usize, 1 << lane);
        if unknown == 0 {
            self.undefined[slot] &= !bit;
            return;
        }
        self.undefined[slot] |= bit;
        self.partial[slot] &= !bit;
        if unknown != !0 {
            self.partial[slot] |= bit;
            self.unknown_bits[slot * WARP + lane] = unknown;
        }
    }

    /// Marks bits of values that have just been written as undefined.
    pub fn taint(&mut self, slot: Slot, unknown: &Row, lanes: Lanes, origin: Option<Origin>) {
        let any = lanes & lanes::matching(unknown, |bits| bits != 0);
        let (index, partly) = (slot as usize, any & lanes::matching(unknown, |bits| bits != !0));
        self.undefined[index] = self.undefined[index] & !lanes | any;
        self.partial[index] = self.partial[index] & !lanes | partly;
        lanes::each(partly).for_each(|lane| self.unknown_bits[index * WARP + lane] = unknown[lane]);
        self.set_origin(Reg::word(slot), origin);
    }

    /// The load that may have made one of `regs` undefined in one of `lanes`.
    pub fn origin(&self, regs: &[Reg], lanes: Lanes) -> Option<Origin> {
        let slots = regs.iter().flat_map(|reg| [reg.low, reg.high]);
        slots
            .filter(|&slot| self.undefined[slot as usize] & lanes != 0)
            .find_map(|slot| self.origins.get(&slot).copied())
    }

    /// Records the load that made a register undefined, for the report.
    pub fn set_origin(&mut self, reg: Reg, origin: Option<Origin>) {
        for slot in [reg.low, reg.high] {
            match origin {
                Some(origin) => self.origins.insert(slot, origin),
                None => self.origins.remove(&slot),
            };
        }
    }
}
