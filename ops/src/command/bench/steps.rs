//! Times a ladder's rung by the host's clock, where it can't be captured as a graph or is too slow
//! to run many times.

use std::time::{Duration, Instant};

use kdsl_runtime::{Floor, Queue, Timer};

use super::shares::{ROUNDS, shares};
use crate::{
    Result,
    command::{
        allocator,
        results::{KDSL, Record, Timing},
    },
    harness::{Failure, Job, Plan, Tensors, Trial},
};

/// A run of this many microseconds is slow, and gets only a few samples.
const SLOW_US: f64 = 500_000.0;
const SLOW_SAMPLES: usize = 3;
/// A sample of a quick run repeats it for about this long.
const SAMPLE_US: f64 = 200.0;
const MAX_SAMPLES: usize = 301;

/// The mean time of `runs` runs, in microseconds.
fn mean_us(queue: &Queue, runs: usize, run: impl Fn() -> Result<()>) -> Result<f64> {
    queue.synchronize()?;
    let start = Instant::now();
    (0..runs).try_for_each(|_| run())?;
    queue.synchronize()?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / runs as f64)
}

/// Times the plan and checks it again. Gives `false`, with nothing recorded, for a quick plan that
/// the usual timer can take.
pub fn time(
    job: &Job,
    trial: &Trial,
    (plan, tensors): (&dyn Plan, &Tensors),
    floors: &[(&'static str, Floor)],
    budget: Duration,
    record: &mut Record,
) -> Result<bool, Failure> {
    let (queue, mut allocations) = (&trial.queue, None);
    let mut sample = |runs| -> Result<f64> {
        let mut time = 0.0;
        trial.reset(tensors)?;
        allocations = allocator::count_during(|| {
            mean_us(queue, runs, || plan.launch(queue, tensors)).map(|us| time = us)
        })?;
        Ok(time)
    };
    let first = sample(1)?;
    let (is_slow, runs) = (first >= SLOW_US, (SAMPLE_US / first).clamp(1.0, 1000.0) as usize);
    if !is_slow && !plan.is_eager() {
        return Ok(false);
    }
    let wanted = (budget.as_secs_f64() * 1e6 / (first * runs as f64)) as usize;
    let least = if is_slow { SLOW_SAMPLES } else { job.operator.least_samples() };
    let mut samples = Vec::from_iter(is_slow.then_some(first));
    while samples.len() < wanted.min(MAX_SAMPLES).max(least) {
        samples.push(sample(runs)?);
    }
    if runs > 1 {
        sample(1)?;
    }
    trial.judge(tensors).map_err(|failure| failure.when("after timing"))?;
    record.timings.insert(KDSL.into(), Timing::of(samples));
    for (name, floor) in floors {
        let graph = queue.capture(|queue| floor.launch(queue, 0))?;
        let timing = match mean_us(queue, 1, || graph.launch(queue))? {
            once @ SLOW_US.. => Timing::of(vec![once]),
            _ => Timer::new(queue)
                .budget(budget)
                .run(&[&|queue, copy| floor.launch(queue, copy)])?[0]
                .into(),
        };
        record.timings.insert((*name).into(), timing);
    }
    (record.cache, record.allocations) = (Some("warm".into()), allocations);
    record.launches =
        shares(job, queue, (plan, tensors), budget, if is_slow { 1 } else { ROUNDS })?;
    Ok(true)
}
