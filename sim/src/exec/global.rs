//! Global memory during a launch.
//!
//! Most of it is only read, and reads cannot race with each other. So an allocation's reads aren't
//! recorded until it is written. If a write comes after reads that weren't recorded, the launch is
//! rolled back and run again with that allocation tracked from the start. For an in-place kernel
//! that happens within its first few instructions.

use rustc_hash::FxHashMap;

use super::host_memory::HostMemory;
use super::{Outcome, Stop};
use crate::bytes::Bytes;
use crate::check::shadow::Shadow;
use crate::memory::Allocation;
use crate::{Memory, Traffic, address};

const UNDO_PAGE: usize = 4096;

/// The allocations whose reads are recorded from the start.
#[derive(Clone)]
pub(super) enum Tracked {
    These(Vec<usize>),
    All,
}

impl Tracked {
    fn contains(&self, index: usize) -> bool {
        match self {
            Self::These(indices) => indices.contains(&index),
            Self::All => true,
        }
    }

    /// Adds one. Past a few, tracking everything is cheaper than more attempts.
    pub fn add(&mut self, index: usize) {
        match self {
            Self::These(indices) if indices.len() < 4 => indices.push(index),
            _ => *self = Self::All,
        }
    }
}

/// What a page held before the launch wrote it.
#[derive(Clone)]
enum Undo {
    Unwritten,
    Undefined,
    Saved(Box<Bytes>),
}

/// An allocation that the launch has touched.
pub(super) struct Region {
    index: usize,
    pub allocation: Allocation,
    /// `None` while its reads go unrecorded.
    pub shadow: Option<Shadow>,
    pub traffic: Traffic,
    undo: Vec<Undo>,
    keeps_all: bool,
}

impl Region {
    /// Readies the region for a write to each of `offsets`.
    pub fn prepare_write(
        &mut self,
        offsets: impl Iterator<Item = usize>,
        host_memory: &mut HostMemory,
    ) -> Outcome {
        if self.shadow.is_none() && self.traffic.load_bytes > 0 {
            return Err(Stop::Retry(self.index));
        }
        self.shadow.get_or_insert_with(|| Shadow::new(self.keeps_all));
        let bytes = &self.allocation.bytes;
        self.undo.resize(bytes.len().div_ceil(UNDO_PAGE), Undo::Unwritten);
        for page in offsets.map(|offset| offset / UNDO_PAGE) {
            if matches!(self.undo[page], Undo::Unwritten) {
                let range = page * UNDO_PAGE..bytes.len().min((page + 1) * UNDO_PAGE);
                host_memory.charge(UNDO_PAGE)?;
                let blank = bytes.none_defined(range.clone());
                self.undo[page] =
                    if blank { Undo::Undefined } else { Undo::Saved(Box::new(bytes.save(range))) };
            }
        }
        Ok(())
    }
}

/// Borrows allocations from a [`Memory`] as they are touched, and returns them when dropped.
pub(super) struct Global<'a> {
    memory: &'a mut Memory,
    tracked: Tracked,
    /// Whether its shadows keep every access.
    keeps_all: bool,
    pub regions: Vec<Region>,
    positions: FxHashMap<usize, usize>,
    /// Whether the launch has made an atomic update of global memory yet.
    pub has_seen_atomic: bool,
}

impl<'a> Global<'a> {
    pub fn new(memory: &'a mut Memory, tracked: Tracked, keeps_all: bool) -> Self {
        Self {
            memory,
            tracked,
            keeps_all,
            regions: Vec::new(),
            positions: FxHashMap::default(),
            has_seen_atomic: false,
        }
    }

    /// The position in `regions` of the allocation with this index, if there is one.
    #[inline]
    pub fn find(&mut self, index: usize) -> Option<usize> {
        self.positions.get(&index).copied().or_else(|| self.open(index))
    }

    #[cold]
    fn open(&mut self, index: usize) -> Option<usize> {
        let allocation = self.memory.allocations.remove(&index)?;
        let tracked = self.tracked.contains(index);
        let traffic = Traffic {
            name: allocation.name.clone(),
            address: address::of_allocation(index),
            ..Traffic::default()
        };
        self.positions.insert(index, self.regions.len());
        self.regions.push(Region {
            index,
            allocation,
            shadow: tracked.then(|| Shadow::new(self.keeps_all)),
            traffic,
            undo: Vec::new(),
            keeps_all: self.keeps_all,
        });
        Some(self.regions.len() - 1)
    }

    pub fn undo_writes(&mut self) {
        for Region { allocation: Allocation { bytes, .. }, undo, .. } in &mut self.regions {
            for (start, page) in (0..).step_by(UNDO_PAGE).zip(undo) {
                match page {
                    Undo::Unwritten => {}
                    Undo::Undefined => bytes.mark(start..bytes.len().min(start + UNDO_PAGE), false),
                    Undo::Saved(saved) => bytes.restore(start, saved),
                }
            }
        }
    }

    pub fn traffic(&mut self) -> Vec<Traffic> {
        let mut traffic: Vec<_> =
            self.regions.iter_mut().map(|region| std::mem::take(&mut region.traffic)).collect();
        traffic.sort_by_key(|one| one.address);
        traffic
    }
}

impl Drop for Global<'_> {
    fn drop(&mut self) {
        self.memory
            .allocations
            .extend(self.regions.drain(..).map(|region| (region.index, region.allocation)));
    }
}
