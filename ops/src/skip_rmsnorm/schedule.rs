//! Which kernel runs, and how it is cut. Nothing here depends on the number of rows.

use kdsl::{DType, Target};

use super::Shape;
use crate::{
    Result, Tunables,
    choices::{Choices, Schedule, combinations, combinations_for},
    teams::{MAX_BLOCK, STREAM_CANDIDATES, STREAM_KB, Teams, WORD_BYTES, row_words},
};

pub(super) const TUNABLES: &[&str] =
    &["schedule", "block", "lane_words", "cluster", "rows_per_block", "stream_kb"];

/// A long row's block, whose threads get 128 registers each, and the floats that they hold without
/// spilling. In a larger block they hold fewer.
const LONG_BLOCK: usize = 512;
const MAX_HELD: usize = 48;
/// The floats that a thread holds of a shorter row: enough loads in flight to hide their latency.
const USUAL_HELD: usize = 16;
const MAX_CLUSTER: usize = 8;
/// The longest row that a CPU keeps, as f32, between its two sweeps.
const MAX_CACHED: usize = 1 << 22;
/// Short rows share a CPU's block, where the latency of one's sum hides behind the others.
const BLOCK_ELEMENTS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    OnePass { rows: usize, lanes: usize, cluster: usize, stream_bytes: usize },
    TwoPass { lanes: usize, step: usize },
}

/// A row, as a GPU moves it.
#[derive(Clone, Copy)]
struct Row {
    words: usize,
    /// The elements in a word.
    word: usize,
}

impl Row {
    fn new(hidden: usize, dtype: DType) -> Self {
        Self { words: row_words(hidden, dtype), word: WORD_BYTES / dtype.size() }
    }

    /// The fewest blocks of this size whose registers hold it, if the target can cluster so many.
    fn cluster(self, block: usize, target: Target) -> Option<usize> {
        let blocks =
            self.words.div_ceil(block.min(LONG_BLOCK) * (MAX_HELD / self.word)).next_power_of_two();
        (blocks <= if target.has_clusters() { MAX_CLUSTER } else { 1 }).then_some(blocks)
    }
}

pub(super) fn choose(shape: &Shape, choices: &mut Choices<'_>) -> Result<Cut> {
    let (&Shape { hidden, dtype, .. }, target) = (shape, choices.target);
    let row = Row::new(hidden, dtype);
    let block = choices.pinned.count("block").unwrap_or(LONG_BLOCK).clamp(1, MAX_BLOCK);
    let cluster = row.cluster(block, target);
    let one_pass = Schedule::new("one-pass", &TUNABLES[1..]);
    let one_pass = match target.is_cuda() {
        true => one_pass.needs("a row that fits in registers", cluster.is_some()),
        false => one_pass.needs("a row that fits in cache", hidden <= MAX_CACHED),
    };
    let two_pass = Schedule::new("two-pass", &["block", "lane_words"]);
    Ok(match choices.schedule(&[one_pass, two_pass], "one-pass")? {
        "one-pass" if target.is_cuda() => {
            let cluster = choices.count("cluster", cluster.unwrap_or(1))?;
            let words = row.words.div_ceil(cluster);
            let usual = words.div_ceil(block).max(USUAL_HELD / row.word);
            let Teams { rows, lanes, .. } = Teams::choose(choices, words, 1, usual)?;
            Cut::OnePass { rows, lanes, cluster, stream_bytes: 0 }
        }
        "one-pass" => {
            let rows = choices.count("rows_per_block", (BLOCK_ELEMENTS / hidden).clamp(1, 8))?;
            let stream_bytes = choices.count("stream_kb", STREAM_KB)? << 10;
            Cut::OnePass { rows, lanes: 1, cluster: 1, stream_bytes }
        }
        _ if target.is_cuda() => {
            let lanes = choices.count("block", row.words.next_multiple_of(32).min(MAX_BLOCK))?;
            let words = choices.at_most("lane_words", 8 / row.word, row.words.div_ceil(lanes))?;
            Cut::TwoPass { lanes, step: lanes * words * row.word }
        }
        _ => Cut::TwoPass { lanes: 1, step: target.vector_bytes() },
    })
}

pub(super) fn candidates(shape: &Shape, target: Target) -> Vec<Tunables> {
    if !target.is_cuda() {
        return combinations(&[("rows_per_block", &[1, 4, 16]), STREAM_CANDIDATES]);
    }
    let schedule = match Row::new(shape.hidden, shape.dtype).cluster(LONG_BLOCK, target) {
        Some(_) => "one-pass",
        None => "two-pass",
    };
    combinations_for(schedule, &[("block", &[128, 256, 512, 1024]), ("lane_words", &[1, 2, 4])])
}
