//! Results against the f64 references, on shapes that fit no tile.

use kdsl::{Isa, Target};
use kdsl_ops::harness::{Inputs, Trial};

use super::{GATED, NORM, SM_90, host, jobs, open};

fn check(target: Target, operator: &str, sweeps: &[&str]) {
    let queue = open(target).queue().dependent(true);
    for job in sweeps.iter().flat_map(|settings| jobs(operator, settings)) {
        let plan = job.operator.plan(&job.problem, target, &job.pinned).unwrap();
        let inputs = Inputs::new(0).generate(&job).unwrap();
        let trial = Trial::new(&queue, job.operator, &job.problem, &inputs).unwrap();
        trial.check(&*plan).unwrap_or_else(|why| panic!("{} on {target}: {why}", job.name));
    }
}

#[test]
fn the_norm_is_right_on_a_gpu() {
    let sweeps = [
        "rows=9 hidden=1,6,100,2049 with=bias",
        "rows=9 hidden=257 dtype=f16,bf16 without=residual",
        "rows=3 hidden=1001 block=96 lane_words=3",
        "rows=3 hidden=1001 schedule=two-pass block=64 dtype=bf16 with=bias",
        "rows=2 hidden=65537",
    ];
    check(SM_90, NORM, &sweeps);
    // Without clusters, a row that outgrows a block takes two passes.
    check(Target::Cuda(80), NORM, &["rows=2 hidden=65537"]);
}

#[test]
fn the_norm_is_right_on_a_cpu() {
    let sweeps = [
        "rows=19 hidden=1,100,2049 with=bias",
        "rows=19 hidden=301,768 dtype=f32,bf16 stream_kb=1",
        "rows=3 hidden=1001 schedule=two-pass dtype=f16 without=residual",
        "rows=2 hidden=65537",
    ];
    check(host(), NORM, &sweeps);
    check(Target::Cpu(Isa::Generic), NORM, &["rows=9 hidden=301 dtype=f16 stream_kb=1"]);
}

const GATED_SHAPES: [&str; 4] = [
    "batch=2 num_heads=3 seq=1 head_size=1 d=2",
    "batch=5 num_heads=3 seq=37 head_size=23 d=6 dtype=f16",
    "batch=1 num_heads=2 seq=9 head_size=300 d=70",
    "batch=3 num_heads=2 seq=24 head_size=8 d=8 dtype=bf16 sequences=2",
];

#[test]
fn the_gated_bias_is_right_on_a_gpu() {
    check(SM_90, GATED, &GATED_SHAPES);
    check(SM_90, GATED, &["batch=1 num_heads=1 seq=258 head_size=9 d=4 block=32,256 lane_words=1"]);
}

#[test]
fn the_gated_bias_is_right_on_a_cpu() {
    check(host(), GATED, &GATED_SHAPES);
    check(
        host(),
        GATED,
        &["batch=2 num_heads=1 seq=301 head_size=9 d=4 dtype=f32,f16 stream_kb=1"],
    );
}
