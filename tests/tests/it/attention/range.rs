//! Inputs whose intermediate values leave the range of the tensors' type, or the precision of f32.

use itertools::iproduct;
use kdsl_ops::harness::HostTensors;
use kdsl_runtime::Device;
use kdsl_tests::{check_with, covering, devices, gpus, inputs, job, outputs, set};

/// The outputs of one head of 64 channels, each of whose input rows holds one value.
fn by_row(device: &Device, case: &str, value: impl Fn(&str, usize) -> f64) -> HostTensors {
    let job = job(&format!("{case} batch=1 heads=1 head_dim=64"));
    let mut inputs = inputs(&job);
    for (&name, layout) in &job.problem.inputs {
        set(&mut inputs, name, (0..layout.elements()).map(|at| value(name, at / 64)));
    }
    outputs(device, &job, &inputs)
}

#[track_caller]
fn assert_rows(outputs: &HostTensors, name: &str, want: [f64; 2]) {
    assert_eq!(outputs[name].to_f64(), want.map(|value| [value; 64]).concat(), "{name}");
}

#[test]
fn a_loss_scale_does_not_overflow_the_scores_gradients() {
    // The scores' gradients are ±2¹⁷, and then ±2³⁵.
    for (device, [qk, v, dout, dk]) in iproduct!(
        devices(),
        [[0.125, 8.0, 512.0, 2048.0], [2f64.powi(-20), 32768.0, 32768.0, 4096.0]]
    ) {
        let gradients = by_row(&device, "attention-backward seq=2", |name, row| match name {
            "v" => [v, -v][row],
            "dout" => dout,
            _ => qk,
        });
        assert_rows(&gradients, "dq", [0.0; 2]);
        assert_rows(&gradients, "dk", [dk, -dk]);
        assert_rows(&gradients, "dv", [1.5 * dout, 0.5 * dout]);
    }
}

/// The scores' gradients are ±2⁻²⁷, which is 0 in f16.
#[test]
fn small_gradients_of_the_scores_do_not_vanish() {
    for device in devices() {
        let gradients = by_row(&device, "attention-backward seq=2", |name, row| match name {
            "q" => 8192.0,
            "k" => 0.0,
            "v" => [1.0, -1.0][row] / 65536.0,
            _ => 1.0 / 65536.0,
        });
        assert_rows(&gradients, "dk", [1.0, -1.0].map(|sign| sign * 2f64.powi(-17)));
    }
}

/// The second key has a probability of e⁻²⁰, which is 0 in f16.
#[test]
fn small_probabilities_do_not_vanish() {
    let value = |name: &str, row: usize| match name {
        "q" => 1.0,
        "k" => [0.0, -2.5][row],
        _ => [0.0, 60000.0][row],
    };
    for (device, (case, name)) in
        iproduct!(devices(), [("attention seq=2", "out"), ("attention-backward seq=2", "dv")])
    {
        let got = by_row(&device, case, value)[name].to_f64()[64];
        assert!((got / (60000.0 * (-20f64).exp()) - 1.0).abs() < 2e-3, "{name} is {got}");
    }
}

/// The scores are 2²⁸, beside which `lse` has no room for ln 2.
#[test]
fn equal_huge_scores_share_their_gradient() {
    for (device, dtype) in covering(devices(), ["f16", "bf16"]) {
        let case = format!("attention-backward seq=2 dtype={dtype}");
        let gradients =
            by_row(&device, &case, |name, _| if matches!(name, "q" | "k") { 2048.0 } else { 1.0 });
        assert_rows(&gradients, "dv", [1.5, 0.5]);
        assert_rows(&gradients, "dq", [0.0; 2]);
        assert_rows(&gradients, "dk", [0.0; 2]);
    }
}

/// Whole numbers keep the scores exact, though one channel adds 2²² to them all.
#[test]
fn scores_with_a_huge_common_part_keep_their_gradients_across_tiles() {
    let offset = |inputs: &mut HostTensors| {
        for name in ["q", "k"] {
            let tensor = &inputs[name];
            inputs[name] =
                tensor.edited(
                    0..tensor.rows(),
                    |_, column, x| if column == 0 { 2048.0 } else { x.round() },
                );
        }
    };
    for (device, case) in iproduct!(devices(), ["dtype=f32", "dtype=f16 causal=false"]) {
        let case = format!("attention-backward batch=1 heads=2 seq=150 head_dim=8 {case}");
        check_with(&device, &case, offset);
    }
}

/// Heads differ by far more than the range of f16 allows one scale to serve.
#[test]
fn each_head_has_its_own_scale() {
    let case = "attention-backward batch=1 heads=2 seq=150 head_dim=8";
    for device in gpus() {
        check_with(&device, case, |inputs| {
            for (name, sizes) in
                [("q", [1e-4, 1.0]), ("k", [1e-4, 1.0]), ("v", [1e3, 1e-2]), ("dout", [1e3, 1.0])]
            {
                inputs[name] = inputs[name].edited(0..300, |row, _, x| x * sizes[row / 150]);
            }
        });
    }
}
