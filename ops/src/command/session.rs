//! What `check`, `bench` and `tune` share: compile every case, run each, and collect the results.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use anyhow::Context;
use itertools::Itertools;
use kdsl_runtime::{Device, Queue, support::check_host_memory};
use rayon::prelude::*;

use crate::{
    Error, Result,
    command::{
        console, interrupt,
        options::{Cases, DeviceArgs, Variant},
        pins, report,
        results::{self, Document, Record, Status},
        table::printable,
    },
    harness::{
        Author, Chosen, Failure, Inputs, Job, Plan, Rival, Selection, Tensors, Trial, Tuning,
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    pub device: DeviceArgs,
    #[command(flatten)]
    pub variant: Variant,
    /// The seed of the random inputs
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
    /// Print one JSON document in place of the table
    #[arg(long)]
    pub json: bool,
}

impl Args {
    /// The cases that `select` gives, or for `serve` those of the model's operators.
    pub fn jobs(
        &self,
        cases: &Cases,
        select: fn(&Selection) -> Result<Vec<Job>>,
    ) -> anyhow::Result<Vec<Job>> {
        #[cfg(feature = "models")]
        if cases.names_a_model() {
            return cases.filtered(super::models::cases::jobs(cases, self)?);
        }
        Ok(select(&cases.selection()?)?)
    }
}

pub struct Session {
    pub device: Device,
    pub tuning: Tuning,
    /// The user's own kernel.
    pub user_kernel: Option<Box<dyn Rival>>,
    /// Whether rivals run too.
    pub runs_rivals: bool,
    is_dependent: bool,
    /// The case in which a kernel faulted on the GPU. Nothing can run after that.
    faulted: OnceLock<String>,
    inputs: Inputs,
    json: bool,
}

/// A job whose kernels are compiled.
pub struct Ready<'a> {
    pub job: &'a Job,
    pub ours: Chosen,
    /// The rivals that serve it, or why one can't.
    pub rivals: Vec<(&'a dyn Rival, Planned)>,
}

type Planned = Result<Box<dyn Plan>>;

impl Session {
    pub fn open(args: &Args) -> anyhow::Result<Self> {
        let device = args.device.open()?;
        Ok(Self {
            tuning: args.variant.tuning_on(&device)?,
            is_dependent: args.variant.options(device.target()).dependent,
            device,
            user_kernel: None,
            runs_rivals: false,
            faulted: OnceLock::new(),
            inputs: Inputs::new(args.seed),
            json: args.json,
        })
    }

    /// Runs `work` on each job that can be compiled, and prints the results. If one job
    /// fails the rest still run, unless a kernel faulted on a GPU.
    pub fn run(
        &self,
        verb: &'static str,
        jobs: &[Job],
        work: impl Fn(&Ready, &Trial, &mut Record) -> Result<(), Failure> + Sync,
    ) -> anyhow::Result<Document> {
        interrupt::catch()?;
        let ready = self.compile(jobs)?;
        let bar = console::progress(verb, jobs.len());
        let next = AtomicUsize::new(0);
        let worker = || {
            let queue = self.device.fork().queue().dependent(self.is_dependent);
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let records = indices.take_while(|&index| index < jobs.len()).map(|index| {
                bar.set_message(printable(&jobs[index].name));
                let record = self.attempt(&jobs[index], &ready[index], &queue, &work);
                bar.inc(1);
                (index, record)
            });
            records.collect_vec()
        };
        let mut records = thread::scope(|scope| {
            let others = (1..self.workers(jobs)).map(|_| scope.spawn(worker)).collect_vec();
            let mine = worker();
            let theirs =
                others.into_iter().map(|other| other.join().expect("attempts don't panic"));
            theirs.chain([mine]).concat()
        });
        drop(bar);
        records.sort_by_key(|record| record.0);
        records.retain(|(_, record)| record.error.as_deref() != Some(interrupt::MESSAGE));
        if records.len() < jobs.len() {
            log::warn!("interrupted after {} of {} cases", records.len(), jobs.len());
        }

        let document = Document::on(&self.device, records.into_iter().map(|r| r.1).collect())
            .with_fingerprint(self.tuning.store());
        if self.json {
            report::caveats(&document.results).iter().for_each(|caveat| log::warn!("{caveat}"));
            console::print_json(&document)?
        } else {
            console::print(report::text(&document))?
        }
        Ok(document)
    }

    /// Plans and compiles every job in parallel. It fails if the fault lies with the command and
    /// not with one case.
    fn compile<'a>(&'a self, jobs: &'a [Job]) -> anyhow::Result<Vec<Result<Ready<'a>>>> {
        let bar = console::progress("compiling", jobs.len());
        let ready = jobs.par_iter().with_max_len(1).map(|job| {
            let ready = interrupt::check().and_then(|()| catch_panic(|| self.prepare(job)));
            bar.inc(1);
            ready
        });
        let ready: Vec<_> = ready.collect();
        let none_ready = ready.iter().all(Result::is_err);
        for (job, ready) in jobs.iter().zip(&ready) {
            let Err(error) = ready else { continue };
            let ends_the_command = match error {
                // This message is about the machine, and so names no case.
                Error::Unavailable(_) if none_ready => return Err(error.clone().into()),
                Error::Invalid(_) => none_ready || !job.pinned.is_empty(),
                Error::OutOfMemory(_) => none_ready,
                _ => none_ready && is_unfit(error),
            };
            if ends_the_command {
                return Err(error.clone()).context(job.name.clone());
            }
        }
        Ok(ready)
    }

    fn prepare<'a>(&'a self, job: &'a Job) -> Result<Ready<'a>> {
        self.check_memory(job)?;
        let ours = pins::choose(&self.tuning, job, self.device.target())?;
        self.warm_up(job, &*ours.plan)?;
        let built_in = job.operator.rivals().into_iter().filter(|_| self.runs_rivals);
        let rivals = built_in.chain(self.user_kernel.as_deref()).filter_map(|rival| {
            let choice = self.tuning.choose(job, Author::Rival(rival, &self.device)).transpose()?;
            Some((rival, choice.and_then(|c| self.warm_up(job, &*c.plan).map(|()| c.plan))))
        });
        Ok(Ready { job, ours, rivals: rivals.collect() })
    }

    fn warm_up(&self, job: &Job, plan: &dyn Plan) -> Result<()> {
        let queue = self.device.queue().dependent(self.is_dependent);
        self.device.warm_up([&queue.record(|queue| job.rehearse(plan, queue))?])
    }

    /// Refuses a job that is too large before its inputs are generated, which could get the process killed.
    fn check_memory(&self, job: &Job) -> Result<()> {
        self.device.check_memory(job.problem.bytes())?;
        check_host_memory(host_bytes(job))
    }

    fn attempt(
        &self,
        job: &Job,
        ready: &Result<Ready>,
        queue: &Queue,
        work: impl Fn(&Ready, &Trial, &mut Record) -> Result<(), Failure>,
    ) -> Record {
        let mut record = Record::of(job);
        if let Some(case) = self.faulted.get() {
            record.status = Status::Error;
            record.error = Some(format!("not run, because of the fault in {case}"));
            return record;
        }
        let outcome = catch_panic(|| {
            let ready = ready.as_ref().map_err(Error::clone)?;
            record.chose(&ready.ours.plan.tunables(), ready.ours.is_tuned);
            record.peak_bytes =
                job.is_rung().then(|| job.problem.bytes() + ready.ours.plan.workspace_bytes());
            interrupt::check()?;
            let inputs = self.inputs.generate(job)?;
            work(ready, &Trial::new(queue, job.operator, &job.problem, &inputs)?, &mut record)
        });
        if let Err(failure) = outcome {
            record.fail(&failure);
            if job.is_swept && ready.as_ref().is_err_and(is_unfit) {
                record.status = Status::Skipped;
            }
        }
        if let Err(fault) = self.device.synchronize() {
            self.faulted.get_or_init(|| job.name.clone());
            record.fault(&fault);
        }
        record.summarise();
        record
    }

    /// A simulated launch uses one core, so cases run side by side, as far as memory allows.
    fn workers(&self, jobs: &[Job]) -> usize {
        let memory = self.device.info().memory_bytes;
        let largest =
            jobs.iter().map(host_bytes).filter(|&bytes| bytes <= memory).max().unwrap_or(0);
        let most =
            if self.device.is_sim() { rayon::current_num_threads().min(jobs.len()) } else { 1 };
        (memory / largest.saturating_mul(4).max(1)).clamp(1, most)
    }
}

/// Whether the device can't take this configuration, though it might take another.
fn is_unfit(error: &Error) -> bool {
    error.is_limit() || matches!(error, Error::Kernel(kdsl::Error::Invalid { .. }))
}

/// An estimate of a check's peak host memory: two copies of the tensors, the inputs in f64, each
/// output's wanted value and bound in f64, and the reference's intermediate values.
fn host_bytes(job: &Job) -> usize {
    let outputs = job.problem.outputs.values().map(|layout| layout.elements().saturating_mul(16));
    let inputs = job.problem.inputs.values().map(|layout| layout.elements().saturating_mul(8));
    let held = outputs.chain(inputs).chain([job.operator.working_bytes(&job.problem)]);
    held.fold(job.problem.bytes().saturating_mul(2), usize::saturating_add)
}

/// Turns a panic into an error, so that a bug fails only its own case.
fn catch_panic<T, E: From<Error>>(work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Error::from(kdsl::Error::Bug("this case panicked; see stderr".into())).into())
    })
}

/// Checks a plan on freshly prepared tensors, and gives those back. The record gets the error over
/// the bound and, on the simulator, the counters.
pub fn verify(trial: &Trial, plan: &dyn Plan, record: &mut Record) -> Result<Tensors, Failure> {
    let tensors = trial.tensors.prepared(&trial.queue, plan)?;
    let take_counters = || trial.queue.device().and_then(results::take_counters);
    take_counters();
    let ran = trial.run(plan, &tensors);
    record.counters = take_counters();
    let judged = ran.map_err(Failure::from).and_then(|()| {
        record.error_over_bound = Some(trial.judge(&tensors)?);
        trial.check_dependent(plan, &tensors)
    });
    if let Err(Failure::Error(_)) = judged {
        // The next contender needs the inputs intact. The error to report is still the fault.
        trial.restore_inputs(&tensors).ok();
    }
    judged.map(|()| tensors)
}
