//! One launcher of an export: an operator's cases, recorded and checked through it.

use anyhow::Context;
use indexmap::IndexMap;
use itertools::Itertools;
use kdsl::{Arg, MAX_DIM, Options};
use kdsl_runtime::{
    Exported, Launch, Queue, Recording, Tensor, TensorRole,
    support::{Entry, Point, Recorded, Scalar, Traces},
};

use crate::{
    command::console,
    harness::{Failure, Inputs, Job, PACKED, Plan, Request, Tensors, Trial, Value},
};

/// What the launchers of one export take beside their tensors.
#[derive(Clone, Default)]
pub struct Parameters {
    /// Each size, with its least value if it has no upper end.
    pub sizes: IndexMap<&'static str, Option<usize>>,
    pub scalars: Vec<&'static str>,
}

/// An operator's cases, each with its plan.
pub struct Launcher {
    pub jobs: Vec<Job>,
    pub plans: Vec<Box<dyn Plan>>,
    /// The cases to check, which differ from `jobs` where a size has no upper end.
    pub checks: Vec<Job>,
    pub parameters: Parameters,
}

/// A launcher that packs weights, and the inputs that it takes.
pub struct Packing {
    pub entry: Entry,
    pub inputs: Vec<&'static str>,
}

fn scalar(value: Value) -> Scalar {
    match value {
        Value::Int(int) => Arg::I32(int),
        other => Arg::F32(other.number().unwrap_or_default() as f32),
    }
}

impl Launcher {
    /// The packing of weights, if there is any. It is exported apart, so that a caller packs once.
    pub fn packing(&self, options: Options) -> anyhow::Result<Option<Packing>> {
        let (problem, plan) = (&self.jobs[0].problem, &*self.plans[0]);
        if plan.packed_bytes() == 0 {
            return Ok(None);
        }
        let tensors = Tensors::phantoms(problem, plan)?;
        let recording = Recording::of(options, |queue| tensors.prepare(queue, plan).map(drop))?;
        let is_used = |name: &&str| {
            recording
                .launches()
                .flat_map(Launch::tensors)
                .any(|arg| arg.2.shares_storage(&tensors[name]))
        };
        let inputs = problem.inputs.keys().copied().filter(is_used).collect_vec();
        let ports = inputs
            .iter()
            .map(|&name| (name, TensorRole::Input))
            .chain([(PACKED, TensorRole::Output)]);
        let ports = ports.map(|(name, role)| (name.into(), role, tensors[name].clone())).collect();
        let workspace = Tensor::phantom(kdsl::DType::U8, &[0])?;
        let (recorded, mut entry) = (
            Recorded { tensors: ports, workspace, zeroed_bytes: 0, recording },
            Entry::new(&[], &[])?,
        );
        entry.add(&[], &|_| Ok(recorded.clone()))?;
        Ok(Some(Packing { entry, inputs }))
    }

    /// The launcher's tensors in order. [`PACKED`] replaces the packed inputs, and follows the others.
    fn ports(&self, packed: &[&str]) -> Vec<(&'static str, TensorRole)> {
        let problem = &self.jobs[0].problem;
        let kept = problem.layouts().filter(|layout| !packed.contains(&layout.0));
        let mut ports = kept.map(|(name, _)| (name, problem.role(name))).collect_vec();
        if !packed.is_empty() {
            ports.insert(problem.inputs.len() - packed.len(), (PACKED, TensorRole::Input));
        }
        ports
    }

    fn point(&self, job: &Job) -> Point {
        let Parameters { sizes, scalars } = &self.parameters;
        Point {
            sizes: sizes.keys().map(|name| job.problem.size(name)).collect(),
            scalars: scalars.iter().map(|&name| scalar(job.problem.params[name])).collect(),
        }
    }

    pub fn entry(&self, options: Options, packed: &[&str]) -> anyhow::Result<Entry> {
        let (Parameters { sizes, scalars }, ports, traces) =
            (&self.parameters, self.ports(packed), Traces::default());
        let typical = scalars.iter().copied().zip(self.point(&self.jobs[0]).scalars).collect_vec();
        let mut entry = Entry::new(&sizes.keys().copied().collect_vec(), &typical)?;
        let is_open = sizes.values().any(Option::is_some);
        for (job, plan) in console::progress("tracing", self.jobs.len())
            .wrap_iter(self.jobs.iter().zip(&self.plans))
        {
            let record = |point: &Point| {
                let mut problem = match is_open {
                    true => Request::resized(
                        job,
                        sizes.keys().copied().zip(point.sizes.iter().copied()),
                    )?,
                    false => job.problem.clone(),
                };
                for (&name, value) in scalars.iter().zip(&point.scalars) {
                    problem.params[name] = match *value {
                        Arg::F32(float) => Value::Float(float.into()),
                        Arg::I32(int) => Value::Int(int),
                        _ => continue,
                    };
                }
                let tensors = Tensors::phantoms(&problem, &**plan)?;
                let launch =
                    |queue: &Queue| plan.launch_with(&problem.params, is_open, queue, &tensors);
                Ok(Recorded {
                    tensors: ports
                        .iter()
                        .map(|&(name, role)| (name.into(), role, tensors[name].clone()))
                        .collect(),
                    recording: traces.record(options, launch)?,
                    workspace: tensors.workspace,
                    zeroed_bytes: plan.zeroed_bytes(),
                })
            };
            let ranges = sizes.values().zip(self.point(job).sizes);
            let ranges =
                ranges.map(|(least, own)| least.map_or((own, own), |least| (least, MAX_DIM)));
            entry.add(&ranges.collect_vec(), &record).with_context(|| job.name.clone())?;
        }
        Ok(entry)
    }

    /// Checks the C launcher at this position of `built` against the reference, and says how many
    /// cases passed. `packing` is the built export that packs these inputs.
    pub fn check(
        &self,
        (built, position): (&Exported, usize),
        packing: Option<(&Exported, &[&'static str])>,
        queue: &Queue,
    ) -> anyhow::Result<usize> {
        let (ports, generator, mut passed) =
            (self.ports(packing.map_or(&[], |of| of.1)), Inputs::new(0), 0);
        for job in console::progress("checking", self.checks.len()).wrap_iter(self.checks.iter()) {
            let inputs = generator.generate(job)?;
            let trial = Trial::new(queue, job.operator, &job.problem, &inputs)?;
            let tensors = trial.tensors.for_plan(queue, &*self.plans[0])?;
            if let Some((pack, inputs)) = packing {
                let arguments =
                    inputs.iter().chain(&[PACKED]).map(|&name| &tensors[name]).collect_vec();
                // SAFETY: each tensor is an allocation of this trial's own.
                unsafe { pack.launch(queue, 0, &arguments) }?;
            }
            let arguments = ports.iter().map(|port| &tensors[port.0]).collect_vec();
            // SAFETY: as above.
            unsafe { built.call(position, queue, &self.point(job), &arguments) }?;
            match trial.judge(&tensors) {
                Ok(_) => passed += 1,
                Err(Failure::Wrong { message, .. }) => log::error!("{}: {message}", job.name),
                Err(Failure::Error(error)) => return Err(error).context(job.name.clone()),
            }
        }
        Ok(passed)
    }
}
