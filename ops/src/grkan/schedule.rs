//! How both directions choose their tiles. Only the shape decides, so a card's bits are any card's.

use kdsl::Target;

use super::{Shape, kernels::Tiling};
use crate::{
    Result, Tunables,
    choices::{Choices, Schedule, combinations},
    pieces::{self, aligned_vector},
};

pub(super) const TUNABLES: &[&str] = &["schedule", "block", "rows_per_block"];

/// One block adds up all blocks' sums, so going backward a longer tensor gets longer blocks.
pub(super) const MOST_SUMMED_BLOCKS: usize = 2048;
/// About this many elements are worth handing to another CPU thread.
const CPU_BLOCK_ELEMENTS: usize = 8192;
/// The most 16-byte vectors of a tensor that a GPU thread has in flight.
const HELD: usize = 4;

pub(super) fn choose(
    shape: &Shape,
    most_blocks: usize,
    choices: &mut Choices<'_>,
) -> Result<Tiling> {
    choices.schedule(&[Schedule::new("tiled", &[])], "tiled")?;
    let channels = shape.channels();
    let mut tiling = if choices.target.is_cuda() {
        let block = choices.multiple("block", 128, 32)?;
        let vector = aligned_vector(channels, 16 / shape.dtype.size());
        let lanes = (channels / vector).div_ceil(HELD - 1).next_power_of_two().min(32);
        let step = channels.min(HELD * lanes * vector);
        Tiling { block, lanes, vector, step, rows_per_block: block / lanes }
    } else {
        let vector = pieces::lanes(choices.target);
        let rows = CPU_BLOCK_ELEMENTS.div_ceil(channels).next_power_of_two().min(shape.rows.max(1));
        Tiling { block: 32, lanes: 32, vector, step: vector, rows_per_block: rows }
    };
    let fewest_rows = shape.rows.div_ceil(most_blocks.div_ceil(shape.groups)).max(1);
    let rows = fewest_rows.next_multiple_of(tiling.rows_per_block);
    tiling.rows_per_block = choices.count("rows_per_block", rows)?;
    Ok(tiling)
}

pub(super) fn candidates(target: Target) -> Vec<Tunables> {
    let rows = ("rows_per_block", &[8, 16, 32, 64, 128][..]);
    match target.is_cuda() {
        true => combinations(&[("block", &[64, 128, 256]), rows]),
        false => combinations(&[rows]),
    }
}
