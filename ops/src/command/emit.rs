//! `ops emit`: the source that a launch would compile.

use anyhow::ensure;
use itertools::Itertools;
use kdsl::Target;
use kdsl_runtime::{Cache, Queue, Recording};

use crate::{
    command::{
        console,
        options::{self, DEFAULT_GPU, Language, OneCase, Variant},
        pins,
    },
    harness::{Chosen, Job, Plan},
};

pub const EXAMPLES: &str = "\
Examples:
  ops emit router m=4 k=6144 n=128 block=256
  ops emit skip-rmsnorm rows=64 hidden=2304 --target c --arch avx2
  ops emit router-topk --model config.json m=8 --target ptx --arch sm_80";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    case: OneCase,
    /// The language [default: cuda, or c for a processor's --arch]
    #[arg(long)]
    target: Option<Language>,
    /// What to compile for [default: sm_90, or for c the host's]
    #[arg(long)]
    arch: Option<Target>,
    #[command(flatten)]
    variant: Variant,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let target = match args.target {
        Some(language) => language.target(args.arch)?,
        None => args.arch.unwrap_or(DEFAULT_GPU),
    };
    let job = args.case.job()?;
    let (_, recording) = record(&job, target, &args.variant, Job::rehearse)?;
    let launches = recording.launches().unique_by(|launch| launch.source());
    let sources: Vec<_> = if args.target == Some(Language::Ptx) {
        options::nvrtc(target)?;
        launches.map(|launch| Cache::from_env().ptx(launch, target)).try_collect()?
    } else {
        launches.map(|launch| launch.source().to_owned()).collect()
    };
    console::print(sources.join("\n"))
}

/// The plan that a device of this architecture would run, whether or not one is here, and the
/// launches that `run` makes of it.
pub fn record(
    job: &Job,
    target: Target,
    variant: &Variant,
    run: impl FnOnce(&Job, &dyn Plan, &Queue) -> crate::Result<()>,
) -> anyhow::Result<(Chosen, Recording)> {
    let choice = pins::choose(&variant.tuning(target, None)?, job, target)?;
    let recording = Recording::of(variant.options(target), |queue| run(job, &*choice.plan, queue))?;
    let launches = recording.launches().count();
    ensure!(launches > 0, "{} has empty outputs, and launches nothing", job.name);
    Ok((choice, recording))
}
