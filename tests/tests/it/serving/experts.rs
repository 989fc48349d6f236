//! `experts`.

use kdsl::{Isa, Target};
use kdsl_tests::{
    check, check_covering, check_with, covering, cpus, devices, is_sweep, job, record, sim,
};

const ODD: &str = "hidden=72 width=44 experts=5 top_k=3 with=gate_up_bias+down_bias";
const FUSED: &str = "prologue=cos(x)*a[j] epilogue=x*b[i]+c[ij]";

#[test]
fn dense_weights_in_every_schedule() {
    let both = [
        "m=0",
        "m=1 dependent",
        "m=9 schedule=direct dtype=f16 activation=gelu",
        "m=9 schedule=sorted w_dtype=bf16",
        "m=77 dtype=bf16 block_m=16 dependent",
    ];
    check_covering(&devices(), &format!("experts {ODD}"), &both);
    let masked = ["m=19 dtype=f16 dependent", "m=40 schedule=masked block_m=16 block_n=32"];
    check([&sim(80)], &format!("experts {ODD}"), &masked);
}

#[test]
fn quantised_weights_in_every_schedule() {
    let cases = [
        "m=1 hidden=512 width=256 w_dtype=q4_k down_dtype=q6_k dependent",
        "m=2 hidden=160 width=96 w_dtype=q5_1 down_dtype=f16 dtype=f16 schedule=direct",
        "m=9 hidden=96 width=64 w_dtype=q5_0 down_dtype=q8_0 dtype=bf16",
        "m=70 hidden=64 width=40 w_dtype=q4_0 down_dtype=f32",
    ];
    check_covering(&devices(), "experts experts=3 top_k=2", &cases);
    if is_sweep() {
        check(&cpus()[..1], "experts experts=3 top_k=2", &cases[2..3]);
    }
}

#[test]
fn without_routing_and_with_formulas() {
    let unrouted =
        ["m=3 hidden=72 width=44", "m=70 hidden=96 width=64 w_dtype=q8_0 with=down_bias"];
    check_covering(&devices(), &format!("experts routed=false {FUSED}"), &unrouted);
    check_covering(
        &devices(),
        &format!("experts {ODD} {FUSED}"),
        &["m=1", "m=9 dtype=f16", "m=9 schedule=sorted"],
    );
}

#[test]
fn ids_may_repeat_or_be_no_experts_and_all_may_choose_one() {
    for (device, m) in covering(devices(), [2, 20, 90]) {
        check_with(&device, &format!("experts {ODD} m={m}"), |inputs| {
            let id = |row: usize, choice: usize, _| [4.0, 4.0, [5.0, -9.0, 1e9][row % 3]][choice];
            inputs["ids"] = inputs["ids"].edited(0..m, id);
        });
    }
}

#[test]
fn one_token_is_two_launches_that_read_only_its_experts() {
    let (job, sim) =
        (job("experts m=1 hidden=256 width=256 experts=16 top_k=2 w_dtype=q4_k"), sim(90));
    let on_cpu = record(&job, Target::Cpu(Isa::Avx2));
    assert_eq!(on_cpu.launches().filter(|launch| !launch.entry().starts_with("pack")).count(), 2);
    let (plan, inputs) = (kdsl_tests::plan(&job, sim.target()), kdsl_tests::inputs(&job));
    let tensors = kdsl_ops::harness::Tensors::upload(&sim, &job.problem, &inputs).unwrap();
    let tensors = tensors.prepared(&sim.queue(), &*plan).unwrap();
    sim.take_counters();
    plan.launch(&sim.queue(), &tensors).unwrap();
    let (launches, counters) = sim.take_counters().unwrap();
    let expert = 3 * 256 * 144;
    assert_eq!(launches, 2);
    assert!((2 * expert..4 * expert).contains(&counters.global_load_bytes), "{counters:?}");
}
