//! What the router emits.

use insta::assert_snapshot;
use kdsl::{Isa, Options, Target};
use kdsl_ops::{Tunables, router::Problem};
use kdsl_runtime::{Launch, Recording};

use super::rehearse;

fn launch<T>(
    options: impl Into<Options>,
    problem: Problem,
    pinned: Tunables,
    look: impl Fn(&Launch) -> T,
) -> T {
    let recording =
        Recording::of(options.into(), |queue| rehearse(queue, &problem, &pinned)).unwrap();
    let launches: Vec<_> = recording.launches().collect();
    assert_eq!(launches.len(), 1);
    look(launches[0])
}

fn source(
    options: impl Into<Options>,
    (m, k, n): (usize, usize, usize),
    pinned: Tunables,
) -> String {
    launch(options, Problem::new(m, k, n), pinned, |launch| launch.source().to_owned())
}

#[test]
fn snapshots() {
    let stripes =
        Tunables::new().with("block", 192).with("tokens_per_group", 4).with("elems_per_block", 2);
    let dependent = Options::from(Target::Cuda(90)).dependent(true);
    assert_snapshot!("stripes", source(dependent, (7, 6144, 256), stripes));
    assert_snapshot!("split_k_sm_80", source(Target::Cuda(80), (8, 4096, 8), Tunables::new()));
    assert_snapshot!("tensor_core", source(Target::Cuda(90), (32, 6144, 256), Tunables::new()));
    assert_snapshot!(
        "panels_avx2",
        source(Target::Cpu(Isa::Avx2), (6, 6144, 128), Tunables::new())
    );
}

#[test]
fn the_default_cases_are_under_200_lines() {
    for (m, n, sm) in itertools::iproduct!(1..=32, [128, 256], [80, 90]) {
        let lines = source(Target::Cuda(sm), (m, 6144, n), Tunables::new()).lines().count();
        assert!(lines < 200, "m = {m}, n = {n}, sm_{sm}: {lines} lines");
    }
}

#[test]
fn few_experts_still_spread_over_32_blocks() {
    for (m, k, n) in itertools::iproduct!([8, 17, 32, 33, 64], [4096, 7168], 8..=64) {
        let blocks = launch(Target::Cuda(90), Problem::new(m, k, n), Tunables::new(), |launch| {
            launch.grid().blocks[0]
        });
        assert!(blocks >= 32, "{m}×{k}×{n}: {blocks} blocks");
    }
}
