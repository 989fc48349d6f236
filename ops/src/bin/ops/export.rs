//! `ops export`: kernels and a launcher for a project that doesn't use kdsl.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use kdsl::Target;
use kdsl_ops::harness::{self, Inputs, Job, Layouts, Tensors, Trial, Value};
use kdsl_runtime::{Cache, Device, DeviceKind, Error, Export, Exported, Recording, Tensor};
use rayon::prelude::*;

use crate::{
    console,
    options::{self, Cases, DEFAULT_GPU, Language, Place, Variant},
    session,
};

pub const EXAMPLES: &str = "\
Examples:
  ops export router m=1..32 k=7168 n=256 --out router       CUDA for sm_90; needs no GPU
  ops export router-topk --model config.json m=1..64 --arch sm_100 --out routing
  ops export skip-rmsnorm rows=1..512 hidden=4096 --device cpu --out norm --check";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    cases: Cases,
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Overwrite files that are there
    #[arg(long)]
    force: bool,
    /// Export for this device, with its tuning: cuda, cuda:N or cpu
    #[arg(long)]
    device: Option<DeviceKind>,
    /// The language; CUDA comes with its PTX [default: the device's, or cuda]
    #[arg(long, conflicts_with = "device")]
    target: Option<Language>,
    /// What to compile for [default: the device's, or sm_90]
    #[arg(long)]
    arch: Option<Target>,
    /// Build the export with make, and check every size through its C launcher
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    variant: Variant,
}

pub fn run(args: Args) -> anyhow::Result<bool> {
    let jobs = args.cases.jobs()?;
    let size_name = varying_size(&jobs)?;
    let size = |job: &Job| size_name.map_or(0, |name| job.problem.size(name));
    let arch = args.target.map(|language| language.target(args.arch)).transpose()?.or(args.arch);
    let device = match args.device.or(args.check.then_some(DeviceKind::Auto)) {
        Some(device) => Some(Place { device, arch, threads: None }.open()?),
        None => None,
    };
    ensure!(
        !(args.check && device.as_ref().is_some_and(Device::is_sim)),
        "--check runs the export, which takes cuda or cpu"
    );
    let target = device.as_ref().map(Device::target).or(arch).unwrap_or(DEFAULT_GPU);
    if target.is_cuda() {
        options::nvrtc()?;
    }

    let (tuning, options) =
        (args.variant.tuning(target, device.as_ref())?, args.variant.options(target));
    let record = |job: &Job| {
        let plan = session::choose(&tuning, job, target)?.plan;
        let tensors = Tensors::phantoms(&job.problem, &*plan)?;
        let recording = Recording::of(options, |queue| {
            plan.prepare(queue, &tensors)?;
            plan.launch(queue, &tensors)
        });
        recording.map(|recording| (tensors, recording))
    };
    let recorded: Vec<_> = jobs.par_iter().map(record).collect();
    let mut export = Export::new(jobs[0].operator.signature().name, size_name)?;
    for (job, recorded) in jobs.iter().zip(recorded) {
        let (tensors, recording) = recorded.with_context(|| job.name.clone())?;
        let [inputs, outputs] =
            [&job.problem.inputs, &job.problem.outputs].map(|l| named(l, &tensors));
        export.add(size(job), &inputs, &outputs, Some(&tensors.workspace), recording)?;
    }
    let written = match export.write(&args.out, &Cache::from_env(), args.force) {
        Err(error @ Error::Exists(_)) => bail!("{error}; --force allows that"),
        written => written?,
    };
    console::print(format!(
        "Wrote {} files for {target} to {}.\n",
        written.len(),
        args.out.display()
    ))?;

    match device {
        Some(device) if args.check => {
            // SAFETY: this process has just written the folder, and loads it once.
            let built = unsafe { export.build(&args.out, &device) }?;
            check(&built, &device, &jobs, size)
        }
        _ => Ok(true),
    }
}

/// Holds the C launcher to the reference at every size.
fn check(
    built: &Exported,
    device: &Device,
    jobs: &[Job],
    size: impl Fn(&Job) -> usize,
) -> anyhow::Result<bool> {
    let queue = device.queue();
    let (generator, mut failures) = (Inputs::new(0), 0);
    for job in jobs {
        let inputs = generator.generate(job)?;
        let trial = Trial::new(&queue, job.operator, &job.problem, &inputs)?;
        let tensors: Vec<_> = job.problem.layouts().map(|(name, _)| &trial.tensors[name]).collect();
        // SAFETY: each tensor is an allocation of this trial's own.
        unsafe { built.launch(&queue, size(job), &tensors) }?;
        match trial.judge(&trial.tensors) {
            Ok(_) => {}
            Err(harness::Failure::Wrong { message, .. }) => {
                log::error!("{}: {message}", job.name);
                failures += 1;
            }
            Err(harness::Failure::Error(error)) => return Err(error.into()),
        }
    }
    console::print(format!(
        "{} of {} sizes passed on {device}.\n",
        jobs.len() - failures,
        jobs.len()
    ))?;
    Ok(failures == 0)
}

fn named<'a>(layouts: &Layouts, tensors: &'a Tensors) -> Vec<(&'static str, &'a Tensor)> {
    layouts.keys().map(|&name| (name, &tensors[name])).collect()
}

/// The one size in which the cases differ, which the launcher will take.
fn varying_size(jobs: &[Job]) -> anyhow::Result<Option<&'static str>> {
    let names = jobs.iter().map(|job| job.operator.signature().name);
    ensure!(names.dedup().count() == 1, "export one operator at a time");
    let differs = |name: &str| !jobs.iter().map(|job| job.problem.params[name]).all_equal();
    let varying: Vec<_> = jobs[0].problem.params.iter().filter(|(name, _)| differs(name)).collect();
    match varying[..] {
        [] => Ok(None),
        [(&name, Value::Size(_))] => Ok(Some(name)),
        _ => bail!(
            "these cases differ in {}; an export has a range of one size, so give the rest one value",
            varying.iter().map(|pair| pair.0).join(", ")
        ),
    }
}
