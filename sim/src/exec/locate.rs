//! From a warp's addresses to the memory that they name, with bounds and alignment checked.

use multiversion::multiversion;

use super::{Job, Outcome, Stop, Turn};
use crate::address::{self, LOCAL_WINDOW, PARAM_WINDOW, SHARED_WINDOW, VARIABLE_SHIFT, join};
use crate::bytes::Bytes;
use crate::check::shadow::Kind;
use crate::code::{Address, Window};
use crate::lanes::{self, ALL, Lanes, Row, WARP};
use crate::{Fault, FaultKind, Place, Space};

/// An access takes far longer to simulate than arithmetic, so it uses up more of the step limit.
const ACCESS_STEPS: usize = 10;

/// What one instruction asks of memory.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub kind: Kind,
    pub window: Window,
    /// The instruction's width, which is also the alignment that it needs.
    pub width: u32,
    /// The bytes touched: fewer than `width` for a widened load, or at the edge of a copy.
    pub len: u32,
}

impl Request {
    pub fn new(kind: Kind, address: Address, width: u32) -> Self {
        Self::of(kind, address.window, width)
    }

    pub fn of(kind: Kind, window: Window, width: u32) -> Self {
        Self { kind, window, width, len: width }
    }

    pub fn action(self) -> &'static str {
        if self.kind.writes() { "writes" } else { "reads" }
    }

    fn noun(self) -> String {
        format!("a {}-byte {}", self.len, if self.kind.writes() { "write" } else { "read" })
    }
}

/// Each lane's generic address, in halves.
pub(super) struct Addresses {
    pub low: Row,
    pub high: Row,
}

impl Addresses {
    /// Addresses for the first `count` lanes.
    #[inline]
    pub fn from_fn(count: usize, address: impl Fn(usize) -> u64) -> Self {
        let all = lanes::row_of(|lane| if lane < count { address(lane) } else { 0 });
        Self { low: all.map(|one| one as u32), high: all.map(|one| (one >> 32) as u32) }
    }

    /// Each distinct address among `lanes`, with the lanes that have it.
    pub fn groups(&self, mut lanes: Lanes) -> impl Iterator<Item = (u64, Lanes)> {
        std::iter::from_fn(move || {
            let address = (lanes != 0).then(|| self.of(lanes::first(lanes)))?;
            let alike = lanes
                & lanes::matching(&self.low, |low| low == address as u32)
                & lanes::matching(&self.high, |high| high == (address >> 32) as u32);
            lanes &= !alike;
            Some((address, alike))
        })
    }

    pub fn of(&self, lane: usize) -> u64 {
        join(self.low[lane], self.high[lane])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// A position in the launch's regions.
    Global(usize),
    /// A block's rank.
    Shared(usize),
    Local,
    Param,
}

/// The lanes of a request that fall in one allocation or variable.
pub(super) struct Piece {
    pub target: Target,
    pub lanes: Lanes,
    /// A lane's bytes start at `base` plus its offset. Other lanes repeat the first lane's offset.
    pub base: usize,
    pub offsets: Row,
    pub least: u32,
    pub greatest: u32,
    /// The bitwise or of the offsets, which shows their alignment.
    bits: u32,
}

impl Piece {
    #[inline(always)]
    pub fn at(&self, lane: usize) -> usize {
        self.base.wrapping_add(self.offsets[lane] as usize)
    }
}

/// Adds an offset to each lane's address. `window` replaces the high word.
#[multiversion(targets("x86_64+avx2+fma"))]
fn displace(low: &Row, high: &Row, offset: u64, window: Option<u32>) -> Addresses {
    let sum: Row = lanes::row_of(|lane| low[lane].wrapping_add(offset as u32));
    let carried = |lane: usize| {
        high[lane]
            .wrapping_add((offset >> 32) as u32)
            .wrapping_add(u32::from(sum[lane] < low[lane]))
    };
    Addresses { low: sum, high: window.map_or_else(|| lanes::row_of(carried), |high| [high; WARP]) }
}

/// Those of `lanes` whose address is in the same shared variable, or the same 4 GiB, as the first
/// one's. The caller sets its target.
#[multiversion(targets("x86_64+avx2+fma"))]
fn first_piece(addresses: &Addresses, lanes: Lanes) -> Piece {
    let first = lanes::first(lanes);
    let (low, high) = (addresses.low[first], addresses.high[first]);
    let mut lanes = lanes & lanes::matching(&addresses.high, |other| other == high);
    let mut offsets = addresses.low;
    if high == SHARED_WINDOW {
        lanes &= lanes::matching(&offsets, |other| (other ^ low) >> VARIABLE_SHIFT == 0);
        offsets = lanes::row_of(|lane| address::packed_offset(offsets[lane]));
    }
    if lanes != ALL {
        let filler = [offsets[first]; WARP];
        lanes::blend(&mut offsets, &filler, !lanes);
    }
    let (mut least, mut greatest, mut bits) = (u32::MAX, 0, 0);
    for &offset in &offsets {
        (least, greatest, bits) = (least.min(offset), greatest.max(offset), bits | offset);
    }
    Piece { target: Target::Param, lanes, base: 0, offsets, least, greatest, bits }
}

impl Job<'_> {
    /// The name and the extent of the shared variable in whose window an address lies.
    fn shared_variable(&self, address: u32) -> Option<(&str, u32, u32)> {
        let index = address::shared_variable(address);
        let variable = self.kernel.shared.get(index)?;
        let dynamic = if index == 0 { self.launch.shared_bytes } else { 0 };
        Some((&variable.name, variable.range.start, variable.range.end + dynamic))
    }

    pub(super) fn shared_place(&self, address: u32) -> Option<Place> {
        let (name, start, end) = self.shared_variable(address)?;
        let offset = address::packed_offset(address).wrapping_sub(start) as i32;
        Some(Place {
            space: Space::Shared,
            name: name.to_owned(),
            offset: offset.into(),
            len: (end - start).into(),
        })
    }
}

impl Turn<'_, '_> {
    #[inline]
    pub(super) fn addresses(&mut self, address: Address, lanes: Lanes) -> Outcome<Addresses> {
        self.require_defined(address.base, lanes, "an address")?;
        let window = match address.window {
            Window::Generic | Window::Global | Window::Const => None,
            Window::Shared | Window::ClusterShared => Some(SHARED_WINDOW),
            Window::Local => Some(LOCAL_WINDOW),
            Window::Param => Some(PARAM_WINDOW),
        };
        let registers = &self.warp.registers;
        Ok(displace(
            registers.row(address.base.low),
            registers.row(address.base.high),
            address.offset,
            window,
        ))
    }

    /// The piece that holds the first of `lanes`.
    #[inline]
    pub(super) fn locate(
        &mut self,
        request: Request,
        addresses: &Addresses,
        lanes: Lanes,
    ) -> Outcome<Piece> {
        self.machine.spend(ACCESS_STEPS);
        let mut piece = first_piece(addresses, lanes);
        let address = addresses.of(lanes::first(lanes));
        let Some((start, end)) = self.resolve_target(&mut piece, request, address) else {
            return Err(self.out_of_bounds(request, address, lanes));
        };
        let inside = |offset: u32, end: usize| {
            offset >= start && offset as usize + request.len as usize <= end
        };
        let outside = match piece.target {
            Target::Local => lanes::each(piece.lanes)
                .find(|&lane| !inside(piece.offsets[lane], self.warp.stack.top(lane))),
            _ if inside(piece.least, end) && inside(piece.greatest, end) => None,
            _ => lanes::each(piece.lanes).find(|&lane| !inside(piece.offsets[lane], end)),
        };
        if let Some(lane) = outside {
            return Err(self.out_of_bounds(request, addresses.of(lane), 1 << lane));
        }
        if piece.bits & (request.width - 1) != 0 {
            let lanes = piece.lanes
                & lanes::matching(&piece.offsets, |offset| offset & (request.width - 1) != 0);
            let summary = format!("{} is not aligned to {} bytes", request.noun(), request.width);
            let place = self.place(addresses.of(lanes::first(lanes)));
            return Err(self.fault(FaultKind::Misaligned, summary, request.action(), lanes, place));
        }
        if piece.target == Target::Local {
            piece.offsets = lanes::row_of(|lane| self.warp.stack.offset(lane, piece.offsets[lane]));
        }
        Ok(piece)
    }

    /// Sets a piece's target from one of its addresses, and gives the target's bounds as offsets.
    /// Those of local memory differ by lane, and are left to the caller.
    #[inline]
    fn resolve_target(
        &mut self,
        piece: &mut Piece,
        request: Request,
        address: u64,
    ) -> Option<(u32, usize)> {
        let global_only = request.window.space() == Some(Space::Global);
        match (address >> 32) as u32 {
            SHARED_WINDOW if !global_only => {
                let own = self.warp.rank();
                let rank = address::rank_of(address as u32, own as u32) as usize;
                let reachable =
                    rank == own || rank < self.blocks.len() && request.window != Window::Shared;
                piece.target = Target::Shared(rank);
                let (_, start, end) =
                    self.machine.job.shared_variable(address as u32).filter(|_| reachable)?;
                Some((start, end as usize))
            }
            LOCAL_WINDOW if !global_only => {
                piece.target = Target::Local;
                Some((0, 0))
            }
            PARAM_WINDOW if !global_only && !request.kind.writes() => {
                Some((0, self.machine.params.len()))
            }
            _ => {
                let (index, offset) = address::split_global(address)?;
                let position = self.machine.global.find(index)?;
                (piece.target, piece.base) =
                    (Target::Global(position), usize::try_from(offset >> 32 << 32).ok()?);
                let len = self.machine.global.regions[position].allocation.bytes.len();
                Some((0, len.checked_sub(piece.base)?))
            }
        }
    }

    #[cold]
    fn out_of_bounds(&mut self, request: Request, address: u64, lanes: Lanes) -> Stop {
        let (noun, place) = (request.noun(), self.place(address));
        let (high, own) = ((address >> 32) as u32, self.warp.rank() as u32);
        let rank = address::rank_of(address as u32, own);
        let summary = match place {
            Some(_) if high == SHARED_WINDOW && rank != own => {
                format!(
                    "{noun} is out of bounds in the block of rank {rank}, in a cluster of {}",
                    self.blocks.len()
                )
            }
            Some(_) => format!("{noun} is out of bounds"),
            None if high == SHARED_WINDOW => {
                format!("{noun} of shared address {:#x} is in no variable", address as u32)
            }
            None => format!("{noun} of address {address:#x} is in no allocation"),
        };
        let is_empty = place.as_ref().is_some_and(|one| one.space == Space::Shared && one.len == 0);
        let advice = is_empty
            .then(|| "the launch has no dynamic shared memory: set its `shared_bytes`".into());
        let accesses = vec![self.access(request.action(), lanes, self.pc)];
        let fault = Fault::new(FaultKind::OutOfBounds, summary, place, accesses);
        self.machine.fail(Fault { advice, ..fault })
    }

    /// The allocation or variable that a generic address is in, or near.
    pub(super) fn place(&mut self, address: u64) -> Option<Place> {
        let (job, offset) = (self.machine.job, i64::from(address as i32));
        let (space, name, offset, len) = match (address >> 32) as u32 {
            SHARED_WINDOW => return job.shared_place(address as u32),
            LOCAL_WINDOW => (Space::Local, "stack", offset, self.warp.stack.deepest()),
            PARAM_WINDOW => {
                (Space::Param, job.kernel.entry.name.as_str(), offset, self.machine.params.len())
            }
            _ => {
                let (index, offset) = address::split_global(address)?;
                let position = self.machine.global.find(index)?;
                let allocation = &self.machine.global.regions[position].allocation;
                (Space::Global, allocation.name.as_str(), offset, allocation.bytes.len())
            }
        };
        Some(Place { space, name: name.to_owned(), offset, len: len as u64 })
    }

    /// A target's bytes, and the registers to move them to or from.
    #[inline]
    pub(super) fn bytes(
        &mut self,
        target: Target,
    ) -> (&mut Bytes, &mut super::registers::Registers) {
        let bytes = match target {
            Target::Global(position) => &mut self.machine.global.regions[position].allocation.bytes,
            Target::Shared(rank) => &mut self.blocks[rank].shared,
            Target::Local => &mut self.warp.stack.bytes,
            Target::Param => &mut self.machine.params,
        };
        (bytes, &mut self.warp.registers)
    }
}
