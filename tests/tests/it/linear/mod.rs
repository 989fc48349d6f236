//! Every schedule of `linear` against the reference, on the simulator and on each kind of vector.

mod api;
mod mutations;
mod rounding;
mod scaled;
mod source;

use kdsl_ops::harness::HostTensor;
use kdsl_tests::{check, check_covering, check_with, cpu, cpus, devices, gpus, sampled, set, sim};

const DENSE: &[&str] = &[
    "m=0 k=8 n=8",
    "m=1 k=1 n=1 schedule=tiled",
    "m=3 k=1031 n=29 with=bias activation=gelu schedule=gemv dependent",
    "m=9 k=72 n=5 dtype=bf16 w_dtype=f16 schedule=gemv",
    "m=67 k=301 n=70 with=bias activation=gelu-tanh schedule=tiled",
    "m=70 k=264 n=75 dtype=f16 with=bias schedule=tiled",
];

/// Random bytes in every format, with int8 activations and with exact ones. Each format has two
/// neighbouring cases, so that a rotation of two devices gives it to both.
const QUANTISED: &[&str] = &[
    "m=1 k=512 n=9 w_dtype=q4_k exact=true dependent",
    "m=1 k=768 n=19 w_dtype=q4_k with=bias activation=gelu dependent",
    "m=1 k=256 n=9 w_dtype=q5_k exact=true",
    "m=2 k=512 n=17 w_dtype=q5_k",
    "m=3 k=512 n=17 w_dtype=q6_k dtype=bf16 tokens=2",
    "m=2 k=256 n=9 w_dtype=q6_k exact=true",
    "m=1 k=32 n=3 w_dtype=q4_0 exact=true",
    "m=2 k=352 n=17 w_dtype=q4_0 with=bias",
    "m=3 k=576 n=19 w_dtype=q5_0 dtype=f16 tokens=2 dependent",
    "m=1 k=288 n=9 w_dtype=q5_0 exact=true",
    "m=1 k=288 n=9 w_dtype=q5_1 exact=true",
    "m=3 k=352 n=19 w_dtype=q5_1 blocks_per_sm=2",
    "m=2 k=288 n=33 w_dtype=q8_0",
    "m=1 k=32 n=1 w_dtype=q8_0 exact=true dtype=f16",
    "m=3 k=576 n=150 w_dtype=q5_0 schedule=fused-gemv with=bias dependent",
    "m=5 k=512 n=17 w_dtype=q6_k schedule=fused-gemv dtype=bf16",
];

#[test]
fn dense_weights_on_cpus() {
    check_covering(&cpus(), "linear", DENSE);
    let ragged = "m=29 k=45 n=53 schedule=tiled block_m=7 block_n=20 block_k=13 tokens=5";
    check(&cpus(), "linear", &[ragged]);
    check([&cpu()], "linear", &["m=3 k=5 n=210 schedule=tiled tokens=1 rows=200"]);
}

#[test]
fn dense_weights_on_gpus() {
    check(&gpus(), "linear", DENSE);
    let split = ["m=19 k=1100 n=70 dtype=bf16 with=bias", "m=5 k=99 n=67 splits=3 activation=gelu"];
    check(&gpus(), "linear", &split);
}

#[test]
fn quantised_weights_in_every_format() {
    check_covering(&devices(), "linear", QUANTISED);
}

/// Only the products of bytes differ by instruction set.
#[test]
fn quantised_weights_on_narrower_vectors() {
    let cases = sampled(1, [QUANTISED[1], QUANTISED[12], QUANTISED[8]]);
    check(cpus().split_last().unwrap().1, "linear", &cases);
}

#[test]
fn a_large_quantised_weight_is_prefetched_past_its_end() {
    check([&cpu()], "linear", &["m=1 k=4096 n=2000 w_dtype=q8_0"]);
}

#[test]
fn quantised_weights_on_tensor_cores() {
    let tiled = [
        "m=19 k=768 n=35 w_dtype=q4_k with=bias",
        "m=5 k=512 n=17 w_dtype=q6_k dtype=f16",
        "m=9 k=288 n=3 w_dtype=q8_0",
        "m=5 k=352 n=17 w_dtype=q4_0",
        "m=6 k=288 n=19 w_dtype=q5_0 dtype=bf16",
        "m=6 k=352 n=19 w_dtype=q5_1 blocks_per_sm=2",
        "m=5 k=512 n=17 w_dtype=q5_k",
    ];
    check(&gpus(), "linear", &tiled);
}

/// Sums of products stay in 16 bits on a CPU, and these are the largest that there can be.
#[test]
fn the_largest_quants_and_activations_do_not_overflow() {
    for (format, scales) in [("q4_k", 0..4), ("q5_k", 0..4), ("q6_k", 208..210)] {
        check_with(&cpu(), &format!("linear m=2 k=256 n=1 w_dtype={format} tokens=1"), |inputs| {
            let weight = &inputs["weight"];
            let mut bytes = vec![0xff; weight.bytes().len()];
            bytes[scales.clone()].copy_from_slice(&weight.bytes()[scales.clone()]);
            inputs["weight"] = HostTensor::new(weight.layout().clone(), bytes);
            set(inputs, "x", [[3.0; 256], [-3.0; 256]].concat());
        });
    }
}

#[test]
fn tensor_cores_meet_no_bank_conflicts() {
    let sim = sim(90);
    for case in [
        "m=128 k=192 n=128 dtype=f16 block_m=128 block_n=128 warps=8 stages=3",
        "m=64 k=1024 n=64 dtype=bf16 schedule=split-k",
        "m=32 k=512 n=32 w_dtype=q4_k",
        "m=32 k=512 n=32 w_dtype=q6_k",
    ] {
        check([&sim], "linear", &[case]);
        assert_eq!(sim.take_counters().unwrap().1.shared_bank_conflicts, 0, "{case}");
    }
}
