//! GPUs' data-sheet figures, and occupancy.

use std::str::FromStr;

use itertools::Itertools;
use kdsl::Target;

use crate::{Error, Resources, Result};

/// A GPU's figures from its data sheet. They are peaks, which no kernel quite reaches.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Card {
    /// Its name, as in `h100`. Data-centre cards are the SXM versions.
    pub name: &'static str,
    /// Its architecture.
    pub target: Target,
    /// Streaming multiprocessors (SMs).
    pub processors: usize,
    /// The boost clock.
    pub clock_ghz: f64,
    /// Memory bandwidth, in 10⁹ bytes a second.
    pub memory_gbps: f64,
    /// f32 arithmetic, in 10¹² operations a second.
    pub f32_tflops: f64,
    /// Dense 16-bit tensor-core arithmetic with f32 accumulation, in 10¹² operations a second.
    pub tensor_tflops: f64,
    /// The multiprocessors of each graphics processing cluster (GPC), which a thread-block cluster
    /// can't leave. Cards of one model differ in these, so they are typical and not published.
    gpcs: &'static [usize],
}

const fn card(name: &'static str, sm: u32, processors: usize, rates: [f64; 4]) -> Card {
    let [clock_ghz, memory_gbps, f32_tflops, tensor_tflops] = rates;
    Card {
        name,
        target: Target::Cuda(sm),
        processors,
        clock_ghz,
        memory_gbps,
        f32_tflops,
        tensor_tflops,
        gpcs: &[],
    }
}

/// Clusters of 8 fill 120 of these 132, as vLLM's authors found on an H100.
const HOPPER_GPCS: &[usize] = &[18, 18, 18, 18, 18, 16, 16, 10];

impl Card {
    /// The cards that are known by name.
    pub const ALL: &[Self] = &[
        card("a100", 80, 108, [1.41, 2039.0, 19.5, 312.0]),
        card("a10", 86, 72, [1.695, 600.0, 31.2, 125.0]),
        card("l40s", 89, 142, [2.52, 864.0, 91.6, 362.0]),
        card("rtx4090", 89, 128, [2.52, 1008.0, 82.6, 165.2]),
        card("h100", 90, 132, [1.98, 3350.0, 67.0, 989.0]).in_gpcs(HOPPER_GPCS),
        card("h200", 90, 132, [1.98, 4800.0, 67.0, 989.0]).in_gpcs(HOPPER_GPCS),
        card("b200", 100, 148, [1.965, 8000.0, 75.0, 2250.0])
            .in_gpcs(&[20, 20, 20, 18, 18, 18, 18, 16]),
        card("rtx5090", 120, 170, [2.407, 1792.0, 104.8, 209.5])
            .in_gpcs(&[16, 16, 16, 16, 16, 16, 16, 16, 14, 14, 14]),
    ];

    const fn in_gpcs(self, gpcs: &'static [usize]) -> Self {
        Self { gpcs, ..self }
    }

    /// How many blocks are resident at once, if `per_processor` fit on an SM. A cluster of
    /// `cluster` blocks takes that many SMs of one GPC, so a GPC's remaining SMs stay idle.
    pub(super) fn capacity(&self, per_processor: usize, cluster: usize) -> usize {
        let gpcs = if self.gpcs.is_empty() { &[self.processors] } else { self.gpcs };
        gpcs.iter().map(|processors| processors / cluster * cluster).sum::<usize>() * per_processor
    }

    /// The usual card of this architecture, or of the nearest one before it.
    pub fn for_target(target: Target) -> Self {
        let sm = |target| if let Target::Cuda(sm) = target { sm } else { 0 };
        let earlier = Self::ALL.iter().rev().filter(|card| sm(card.target) <= sm(target));
        *earlier.max_by_key(|card| sm(card.target)).unwrap_or(&Self::ALL[0])
    }
}

impl FromStr for Card {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|card| card.name.eq_ignore_ascii_case(text)).ok_or_else(
            || {
                let names = Self::ALL.iter().map(|card| card.name).join(", ");
                Error::Invalid(format!("unknown card `{text}`; the cards are {names}"))
            },
        )
    }
}

/// How many of a kernel's blocks and warps can be resident on one multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Occupancy {
    /// Blocks that fit at once; 0 if the kernel can't launch.
    pub blocks: usize,
    /// Warps in those blocks.
    pub warps: usize,
    /// Warps that the multiprocessor can hold.
    pub max_warps: usize,
    /// What runs out first: `threads`, `registers`, `shared memory` or `block slots`.
    pub limited_by: &'static str,
}

impl Occupancy {
    /// For blocks of `threads` threads with these resources.
    pub fn new(target: Target, threads: usize, resources: &Resources) -> Self {
        let (max_warps, max_blocks) = match target {
            Target::Cuda(80 | 90..110) => (64, 32),
            Target::Cuda(86..=88) => (48, 16),
            _ => (48, 24),
        };
        let warps = threads.div_ceil(32).max(1);
        // Each of four schedulers has 16,384 registers, and gives them to a warp 256 at a time.
        let warps_by_registers =
            4 * (16_384 / (32 * resources.registers).max(1).next_multiple_of(256));
        // The driver keeps 1 KiB of shared memory for each block.
        let shared = (resources.shared_bytes + 1024).next_multiple_of(128);
        let limits = [
            (max_warps / warps, "threads"),
            (max_blocks, "block slots"),
            (warps_by_registers / warps, "registers"),
            ((target.max_shared_bytes() + 1024) / shared, "shared memory"),
        ];
        let (blocks, limited_by) =
            limits.into_iter().min_by_key(|limit| limit.0).unwrap_or(limits[0]);
        Self { blocks, warps: blocks * warps, max_warps, limited_by }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_resource_sets_occupancy() {
        let fit = |sm, threads, registers, shared_bytes| {
            let resources = Resources { registers, shared_bytes, ..Resources::default() };
            let occupancy = Occupancy::new(Target::Cuda(sm), threads, &resources);
            (occupancy.blocks, occupancy.limited_by)
        };
        assert_eq!(fit(90, 256, 32, 0), (8, "threads"));
        assert_eq!(fit(90, 256, 33, 0), (6, "registers"));
        assert_eq!(fit(90, 32, 16, 0), (32, "block slots"));
        assert_eq!(fit(80, 128, 32, 48 << 10), (3, "shared memory"));
        assert_eq!(fit(86, 1024, 65, 0), (0, "registers"));
    }

    #[test]
    fn a_card_is_named_in_any_case_or_the_names_are_listed() {
        assert_eq!("H100".parse::<Card>().unwrap().name, "h100");
        let error = "v100".parse::<Card>().unwrap_err().to_string();
        assert!(error.starts_with("unknown card `v100`; the cards are a100, "), "{error}");
    }

    #[test]
    fn clusters_are_placed_whole() {
        let h100 = Card::for_target(Target::Cuda(90));
        assert_eq!([1, 2, 8].map(|cluster| h100.capacity(1, cluster)), [132, 132, 120]);
        assert_eq!(h100.capacity(2, 8), 240);
        assert!(Card::ALL.iter().all(|card| card.capacity(1, 1) == card.processors));
    }

    #[test]
    fn each_architecture_has_a_usual_card() {
        let names = [80, 87, 89, 90, 103, 121].map(|sm| Card::for_target(Target::Cuda(sm)).name);
        assert_eq!(names, ["a100", "a10", "l40s", "h100", "b200", "rtx5090"]);
    }
}
