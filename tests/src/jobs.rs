//! Operators' cases, written as on the command line: `OP NAME=VALUE…`.

use half::{bf16, f16};
use itertools::{Itertools, iproduct};
use kdsl::{DType, Options, Target};
use kdsl_ops::{
    Result,
    harness::{HostTensor, HostTensors, Inputs, Job, Plan, Selection, Settings, Tensors, Trial},
};
use kdsl_runtime::{Cache, Device, Launch, Queue, Recording};

use crate::covering;

/// A job for each combination of the values that a case lists.
pub fn jobs(case: &str) -> Result<Vec<Job>> {
    let mut words = case.split(' ');
    let targets = words.next().map(String::from).into_iter().collect();
    Selection {
        targets,
        settings: Settings::parse(words)?,
        catalogue: kdsl_ops::catalogue(),
        ..Selection::default()
    }
    .jobs()
}

/// The job of a case that gives each parameter one value.
pub fn job(case: &str) -> Job {
    let only = jobs(case).unwrap().into_iter().exactly_one();
    only.unwrap_or_else(|_| panic!("`{case}` leaves a dimension open"))
}

/// The operator's plan, as opposed to a rival's.
pub fn plan(job: &Job, target: Target) -> Box<dyn Plan> {
    job.operator.plan(&job.problem, target, &job.pinned).unwrap()
}

/// The launches of a job's [`plan`], on tensors with no memory.
pub fn record(job: &Job, options: impl Into<Options>) -> Recording {
    let rehearse = |queue: &Queue| job.rehearse(&*plan(job, queue.target()), queue);
    Recording::of(options.into(), rehearse).unwrap()
}

/// The launch of a job that has only one.
pub fn launch(job: &Job, options: impl Into<Options>) -> Launch {
    let only = record(job, options).launches().cloned().exactly_one().ok();
    only.unwrap_or_else(|| panic!("{} is not one launch", job.name))
}

/// The PTX of that [`launch`].
pub fn ptx(job: &Job, options: impl Into<Options>) -> String {
    let options = options.into();
    crate::nvrtc();
    Cache::from_env().ptx(&launch(job, options), options.target).unwrap()
}

/// A job's seeded inputs.
pub fn inputs(job: &Job) -> HostTensors {
    Inputs::new(0).generate(job).unwrap()
}

/// Gives a float input other values.
pub fn set(inputs: &mut HostTensors, name: &str, values: impl IntoIterator<Item = f64>) {
    let layout = inputs[name].layout().clone();
    let bytes = |value: f64| match layout.dtype {
        DType::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
        DType::BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
        _ => (value as f32).to_le_bytes().to_vec(),
    };
    let bytes = values.into_iter().flat_map(bytes).collect();
    inputs[name] = HostTensor::new(layout, bytes);
}

/// What the operator's own plan makes of these inputs.
pub fn outputs(device: &Device, job: &Job, inputs: &HostTensors) -> HostTensors {
    let (queue, plan) = (device.queue(), plan(job, device.target()));
    let tensors = Tensors::upload(device, &job.problem, inputs).unwrap();
    let tensors = tensors.prepared(&queue, &*plan).unwrap();
    plan.launch(&queue, &tensors).unwrap();
    let names = job.problem.outputs.keys();
    names.map(|&name| (name, HostTensor::download(&tensors[name]).unwrap())).collect()
}

/// Checks that a plan matches the reference, and that a second run gives the same bits.
pub fn check_plan(queue: &Queue, job: &Job, inputs: &HostTensors, plan: &dyn Plan) {
    let trial = Trial::new(queue, job.operator, &job.problem, inputs).unwrap();
    let check = || {
        let tensors = trial.tensors.prepared(queue, plan)?;
        trial.run(plan, &tensors)?;
        trial.judge(&tensors)?;
        trial.repeat(plan, &tensors, 2)
    };
    if let Err(failure) = check() {
        panic!("{} on {}, with {}: {failure}", job.name, queue.target(), plan.tunables());
    }
}

/// Checks a case, whose inputs `edit` may change. A last word `dependent` asks for
/// programmatic dependent launch.
pub fn check_with(device: &Device, case: &str, edit: impl Fn(&mut HostTensors)) {
    let queue = device.queue().dependent(case.ends_with(" dependent"));
    for job in jobs(case.trim_end_matches(" dependent")).unwrap() {
        let mut inputs = inputs(&job);
        edit(&mut inputs);
        check_plan(&queue, &job, &inputs, &*plan(&job, device.target()));
    }
}

/// Checks each of an operator's cases on each device.
pub fn check<'a>(devices: impl IntoIterator<Item = &'a Device>, operator: &str, cases: &[&str]) {
    for (device, case) in iproduct!(devices, cases) {
        check_with(device, &format!("{operator} {case}"), |_| ());
    }
}

/// Checks each case on one device, taking the devices in rotation. A sweep checks it on them all.
pub fn check_covering(devices: &[Device], operator: &str, cases: &[&str]) {
    for (device, case) in covering(devices, cases) {
        check([device], operator, &[case]);
    }
}
