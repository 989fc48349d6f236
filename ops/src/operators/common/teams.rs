//! Shared by the memory-bound operators that work row by row: how a GPU block's threads are divided
//! among rows, and when a CPU uses non-temporal stores.
//!
//! A *team* is the threads that share one row.

use kdsl::DType;

use crate::harness::{Knob, MAX_COUNT, Result};

/// A *word* is the widest load or store of a GPU thread.
pub(crate) const WORD_BYTES: usize = 16;
pub(crate) const MAX_BLOCK: usize = 1024;

/// A CPU writes an output of this many KiB with non-temporal stores, since it would not stay in the
/// last-level cache beside its inputs.
pub(crate) const STREAM_KB: usize = 4 << 10;
/// A `stream_kb` that no output reaches.
pub(crate) const NEVER_STREAM: usize = MAX_COUNT;

const SECTOR_BYTES: usize = 32;
const WARP: usize = 32;
/// Short rows share a block until it has this many threads.
const USUAL_BLOCK: usize = 128;

/// The words that cover a row. If its bytes are not a multiple of a word, it may begin anywhere in
/// its first sector.
pub(crate) fn row_words(len: usize, dtype: DType) -> usize {
    let bytes = len * dtype.size();
    let lead = match bytes % WORD_BYTES {
        0 => 0,
        odd => SECTOR_BYTES - (1 << odd.trailing_zeros()),
    };
    (bytes + lead).div_ceil(WORD_BYTES)
}

/// A block of `rows` teams, each of `lanes` threads that take a row's words in turn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Teams {
    pub rows: usize,
    pub lanes: usize,
    /// The words that a thread has in flight.
    pub lane_words: usize,
}

impl Teams {
    /// Settles `lane_words` and `block` for rows of `words`. By default a thread takes up to
    /// `usual_words`, and a team has enough threads for that, and at least `least_lanes` (capped at
    /// a warp).
    pub fn choose(
        [block, lane_words]: [&Knob; 2],
        words: usize,
        least_lanes: usize,
        usual_words: usize,
    ) -> Result<Self> {
        let lane_words = lane_words.or(words.div_ceil(WARP).min(usual_words))?;
        // A shuffle reduction needs a power of two of lanes, or whole warps.
        let wanted = match words.div_ceil(lane_words).max(least_lanes.min(WARP)) {
            few @ ..WARP => few.next_power_of_two(),
            many => many.next_multiple_of(WARP).min(MAX_BLOCK),
        };
        let block = block.or(USUAL_BLOCK.div_ceil(wanted) * wanted)?;
        let lanes = (wanted..block).find(|&lanes| block.is_multiple_of(lanes)).unwrap_or(block);
        Ok(Self { rows: block / lanes, lanes, lane_words })
    }
}
