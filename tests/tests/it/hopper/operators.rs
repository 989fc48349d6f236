//! The `wgmma` schedules against their f64 references.

use kdsl::Target;
use kdsl_ops::harness::HostTensors;
use kdsl_runtime::Queue;
use kdsl_tests::{check_plan, check_with, cpu, gpus, inputs, job, plan, set, sim};
use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_pcg::Pcg64Mcg;

fn check_on(queue: &Queue, case: &str) {
    let job = job(&format!("{case} schedule=wgmma"));
    check_plan(queue, &job, &inputs(&job), &*plan(&job, queue.target()));
}

/// With only two SMs a persistent block gets several tiles, so its ring buffers wrap around.
fn check(cases: &[&str]) {
    for device in gpus() {
        for (at, case) in cases.iter().enumerate() {
            check_on(&device.queue().on_processors(2).dependent(at % 2 == 1), case);
        }
    }
}

#[test]
fn linear() {
    check(&[
        "linear m=300 k=328 n=264 dtype=f16 block_m=128 block_n=256 cluster=2 with=bias",
        "linear m=130 k=72 n=100 dtype=bf16 activation=gelu with=saved stages=3",
        "linear m=70 k=136 n=40 dtype=f16 prologue=x*a[j] epilogue=x+b[ij] cluster=2",
        "linear m=65 k=131 n=33 dtype=bf16 block_m=128 stages=3",
    ]);
}

#[test]
fn scaled_linear() {
    check(&[
        "scaled-linear m=200 k=400 n=136 x_scaling=group w_scaling=block block_m=128 block_n=128",
        "scaled-linear m=70 k=272 n=260 dtype=i8 y_dtype=f32 block_n=256 with=bias",
        "scaled-linear m=3 k=300 n=50 dtype=e5m2 x_scaling=tensor",
    ]);
}

#[test]
fn attention() {
    check(&[
        "attention batch=1 heads=2 kv_heads=1 seq=300 head_dim=128 with=lse",
        "attention batch=2 heads=2 seq=70 kv_seq=200 head_dim=72 dtype=bf16 causal=false columns=64",
        "attention batch=1 heads=1 seq=140 kv_seq=100 head_dim=256",
        "attention batch=1 heads=1 seq=75 head_dim=20",
    ]);
}

#[test]
fn experts() {
    check(&[
        "experts m=70 hidden=136 width=72 experts=3 top_k=2 dtype=bf16 prologue=x*a[j] \
         epilogue=x+b[ij] with=gate_up_bias+down_bias",
        "experts m=130 hidden=64 width=136 routed=false dtype=f16 block_m=128 block_n=256",
    ]);
}

#[test]
fn they_run_without_the_instructions_too() {
    for device in [sim(80), cpu()] {
        for case in
            ["linear m=70 k=136 n=72 dtype=f16", "attention batch=1 heads=1 seq=70 head_dim=32"]
        {
            check_on(&device.queue(), case);
        }
    }
}

/// The first scale puts the scores on both sides of where the exponents change their factor.
#[test]
fn huge_scores_stay_within_the_bounds() {
    let case = "attention batch=1 heads=1 seq=100 head_dim=16 schedule=wgmma columns=32 with=lse";
    for (dtype, scale) in [("f16", 1800.0), ("f16", 8000.0), ("bf16", 1e12)] {
        check_with(&sim(90), &format!("{case} dtype={dtype}"), |inputs: &mut HostTensors| {
            for name in ["q", "k"] {
                set(inputs, name, inputs[name].to_f64().into_iter().map(|x| scale * x));
            }
        });
    }
}

fn random_case(seed: u64) -> String {
    let rng = &mut Pcg64Mcg::seed_from_u64(seed);
    // Most rows are whole 16-byte pieces, as TMA needs.
    let unit = if rng.random_ratio(1, 5) { 1 } else { 16 };
    let [m, n, long] = [300, 300, 300].map(|most| rng.random_range(1..=most));
    let [k, width] = [300, 150].map(|most| rng.random_range(1..=most / unit) * unit);
    let mut pick = |words: &[&'static str]| *words.choose(rng).unwrap();
    let (dtype, stages) = (pick(&["f16", "bf16"]), pick(&["1", "2", "3"]));
    let tile = format!("block_m={} block_n={}", pick(&["64", "128"]), pick(&["32", "96", "128"]));
    let case = match seed % 4 {
        0 => format!(
            "linear m={m} k={k} n={n} dtype={dtype} {tile} cluster={}",
            pick(&["1", "2", "4"])
        ),
        1 => format!(
            "scaled-linear m={m} k={k} n={n} dtype={} x_scaling={} w_scaling={} {tile}",
            pick(&["e4m3", "e5m2", "i8"]),
            pick(&["tensor", "row", "group"]),
            pick(&["tensor", "row", "block"]),
        ),
        2 => format!(
            "attention batch=1 heads=2 seq={m} kv_seq={long} head_dim={width} dtype={dtype} \
             causal={} columns={}",
            pick(&["true", "false"]),
            pick(&["32", "48", "64"]),
        ),
        _ => {
            format!("experts m={m} hidden={k} width={width} experts=4 top_k=2 dtype={dtype} {tile}")
        }
    };
    format!("{case} stages={stages}")
}

/// `KDSL_FUZZ=COUNT` tries more.
#[test]
fn random_shapes() {
    let count = std::env::var("KDSL_FUZZ").ok().and_then(|count| count.parse().ok()).unwrap_or(4);
    for seed in 0..count {
        let case = random_case(seed);
        println!("{case}");
        check_on(&sim(90).queue().on_processors(seed as usize % 5), &case);
    }
}

#[test]
fn they_are_candidates_on_sm_90_alone_and_never_the_default() {
    for case in [
        "linear m=4096 k=4096 n=4096 dtype=f16",
        "scaled-linear m=4096 k=4096 n=4096",
        "attention batch=1 heads=8 seq=2048 head_dim=128",
        "experts m=512 hidden=2048 width=768 experts=8 top_k=2 dtype=bf16",
    ] {
        let job = job(case);
        for sm in [80, 90, 100] {
            let candidates = job.operator.candidates(&job.problem, Target::Cuda(sm));
            let is_tried = candidates.iter().any(|pins| pins.to_string().contains("wgmma"));
            assert_eq!(is_tried, sm == 90, "{case} on sm_{sm}");
            assert!(!plan(&job, Target::Cuda(sm)).tunables().to_string().contains("wgmma"));
        }
    }
}

#[test]
fn pins_that_cannot_work_are_refused() {
    for (case, words) in [
        ("linear m=8 k=8 n=8 dtype=f32", "needs `x` and the weight both in f16 or in bf16"),
        ("linear m=8 k=8 n=8 dtype=f16 block_n=512", "`block_n` is 512, but should be at most 256"),
        ("scaled-linear m=8 k=8 n=8 block_m=64 warps=8", "a multiple of 128 with 8 warps"),
        ("attention batch=1 heads=1 seq=8 head_dim=8 warps=6", "should be a multiple of 4"),
        ("experts m=8 hidden=256 width=256 dtype=f16 w_dtype=q4_k", "all in f16 or in bf16"),
    ] {
        let job = job(&format!("{case} schedule=wgmma"));
        let refusal = job.operator.plan(&job.problem, Target::Cuda(90), &job.pinned).err().unwrap();
        assert!(refusal.to_string().contains(words), "{case}: {refusal}");
    }
}
