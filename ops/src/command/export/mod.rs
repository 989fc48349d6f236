//! `ops export`: kernels and a launcher for a project that doesn't use kdsl.

mod backward;
mod launcher;
mod planner;
mod sizes;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use kdsl::Target;
use kdsl_runtime::{Cache, Device, DeviceKind, Error, Export, support::export_paths};

use self::planner::Planner;
use super::{
    console, files,
    options::{self, Cases, DEFAULT_GPU, DeviceArgs, Language, Variant},
};

pub const EXAMPLES: &str = "\
Examples:
  ops export router m=1..32 k=7168 n=256 --out router       CUDA for sm_90; needs no GPU
  ops export router-topk --model config.json m=1..64 --arch sm_100 --name moe --out moe
  ops export skip-rmsnorm rows=1.. hidden=4096 --target c --out norm --check";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    cases: Cases,
    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The name of its files, symbols and PyTorch op [default: the operator's name]
    #[arg(long)]
    name: Option<String>,
    /// Overwrite existing files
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
    /// Use the tuning stored for this many CPU threads [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Make this scalar an argument of the launcher, in place of a fixed value
    #[arg(long = "scalar", value_name = "NAME")]
    scalars: Vec<String>,
    /// For a size with no upper end, such as rows=1.., the value to plan and look up tuning for [default: 64]
    #[arg(long, value_name = "NAME=N")]
    typical: Vec<String>,
    /// Leave out the operator's backward pass
    #[arg(long)]
    no_backward: bool,
    /// Build the export, and check every size through its C launcher
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    variant: Variant,
}

pub fn run(args: Args) -> anyhow::Result<bool> {
    let (jobs, checks, parameters) = args.cases()?;
    let arch = args.target.map(|language| language.target(args.arch)).transpose()?.or(args.arch);
    let open = |kind| DeviceArgs { kind, arch, threads: args.threads }.open();
    let device = match (args.device, arch) {
        (Some(device), _) => Some(open(device)?),
        (_, Some(Target::Cpu(_))) if args.check || args.threads.is_some() => {
            Some(open(DeviceKind::Cpu)?)
        }
        _ if !args.check => None,
        _ => Some(open(DeviceKind::Cuda(0)).context("--check takes a GPU, or `--target c`")?),
    };
    ensure!(
        !(args.check && device.as_ref().is_some_and(Device::is_sim)),
        "--check runs the export, which takes cuda or cpu"
    );
    let target = device.as_ref().map(Device::target).or(arch).unwrap_or(DEFAULT_GPU);
    if target.is_cuda() {
        options::nvrtc(target)?;
    }

    let planner = Planner {
        tuning: args.variant.tuning(target, device.as_ref())?,
        options: args.variant.options(target),
    };
    let operator = jobs[0].operator.signature();
    let name = args.name.as_deref().unwrap_or(operator.name);
    let (forward, tuned) = planner.launcher(jobs, checks, parameters)?;
    log::info!("Stored tuning serves {tuned} of {} sizes.", forward.jobs.len());
    let (pack, packed) = match forward.packing(planner.options)? {
        Some(packing) => {
            (Some(Export::of(&format!("{name}-pack"), packing.entry)?), packing.inputs)
        }
        None => (None, Vec::new()),
    };
    let mut export = Export::of(name, forward.entry(planner.options, &packed)?)?;
    let mut launchers = vec![forward];
    if let Some(backward) = operator.backward.filter(|_| !args.no_backward) {
        match planner.add_backward(&mut export, &launchers[0], backward()) {
            Ok(more) => launchers.extend(more),
            Err(error) => log::warn!(
                "the PyTorch op has no gradient: {}: {error:#}",
                backward().signature().name
            ),
        }
    }

    let pack_dir = args.out.join("pack");
    write(&args, target, pack.iter().map(|pack| (pack, &pack_dir)).chain([(&export, &args.out)]))?;
    let Some(device) = device.filter(|_| args.check) else { return Ok(true) };
    // SAFETY: this process has just written each folder, and loads it once.
    let build = |export, dir| unsafe { Export::build(export, dir, &device) };
    let (built, pack) =
        (build(&export, &args.out)?, pack.as_ref().map(|pack| build(pack, &pack_dir)).transpose()?);
    let mut all_passed = true;
    for (position, launcher) in launchers.iter().enumerate() {
        let packing = pack.as_ref().filter(|_| position == 0).map(|pack| (pack, &packed[..]));
        let (passed, count) =
            (launcher.check((&built, position), packing, &device.queue())?, launcher.checks.len());
        let which = match position {
            0 => "",
            _ if position + 1 == launchers.len() => "Backward: ",
            _ => "Forward for training: ",
        };
        console::print(format!("{which}{passed} of {count} sizes passed on {device}.\n"))?;
        all_passed &= passed == count;
    }
    Ok(all_passed)
}

fn write<'a>(
    args: &Args,
    target: Target,
    parts: impl Iterator<Item = (&'a Export, &'a PathBuf)> + Clone,
) -> anyhow::Result<()> {
    for (export, dir) in parts.clone().filter(|part| part.1.exists()) {
        let (inputs, outputs) =
            (args.cases.paths(), export_paths(export, dir, &Cache::from_env())?);
        outputs.iter().try_for_each(|output| files::check_output(output, inputs.clone()))?;
    }
    for (export, dir) in parts {
        let files = match export.write(dir, &Cache::from_env(), args.force) {
            Err(error @ Error::Exists(_)) => bail!("{error}; --force allows that"),
            written => written?.len(),
        };
        console::print(format!("Wrote {files} files for {target} to {}.\n", dir.display()))?;
    }
    Ok(())
}
