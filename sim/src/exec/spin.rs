//! Recognises a spin-wait, so that the warp yields to the threads that it is waiting for.

/// A warp yields once its iterations have scored this much.
const YIELD_SCORE: u32 = 4096;
/// The score of an iteration that polls the same addresses as the last, with memory unchanged.
const REPEAT_SCORE: u32 = YIELD_SCORE / 4;

#[derive(Default)]
pub(super) struct Spin {
    /// A hash of the addresses that strong reads have polled in this iteration; 0 for none.
    polled: u64,
    /// That hash and the launch's count of strong writes, at the end of the last polling iteration.
    last: (u64, u64),
    score: u32,
}

impl Spin {
    /// Notes an atomic or `volatile` read.
    pub fn note_poll(&mut self, address: u64) {
        self.polled = (self.polled.rotate_left(7) ^ address) | 1 << 63;
    }

    /// Ends an iteration, and says whether to yield. Polling the same unchanged memory yields
    /// soon; any other polling does so eventually, since it too may be waiting.
    pub fn iterate(&mut self, strong_writes: u64) -> bool {
        if self.polled == 0 {
            return false;
        }
        let this = (std::mem::take(&mut self.polled), strong_writes);
        let repeats = std::mem::replace(&mut self.last, this) == this;
        self.score += if repeats { REPEAT_SCORE } else { 1 };
        let yields = self.score >= YIELD_SCORE;
        if yields {
            self.score = 0;
        }
        yields
    }
}
