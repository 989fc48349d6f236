//! The simulated device's global memory, as the host sees it.

use crate::Error;

/// Global memory: named allocations, each exactly its size and undefined until written.
///
/// Addresses are plain numbers, so a view at any offset is `address + offset`.
#[derive(Debug, Default)]
pub struct Memory {}

impl Memory {
    /// An empty memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allocates `len` undefined bytes and gives their address, a multiple of 256.
    pub fn allocate(&mut self, _name: &str, len: usize) -> Result<u64, Error> {
        Err(Error::OutOfMemory(len))
    }

    /// Frees the allocation that starts at `address`.
    pub fn free(&mut self, address: u64) -> Result<(), Error> {
        Err(Error::Address { address, len: 0 })
    }

    /// Renames the allocation that holds `address`, for later faults and traffic.
    pub fn rename(&mut self, address: u64, _name: &str) -> Result<(), Error> {
        Err(Error::Address { address, len: 0 })
    }

    /// Copies `bytes` to `address`, which defines them.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        Err(Error::Address { address, len: bytes.len() })
    }

    /// The `len` bytes at `address`. Bytes never written read as `0xff`, a NaN in every float type.
    pub fn read(&self, address: u64, len: usize) -> Result<&[u8], Error> {
        Err(Error::Address { address, len })
    }

    /// Makes bytes undefined again, keeping their values: for an output that has been poisoned.
    pub fn undefine(&mut self, address: u64, len: usize) -> Result<(), Error> {
        Err(Error::Address { address, len })
    }

    /// The offset from `address` of the first undefined byte among the next `len`.
    pub fn first_undefined(&self, address: u64, len: usize) -> Result<Option<usize>, Error> {
        Err(Error::Address { address, len })
    }
}
