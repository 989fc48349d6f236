//! `ops check`: compare with the f64 reference.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kdsl_runtime::DeviceKind;

use crate::command::{
    options::Cases,
    session::{self, Session, verify},
};

pub const EXAMPLES: &str = "\
Examples:
  ops check all
  ops check router m=1..8 k=1000 n=7 with=bias --device sim
  ops check my.bench.json --preset smoke --repeat 3 --json";

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    cases: Cases,
    #[command(flatten)]
    session: session::Args,
    /// Run each case this many times, and require bit-identical results
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
}

pub fn run(args: Args) -> anyhow::Result<bool> {
    let jobs = args.session.jobs(&args.cases, crate::harness::Selection::jobs)?;
    let session = Session::open(&args.session)?;
    let any_judged = AtomicBool::new(false);
    let document = session.run("checking", &jobs, |ready, trial, record| {
        let tensors = verify(trial, &*ready.ours.plan, record)?;
        let has_elements = ready.job.problem.outputs.values().any(|output| output.elements() > 0);
        any_judged.fetch_or(has_elements, Relaxed);
        trial.repeat(&*ready.ours.plan, &tensors, args.repeat)
    })?;
    let fell_back =
        args.session.device.kind == DeviceKind::Auto && !session.device.target().is_cuda();
    if fell_back && any_judged.into_inner() {
        log::info!("That checked the C. To check the CUDA too, with no GPU, add `--device sim`.");
    }
    Ok(document.passed())
}
