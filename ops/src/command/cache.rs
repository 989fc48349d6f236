//! `ops cache`: the compiled kernels on disk.

use anyhow::Context;
use bytesize::ByteSize;
use kdsl::Target;
use kdsl_runtime::{Cache, Device, DeviceKind, DeviceOptions, Recording, Usage};
use rayon::prelude::*;

use crate::command::{
    console, interrupt,
    options::{self, Cases, Variant},
    pins,
};

pub const EXAMPLES: &str = "\
Examples:
  ops cache
  KDSL_CACHE_DIR=ship ops cache warm router k=7168 n=256 --arch sm_90    needs no GPU
  ops cache clear";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The same as `ops cache clear`
    #[arg(long)]
    clear: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say where the cache is and what it holds (the default)
    Show,
    /// Remove every compiled kernel; stored tuning stays
    Clear,
    /// Compile these cases' kernels, so that the folder can be shipped
    Warm {
        #[command(flatten)]
        cases: Cases,
        /// What to compile for, whether or not it is here [default: the best device's]
        #[arg(long)]
        arch: Option<Target>,
        #[command(flatten)]
        variant: Variant,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let cache = Cache::from_env();
    match args.action.unwrap_or(if args.clear { Action::Clear } else { Action::Show }) {
        Action::Show => {}
        Action::Clear => log::info!("Removed {}.", amount(cache.clear()?)),
        Action::Warm { cases, arch, variant } => warm(&cache, &cases, arch, &variant)?,
    }
    console::print(summary(&cache) + "\n")
}

fn warm(
    cache: &Cache,
    cases: &Cases,
    arch: Option<Target>,
    variant: &Variant,
) -> anyhow::Result<()> {
    let (jobs, best) = (cases.jobs()?, Device::auto()?);
    let target = arch.unwrap_or(best.target());
    // The simulator's PTX goes in too, so that the folder can be tried with no GPU.
    let mut sim = DeviceOptions::new(DeviceKind::Sim);
    (sim.target, sim.cache) = (Some(target), Some(cache.clone()));
    let sim = target.is_cuda().then(|| options::nvrtc(target).and_then(|_| Device::open(&sim)));
    let sim = sim.transpose()?;
    let tuning = variant.tuning(target, Some(&best).filter(|best| best.target() == target))?;
    interrupt::catch()?;
    let bar = console::progress("compiling", jobs.len());
    let recordings = jobs.par_iter().with_max_len(1).map(|job| {
        interrupt::check()?;
        let compile = || {
            let plan = pins::choose(&tuning, job, target)?.plan;
            let recording = Recording::of(variant.options(target), |q| job.rehearse(&*plan, q))?;
            cache.warm([&recording])?;
            sim.iter().try_for_each(|sim| sim.warm_up([&recording])).map(|()| recording)
        };
        compile().with_context(|| job.name.clone()).inspect(|_| bar.inc(1))
    });
    // Once more for all cases together, in case a later kernel has evicted an earlier one.
    cache.warm(&recordings.collect::<anyhow::Result<Vec<_>>>()?)?;
    log::info!("The cache serves these {} cases on {target}.", jobs.len());
    Ok(())
}

/// The folder, its contents and its limit.
pub fn summary(cache: &Cache) -> String {
    match cache.dir() {
        Some(dir) => {
            let (usage, limit) = (amount(cache.usage()), ByteSize(cache.limit()));
            format!("{}: {usage}, of at most {limit}", dir.display())
        }
        None => "none: this user has no cache folder, so set KDSL_CACHE_DIR".into(),
    }
}

fn amount(usage: Usage) -> String {
    format!("{} kernels in {}", usage.entries, ByteSize(usage.bytes))
}
