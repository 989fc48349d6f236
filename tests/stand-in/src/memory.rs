//! Allocations and copies. Host memory is taken to be pageable.

use std::slice;

use crate::{api, device::MEMORY_BYTES, state::*, stream::Work};

impl Driver {
    /// Checks that a range lies within one allocation.
    pub fn check_range(&self, address: u64, len: usize) -> Outcome {
        let inside = self.memory.read(address, len).is_ok();
        require(inside, CUDA_ERROR_INVALID_VALUE, "the bytes are not within one allocation")
    }
}

api! {
    fn cuMemAlloc_v2(driver, address: Out<'_, u64>, len: usize) {
        let card = driver.current()?;
        driver.forbid_in_capture()?;
        require(len > 0, CUDA_ERROR_INVALID_VALUE, "an allocation can't be empty")?;
        let used: usize = driver.allocations.iter_mut().filter(|&(owner, ..)| owner == card).map(|(.., len)| *len).sum();
        require(len <= MEMORY_BYTES - used, CUDA_ERROR_OUT_OF_MEMORY, "")?;
        let start = driver.memory.allocate("an allocation", len)?;
        driver.allocations.insert(card, start as Handle, len);
        give(address, start)
    }

    /// The driver promises no wait here, so work that still needs the memory faults later.
    fn cuMemFree_v2(driver, address: u64) {
        let card = driver.current()?;
        driver.forbid_in_capture()?;
        driver.allocations.remove(card, address as Handle)?;
        Ok(driver.memory.free(address)?)
    }

    fn cuMemsetD8Async(driver, to: u64, byte: u8, len: usize, stream: Handle) {
        driver.check_range(to, len)?;
        driver.submit(stream, Work::Write { to, bytes: vec![byte; len] })
    }

    fn cuMemcpyHtoDAsync_v2(driver, to: u64, from: *const u8, len: usize, stream: Handle) {
        driver.check_range(to, len)?;
        // SAFETY: the caller passes this many bytes.
        let bytes = unsafe { slice::from_raw_parts(from, len) }.to_vec();
        driver.submit(stream, Work::Write { to, bytes })
    }

    fn cuMemcpyDtoDAsync_v2(driver, to: u64, from: u64, len: usize, stream: Handle) {
        driver.check_range(to, len)?;
        driver.check_range(from, len)?;
        driver.submit(stream, Work::Copy { to, from, len })
    }

    /// A copy to pageable memory returns once it is done, so it waits for its own stream.
    fn cuMemcpyDtoHAsync_v2(driver, to: *mut u8, from: u64, len: usize, stream: Handle) {
        driver.check_range(from, len)?;
        driver.wait_for(stream)?;
        // SAFETY: the caller has room for this many bytes.
        unsafe { to.copy_from(driver.memory.read(from, len)?.as_ptr(), len) };
        Ok(())
    }
}

impl From<kdsl_sim::Error> for Refusal {
    fn from(error: kdsl_sim::Error) -> Self {
        let code = match error {
            kdsl_sim::Error::Ptx { .. } => CUDA_ERROR_INVALID_PTX,
            kdsl_sim::Error::OutOfMemory(_) => CUDA_ERROR_OUT_OF_MEMORY,
            kdsl_sim::Error::Address { .. } => CUDA_ERROR_ILLEGAL_ADDRESS,
            _ => CUDA_ERROR_INVALID_VALUE,
        };
        Self(code, error.to_string())
    }
}
