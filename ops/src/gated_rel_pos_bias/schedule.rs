//! Which kernel runs, and how it is cut.

use kdsl::Target;

use super::Shape;
use crate::{
    Result, Tunables,
    choices::{Choices, Schedule, combinations},
    pieces::even_piece,
    teams::{STREAM_CANDIDATES, STREAM_KB, Teams, WORD_BYTES, row_words},
};

pub(super) const TUNABLES: &[&str] =
    &["schedule", "block", "lane_words", "sequences", "rows_per_block", "stream_kb"];

/// About this many rows at once keep a GPU busy.
pub(super) const BUSY_ROWS: usize = 2048;
/// A CPU's block sums `weight` once for all of its rows. A small case needs more blocks, to keep
/// the threads even.
const STREAMED_ROWS: usize = 128;
const CACHED_ROWS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    Teams { rows: usize, lanes: usize, step: usize, sequences: usize },
    Simd { rows: usize, sequences: usize, stream: bool },
}

pub(super) fn choose(shape: &Shape, choices: &mut Choices<'_>) -> Result<Cut> {
    let on_gpu = choices.target.is_cuda();
    let schedules = [
        Schedule::new("teams", &[]).needs("a GPU", on_gpu),
        Schedule::new("simd", &[]).needs("a CPU", !on_gpu),
    ];
    match choices.schedule(&schedules, "teams")? {
        "teams" => teams(shape, choices),
        _ => simd(shape, choices),
    }
}

fn teams(shape: &Shape, choices: &mut Choices<'_>) -> Result<Cut> {
    let Shape { batch, seq, num_heads, head_size, dtype, .. } = *shape;
    let (words, word) = (row_words(seq.max(1), dtype), WORD_BYTES / dtype.size());
    let Teams { rows, lanes, lane_words } = Teams::choose(choices, words, head_size / 2, 8)?;

    // Sequences share a load of `rel_pos` where their rows are aligned alike, and blocks are plenty.
    let all_rows = num_heads * seq;
    let suits = |&share: &usize| {
        batch.is_multiple_of(share)
            && all_rows.saturating_mul(batch / share) >= BUSY_ROWS
            && (seq.is_multiple_of(word) || all_rows.saturating_mul(seq).is_multiple_of(2 * word))
    };
    let sequences = choices.count("sequences", [4, 3, 2].into_iter().find(suits).unwrap_or(1))?;
    let step = lanes * lane_words.min(words.div_ceil(lanes)) * word;
    Ok(Cut::Teams { rows, lanes, step, sequences })
}

fn simd(shape: &Shape, choices: &mut Choices<'_>) -> Result<Cut> {
    let Shape { batch, seq, num_heads, dtype, .. } = *shape;
    let bytes = [batch, num_heads, seq, seq].into_iter().fold(dtype.size(), usize::saturating_mul);
    let stream = bytes >= choices.count("stream_kb", STREAM_KB)? << 10;
    let most_rows = if stream { STREAMED_ROWS } else { CACHED_ROWS };
    Ok(Cut::Simd {
        rows: choices.count("rows_per_block", even_piece(seq, most_rows))?,
        sequences: choices.count("sequences", batch.clamp(1, 4))?,
        stream,
    })
}

pub(super) fn candidates(target: Target) -> Vec<Tunables> {
    match target.is_cuda() {
        true => combinations(&[("block", &[64, 128, 256, 512]), ("lane_words", &[2, 4, 8])]),
        false => combinations(&[("rows_per_block", &[16, 64, 256]), STREAM_CANDIDATES]),
    }
}
