//! Every tunable of every schedule, at awkward values.

use kdsl::Isa;
use kdsl_runtime::{Device, TuningStore};
use rayon::prelude::*;

use super::*;
use crate::harness::{Failure, Inputs, Selection, Settings, Trial};

const AWKWARD: [usize; 10] = [1, 2, 3, 5, 7, 33, 96, 1000, 1 << 14, 1 << 20];

const CASES: &[&str] = &[
    "router m=5 k=512 n=24",
    "router-topk m=5 k=512 n=24 top_k=2",
    "skip-rmsnorm rows=9 hidden=600",
    "gated-rel-pos-bias batch=2 num_heads=3 seq=40 head_size=16 d=4",
    "linear m=64 k=64 n=64",
    "linear m=64 k=256 n=64 dtype=f16",
    "linear m=9 k=512 n=40 w_dtype=q5_1",
    "scaled-linear m=20 k=256 n=64",
    "rope batch=2 heads=4 head_dim=16 seq_pages=2",
    "paged-attention batch=2 heads=4 head_dim=16 seq_pages=9",
    "paged-attention batch=2 heads=4 head_dim=16 seq_pages=9 ragged=true tokens=40",
    "experts m=9 hidden=64 width=32 experts=4 top_k=2",
    "experts m=9 hidden=64 width=32 experts=4 top_k=2 w_dtype=q8_0",
    "embedding tokens=9 vocab=40 hidden=64",
    "sample batch=2 vocab=999",
    "attention batch=1 heads=1 seq=70 head_dim=32",
    "attention-backward batch=1 heads=1 seq=70 head_dim=32",
    "attention-gradients batch=1 heads=1 seq=70 head_dim=32",
    "skip-rmsnorm-backward rows=9 hidden=600",
    "linear-backward m=64 k=64 n=64 dtype=f16",
    "embedding-backward tokens=9 vocab=40 hidden=64",
    "layernorm rows=9 hidden=600",
    "layernorm-backward rows=9 hidden=600",
    "cross-entropy tokens=9 hidden=32 vocab=99",
    "cross-entropy-backward tokens=4 hidden=32 vocab=99",
    "hyper-read tokens=9 width=64",
    "hyper-read-backward tokens=9 width=64",
    "hyper-write tokens=9 width=64",
    "hyper-write-backward tokens=9 width=64",
    "adamw n=9999",
    "grkan rows=9 d=64",
    "grkan-backward rows=9 d=64",
];

fn job(case: &str) -> Job {
    let (operator, settings) = case.split_once(' ').unwrap();
    let settings = Settings::parse(settings.split(' ')).unwrap();
    let selection =
        Selection { targets: vec![operator.into()], settings, ..crate::command::selection() };
    selection.jobs().unwrap().swap_remove(0)
}

fn refusal(job: &Job, target: Target) -> Option<Error> {
    choose(&Tuning::new(TuningStore::default(), target.into(), None), job, target).err()
}

/// Each schedule that can run, with each tunable that it takes.
fn tunables(job: &Job, target: Target) -> Vec<(Tunables, &'static str)> {
    let plan = |pins: &Tunables| job.operator.plan(&job.problem, target, pins);
    let Err(unknown) = plan(&Tunables::new().with("schedule", "?")).map_err(|e| e.to_string())
    else {
        return job
            .operator
            .signature()
            .tunable_names()
            .map(|name| (Tunables::new(), name))
            .collect();
    };
    // The refusal lists every schedule, where a search's candidates have only the likely ones.
    let words = unknown.split(|c: char| !c.is_alphanumeric() && c != '-').unique();
    let schedules = words.map(|word| Tunables::new().with("schedule", word));
    let schedules = schedules.filter(|pins| plan(pins).is_ok()).collect_vec();
    assert!(!schedules.is_empty(), "{unknown}");
    let names = job.operator.signature().tunable_names().filter(|&name| name != "schedule");
    let takes = |(schedule, name): &(Tunables, &str)| {
        plan(&schedule.clone().with(name, 1))
            .map_or(true, |plan| plan.tunables().get(name).is_some())
    };
    schedules.into_iter().cartesian_product(names).filter(takes).collect()
}

/// Tries one of every `stride` values, and moves on from each tunable to the next.
fn sweep(stride: usize) {
    let mut jobs = Vec::new();
    for (case, target) in CASES.iter().cartesian_product([Target::Cuda(90), Target::Cpu(Isa::Avx2)])
    {
        let base = job(case);
        for ((schedule, name), value) in
            tunables(&base, target).into_iter().cartesian_product(AWKWARD)
        {
            let mut job = base.clone();
            job.pinned = schedule.with(name, value);
            jobs.push((job, target, name));
        }
    }
    let faults = jobs.par_iter().step_by(stride).filter_map(|(job, target, name)| {
        let error = refusal(job, *target)?;
        let message = error.to_string();
        // Any other cause is a mistake in the kernel or the compiler, whatever pin brings it out.
        let has_cause = ["limit", "should", "needs", "stages"]
            .iter()
            .any(|word| message.rsplit(": ").next().unwrap().contains(word));
        let is_clear = error.is_limit()
            && has_cause
            && message.starts_with(&format!("`{name}"))
            && !message.contains(".rs:");
        (!is_clear).then(|| format!("{} {} on {target}: {message}", job.name, job.pinned))
    });
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_sample_of_values_work_or_are_refused_by_name() {
    let is_swept = |name: &str| CASES.iter().any(|case| case.split(' ').next() == Some(name));
    assert!(
        crate::command::catalogue()
            .operators
            .iter()
            .all(|op| op.signature().tunables.is_empty() || is_swept(op.signature().name))
    );
    sweep(3 * AWKWARD.len() + 1);
}

#[test]
#[ignore = "traces over a thousand plans"]
fn every_value_works_or_is_refused_by_name() {
    sweep(1);
}

#[test]
fn only_the_pin_at_fault_is_named() {
    let job = job("linear m=1 k=512 n=8 schedule=gemv rows=2 warps=33");
    let message = refusal(&job, Target::Cuda(90)).unwrap().to_string();
    assert!(message.starts_with("`warps=33` can't work in linear on sm_90: "), "{message}");
}

/// Holds each value that a rival takes to the reference, where it is one of `checked`.
fn sweep_rivals(checked: &[usize]) {
    let devices = [Device::cpu().unwrap(), Device::sim(Target::Cuda(90)).unwrap()];
    let cases = CASES.iter().chain(&["linear m=2 k=256 n=9"]).map(|case| job(case)).collect_vec();
    let (mut faults, mut tried) = (Vec::new(), 0);
    for (job, device) in cases.iter().cartesian_product(&devices) {
        let (queue, inputs) = (device.queue(), Inputs::new(0).generate(job).unwrap());
        for rival in job.operator.rivals().iter().filter(|r| r.name().starts_with("handwritten")) {
            let plan = |pins: &Tunables| rival.plan(&job.problem, device, pins);
            let Some(usual) = plan(&Tunables::new()).unwrap().map(|plan| plan.tunables()) else {
                continue;
            };
            let counts = usual.iter().map(|pin| pin.0).filter(|name| usual.count(name).is_some());
            for (name, value) in counts.cartesian_product(AWKWARD) {
                let attempt = || -> Result<(), Failure> {
                    let plan = plan(&Tunables::new().with(name, value))?.unwrap();
                    queue.record(|queue| job.rehearse(&*plan, queue))?;
                    if checked.contains(&value) {
                        let trial = Trial::new(&queue, job.operator, &job.problem, &inputs)?;
                        let tensors = trial.tensors.prepared(&queue, &*plan)?;
                        trial.run(&*plan, &tensors)?;
                        trial.judge(&tensors)?;
                    }
                    Ok(())
                };
                tried += 1;
                match attempt() {
                    Ok(()) => {}
                    Err(Failure::Error(Error::Limit(why)))
                        if why.contains(&format!("`{name}`")) => {}
                    Err(why) => faults.push(format!(
                        "{} {} {name}={value} on {}: {why}",
                        job.name,
                        rival.name(),
                        device.target()
                    )),
                }
            }
        }
    }
    assert!(tried > 0 && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_rival_takes_each_value_or_refuses_it_by_name() {
    sweep_rivals(&[]);
}

#[test]
#[ignore = "compiles each rival for each value"]
fn a_rival_is_right_with_each_value_that_it_takes() {
    crate::command::options::nvrtc(Target::Cuda(90)).unwrap();
    sweep_rivals(&[1, 3, 7, 33, 96, 1000, 1 << 20]);
}
