//! Timing plans that have passed their check, beside the floors.

use std::time::{Duration, Instant};

use itertools::Itertools;
use kdsl::{DType, Target};
use kdsl_runtime::{Contender, Floor, Queue, Timer, Verdict};

use super::{
    note_rival,
    shares::{ROUNDS, shares},
    steps,
};
use crate::{
    Result,
    command::{
        allocator,
        results::{self, ARITHMETIC, COPY, EMPTY, KDSL, Record},
    },
    harness::{Failure, Job, MetricKind, Plan, Tensors, Trial, Value},
};

/// A plan with its own workspace on each copy of the tensors.
struct TimedPlan<'a> {
    plan: &'a dyn Plan,
    copies: Vec<Tensors>,
    prepare_us: Option<f64>,
}

impl<'a> TimedPlan<'a> {
    fn new(queue: &Queue, plan: &'a dyn Plan, shared: &[Tensors]) -> Result<Self> {
        let copies: Vec<_> = shared.iter().map(|copy| copy.for_plan(queue, plan)).try_collect()?;
        let mut prepare_us = None;
        for copy in &copies {
            queue.synchronize()?;
            let start = Instant::now();
            let had_work = copy.prepare(queue, plan)?;
            prepare_us = had_work.then(|| start.elapsed().as_secs_f64() * 1e6);
        }
        Ok(Self { plan, copies, prepare_us })
    }

    fn launch(&self, queue: &Queue, copy: usize) -> Result<()> {
        self.plan.launch(queue, &self.copies[copy])
    }

    /// Checks it as it was timed: launched back to back, on workspaces that many runs have used.
    fn check_again(&self, trial: &Trial) -> Result<(), Failure> {
        let ends = [&self.copies[0], &self.copies[self.copies.len() - 1]];
        trial.check_replay(self.plan, &ends).map_err(|failure| failure.when("after timing"))
    }
}

/// Times these plans, of which kdsl's is the first. One that is wrong afterwards gets no time.
pub fn time(
    job: &Job,
    trial: &Trial,
    plans: &[(&'static str, &dyn Plan)],
    cold_copies: Option<usize>,
    budget: Duration,
    record: &mut Record,
) -> Result<(), Failure> {
    let (queue, copies) = (&trial.queue, cold_copies.unwrap_or(1));
    let duplicates = (1..copies).map(|_| trial.tensors.duplicate());
    let shared: Vec<_> =
        std::iter::once(Ok(trial.tensors.clone())).chain(duplicates).try_collect()?;
    let timed: Vec<_> =
        plans.iter().map(|plan| TimedPlan::new(queue, plan.1, &shared)).try_collect()?;
    let (floors, ours) = (floors(job, queue, copies)?, (plans[0].1, &timed[0].copies[0]));
    record.dependent = Some(queue.options().dependent);
    if job.is_rung() && plans.len() == 1 && steps::time(job, trial, ours, &floors, budget, record)?
    {
        record.add_rates();
        return Ok(());
    }

    let launches = timed.iter().map(|e| |queue: &Queue, copy| e.launch(queue, copy)).collect_vec();
    let floor_launches =
        floors.iter().map(|f| |queue: &Queue, copy| f.1.launch(queue, copy)).collect_vec();
    let contenders = launches.iter().map(|launch| launch as Contender);
    let contenders = contenders.chain(floor_launches.iter().map(|launch| launch as Contender));
    let timer =
        Timer::new(queue).copies(copies).budget(budget).rounds(job.operator.least_samples());
    let timings = timer.run(&contenders.collect_vec())?;

    // Every plan ran on these inputs. They are restored, so that checking each plan again shows
    // which one changed them.
    let ends = [&shared[0], &shared[copies - 1]];
    let inputs_kept = ends.map(|tensors| trial.restore_inputs(tensors));
    for ((&(name, plan), timed_plan), timing) in plans.iter().zip(&timed).zip(&timings) {
        match timed_plan.check_again(trial) {
            Ok(()) => {}
            Err(failure @ Failure::Error(_)) => return Err(failure),
            Err(failure) if name == KDSL => return Err(failure),
            Err(failure) => {
                let mut own = Record::default();
                own.fail(&failure);
                note_rival(record, name, Some(plan), own);
                continue;
            }
        }
        let prepare_us = timed_plan.prepare_us;
        record.timings.insert(name.into(), results::Timing { prepare_us, ..(*timing).into() });
        if let Some(rival) = record.rivals.get_mut(name) {
            rival.verdict = Some(match timings[0].versus(timing) {
                Verdict::Faster => results::Verdict::Faster,
                Verdict::Slower => results::Verdict::Slower,
                Verdict::Same => results::Verdict::WithinNoise,
            });
        }
    }
    if record.timings.len() == plans.len()
        && let Some(failure) = inputs_kept.into_iter().find_map(Result::err)
    {
        record.timings.clear();
        return Err(failure.when("while the contenders were timed"));
    }
    for ((name, _), &timing) in floors.iter().zip(&timings[plans.len()..]) {
        record.timings.insert((*name).into(), timing.into());
    }
    record.cache = Some(if cold_copies.is_some() { "cold" } else { "warm" }.into());
    record.allocations = allocator::count_during(|| timed[0].launch(queue, 0))?;
    record.launches = shares(job, queue, ours, budget, ROUNDS)?;
    record.add_rates();
    Ok(())
}

fn floors(job: &Job, queue: &Queue, copies: usize) -> Result<Vec<(&'static str, Floor)>> {
    let moved = job.operator.work(&job.problem)[0].1 as usize;
    let mut floors = vec![(COPY, Floor::copy(queue, moved / 2, copies)?)];
    if let Some((dtype, flops)) = arithmetic(job, queue.target()) {
        floors.push((ARITHMETIC, Floor::arithmetic(queue, dtype, flops)?));
    }
    floors.push((EMPTY, Floor::empty(queue)?));
    Ok(floors)
}

/// The operand type and the operation count of the `arithmetic` floor: the cheapest instructions
/// that can multiply the operator's first two inputs.
fn arithmetic(job: &Job, target: Target) -> Option<(DType, f64)> {
    let work = job.operator.work(&job.problem);
    let &(_, flops) = work.iter().find(|work| work.0 == MetricKind::Gflops)?;
    let may_round = job.problem.params.get("exact") == Some(&Value::Flag(false));
    Some(match job.problem.inputs.values().map(|input| input.dtype).next_tuple()? {
        // With quantised weights, activations are rounded to int8.
        (_, DType::U8) if may_round => (DType::I8, flops),
        // A model's first input is token ids, and its products use `dtype`.
        (DType::I32, _) if job.is_rung() => (job.problem.dtype("dtype"), flops),
        (a, b) if a == b && (a.is_float() || a == DType::I8) => (a, flops),
        // An f32 is exactly the sum of three bf16s.
        (DType::BF16, DType::F32) | (DType::F32, DType::BF16) if target.is_cuda() => {
            (DType::BF16, 3.0 * flops)
        }
        _ => (DType::F32, flops),
    })
}
