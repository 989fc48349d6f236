//! Running plans on one problem's tensors, and judging what they write.

mod overlap;
mod tensors;
mod tuning;

use kdsl_runtime::{
    Queue,
    support::{Judge, Slot},
};

pub use self::tuning::{Author, Chosen, Tuning};
use crate::harness::{
    Error, Expect, Failure, HostTensors, Operator, Plan, Problem, Result, Tensors, unknown,
};

/// A problem's tensors on a device, and what its outputs must be.
pub struct Trial<'a> {
    /// Where plans launch.
    pub queue: Queue,
    /// What they launch on.
    pub tensors: Tensors,
    judge: Judge<'a>,
}

impl<'a> Trial<'a> {
    /// Uploads the inputs to the queue's device, and works out the reference.
    pub fn new(
        queue: &Queue,
        operator: &dyn Operator,
        problem: &Problem,
        inputs: &'a HostTensors,
    ) -> Result<Self> {
        let device =
            queue.device().ok_or_else(|| Error::Invalid("the queue has no device".into()))?;
        let tensors = Tensors::upload(device, problem, inputs)?;
        let demands = operator.reference(problem, inputs);
        check_demands(operator, problem, &demands)?;
        let slots = problem.layouts().map(|(name, _)| {
            let start = problem.inputs.contains_key(name).then(|| inputs[name].storage());
            Slot { name, role: problem.role(name), start }
        });
        Ok(Self { queue: queue.clone(), tensors, judge: Judge { slots: slots.collect(), demands } })
    }

    /// Prepares `plan` and runs it once. Gives its worst error over the bound.
    pub fn check(&self, plan: &dyn Plan) -> Result<f64, Failure> {
        self.run(plan, &self.tensors.prepared(&self.queue, plan)?)?;
        self.judge(&self.tensors)
    }

    /// Poisons the outputs and restores the state, then launches.
    pub fn run(&self, plan: &dyn Plan, tensors: &Tensors) -> Result<()> {
        self.reset(tensors)?;
        plan.launch(&self.queue, tensors)?;
        self.queue.synchronize()
    }

    /// Poisons the outputs, and restores the state.
    pub fn reset(&self, tensors: &Tensors) -> Result<()> {
        self.judge.reset(&tensors.all)
    }

    /// Restores the inputs for the next plan. It fails if one had been changed.
    pub fn restore_inputs(&self, tensors: &Tensors) -> Result<(), Failure> {
        self.judge.restore_inputs(&tensors.all)
    }

    /// The worst error over its bound of the outputs as they stand. The inputs must be unchanged.
    pub fn judge(&self, tensors: &Tensors) -> Result<f64, Failure> {
        self.judge.judge(&tensors.all)
    }

    /// Runs `plan` again on the workspace that it left, until it has run `runs` times, and fails
    /// unless each run repeats the outputs bit for bit.
    pub fn repeat(&self, plan: &dyn Plan, tensors: &Tensors, runs: u32) -> Result<(), Failure> {
        self.judge.repeat(&tensors.all, runs, || self.run(plan, tensors))
    }
}

/// A reference must name only the operator's outputs, and every one that is in use.
fn check_demands(operator: &dyn Operator, problem: &Problem, demands: &[Expect]) -> Result<()> {
    let signature = operator.signature();
    let known = signature.tensors.iter().filter(|port| port.is_output()).map(|port| port.name);
    let judged: Vec<_> = demands.iter().flat_map(Expect::outputs).collect();
    let place = format!("the reference of {}", signature.name);
    if let Some(name) = judged.iter().find(|&&&name| !known.clone().any(|own| own == name)) {
        return Err(Error::Invalid(format!("{place}: {}", unknown("output", name, known))));
    }
    match problem.outputs.keys().find(|name| !judged.contains(name)) {
        Some(name) => Err(Error::Invalid(format!("{place}: nothing checks `{name}`"))),
        None => Ok(()),
    }
}
