//! Picks a schedule and its tunables for a problem, and lists those worth timing.
//!
//! A GPU's defaults come from a cost model, and not from timings: enough blocks to fill the GPU,
//! and so little re-reading of x that the weights remain most of the traffic.

use itertools::Itertools;
use kdsl::{DType, Isa, Target};

use super::{
    Forward, ForwardTunables, MAX_STATIC_TOKENS,
    kernels::{Panels, Schedule, Stripes, TensorCores},
};
use crate::{
    harness::MAX_COUNT,
    op::{self, Choice, Result, Tunables},
    operators::common::{FULL_GRID, pieces::even_piece, residency::Residency},
};

#[derive(Choice, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Stripes,
    SplitK,
    TensorCore,
    Panels,
}

/// With fewer blocks, too many SMs idle.
const FEWEST_BLOCKS: usize = 96;
/// The largest portable cluster.
const MAX_SPLIT: usize = 8;
/// The fewest elements of k that are worth a split of their own.
const LEAST_PART: usize = 256;
/// The most 32-element pieces of k that tensor cores accumulate in one sum, since they truncate
/// where f32 rounds.
const MAX_CHAIN: usize = 6;
/// The smallest L2 that a server's core is likely to have.
const L2_BYTES: usize = 512 << 10;

/// A schedule, and the blocks that it makes.
pub(super) struct Config {
    pub schedule: Schedule,
    /// The tokens and the experts of a block.
    pub tile: [usize; 2],
    /// The parts of k.
    pub split: usize,
}

fn suits_tensor_cores(shape: &Forward) -> bool {
    shape.x_dtype == DType::BF16 || [shape.x_dtype, shape.w_dtype] == [DType::F16; 2]
}

fn schedules(shape: &Forward, t: &ForwardTunables) -> [op::Schedule<Kind>; 4] {
    let on_gpu = |kind, own: &[_]| op::Schedule::new(kind, own).needs("a GPU", t.target.is_cuda());
    let stripes = [&t.block, &t.tokens_per_group, &t.elems_per_block, &t.split];
    [
        on_gpu(Kind::Stripes, &stripes[..3]),
        on_gpu(Kind::SplitK, &stripes),
        on_gpu(Kind::TensorCore, &[&t.tile_m, &t.tile_n, &t.warps, &t.split])
            .needs("x in bf16, or x and weight in f16", suits_tensor_cores(shape)),
        op::Schedule::new(Kind::Panels, &[&t.tokens_per_group, &t.elems_per_block, &t.chunk])
            .needs("a CPU", !t.target.is_cuda()),
    ]
}

/// The m on which to base any choice that affects the order of summation. Larger batches fall into
/// three classes, so that a server compiles few kernels.
fn nominal_tokens(shape: &Forward) -> usize {
    match shape.m {
        _ if shape.batch_invariant => 16,
        m if m > 1024 => 4096,
        m if m > 128 => 512,
        m if m > MAX_STATIC_TOKENS => 64,
        m => m.max(1),
    }
}

fn preferred(shape: &Forward, target: Target) -> Kind {
    let m = nominal_tokens(shape);
    // A `stripes` block reads all of x for an expert or two, which is acceptable only while x is
    // small.
    let x_is_small = m * shape.x_dtype.size() <= 2 * shape.w_dtype.size();
    let tiles_fill_the_card = shape.n.div_ceil(16) * m.div_ceil(32) * MAX_SPLIT >= FULL_GRID / 2;
    let few_blocks = shape.n * m.div_ceil(MAX_STATIC_TOKENS) < FULL_GRID;
    if !target.is_cuda() {
        Kind::Panels
    } else if !x_is_small && tiles_fill_the_card && suits_tensor_cores(shape) {
        Kind::TensorCore
    } else if shape.k >= 1024 && (few_blocks || (m <= MAX_STATIC_TOKENS && !x_is_small)) {
        Kind::SplitK
    } else {
        Kind::Stripes
    }
}

pub(super) fn choose(shape: &Forward, t: &ForwardTunables) -> Result<Config> {
    let schedule = match t.schedule.choose(&schedules(shape, t), preferred(shape, t.target))? {
        Kind::Panels => Schedule::Panels(panels(shape, t)?),
        Kind::TensorCore => Schedule::TensorCores(tensor_cores(shape, t)?),
        name => Schedule::Stripes(stripes(shape, name == Kind::SplitK, t)?),
    };
    let (tile, split) = match schedule {
        Schedule::Stripes(c) => ([c.groups * c.tokens_per_group, c.elems_per_block], c.split),
        Schedule::TensorCores(c) => ([c.tile_m, c.tile_n], c.split),
        Schedule::Panels(c) => ([c.tile_m.unwrap_or(MAX_STATIC_TOKENS), c.elems_per_block], 1),
    };
    Ok(Config { schedule, tile, split })
}

/// The split of k, a power of two, that turns `blocks` blocks into enough to fill the GPU.
fn split_for(shape: &Forward, blocks: usize) -> usize {
    let wanted = FULL_GRID.div_ceil(blocks).next_power_of_two();
    1 << wanted.min(shape.k / LEAST_PART).clamp(1, MAX_SPLIT).ilog2()
}

fn stripes(shape: &Forward, splits: bool, t: &ForwardTunables) -> Result<Stripes> {
    let (m, tokens) = (nominal_tokens(shape), shape.m.clamp(1, MAX_STATIC_TOKENS));
    let experts = match (splits, m) {
        (true, _) => (shape.n * MAX_SPLIT / FULL_GRID).clamp(1, 8),
        (false, ..=3) => 1,
        (false, ..=MAX_STATIC_TOKENS) => (shape.n / FULL_GRID).clamp(1, 2),
        (false, _) => shape.n.min(4),
    };
    let split =
        if splits { t.split.or(split_for(shape, shape.n.div_ceil(experts).min(32)))? } else { 1 };
    let vectors = shape.k.div_ceil(split).div_ceil(8);
    let lanes = even_piece(vectors, if m * experts <= 8 { 384 } else { 128 }).next_multiple_of(32);
    let block = t.block.or(lanes)?;
    // A group's accumulators stay within 64 registers, and the block within 512 threads. With too
    // few blocks to fill the GPU, more groups shorten each warp's work.
    let is_sparse =
        splits && shape.n.div_ceil(experts) * m.div_ceil(tokens) * split <= sm_count(t.target);
    let wanted =
        if is_sparse { tokens } else { (tokens * experts).div_ceil(64).max(tokens.div_ceil(16)) };
    let groups = wanted.min(512 / block).max(1);
    let tokens_per_group = t.tokens_per_group.at_most(tokens.div_ceil(groups), tokens)?;
    let elems_per_block = t.elems_per_block.at_most(experts, shape.n)?;
    let groups = tokens.div_ceil(tokens_per_group);
    // Beside the weights a thread holds its sums, its addresses and the activations in flight.
    let blocks_per_sm = Residency::of(&t.blocks_per_sm)?;
    let spare = thread_registers(block * groups * blocks_per_sm.0.unwrap_or(1))
        .saturating_sub(tokens_per_group * elems_per_block + 48);
    let held = even_piece(vectors.div_ceil(block), (spare / (8 * elems_per_block)).min(8));
    let chunk = held * block * 8;
    Ok(Stripes { block, tokens_per_group, elems_per_block, groups, split, chunk, blocks_per_sm })
}

/// The SMs of an H100 that clusters of 3, 4, 6 or 8 can fill, or else those of an A100.
fn sm_count(target: Target) -> usize {
    if target.has_clusters() { 120 } else { 108 }
}

/// The `tile_n` and `split` that fill the GPU in one wave, with the fewest bytes loaded by its
/// busiest SM.
fn balanced_cut(shape: &Forward, target: Target) -> (usize, usize) {
    let m = nominal_tokens(shape);
    if m > 2 * MAX_STATIC_TOKENS {
        let split = split_for(shape, shape.n.div_ceil(16) * m.div_ceil(32));
        return (if shape.n >= 32 { 32 } else { 16 }, split);
    }
    let splits = [8, 6, 4, 3, 2, 1].into_iter();
    let splits = splits.filter(|&split| split == 1 || split * LEAST_PART <= shape.k);
    let cost = |&(tile_n, split): &(usize, usize)| {
        let blocks = shape.n.div_ceil(tile_n) * m.div_ceil(32) * split;
        let column = tile_n * shape.w_dtype.size() + m.min(32) * shape.x_dtype.size();
        let bytes = column.saturating_mul(shape.k.div_ceil(split));
        let waves = blocks.div_ceil(sm_count(target));
        (blocks < FEWEST_BLOCKS, waves > 1, bytes.saturating_mul(waves))
    };
    [16, 8, 32].into_iter().cartesian_product(splits).min_by_key(cost).expect("k has one part")
}

pub(super) fn tensor_cores(shape: &Forward, t: &ForwardTunables) -> Result<TensorCores> {
    let (balanced_n, split) = balanced_cut(shape, t.target);
    let tile_m = t.tile_m.multiple(shape.m.clamp(1, MAX_STATIC_TOKENS).next_multiple_of(8), 8)?;
    let (tile_n, split) = (t.tile_n.multiple(balanced_n, 8)?, t.split.or(split)?);
    // A warp takes 32 elements of k at a time. Choose the most warps that leave the fewest idle.
    // Each warp's sums must be reduced, so only a small tile can afford 16.
    let pieces = shape.k.div_ceil(split).div_ceil(32);
    let is_small = nominal_tokens(shape).next_multiple_of(8) * balanced_n <= 128;
    let warps = [16, 8, 4].into_iter().skip(usize::from(!is_small));
    let warps = warps.min_by_key(|&warps| (pieces.next_multiple_of(warps) - pieces) * 4 / pieces);
    let warps = t.warps.or(warps.unwrap_or(4).min(pieces))?;
    // A grid of several waves needs a second block to load while the first multiplies.
    let blocks =
        shape.n.div_ceil(tile_n).saturating_mul(shape.m.div_ceil(tile_m)).saturating_mul(split);
    let resident =
        if blocks > sm_count(t.target) && tile_m * tile_n <= 512 && warps <= 8 { 2 } else { 1 };
    let resident = t.blocks_per_sm.or(resident)?;
    // Registers hold all of a chunk's loads at once, the addresses, and accumulators for the
    // weight's three bf16 terms. With several chunks they hold a running total too.
    let (registers, sums) = (thread_registers(32 * warps * resident), tile_m * tile_n / 32);
    // Splitting the weights into terms takes a quarter more registers than holding them.
    let piece = (tile_n * shape.w_dtype.size() * 5 / 4 + tile_m * shape.x_dtype.size()) / 4;
    let room =
        |copies: usize| (registers.saturating_sub(copies * sums + 48) / piece).min(MAX_CHAIN);
    let held = match room(3) {
        // The chunk decides the order of summation, so with `batch_invariant` it must not depend on
        // the tile.
        _ if shape.batch_invariant => 2,
        all if all >= pieces.div_ceil(warps) => all,
        // In a loop each load keeps an address and a mask, and over 16 loads of weights spill.
        _ => room(4).min(16 * 16 / (tile_n * shape.w_dtype.size())),
    };
    let chunk = 32 * even_piece(pieces.div_ceil(warps), held);
    Ok(TensorCores {
        tile_m,
        tile_n,
        warps,
        split,
        chunk,
        blocks_per_sm: Residency(Some(resident)),
    })
}

/// The registers that each thread gets when one SM runs this many.
fn thread_registers(threads: usize) -> usize {
    ((1 << 16) / threads).min(255)
}

fn panels(shape: &Forward, t: &ForwardTunables) -> Result<Panels> {
    let tokens = if t.target == Target::Cpu(Isa::Avx512) { 6 } else { 3 };
    let tokens_per_group = t.tokens_per_group.or(shape.m.clamp(1, tokens))?;
    let elems_per_block = t.elems_per_block.at_most(4, shape.n)?;
    // Don't split k into chunks if one group of tokens reads each weight only once, or if there are
    // many groups and L2 holds all that they read.
    let groups = shape.m.div_ceil(tokens_per_group);
    let column = shape.m * shape.x_dtype.size() + elems_per_block * shape.w_dtype.size();
    let whole = groups <= 1 || (groups > 2 && column.saturating_mul(shape.k) <= L2_BYTES);
    let chunk = t.chunk.or(shape.k.min(if whole { MAX_COUNT } else { 768 }))?;
    let tile_m = (shape.m > MAX_STATIC_TOKENS).then(|| 36usize.next_multiple_of(tokens_per_group));
    Ok(Panels { tokens_per_group, elems_per_block, chunk: chunk.next_multiple_of(16), tile_m })
}

/// The `tokens_per_group` for one, two and four groups in a block.
pub(super) fn token_shares(m: usize) -> Vec<usize> {
    let tokens = m.clamp(1, MAX_STATIC_TOKENS);
    [1, 2, 4].into_iter().map(|groups| tokens.div_ceil(groups)).dedup().collect()
}

pub(super) fn candidates(shape: &Forward, t: &ForwardTunables) -> Vec<Tunables> {
    let (tokens, target) = (shape.m.clamp(1, MAX_STATIC_TOKENS), t.target);
    if !target.is_cuda() {
        let wide = if target == Target::Cpu(Isa::Avx512) { 2 } else { 1 };
        let tiles = [(3 * wide, 4), (2 * wide, 4), (2 * wide, 6), (1, 8), (4 * wide, 2)];
        let panels = |(group, experts): (usize, usize)| {
            let (group, experts, chunks) =
                ([group.min(tokens)], [experts], [512, 768, shape.k.min(MAX_COUNT)]);
            let tile = [
                t.tokens_per_group.among(&group),
                t.elems_per_block.among(&experts),
                t.chunk.among(&chunks),
            ];
            t.schedule.candidates(Kind::Panels, &tile)
        };
        return tiles.into_iter().flat_map(panels).collect();
    }
    let suits = |&tile: &usize| tile < tokens + 8 && 4 * tile >= tokens;
    let (shares, tiles) =
        (token_shares(shape.m), [8, 16, 32].into_iter().filter(suits).collect_vec());
    let (shares, experts) =
        (t.tokens_per_group.among(&shares), |counts| t.elems_per_block.among(counts));
    let (tile_m, tile_n) = (t.tile_m.among(&tiles), t.tile_n.among(&[8, 16, 32]));
    let resident = t.blocks_per_sm.among(&[1, 2]);
    let splits: &[_] = if shape.m > MAX_STATIC_TOKENS { &[1, 2, 8] } else { &[4, 6, 8] };
    // With `batch_invariant`, only what leaves the order of the sums alone may differ with m.
    match (shape.batch_invariant, preferred(shape, target)) {
        (true, Kind::TensorCore) => {
            t.schedule.candidates(Kind::TensorCore, &[tile_m, tile_n, resident])
        }
        (true, schedule) => t.schedule.candidates(schedule, &[shares, experts(&[1, 2, 4, 8])]),
        (false, _) => [
            t.schedule.candidates(
                Kind::Stripes,
                &[shares, experts(&[1, 2, 4]), t.block.among(&[128, 256, 384])],
            ),
            t.schedule
                .candidates(Kind::SplitK, &[shares, experts(&[2, 4, 8]), t.split.among(&[4, 8])]),
            t.schedule
                .candidates(Kind::TensorCore, &[tile_m, tile_n, t.split.among(splits), resident]),
        ]
        .concat(),
    }
}
