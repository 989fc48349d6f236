//! Searching tunables for the fastest correct plan.
//!
//! Candidates are compiled, checked, and then timed in rounds of growing length, each of which
//! drops the slowest. The first candidate is the baseline, and is timed in every round.

mod file;
mod key;
mod scratch;
mod store;
mod tunables;

use std::{
    mem,
    panic::{self, AssertUnwindSafe},
    time::{Duration, Instant},
};

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use scratch::Scratch;
pub use store::{TuningKey, TuningStore, Winner};
pub use tunables::{Tunable, Tunables};

pub(crate) mod support {
    pub use super::{key::KeyShape, tunables::MAX_COUNT};
}

use crate::{
    Contender, Error, Graph, Queue, Recording, Result, Tensor, Timer, Timing,
    check::support::Judge, error::ensure,
};

/// How many candidates reach the last round, besides the baseline.
const FINALISTS: usize = 3;
/// A candidate this many times slower than the best of its round is dropped.
const HOPELESS: f64 = 1.5;
/// The baseline wins unless another candidate is this many times faster.
const WORTH_CHANGING: f64 = 1.01;

/// What became of a candidate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// It was right, and this is its time in the last round that it ran in.
    Timed(Timing),
    /// It was dropped untimed, for this reason: a limit, a spill, the same code as another.
    Pruned(String),
    /// It didn't compile, didn't run, or was wrong.
    Failed(Error),
}

/// A candidate, and what became of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The candidate.
    pub config: Tunables,
    /// What became of it.
    pub outcome: Outcome,
}

/// The result of a search.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuned {
    /// The winner.
    pub config: Tunables,
    /// Its time.
    pub timing: Timing,
    /// The [`Recording::version`] of its plan.
    pub version: String,
    /// Every candidate, in the order given.
    pub trials: Vec<Trial>,
}

impl Tuned {
    /// What to keep in a [`TuningStore`].
    pub fn winner(&self) -> Winner {
        Winner::new(self.config.clone(), &self.version, self.timing.median_us)
    }
}

/// Finds the fastest of some candidates for a plan, DSL or handwritten.
#[derive(Clone)]
pub struct Tuner {
    queue: Queue,
    copies: usize,
    budget: Duration,
    compile_limit: Duration,
}

/// A candidate that hasn't been dropped yet.
struct Survivor {
    index: usize,
    recording: Recording,
    /// One for each scratch copy.
    graphs: Vec<Graph>,
    timing: Option<Timing>,
}

/// The outcome of each candidate that has one yet.
type Outcomes = FxHashMap<usize, Outcome>;

impl Tuner {
    /// A tuner that times warm runs on this queue.
    pub fn new(queue: &Queue) -> Self {
        let (budget, compile_limit) = (Duration::from_millis(60), Duration::MAX);
        Self { queue: queue.clone(), copies: 1, budget, compile_limit }
    }

    /// Rotates through this many scratch copies: see [`Device::cold_copies`].
    ///
    /// [`Device::cold_copies`]: crate::Device::cold_copies
    pub fn copies(self, copies: usize) -> Self {
        Self { copies: copies.max(1), ..self }
    }

    /// How long to time each finalist; earlier rounds are shorter. The default is 60 ms.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// After this long, starts no compile except the first candidate's. List the likeliest first.
    pub fn compile_limit(self, compile_limit: Duration) -> Self {
        Self { compile_limit, ..self }
    }

    /// Searches `candidates`, of which the first is the baseline: it runs in every round, and wins
    /// a tie.
    ///
    /// `plan(queue, config, inputs, outputs)` is recorded on scratch copies of the tensors, so the
    /// caller's are never written. It may take a workspace from [`Queue::zeros`]. `check(outputs)`
    /// judges each candidate before it is timed. Outputs are poisoned first, except one that is
    /// among the inputs too. It fails only if no candidate passes, with the first one's reason.
    pub fn run(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        candidates: &[Tunables],
        plan: impl Fn(&Queue, &Tunables, &[Tensor], &[Tensor]) -> Result<()> + Sync,
        check: impl Fn(&[Tensor]) -> Result<()>,
    ) -> Result<Tuned> {
        let device = self.queue.require_device()?;
        ensure!(!device.is_sim(), Invalid, "the simulator can't time, and so can't tune");
        ensure!(!candidates.is_empty(), Invalid, "there are no candidates to tune");
        let scratch = (0..self.copies).map(|_| Scratch::new(inputs, outputs));
        let scratch = scratch.collect::<Result<Vec<_>>>()?;
        let record = |index: usize, copy: &Scratch<'_>| {
            let plan =
                |queue: &Queue| plan(queue, &candidates[index], copy.inputs(), copy.outputs());
            catch_panic(|| self.queue.record(plan))
        };

        let mut outcomes = Outcomes::default();
        let mut survivors =
            self.compile(candidates, |index| record(index, &scratch[0]), &mut outcomes);
        let test = |survivor: &mut Survivor| {
            survivor.graphs.push(Graph::uncaptured(device, survivor.recording.clone())?);
            scratch[0].reset()?;
            survivor.graphs[0].launch(&self.queue)?;
            self.queue.synchronize()?;
            check(scratch[0].outputs())?;
            scratch[1..].iter().try_for_each(|copy| {
                survivor.graphs.push(Graph::uncaptured(device, record(survivor.index, copy)?)?);
                Ok(())
            })
        };
        for mut survivor in mem::take(&mut survivors) {
            match test(&mut survivor) {
                Ok(()) => survivors.push(survivor),
                Err(error) => {
                    // A fault on a GPU takes the whole context with it, and so ends the search.
                    let config = &candidates[survivor.index];
                    let blame = |fault| Error::Driver(format!("with {config}: {fault}"));
                    device.synchronize().map_err(blame)?;
                    outcomes.insert(survivor.index, dropped_for(error));
                }
            }
        }
        scratch[0].reset()?;

        let Some((winner, timing)) = self.fastest(survivors, &mut outcomes)? else {
            return Err(no_winner(candidates, outcomes));
        };
        let outcomes = outcomes.into_iter().sorted_by_key(|&(index, _)| index);
        let trials = outcomes.map(|(i, outcome)| Trial { config: candidates[i].clone(), outcome });
        let (config, version) = (candidates[winner.index].clone(), winner.recording.version());
        Ok(Tuned { config, timing, version, trials: trials.collect() })
    }

    /// As [`run`](Self::run), on tensors whose roles `judge` knows. It resets them.
    #[doc(hidden)]
    pub fn search(
        &self,
        judge: &Judge,
        tensors: &[Tensor],
        candidates: &[Tunables],
        plan: impl Fn(&Queue, &Tunables, &[Tensor]) -> Result<()> + Sync,
    ) -> Result<Tuned> {
        judge.reset(tensors)?;
        // Every tensor is passed as an output, so that the judge sees it. Those with starting
        // values are passed as inputs too, so that they aren't poisoned.
        let kept = judge.slots.iter().zip(tensors).filter(|pair| pair.0.start.is_some());
        self.run(
            &kept.map(|pair| pair.1.clone()).collect_vec(),
            tensors,
            candidates,
            |queue, config, _, all| plan(queue, config, all),
            |all| Ok(judge.judge(all).map(drop)?),
        )
    }

    /// Traces and compiles in parallel, and prunes what is past a limit, a repeat, or spills.
    fn compile(
        &self,
        candidates: &[Tunables],
        record: impl Fn(usize) -> Result<Recording> + Sync,
        outcomes: &mut Outcomes,
    ) -> Vec<Survivor> {
        let start = Instant::now();
        let recorded: Vec<_> = (0..candidates.len()).into_par_iter().map(&record).collect();
        let (mut distinct, mut seen) = (Vec::new(), FxHashMap::default());
        for (index, recording) in recorded.into_iter().enumerate() {
            match recording {
                Err(error) => drop(outcomes.insert(index, dropped_for(error))),
                Ok(recording) => match *seen.entry(recording.identity()).or_insert(index) {
                    first if first == index => distinct.push((index, recording)),
                    first => {
                        let why = format!("the same launches as {}", candidates[first]);
                        outcomes.insert(index, Outcome::Pruned(why));
                    }
                },
            }
        }
        // `par_bridge` hands them out in order, so a time limit cuts off the tail of the list.
        let built =
            distinct.into_iter().enumerate().par_bridge().map(|(place, (index, recording))| {
                let late = place > 0 && start.elapsed() > self.compile_limit;
                let spills = if late {
                    Err(Error::Limit("out of time".into()))
                } else {
                    self.build(&recording)
                };
                (Survivor { index, recording, graphs: Vec::new(), timing: None }, spills)
            });
        let built: Vec<_> = built.collect();
        let some_fit = built.iter().any(|(_, spills)| matches!(spills, Ok(0)));
        let mut survivors = Vec::new();
        for (survivor, spills) in built.into_iter().sorted_by_key(|(survivor, _)| survivor.index) {
            match spills {
                Err(error) => drop(outcomes.insert(survivor.index, dropped_for(error))),
                Ok(bytes @ 1..) if some_fit && survivor.index > 0 => {
                    outcomes
                        .insert(survivor.index, Outcome::Pruned(format!("spills {bytes} bytes")));
                }
                Ok(_) => survivors.push(survivor),
            }
        }
        survivors
    }

    /// Loads a candidate's kernels, and returns how many bytes they spill.
    fn build(&self, recording: &Recording) -> Result<usize> {
        let device = self.queue.require_device()?;
        let spills = recording.launches().map(|launch| {
            launch.load(device)?;
            // C and PTX have no report, and so are never pruned for spills.
            let resources = device.cache().resources(launch, device.target())?;
            Ok(resources.map_or(0, |resources| resources.spill_bytes))
        });
        spills.sum()
    }

    /// Rounds of growing length, each of which keeps the fastest third.
    fn fastest(
        &self,
        mut survivors: Vec<Survivor>,
        outcomes: &mut Outcomes,
    ) -> Result<Option<(Survivor, Timing)>> {
        let median =
            |survivor: &Survivor| survivor.timing.map_or(f64::INFINITY, |timing| timing.median_us);
        let mut budget = self.budget / 27;
        while !survivors.is_empty() {
            let is_final = survivors.len() <= FINALISTS + 1;
            self.time_round(&mut survivors, if is_final { self.budget } else { budget }, outcomes)?;
            let handicap =
                |survivor: &Survivor| if survivor.index == 0 { 1.0 } else { WORTH_CHANGING };
            survivors
                .sort_by(|a, b| (median(a) * handicap(a)).total_cmp(&(median(b) * handicap(b))));
            if is_final {
                let winner = survivors.swap_remove(0);
                return Ok(winner.timing.map(|timing| (winner, timing)));
            }
            let (places, cutoff) =
                ((survivors.len() / 3).max(FINALISTS), median(&survivors[0]) * HOPELESS);
            let mut place = 0..;
            survivors.retain(|survivor| {
                (place.next() < Some(places) && median(survivor) <= cutoff) || survivor.index == 0
            });
            budget = (budget * 3).min(self.budget);
        }
        Ok(None)
    }

    fn time_round(
        &self,
        survivors: &mut [Survivor],
        budget: Duration,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        let plans = survivors
            .iter()
            .map(|survivor| |queue: &Queue, copy: usize| survivor.graphs[copy].launch(queue));
        let plans: Vec<_> = plans.collect();
        let contenders: Vec<Contender<'_>> = plans.iter().map(|plan| plan as _).collect();
        let timings =
            Timer::new(&self.queue).copies(self.copies).budget(budget).run(&contenders)?;
        for (survivor, timing) in survivors.iter_mut().zip(timings) {
            survivor.timing = Some(timing);
            outcomes.insert(survivor.index, Outcome::Timed(timing));
        }
        Ok(())
    }
}

fn dropped_for(error: Error) -> Outcome {
    if error.is_limit() { Outcome::Pruned(error.to_string()) } else { Outcome::Failed(error) }
}

/// A kernel may `assert!` what it needs of its constexprs, which fails only that candidate.
fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
        Err(Error::Invalid(format!("the plan panicked: {text}")))
    })
}

/// The first failure, or else the first reason for pruning.
fn no_winner(candidates: &[Tunables], outcomes: Outcomes) -> Error {
    let first =
        outcomes.into_iter().min_by_key(|(i, outcome)| (matches!(outcome, Outcome::Pruned(_)), *i));
    match first {
        Some((_, Outcome::Failed(error))) => error,
        Some((index, Outcome::Pruned(why))) => {
            Error::Limit(format!("no candidate fits the device; for {}: {why}", candidates[index]))
        }
        _ => unreachable!("a candidate that isn't timed has failed or been pruned"),
    }
}
