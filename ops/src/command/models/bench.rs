//! `ops bench serve`: times a whole model's prefill and decode steps.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use itertools::Itertools;
use kdsl_runtime::{Contender, Device, Floor, Graph, Queue, Timer};
use serde_json::json;

use super::{
    TunedCases,
    cases::{self, Case, GREEDY},
};
use crate::{
    command::{
        allocator, catalogue, console, interrupt,
        options::Cases,
        report,
        results::{
            self, Document, KDSL, LaunchTime, MetricRecord, READ, Record, RivalRecord, Timing,
        },
        session::{self, verify},
    },
    harness::{Inputs, MetricKind, Trial, unknown},
    serve::{Engine, Room, Swap},
};

/// The fewest times that a prefill and a run of steps are timed.
const ROUNDS: usize = 3;
/// The decode steps of one timed sample. Contenders alternate from sample to sample.
const STEPS: usize = 8;
/// Steps that differ by less than this share are within the noise, however steady each is.
const LEAST_DIFFERENCE: f64 = 0.02;

fn swap(text: &str) -> anyhow::Result<Swap> {
    let (name, rival) = text
        .split_once('=')
        .with_context(|| format!("--swap is `{text}`, but should be as in router=handwritten"))?;
    // A model routes in one operator, logits and all.
    let operator = catalogue().operator(if name == "router" { "router-topk" } else { name })?;
    let (rivals, operator) = (operator.rivals(), operator.signature().name);
    let found = rivals.iter().copied().find(|known| known.name() == rival);
    let rival = found.ok_or_else(|| {
        unknown(&format!("{operator} rival"), rival, rivals.iter().map(|known| known.name()))
    })?;
    Ok(Swap { operator, rival })
}

/// Refuses to swap an operator that the model doesn't run, before its weights are read.
fn check_swaps(engine: &mut Engine, swaps: &[Swap]) -> anyhow::Result<()> {
    if !swaps.is_empty() {
        engine.rehearse(GREEDY)?;
    }
    let operators = || engine.plans.jobs().map(|job| job.operator.signature().name).unique();
    for Swap { operator, .. } in swaps {
        ensure!(
            operators().contains(operator),
            "the model has no {operator} to swap; its operators are {}",
            operators().join(", ")
        );
    }
    Ok(())
}

/// Times each case, and prints the results.
pub fn run(
    given: &Cases,
    session: &session::Args,
    swaps: &[String],
    budget: Duration,
) -> anyhow::Result<Document> {
    let ((model, cases), device) = (cases::parse(given)?, session.device.open()?);
    let swaps: Vec<_> = swaps.iter().map(|text| swap(text)).try_collect()?;
    ensure!(
        swaps.iter().map(|swap| swap.rival.name()).all_unique(),
        "two --swap name the same rival; time them in two runs"
    );
    let tuning = session.variant.tuning_on(&device)?.into();
    for case in &cases {
        super::without_weights(&case.open(model)?, &device, case.room, &tuning)
            .and_then(|mut engine| check_swaps(&mut engine, &swaps))
            .with_context(|| case.name.clone())?;
    }
    interrupt::catch()?;
    let mut records = Vec::new();
    for case in cases.iter().take_while(|_| !interrupt::is_requested()) {
        let mut engine =
            super::load(&case.open(model)?, &device, case.room, &tuning, Some(GREEDY))?;
        let mut record = measure(&mut engine, case, &swaps, budget, session.seed)?;
        let tuned = TunedCases::of(&engine);
        log::info!("{}: {tuned}", case.name);
        tuned.add_to(&mut record);
        records.push(record);
    }
    let document = Document::on(&device, records).with_fingerprint(tuning.store());
    if session.json {
        console::print_json(&document)
    } else {
        console::print(report::text(&document))
    }?;
    Ok(document)
}

/// The step with a rival in it, which has passed its operator's check.
fn swapped(engine: &mut Engine, swap: Swap) -> anyhow::Result<(Graph, RivalRecord)> {
    let (graph, name, mut own) =
        (engine.step(GREEDY, Some(swap))?, swap.rival.name(), RivalRecord::default());
    ensure!(
        engine.plans.swapped(swap).next().is_some(),
        "`{name}` serves no {} of this model on this device",
        swap.operator
    );
    for (job, plan) in engine.plans.swapped(swap) {
        let (inputs, mut record) = (Inputs::new(0).generate(job)?, Record::default());
        let trial = Trial::new(engine.queue(), job.operator, &job.problem, &inputs)?;
        verify(&trial, plan, &mut record)
            .map_err(|failure| anyhow::anyhow!("`{name}` fails {}: {failure}", job.name))?;
        (own.params, own.error_over_bound) =
            (results::tunables(&plan.tunables()), record.error_over_bound);
    }
    Ok((graph, own))
}

fn measure(
    engine: &mut Engine,
    case: &Case,
    swaps: &[Swap],
    budget: Duration,
    seed: u64,
) -> anyhow::Result<Record> {
    let (&Case { room: Room { batch, .. }, prompt, tokens, .. }, queue) =
        (case, engine.queue().clone());
    let (device, config) =
        (queue.device().expect("an engine has a device"), &engine.weights.config);
    let mut record = Record {
        case: case.name.clone(),
        op: "serve".into(),
        dependent: Some(queue.options().dependent),
        ..Record::default()
    };
    let params = json!({ "family": config.family, "batch": batch, "prompt": prompt, "tokens": tokens,
                         "layers": config.layers.len(), "dtype": engine.logits().dtype().name() });
    record.params = params.as_object().cloned().unwrap_or_default();
    // Tokens from all over the vocabulary, so that they reach every expert.
    let token = |at: usize| {
        ((at as u64 + 1).wrapping_add(seed << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32)
            as usize
            % config.vocab
    };
    let prompts = (0..batch)
        .map(|b| (0..prompt).map(|at| token(b * prompt + at) as i32).collect_vec())
        .collect_vec();

    let mut steps = vec![(KDSL, engine.step(GREEDY, None)?)];
    for &swap in swaps {
        let (graph, own) = swapped(engine, swap)?;
        steps.push((swap.rival.name(), graph));
        record.rivals.insert(swap.rival.name().into(), own);
    }
    engine.begin(&prompts)?;
    device.take_counters();
    record.allocations = allocator::count_during(|| steps[0].1.launch(&queue))?;
    record.counters = results::take_counters(device);
    ensure!(
        engine.logits().to_f64()?.iter().all(|logit| logit.is_finite()),
        "{}: the logits are not finite",
        case.name
    );
    let bytes = engine.bytes_a_step(prompt + tokens / 2);
    for (name, kind, amount) in [
        ("decode", MetricKind::Tokens, batch as f64),
        ("prefill", MetricKind::Tokens, (batch * prompt) as f64),
        ("bandwidth", MetricKind::Bandwidth, bytes),
    ] {
        record.metrics.insert(name.into(), MetricRecord::new(kind, amount));
    }
    if device.is_sim() {
        record.allocations = None;
        return Ok(record);
    }

    let floor = Floor::read(&queue, bytes as usize, 1)?;
    let (prefill, samples) = time(engine, &prompts, tokens, &steps, &floor, budget)?;
    let names = steps.iter().map(|step| step.0).chain([READ]);
    record
        .timings
        .extend(names.zip(samples).map(|(name, samples)| (name.into(), Timing::of(samples))));
    for (name, rival) in &mut record.rivals {
        rival.verdict = record.timings[KDSL].against(&record.timings[name], LEAST_DIFFERENCE);
    }
    record.add_rates();
    record.metrics["prefill"].per_second =
        Timing::of(prefill).median().map(|micros| (batch * prompt) as f64 / micros * 1e6);
    engine.rewind(&prompts)?;
    record.launches = shares(engine, device, budget)?;
    record.summarise();
    Ok(record)
}

/// Samples in microseconds: those of the time to the first token, and those of each contender's step
/// followed by the floor's.
fn time(
    engine: &mut Engine,
    prompts: &[Vec<i32>],
    tokens: usize,
    steps: &[(&str, Graph)],
    floor: &Floor,
    budget: Duration,
) -> anyhow::Result<(Vec<f64>, Vec<Vec<f64>>)> {
    let (queue, start, bar) =
        (engine.queue().clone(), Instant::now(), console::progress("timing", ROUNDS));
    let timed = |count: usize, work: &mut dyn FnMut() -> crate::Result<()>| {
        let start = Instant::now();
        (0..count).try_for_each(|_| work()).and_then(|()| queue.synchronize())?;
        anyhow::Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
    };
    let (mut prefill, mut samples) = (Vec::new(), vec![Vec::new(); steps.len() + 1]);
    while prefill.len() < ROUNDS || start.elapsed() < budget {
        prefill.push(timed(1, &mut || {
            engine.begin(prompts).and_then(|()| steps[0].1.launch(&queue))
        })?);
        // The contenders alternate along the sequence. Each turn starts with another, so that each
        // is timed at every position.
        for turn in 0..steps.len() {
            engine.rewind(prompts)?;
            for (at, first) in (0..tokens).step_by(STEPS).enumerate() {
                let own = (at + turn) % steps.len();
                samples[own]
                    .push(timed(STEPS.min(tokens - first), &mut || steps[own].1.launch(&queue))?);
                samples[steps.len()].push(timed(1, &mut || floor.launch(&queue, 0))?);
            }
        }
        bar.inc(1);
    }
    Ok((prefill, samples))
}

/// Each operator's launches of a step, timed by themselves.
fn shares(
    engine: &mut Engine,
    device: &Device,
    budget: Duration,
) -> anyhow::Result<Vec<LaunchTime>> {
    let parts = engine.step_by_operator(GREEDY)?;
    let launches =
        parts.iter().map(|(_, graph, _)| |queue: &Queue, _| graph.launch(queue)).collect_vec();
    // Sampling advances the sequences, so it is timed last.
    let (drawing, others) = launches.split_last().expect("a step has operators");
    let timer = Timer::new(&device.queue()).budget(budget);
    let mut timings = timer.run(&others.iter().map(|launch| launch as Contender).collect_vec())?;
    timings.extend(timer.run(&[drawing])?);
    let share =
        |((name, _, count), timing): (&(&str, Graph, usize), kdsl_runtime::Timing)| LaunchTime {
            kernel: (*name).into(),
            writes: String::new(),
            count: Some(*count),
            median_us: timing.median_us,
        };
    Ok(parts.iter().zip(timings).map(share).collect())
}
