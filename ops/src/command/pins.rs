//! Checks the *pins* of a job, which are the tunables that the user or a case file has set.

use itertools::Itertools;
use kdsl::Target;
use kdsl_runtime::Recording;

use crate::{
    Error, Result, Tunables,
    harness::{Author, Chosen, Job, Plan, Tuning},
};

/// kdsl's plan for a job. A pin that it has no use for is a warning, and one that takes a kernel
/// past a limit is refused by name.
pub fn choose(tuning: &Tuning, job: &Job, target: Target) -> Result<Chosen> {
    let blame = |error| blame(job, target, error);
    let choice = tuning.choose(job, Author::Kdsl(target)).map_err(blame)?;
    let choice = choice.expect("an operator always has a plan");
    let (chosen, operator) = (choice.plan.tunables(), job.operator.signature().name);
    for (name, _) in job.pinned.iter().filter(|pin| chosen.get(pin.0).is_none()) {
        let schedule = chosen.word("schedule").map(|name| format!("the {name} schedule of "));
        log::warn!(
            "`{name}` means nothing to {}{operator} on {target}",
            schedule.unwrap_or_default()
        );
    }
    if !job.pinned.is_empty() {
        trace(job, &*choice.plan, target).map_err(blame)?;
    }
    Ok(choice)
}

/// Names the pins that caused an error, if any did and it doesn't name them yet.
fn blame(job: &Job, target: Target, error: Error) -> Error {
    let cause = match &error {
        // The line, and the advice after the semicolon, are for the kernel's author.
        Error::Kernel(
            kdsl::Error::Limit { message, .. } | kdsl::Error::Invalid { message, .. },
        ) => message.split_once("; ").map_or(&**message, |(cause, _)| cause),
        Error::Limit(message) => message,
        _ => return error,
    };
    let guilty = culprits(job, target);
    let is_named = |name: &&str| cause.starts_with(&format!("`{name}` is"));
    let is_the_schedule = guilty.contains(&"schedule") && cause.starts_with("schedule");
    if guilty.is_empty() || guilty.iter().any(is_named) || is_the_schedule {
        return error;
    }
    let pins = job.pinned.iter().filter(|pin| guilty.contains(&pin.0));
    let pins = pins.map(|(name, value)| format!("`{name}={value}`")).join(" with ");
    Error::Limit(format!(
        "{pins} can't work in {} on {target}: {cause}",
        job.operator.signature().name
    ))
}

/// The pins at fault: each whose removal alone makes the plan work, or else all that must be removed.
fn culprits(job: &Job, target: Target) -> Vec<&str> {
    let works_without = |names: &[&str]| {
        let kept = job.pinned.iter().filter(|pin| !names.contains(&pin.0));
        let kept: Tunables = kept.map(|(name, value)| (name, value.clone())).collect();
        job.operator.plan(&job.problem, target, &kept).and_then(|p| trace(job, &*p, target)).is_ok()
    };
    let all = job.pinned.iter().map(|pin| pin.0).collect_vec();
    // Dropping the schedule changes what every other pin means, so it is blamed last.
    let counts = all.iter().copied().filter(|&name| name != "schedule").collect_vec();
    let singly = counts.iter().copied().filter(|&name| works_without(&[name])).collect_vec();
    let mut suspects = [singly, counts, all].into_iter().filter(|names| !names.is_empty());
    suspects.find(|names| works_without(names)).unwrap_or_default()
}

fn trace(job: &Job, plan: &dyn Plan, target: Target) -> Result<()> {
    Recording::of(target, |queue| job.rehearse(plan, queue)).map(drop)
}

#[cfg(test)]
mod tests;
