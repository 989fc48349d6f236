//! Packs GGML's blocks into the words that a [`Block`](super::Block) decodes.
//!
//! A format with blocks of 256 keeps its bytes. Up to eight blocks of 32 become one that begins
//! with room for eight scales, and four-bit and five-bit quants then lie as Q4_K's and Q5_K's do.
//! Q5_1's minimums come last.

use std::ops::Range;

use kdsl::prelude::*;

use super::{Packing, Quant};

/// The bytes of a packed block's scales, and of its fifth bits.
const SCALES: usize = 16;
const FIFTH_BITS: usize = 32;

/// Packs rows of bytes. What lies past the last row, or past the end of a row, becomes zeros.
#[kernel]
pub(super) fn pack_blocks(weight: In<2>, packed: Out<5>, packing: Packing) {
    let (quant, bytes) = (packing.quant, packing.block_bytes());
    let [row, word] = threads([packed.dim(3), packed.dim(4)]);
    let (group, block) = (packed.axis(0).blocks(1), packed.axis(1).blocks(1));
    let (row, word) = (packed.axis(3).over(row), packed.axis(4).over(word));
    let (size, chunk_bytes) = (quant.block_bytes(), 4 * word.len());
    let stride = size * (packing.block / quant.block_weights());

    let source = |at: Tile| weight.load((group * row.len() + row, block * stride + at)).u32();
    // Fills a part of the block, from a function of each byte's place within that part.
    let fill = |part: Range<usize>, byte_at: &dyn Fn(Tile) -> Tile| {
        for chunk in axis(part.len().div_ceil(chunk_bytes)).steps(1) {
            let byte = axis(4);
            let bytes = byte_at((chunk * word.len() + word) * 4 + byte);
            let to = (group, block, chunk + part.start / chunk_bytes, row, word);
            packed.store(to, (bytes << (byte * 8).u32()).sum(byte));
        }
    };

    if !packing.has_float_scales() {
        return fill(0..bytes, &source);
    }
    let halves_at = |first: usize| move |at: Tile| source(at / 2 * size + first + at % 2);
    fill(0..SCALES, &halves_at(0));
    if quant == Quant::Q8_0 {
        return fill(SCALES..bytes, &|at| source(at / 32 * size + 2 + at % 32));
    }
    let (header, end) = if quant == Quant::Q5_1 { (4, bytes - SCALES) } else { (2, bytes) };
    if quant == Quant::Q5_1 {
        fill(end..bytes, &halves_at(2));
    }
    if quant != Quant::Q4_0 {
        // Bit r of byte l belongs to weight l of run r.
        fill(SCALES..SCALES + FIFTH_BITS, &|at| {
            let run = axis(packing.runs());
            let fifth = source(run * size + header + at / 8) >> (at % 8).u32() & 1;
            (fifth << run.index().u32()).sum(run)
        });
    }
    // Byte l of 32 holds weight l of two runs, where GGML has weights l and l + 16 of one.
    fill(end - packing.block / 2..end, &|at| {
        let nibble =
            |run: Tile| source(run * size + (size - 16) + at % 16) >> (at / 16 % 2 * 4).u32() & 15;
        nibble(at / 32 * 2) | nibble(at / 32 * 2 + 1) << 4
    });
}
