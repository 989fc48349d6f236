//! One case, ready to run.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use kdsl_cases::CaseTensor;
use kdsl_runtime::{Launch, Queue, Recording};

use super::{Problem, Request, Settings};
use crate::harness::{
    Error, MAX_COUNT, MetricKind, Op, Operator, Plan, Planned, Result, Tensors, Tunables, Value,
    erased::erase,
};

/// A named problem, with how to generate its inputs and what to report.
#[derive(Clone)]
pub struct Job {
    /// The case's name.
    pub name: String,
    /// What to run.
    pub operator: &'static dyn Operator,
    /// Its parameters and tensors.
    pub problem: Problem,
    /// The tunables that the case or the user pinned.
    pub pinned: Tunables,
    /// What to report a rate of.
    pub metrics: Vec<Work>,
    /// Whether it is a headline case.
    pub is_primary: bool,
    /// Whether it is one point of a sweep that the user asked for.
    pub is_swept: bool,
    /// The values of tunables that its file, or the user, asks `tune` to try.
    pub space: Arc<Settings>,
    /// The part of `pinned` that the case itself pins.
    pub(crate) own_pins: Tunables,
    /// The inputs that its file lists.
    pub(crate) listed: IndexMap<String, CaseTensor>,
}

/// An amount of work.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Work {
    pub name: String,
    pub kind: MetricKind,
    pub amount: f64,
}

impl From<&kdsl_cases::Metric> for Work {
    fn from(metric: &kdsl_cases::Metric) -> Self {
        Self { name: metric.name.clone(), kind: metric.kind, amount: metric.amount }
    }
}

impl Job {
    /// A job that is named after its parameters, with the operator's own metrics.
    pub fn new(operator: &'static dyn Operator, problem: Problem, pinned: Tunables) -> Self {
        let work = operator.work(&problem).into_iter();
        Self {
            name: describe(operator, &problem, &pinned),
            metrics: work
                .map(|(kind, amount)| Work { name: kind.name().into(), kind, amount })
                .collect(),
            operator,
            problem,
            pinned,
            is_primary: false,
            is_swept: false,
            space: Arc::default(),
            own_pins: Tunables::new(),
            listed: IndexMap::new(),
        }
    }

    /// Whether it is a ladder's rung, whose work is counted in tokens.
    pub fn is_rung(&self) -> bool {
        self.operator.work(&self.problem).iter().any(|work| work.0 == MetricKind::Tokens)
    }

    /// Records every launch of `plan`, its preparation's too, on a recording queue and with no memory.
    pub fn rehearse(&self, plan: &dyn Plan, queue: &Queue) -> Result<()> {
        let tensors = Tensors::phantoms(&self.problem, plan)?;
        tensors.prepare(queue, plan)?;
        plan.launch(queue, &tensors)
    }

    /// Applies one `NAME=VALUE`, to the tunables or to the request.
    pub fn set(
        operator: &dyn Operator,
        request: &mut Request,
        pinned: &mut Tunables,
        name: &str,
        text: &str,
    ) -> Result<()> {
        match operator.signature().tunes(name) {
            true => Self::pin(operator, pinned, name, text),
            false => request.set(name, text),
        }
    }

    pub(crate) fn pin(
        operator: &dyn Operator,
        pinned: &mut Tunables,
        name: &str,
        text: &str,
    ) -> Result<()> {
        let is_word = operator.signature().tunables.iter().any(|of| of.name == name && of.is_word);
        match text.parse::<usize>() {
            _ if is_word || name == "schedule" => pinned.set(name, text),
            Ok(count @ 1..=MAX_COUNT) => pinned.set(name, count),
            _ => {
                return Err(Error::Invalid(format!(
                    "`{name}` is `{text}`, but should be a whole number from 1 to {MAX_COUNT}"
                )));
            }
        };
        Ok(())
    }
}

impl<O: Op> Planned<O> {
    /// The CUDA or C of its kernels, for contiguous tensors of the planned sizes and with the
    /// optional ones that are usual. It needs no compiler and no device.
    pub fn source(&self) -> Result<String> {
        let job = Job::new(O::erased(), Request::of(self.op()).resolve()?, Tunables::new());
        let plan = erase(self.clone(), &job.problem);
        let recording = Recording::of(self.target(), |queue| job.rehearse(&*plan, queue))?;
        Ok(recording.launches().map(Launch::source).unique().join("\n"))
    }
}

/// `router/m=4,k=5120,n=160,with=bias`: the shape, and whatever else isn't the default.
fn describe(operator: &dyn Operator, problem: &Problem, pinned: &Tunables) -> String {
    let signature = operator.signature();
    let params = signature.params.iter().filter_map(|param| {
        match (param.default, problem.params[param.name]) {
            (None, Value::Choice(word)) => Some(word.to_owned()),
            _ if param.is_default(&problem.params) => None,
            (_, value) => Some(format!("{}={value}", param.name)),
        }
    });
    let optional = signature.tensors.iter().filter(|port| port.is_optional && problem.allows(port));
    let switches = optional
        .filter(|port| port.is_usual != problem.has(port.name))
        .map(|port| format!("{}={}", if port.is_usual { "without" } else { "with" }, port.name));
    let pins = pinned.iter().map(|(name, value)| format!("{name}={value}"));
    let settings: Vec<_> = params.chain(switches).chain(pins).collect();
    format!("{}/{}", signature.name, settings.join(","))
}
