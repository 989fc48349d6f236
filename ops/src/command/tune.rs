//! `ops tune`: search kdsl's tunables and the rivals' with the same effort, and store the winners.

use std::time::Duration;

use anyhow::ensure;
use itertools::Itertools;
use kdsl_runtime::{DeviceKind, Outcome, Tuned, Tuner};
use serde_json::{Value, json};

use crate::{
    Result,
    command::{
        bench::{self, TimingArgs},
        files, interrupt,
        options::Cases,
        results::Record,
        session::{self, Ready, Session},
    },
    harness::{Author, Failure, Job, Plan, Trial, Tuning},
};

pub const EXAMPLES: &str = "\
Examples:
  ops tune router k=5120 n=160 m=1..8
  ops tune router-topk --model config.json
  ops tune skip-rmsnorm rows=4096 hidden=768 block=64,128,256    only these blocks
  ops tune serve --model model.gguf batch=1,8                    every case that a model runs

Each winner is stored as it is found, so Ctrl-C keeps the finished cases. Tuning again searches every
case again; --filter or --op picks those that are left. See also `ops tuning`.";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    cases: Cases,
    #[command(flatten)]
    session: session::Args,
    #[command(flatten)]
    timing: TimingArgs,
    /// Seconds to spend compiling one kernel's candidates for one case; the most promising go first
    #[arg(long, default_value = "4", value_name = "SECONDS", value_parser = seconds)]
    effort: Duration,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(mut args: Args) -> anyhow::Result<bool> {
    ensure!(
        args.session.device.kind != DeviceKind::Sim,
        "sim counts and never times, so it can't tune; use --device cuda or cpu"
    );
    // A search always starts afresh, and its winners go to the real store.
    args.session.variant.no_tuned = true;
    let jobs = args.session.jobs(&args.cases, crate::harness::Selection::jobs_to_tune)?;
    let jobs = with_parts(jobs);
    args.session.variant.no_tuned = false;
    let mut session = Session::open(&args.session)?;
    ensure!(
        !session.tuning.store().is_pinned(),
        "KDSL_TUNING pins a tuning file; unset it to tune"
    );
    files::check_store(session.tuning.store(), args.cases.paths())?;
    session.runs_rivals = true;
    session.tuning.ignore_other_devices();
    let document = session
        .run("tuning", &jobs, |ready, trial, record| tune(&session, &args, ready, trial, record))?;
    let any_stored = document.results.iter().any(|record| record.extra.contains_key("tuning"));
    if let Some(path) = session.tuning.store().path().filter(|_| any_stored) {
        log::info!("The winners are in {}, and are used from now on.", path.display());
    }
    Ok(document.passed())
}

/// A rung has no tunables of its own, so the operators that it is made of go first. If they
/// can't be listed, the rung fails when it is run.
fn with_parts(jobs: Vec<Job>) -> Vec<Job> {
    let parts = jobs.iter().flat_map(|job| job.operator.parts(&job.problem).unwrap_or_default());
    let parts = parts.unique_by(|part| format!("{} {:?}", part.name, part.problem)).collect_vec();
    [parts, jobs].concat()
}

fn tune(
    session: &Session,
    args: &Args,
    ready: &Ready,
    trial: &Trial,
    record: &mut Record,
) -> Result<(), Failure> {
    let (job, device) = (ready.job, &session.device);
    if job.is_rung() {
        let tuning = Tuning::new(session.tuning.store(), trial.queue.options(), Some(device));
        let ours = tuning
            .choose(job, Author::Kdsl(device.target()))?
            .expect("an operator always has a plan");
        record.tuned = ours.is_tuned;
        return bench::race(job, trial, &*ours.plan, std::iter::empty(), &args.timing, record);
    }
    let tuner = Tuner::new(&trial.queue)
        .copies(args.timing.cache_mode.copies(device, job).unwrap_or(1))
        .budget(args.timing.budget())
        .compile_limit(args.effort);
    let search = |author| -> Result<Option<(Box<dyn Plan>, Tuned)>> {
        interrupt::check()?;
        let found = session.tuning.search(job, author, trial, &tuner)?;
        found.iter().try_for_each(|(_, tuned)| session.tuning.keep(job, author, device, tuned))?;
        Ok(found)
    };
    let (ours, tuned) =
        search(Author::Kdsl(device.target()))?.expect("an operator always has a plan");
    record.chose(&ours.tunables(), true);
    record.extra.insert("tuning".into(), summary(&tuned));

    let mut winners = Vec::new();
    for (rival, untuned) in &ready.rivals {
        let found = if untuned.is_ok() { search(Author::Rival(*rival, device)) } else { Ok(None) };
        interrupt::check()?;
        winners.push(match found {
            // After a fault nothing can run, and this error names the candidate.
            Err(fault) if device.synchronize().is_err() => return Err(fault.into()),
            Err(error) => {
                log::warn!("{}: `{}` is timed untuned: {error}", job.name, rival.name());
                None
            }
            Ok(winner) => winner,
        });
    }
    let rivals = ready.rivals.iter().zip(&winners).map(|((rival, untuned), winner)| match winner {
        Some((plan, _)) => (rival.name(), Ok(&**plan)),
        None => (rival.name(), untuned.as_deref()),
    });
    bench::race(job, trial, &*ours, rivals, &args.timing, record)
}

/// What became of each candidate. The first is the heuristic's.
fn summary(tuned: &Tuned) -> Value {
    let candidates = tuned.trials.iter().map(|trial| match &trial.outcome {
        Outcome::Timed(timing) => json!({ "params": trial.config, "median_us": timing.median_us }),
        Outcome::Pruned(why) => json!({ "params": trial.config, "pruned": why }),
        Outcome::Failed(error) => json!({ "params": trial.config, "failed": error.to_string() }),
        _ => json!({ "params": trial.config }),
    });
    let gain = match &tuned.trials[0].outcome {
        Outcome::Timed(untuned) => Some(untuned.median_us / tuned.timing.median_us),
        _ => None,
    };
    json!({ "gain": gain, "candidates": candidates.collect_vec() })
}
