//! Configures the handwritten gated biases, `rival.cu` and `rival.c`.

use kdsl::{Role, Target};
use kdsl_runtime::Device;

use super::Shape;
use crate::{
    Result, Tunables,
    handwritten::{Kernel, Launches, combinations, each_kind_of_store, require, stores},
    harness::{self, Plan, Rival},
};

const ENTRY: &str = "gated_rel_pos_bias";

/// About this many rows at once keep a GPU busy.
const BUSY_ROWS: usize = 2048;

pub(super) struct Handwritten;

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
        let gated @ Shape { batch, seq, num_heads, head_size, d, .. } = problem.into();
        let kernel = Kernel::new(problem, device.target())
            .define("T", gated.dtype)
            .define("QUERY_BIAS", problem.inputs["query_bias"].dtype)
            .define("BIAS", problem.inputs["bias"].dtype)
            .sizes([("BATCH", batch), ("SEQ", seq), ("HEADS", num_heads)])
            .sizes([("HEAD_SIZE", head_size), ("D", d)])
            .tensors(Role::In, &["query_layer"])
            .tensors(Role::Weights, &["query_bias"])
            .tensors(Role::In, &["rel_pos"])
            .tensors(Role::Weights, &["weight", "bias", "eco_a"])
            .tensors(Role::Out, &["output"]);
        if device.target().is_cuda() {
            return Ok(Some(Box::new(on_cuda(kernel, &gated, pinned)?)));
        }
        let (chosen, stream) = stores(problem, device, pinned);
        let rows = device.target().vector_bytes() / 4;
        let blocks = num_heads * seq.div_ceil(rows);
        let kernel = kernel.define("ROWS", rows).flag("STREAM", stream);
        // SAFETY: a block writes its own rows of the output, with the scratch that it asks for.
        let launch = unsafe { kernel.launch(include_str!("rival.c"), ENTRY, blocks, 1) }?;
        Ok(Some(Box::new(Launches::one(launch.scratch(2 * head_size), chosen))))
    }

    fn candidates(&self, _: &harness::Problem, target: Target) -> Vec<Tunables> {
        match target.is_cuda() {
            true => combinations(&[("threads", &[64, 128, 256]), ("held", &[2, 4, 8])]),
            false => each_kind_of_store(),
        }
    }
}

fn on_cuda(kernel: Kernel, problem: &Shape, pinned: &Tunables) -> Result<Launches> {
    let Shape { batch, seq, num_heads, head_size, dtype, .. } = *problem;
    let (vec, rows) = (16 / dtype.size(), num_heads * seq);
    let fewest = if seq.is_multiple_of(vec) { 1 } else { 16 };
    let lanes = (seq / vec).max(head_size / 2).next_power_of_two().clamp(fewest, 32);
    let threads = pinned.count("threads").unwrap_or(128);
    require(threads.is_multiple_of(32), "whole warps")?;
    let held = (seq / vec).div_ceil(lanes).clamp(1, pinned.count("held").unwrap_or(8).max(1));

    let in_phase = (rows * seq).is_multiple_of(vec);
    let suits = |&share: &usize| batch.is_multiple_of(share) && rows * batch / share >= BUSY_ROWS;
    let share = [4, 3, 2].into_iter().find(suits).filter(|_| in_phase).unwrap_or(1);
    let kernel =
        kernel.sizes([("THREADS", threads), ("LANES", lanes), ("HELD", held), ("SHARE", share)]);
    let blocks = batch / share * rows.div_ceil(threads / lanes);
    // SAFETY: each element of the output has one thread, and rows past the last store nothing.
    let launch = unsafe { kernel.launch(include_str!("rival.cu"), ENTRY, blocks, threads) }?;
    Ok(Launches::one(launch, Tunables::new().with("threads", threads).with("held", held)))
}
