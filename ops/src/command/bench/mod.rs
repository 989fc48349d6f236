//! `ops bench`: checks kdsl and its rivals, then times them in interleaved batches. All that is timed,
//! the floors included, is a *contender*.

mod shares;
mod steps;
mod timing;

use std::{path::PathBuf, time::Duration};

use kdsl_runtime::support::save;

use crate::{
    Error, Result,
    command::{
        files,
        options::{CacheMode, Cases},
        report,
        results::{self, KDSL, Record, RivalRecord, Status, USER_KERNEL},
        rival::UserKernel,
        session::{self, Session, verify},
    },
    harness::{Failure, Job, Plan, Trial},
};

pub const EXAMPLES: &str = "\
Examples:
  ops bench router
  ops bench router k=5120 n=160 m=1,4,16 block=128,256
  ops bench router-topk --model config.json --html report.html
  ops bench router k=6144 n=128 --rival my-kernel.json
  ops bench serve --model model.gguf batch=1,8";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    cases: Cases,
    #[command(flatten)]
    session: session::Args,
    #[command(flatten)]
    timing: TimingArgs,
    /// Also check and time your own kernel, from a manifest like that of `ops launch`
    #[arg(long, value_name = "MANIFEST")]
    rival: Option<PathBuf>,
    /// For `serve`: also time the model with this rival in the operator's place
    #[arg(long, value_name = "OP=RIVAL")]
    swap: Vec<String>,
    /// Also write the results as one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// How to time.
#[derive(clap::Args)]
pub struct TimingArgs {
    #[command(flatten)]
    pub cache_mode: CacheMode,
    /// Milliseconds to spend timing each kernel of a case; more gives steadier figures
    #[arg(long, default_value_t = 40, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..=600_000))]
    time: u64,
    /// Fail a case if a rival that serves it is not installed, or can't run
    #[arg(long)]
    require_rivals: bool,
}

pub fn run(args: Args) -> anyhow::Result<bool> {
    #[cfg(feature = "models")]
    if args.cases.names_a_model() {
        anyhow::ensure!(args.rival.is_none(), "--rival is for one operator; a model takes --swap");
        args.html.iter().try_for_each(|page| files::check_output(page, args.cases.paths()))?;
        let budget = args.timing.budget();
        let document = super::models::bench::run(&args.cases, &args.session, &args.swap, budget)?;
        return args.finish(&document);
    }
    anyhow::ensure!(args.swap.is_empty(), "--swap is for `serve`");
    let jobs = args.cases.jobs()?;
    let mut session = Session::open(&args.session)?;
    session.runs_rivals = true;
    let mut inputs = args.cases.paths();
    if let Some(path) = &args.rival {
        let kernel = UserKernel::read(path, &jobs, &session.device)?;
        inputs.extend(kernel.paths(&jobs[0].problem)?);
        session.user_kernel = Some(Box::new(kernel));
    }
    if let Some(page) = &args.html {
        files::check_output(page, inputs)?;
    }
    let document = session.run("timing", &jobs, |ready, trial, record| {
        let rivals = ready.rivals.iter().map(|(rival, plan)| (rival.name(), plan.as_deref()));
        race(ready.job, trial, &*ready.ours.plan, rivals, &args.timing, record)
    })?;
    args.finish(&document)
}

impl Args {
    fn finish(&self, document: &results::Document) -> anyhow::Result<bool> {
        if document.device.kind == "sim" {
            log::info!("The simulator checks and counts. Times come only from cuda and cpu.");
        }
        if let Some(path) = &self.html {
            save(path, report::page(std::slice::from_ref(document), None).as_bytes())?;
        }
        Ok(document.passed())
    }
}

/// Checks every contender, and times those that pass.
pub fn race<'a>(
    job: &Job,
    trial: &Trial,
    ours: &'a dyn Plan,
    rivals: impl Iterator<Item = (&'static str, Result<&'a (dyn Plan + 'static), &'a Error>)>,
    timing: &TimingArgs,
    record: &mut Record,
) -> Result<(), Failure> {
    verify(trial, ours, record)?;
    let device = trial.queue.device().expect("a trial has a device");
    let mut passed = vec![(KDSL, ours)];
    for (name, plan) in rivals {
        let mut own = Record::default();
        let verified = plan
            .map_err(|error| Failure::from(error.clone()))
            .and_then(|plan| verify(trial, plan, &mut own).map(|_| plan));
        match verified {
            Ok(plan) => passed.push((name, plan)),
            Err(failure) => own.fail(&failure),
        }
        let fault = device.synchronize().err();
        match (&fault, plan) {
            (Some(fault), _) => own.fault(fault),
            (_, Err(Error::Unavailable(_))) => own.status = Status::Skipped,
            _ => {}
        }
        if timing.require_rivals
            && let (Some(error), None) = (&own.error, &record.error)
        {
            record.status = Status::Error;
            record.error = Some(format!("`{name}` is required, and can't run: {error}"));
        }
        note_rival(record, name, plan.ok(), own);
        if fault.is_some() {
            return Ok(());
        }
    }
    if !device.is_sim() && job.problem.outputs.values().all(|output| output.elements() > 0) {
        let copies = timing.cache_mode.copies(device, job);
        timing::time(job, trial, &passed, copies, timing.budget(), record)?;
    }
    Ok(())
}

impl TimingArgs {
    pub fn budget(&self) -> Duration {
        Duration::from_millis(self.time)
    }
}

/// Records a rival's outcome. A wrong result fails the case. A built-in rival that can't run here is
/// only noted, but the user's own is an error.
fn note_rival(record: &mut Record, name: &str, plan: Option<&dyn Plan>, own: Record) {
    let Record { status, error, error_over_bound, counters, faults, .. } = own;
    if let Some(error) = error.as_ref().filter(|_| status == Status::Failed || name == USER_KERNEL)
    {
        record.status = if status == Status::Failed { status } else { Status::Error };
        record.error = Some(format!("kdsl is right, but `{name}` is not timed: {error}"));
        record.faults.extend(faults);
    }
    let params = plan.map(|plan| results::tunables(&plan.tunables())).unwrap_or_default();
    let rival = RivalRecord { params, status, error, error_over_bound, counters, verdict: None };
    record.rivals.insert(name.into(), rival);
}
