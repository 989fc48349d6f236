//! Ends a launch that outgrows the host's memory, before a failed allocation aborts the process.

use super::{Outcome, Stop};

/// A trial allocation is made each time the launch has grown by this much.
const STRIDE: usize = 16 << 20;
/// The size of the trial. It covers the next stride, and all that is too small to count.
const HEADROOM: usize = 128 << 20;

/// The bytes allocated since the last trial.
#[derive(Default)]
pub(super) struct HostMemory(usize);

impl HostMemory {
    /// Counts an allocation. One that may be larger than the headroom must be counted beforehand.
    #[inline]
    pub fn charge(&mut self, bytes: usize) -> Outcome {
        self.0 += bytes;
        if self.0 < STRIDE { Ok(()) } else { self.probe(bytes) }
    }

    #[cold]
    fn probe(&mut self, bytes: usize) -> Outcome {
        self.0 = 0;
        let mut trial = Vec::<u8>::new();
        trial.try_reserve_exact(bytes + HEADROOM).map_err(|_| Stop::OutOfHostMemory)?;
        // Otherwise the compiler drops the allocation, and takes it to have succeeded.
        std::hint::black_box(trial);
        Ok(())
    }
}
