//! The typed interface: one plan for many batches, and what it refuses.
#![allow(deprecated, reason = "the first typed API leads to the same checks and kernels")]

use kdsl::DType::{F16, F32, U8};
use kdsl_ops::{
    Tunables,
    linear::{Format, Layer, Linear, Quant},
};
use kdsl_runtime::{Tensor, compare_with};
use kdsl_tests::{cpu, devices};

#[test]
fn one_plan_serves_every_number_of_rows() {
    let (k, n, most) = (1024, 24, 50);
    for device in devices() {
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
    let device = cpu();
    let layer = Layer::new(256, 16, F32, Format::Blocks(Quant::Q4K));
    let linear = Linear::new(device.target(), layer, 4, &Tunables::new()).unwrap();
    let zeros = |dtype, shape: &[usize]| device.zeros(dtype, shape).unwrap();
    let good = [
        zeros(F32, &[2, 256]),
        zeros(U8, &[linear.packed_bytes()]),
        zeros(F16, &[16]),
        zeros(F32, &[2, 16]),
        zeros(U8, &[linear.workspace_bytes()]),
    ];
    let refusal = |changes: &[(usize, Tensor)]| {
        let mut tensors = good.clone();
        changes.iter().for_each(|(at, tensor)| tensors[*at] = tensor.clone());
        let [x, weight, bias, y, workspace] = &tensors;
        linear.launch(&device.queue(), x, weight, Some(bias), y, workspace).unwrap_err().to_string()
    };
    assert!(refusal(&[(0, zeros(F16, &[2, 256]))]).starts_with("`x` is f16[2, 256]"));
    assert!(refusal(&[(1, zeros(U8, &[16, 144]))]).starts_with("`weight` is u8[16, 144]"));
    assert!(refusal(&[(2, zeros(F32, &[9]))]).starts_with("`bias` is f32[9]"));
    assert!(refusal(&[(3, zeros(F32, &[3, 16]))]).starts_with("`y` is f32[3, 16]"));
    assert!(refusal(&[(4, zeros(U8, &[1]))]).starts_with("`workspace` is u8[1]"));
    let inside = good[1].narrow(0, 0, linear.workspace_bytes()).unwrap();
    assert_eq!(refusal(&[(4, inside)]), "the output `workspace` overlaps `weight`");
    let many = [(0, zeros(F32, &[5, 256])), (3, zeros(F32, &[5, 16]))];
    assert_eq!(refusal(&many), "`x` has 5 rows, but the plan is for up to 4");
}
