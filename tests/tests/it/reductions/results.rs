//! Results against the f64 references, on shapes that fit no tile.

use kdsl_tests::{check, cpu, cpus, gpus, sim};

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
    check([&cpu()], GATED, &GATED_SHAPES);
    check(
        [&cpu()],
        GATED,
        &["batch=2 num_heads=1 seq=301 head_size=9 d=4 dtype=f32,f16 stream_kb=1"],
    );
}
