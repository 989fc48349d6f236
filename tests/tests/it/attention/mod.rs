//! Attention against its f64 reference, on the simulator and on each kind of vector.

mod api;
mod emitted;

use kdsl::{Isa, Target};
use kdsl_ops::{
    Tunables,
    harness::{HostTensors, Inputs, Job, Request, Trial, operator},
};
use kdsl_runtime::{Device, DeviceKind, DeviceOptions, Nvrtc, host_isa};

fn sim() -> Device {
    Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap();
    Device::sim(Target::Cuda(90)).unwrap()
}

/// `OP NAME=VALUE…`, for one head unless it says otherwise. Other names pin tunables.
fn job(case: &str) -> Job {
    let mut words = case.split(' ');
    let operator = operator(words.next().unwrap()).unwrap();
    let (mut request, mut pinned) = (Request::new(operator), Tunables::new());
    for word in ["batch=1", "heads=1"].into_iter().chain(words) {
        match word.split_once('=').unwrap() {
            (name, value) if request.takes(name) => request.set(name, value).unwrap(),
            (name, value) => pinned.set(name, value.parse::<usize>().unwrap()),
        }
    }
    Job::new(operator, request.resolve().unwrap(), pinned)
}

/// Checks a case, whose inputs `edit` may change, and that a second run gives the same bits.
fn check_with(device: &Device, case: &str, edit: impl Fn(&mut HostTensors)) {
    let (job, queue) = (job(case), device.queue());
    let mut inputs = Inputs::new(0).generate(&job).unwrap();
    edit(&mut inputs);
    let plan = job.operator.plan(&job.problem, device.target(), &job.pinned).unwrap();
    let trial = Trial::new(&queue, job.operator, &job.problem, &inputs).unwrap();
    let tensors = trial.tensors.prepared(&queue, &*plan).unwrap();
    tensors.workspace.poison().unwrap();
    trial.run(&*plan, &tensors).unwrap_or_else(|error| panic!("{case}: {error}"));
    if let Err(failure) = trial.judge(&tensors).and_then(|_| trial.repeat(&*plan, &tensors, 2)) {
        panic!("{case} on {}: {failure}", device.target());
    }
}

fn check(device: &Device, cases: &[&str]) {
    cases.iter().for_each(|case| check_with(device, case, |_| ()));
}

#[test]
fn ragged_shapes_on_the_simulator_have_no_bank_conflicts() {
    let sim = sim();
    check(
        &sim,
        &[
            "attention batch=0 seq=5 head_dim=8",
            "attention seq=150 head_dim=64 rows=128 columns=32 stages=3",
            "attention seq=70 head_dim=80 dtype=bf16 causal=false",
            "attention-backward heads=2 seq=131 head_dim=32",
            "attention-backward seq=45 head_dim=24 dtype=bf16 causal=false columns=16",
            "attention-backward seq=67 head_dim=20 dtype=f32",
        ],
    );
    assert_eq!(sim.take_counters().unwrap().1.shared_bank_conflicts, 0);
}

#[test]
fn rows_that_are_not_aligned_on_the_simulator() {
    check(
        &sim(),
        &["attention batch=2 heads=3 seq=1 head_dim=1", "attention-backward seq=19 head_dim=7"],
    );
}

#[test]
fn ragged_shapes_on_the_processor() {
    check(
        &Device::cpu().unwrap(),
        &[
            "attention-backward batch=0 seq=5 head_dim=8",
            "attention-backward batch=2 heads=3 seq=1 head_dim=1",
            "attention heads=2 seq=301 head_dim=128 dtype=f32",
            "attention seq=70 head_dim=13 dtype=bf16 causal=false rows=32 columns=32",
            "attention-backward seq=333 head_dim=40 dtype=f32 rows=64 columns=96 parts=4",
            "attention-backward heads=2 seq=131 head_dim=7 causal=false",
        ],
    );
}

#[test]
fn other_widths_of_vector() {
    for isa in [Isa::Generic, Isa::Avx512] {
        if isa == Isa::Generic || isa == host_isa() {
            let mut options = DeviceOptions::new(DeviceKind::Cpu);
            options.target = Some(Target::Cpu(isa));
            check(&Device::open(&options).unwrap(), &["attention-backward seq=139 head_dim=12"]);
        }
    }
}

/// Scores differ by billions, so each query takes one value, and every other weight underflows.
#[test]
fn huge_scores_stay_within_the_bounds() {
    let enlarge = |inputs: &mut HostTensors| {
        for name in ["q", "k"] {
            let (layout, values) = (inputs[name].layout().clone(), inputs[name].to_f64());
            let bytes = values.iter().flat_map(|x| ((1e5 * x) as f32).to_le_bytes()).collect();
            inputs[name] = kdsl_ops::harness::HostTensor::new(layout, bytes);
        }
    };
    for device in [sim(), Device::cpu().unwrap()] {
        check_with(&device, "attention-backward seq=67 head_dim=20 dtype=f32", enlarge);
        check_with(&device, "attention seq=37 head_dim=8 dtype=f32 causal=false", enlarge);
    }
}
