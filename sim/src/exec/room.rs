//! Ends a launch whose records outgrow the host, before a failed allocation aborts the process.

use super::{Outcome, Stop};

/// The host is asked for room each time the records have grown by this much.
const STRIDE: usize = 16 << 20;
/// Covers the next stride, and all that is too small to count.
const HEADROOM: usize = 128 << 20;

/// The bytes allocated since the host was last asked.
#[derive(Default)]
pub(super) struct Room(usize);

impl Room {
    /// Counts an allocation. One that may be larger than the headroom must be counted beforehand.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Outcome {
        self.0 += bytes;
        if self.0 < STRIDE { Ok(()) } else { self.ask(bytes) }
    }

    #[cold]
    fn ask(&mut self, bytes: usize) -> Outcome {
        self.0 = 0;
        let mut trial = Vec::<u8>::new();
        trial.try_reserve_exact(bytes + HEADROOM).map_err(|_| Stop::NoRoom)?;
        // Otherwise the compiler drops the allocation, and takes it to have succeeded.
        std::hint::black_box(trial);
        Ok(())
    }
}
