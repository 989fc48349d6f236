//! The devices that tests run on.

use std::{io::Write, sync::Once};

use kdsl::{Isa, Target};
use kdsl_runtime::{Device, DeviceKind, DeviceOptions, Nvrtc, host_isa};

/// Says that a test, or a part of several, can't run on this machine.
pub fn skipped(what: &str, why: &str) {
    // The test runner hides what a passing test prints with `eprintln`, but not this.
    std::io::stderr().write_all(format!("SKIPPED {what}: {why}\n").as_bytes()).unwrap();
}

/// NVRTC, which is installed if the machine lacks it.
pub fn nvrtc() -> &'static Nvrtc {
    Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap()
}

/// The simulator of this architecture.
pub fn sim(sm: u32) -> Device {
    nvrtc();
    Device::sim(Target::Cuda(sm)).unwrap()
}

/// The simulator of `sm_90`, and a GPU where there is one.
pub fn gpus() -> Vec<Device> {
    static NOTICE: Once = Once::new();
    let gpu = Device::cuda(0).inspect_err(|_| {
        NOTICE
            .call_once(|| skipped("every run on a GPU", "there is none, so only `sim` runs CUDA"));
    });
    [sim(90)].into_iter().chain(gpu).collect()
}

/// The CPU, with its widest vectors.
pub fn cpu() -> Device {
    Device::cpu().unwrap()
}

/// The CPU, and then [`gpus`].
pub fn devices() -> Vec<Device> {
    [vec![cpu()], gpus()].concat()
}

/// The instruction sets that the CPU runs, the widest last.
pub fn isas() -> Vec<Isa> {
    static NOTICE: Once = Once::new();
    let known = [Isa::Generic, Isa::Avx2, Isa::Avx512];
    NOTICE.call_once(|| {
        for isa in known.into_iter().skip_while(|&isa| isa != host_isa()).skip(1) {
            skipped(&format!("every run of {}", Target::Cpu(isa)), "the processor lacks it");
        }
    });
    known.into_iter().take_while(|&isa| isa != host_isa()).chain([host_isa()]).collect()
}

/// The CPU, once for each of [`isas`].
pub fn cpus() -> Vec<Device> {
    let open = |isa| {
        let mut options = DeviceOptions::new(DeviceKind::Cpu);
        options.target = Some(Target::Cpu(isa));
        Device::open(&options).unwrap()
    };
    isas().into_iter().map(open).collect()
}
