//! Wrong kernels, all of which the check must fail. Each is the right kernel on other inputs, with
//! other attributes, or with its output changed afterwards.

use kdsl::DType;
use kdsl_ops::harness::{Failure, HostTensor, HostTensors, Job, Trial};
use kdsl_runtime::Device;
use kdsl_tests::{cpu, inputs, job, outputs, sampled, set, sim};

/// What `job`'s own kernel makes of these inputs.
fn output(device: &Device, job: &Job, inputs: &HostTensors) -> HostTensor {
    outputs(device, job, inputs)["y"].clone()
}

fn changed(tensors: &HostTensors, name: &str, change: impl Fn(usize, f64) -> f64) -> HostTensors {
    let (mut tensors, values) = (tensors.clone(), tensors[name].to_f64());
    set(&mut tensors, name, values.into_iter().enumerate().map(|(at, value)| change(at, value)));
    tensors
}

/// `attributes` are the last words of the case, and each is ignored in turn.
fn assert_mutants_fail(device: &Device, shape: &str, attributes: &[&str]) {
    let case = |attributes: Vec<&str>| job(&[vec!["linear", shape], attributes].concat().join(" "));
    let right = case(attributes.to_vec());
    let (given, k) = (inputs(&right), right.problem.size("k"));
    let trial = Trial::new(&device.queue(), right.operator, &right.problem, &given).unwrap();
    let judge = |y: &HostTensor| {
        trial.tensors["y"].write_bytes(y.bytes()).unwrap();
        trial.judge(&trial.tensors)
    };
    let y = HostTensors::from([("y", output(device, &right, &given))]);
    judge(&y["y"]).unwrap_or_else(|failure| panic!("{}: {failure}", right.name));

    let scaled = |by: f64| changed(&y, "y", |_, y| y * by)["y"].clone();
    let slightly = if right.problem.dtype("dtype") == DType::F32 { 1.001 } else { 1.03 };
    let dropped = changed(&given, "x", |at, x| if at % k == k - 1 { 0.0 } else { x });
    let mut mutants = vec![
        ("a zero output", scaled(0.0)),
        ("a scaled output", scaled(slightly)),
        ("a dropped column", output(device, &right, &dropped)),
    ];
    for &ignored in attributes {
        let others = attributes.iter().copied().filter(|&other| other != ignored).collect();
        mutants.push((ignored, output(device, &case(others), &given)));
    }
    for (mutant, y) in mutants {
        let verdict = judge(&y);
        assert!(matches!(verdict, Err(Failure::Wrong { .. })), "{}: {mutant} passes", right.name);
    }
}

#[test]
fn of_dense_weights() {
    for (dtype, k) in [("f32", 100), ("f32", 4096), ("f16", 4096), ("bf16", 4096)] {
        let shape = format!("m=2 k={k} n=32 dtype={dtype}");
        assert_mutants_fail(&cpu(), &shape, &["with=bias", "activation=gelu"]);
    }
}

#[test]
fn of_block_formats() {
    for format in
        sampled(3, ["q4_0", "q5_1", "q6_k", "q5_0", "q8_0", "q4_k", "q5_k", "q4_0 dtype=bf16"])
    {
        assert_mutants_fail(&cpu(), &format!("m=1 k=4096 n=32 w_dtype={format}"), &[]);
    }
}

#[test]
fn of_the_attributes_of_a_quantised_layer() {
    let shape = "m=1 k=4096 n=32 w_dtype=q4_0";
    assert_mutants_fail(&cpu(), shape, &["with=bias", "activation=gelu-tanh"]);
    assert_mutants_fail(&cpu(), shape, &["exact=true"]);
}

/// Their weights are rounded to bf16, which errs by more than the scaling does.
#[test]
fn of_quantised_weights_on_tensor_cores() {
    assert_mutants_fail(&sim(90), "m=5 k=4096 n=16 w_dtype=q4_k", &[]);
}
