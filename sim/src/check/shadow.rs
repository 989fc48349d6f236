//! Shadow memory: records who accessed each address, and finds what conflicts with a new access.
//!
//! A page is divided into *cells* as wide as the narrowest access that it has seen. A record takes
//! 8 bytes, so memory that is moved 16 bytes at a time costs half its size. For each [`Kind`] of
//! access a cell keeps two records: the latest access and, of the earlier ones that the sync times
//! (see [`super::order`]) don't order before it, that of the most distant thread.
//!
//! While only sync times order accesses, whatever races with a dropped access also races with one
//! of those two. That fails once the happens-before graph orders both. A shadow can keep every
//! access, at a cost, and the launch is run again that way when it turns out to need them.

use std::cmp::Reverse;
use std::ops::Range;

use super::order::{LaneGroup, Order};
use super::{BLOCK_SHIFT, Epoch, FIRST_EVENT, IN_FLIGHT, ThreadId, Time, WARP_SHIFT};
use crate::code::Pc;
use crate::lanes::{self, Lanes, Row};

const PAGE_SHIFT: u32 = 12;
const PAGE: usize = 1 << PAGE_SHIFT;
/// A plain write is checked against all of a cell's `others`, and then clears them. Reads and
/// atomics can't clear them, so each is checked against only this many, or the cost would grow with
/// the square of the threads.
const OTHERS_CHECKED: usize = 256;

/// What an access does. *Strong* is PTX's word for atomic, `volatile`, relaxed or stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Write,
    StrongRead,
    /// Atomic updates too.
    StrongWrite,
}

impl Kind {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite)
    }

    /// The other kinds that conflict with this one. Plain writes also conflict with each other.
    fn conflicting(self) -> &'static [Self] {
        match self {
            Self::Read => &[Self::Write, Self::StrongWrite],
            Self::Write => &[Self::Read, Self::StrongRead, Self::StrongWrite],
            Self::StrongRead => &[Self::Write],
            Self::StrongWrite => &[Self::Read, Self::Write],
        }
    }
}

/// One instruction's accesses to one allocation.
pub(crate) struct WarpAccess<'a> {
    pub order: &'a Order,
    pub who: LaneGroup,
    pub kind: Kind,
    pub time: Time,
    pub pc: Pc,
    /// Accesses to this memory from before this time can't race: a barrier has ordered them, or
    /// they were made by a block that has ended.
    pub horizon: Time,
    pub base: usize,
    pub offsets: &'a Row,
    pub len: u32,
    /// The thread to which every lane's access is attributed, if it issued them as one copy or
    /// `wgmma`.
    pub issuer: Option<ThreadId>,
}

/// An earlier access that the sync times don't order before a lane's. The graph still may.
pub(crate) struct Conflict {
    pub lane: usize,
    /// The bytes that both touch.
    pub offset: usize,
    pub len: u32,
    pub earlier: Epoch,
    pub kind: Kind,
}

/// How wide a synchronisation it would take to order two accesses.
type Distance = u32;
/// Program order, `__syncwarp()` or `__syncthreads()` orders them already.
const ORDERED: Distance = 0;
const OTHER_LANE: Distance = 1;
const OTHER_WARP: Distance = 2;
const OTHER_BLOCK: Distance = 3;
/// Asynchronous accesses count as this far too.
const OTHER_CLUSTER: Distance = 4;

impl WarpAccess<'_> {
    #[inline(always)]
    fn thread(&self, lane: usize) -> ThreadId {
        self.issuer.unwrap_or(self.who.warp + lane as ThreadId)
    }

    /// How far the thread of `earlier` is from this lane's.
    #[inline(always)]
    fn distance(&self, earlier: Epoch, lane: usize) -> Distance {
        let (time, apart) = (earlier.time(), earlier.thread() ^ self.thread(lane));
        if time < self.horizon {
            ORDERED
        } else if time >= FIRST_EVENT {
            // The accesses of one copy or `wgmma` don't race with each other.
            if time == self.time && time != IN_FLIGHT { ORDERED } else { OTHER_CLUSTER }
        } else if self.order.cluster_at(time) != self.who.cluster {
            OTHER_CLUSTER
        } else if apart >> BLOCK_SHIFT != 0 {
            OTHER_BLOCK
        } else if time < self.who.block_sync_time {
            ORDERED
        } else if apart >> WARP_SHIFT != 0 {
            OTHER_WARP
        } else if apart != 0 && time >= self.who.warp_sync_time {
            OTHER_LANE
        } else {
            ORDERED
        }
    }
}

/// The accesses of one kind to one page. Each vector is a *plane*, with an element for each cell,
/// and is empty until it is needed.
#[derive(Default)]
struct History {
    latest: Vec<Epoch>,
    concurrent: Vec<Epoch>,
    /// The accesses that those two have displaced, if the shadow keeps every access.
    others: Vec<Vec<Epoch>>,
    newest: Time,
}

/// Adds an access to a cell's `others`. When they fill up, only the latest access by each thread
/// and instruction is kept.
#[inline(never)]
fn keep(others: &mut Vec<Epoch>, epoch: Epoch, access: &WarpAccess<'_>) {
    if others.len() == others.capacity() && others.len() >= 64 {
        let source = |epoch: &Epoch| (access.order.cluster_of(*epoch), epoch.thread(), epoch.pc());
        others.retain(|epoch| epoch.time() >= access.horizon);
        others.sort_by_cached_key(|epoch| (source(epoch), Reverse(*epoch)));
        others.dedup_by_key(|epoch| source(epoch));
        others.sort_unstable();
        others.reserve(others.len());
    }
    others.push(epoch);
}

struct Page {
    /// The base-2 logarithm of a cell's bytes.
    shift: u32,
    histories: [History; 4],
}

impl Page {
    fn plane_bytes(&self) -> usize {
        (PAGE >> self.shift) * size_of::<Epoch>()
    }

    /// The cells that an access covers.
    fn cells(&self, offset: usize, len: u32) -> Range<usize> {
        (offset % PAGE) >> self.shift..(offset % PAGE + len as usize) >> self.shift
    }

    /// Splits each cell, for a narrower access. Gives the bytes that this allocates.
    fn narrow_to(&mut self, shift: u32) -> usize {
        let mut bytes = 0;
        for history in &mut self.histories {
            for plane in [&mut history.latest, &mut history.concurrent] {
                let copies = 1 << (self.shift - shift);
                let mut narrow = Vec::with_capacity(plane.len() * copies);
                narrow.extend(plane.iter().flat_map(|&epoch| std::iter::repeat_n(epoch, copies)));
                bytes += size_of_val(&narrow[..]);
                *plane = narrow;
            }
            let copies = |others| std::iter::repeat_n(others, 1 << (self.shift - shift));
            history.others = history.others.drain(..).flat_map(copies).collect();
        }
        self.shift = shift;
        bytes
    }

    fn record(
        &mut self,
        access: &WarpAccess<'_>,
        lanes: Lanes,
        start: usize,
        conflicts: &mut Vec<Conflict>,
        retention: &mut Retention,
    ) {
        let plane_bytes = self.plane_bytes();
        let (shift, count) = (self.shift, access.len as usize >> self.shift);
        let first_cell = |lane: usize| (access.offsets[lane] as usize % PAGE) >> shift;
        let mut report = |lane, cell: usize, earlier, kind| {
            conflicts.push(Conflict {
                lane,
                offset: start + (cell << shift),
                len: 1 << shift,
                earlier,
                kind,
            });
        };
        // First the conflicts with the other kinds of access.
        for &kind in access.kind.conflicting() {
            let history = &mut self.histories[kind as usize];
            let planes = [&history.latest, &history.concurrent];
            for plane in planes
                .into_iter()
                .filter(|plane| history.newest >= access.horizon && !plane.is_empty())
            {
                for lane in lanes::each(lanes) {
                    let first = first_cell(lane);
                    for (cell, &earlier) in (first..).zip(&plane[first..first + count]) {
                        if access.distance(earlier, lane) != ORDERED {
                            report(lane, cell, earlier, kind);
                        }
                    }
                }
            }
            let mut previous = usize::MAX;
            for lane in lanes::each(if history.others.is_empty() { 0 } else { lanes }) {
                let first = first_cell(lane);
                if std::mem::replace(&mut previous, first) == first {
                    continue;
                }
                for (cell, others) in (first..).zip(&mut history.others[first..first + count]) {
                    let is_write = access.kind == Kind::Write;
                    let limit = if is_write { usize::MAX } else { OTHERS_CHECKED };
                    for &earlier in others.iter().rev().take(limit) {
                        if access.distance(earlier, lane) != ORDERED {
                            report(lane, cell, earlier, kind);
                        }
                    }
                    if is_write {
                        others.clear();
                    }
                }
            }
        }

        // Then the access joins the history of its own kind. Only plain writes conflict there.
        let History { latest, concurrent, others, newest } =
            &mut self.histories[access.kind as usize];
        *newest = access.time.max(*newest);
        retention.grown += if latest.is_empty() { plane_bytes } else { 0 };
        latest.resize(PAGE >> shift, Epoch::default());
        for lane in lanes::each(lanes) {
            let (epoch, first) =
                (Epoch::new(access.time, access.thread(lane), access.pc), first_cell(lane));
            for (cell, slot) in (first..).zip(&mut latest[first..first + count]) {
                let earlier = std::mem::replace(slot, epoch);
                let distance = access.distance(earlier, lane);
                if distance == ORDERED && (access.kind != Kind::Write || concurrent.is_empty()) {
                    continue;
                }
                if concurrent.is_empty() {
                    retention.grown += plane_bytes;
                    concurrent.resize(PAGE >> shift, Epoch::default());
                }
                let kept = concurrent[cell];
                let kept_distance = access.distance(kept, lane);
                if access.kind == Kind::Write {
                    for (write, distance) in [(earlier, distance), (kept, kept_distance)] {
                        if distance != ORDERED {
                            report(lane, cell, write, Kind::Write);
                        }
                    }
                } else if kept_distance != ORDERED && !retention.keeps_all {
                    retention.has_forgotten = true;
                } else if kept_distance != ORDERED {
                    retention.grown +=
                        size_of::<Epoch>() + if others.is_empty() { 3 * plane_bytes } else { 0 };
                    others.resize(PAGE >> shift, Vec::new());
                    keep(
                        &mut others[cell],
                        if distance >= kept_distance { kept } else { earlier },
                        access,
                    );
                }
                if distance >= kept_distance {
                    concurrent[cell] = earlier;
                }
            }
        }
    }
}

/// Whether a shadow keeps every access, whether it has dropped one, and how much it has grown.
#[derive(Default)]
pub(crate) struct Retention {
    keeps_all: bool,
    /// Whether it has dropped an access that a later one could race with.
    pub has_forgotten: bool,
    /// The bytes that it has allocated since this was last cleared.
    pub grown: usize,
}

#[derive(Default)]
pub(crate) struct Shadow {
    pages: Vec<Option<Box<Page>>>,
    pub retention: Retention,
}

impl Shadow {
    pub fn new(keeps_all: bool) -> Self {
        Self { pages: Vec::new(), retention: Retention { keeps_all, ..Retention::default() } }
    }

    /// Records the accesses of `lanes`, and adds what they conflict with to `conflicts`.
    pub fn record(
        &mut self,
        access: &WarpAccess<'_>,
        mut lanes: Lanes,
        conflicts: &mut Vec<Conflict>,
    ) {
        let shift = access.len.trailing_zeros();
        while lanes != 0 {
            let number = access.offsets[lanes::first(lanes)] >> PAGE_SHIFT;
            let together =
                lanes & lanes::matching(access.offsets, |offset| offset >> PAGE_SHIFT == number);
            lanes &= !together;
            let index = (access.base >> PAGE_SHIFT) + number as usize;
            if self.pages.len() <= index {
                self.pages.resize_with(index + 1, || None);
            }
            let page = self.pages[index]
                .get_or_insert_with(|| Box::new(Page { shift, histories: Default::default() }));
            if page.shift > shift {
                self.retention.grown += page.narrow_to(shift);
            }
            page.record(access, together, index << PAGE_SHIFT, conflicts, &mut self.retention);
        }
    }

    /// Gives an asynchronous write that was recorded as `in_flight` the time at which it landed.
    pub fn land(&mut self, offset: usize, len: u32, in_flight: Epoch, time: Time) {
        let Some(Some(page)) = self.pages.get_mut(offset >> PAGE_SHIFT) else { return };
        let cells = page.cells(offset, len);
        let History { latest, concurrent, .. } = &mut page.histories[Kind::Write as usize];
        for plane in [latest, concurrent] {
            for epoch in plane
                .get_mut(cells.clone())
                .into_iter()
                .flatten()
                .filter(|epoch| **epoch == in_flight)
            {
                *epoch = Epoch::new(time, in_flight.thread(), in_flight.pc());
            }
        }
    }

    /// The last store to each cell of an access, unless there is none or it was asynchronous.
    pub fn last_stores(&self, offset: usize, len: u32) -> impl Iterator<Item = Epoch> {
        let page = self.pages.get(offset >> PAGE_SHIFT).and_then(Option::as_deref);
        page.into_iter().flat_map(move |page| {
            let cells = page.cells(offset, len);
            let last = |cell| {
                let of = |kind: Kind| page.histories[kind as usize].latest.get(cell).copied();
                of(Kind::Write).max(of(Kind::StrongWrite))
            };
            cells.filter_map(last).filter(|epoch| (1..FIRST_EVENT).contains(&epoch.time()))
        })
    }

    /// Whether any read of a byte has been recorded.
    pub fn was_read(&self, offset: usize) -> bool {
        self.pages[offset >> PAGE_SHIFT].iter().any(|page| {
            [Kind::Read, Kind::StrongRead].into_iter().any(|kind| {
                let latest =
                    page.histories[kind as usize].latest.get((offset % PAGE) >> page.shift);
                latest.is_some_and(|&epoch| epoch != Epoch::default())
            })
        })
    }

    /// The strong accesses to a byte that are still remembered.
    pub fn strong_accesses(&self, offset: usize) -> impl Iterator<Item = Epoch> {
        self.pages[offset >> PAGE_SHIFT].iter().flat_map(move |page| {
            let histories =
                [Kind::StrongRead, Kind::StrongWrite].map(|kind| &page.histories[kind as usize]);
            let planes =
                histories.into_iter().flat_map(|history| [&history.latest, &history.concurrent]);
            planes.filter_map(move |plane| plane.get((offset % PAGE) >> page.shift).copied())
        })
    }
}
