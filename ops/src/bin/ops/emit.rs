//! `ops emit`: the source that a launch would compile.

use anyhow::ensure;
use itertools::Itertools;
use kdsl::Target;
use kdsl_ops::harness::{Choice, Job, Plan};
use kdsl_runtime::{Cache, Device, DeviceKind, DeviceOptions, Queue, Recording, host_isa};

use crate::{
    console,
    options::{self, DEFAULT_GPU, OneCase, Variant},
    session,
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Language {
    Cuda,
    Ptx,
    C,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let is_c = args.target.map(|language| language == Language::C);
    let target =
        args.arch.unwrap_or(if is_c == Some(true) { Target::Cpu(host_isa()) } else { DEFAULT_GPU });
    ensure!(
        is_c != Some(target.is_cuda()),
        "--arch {target} goes with --target {}",
        if target.is_cuda() { "cuda or ptx" } else { "c" }
    );
    let job = args.case.job()?;
    let (_, recording) = record(&job, target, &args.variant, Job::rehearse)?;
    let launches = recording.launches().unique_by(|launch| launch.source());
    let sources: Vec<_> = if args.target == Some(Language::Ptx) {
        options::nvrtc()?;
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
    run: impl FnOnce(&Job, &dyn Plan, &Queue) -> kdsl_ops::Result<()>,
) -> anyhow::Result<(Choice, Recording)> {
    // A processor's winners depend on its name and threads, and a GPU's serve its architecture.
    let mut processor = DeviceOptions::new(DeviceKind::Cpu);
    processor.target = Some(target);
    let tuning = variant.tuning(target, Device::open(&processor).ok().as_ref())?;
    let choice = session::choose(&tuning, job, target)?;
    let recording = Recording::of(variant.options(target), |queue| run(job, &*choice.plan, queue))?;
    let launches = recording.launches().count();
    ensure!(launches > 0, "{} has empty outputs, and launches nothing", job.name);
    Ok((choice, recording))
}
