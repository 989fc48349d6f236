//! The simulated device's global memory, as the host sees it.

use std::fmt;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::bytes::Bytes;
use crate::{Error, address};

pub(crate) struct Allocation {
    pub name: String,
    pub bytes: Bytes,
}

/// Global memory: named allocations, each exactly its size and undefined until written.
///
/// Addresses are plain numbers, so a view at any offset is `address + offset`. No address is used
/// twice, so an access to freed memory is always a fault.
#[derive(Default)]
pub struct Memory {
    pub(crate) allocations: FxHashMap<usize, Allocation>,
    next_index: usize,
    /// The addresses of each module's variables, which keep their values between launches.
    pub(crate) variables: FxHashMap<u64, Vec<u64>>,
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self.allocations.values().map(|one| (&one.name, one.bytes.len()));
        f.debug_map().entries(sizes).finish()
    }
}

impl Memory {
    /// An empty memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allocates `len` undefined bytes and gives their address, a multiple of 256.
    pub fn allocate(&mut self, name: &str, len: usize) -> Result<u64, Error> {
        self.allocate_with(name, len, Bytes::try_undefined)
    }

    /// Allocates zeros, which cost the host nothing until they are written.
    pub fn allocate_zeroed(&mut self, name: &str, len: usize) -> Result<u64, Error> {
        self.allocate_with(name, len, Bytes::try_zeroed)
    }

    fn allocate_with(
        &mut self,
        name: &str,
        len: usize,
        make: fn(usize) -> Option<Bytes>,
    ) -> Result<u64, Error> {
        let index = self.next_index;
        let fits = len <= address::MAX_ALLOCATION_BYTES && index < address::MAX_ALLOCATIONS;
        let bytes = fits.then(|| make(len)).flatten().ok_or(Error::OutOfMemory(len))?;
        self.allocations.insert(index, Allocation { name: name.to_owned(), bytes });
        self.next_index += 1;
        Ok(address::of_allocation(index))
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        let start = address::split_global(address).filter(|&(_, offset)| offset == 0);
        let freed = start.and_then(|(index, _)| self.allocations.remove(&index));
        freed.map(drop).ok_or(Error::Address { address, len: 0 })
    }

    /// Renames the allocation that holds `address`, for later faults and traffic.
    pub fn rename(&mut self, address: u64, name: &str) -> Result<(), Error> {
        name.clone_into(&mut self.find_mut(address, 0)?.0.name);
        Ok(())
    }

    /// Copies `bytes` to `address`, which defines them.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.define(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// The `len` bytes at `address`, for the caller to fill.
    pub(crate) fn define(&mut self, address: u64, len: usize) -> Result<&mut [u8], Error> {
        let (allocation, range) = self.find_mut(address, len)?;
        allocation.bytes.mark(range.clone(), true);
        Ok(&mut allocation.bytes.data[range])
    }

    /// The `len` bytes at `address`. Bytes never written read as `0xff`, a NaN in every float type.
    pub fn read(&self, address: u64, len: usize) -> Result<&[u8], Error> {
        let (index, range) = self.find(address, len)?;
        Ok(&self.allocations[&index].bytes.data[range])
    }

    /// Makes bytes undefined again, keeping their values: for an output that has been poisoned.
    pub fn undefine(&mut self, address: u64, len: usize) -> Result<(), Error> {
        let (allocation, range) = self.find_mut(address, len)?;
        allocation.bytes.mark(range, false);
        Ok(())
    }

    /// How many of the `count` elements of `size` bytes at `address` are wholly undefined. It is for
    /// `kdsl-runtime`, and not part of the stable API.
    #[doc(hidden)]
    pub fn count_undefined(&self, address: u64, count: usize, size: usize) -> Result<usize, Error> {
        let (index, range) = self.find(address, count.saturating_mul(size))?;
        let bytes = &self.allocations[&index].bytes;
        if bytes.all_defined() {
            return Ok(0);
        }
        let starts = (0..count).map(|element| range.start + element * size);
        Ok(starts.filter(|&start| bytes.none_defined(start..start + size)).count())
    }

    fn find(&self, address: u64, len: usize) -> Result<(usize, Range<usize>), Error> {
        let found = address::split_global(address).and_then(|(index, offset)| {
            let start = usize::try_from(offset).ok()?;
            let end = start.checked_add(len)?;
            (end <= self.allocations.get(&index)?.bytes.len()).then_some((index, start..end))
        });
        found.ok_or(Error::Address { address, len })
    }

    fn find_mut(
        &mut self,
        address: u64,
        len: usize,
    ) -> Result<(&mut Allocation, Range<usize>), Error> {
        let (index, range) = self.find(address, len)?;
        Ok((self.allocations.get_mut(&index).ok_or(Error::Address { address, len })?, range))
    }
}
