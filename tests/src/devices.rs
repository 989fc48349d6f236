//! The devices that tests run on.

use kdsl::{Isa, Target};
use kdsl_runtime::{Device, DeviceKind, DeviceOptions, Nvrtc, host_isa};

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
    [sim(90)].into_iter().chain(Device::cuda(0)).collect()
}

/// The processor, with its widest vectors.
pub fn cpu() -> Device {
    Device::cpu().unwrap()
}

/// The sets of instructions that the processor runs, the widest last.
pub fn isas() -> Vec<Isa> {
    let known = [Isa::Generic, Isa::Avx2, Isa::Avx512];
    known.into_iter().take_while(|&isa| isa != host_isa()).chain([host_isa()]).collect()
}

/// The processor, once for each of [`isas`].
pub fn cpus() -> Vec<Device> {
    let open = |isa| {
        let mut options = DeviceOptions::new(DeviceKind::Cpu);
        options.target = Some(Target::Cpu(isa));
        Device::open(&options).unwrap()
    };
    isas().into_iter().map(open).collect()
}
