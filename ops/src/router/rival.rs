//! Configures the handwritten routers, `rival.cu` and `rival.c`.

use kdsl::{Role, Target};
use kdsl_runtime::Device;

use super::{MAX_STATIC_TOKENS, Problem};
use crate::{
    Result, Tunables,
    handwritten::{Kernel, Launches, combinations, pack_length, require},
    harness::{self, Plan, Rival},
};

pub(crate) struct Handwritten;

impl Rival for Handwritten {
    fn name(&self) -> &'static str {
        "handwritten"
    }

    fn plan(
        &self,
        problem: &harness::Problem,
        device: &Device,
        pinned: &Tunables,
    ) -> Result<Option<Box<dyn Plan>>> {
        Ok(Some(Box::new(launches(problem, device, pinned)?)))
    }

    fn candidates(&self, problem: &harness::Problem, target: Target) -> Vec<Tunables> {
        if !target.is_cuda() {
            return combinations(&[("tile", &[12, 18, 36]), ("chunk", &[512, 768, 1024, 2048])]);
        }
        let tokens = problem.size("m").clamp(1, MAX_STATIC_TOKENS);
        let mut shares = [1, 2, 4].map(|groups| tokens.div_ceil(groups)).to_vec();
        shares.dedup();
        combinations(&[
            ("block", &[64, 128, 192, 256, 384]),
            ("tokens_per_group", &shares),
            ("elems_per_block", &[1, 2, 4]),
        ])
    }
}

/// The launch that writes `logits`.
pub(crate) fn launches(
    problem: &harness::Problem,
    device: &Device,
    pinned: &Tunables,
) -> Result<Launches> {
    let router @ Problem { m, k, n, .. } = problem.into();
    let kernel = Kernel::new(problem, device.target())
        .define("X", router.x_dtype)
        .define("W", router.w_dtype)
        .optional_type("bias")
        .sizes([("K", k), ("N", n)])
        .tensors(Role::In, &["x"])
        .tensors(Role::Weights, &["weight", "bias"])
        .tensors(Role::Out, &["logits"])
        .int(m);
    match device.target() {
        Target::Cpu(_) => on_cpu(kernel, &router, device.info().processors, pinned),
        _ => on_cuda(kernel, &router, pinned),
    }
}

/// vLLM's threads a group, groups and experts a block for 6144 × 128 and 6144 × 256. Other
/// shapes start from the nearer one.
fn published_config(m: usize, n: usize) -> (usize, usize, usize) {
    let even = m.is_multiple_of(2);
    match (n, m) {
        (_, 33..) => (128, 2, 4),
        (..192, 7 | 15 | 19 | 21) => (256, 1, 1),
        (..192, 6 | 8 | 10) => (384, 2, 1),
        (..192, 26 | 28 | 30) => (128, 2, 1),
        (..192, 12..) if even => (192, 2, 1),
        (..192, _) | (_, ..=3) => (384, 1, 1),
        (_, 4 | 6 | 11) => (128, 1, 1),
        (_, 5 | 7 | 9) => (128, 1, 2),
        _ if even => (128, 2, 2),
        _ => (256, 1, 2),
    }
}

fn on_cuda(kernel: Kernel, problem: &Problem, pinned: &Tunables) -> Result<Launches> {
    let Problem { m, k, n, x_dtype, w_dtype, .. } = *problem;
    let vec = pack_length(k, 16 / x_dtype.size().min(w_dtype.size()));
    let (packs, tile) = (k / vec, m.clamp(1, MAX_STATIC_TOKENS));
    let (block, groups, experts) = published_config(m, n);
    // The fewest warps that take no more steps along K.
    let block = packs.div_ceil(packs.div_ceil(block)).next_multiple_of(32);

    let block = pinned.count("block").unwrap_or(block);
    let tokens = pinned.count("tokens_per_group").unwrap_or(tile.div_ceil(groups)).min(tile);
    let experts = pinned.count("elems_per_block").unwrap_or(experts).min(n);
    let groups = tile.div_ceil(tokens);
    require(block.is_multiple_of(32) && block * groups <= 1024, "whole warps, up to 1024 threads")?;
    require(tokens * experts <= 128, "at most 128 sums a thread")?;

    // Beside the weights a thread holds its sums, its addresses and the activations in flight.
    let spare = ((1 << 16) / (block * groups)).min(255).saturating_sub(tokens * experts + 48);
    let most = (spare / (experts * (vec * w_dtype.size()).div_ceil(4))).clamp(1, 8);
    let steps = packs.div_ceil(block);
    let kernel = kernel.sizes([
        ("M", if m <= MAX_STATIC_TOKENS { m } else { 0 }),
        ("VEC", vec),
        ("BLOCK", block),
        ("GROUPS", groups),
        ("TOKENS", tokens),
        ("EXPERTS", experts),
        ("HELD", steps.div_ceil(steps.div_ceil(most))),
    ]);
    let blocks = n.div_ceil(experts) * m.div_ceil(groups * tokens);
    // SAFETY: the kernel clamps its loads to these sizes, and each logit has one writer.
    let launch =
        unsafe { kernel.launch(include_str!("rival.cu"), "router", blocks, block * groups) }?;
    let chosen = Tunables::new().with("block", block).with("tokens_per_group", tokens);
    Ok(Launches::one(launch, chosen.with("elems_per_block", experts)))
}

fn on_cpu(
    kernel: Kernel,
    problem: &Problem,
    threads: usize,
    pinned: &Tunables,
) -> Result<Launches> {
    const EXPERTS: usize = 4;
    let blocks = |tile| problem.n.div_ceil(EXPERTS) * problem.m.div_ceil(tile);
    let tile = [36, 18, 12].into_iter().find(|&tile| blocks(tile) >= threads).unwrap_or(6);
    let (tile, chunk) =
        (pinned.count("tile").unwrap_or(tile), pinned.count("chunk").unwrap_or(768));
    require(
        tile <= 256 && chunk.is_multiple_of(16),
        "a tile up to 256 and a chunk of whole vectors",
    )?;
    let kernel = kernel.sizes([("TILE", tile), ("NR", EXPERTS), ("CHUNK", chunk)]);
    // SAFETY: the kernel clamps its loads to these sizes, and each logit has one writer.
    let launch = unsafe { kernel.launch(include_str!("rival.c"), "router", blocks(tile), 1) }?;
    Ok(Launches::one(launch, Tunables::new().with("tile", tile).with("chunk", chunk)))
}
