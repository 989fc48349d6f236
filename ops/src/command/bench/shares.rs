//! Where the time of a plan of several launches goes.

use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use kdsl::Role;
use kdsl_runtime::{Contender, Launch, Queue, Tensor, Timer};

use crate::{
    Result,
    command::results::LaunchTime,
    harness::{Job, Plan, Tensors},
};

/// The usual number of samples of each launch.
pub const ROUNDS: usize = 5;

/// Times each launch alone and with a warm cache, for at least `rounds` samples. Launches of one kernel
/// on tensors of one layout, as in a model's layers, are timed once and counted.
pub fn shares(
    job: &Job,
    queue: &Queue,
    (plan, tensors): (&dyn Plan, &Tensors),
    budget: Duration,
    rounds: usize,
) -> Result<Vec<LaunchTime>> {
    let recording = queue.record(|queue| plan.launch(queue, tensors))?;
    if recording.launches().count() < 2 {
        return Ok(Vec::new());
    }
    let parts = queue.capture(|queue| plan.launch(queue, tensors))?.split()?;
    let mut groups = IndexMap::new();
    for (launch, (_, graph)) in recording.launches().zip(&parts) {
        let layouts = launch.tensors().map(|arg| arg.2.to_string()).collect_vec();
        let key = (launch.entry(), writes(launch, job, tensors), launch.source(), layouts);
        groups.entry(key).or_insert((graph, 0usize)).1 += 1;
    }
    let launches =
        groups.values().map(|(graph, _)| |queue: &Queue, _| graph.launch(queue)).collect_vec();
    let contenders = launches.iter().map(|launch| launch as Contender).collect_vec();
    let timings =
        Timer::new(queue).budget(budget / groups.len() as u32).rounds(rounds).run(&contenders)?;
    let shares = groups.iter().zip(timings).map(|(((kernel, writes, ..), &(_, count)), timing)| {
        LaunchTime {
            kernel: (*kernel).into(),
            writes: writes.clone(),
            count: (count > 1).then_some(count),
            median_us: timing.median_us * count as f64,
        }
    });
    Ok(shares.collect())
}

/// Names what a launch writes, which tells apart the launches of one kernel.
fn writes(launch: &Launch, job: &Job, tensors: &Tensors) -> String {
    let written = || launch.tensors().filter(|arg| arg.1 == Role::Out).map(|arg| arg.2);
    let named = |name: &&str| {
        let view = written().find(|view| view.shares_storage(&tensors[name]))?;
        Some(if view.len() == tensors[name].len() {
            name.to_string()
        } else {
            format!("{view} of {name}")
        })
    };
    match job.problem.outputs.keys().filter_map(named).join(", ") {
        names if names.is_empty() => written().next().map(Tensor::to_string).unwrap_or_default(),
        names => names,
    }
}
