//! Results against the f64 references, on shapes that fit no tile.

use itertools::iproduct;
use kdsl_ops::Tunables;
use kdsl_tests::{
    check, check_plan, covering, cpu, cpus, gpus, inputs, job, outputs, plan, sampled, set, sim,
};

use super::{GATED, NORM};

#[test]
fn the_norm_is_right_on_a_gpu() {
    let sweeps = [
        "rows=9 hidden=1,6,100,2049 with=bias dependent",
        "rows=9 hidden=257 dtype=f16,bf16 without=residual",
        "rows=3 hidden=1001 block=96 lane_words=3",
        "rows=3 hidden=1001 schedule=two-pass block=64 dtype=bf16 with=bias dependent",
        "rows=2 hidden=65537 dependent",
    ];
    check(&gpus(), NORM, &sweeps);
    // Without clusters, a row that outgrows a block takes two passes.
    check([&sim(80)], NORM, &["rows=2 hidden=65537"]);
}

#[test]
fn the_norm_is_right_on_a_cpu() {
    let sweeps = [
        "rows=19 hidden=1,100,2049 with=bias",
        "rows=19 hidden=301,768 dtype=f32,bf16 stream_kb=1",
        "rows=3 hidden=1001 schedule=two-pass dtype=f16 without=residual",
        "rows=2 hidden=65537",
    ];
    check([&cpu()], NORM, &sweeps);
    check(&cpus()[..1], NORM, &["rows=9 hidden=301 dtype=f16 stream_kb=1"]);
}

#[test]
fn the_norm_and_its_rival_take_f32_beside_16_bit_activations() {
    let cases = [
        "rows=19 hidden=301 dtype=bf16 skip_dtype=f32 gamma_dtype=f32 stream_kb=1 with=bias",
        "rows=19 hidden=768 dtype=f16 residual_dtype=f32 stream_kb=1",
        "rows=3 hidden=1001 dtype=f16 skip_dtype=f32 residual_dtype=f16 schedule=two-pass",
    ];
    for (device, case) in covering([cpu(), sim(90)], cases) {
        let (job, streams) =
            (job(&format!("{NORM} {case}")), Tunables::new().with("stores", "streaming"));
        let rival = job.operator.rivals()[0].plan(&job.problem, &device, &streams).unwrap();
        for plan in [plan(&job, device.target()), rival.unwrap()] {
            check_plan(&device.queue(), &job, &inputs(&job), &*plan);
        }
    }
}

/// The sum of each row's squares is past f32, and their mean is not.
#[test]
fn huge_rows_normalise_to_one() {
    for (device, schedule) in iproduct!([cpus(), gpus()].concat(), ["one-pass", "two-pass"]) {
        let job = job(&format!("{NORM} rows=2 hidden=4096 dtype=bf16 schedule={schedule}"));
        let mut inputs = inputs(&job);
        set(&mut inputs, "input", [[3e17; 4096], [5e17; 4096]].concat());
        set(&mut inputs, "skip", [0.0; 8192]);
        set(&mut inputs, "gamma", [1.0; 4096]);
        assert!(outputs(&device, &job, &inputs)["output"].to_f64() == [1.0; 8192], "{device}");
    }
}

const GATED_SHAPES: [&str; 4] = [
    "batch=2 num_heads=3 seq=1 head_size=1 d=2",
    "batch=5 num_heads=3 seq=37 head_size=23 d=6 dtype=f16 dependent",
    "batch=1 num_heads=2 seq=9 head_size=300 d=70 dependent",
    "batch=3 num_heads=2 seq=24 head_size=8 d=8 dtype=bf16 sequences=2",
];

#[test]
fn the_gated_bias_is_right_on_a_gpu() {
    check(&gpus(), GATED, &GATED_SHAPES);
    check(
        &gpus(),
        GATED,
        &["batch=1 num_heads=1 seq=258 head_size=9 d=4 block=32,256 lane_words=1"],
    );
}

#[test]
fn the_gated_bias_is_right_on_a_cpu() {
    check([&cpu()], GATED, &sampled(2, GATED_SHAPES));
    check(
        [&cpu()],
        GATED,
        &["batch=2 num_heads=1 seq=301 head_size=9 d=4 dtype=f32,f16 stream_kb=1"],
    );
}
