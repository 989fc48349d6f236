//! Derives the cases of a backward pass from those of its forward pass.
//!
//! The two operators are matched by names. The backward one uses the forward one's names for
//! parameters and tensors, and `dx` for the gradient of `x`.

use anyhow::ensure;

use crate::{
    Tunables,
    harness::{Job, Operator, Request},
};

/// The forward case with the further outputs that `backward` needs, if it needs any.
pub fn for_training(job: &Job, backward: &dyn Operator) -> anyhow::Result<Option<Job>> {
    let needed = backward
        .signature()
        .tensors
        .iter()
        .filter(|port| port.is_input() && !port.is_optional() && !port.is_of_formula())
        .filter(|port| job.problem.allows(port));
    let own = &job.operator.signature().tensors;
    let lacking = needed.filter(|port| {
        !job.problem.has(port.name()) && own.iter().any(|of| of.name() == port.name())
    });
    let (mut request, mut has_more) = (Request::like(job.operator, &job.problem), false);
    for port in lacking {
        request.set("with", port.name())?;
        has_more = true;
    }
    Ok(has_more
        .then(|| request.resolve())
        .transpose()?
        .map(|problem| Job::new(job.operator, problem, job.pinned.clone())))
}

/// The backward case of a forward one.
pub fn for_gradients(job: &Job, backward: &'static dyn Operator) -> anyhow::Result<Job> {
    let forward = for_training(job, backward)?.map_or(job.problem.clone(), |job| job.problem);
    let mut request = Request::backward(backward, &Request::like(job.operator, &forward))?;
    let like =
        |name: &str| forward.layout(name).or_else(|| job.problem.layout(name.strip_prefix('d')?));
    for port in backward.signature().tensors.iter().filter(|port| port.is_optional()) {
        request.set(if like(port.name()).is_some() { "with" } else { "without" }, port.name())?;
    }
    let problem = request.resolve()?;
    for (name, layout) in &problem.inputs {
        ensure!(
            like(name) == Some(layout),
            "its `{name}`, {layout}, matches no tensor of the forward pass"
        );
    }
    Ok(Job::new(backward, problem, Tunables::new()))
}
