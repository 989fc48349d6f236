//! Reads of shared memory that may never need to be recorded.
//!
//! Between two barriers a tiled kernel reads one buffer many times and writes another. Those reads
//! can't race with anything earlier, and only with a write to the same buffer before the next
//! barrier. So they are only listed, and reach the shadow if such a write comes.

use std::ops::RangeInclusive;

use super::Time;
use super::order::{LaneGroup, Order};
use super::shadow::{Kind, Shadow, WarpAccess};
use crate::address::MAX_SHARED_BYTES;
use crate::code::Pc;
use crate::lanes::Row;

const CHUNK_SHIFT: u32 = 8;
const WORDS: usize = (MAX_SHARED_BYTES as usize >> CHUNK_SHIFT).div_ceil(64);
const MAX_READS: usize = 1 << 13;

/// The first and last offsets at which an instruction's accesses start. None spans two chunks.
pub(crate) type Span = RangeInclusive<u32>;

/// A set of 256-byte chunks of shared memory.
#[derive(Default)]
struct Chunks([u64; WORDS]);

impl Chunks {
    #[inline]
    fn masks(span: &Span) -> impl Iterator<Item = (usize, u64)> {
        let (first, last) = (span.start() >> CHUNK_SHIFT, span.end() >> CHUNK_SHIFT);
        (first / 64..last / 64 + 1).map(move |word| {
            let from = if word == first / 64 { !0 << (first % 64) } else { !0 };
            let to = if word == last / 64 { !0 >> (63 - last % 64) } else { !0 };
            (word as usize, from & to)
        })
    }

    #[inline]
    fn add(&mut self, span: &Span) {
        Self::masks(span).for_each(|(word, mask)| self.0[word] |= mask);
    }

    #[inline]
    fn meets(&self, span: &Span) -> bool {
        Self::masks(span).any(|(word, mask)| self.0[word] & mask != 0)
    }
}

struct Read {
    who: LaneGroup,
    time: Time,
    pc: Pc,
    len: u32,
    offsets: Row,
}

/// What a block has done to its shared memory since its last full barrier. It is used only without
/// clusters and Hopper's asynchronous instructions, where nothing else can touch that memory.
#[derive(Default)]
pub(crate) struct Deferred {
    reads: Vec<Read>,
    read: Chunks,
    written: Chunks,
}

impl Deferred {
    /// Starts a new interval, into which only the writes that are still in flight carry over.
    pub fn restart(&mut self, in_flight: impl Iterator<Item = Span>) {
        self.reads.clear();
        (self.read, self.written) = Default::default();
        in_flight.for_each(|span| self.written.add(&span));
    }

    /// Defers the access if it can, and says whether it did. If not, the shadow now holds every
    /// deferred read that the access could conflict with.
    #[inline]
    pub fn defer(&mut self, access: &WarpAccess<'_>, span: &Span, shadow: &mut Shadow) -> bool {
        if access.kind == Kind::Read && self.reads.len() < MAX_READS && !self.written.meets(span) {
            let WarpAccess { who, time, pc, len, .. } = *access;
            self.reads.push(Read { who, time, pc, len, offsets: *access.offsets });
            self.read.add(span);
            return true;
        }
        if access.kind.writes() {
            self.written.add(span);
            if self.read.meets(span) {
                self.record(access.order, access.horizon, shadow);
            }
        }
        false
    }

    fn record(&mut self, order: &Order, horizon: Time, shadow: &mut Shadow) {
        for Read { who, time, pc, len, ref offsets } in self.reads.drain(..) {
            let access = WarpAccess {
                order,
                who,
                kind: Kind::Read,
                time,
                pc,
                horizon,
                base: 0,
                offsets,
                len,
                issuer: None,
            };
            // Nothing has written these bytes since the horizon, so there are no conflicts.
            shadow.record(&access, who.lanes, &mut Vec::new());
        }
        self.read = Chunks::default();
    }
}
