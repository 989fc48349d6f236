//! `ops doctor` and `ops setup`: what this machine has, and getting what it lacks.

use bytesize::ByteSize;
use itertools::Itertools;
use kdsl_runtime::{Cache, Cc, Cublas, Device, Nvrtc, Toolkit, TuningStore};

use crate::{
    Result,
    command::{cache, console, tuning},
};

pub const EXAMPLES: &str = "\
Examples:
  ops doctor
  KDSL_NVRTC=/usr/local/cuda/lib64 CC=clang ops doctor    try other compilers";

pub const SETUP_EXAMPLES: &str = "\
Examples:
  ops setup    on a machine with pip, before going offline";

/// Reports, and neither downloads nor fails.
pub fn run() -> anyhow::Result<()> {
    let gpus = Device::cuda_count().and_then(|count| {
        (0..count)
            .map(|n| Device::cuda(n).map(|gpu| describe(&gpu, "multiprocessors")))
            .try_collect()
    });
    let (gpus, nvrtc, cc): (Result<Vec<_>>, _, _) = (gpus, Nvrtc::find(), Cc::find());
    let for_gpu = Device::cuda(0).map(|gpu| Nvrtc::find_for(gpu.target()));
    let usable =
        [("cuda", matches!(for_gpu, Ok(Ok(_)))), ("cpu", cc.is_ok()), ("sim", nvrtc.is_ok())];
    let devices =
        usable.map(|(name, works)| format!("{name} {}", if works { "works" } else { "doesn't" }));
    let nvrtc = for_gpu.unwrap_or(nvrtc);
    let toolkit =
        |wants_nvcc| Ok(describe_toolkit(&Toolkit::find(nvrtc.clone()?, wants_nvcc)?, wants_nvcc));
    let lines = [
        ("GPU", gpus.map(|gpus| gpus.join("; "))),
        ("NVRTC", nvrtc.clone().map(describe_nvrtc)),
        ("headers", toolkit(false)),
        ("nvcc", toolkit(true)),
        (
            "cuBLAS",
            Cublas::find().map(|blas| format!("{} at {}", blas.version(), blas.path().display())),
        ),
        ("processor", Device::cpu().map(|cpu| describe(&cpu, "threads"))),
        ("C compiler", cc.map(|cc| cc.version().into())),
        ("cache", Ok(cache::summary(&Cache::from_env()))),
        ("tuning", TuningStore::from_env().map(|store| tuning::summary(&store))),
        ("devices", Ok(devices.join(", "))),
    ];
    let mut lines = lines.into_iter().map(|(label, found)| {
        format!("{label:<11} {}\n", found.unwrap_or_else(|error| format!("missing: {error}")))
    });
    console::print(lines.join(""))
}

pub fn setup() -> anyhow::Result<()> {
    let announce = |notice: &str| log::info!("{notice}");
    let nvrtc = match Device::cuda(0) {
        Ok(gpu) => Nvrtc::find_or_install_for(gpu.target(), announce),
        Err(_) => Nvrtc::find_or_install(announce),
    };
    let nvrtc = nvrtc?;
    console::print(describe_nvrtc(nvrtc) + "\n")?;
    // Only handwritten CUDA needs these, and CUDA 12 has no wheel with nvcc in it.
    for wants_nvcc in [true, false] {
        match Toolkit::find_or_install(nvrtc, wants_nvcc, announce) {
            Ok(toolkit) => console::print(describe_toolkit(&toolkit, wants_nvcc) + "\n")?,
            Err(error) => log::warn!("{error}"),
        }
    }
    Ok(())
}

fn describe_toolkit(toolkit: &Toolkit, shows_nvcc: bool) -> String {
    let path = toolkit.nvcc().filter(|_| shows_nvcc).unwrap_or(toolkit.headers());
    format!("{} at {}", toolkit.version(), path.display())
}

fn describe_nvrtc(nvrtc: &Nvrtc) -> String {
    format!("{} at {}", nvrtc.version(), nvrtc.path().display())
}

fn describe(device: &Device, units: &str) -> String {
    let info = device.info();
    let memory = ByteSize(info.memory_bytes as u64);
    format!("{}, {}, {} {units}, {memory}", info.name, info.target, info.processors)
}
