//! What the `wgmma` schedules emit.

use kdsl::Target;
use kdsl_runtime::Cache;
use kdsl_tests::{job, launch, nvrtc, record, sampled};

const SM_90: Target = Target::Cuda(90);
const LINEAR: &str = "linear m=4096 k=4096 n=4096 dtype=f16";
const ATTENTION: &str = "attention batch=2 heads=16 seq=4096 head_dim=128";

fn source(case: &str) -> String {
    launch(&job(&format!("{case} schedule=wgmma")), SM_90).source().into()
}

#[test]
fn snapshots() {
    insta::assert_snapshot!("linear", source(LINEAR));
    let attention = source(ATTENTION);
    insta::assert_snapshot!("attention", attention[attention.find("extern \"C\"").unwrap()..]);
}

/// Compiling fails if ptxas serialises the `wgmma` instructions, so this rules that out too.
#[test]
fn large_tiles_use_tma_and_spill_nothing() {
    nvrtc();
    let cases = [
        LINEAR,
        ATTENTION,
        "linear m=4099 k=4104 n=4104 dtype=bf16 activation=gelu with=bias",
        "scaled-linear m=4096 k=4096 n=4096 x_scaling=group w_scaling=block",
        "scaled-linear m=4096 k=4096 n=4096 dtype=i8",
        "experts m=4096 hidden=2048 width=768 experts=8 top_k=2 dtype=bf16",
    ];
    for case in sampled(2, cases) {
        let recording = record(&job(&format!("{case} schedule=wgmma")), SM_90);
        let products: Vec<_> =
            recording.launches().filter(|it| it.entry().contains("wgmma")).collect();
        assert!(products[0].source().contains("tma_store"), "{case}");
        for launch in products {
            let used = Cache::from_env().resources(launch, SM_90).unwrap().unwrap();
            assert_eq!((used.spill_bytes, used.stack_bytes), (0, 0), "{case}");
            let source = launch.source();
            assert!(
                source.contains("claim_registers<232>") && !source.contains("stage16"),
                "{case}"
            );
        }
    }
}

#[test]
fn rows_that_tma_cannot_take_go_by_cp_async() {
    let source = source("linear m=512 k=4100 n=512 dtype=f16");
    assert!(source.contains("wgmma.mma_async") && source.contains("cp.async.ca"));
    assert!(!source.contains("tma_load") && source.contains("fence_proxy();"));
}

#[test]
fn sums_of_fp8_start_from_zero_in_every_step() {
    assert!(source("scaled-linear m=512 k=512 n=512 x_scaling=tensor").contains(", k > 0);"));
    assert!(!source("scaled-linear m=512 k=512 n=512 dtype=i8").contains(", k > 0);"));
}
