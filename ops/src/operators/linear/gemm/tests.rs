//! What only training asks of a GEMM: transposed operands, a scale, GELU's derivative, and
//! accumulation.

use itertools::iproduct;
use kdsl::DType::{self, BF16, F16, F32, U8};
use kdsl_runtime::{Device, Tensor, compare_with};

use super::{Fused, Gemm};
use crate::harness::{Choices, Declared, Tunables};
use crate::op::{Formula, Slot};
use crate::operators::common::exact::testing::sim;
use crate::operators::linear::Forward;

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
    let split = Gemm::prefers_split(device.target(), [m, k, n], [dtype; 2]);
    let open = Forward::knobs(&Choices::new(device.target(), &Tunables::new()));
    let gemm = Gemm::choose([m, k, n], [dtype; 2], split, &open).unwrap();
    let workspace = device.zeros(U8, &[gemm.workspace_bytes()]).unwrap();
    let fused = Fused {
        scale: Some(0.25),
        saved: Some(&saved),
        epilogue: Formula::X.gelu().gradient(Formula::X, Slot::A),
        operands: [Some(&at), None, None, None],
        ..Fused::default()
    };
    // The second launch needs the counters that the first leaves.
    for _ in 0..2 {
        y.poison().unwrap();
        gemm.launch(&device.queue(), [&x, &w, &y], fused, Some(&workspace)).unwrap();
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
    let devices = [Device::cpu().unwrap(), sim()].into_iter().chain(Device::cuda(0));
    for (device, (shape, dtype, transposed)) in iproduct!(devices, cases) {
        check_backward(&device, shape, dtype, transposed);
    }
}

/// The second shape takes split-K on a GPU.
#[test]
fn accumulating_adds_to_what_the_output_holds() {
    for (device, shape @ [m, k, n]) in
        iproduct!([Device::cpu().unwrap(), sim()], [[21, 37, 35], [5, 1030, 9]])
    {
        let ones = |shape: [usize; 2]| device.upload(&shape, &vec![1f32; shape[0] * shape[1]]);
        let [x, w, y] = [[m, k], [n, k], [m, n]].map(|shape| ones(shape).unwrap());
        let split = Gemm::prefers_split(device.target(), shape, [F32; 2]);
        let open = Forward::knobs(&Choices::new(device.target(), &Tunables::new()));
        let gemm = Gemm::choose(shape, [F32; 2], split, &open).unwrap();
        let workspace = device.zeros(U8, &[gemm.workspace_bytes()]).unwrap();
        let fused = Fused { scale: Some(0.5), accumulate: true, ..Fused::default() };
        gemm.launch(&device.queue(), [&x, &w, &y], fused, Some(&workspace)).unwrap();
        assert_eq!(y.to_f64().unwrap(), vec![1.0 + 0.5 * k as f64; m * n]);
    }
}

#[test]
fn transposed_operands_meet_no_bank_conflicts() {
    let sim = sim();
    for transposed in [[false, false], [false, true], [true, true]] {
        check_backward(&sim, [64, 192, 64], F16, transposed);
        assert_eq!(sim.take_counters().unwrap().1.shared_bank_conflicts, 0, "{transposed:?}");
    }
}
