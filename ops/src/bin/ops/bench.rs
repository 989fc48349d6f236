//! `ops bench`: check kdsl and its rivals, then time them in turns.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use itertools::Itertools;
use kdsl::Role;
use kdsl_ops::{
    Error, Result,
    harness::{Failure, Job, Plan, Tensors, Trial},
};
use kdsl_runtime::{Contender, Floor, Launch, Queue, Tensor, Timer, Verdict, support::save};

use crate::{
    allocator,
    options::{Cases, Temperature},
    report,
    results::{self, COPY, EMPTY, KDSL, Record, RivalRecord, Share, Status, YOURS},
    rival::Yours,
    session::{self, Session, verify},
};

pub const EXAMPLES: &str = "\
Examples:
  ops bench router
  ops bench router k=5120 n=160 m=1,4,16 block=128,256
  ops bench router-topk --model config.json --html report.html
  ops bench router k=6144 n=128 --rival my-kernel.json";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    cases: Cases,
    #[command(flatten)]
    session: session::Args,
    #[command(flatten)]
    clock: Clock,
    /// Race your own kernel too: a manifest like that of `ops launch`, on the case's tensors
    #[arg(long, value_name = "MANIFEST")]
    rival: Option<PathBuf>,
    /// Also write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// How to time.
#[derive(clap::Args)]
pub struct Clock {
    #[command(flatten)]
    pub temperature: Temperature,
    /// Milliseconds to spend on each contender of a case; more gives steadier figures
    #[arg(long, default_value_t = 40, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..=600_000))]
    time: u64,
}

pub fn run(args: Args) -> anyhow::Result<bool> {
    let jobs = args.cases.jobs()?;
    let mut session = Session::open(&args.session)?;
    session.races = true;
    if let Some(path) = &args.rival {
        session.yours = Some(Box::new(Yours::read(path, &jobs, &session.device)?));
    }
    let document = session.run("timing", &jobs, |ready, trial, record| {
        let rivals = ready.rivals.iter().map(|(rival, plan)| (rival.name(), plan.as_deref()));
        race(ready.job, trial, &*ready.ours.plan, rivals, &args.clock, record)
    })?;
    if session.device.is_sim() {
        log::info!("The simulator checks and counts. Times come only from cuda and cpu.");
    }
    if let Some(path) = &args.html {
        save(path, report::page(std::slice::from_ref(&document), None).as_bytes())?;
    }
    Ok(document.passed())
}

/// Checks every contender, and times those that pass.
pub fn race<'a>(
    job: &Job,
    trial: &Trial,
    ours: &'a dyn Plan,
    rivals: impl Iterator<Item = (&'static str, Result<&'a (dyn Plan + 'static), &'a Error>)>,
    clock: &Clock,
    record: &mut Record,
) -> Result<(), Failure> {
    verify(trial, ours, record)?;
    let mut passed = vec![(KDSL, ours)];
    for (name, plan) in rivals {
        let mut own = Record::default();
        match plan.map_err(|e| e.clone().into()).and_then(|p| verify(trial, p, &mut own).map(|_| p))
        {
            Ok(plan) => passed.push((name, plan)),
            Err(failure) => own.fail(&failure),
        }
        note_rival(record, name, plan.ok(), own);
    }
    let device = trial.queue.device().expect("a trial has a device");
    if !device.is_sim() && job.problem.outputs.values().all(|output| output.elements() > 0) {
        time(job, trial, &passed, clock.temperature.copies(device, job), clock.budget(), record)?;
    }
    Ok(())
}

impl Clock {
    pub fn budget(&self) -> Duration {
        Duration::from_millis(self.time)
    }
}

/// A wrong rival fails the case. One of ours that merely can't run here is a warning.
fn note_rival(record: &mut Record, name: &str, plan: Option<&dyn Plan>, own: Record) {
    let Record { status, error, error_over_bound, counters, faults, .. } = own;
    match &error {
        Some(error) if status == Status::Failed || name == YOURS => {
            record.status = status;
            record.error = Some(format!("kdsl is right, but `{name}` is not timed: {error}"));
            record.faults.extend(faults);
        }
        Some(error) => log::warn!("{}: `{name}` can't run: {error}", record.case),
        None => {}
    }
    let params = plan.map(|plan| results::object(&plan.tunables())).unwrap_or_default();
    let rival = RivalRecord { params, status, error, error_over_bound, counters, verdict: None };
    record.rivals.insert(name.into(), rival);
}

/// A plan with its own workspace on each copy of the tensors.
struct Entrant<'a> {
    plan: &'a dyn Plan,
    copies: Vec<Tensors>,
    prepare_us: Option<f64>,
}

impl<'a> Entrant<'a> {
    fn new(queue: &Queue, plan: &'a dyn Plan, shared: &[Tensors]) -> Result<Self> {
        let copies: Vec<_> = shared.iter().map(|copy| copy.for_plan(queue, plan)).try_collect()?;
        let mut prepare_us = None;
        for copy in &copies {
            queue.synchronize()?;
            let start = Instant::now();
            let had_work = plan.prepare(queue, copy)?;
            queue.synchronize()?;
            prepare_us = had_work.then(|| start.elapsed().as_secs_f64() * 1e6);
        }
        Ok(Self { plan, copies, prepare_us })
    }

    fn launch(&self, queue: &Queue, copy: usize) -> Result<()> {
        self.plan.launch(queue, &self.copies[copy])
    }
}

/// Times these plans, of which kdsl's is the first, with the floors beside them.
fn time(
    job: &Job,
    trial: &Trial,
    plans: &[(&'static str, &dyn Plan)],
    cold_copies: Option<usize>,
    budget: Duration,
    record: &mut Record,
) -> Result<()> {
    let (queue, copies) = (&trial.queue, cold_copies.unwrap_or(1));
    let duplicates = (1..copies).map(|_| trial.tensors.duplicate());
    let shared: Vec<_> =
        std::iter::once(Ok(trial.tensors.clone())).chain(duplicates).try_collect()?;
    let entrants: Vec<_> =
        plans.iter().map(|plan| Entrant::new(queue, plan.1, &shared)).try_collect()?;
    let floors = [Floor::copy(queue, job.problem.bytes() / 2, copies)?, Floor::empty(queue)?];

    let launches =
        entrants.iter().map(|e| |queue: &Queue, copy| e.launch(queue, copy)).collect_vec();
    let floors = floors.each_ref().map(|floor| |queue: &Queue, copy| floor.launch(queue, copy));
    let contenders =
        launches.iter().map(|l| l as Contender).chain(floors.iter().map(|f| f as Contender));
    let timer =
        Timer::new(queue).copies(copies).budget(budget).rounds(job.operator.least_samples());
    let timings = timer.run(&contenders.collect_vec())?;

    let names = plans.iter().map(|plan| plan.0).chain([COPY, EMPTY]);
    for (index, (name, &timing)) in names.zip(&timings).enumerate() {
        let prepare_us = entrants.get(index).and_then(|entrant| entrant.prepare_us);
        record.timings.insert(name.into(), results::Timing { prepare_us, ..timing.into() });
        if let Some(rival) = record.rivals.get_mut(name) {
            rival.verdict = Some(match timings[0].versus(&timing) {
                Verdict::Faster => results::Verdict::Faster,
                Verdict::Slower => results::Verdict::Slower,
                Verdict::Same => results::Verdict::WithinNoise,
            });
        }
    }
    record.cache = Some(if cold_copies.is_some() { "cold" } else { "warm" }.into());
    record.dependent = Some(queue.options().dependent);
    record.allocations = Some(allocator::count_during(|| entrants[0].launch(queue, 0))?);
    record.launches = shares(job, queue, &entrants[0], budget)?;
    record.add_rates();
    Ok(())
}

/// Each launch of a plan that has several, timed alone and warm.
fn shares(job: &Job, queue: &Queue, entrant: &Entrant, budget: Duration) -> Result<Vec<Share>> {
    let recording = queue.record(|queue| entrant.launch(queue, 0))?;
    if recording.launches().count() < 2 {
        return Ok(Vec::new());
    }
    let parts = queue.capture(|queue| entrant.launch(queue, 0))?.split()?;
    let launches =
        parts.iter().map(|(_, graph)| |queue: &Queue, _| graph.launch(queue)).collect_vec();
    let contenders = launches.iter().map(|launch| launch as Contender).collect_vec();
    let timings = Timer::new(queue).budget(budget / parts.len() as u32).run(&contenders)?;
    let share = |(launch, timing): (&Launch, kdsl_runtime::Timing)| Share {
        kernel: launch.entry().into(),
        writes: writes(launch, job, &entrant.copies[0]),
        median_us: timing.median_us,
    };
    Ok(recording.launches().zip(timings).map(share).collect())
}

/// Tells apart the launches of one kernel, by what they write.
fn writes(launch: &Launch, job: &Job, tensors: &Tensors) -> String {
    let written = || launch.tensors().filter(|arg| arg.1 == Role::Out).map(|arg| arg.2);
    let is_written = |name: &&&str| written().any(|tensor| tensor.shares_storage(&tensors[name]));
    match job.problem.outputs.keys().filter(is_written).join(", ") {
        names if names.is_empty() => written().next().map(Tensor::to_string).unwrap_or_default(),
        names => names,
    }
}
