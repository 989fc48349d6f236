//! The rivals against the references, on the simulator and on each kind of vector.

use kdsl::DType;
use kdsl_runtime::Device;

use crate::{
    Tunables,
    exact::testing::{cpus, gpus, tensor},
    harness::{HostTensors, Inputs, Job, Layout, Request, Trial, operator},
};

/// `OP NAME=VALUE…`. A name that is no parameter pins a tunable of the rival.
fn parse(case: &str) -> (Request, Tunables) {
    let mut words = case.split(' ');
    let mut request = Request::new(operator(words.next().unwrap()).unwrap());
    let mut pinned = Tunables::new();
    for (name, value) in words.filter_map(|word| word.split_once('=')) {
        match value.parse::<usize>() {
            _ if request.takes(name) => request.set(name, value).unwrap(),
            Ok(count) => pinned.set(name, count),
            Err(_) => pinned.set(name, value),
        }
    }
    (request, pinned)
}

/// Checks a case, whose inputs `edit` may change. The word `dependent` asks for that launch.
fn check_with(
    devices: &[Device],
    case: &str,
    given: &[(&str, Layout)],
    edit: impl Fn(&mut HostTensors),
) {
    let (mut request, pinned) = parse(case);
    given.iter().for_each(|(name, layout)| request.input(name, layout.clone()).unwrap());
    let operator = operator(case.split(' ').next().unwrap()).unwrap();
    let job = Job::new(operator, request.resolve().unwrap(), Tunables::new());
    let mut inputs = Inputs::new(0).generate(&job).unwrap();
    edit(&mut inputs);
    for device in devices {
        let queue = device.queue().dependent(case.ends_with(" dependent"));
        let plan = operator.rivals()[0].plan(&job.problem, device, &pinned).unwrap().unwrap();
        if let Err(failure) =
            Trial::new(&queue, operator, &job.problem, &inputs).unwrap().check(&*plan)
        {
            panic!("{case} on {}: {failure}", device.target());
        }
    }
}

fn check(devices: &[Device], cases: &[&str]) {
    cases.iter().for_each(|case| check_with(devices, case, &[], |_| ()));
}

fn routers(devices: &[Device]) {
    check(
        devices,
        &[
            "router m=0 k=8 n=8",
            "router m=1 k=1 n=1",
            "router m=8 k=6144 n=6 dependent",
            "router m=31 k=1001 n=7 x_dtype=f16 w_dtype=bf16 with=bias elems_per_block=2",
            "router m=70 k=2052 n=9 x_dtype=f32 w_dtype=f16 block=32 dependent",
        ],
    );
}

fn top_ks(devices: &[Device]) {
    check(
        devices,
        &[
            "router-topk m=5 k=64 n=256 top_k=8 groups=8 top_groups=4 scale=2.5 dependent",
            "router-topk m=130 k=32 n=45 top_k=3 groups=5 top_groups=2 score=softmax without=score_bias with=valid_rows",
            "router-topk m=3 k=64 n=70 top_k=40 groups=70 top_groups=50 score=sqrt-softplus renormalize=false",
        ],
    );
    // All of the first token's experts tie, the second token is NaN, and so is the key of expert 1.
    let ties = "router-topk m=2 k=1 n=40 top_k=20 groups=4 top_groups=3 x_dtype=f32";
    check_with(devices, ties, &[], |inputs| {
        inputs["x"] = tensor(&[2, 1], &[0.0, f32::NAN]);
        inputs["score_bias"] = tensor(&[40], &[&[0.0, f32::NAN], &[0.0; 38][..]].concat());
    });
}

fn norms(devices: &[Device]) {
    check(
        devices,
        &[
            "skip-rmsnorm rows=3 hidden=1",
            "skip-rmsnorm rows=261 hidden=128 with=bias dependent",
            "skip-rmsnorm rows=9 hidden=2049 dtype=bf16 with=bias stores=streaming",
            "skip-rmsnorm rows=2 hidden=70001 without=residual stores=streaming",
        ],
    );
    let half = |shape: &[usize]| Layout { dtype: DType::F16, shape: shape.into() };
    let bias = Layout { dtype: DType::F32, shape: vec![37] };
    let given = [
        ("input", half(&[3, 5, 37])),
        ("skip", half(&[5, 37])),
        ("gamma", half(&[37])),
        ("bias", bias),
    ];
    // The residual overflows f16 in one column.
    check_with(devices, "skip-rmsnorm", &given, |inputs| {
        inputs["bias"] = tensor(&[37], &[&[1e5], &[0.0; 36][..]].concat());
    });
}

fn gated_biases(devices: &[Device]) {
    check(
        devices,
        &[
            "gated-rel-pos-bias batch=2 seq=1 num_heads=3 head_size=1 d=2",
            "gated-rel-pos-bias batch=4 seq=16 num_heads=128 head_size=8 d=8 dtype=bf16 dependent",
            "gated-rel-pos-bias batch=2 seq=37 num_heads=3 head_size=67 d=6 dtype=f16 stores=streaming",
            "gated-rel-pos-bias batch=1 seq=262 num_heads=1 head_size=64 d=32 held=1",
        ],
    );
}

#[test]
fn cpu_routers() {
    routers(&cpus());
}

#[test]
fn cpu_top_ks() {
    top_ks(&cpus());
}

#[test]
fn cpu_norms() {
    norms(&cpus());
}

#[test]
fn cpu_gated_biases() {
    gated_biases(&cpus());
}

#[test]
fn cuda_routers() {
    routers(&gpus());
}

#[test]
fn cuda_top_ks() {
    top_ks(&gpus());
}

#[test]
fn cuda_norms() {
    norms(&gpus());
}

#[test]
fn cuda_gated_biases() {
    gated_biases(&gpus());
}

#[test]
fn cuda_gemvs() {
    check(
        &gpus(),
        &[
            "linear m=1 k=4096 n=9 dtype=f16 rows=2 dependent",
            "linear m=3 k=333 n=5 dtype=bf16 w_dtype=f32 with=bias activation=gelu",
            "linear m=1 k=5376 n=19 w_dtype=q4_k rows=2 dependent",
            "linear m=4 k=256 n=7 dtype=f16 w_dtype=q4_k with=bias activation=gelu-tanh",
        ],
    );
}

#[test]
fn problems_that_no_kernel_could_serve_are_refused_by_name() {
    for (case, words) in [
        ("router-topk m=1 k=8 n=8 top_k=9", "only 8 experts"),
        ("router-topk m=1 k=8 n=8 top_k=3 groups=4", "only 2 experts are eligible"),
        ("router-topk m=1 k=8 n=8 top_k=1 groups=3", "should divide the 8 experts"),
        ("router-topk m=1 k=8 n=8 top_k=1 top_groups=2", "`groups` is only 1"),
        ("skip-rmsnorm rows=1 hidden=8 epsilon=-1", "`epsilon` is -1"),
        ("gated-rel-pos-bias batch=1 seq=1 num_heads=1 head_size=4 d=3", "should be even"),
        ("linear m=1 k=100 n=1 w_dtype=q4_k", "whole blocks of 256"),
    ] {
        let message = parse(case).0.resolve().unwrap_err().to_string();
        assert!(message.contains(words), "{case}: {message}");
    }
}
