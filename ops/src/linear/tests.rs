//! Every schedule against the reference, on the simulator and on each kind of vector.

use itertools::{Itertools, iproduct};
use kdsl::DType::{self, BF16, F16, F32, U8};
use kdsl_runtime::{Device, Tensor, compare_with};
use rayon::prelude::*;

use super::{
    Activation, Format, Layer, Linear, Quant,
    gemm::{Fused, Gemm},
};
use crate::{
    Tunables,
    exact::testing::{cpus, gpus, tensor},
    harness::{HostTensor, HostTensors, Inputs, Job, Request, Trial, operator},
};

fn job(case: &str) -> Job {
    let linear = operator("linear").unwrap();
    let (mut request, mut pinned) = (Request::new(linear), Tunables::new());
    for (name, value) in case.split(' ').filter_map(|word| word.split_once('=')) {
        Job::set(linear, &mut request, &mut pinned, name, value).unwrap();
    }
    Job::new(linear, request.resolve().unwrap(), pinned)
}

/// Checks a case, whose inputs `edit` may change. The word `dependent` asks for that launch.
fn check_with(device: &Device, case: &str, edit: impl Fn(&mut HostTensors)) {
    let job = job(case);
    let mut inputs = Inputs::new(0).generate(&job).unwrap();
    edit(&mut inputs);
    let queue = device.queue().dependent(case.ends_with(" dependent"));
    let plan = job.operator.plan(&job.problem, device.target(), &job.pinned).unwrap();
    let trial = Trial::new(&queue, job.operator, &job.problem, &inputs);
    if let Err(failure) = trial.unwrap().check(&*plan) {
        panic!("{case} on {}: {failure}", device.target());
    }
}

fn check(devices: &[Device], cases: &[&str]) {
    let all = iproduct!(devices, cases).collect_vec();
    all.par_iter().for_each(|(device, case)| check_with(&device.fork(), case, |_| ()));
}

const DENSE: &[&str] = &[
    "m=0 k=8 n=8",
    "m=1 k=1 n=1 schedule=tiled",
    "m=3 k=1031 n=29 with=bias activation=gelu schedule=gemv dependent",
    "m=9 k=72 n=5 dtype=bf16 w_dtype=f16 schedule=gemv",
    "m=67 k=301 n=70 with=bias activation=gelu-tanh schedule=tiled",
    "m=70 k=264 n=75 dtype=f16 with=bias schedule=tiled",
];

/// Random bytes in every format, by integers and exactly.
const QUANTISED: &[&str] = &[
    "m=1 k=768 n=19 w_dtype=q4_k with=bias activation=gelu dependent",
    "m=3 k=512 n=17 w_dtype=q6_k dtype=bf16 tokens=2",
    "m=2 k=288 n=33 w_dtype=q8_0",
    "m=1 k=512 n=9 w_dtype=q4_k exact=true dependent",
    "m=2 k=256 n=9 w_dtype=q6_k exact=true",
    "m=1 k=32 n=1 w_dtype=q8_0 exact=true dtype=f16",
];

#[test]
fn dense_weights_on_cpus() {
    check(&cpus(), DENSE);
    check(&cpus(), &["m=29 k=45 n=53 schedule=tiled block_m=7 block_n=20 block_k=13 tokens=5"]);
}

#[test]
fn dense_weights_on_gpus() {
    check(&gpus(), DENSE);
    let split = ["m=19 k=1100 n=70 dtype=bf16 with=bias", "m=5 k=99 n=67 splits=3 activation=gelu"];
    check(&gpus(), &split);
}

#[test]
fn quantised_weights_on_cpus() {
    let (widest, others) = cpus().split_last().map(|(a, b)| (a.clone(), b.to_vec())).unwrap();
    check(&[widest], QUANTISED);
    // Only the products of bytes differ by processor.
    check(&others, &[QUANTISED[0], QUANTISED[2]]);
}

#[test]
fn quantised_weights_on_gpus() {
    check(&gpus(), QUANTISED);
    let tiled = [
        "m=19 k=768 n=35 w_dtype=q4_k with=bias",
        "m=5 k=512 n=17 w_dtype=q6_k dtype=f16",
        "m=9 k=288 n=3 w_dtype=q8_0",
    ];
    check(&gpus(), &tiled);
}

/// Sums of products stay in 16 bits on a CPU, and these are the largest that there can be.
#[test]
fn the_largest_quants_and_activations_do_not_overflow() {
    let cases = [("q4_k", 0..4), ("q6_k", 208..210)];
    for (format, scales) in cases {
        check_with(
            &Device::cpu().unwrap(),
            &format!("m=2 k=256 n=1 w_dtype={format} tokens=1"),
            |inputs| {
                let mut bytes = inputs["weight"].bytes().to_vec();
                let kept = bytes[scales.clone()].to_vec();
                bytes.fill(0xff);
                bytes[scales.clone()].copy_from_slice(&kept);
                let weight = HostTensor::new(inputs["weight"].layout().clone(), bytes);
                inputs.insert("weight", weight);
                inputs.insert("x", tensor(&[2, 256], &[[3.0; 256], [-3.0; 256]].concat()));
            },
        );
    }
}

#[test]
fn rounding_keeps_a_nan_in_its_row_and_a_zero_row_zero() {
    let mut x = [[0.5; 256], [0.0; 256], [1e-30; 256], [-1e30; 256]].concat();
    x[77] = f32::NAN;
    for device in [Device::cpu().unwrap()].iter().chain(&gpus()) {
        check_with(device, "m=4 k=256 n=3 w_dtype=q8_0", |inputs| {
            inputs.insert("x", tensor(&[4, 256], &x));
        });
    }
}

fn transposed_if(transposed: bool, device: &Device, dtype: DType, shape: [usize; 2]) -> Tensor {
    let stored = if transposed { [shape[1], shape[0]] } else { shape };
    let tensor = device.random(dtype, &stored, shape[0] as u64).unwrap();
    if transposed { tensor.transpose(0, 1).unwrap() } else { tensor }
}

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt()))
}

/// A product of views that saves its sums, and multiplies them by GELU's slope elsewhere.
fn check_backward(device: &Device, [m, k, n]: [usize; 3], dtype: DType, transposed: [bool; 2]) {
    let x = transposed_if(transposed[0], device, dtype, [m, k]);
    let w = transposed_if(transposed[1], device, dtype, [n, k]);
    let at = device.random(dtype, &[m, n], 7).unwrap();
    let [saved, y] = [dtype, F32].map(|dtype| device.poisoned(dtype, &[m, n]).unwrap());
    let gemm = Gemm::new(device.target(), [m, k, n], [dtype; 2]).unwrap();
    let workspace = device.zeros(U8, &[gemm.workspace_bytes()]).unwrap();
    let (scale, activation) = (Some(0.25), Activation::Gelu);
    let fused = Fused { scale, activation, saved: Some(&saved), slope_at: Some(&at), bias: None };
    // The second launch needs the counters that the first leaves.
    for _ in 0..2 {
        y.poison().unwrap();
        gemm.launch(&device.queue(), [&x, &w, &y], fused, &workspace).unwrap();
    }
    let [x, w, at] = [x, w, at].map(|tensor| tensor.to_f64().unwrap());
    let sum = |i: usize| {
        let terms = (0..k).map(|j| 0.25 * x[i / n * k + j] * w[i % n * k + j]);
        (terms.clone().sum::<f64>(), 4e-6 * terms.map(f64::abs).sum::<f64>())
    };
    let slope = |i: usize| (gelu(at[i] + 1e-5) - gelu(at[i] - 1e-5)) / 2e-5;
    let what = format!("{dtype} {transposed:?} on {}", device.target());
    compare_with(&what, &saved, sum).unwrap().into_result().unwrap();
    compare_with(&what, &y, |i| (sum(i).0 * slope(i), sum(i).1)).unwrap().into_result().unwrap();
}

#[test]
fn either_operand_may_be_transposed() {
    let cases = [
        ([40, 136, 72], F16, [true, true]),
        ([33, 70, 17], BF16, [false, true]),
        ([24, 1030, 9], F16, [true, false]),
        ([21, 37, 35], F32, [true, true]),
    ];
    let devices = [vec![Device::cpu().unwrap()], gpus()].concat();
    iproduct!(&devices, cases).par_bridge().for_each(|(device, (shape, dtype, transposed))| {
        check_backward(&device.fork(), shape, dtype, transposed);
    });
}

#[test]
fn tensor_cores_meet_no_bank_conflicts() {
    let sim = gpus().remove(0);
    for transposed in [[false, false], [false, true], [true, true]] {
        check_backward(&sim, [64, 192, 64], F16, transposed);
        assert_eq!(sim.take_counters().unwrap().1.shared_bank_conflicts, 0, "{transposed:?}");
    }
    for case in [
        "m=128 k=192 n=128 dtype=f16 block_m=128 block_n=128 warps=8 stages=3",
        "m=64 k=1024 n=64 dtype=bf16 schedule=split-k",
        "m=32 k=512 n=32 w_dtype=q4_k",
        "m=32 k=512 n=32 w_dtype=q6_k",
    ] {
        check_with(&sim, case, |_| ());
        assert_eq!(sim.take_counters().unwrap().1.shared_bank_conflicts, 0, "{case}");
    }
}

#[test]
fn one_plan_serves_every_number_of_rows() {
    let (k, n, most) = (1024, 24, 50);
    for device in [Device::cpu().unwrap()].iter().chain(&gpus()) {
        let layer = Layer::new(k, n, F16, Format::Dense(F16));
        let linear = Linear::new(device.target(), layer, most, &Tunables::new()).unwrap();
        let workspace = device.zeros(U8, &[linear.workspace_bytes()]).unwrap();
        let [x, w] = [most, n].map(|rows| device.random(F16, &[rows, k], rows as u64).unwrap());
        let [xs, ws] = [&x, &w].map(|tensor| tensor.to_f64().unwrap());
        let sum = |i: usize| ((0..k).map(|j| xs[i / n * k + j] * ws[i % n * k + j]).sum(), 1e-3);
        for m in [50, 1, 33, 7] {
            let (x, y) = (x.narrow(0, 0, m).unwrap(), device.poisoned(F16, &[1, m, n]).unwrap());
            linear.launch(&device.queue(), &x, &w, None, &y, &workspace).unwrap();
            compare_with("y", &y, sum).unwrap().into_result().unwrap();
        }
    }
}

#[test]
fn a_tensor_that_does_not_fit_is_named() {
    let device = Device::cpu().unwrap();
    let layer = Layer::new(256, 8, F32, Format::Blocks(Quant::Q4K));
    let linear = Linear::new(device.target(), layer, 4, &Tunables::new()).unwrap();
    let zeros = |dtype, shape: &[usize]| device.zeros(dtype, shape).unwrap();
    let good = [
        zeros(F32, &[2, 256]),
        zeros(U8, &[linear.packed_bytes()]),
        zeros(F16, &[8]),
        zeros(F32, &[2, 8]),
        zeros(U8, &[linear.workspace_bytes()]),
    ];
    let refusal = |changes: &[(usize, Tensor)]| {
        let mut tensors = good.clone();
        changes.iter().for_each(|(at, tensor)| tensors[*at] = tensor.clone());
        let [x, weight, bias, y, workspace] = &tensors;
        linear.launch(&device.queue(), x, weight, Some(bias), y, workspace).unwrap_err().to_string()
    };
    assert!(refusal(&[(0, zeros(F16, &[2, 256]))]).starts_with("`x` is f16[2, 256]"));
    assert!(refusal(&[(1, zeros(U8, &[8, 144]))]).starts_with("`weight` is u8[8, 144]"));
    assert!(refusal(&[(2, zeros(F32, &[9]))]).starts_with("`bias` is f32[9]"));
    assert!(refusal(&[(3, zeros(F32, &[3, 8]))]).starts_with("`y` is f32[3, 8]"));
    assert!(refusal(&[(4, zeros(U8, &[1]))]).starts_with("`workspace` is u8[1]"));
    let many = [(0, zeros(F32, &[5, 256])), (3, zeros(F32, &[5, 8]))];
    assert_eq!(refusal(&many), "`x` has 5 rows, but the plan is for up to 4");
}
