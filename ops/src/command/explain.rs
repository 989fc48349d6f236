//! `ops explain`: a plan's registers, occupancy, traffic and roofline, with no GPU.

use anyhow::ensure;
use itertools::Itertools;
use kdsl::Target;
use kdsl_runtime::{Card, Device, Explanation, Tensor, explain};
use serde_json::json;

use crate::{
    Error,
    command::{
        console, emit,
        options::{self, DEFAULT_GPU, OneCase, Variant},
        results::{self, Document, Record},
    },
    harness::{Inputs, MetricKind, Tensors},
};

pub const EXAMPLES: &str = "\
Examples:
  ops explain router m=32 k=6144 n=256
  ops explain linear m=512 k=768 n=3072 dtype=f16 --card a100 --json";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    case: OneCase,
    /// The GPU architecture [default: the card's, else sm_90]
    #[arg(long)]
    arch: Option<Target>,
    /// The card for the roofline, such as h100 or rtx4090 [default: the architecture's usual one]
    #[arg(long)]
    card: Option<Card>,
    #[command(flatten)]
    variant: Variant,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<bool> {
    let target = args.arch.or(args.card.map(|card| card.target)).unwrap_or(DEFAULT_GPU);
    ensure!(target.is_cuda(), "explain is for GPUs; for {target}, read `ops emit --target c`");
    let job = args.case.job()?;
    // One-off preparation is no part of a call's cost.
    let (choice, recording) = emit::record(&job, target, &args.variant, |job, plan, queue| {
        // Index tensors decide which addresses are touched, so they get values. The rest stay zeros.
        let indices =
            Inputs::new(0).generate_where(job, |of| !of.dtype.is_float() && of.dtype.size() > 1)?;
        let given = |name: &str, phantom: &Tensor| {
            indices.get(name).map_or(Ok(phantom.clone()), |of| of.upload(&Device::cpu()?))
        };
        plan.launch(queue, &Tensors::phantoms(&job.problem, plan)?.replaced(given)?)
    })?;

    options::nvrtc(target)?;
    let device = Device::sim(target)?;
    let flops = job.metrics.iter().find(|work| work.kind == MetricKind::Gflops).map(|w| w.amount);
    let card = args.card.unwrap_or(Card::for_target(target));
    let explained = explain(&recording, device.cache(), &card, flops);
    if !args.json {
        let tuned = if choice.is_tuned { " (tuned)" } else { "" };
        let (config, explanation) = (choice.plan.tunables(), explained?);
        console::print(format!(
            "{} on {target}\nconfig: {config}{tuned}\n\n{}\n",
            job.name,
            explanation.to_string().trim_end()
        ))?;
        return Ok(true);
    }
    let mut record = Record::of(&job);
    record.chose(&choice.plan.tunables(), choice.is_tuned);
    match explained {
        Ok(explanation) => describe(&explanation, &mut record),
        Err(error @ Error::Faults(_)) => record.fail(&error.into()),
        Err(error) => return Err(error.into()),
    }
    let document = Document::on(&device, vec![record]);
    console::print_json(&document)?;
    Ok(document.passed())
}

fn describe(explanation: &Explanation, record: &mut Record) {
    let launches = explanation.launches.iter().map(|launch| {
        json!({
            "kernel": launch.entry,
            "blocks": launch.grid.block_count(),
            "threads": launch.grid.thread_count(),
            "blocks_simulated": launch.blocks_run,
            "resources": launch.resources,
            "occupancy": launch.occupancy,
            "waves": launch.waves,
            "missed_tensor_cores": launch.missed_tensor_cores,
            "counters": results::counters(1, &launch.counters),
        })
    });
    record.counters =
        Some(results::counters(explanation.launches.len() as u64, &explanation.counters));
    record.resources = Some(json!(explanation.resources));
    let details = json!({
        "sampled": explanation.is_sampled(),
        "launches": launches.collect_vec(),
        "least_load_bytes": explanation.least_load_bytes,
        "least_store_bytes": explanation.least_store_bytes,
        "card": explanation.card.name,
        "calculated_roofline": explanation.roofline,
        "limit": explanation.limit,
    });
    record.extra.insert("explanation".into(), details);
}
