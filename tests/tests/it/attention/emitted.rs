//! The emitted source, and what it asks of a GPU.

use kdsl::{Isa, Target};
use kdsl_runtime::Cache;
use kdsl_tests::{check, job, nvrtc, plan, record, sampled, sim};

const ONE_HEAD: &str = "attention-backward batch=1 heads=1";

#[test]
fn snapshots() {
    for (language, target) in [("cuda", Target::Cuda(90)), ("c", Target::Cpu(Isa::Avx2))] {
        let case = "attention-backward batch=2 heads=12 seq=256 head_dim=64";
        for launch in record(&job(case), target).launches() {
            insta::assert_snapshot!(format!("{}_{language}", launch.entry()), launch.source());
        }
    }
}

#[test]
fn nothing_spills() {
    nvrtc();
    let widest_first =
        [(90, "head_dim=256 dtype=bf16"), (80, "head_dim=128 dtype=bf16"), (90, "head_dim=64")];
    for (sm, case) in sampled(1, widest_first) {
        let target = Target::Cuda(sm);
        for launch in record(&job(&format!("{ONE_HEAD} seq=2048 {case}")), target).launches() {
            let used = Cache::from_env().resources(launch, target).unwrap().unwrap();
            assert_eq!(used.stack_bytes, 0, "{} with {case}", launch.entry());
        }
    }
}

#[test]
fn the_defaults_fit_the_smallest_shared_memory() {
    for (dtype, head_dim) in
        [("f32", 64), ("f32", 96), ("f32", 128), ("f16", 128), ("f32", 256), ("f16", 256)]
    {
        let case = format!("{ONE_HEAD} seq=999 head_dim={head_dim} dtype={dtype}");
        for launch in record(&job(&case), Target::Cuda(86)).launches() {
            assert!(launch.program().unwrap().shared_bytes <= 99 << 10, "{case}");
        }
    }
}

#[test]
fn memory_is_linear_in_the_sequence() {
    for target in [Target::Cuda(80), Target::Cpu(Isa::Avx2)] {
        let [short, long] = [1 << 12, 1 << 20].map(|seq| {
            let job = job(&format!("{ONE_HEAD} seq={seq} head_dim=64"));
            let (recording, workspace) =
                (record(&job, target), plan(&job, target).workspace_bytes());
            let shared = recording.launches().map(|launch| launch.program().unwrap().shared_bytes);
            (shared.collect::<Vec<_>>(), workspace / seq)
        });
        assert_eq!(short, long);
    }
}

#[test]
fn only_16_bit_types_use_tensor_cores_and_causal_tiles_are_skipped() {
    let multiply_adds = |case: &str| {
        let sim = sim(90);
        check([&sim], "attention", &[&format!("batch=1 heads=1 seq=256 head_dim=16 {case}")]);
        // A check launches twice, to compare the bits.
        let (launches, counters) = sim.take_counters().unwrap();
        assert_eq!(launches, 2);
        counters.tensor_multiply_adds / launches
    };
    let tile = 2 * 64 * 64 * 16;
    assert_eq!(multiply_adds("causal=false"), 16 * tile);
    assert_eq!(multiply_adds("dtype=bf16"), 10 * tile);
    assert_eq!(multiply_adds("dtype=f32"), 0);
}
