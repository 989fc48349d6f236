//! The language and its compiler, through their public API.

mod accuracy;
mod atomics;
mod bounds;
mod conditions;
mod errors;
mod examples;
mod faults;
mod fuzz;
mod gathers;
mod library;
mod loops;
mod products;
mod regressions;
mod scale;
mod speed;
mod text;
mod types;

use std::sync::LazyLock;

use kdsl::{Call, Isa, Kernel, Target};
use kdsl_runtime::{Cache, Device, DeviceKind, DeviceOptions, Recording, Tensor};
use kdsl_tests::{covering, isas, nvrtc, sampled};

/// The simulator, then the processor with each set of instructions that it can run.
fn devices() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
        nvrtc();
        let processors = isas().into_iter().map(|isa| (DeviceKind::Cpu, Target::Cpu(isa)));
        [(DeviceKind::Sim, Target::Cuda(90))].into_iter().chain(processors).map(open).collect()
    });
    &DEVICES
}

/// The simulator of a GPU that has no clusters and no 8-bit floats.
fn older_sim() -> &'static Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| {
        nvrtc();
        open((DeviceKind::Sim, Target::Cuda(80)))
    });
    &DEVICE
}

fn every_device() -> impl Iterator<Item = &'static Device> {
    devices().iter().chain([older_sim()])
}

fn sim() -> &'static Device {
    &devices()[0]
}

/// Each case on the simulator, which is the first of `devices`, and on the others in rotation.
fn on_sim_and_another<T: Clone>(
    devices: impl IntoIterator<Item = &'static Device>,
    cases: impl IntoIterator<Item = T>,
) -> Vec<(&'static Device, T)> {
    let (mut devices, cases) = (devices.into_iter(), Vec::from_iter(cases));
    [covering(devices.next(), cases.clone()), covering(devices, cases)].concat()
}

/// The targets whose machine code is built, though it may not run here.
fn assembled_targets() -> Vec<Target> {
    let avx512 = cfg!(target_arch = "x86_64").then_some(Target::Cpu(Isa::Avx512));
    [90, 80, 89, 120].map(Target::Cuda).into_iter().chain(avx512).collect()
}

/// Builds its machine code, which on a GPU must use no local memory.
fn assembles_for<K: Kernel, const N: usize>(target: Target, call: &Call<K, &Tensor, N>) {
    let recording = Recording::of(target, |queue| queue.launch(call.clone())).unwrap();
    let (launch, cache) = (recording.launches().next().unwrap(), sim().cache());
    match target.is_cuda() {
        true => assert_eq!(cache.resources(launch, target).unwrap().unwrap().stack_bytes, 0),
        false => assert!(!cache.binary(launch, target).unwrap().is_empty()),
    }
}

/// The same for `sm_90`, and in a sweep for each of [`assembled_targets`].
fn assembles<K: Kernel, const N: usize>(call: &Call<K, &Tensor, N>) {
    sampled(1, assembled_targets()).into_iter().for_each(|target| assembles_for(target, call));
}

/// These kernels stay out of the usual disk cache. With a folder of their own in `KDSL_FUZZ_CACHE`, a
/// long run can be repeated at the cost of only the kernels that have changed.
fn open((kind, target): (DeviceKind, Target)) -> Device {
    let mut options = DeviceOptions::new(kind);
    (options.target, options.threads) = (Some(target), Some(1));
    options.cache =
        Some(std::env::var_os("KDSL_FUZZ_CACHE").map_or_else(Cache::disabled, Cache::at));
    Device::open(&options).unwrap()
}
