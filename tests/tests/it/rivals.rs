//! The handwritten rivals against the references, on the simulator and on each kind of vector.

use itertools::iproduct;
use kdsl::DType::{F16, F32};
use kdsl_ops::{
    Tunables,
    harness::{HostTensors, Job, Layout, Request, Tensors, Value},
};
use kdsl_runtime::Device;
use kdsl_tests::{check_plan, covering, cpu, cpus, gpus, inputs, job, set, sim};

fn check_on(devices: &[Device], job: &Job, inputs: &HostTensors, pins: &str, dependent: bool) {
    let mut pinned = Tunables::new();
    for (name, value) in pins.split(' ').filter_map(|pin| pin.split_once('=')) {
        match value.parse::<usize>() {
            Ok(count) => pinned.set(name, count),
            Err(_) => pinned.set(name, value),
        }
    }
    for device in devices {
        let plan = job.operator.rivals()[0].plan(&job.problem, device, &pinned).unwrap().unwrap();
        check_plan(&device.queue().dependent(dependent), job, inputs, &*plan);
    }
}

/// The rival's own tunables follow a `/`, and a last word `dependent` asks for programmatic
/// dependent launch.
fn check(devices: &[Device], operator: &str, cases: &[&str]) {
    for (device, case) in covering(devices, cases) {
        let words = case.trim_end_matches(" dependent");
        let (settings, pins) = words.split_once(" / ").unwrap_or((words, ""));
        let job = job(&format!("{operator} {settings}"));
        check_on(std::slice::from_ref(device), &job, &inputs(&job), pins, words != *case);
    }
}

fn routers(devices: &[Device]) {
    let cases = [
        "m=0 k=8 n=8",
        "m=1 k=1 n=1",
        "m=8 k=6144 n=6 dependent",
        "m=31 k=1001 n=7 x_dtype=f16 w_dtype=bf16 with=bias / elems_per_block=2",
        "m=70 k=2052 n=9 x_dtype=f32 w_dtype=f16 / block=32 dependent",
    ];
    check(devices, "router", &cases);
}

#[test]
fn routers_on_cpus() {
    routers(&cpus());
}

#[test]
fn routers_on_gpus() {
    routers(&gpus());
}

#[test]
fn routers_on_tensor_cores() {
    let cases = [
        ("router m=31 k=2056 n=19 with=bias", "split=3"),
        ("router m=70 k=4104 n=40 x_dtype=f16 w_dtype=f16", "tile_n=32"),
        ("router m=5 k=64 n=8 w_dtype=bf16", ""),
        ("router-topk m=9 k=1024 n=32 top_k=4", "tile_n=16"),
    ];
    for (device, (case, pin)) in iproduct!(gpus().into_iter().chain([sim(80)]), cases) {
        let (job, pinned) = (job(case), job(format!("{case} {pin}").trim_end()).pinned);
        let rival = job.operator.rivals()[1];
        assert_eq!(rival.name(), "handwritten-mma");
        let plan = rival.plan(&job.problem, &device, &pinned).unwrap().unwrap();
        check_plan(&device.queue().dependent(true), &job, &inputs(&job), &*plan);
    }
}

fn top_ks(devices: &[Device]) {
    let cases = [
        "m=5 k=64 n=256 top_k=8 groups=8 top_groups=4 scale=2.5 dependent",
        "m=130 k=32 n=45 top_k=3 groups=5 top_groups=2 score=softmax \
         without=score_bias with=valid_rows",
        "m=3 k=64 n=70 top_k=40 groups=70 top_groups=50 score=sqrt-softplus renormalize=false",
    ];
    check(devices, "router-topk", &cases);

    // All of the first token's experts tie, the second token is NaN, and so is the key of expert 1.
    let job = job("router-topk m=2 k=1 n=40 top_k=20 groups=4 top_groups=3 x_dtype=f32");
    let mut inputs = inputs(&job);
    set(&mut inputs, "x", [0.0, f64::NAN]);
    set(&mut inputs, "score_bias", [0.0, f64::NAN].into_iter().chain([0.0; 38]));
    check_on(devices, &job, &inputs, "", false);
}

#[test]
fn top_ks_on_cpus() {
    top_ks(&cpus());
}

#[test]
fn top_ks_on_gpus() {
    top_ks(&gpus());
}

fn norms(devices: &[Device]) {
    let cases = [
        "rows=3 hidden=1",
        "rows=261 hidden=128 with=bias dependent",
        "rows=9 hidden=2049 dtype=bf16 with=bias / stores=streaming",
        "rows=2 hidden=70001 without=residual / stores=streaming",
    ];
    check(devices, "skip-rmsnorm", &cases);

    // One sequence of `skip` serves three, and the residual overflows f16 in one column.
    let norm = kdsl_ops::catalogue().operator("skip-rmsnorm").unwrap();
    let mut request = Request::new(norm);
    for (name, dtype, shape) in [
        ("input", F16, &[3, 5, 37][..]),
        ("skip", F16, &[5, 37]),
        ("gamma", F16, &[37]),
        ("bias", F32, &[37]),
    ] {
        request.input(name, Layout { dtype, shape: shape.into() }).unwrap();
    }
    let job = Job::new(norm, request.resolve().unwrap(), Tunables::new());
    let mut inputs = inputs(&job);
    set(&mut inputs, "bias", [1e5].into_iter().chain([0.0; 36]));
    check_on(devices, &job, &inputs, "", false);
}

#[test]
fn norms_on_cpus() {
    norms(&cpus());
}

#[test]
fn norms_on_gpus() {
    norms(&gpus());
}

fn gated_biases(devices: &[Device]) {
    let cases = [
        "batch=2 seq=1 num_heads=3 head_size=1 d=2",
        "batch=4 seq=16 num_heads=128 head_size=8 d=8 dtype=bf16 dependent",
        "batch=2 seq=37 num_heads=3 head_size=67 d=6 dtype=f16 / stores=streaming",
        "batch=1 seq=262 num_heads=1 head_size=64 d=32 / held=1",
    ];
    check(devices, "gated-rel-pos-bias", &cases);
}

#[test]
fn gated_biases_on_cpus() {
    gated_biases(&cpus());
}

#[test]
fn gated_biases_on_gpus() {
    gated_biases(&gpus());
}

#[test]
fn gemvs_on_gpus() {
    let cases = [
        "m=1 k=4096 n=9 dtype=f16 / rows=2 dependent",
        "m=3 k=333 n=5 dtype=bf16 w_dtype=f32 with=bias activation=gelu",
        "m=1 k=5376 n=19 w_dtype=q4_k / rows=2 dependent",
        "m=4 k=256 n=7 dtype=f16 w_dtype=q4_k with=bias activation=gelu-tanh",
    ];
    check(&gpus(), "linear", &cases);
}

#[test]
fn grkans_on_gpus() {
    let cases = [
        "rows=1 d=1 groups=1",
        "rows=37 d=105 groups=3 dtype=bf16 dependent",
        "rows=70 d=192 groups=2 dtype=f16",
        "rows=3 d=1030 groups=1 dependent",
        "rows=9 d=45 groups=45",
    ];
    check(&gpus(), "grkan", &cases);
    check(&gpus(), "grkan-backward", &cases);
    check(&gpus(), "grkan-backward", &["rows=300 d=64 without=dx"]);
}

#[test]
fn tensors_smaller_than_the_sizes_compiled_in_are_refused() {
    let (job, device) = (job("router m=2 k=8 n=4"), cpu());
    let tensors = Tensors::upload(&device, &job.problem, &inputs(&job)).unwrap();
    let mut problem = job.problem.clone();
    problem.params["m"] = Value::Size(2000);
    let plan = job.operator.rivals()[0].plan(&problem, &device, &Tunables::new()).unwrap().unwrap();
    let error = plan.launch(&device.queue(), &tensors).unwrap_err();
    assert_eq!(error.to_string(), "`x` is not as the rival was planned for");
}
