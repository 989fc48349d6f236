//! `bench --rival`: the user's own kernel, from a launch manifest whose numbers may be expressions.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use itertools::Itertools;
use kdsl_runtime::{Device, Language, Queue};
use serde_json::{Map, Value, json};

use crate::{
    Error, Result, Tunables,
    command::{manifest::Manifest, results::USER_KERNEL},
    harness::{self, Job, Layout, Plan, Problem, Rival, Tensors},
};

/// A manifest, before a case's numbers are filled in.
pub struct UserKernel {
    path: PathBuf,
    json: Map<String, Value>,
}

impl UserKernel {
    /// Reads the manifest, and sees that it suits the device and at least one job.
    pub fn read(path: &Path, jobs: &[Job], device: &Device) -> anyhow::Result<Self> {
        let text = kdsl_cases::read_text(path)?;
        let json = serde_json::from_str(&text)
            .with_context(|| format!("in the manifest {}", path.display()))?;
        let kernel = Self { path: path.into(), json };
        let mut served = 0;
        for job in jobs {
            served += usize::from(kernel.plan(&job.problem, device, &Tunables::new())?.is_some());
        }
        ensure!(served > 0, "the `outputs` of {} have the shape of no case here", path.display());
        if served < jobs.len() {
            log::warn!(
                "the `outputs` of {} fit {served} of the {} cases",
                path.display(),
                jobs.len()
            );
        }
        Ok(kernel)
    }

    /// The manifest and the files that it names, which are the same for every problem.
    pub fn paths(&self, problem: &Problem) -> anyhow::Result<Vec<PathBuf>> {
        Ok(self.specialise(problem)?.paths())
    }

    fn specialise(&self, problem: &Problem) -> anyhow::Result<Manifest> {
        let numbers =
            problem.params.iter().filter_map(|(&name, value)| Some((name, value.number()?)));
        let (numbers, mut json) = (numbers.collect_vec(), self.json.clone());
        for key in ["defines", "grid", "block", "cluster", "shared_bytes", "args"] {
            let fill = |value| fill(value, key, &numbers).with_context(|| format!("`{key}`"));
            json.get_mut(key).map(fill).transpose()?;
        }
        if let Some(Value::String(entry)) = json.get_mut("entry") {
            *entry = fill_entry(entry, &numbers).context("`entry`")?;
        }
        Manifest::from_json(json.into(), &self.path)
    }
}

/// Replaces each expression under `key` by its value.
fn fill(value: &mut Value, key: &str, numbers: &[(&str, f64)]) -> anyhow::Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| fill(item, key, numbers))?,
        Value::Object(fields) => {
            fields.iter_mut().try_for_each(|(key, field)| fill(field, key, numbers))?
        }
        Value::String(text) if !matches!(key, "tensor" | "weights") => {
            let number = kdsl_cases::arithmetic(text, numbers)?;
            *value = if matches!(key, "f16" | "bf16" | "f32" | "f64") {
                json!(number)
            } else if key == "bool" {
                json!(number != 0.0)
            } else {
                json!(number.ceil() as u64)
            };
        }
        _ => {}
    }
    Ok(())
}

/// Replaces each expression in braces by its value, as in `gemv<{m}, {k / 8}>`.
fn fill_entry(entry: &str, numbers: &[(&str, f64)]) -> anyhow::Result<String> {
    let (mut filled, mut rest) = (String::new(), entry);
    while let Some((before, opened)) = rest.split_once('{') {
        let (expression, after) = opened.split_once('}').context("a `{` has no `}`")?;
        let number = kdsl_cases::arithmetic(expression, numbers)?.ceil() as u64;
        filled += &format!("{before}{number}");
        rest = after;
    }
    Ok(filled + rest)
}

impl Rival for UserKernel {
    fn name(&self) -> &'static str {
        USER_KERNEL
    }

    fn plan(
        &self,
        problem: &Problem,
        device: &Device,
        _: &Tunables,
    ) -> Result<Option<Box<dyn Plan>>> {
        let plan =
            self.specialise(problem).and_then(|manifest| Launch::new(manifest, problem, device));
        let plan = plan.map_err(|error| {
            Error::Invalid(format!("--rival {}: {error:#}", self.path.display()))
        })?;
        Ok(plan.map(|launch| Box::new(launch) as _))
    }
}

struct Launch {
    manifest: Manifest,
    /// Each of the manifest's outputs that the operator lacks, with its place in the workspace.
    scratch: Vec<(String, Layout, usize)>,
    workspace_bytes: usize,
}

impl Launch {
    /// `None` if the manifest was written for another shape.
    fn new(manifest: Manifest, problem: &Problem, device: &Device) -> anyhow::Result<Option<Self>> {
        match (manifest.kernel.language() == Language::C, device.target().is_cuda()) {
            (true, true) => bail!("a .c kernel runs on `cpu`, not on {device}"),
            (false, false) => {
                bail!("a .cu or .ptx kernel runs on `cuda` or `sim`, not on {device}")
            }
            _ => {}
        }
        let (mut scratch, mut workspace_bytes) = (Vec::new(), 0usize);
        for (name, layout) in &manifest.outputs {
            match problem.layout(name) {
                Some(wanted) if wanted != layout => return Ok(None),
                Some(_) => {}
                None => {
                    device.check_memory(layout.bytes())?;
                    scratch.push((name.clone(), layout.clone(), workspace_bytes));
                    workspace_bytes += layout.bytes().next_multiple_of(256);
                }
            }
        }
        let known =
            || problem.layouts().map(|l| l.0).chain(manifest.outputs.keys().map(String::as_str));
        if let Some(name) = manifest.tensors().find(|name| !known().contains(name)) {
            return Err(anyhow!(harness::unknown("tensor", name, known())));
        }
        Ok(Some(Self { manifest, scratch, workspace_bytes }))
    }
}

impl Plan for Launch {
    fn tunables(&self) -> Tunables {
        Tunables::new()
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn launch(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
        let carve = |(_, layout, at): &(_, Layout, _)| {
            tensors.workspace.carve(*at, layout.dtype, &layout.shape)
        };
        let carved: Vec<_> = self.scratch.iter().map(carve).try_collect()?;
        let find = |name: &str| match self.scratch.iter().position(|scratch| scratch.0 == name) {
            Some(at) => Ok(&carved[at]),
            None => Ok(&tensors[name]),
        };
        // SAFETY: the user asks for this kernel to be run on these tensors, and vouches for it.
        unsafe { self.manifest.launch(queue, find) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_has_any_number_of_expressions() {
        let fill = |entry: &str| fill_entry(entry, &[("k", 20.0)]).map_err(|e| e.to_string());
        assert_eq!(fill("gemv<float, {k}, {k / 8}>").unwrap(), "gemv<float, 20, 3>");
        assert_eq!(fill(&"{1}".repeat(100_000)).unwrap(), "1".repeat(100_000));
        assert!(fill("gemv<{k>").unwrap_err().contains("has no `}`"));
        assert!(fill("gemv<{m}>").unwrap_err().contains("there is no `m`"));
    }
}
