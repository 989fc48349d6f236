//! Picks a schedule and its tunables for a problem, and lists those worth timing.
//!
//! A GPU's defaults rest on a model, not on timings: enough blocks to fill the card, and little
//! enough re-reading of x that the weights remain most of the traffic.

use itertools::{Itertools, iproduct};
use kdsl::{DType, Isa, Target};

use super::{
    MAX_STATIC_TOKENS, Problem,
    kernels::{Panels, Schedule, Stripes, TensorCores},
};
use crate::{
    Error, Result, Tunables,
    choices::{self, Choices},
};

pub(crate) const TUNABLES: &[&str] = &[
    "schedule",
    "block",
    "tokens_per_group",
    "elems_per_block",
    "split",
    "tile_m",
    "tile_n",
    "warps",
    "chunk",
];

/// About a block for each multiprocessor of an H100 or an A100.
const ENOUGH_BLOCKS: usize = 128;
/// The largest portable cluster.
const MAX_SPLIT: usize = 8;
/// The smallest L2 that a server's core is likely to have.
const L2_BYTES: usize = 512 << 10;

/// A schedule, and the blocks that it makes.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub schedule: Schedule,
    pub tunables: Tunables,
    /// The tokens and the experts of a block.
    pub tile: [usize; 2],
    /// The parts of k that meet in scratch memory: 1 if k is whole or a cluster adds them.
    pub scratch_parts: usize,
}

fn schedules(p: &Problem, target: Target) -> [choices::Schedule; 4] {
    let gpu = (!target.is_cuda()).then_some("a GPU");
    let halves = p.x_dtype == DType::BF16 || [p.x_dtype, p.w_dtype] == [DType::F16; 2];
    let schedule = |name, tunables, lacks| choices::Schedule { name, tunables, lacks };
    [
        schedule("stripes", &["block", "tokens_per_group", "elems_per_block"], gpu),
        schedule("split-k", &["block", "tokens_per_group", "elems_per_block", "split"], gpu),
        schedule(
            "tensor-core",
            &["tile_m", "tile_n", "warps", "split"],
            gpu.or((!halves).then_some("x in bf16, or x and weight in f16")),
        ),
        schedule(
            "panels",
            &["tokens_per_group", "elems_per_block", "chunk"],
            target.is_cuda().then_some("a CPU"),
        ),
    ]
}

/// The number of tokens that may decide the order of a sum. Larger batches fall into three
/// classes, so that a server compiles little.
fn nominal_tokens(p: &Problem) -> usize {
    match p.m {
        _ if p.batch_invariant => 16,
        m if m > 1024 => 4096,
        m if m > 128 => 512,
        m if m > MAX_STATIC_TOKENS => 64,
        m => m.max(1),
    }
}

fn preferred(p: &Problem, target: Target) -> &'static str {
    let m = nominal_tokens(p);
    // A block of stripes reads all of x for an expert or two, which passes while x is small.
    let x_is_small = m * p.x_dtype.size() <= 2 * p.w_dtype.size();
    let tiles_fill_the_card = p.n.div_ceil(16) * m.div_ceil(32) * MAX_SPLIT >= ENOUGH_BLOCKS / 2;
    let few_blocks = p.n * m.div_ceil(MAX_STATIC_TOKENS) < ENOUGH_BLOCKS;
    match () {
        () if !target.is_cuda() => "panels",
        () if !x_is_small && tiles_fill_the_card && schedules(p, target)[2].lacks.is_none() => {
            "tensor-core"
        }
        () if p.k >= 1024 && (few_blocks || (m <= MAX_STATIC_TOKENS && !x_is_small)) => "split-k",
        () => "stripes",
    }
}

pub(crate) fn configure(p: &Problem, target: Target, pinned: &Tunables) -> Result<Config> {
    p.validate()?;
    let mut choices = Choices::new(pinned);
    let schedule = match choices.schedule(&schedules(p, target), preferred(p, target))? {
        "panels" => Schedule::Panels(panels(p, target, &mut choices)?),
        "tensor-core" => Schedule::TensorCores(tensor_cores(p, &mut choices)?),
        name => Schedule::Stripes(stripes(p, name == "split-k", &mut choices)?),
    };
    let (tile, split) = match schedule {
        Schedule::Stripes(c) => ([c.groups * c.tokens_per_group, c.elems_per_block], c.split),
        Schedule::TensorCores(c) => ([c.tile_m, c.tile_n], c.split),
        Schedule::Panels(c) => ([c.tile_m.unwrap_or(MAX_STATIC_TOKENS), c.elems_per_block], 1),
    };
    let scratch_parts = if target.has_clusters() { 1 } else { split };
    Ok(Config { schedule, tunables: choices.chosen, tile, scratch_parts })
}

/// The parts of k, of at least `least` elements each, that bring `blocks` up to enough.
fn split_for(p: &Problem, blocks: usize, least: usize) -> usize {
    1 << ENOUGH_BLOCKS
        .div_ceil(blocks)
        .next_power_of_two()
        .min(p.k / least)
        .clamp(1, MAX_SPLIT)
        .ilog2()
}

/// The length of the fewest equal pieces, of at most `most`, that cover `len`.
fn even_piece(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1)))
}

fn stripes(p: &Problem, splits: bool, choices: &mut Choices<'_>) -> Result<Stripes> {
    let (m, tokens) = (nominal_tokens(p), p.m.clamp(1, MAX_STATIC_TOKENS));
    let experts = match (splits, m) {
        (true, _) => (p.n * MAX_SPLIT / ENOUGH_BLOCKS).clamp(1, 8),
        (false, ..=3) => 1,
        (false, ..=MAX_STATIC_TOKENS) => (p.n / ENOUGH_BLOCKS).clamp(1, 2),
        (false, _) => p.n.min(4),
    };
    let split = if splits {
        choices.count("split", split_for(p, p.n.div_ceil(experts).min(32), 256))?
    } else {
        1
    };
    let vectors = p.k.div_ceil(split).div_ceil(8);
    let lanes = even_piece(vectors, if m * experts <= 8 { 384 } else { 128 }).next_multiple_of(32);
    let block = choices.count("block", lanes)?;
    // A group's sums stay within 64 registers, and the block within 512 threads.
    let groups = (tokens * experts).div_ceil(64).max(tokens.div_ceil(16)).min(512 / block).max(1);
    let tokens_per_group = choices.count("tokens_per_group", tokens.div_ceil(groups))?.min(tokens);
    let elems_per_block = choices.count("elems_per_block", experts)?.min(p.n);
    let groups = tokens.div_ceil(tokens_per_group);
    // Beside the weights a thread holds its sums, its addresses and the activations in flight.
    let spare = ((1 << 16) / (block * groups))
        .min(255)
        .saturating_sub(tokens_per_group * elems_per_block + 48);
    let held = even_piece(vectors.div_ceil(block), (spare / (8 * elems_per_block)).min(8));
    Ok(Stripes { block, tokens_per_group, elems_per_block, groups, split, chunk: held * block * 8 })
}

fn tensor_cores(p: &Problem, choices: &mut Choices<'_>) -> Result<TensorCores> {
    let m = nominal_tokens(p);
    let tile_m = choices.count("tile_m", p.m.clamp(1, MAX_STATIC_TOKENS).next_multiple_of(8))?;
    let tile_n = choices.count("tile_n", if p.m > 128 && p.n >= 32 { 32 } else { 16 })?;
    if !tile_m.is_multiple_of(8) || !tile_n.is_multiple_of(16) {
        return Err(Error::Limit(format!(
            "tensor cores need `tile_m` to be a multiple of 8 and `tile_n` of 16, not {tile_m} and {tile_n}"
        )));
    }
    let split = choices.count("split", split_for(p, p.n.div_ceil(16) * m.div_ceil(32), 256))?;
    // A warp takes 32 elements of k at a time; the most warps that waste least.
    let pieces = p.k.div_ceil(split).div_ceil(32);
    let warps = (pieces.min(4)..=8).rev().min_by_key(|&warps| pieces.next_multiple_of(warps));
    let warps = choices.count("warps", warps.unwrap_or(4))?;
    // The chunk orders the sum, so with `batch_invariant` the tile has no say in it.
    let held = if p.batch_invariant || tile_m * tile_n > 512 { 2 } else { 4 };
    let chunk = 32 * even_piece(pieces.div_ceil(warps), held);
    Ok(TensorCores { tile_m, tile_n, warps, split, chunk })
}

fn panels(p: &Problem, target: Target, choices: &mut Choices<'_>) -> Result<Panels> {
    let tokens = if target == Target::Cpu(Isa::Avx512) { 6 } else { 3 };
    let tokens_per_group = choices.count("tokens_per_group", p.m.clamp(1, tokens))?;
    let elems_per_block = choices.count("elems_per_block", p.n.min(4))?.min(p.n);
    // A single group meets each weight once, and many do as well from an L2 that holds it all.
    let groups = p.m.div_ceil(tokens_per_group);
    let column = p.m * p.x_dtype.size() + elems_per_block * p.w_dtype.size();
    let whole = groups <= 1 || (groups > 2 && column.saturating_mul(p.k) <= L2_BYTES);
    let chunk = choices.count("chunk", p.k.min(if whole { 1 << 20 } else { 768 }))?;
    let tile_m = (p.m > MAX_STATIC_TOKENS).then(|| 36usize.next_multiple_of(tokens_per_group));
    Ok(Panels { tokens_per_group, elems_per_block, chunk: chunk.next_multiple_of(16), tile_m })
}

pub(crate) fn candidates(p: &Problem, target: Target) -> Vec<Tunables> {
    let tokens = p.m.clamp(1, MAX_STATIC_TOKENS);
    let of = |schedule: &str| Tunables::new().with("schedule", schedule);
    if !target.is_cuda() {
        let wide = if target == Target::Cpu(Isa::Avx512) { 2 } else { 1 };
        let tiles = [(3 * wide, 4), (2 * wide, 4), (2 * wide, 6), (1, 8), (4 * wide, 2)];
        let panel = |((group, experts), chunk): ((usize, usize), usize)| {
            of("panels")
                .with("tokens_per_group", group.min(tokens))
                .with("elems_per_block", experts)
                .with("chunk", chunk)
        };
        return iproduct!(tiles, [512, 768, p.k.min(1 << 20)]).map(panel).collect();
    }
    let shares = [1, 2, 4].map(|groups| tokens.div_ceil(groups)).into_iter().dedup().collect_vec();
    let striped = |schedule: &str, experts: &[usize]| {
        let all = iproduct!(&shares, experts);
        all.map(|(&share, &experts)| {
            of(schedule).with("tokens_per_group", share).with("elems_per_block", experts)
        })
        .collect_vec()
    };
    let tiles = [8, 16, 32].into_iter().filter(|&tile| tile < tokens + 8 && 4 * tile >= tokens);
    let tiled = iproduct!(tiles, [16, 32])
        .map(|(m, n)| of("tensor-core").with("tile_m", m).with("tile_n", n))
        .collect_vec();
    let vary = |configs: Vec<Tunables>, name: &str, values: &[usize]| {
        iproduct!(configs, values).map(|(config, &value)| config.with(name, value)).collect_vec()
    };
    // With `batch_invariant`, only what leaves the order of the sums alone may differ with m.
    match (p.batch_invariant, preferred(p, target)) {
        (true, "tensor-core") => tiled,
        (true, schedule) => striped(schedule, &[1, 2, 4, 8]),
        (false, _) => [
            vary(striped("stripes", &[1, 2, 4]), "block", &[128, 256, 384]),
            vary(striped("split-k", &[2, 4, 8]), "split", &[4, 8]),
            vary(tiled, "split", if p.m > MAX_STATIC_TOKENS { &[1, 2, 8] } else { &[4, 8] }),
        ]
        .concat(),
    }
}
