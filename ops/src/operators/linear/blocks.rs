//! GGML's block formats, decoded in a kernel.
//!
//! A weight is repacked once into 32-bit words of shape `[group, block, chunk, row, word]`:
//!
//! - A *block* is 256 weights of a row, or up to eight of GGML's blocks of 32.
//! - A *run* is the 16 or 32 weights of a block that share a scale.
//! - A *chunk* is the words of a block that one load fetches.
//! - A *group* is the rows that neighbouring lanes hold.
//!
//! So each lane decodes its own row with constant shifts, and a warp's loads are coalesced.

mod pack;

use std::cmp::Ordering;

use kdsl::{Target, prelude::*};

use super::Quant;
use crate::{
    op::{Error, Queue, Result, Tensor},
    operators::common::pieces::lanes,
};

/// A multiple of the rows of a group, on every target.
pub(crate) const GROUP_ROWS: usize = 16;

/// A CPU's software prefetch distance. The hardware prefetcher can't keep up with a single stream
/// from DRAM.
const BYTES_AHEAD: usize = 2048;
const LINE_BYTES: usize = 64;

/// The f32 whose unit in the last place is 1.
const TWO_TO_23: f32 = 8_388_608.0;

/// How rows of `k` weights are packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub quant: Quant,
    /// The weights in a packed block, and the blocks of a row.
    pub block: usize,
    pub blocks: usize,
}

impl Packing {
    /// Chooses the block length that needs the least padding.
    pub fn new(quant: Quant, k: usize) -> Self {
        let of = |block: usize| Self { quant, block, blocks: k.div_ceil(block) };
        let able =
            [256, 192, 128, 64].into_iter().filter(|block| block % quant.block_weights() == 0);
        able.map(of).min_by_key(|packing| packing.blocks * packing.block_bytes()).unwrap_or(of(256))
    }

    /// The weights in a run.
    pub fn run_len(self) -> usize {
        if self.quant == Quant::Q6K { 16 } else { 32 }
    }

    pub fn runs(self) -> usize {
        self.block / self.run_len()
    }

    /// Whether each run has its own f16 scale. In the K formats it has an integer multiple of the
    /// block's.
    pub fn has_float_scales(self) -> bool {
        self.quant.block_weights() == self.run_len()
    }

    /// A block of under 256 weights drops only quants, and keeps the room for a whole block's
    /// scales.
    fn block_bytes(self) -> usize {
        let whole = self.quant.block_bytes() * (256 / self.quant.block_weights());
        whole - (256 - self.block) / if self.quant == Quant::Q8_0 { 1 } else { 2 }
    }

    /// The shape of the words of `n` rows.
    pub fn shape(self, target: Target, n: usize) -> [usize; 5] {
        let (rows, words) = if target.is_cuda() { (GROUP_ROWS, 4) } else { (lanes(target), 1) };
        [n.div_ceil(rows), self.blocks, self.block_bytes().div_ceil(4 * words), rows, words]
    }

    pub fn bytes(self, target: Target, n: usize) -> usize {
        self.shape(target, n).into_iter().fold(size_of::<u32>(), usize::saturating_mul)
    }

    /// Views `bytes` as the packed words of `matrices` matrices, of `n` rows each.
    pub fn words(
        self,
        target: Target,
        [matrices, n]: [usize; 2],
        bytes: &Tensor,
    ) -> Result<Tensor> {
        let mut shape = self.shape(target, n);
        shape[0] *= matrices;
        let misfit = |error| Error::Invalid(format!("a packed weight: {error}"));
        bytes.carve(0, DType::U32, &shape).map_err(misfit)
    }

    /// Packs rows of GGML's blocks. A matrix can be packed in pieces that start at multiples of
    /// [`GROUP_ROWS`], and are then simply concatenated.
    pub fn pack(self, queue: &Queue, rows: &Tensor, bytes: &Tensor) -> Result<()> {
        let words = self.words(queue.target(), [1, rows.shape()[0]], bytes)?;
        queue.launch(pack::PackBlocks { packing: self }.bind(&rows.dynamic(0)?, &words.dynamic(0)?))
    }
}

/// A weight of a run is `unit · scale · quant − offset`.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub unit: Tile,
    /// A small integer, where `unit` is the same for the whole block.
    pub scale: Option<Tile>,
    pub offset: Option<Tile>,
}

/// One packed block in each of some rows.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub packing: Packing,
    pub packed: Weights<5>,
    pub group: Tile,
    pub block: Tile,
    pub row: Tile,
}

impl Block {
    /// The words that one load fetches for a row.
    pub fn chunk_len(self) -> usize {
        self.packed.dim(4)
    }

    /// Returns a function from a word's index to the chunk that begins there. A GPU has the
    /// registers to load all chunks here, so that they are in flight together, ahead of a dependent
    /// launch's wait.
    #[helper]
    pub fn chunks(self, word: Axis) -> impl Fn(usize) -> Tile {
        let load = move |chunk| {
            let words = self.packed.load((self.group, self.block, chunk, self.row, word));
            words
        };
        let ahead = if target().is_cuda() { self.packed.dim(2) } else { 0 };
        let held: Vec<_> = (0..ahead).map(load).collect();
        move |first| {
            let chunk = first / self.chunk_len();
            held.get(chunk).copied().unwrap_or_else(|| load(chunk))
        }
    }

    /// On a CPU, prefetches one run's share of a later block, which may be in the next group.
    /// Prefetching a whole block at once would stall until most of it had arrived.
    pub fn prefetch(self, run: usize) {
        let (chunks, chunk_bytes) = (self.packed.dim(2), 4 * self.packed.dim(3) * self.chunk_len());
        let (ahead, each) =
            (BYTES_AHEAD.div_ceil(chunks * chunk_bytes), (LINE_BYTES / chunk_bytes).max(1));
        let [first, end] =
            [run, run + 1].map(|run| run * chunks.div_ceil(each) / self.packing.runs());
        for line in first..end {
            self.packed.view((self.group, self.block + ahead, line * each, 0, 0)).prefetch();
        }
    }

    fn word(self, at: usize) -> Tile {
        let len = self.chunk_len();
        self.packed.load((self.group, self.block, at / len, self.row, at % len))
    }

    /// Returns a function from a run's index to its scale and offset, which it computes on demand.
    #[helper]
    pub fn runs(self) -> Box<dyn Fn(usize) -> Run> {
        match self.packing.quant {
            Quant::Q4K | Quant::Q5K => {
                let [units, low, middle, high] = [0, 1, 2, 3].map(|at| self.word(at));
                let (d, dmin) = (half(units, 0), half(units, 1));
                let top_bits = |word: Tile| word >> 2 & 0x3030_3030;
                let scales = [low & 0x3f3f_3f3f, high & 0x0f0f_0f0f | top_bits(low)];
                let minimums = [middle & 0x3f3f_3f3f, high >> 4 & 0x0f0f_0f0f | top_bits(middle)];
                let pick =
                    |words: [Tile; 2], run: usize| (words[run / 4] >> (run % 4 * 8) & 63).i32();
                Box::new(move |run| {
                    let scale = pick(scales, run);
                    let minimum = pick(minimums, run).f32();
                    let offset = dmin * minimum;
                    Run { unit: d, scale: Some(scale), offset: Some(offset) }
                })
            }
            Quant::Q6K => {
                let d = half(self.word(52), 0);
                let middle = 32.0 * d;
                Box::new(move |run| {
                    let scale = self.word(48 + run / 4).i32() << (24 - run % 4 * 8) >> 24;
                    let offset = middle * scale.f32();
                    Run { unit: d, scale: Some(scale), offset: Some(offset) }
                })
            }
            Quant::Q4_0 | Quant::Q5_0 | Quant::Q8_0 => Box::new(move |run| {
                let d = half(self.word(run / 2), run % 2);
                let offset = match self.packing.quant {
                    Quant::Q4_0 => Some(8.0 * d),
                    Quant::Q5_0 => Some(16.0 * d),
                    _ => None,
                };
                Run { unit: d, scale: None, offset }
            }),
            Quant::Q5_1 => Box::new(move |run| {
                let d = half(self.word(run / 2), run % 2);
                let minimum = half(self.word(12 + 4 * self.packing.runs() + run / 2), run % 2);
                Run { unit: d, scale: None, offset: Some(-minimum) }
            }),
        }
    }

    /// A run's quants, four to a word as [`dot4`] takes them. They lie in one or two ranges of
    /// words. `words(first)` must load the caller's words of the range that begins at `first`.
    pub fn quants(self, run: usize, words: impl Fn(usize) -> Tile) -> Tile {
        // Moves each byte's bit `from` to its bit `to`, and leaves the other bits to be masked.
        let moved = |word: Tile, from: usize, to: usize| match from.cmp(&to) {
            Ordering::Less => word << (to - from),
            Ordering::Equal => word,
            Ordering::Greater => word >> (from - to),
        };
        let nibbles = |first: usize, upper: usize| moved(words(first), 4 * upper, 0) & 0x0f0f_0f0f;
        match self.packing.quant {
            Quant::Q4_0 | Quant::Q4K => nibbles(4 + run / 2 * 8, run % 2),
            Quant::Q5_0 | Quant::Q5_1 | Quant::Q5K => {
                nibbles(12 + run / 2 * 8, run % 2) | moved(words(4), run, 4) & 0x1010_1010
            }
            Quant::Q6K => {
                let (half, quarter, part) = (run / 8, run / 2 % 4, run % 2);
                let low = nibbles(16 * half + 4 * (run % 4), quarter / 2);
                low | moved(words(32 + 8 * half + 4 * part), 2 * quarter, 4) & 0x3030_3030
            }
            Quant::Q8_0 => words(4 + 8 * run).i32(),
        }
    }

    /// The weights at positions `k` of a run, in `f32`.
    #[helper]
    pub fn weights(self, run: usize, factors: Run, k: Axis) -> Tile {
        let (word, len) = (k >> 2, self.chunk_len());
        let quants = self.quants(run, |first| {
            self.packed.load((
                self.group,
                self.block,
                first / len + word / len,
                self.row,
                word % len,
            ))
        });
        // OR-ing a byte into the mantissa of 2²³ avoids an int-to-float conversion, which is slow
        // on a GPU.
        let (bytes, zero) = match self.packing.quant {
            Quant::Q8_0 => (quants.u32() ^ 0x8080_8080u32, TWO_TO_23 + 128.0),
            _ => (quants, TWO_TO_23),
        };
        let quant =
            (bytes >> ((k & 3) * 8).u32() & 255 | TWO_TO_23.to_bits()).bitcast(DType::F32) - zero;
        let scaled = factors.scale.map_or(factors.unit, |scale| factors.unit * scale.f32()) * quant;
        factors.offset.map_or(scaled, |offset| scaled - offset)
    }
}

/// One of a word's two `f16`s.
fn half(word: Tile, which: usize) -> Tile {
    let word = if which == 0 { word } else { word >> 16 };
    word.cast(DType::U16).bitcast(DType::F16).f32()
}
