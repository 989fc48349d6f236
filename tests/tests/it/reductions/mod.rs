//! Skip-RMSNorm and the gated relative position bias.

mod library;
mod results;
mod source;
mod streaming;
mod traffic;

use kdsl::Target;
use kdsl_ops::harness::{Job, Selection, Settings};
use kdsl_runtime::{Device, DeviceKind, DeviceOptions, Launch, Nvrtc, Recording};

const NORM: &str = "skip-rmsnorm";
const GATED: &str = "gated-rel-pos-bias";
const SM_90: Target = Target::Cuda(90);

fn open(target: Target) -> Device {
    Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap();
    let kind = if target.is_cuda() { DeviceKind::Sim } else { DeviceKind::Cpu };
    let mut options = DeviceOptions::new(kind);
    options.target = Some(target);
    Device::open(&options).unwrap()
}

fn host() -> Target {
    Target::Cpu(kdsl_runtime::host_isa())
}

/// The points of a sweep, written as on the command line.
fn jobs(operator: &str, settings: &str) -> Vec<Job> {
    let settings = Settings::parse(settings.split(' ')).unwrap();
    Selection { targets: vec![operator.into()], settings, ..Selection::default() }.jobs().unwrap()
}

/// The one launch of a job, on phantoms.
fn launch(job: &Job, target: Target) -> Launch {
    let plan = job.operator.plan(&job.problem, target, &job.pinned).unwrap();
    let recording = Recording::of(target, |queue| job.rehearse(&*plan, queue)).unwrap();
    assert_eq!((recording.launches().count(), plan.workspace_bytes()), (1, 0));
    recording.launches().next().unwrap().clone()
}
