//! Plans the cases of an export, and those of its backward pass.

use anyhow::Context;
use kdsl::Options;
use kdsl_runtime::Export;
use rayon::prelude::*;

use super::{
    backward,
    launcher::{Launcher, Parameters},
    sizes::check_open,
};
use crate::{
    command::pins,
    harness::{Author, Job, Operator, Tuning},
};

pub struct Planner {
    pub tuning: Tuning,
    pub options: Options,
}

impl Planner {
    /// Plans each case, and says how many of them stored tuning served.
    pub fn launcher(
        &self,
        jobs: Vec<Job>,
        checks: Vec<Job>,
        parameters: Parameters,
    ) -> anyhow::Result<(Launcher, usize)> {
        let target = self.options.target;
        // `pins::choose` traces the plan to check its pins. That is slow, so only the first case
        // and any that fails go through it.
        let choose = |(at, job): (usize, &Job)| match self.tuning.choose(job, Author::Kdsl(target))
        {
            Ok(Some(choice)) if at > 0 => Ok(choice),
            _ => pins::choose(&self.tuning, job, target).with_context(|| job.name.clone()),
        };
        let choices: Vec<_> =
            jobs.par_iter().enumerate().map(choose).collect::<anyhow::Result<_>>()?;
        let tuned = choices.iter().filter(|choice| choice.is_tuned).count();
        Ok((
            Launcher {
                jobs,
                plans: choices.into_iter().map(|choice| choice.plan).collect(),
                checks,
                parameters,
            },
            tuned,
        ))
    }

    /// Gives `export` its backward pass, and returns the launchers that this adds.
    pub fn add_backward(
        &self,
        export: &mut Export,
        forward: &Launcher,
        operator: &'static dyn Operator,
    ) -> anyhow::Result<Vec<Launcher>> {
        let mut parameters = forward.parameters.clone();
        check_open(
            operator,
            parameters.sizes.iter().filter(|size| size.1.is_some()).map(|size| *size.0),
        )?;
        let derive = |derived: &dyn Fn(&Job) -> anyhow::Result<Option<Job>>, parameters| {
            // An empty batch has no gradients.
            let [jobs, checks] = [&forward.jobs, &forward.checks].map(|jobs| {
                let full = jobs
                    .iter()
                    .filter(|job| job.problem.layouts().all(|(_, of)| of.elements() > 0));
                full.filter_map(|job| derived(job).transpose()).collect::<anyhow::Result<Vec<_>>>()
            });
            let jobs = Some(jobs?).filter(|jobs| !jobs.is_empty());
            jobs.map(|jobs| anyhow::Ok(self.launcher(jobs, checks?, parameters)?.0)).transpose()
        };
        let train = derive(&|job| backward::for_training(job, operator), parameters.clone())?;
        parameters.scalars.retain(|name| operator.signature().param(name).is_some());
        parameters.sizes.retain(|name, _| operator.signature().param(name).is_some());
        let grad = derive(&|job| backward::for_gradients(job, operator).map(Some), parameters)?;
        let grad = grad.context("every case is empty")?;
        let entry = |launcher: &Launcher| launcher.entry(self.options, &[]);
        export.set_backward(train.as_ref().map(entry).transpose()?, entry(&grad)?);
        Ok(train.into_iter().chain([grad]).collect())
    }
}
