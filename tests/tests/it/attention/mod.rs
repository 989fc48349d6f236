//! Attention against its f64 reference, on the simulator and on each kind of vector.

mod api;
mod emitted;
mod groups;
mod range;

use kdsl_ops::harness::HostTensors;
use kdsl_tests::{check, check_with, cpu, cpus, sampled, set, sim, skipped};

const BACKWARD: &str = "attention-backward";

/// Several tiles of a CPU kernel in each direction.
const TILED: &str = "batch=1 heads=1 seq=333 head_dim=40 dtype=f32 rows=64 columns=96 parts=4";

#[test]
fn ragged_shapes_on_the_simulator_have_no_bank_conflicts() {
    let sim = sim(90);
    let forward = [
        "batch=0 heads=1 seq=5 head_dim=8",
        "batch=1 heads=1 seq=150 head_dim=64 rows=128 columns=32 stages=3",
        "batch=1 heads=1 seq=70 head_dim=80 dtype=bf16 causal=false",
    ];
    let backward = [
        "batch=1 heads=2 seq=131 head_dim=32",
        "batch=1 heads=1 seq=45 head_dim=24 dtype=bf16 causal=false columns=16",
        "batch=1 heads=1 seq=67 head_dim=20 dtype=f32",
    ];
    check([&sim], "attention", &forward);
    check([&sim], BACKWARD, &backward);
    assert_eq!(sim.take_counters().unwrap().1.shared_bank_conflicts, 0);
}

#[test]
fn rows_that_are_not_aligned_on_the_simulator() {
    check([&sim(90)], "attention", &["batch=2 heads=3 seq=1 head_dim=1"]);
    check([&sim(90)], BACKWARD, &["batch=1 heads=1 seq=19 head_dim=7"]);
}

#[test]
fn ragged_shapes_on_the_processor() {
    let forward = [
        "batch=1 heads=1 seq=70 head_dim=13 dtype=bf16 causal=false rows=32 columns=32",
        "batch=1 heads=2 seq=301 head_dim=128 dtype=f32",
    ];
    let backward = [
        "batch=0 heads=1 seq=5 head_dim=8",
        "batch=2 heads=3 seq=1 head_dim=1",
        TILED,
        "batch=1 heads=2 seq=131 head_dim=7 causal=false",
    ];
    check([&cpu()], "attention", &sampled(1, forward));
    check([&cpu()], BACKWARD, &sampled(3, backward));
}

#[test]
fn narrower_vectors() {
    let narrower = cpus().split_last().unwrap().1.to_vec();
    if narrower.is_empty() {
        return skipped("attention::narrower_vectors", "the processor has one width of vector");
    }
    for operator in sampled(1, ["attention with=lse", BACKWARD]) {
        check(&narrower, operator, &["batch=1 heads=1 seq=139 head_dim=12"]);
    }
}

/// Scores differ by billions, so each query takes one value, and every other weight underflows.
#[test]
fn huge_scores_stay_within_the_bounds() {
    let enlarge = |inputs: &mut HostTensors| {
        for name in ["q", "k"] {
            set(inputs, name, inputs[name].to_f64().into_iter().map(|x| 1e5 * x));
        }
    };
    let backward = "attention-backward batch=1 heads=1 seq=67 head_dim=20 dtype=f32";
    let tiled = format!("{BACKWARD} {TILED}");
    let forward = "attention batch=1 heads=1 seq=37 head_dim=8 dtype=f32 causal=false";
    let (sim, cpu) = (&sim(90), &cpu());
    // Other tests compile the first two.
    let runs = [(sim, backward), (cpu, &tiled), (cpu, backward), (sim, forward), (cpu, forward)];
    for (device, case) in sampled(2, runs) {
        check_with(device, case, enlarge);
    }
}
