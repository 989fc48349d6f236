//! What the router emits.

use insta::assert_snapshot;
use kdsl::{Isa, Options, Target};
use kdsl_tests::{is_sweep, job, jobs, launch};

fn source(options: impl Into<Options>, case: &str) -> String {
    launch(&job(&format!("router {case}")), options).source().to_owned()
}

#[test]
fn snapshots() {
    let stripes = "m=7 k=6144 n=256 block=192 tokens_per_group=4 elems_per_block=2";
    assert_snapshot!("stripes", source(Options::from(Target::Cuda(90)).dependent(true), stripes));
    assert_snapshot!("split_k_sm_80", source(Target::Cuda(80), "m=8 k=4096 n=8"));
    assert_snapshot!("tensor_core", source(Target::Cuda(90), "m=32 k=6144 n=256"));
    assert_snapshot!("panels_avx2", source(Target::Cpu(Isa::Avx2), "m=6 k=6144 n=128"));
}

#[test]
fn the_default_cases_are_under_200_lines() {
    for job in jobs("router").unwrap() {
        for sm in [80, 90] {
            let lines = launch(&job, Target::Cuda(sm)).source().lines().count();
            assert!(lines < 200, "{} on sm_{sm}: {lines} lines", job.name);
        }
    }
}

#[test]
fn few_experts_still_spread_over_32_blocks() {
    let jobs = jobs("router m=8,17,32,33,64 k=4096,7168 n=8..64").unwrap();
    for job in jobs.into_iter().step_by(if is_sweep() { 1 } else { 11 }) {
        let blocks = launch(&job, Target::Cuda(90)).grid().blocks[0];
        assert!(blocks >= 32, "{}: {blocks} blocks", job.name);
    }
}
