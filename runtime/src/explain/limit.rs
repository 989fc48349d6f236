//! Rules of thumb that name a plan's likeliest bottleneck: first the flaws that a change to the
//! kernel can mend, then the hardware's peaks.

use super::{Explanation, Roofline};

/// About what an empty launch costs in a graph. It dominates any shorter work.
const LAUNCH_US: f64 = 1.0;
/// L2 is taken to serve this many times the bandwidth of memory.
const L2_SPEEDUP: f64 = 2.0;
/// Between 1 wave and this many, the second wave takes about as long as the first for little work.
const TAIL_WAVES: f64 = 1.25;

pub(super) fn likeliest(plan: &Explanation) -> String {
    let Explanation { card, counters, launches, .. } = plan;
    let Some(main) = launches.iter().max_by_key(|launch| launch.counters.warp_instructions) else {
        return "The plan launches nothing.".into();
    };
    let Roofline { memory_us, arithmetic_us, issue_us } = plan.roofline;
    let arithmetic_us = arithmetic_us.unwrap_or(0.0);
    let asked = counters.global_load_bytes + counters.global_store_bytes;
    let touched = 32 * (counters.global_load_sectors + counters.global_store_sectors);
    let cache_us = touched as f64 / (L2_SPEEDUP * card.memory_gbps * 1e3);
    let longest = memory_us.max(arithmetic_us).max(issue_us).max(cache_us);
    let (entry, blocks) = (&main.entry, main.grid.block_count());
    let spills = main.resources.map_or(0, |resources| resources.spill_bytes);

    let limit = if main.occupancy.is_some_and(|occupancy| occupancy.blocks == 0) {
        format!("that `{entry}` can't launch: one block needs more than a multiprocessor has")
    } else if let Some(missed) = main.missed_tensor_cores.first() {
        format!("a product that misses the tensor cores, at {missed}")
    } else if spills > 0 {
        format!("register spills: `{entry}` spills {spills} bytes, so give a thread a smaller tile")
    } else if longest < LAUNCH_US * launches.len() as f64 / 2.0 {
        "launch latency: there is too little work to outlast a launch, so fuse it with a neighbour"
            .into()
    } else if blocks * 2 < card.processors as u64 {
        format!(
            "idle multiprocessors: `{entry}` has {blocks} blocks for {} of them",
            card.processors
        )
    } else if let Some(waves) = main.waves.filter(|waves| (1.0 + 1e-9..TAIL_WAVES).contains(waves))
    {
        format!(
            "a partial last wave: `{entry}` makes {waves:.2} waves, so its last blocks run on a nearly idle \
             card; fit more blocks on a multiprocessor, or make fewer"
        )
    } else if counters.shared_bank_conflicts * 4 > counters.warp_instructions {
        format!(
            "bank conflicts: {} extra passes through shared memory",
            counters.shared_bank_conflicts
        )
    } else if longest == cache_us && touched > 2 * asked {
        let share = 100 * asked / touched;
        format!("uncoalesced access: threads use {share}% of the sectors that they touch")
    } else if longest == cache_us {
        let times = asked as f64 / (plan.least_load_bytes + plan.least_store_bytes).max(1) as f64;
        format!(
            "cache traffic: it moves {times:.1} times the least possible, so reuse more in a block"
        )
    } else if longest == memory_us {
        "memory bandwidth, which is where a kernel like this should end up".into()
    } else if issue_us > 2.0 * arithmetic_us {
        format!(
            "instruction issue: {} warp instructions outlast its traffic",
            counters.warp_instructions
        )
    } else {
        "arithmetic throughput".into()
    };
    format!("The likeliest limit is {limit}.")
}
