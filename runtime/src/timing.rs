//! Timing kernels of a few microseconds, fairly.
//!
//! Short batches of the contenders are interleaved, so that a change of clock speed or a noisy
//! neighbour affects all alike. On a GPU a batch is a graph of many launches between two events.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use rand::{SeedableRng, seq::SliceRandom};

use crate::{Device, Graph, Queue, Result, backend::Backend, error::ensure};

const MAX_ROUNDS: usize = 301;
/// The most runs in a batch, and the most copies of the inputs.
const MAX_RUNS: usize = 2048;
/// Untimed runs before a warm batch: a last-level cache keeps tensors only after a few passes.
const WARMING_RUNS: usize = 3;
/// A longer run needs no warming, since refilling the caches is a negligible part of its time.
const LONG_RUN_US: f64 = 5000.0;

/// A plan to time. Its second argument says which copy of its tensors to use. It must be safe to
/// repeat.
pub type Contender<'a> = &'a dyn Fn(&Queue, usize) -> Result<()>;

/// The time of one run of a plan, over many batches.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// The median, in microseconds.
    pub median_us: f64,
    /// The tenth percentile.
    pub p10_us: f64,
    /// The ninetieth percentile.
    pub p90_us: f64,
    /// How many batches were timed.
    pub samples: usize,
}

/// How one timing compares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Faster, beyond the noise.
    Faster,
    /// The difference is within the noise.
    Same,
    /// Slower, beyond the noise.
    Slower,
}

impl Timing {
    /// Summarises microseconds, of which there is at least one.
    pub(crate) fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let at = |share: f64| sorted[((sorted.len() - 1) as f64 * share).round() as usize];
        Self { median_us: at(0.5), p10_us: at(0.1), p90_us: at(0.9), samples: sorted.len() }
    }

    /// Compares medians. They differ if they are 2% apart and each lies outside the other's range
    /// from the tenth to the ninetieth percentile.
    pub fn versus(&self, other: &Self) -> Verdict {
        let beats = |a: &Self, b: &Self| {
            a.median_us * 1.02 < b.median_us && a.median_us < b.p10_us && a.p90_us < b.median_us
        };
        match (beats(self, other), beats(other, self)) {
            (true, _) => Verdict::Faster,
            (_, true) => Verdict::Slower,
            _ => Verdict::Same,
        }
    }
}

impl Device {
    /// How many copies of tensors of this size to rotate through for a cold figure: enough to fill
    /// the last-level cache three times. `None` if they are so small that it would take over 2,048
    /// copies, in which case only a warm figure can be had.
    pub fn cold_copies(&self, bytes: usize) -> Option<usize> {
        let copies = (3 * self.info().cache_bytes).div_ceil(bytes.max(1)).max(1);
        (copies <= MAX_RUNS).then_some(copies)
    }
}

/// Times plans against each other on one queue.
#[derive(Clone)]
pub struct Timer {
    queue: Queue,
    budget: Duration,
    copies: usize,
    least_rounds: usize,
}

impl Timer {
    /// A timer of warm runs, with 40 ms for each contender.
    pub fn new(queue: &Queue) -> Self {
        Self { queue: queue.clone(), budget: Duration::from_millis(40), copies: 1, least_rounds: 5 }
    }

    /// About how long to spend on each contender.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// Times at least this many batches of each contender, whatever the budget. The default is 5.
    pub fn rounds(self, least: usize) -> Self {
        Self { least_rounds: least.max(1), ..self }
    }

    /// Rotates through this many copies of the tensors: see [`Device::cold_copies`].
    pub fn copies(self, copies: usize) -> Self {
        Self { copies: copies.max(1), ..self }
    }

    /// One timing for each contender. Compiles are not timed.
    pub fn run(&self, contenders: &[Contender<'_>]) -> Result<Vec<Timing>> {
        let device = self.queue.require_device()?;
        ensure!(!device.is_sim(), Invalid, "the simulator counts, and can't time");
        // The contenders share one rotation, or each would find the previous one's copies in cache.
        let next_copy = Cell::new(0);
        let batch = |&plan| Batch::new(self, plan, &next_copy);
        let batches = contenders.iter().map(batch).collect::<Result<Vec<_>>>()?;

        let mut samples = vec![Vec::new(); batches.len()];
        let (start, budget) = (Instant::now(), self.budget.saturating_mul(batches.len() as u32));
        let mut order: Vec<_> = (0..batches.len()).collect();
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(0);
        for round in 0..MAX_ROUNDS.max(self.least_rounds) {
            if round >= self.least_rounds && start.elapsed() >= budget {
                break;
            }
            // In any fixed order one contender would always inherit the worst caches.
            order.shuffle(&mut rng);
            for &index in &order {
                samples[index].push(batches[index].sample()?);
            }
        }
        Ok(samples.iter().map(|samples| Timing::of(samples)).collect())
    }
}

/// A contender, with enough runs to take a measurable time.
struct Batch<'a> {
    timer: &'a Timer,
    plan: Contender<'a>,
    next_copy: &'a Cell<usize>,
    runs: usize,
    /// The least number of untimed runs before each sample.
    warming: usize,
    graph: Option<Graph>,
}

impl<'a> Batch<'a> {
    fn new(timer: &'a Timer, plan: Contender<'a>, next_copy: &'a Cell<usize>) -> Result<Self> {
        let mut batch = Self { timer, plan, next_copy, runs: 1, warming: 0, graph: None };
        // A first run compiles, faults pages in, and lets a library set itself up.
        batch.run_next()?;
        batch.resize(1)?;
        if timer.copies == 1 && batch.sample()? < LONG_RUN_US {
            batch.warming = WARMING_RUNS;
        }
        let goal_us = (timer.budget.as_secs_f64() * 1e6 / 50.0).clamp(50.0, 1000.0);
        // A short batch overstates a run, so the size is estimated twice.
        for _ in 0..2 {
            let runs = ((goal_us / batch.sample()?) as usize).min(MAX_RUNS);
            if runs <= batch.runs {
                break;
            }
            batch.resize(runs)?;
        }
        Ok(batch)
    }

    /// A graph is replayed as it is, so on a GPU a batch uses each copy equally often.
    fn resize(&mut self, runs: usize) -> Result<()> {
        let Timer { queue, copies, .. } = self.timer;
        self.runs = runs;
        if queue.target().is_cuda() {
            self.runs = runs.next_multiple_of(*copies);
            let plan =
                |queue: &Queue| (0..self.runs).try_for_each(|run| (self.plan)(queue, run % copies));
            self.graph = Some(queue.capture(plan)?);
        }
        Ok(())
    }

    fn run_next(&self) -> Result<()> {
        let copy = self.next_copy.replace((self.next_copy.get() + 1) % self.timer.copies);
        (self.plan)(&self.timer.queue, copy)
    }

    /// Times one batch, and returns microseconds per run.
    fn sample(&self) -> Result<f64> {
        let queue = &self.timer.queue;
        let total = match (&self.graph, queue.require_device()?.backend()) {
            (Some(graph), Backend::Cuda(cuda)) => {
                cuda.time(queue.stream(), || graph.launch(queue))?
            }
            _ => {
                // Untimed runs refill the caches after the previous contender, and wake the pool.
                (0..self.warming.max((self.runs + 2) / 4)).try_for_each(|_| self.run_next())?;
                let start = Instant::now();
                (0..self.runs).try_for_each(|_| self.run_next())?;
                start.elapsed().as_secs_f64() * 1e6
            }
        };
        Ok(total / self.runs as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cold_copies_fill_the_cache_three_times_up_to_a_limit() {
        let device = Device::cpu().unwrap();
        let sizes = [usize::MAX, device.info().cache_bytes, 1];
        assert_eq!(sizes.map(|bytes| device.cold_copies(bytes)), [Some(1), Some(3), None]);
    }
}
