//! The emitted source, and what it asks of a GPU.

use kdsl::{Isa, Target};
use kdsl_runtime::{Cache, Recording};

use super::{check, job, sim};

/// A case's launches, and the bytes of its workspace.
fn record(case: &str, target: Target) -> (Recording, usize) {
    let job = job(case);
    let plan = job.operator.plan(&job.problem, target, &job.pinned).unwrap();
    (Recording::of(target, |queue| job.rehearse(&*plan, queue)).unwrap(), plan.workspace_bytes())
}

#[test]
fn snapshots() {
    for (language, target) in [("cuda", Target::Cuda(90)), ("c", Target::Cpu(Isa::Avx2))] {
        let case = "attention-backward batch=2 heads=12 seq=256 head_dim=64";
        for launch in record(case, target).0.launches() {
            insta::assert_snapshot!(format!("{}_{language}", launch.entry()), launch.source());
        }
    }
}

#[test]
fn nothing_spills() {
    sim();
    for (sm, case) in [(90, "head_dim=64"), (80, "head_dim=128 dtype=bf16")] {
        let target = Target::Cuda(sm);
        for launch in record(&format!("attention-backward seq=2048 {case}"), target).0.launches() {
            let used = Cache::from_env().resources(launch, target).unwrap().unwrap();
            assert_eq!(used.stack_bytes, 0, "{} with {case}", launch.entry());
        }
    }
}

#[test]
fn the_defaults_fit_the_smallest_shared_memory() {
    for (dtype, head_dim) in [("f32", 64), ("f32", 96), ("f32", 128), ("f16", 128)] {
        let case = format!("attention-backward seq=999 head_dim={head_dim} dtype={dtype}");
        for launch in record(&case, Target::Cuda(86)).0.launches() {
            assert!(launch.program().unwrap().shared_bytes <= 99 << 10, "{case}");
        }
    }
}

#[test]
fn memory_is_linear_in_the_sequence() {
    for target in [Target::Cuda(80), Target::Cpu(Isa::Avx2)] {
        let [short, long] = [1 << 12, 1 << 20].map(|seq| {
            let case = format!("attention-backward seq={seq} head_dim=64");
            let (recording, workspace) = record(&case, target);
            let shared = recording.launches().map(|launch| launch.program().unwrap().shared_bytes);
            (shared.collect::<Vec<_>>(), workspace / seq)
        });
        assert_eq!(short, long);
    }
}

#[test]
fn only_16_bit_types_use_tensor_cores_and_causal_tiles_are_skipped() {
    let multiply_adds = |case: &str| {
        let sim = sim();
        check(&sim, &[&format!("attention seq=256 head_dim=16 {case}")]);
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
