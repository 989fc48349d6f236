//! Seeded inputs for a job.

use std::sync::{Mutex, PoisonError};

use super::{Job, Layout};
use crate::harness::{Distribution, Error, HostTensor, HostTensors, Result, Values, declare::Draw};

/// Generates inputs, and keeps the last job's so that a sweep draws its weights once.
#[derive(Default)]
pub struct Inputs {
    seed: u64,
    recent: Mutex<Vec<(Recipe, HostTensor)>>,
}

type Recipe = (Layout, Distribution, u64);

impl Inputs {
    /// Seed 0 gives the values that case files define, and any other shifts all their seeds.
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// Every input of `job`.
    pub fn generate(&self, job: &Job) -> Result<HostTensors> {
        self.generate_where(job, |_| true)
    }

    /// The inputs that are `wanted`. [`Values::amended`] needs every input, so it applies only if all are.
    pub fn generate_where(
        &self,
        job: &Job,
        wanted: impl Fn(&Layout) -> bool,
    ) -> Result<HostTensors> {
        let recent = || self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = std::mem::take(&mut *recent());
        known.retain(|(recipe, _)| job.problem.inputs.values().any(|layout| *layout == recipe.0));

        let (mut drawn, mut amendments, mut kept) =
            (HostTensors::default(), Vec::new(), Vec::new());
        for (&name, layout) in job.problem.inputs.iter().filter(|input| wanted(input.1)) {
            let (Values { draw, amend }, seed) = self.values(job, name);
            let tensor = match draw {
                Draw::With(write) => create(name, layout, |bytes| write(layout, seed, bytes))?,
                Draw::Random(distribution) => {
                    let recipe = (layout.clone(), distribution, seed);
                    let tensor = match known.iter().find(|known| known.0 == recipe) {
                        Some((_, tensor)) => tensor.clone(),
                        None => create(name, layout, |bytes| {
                            distribution.fill(seed, layout.dtype, bytes)
                        })?,
                    };
                    kept.push((recipe, tensor.clone()));
                    tensor
                }
            };
            drawn.insert(name, tensor);
            amendments.extend(amend.map(|amend| (name, amend)));
        }
        *recent() = kept;
        amendments.retain(|_| drawn.len() == job.problem.inputs.len());
        for (name, amend) in amendments {
            drawn[name] = amend(&drawn, &drawn[name]);
        }
        Ok(drawn)
    }

    /// What the file says of an input, else what the operator does; and its seed.
    fn values(&self, job: &Job, name: &str) -> (Values, u64) {
        let (listed, own) = (job.listed.get(name), job.operator.values(&job.problem, name));
        let position = job.operator.signature().tensors.iter().position(|port| port.name == name);
        let seed =
            listed.and_then(|tensor| tensor.seed).unwrap_or(position.unwrap_or_default() as u64);
        // Quantised blocks and indices have a structure that no distribution gives.
        let is_structured =
            matches!(own.draw, Draw::With(_)) && !job.problem.inputs[name].dtype.is_float();
        let values = match listed.and_then(|tensor| tensor.distribution) {
            Some(stated) if !is_structured => Values { draw: Draw::Random(stated), amend: None },
            _ => own,
        };
        (values, seed ^ self.seed.rotate_left(32))
    }
}

fn create(name: &str, layout: &Layout, write: impl FnOnce(&mut [u8])) -> Result<HostTensor> {
    let mut bytes = bytemuck::allocation::try_zeroed_vec(layout.bytes())
        .map_err(|()| Error::OutOfMemory(format!("there is no memory for `{name}`, {layout}")))?;
    write(&mut bytes);
    Ok(HostTensor::new(layout.clone(), bytes))
}
