//! GR-KAN and the ladder, on the processor, the simulator, and a GPU where there is one.

mod grkan;
mod ladder;

use kdsl_ops::harness::{HostTensors, Inputs, Job, Plan, Selection, Settings, Trial};
use kdsl_runtime::{Device, Nvrtc, Recording, Target};

fn cpu() -> Vec<Device> {
    vec![Device::cpu().unwrap()]
}

fn gpus() -> Vec<Device> {
    Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap();
    [Device::sim(Target::Cuda(90)).unwrap()].into_iter().chain(Device::cuda(0).ok()).collect()
}

/// The jobs of `OP NAME=VALUE…`.
fn jobs(words: &str) -> kdsl_ops::Result<Vec<Job>> {
    let (op, settings) = words.split_once(' ').unwrap_or((words, ""));
    let settings = Settings::parse(settings.split_whitespace())?;
    Selection { targets: vec![op.into()], settings, ..Selection::default() }.jobs()
}

fn job(words: &str) -> Job {
    jobs(words).unwrap().remove(0)
}

fn plan(job: &Job, target: Target) -> Box<dyn Plan> {
    job.operator.plan(&job.problem, target, &job.pinned).unwrap()
}

fn record(job: &Job, target: Target) -> Recording {
    Recording::of(target, |queue| job.rehearse(&*plan(job, target), queue)).unwrap()
}

/// Holds our plan and its rivals to the reference, and each to its own bits on a second run.
fn check_on(device: &Device, job: &Job, inputs: &HostTensors, dependent: bool) {
    let queue = device.queue().dependent(dependent);
    let trial = Trial::new(&queue, job.operator, &job.problem, inputs).unwrap();
    let rivals = job.operator.rivals().iter();
    let rivals = rivals.filter_map(|rival| rival.plan(&job.problem, device, &job.pinned).unwrap());
    for plan in [plan(job, device.target())].into_iter().chain(rivals) {
        let tensors = trial.tensors.prepared(&queue, &*plan).unwrap();
        let ran = trial.run(&*plan, &tensors).map_err(Into::into);
        let judged = ran.and_then(|()| trial.judge(&tensors));
        if let Err(failure) = judged.and_then(|_| trial.repeat(&*plan, &tensors, 2)) {
            panic!("{} on {device}, with {}: {failure}", job.name, plan.tunables());
        }
    }
}

/// Every other case is launched as a dependent.
fn check(devices: &[Device], cases: &[String]) {
    for (number, words) in cases.iter().enumerate() {
        for job in jobs(words).unwrap() {
            let inputs = Inputs::new(0).generate(&job).unwrap();
            devices.iter().for_each(|device| check_on(device, &job, &inputs, number % 2 == 1));
        }
    }
}
