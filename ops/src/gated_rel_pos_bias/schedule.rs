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
    teams::{Teams, WORD_BYTES, row_words},
};

pub(super) const TUNABLES: [&str; 5] = ["schedule", "block", "lane_words", "sequences", "rows"];

/// About this many rows at once keep a GPU busy.
const BUSY_ROWS: usize = 2048;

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
        _ => Cut::Simd(GatedRelPosBiasSimd {
            rows: choices.count("rows", shape.seq.clamp(1, 32))?,
            sequences: choices.count("sequences", shape.batch.clamp(1, 4))?,
        }),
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

pub(super) fn candidates(target: Target) -> Vec<Tunables> {
    if !target.is_cuda() {
        return [8, 16, 32, 64].map(|rows| Tunables::new().with("rows", rows)).into();
    }
    iproduct!([64, 128, 256, 512], [2, 4, 8])
        .map(|(block, words)| Tunables::new().with("block", block).with("lane_words", words))
        .collect()
}
