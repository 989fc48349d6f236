//! Which kernel runs, and how it is cut.

use itertools::iproduct;
use kdsl::Target;

use super::{
    Shape,
    kernels::{GatedRelPosBias, GatedRelPosBiasSimd},
};
use crate::{
    Result, Tunables,
    choices::{Choices, Schedule},
    teams::{STREAM_CANDIDATES, STREAM_KB, Teams, WORD_BYTES, row_words},
};

pub(super) const TUNABLES: [&str; 6] =
    ["schedule", "block", "lane_words", "sequences", "rows_per_block", "stream_kb"];

/// About this many rows at once keep a GPU busy.
const BUSY_ROWS: usize = 2048;
/// A CPU's block sums `weight` once for all of its rows.
const MAX_SIMD_ROWS: usize = 128;

#[derive(Clone, Debug)]
pub(super) enum Cut {
    Teams(GatedRelPosBias),
    Simd(GatedRelPosBiasSimd),
}

pub(super) fn choose(target: Target, shape: &Shape, pinned: &Tunables) -> Result<(Cut, Tunables)> {
    let (mut choices, gpu) = (Choices::new(pinned), target.is_cuda());
    let schedules = [
        Schedule { name: "teams", tunables: &TUNABLES[1..4], lacks: (!gpu).then_some("a GPU") },
        Schedule { name: "simd", tunables: &TUNABLES[3..], lacks: gpu.then_some("a CPU") },
    ];
    let cut = match choices.schedule(&schedules, "teams")? {
        "teams" => Cut::Teams(teams(shape, &mut choices)?),
        _ => Cut::Simd(simd(shape, &mut choices)?),
    };
    Ok((cut, choices.chosen))
}

fn teams(shape: &Shape, choices: &mut Choices<'_>) -> Result<GatedRelPosBias> {
    let Shape { batch, seq, num_heads, head_size, dtype, .. } = *shape;
    let (words, word) = (row_words(seq.max(1), dtype), WORD_BYTES / dtype.size());
    let Teams { rows, lanes, lane_words } = Teams::choose(choices, words, head_size / 2, 8)?;

    // Sequences share a load of `rel_pos` where their rows are aligned alike, and blocks are plenty.
    let all_rows = num_heads.saturating_mul(seq);
    let suits = |&share: &usize| {
        batch.is_multiple_of(share)
            && all_rows.saturating_mul(batch / share) >= BUSY_ROWS
            && (seq.is_multiple_of(word) || all_rows.saturating_mul(seq).is_multiple_of(2 * word))
    };
    let sequences = choices.count("sequences", [4, 3, 2].into_iter().find(suits).unwrap_or(1))?;
    let step = lanes * lane_words.min(words.div_ceil(lanes)) * word;
    Ok(GatedRelPosBias { rows, lanes, step, sequences })
}

fn simd(shape: &Shape, choices: &mut Choices<'_>) -> Result<GatedRelPosBiasSimd> {
    let Shape { batch, seq, num_heads, dtype, .. } = *shape;
    let bytes = [batch, num_heads, seq, seq].into_iter().fold(dtype.size(), usize::saturating_mul);
    let even_share = seq.max(1).div_ceil(seq.max(1).div_ceil(MAX_SIMD_ROWS));
    Ok(GatedRelPosBiasSimd {
        rows: choices.count("rows_per_block", even_share)?,
        sequences: choices.count("sequences", batch.clamp(1, 4))?,
        stream: bytes >= choices.count("stream_kb", STREAM_KB)? << 10,
    })
}

pub(super) fn candidates(target: Target) -> Vec<Tunables> {
    if !target.is_cuda() {
        let both = iproduct!([16, 64, 256], STREAM_CANDIDATES);
        let pins = |(rows, kb)| Tunables::new().with("rows_per_block", rows).with("stream_kb", kb);
        return both.map(pins).collect();
    }
    iproduct!([64, 128, 256, 512], [2, 4, 8])
        .map(|(block, words)| Tunables::new().with("block", block).with("lane_words", words))
        .collect()
}
