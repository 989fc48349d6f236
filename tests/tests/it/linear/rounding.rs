//! How activations are rounded beside a quantised weight.

use kdsl_ops::harness::{Tensors, Trial};
use kdsl_runtime::Device;
use kdsl_tests::{check_with, covering, cpus, devices, inputs, job, plan, set};

/// The check's bound allows for any rounding to int8, and this allows for only one.
#[test]
fn activations_go_to_the_nearest_step_of_their_block() {
    let formats = [
        ("q5_0", 32),
        ("q5_k", 256),
        ("q5_k schedule=fused-gemv", 256),
        ("q5_0 schedule=fused-gemv", 32),
    ];
    let narrower = cpus().split_last().unwrap().1.to_vec();
    for (device, (format, block)) in covering(&[devices(), narrower].concat(), formats) {
        assert_nearest(device, format, block);
    }
}

fn assert_nearest(device: &Device, format: &str, block: i32) {
    let case = format!("linear m=2 k=512 n=16 w_dtype={format}");
    let (rounding, exact) = (job(&case), job(&format!("{case} exact=true").replace("fused-", "")));
    // Each block has another step, and its largest value in another place.
    let x = |off: f64| {
        (0..1024).map(move |at: i32| {
            let quant = match at % block == at / block * 85 % block {
                true => -127.0,
                false => f64::from(at * 37 % 253 - 126) + off * f64::from(at % 7 - 3),
            };
            quant * 0.003 * f64::from(at / block + 1)
        })
    };
    let (mut given, mut nearest) = (inputs(&exact), inputs(&exact));
    set(&mut given, "x", x(0.16));
    set(&mut nearest, "x", x(0.0));
    let (queue, plan) = (device.queue(), plan(&rounding, device.target()));
    let trial = Trial::new(&queue, exact.operator, &exact.problem, &nearest).unwrap();
    let tensors = Tensors::upload(device, &rounding.problem, &given).unwrap();
    let tensors = tensors.prepared(&queue, &*plan).unwrap();
    trial.run(&*plan, &tensors).unwrap();
    // The judge wants the inputs that its reference had.
    tensors["x"].write_bytes(nearest["x"].bytes()).unwrap();
    trial.judge(&tensors).unwrap();
}

#[test]
fn a_nan_stays_in_its_row_and_a_zero_row_stays_zero() {
    let mut x = [[0.5; 256], [0.0; 256], [1e-30; 256], [-1e30; 256]].concat();
    x[77] = f64::NAN;
    for device in &devices() {
        check_with(device, "linear m=4 k=256 n=3 w_dtype=q8_0", |inputs| {
            set(inputs, "x", x.clone())
        });
    }
}

#[test]
fn activations_of_any_normal_size_are_within_the_bound() {
    let sizes = [f64::from(f32::MIN_POSITIVE), 1e-37, 1e-20, 1e36];
    let cases = ["m=4 w_dtype=q4_k", "m=8 w_dtype=q4_k", "m=4 w_dtype=q5_0"];
    for (device, case) in covering(&devices(), cases) {
        check_with(device, &format!("linear k=512 n=16 {case}"), |inputs| {
            let count = inputs["x"].layout().elements();
            set(inputs, "x", (0..count).map(|at| (at as f64).cos() * 1.01 * sizes[at / 512 % 4]));
        });
    }
}
