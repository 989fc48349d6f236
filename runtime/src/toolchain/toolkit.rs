//! CUDA's headers and nvcc: those of an installed toolkit, or else NVIDIA's wheels.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{Nvrtc, discovery, wheels};
use crate::{Error, Result};

const HEADERS_12: &[&str] = &[
    "nvidia-cuda-runtime-cu12==12.9.79",
    "nvidia-cuda-cccl-cu12==12.9.27",
    "nvidia-cuda-nvcc-cu12==12.9.86",
];
/// nvcc and its back end, and then the headers. CUDA 12 has no wheel with nvcc in it.
const NVCC_13: &[&str] = &[
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-cccl==13.0.85",
];
const HEADERS_13: &[&str] = NVCC_13.split_at(2).1;

/// The libraries that host code includes, by how their headers' names start. Some of the wheels
/// are hundreds of megabytes, so each waits until a source asks for it.
const LIBRARIES: [(&str, &str); 6] = [
    ("cublas", "nvidia-cublas==13.1.0.3"),
    ("curand", "nvidia-curand==10.4.0.35"),
    ("cusolver", "nvidia-cusolver==12.0.4.66"),
    ("cusparse", "nvidia-cusparse==12.6.3.3"),
    ("cuda_profiler_api", "nvidia-cuda-profiler-api==13.0.85"),
    ("nvtx3/", "nvidia-nvtx==13.0.85"),
];

/// Where CUDA 13's wheels put everything, under a folder of packages.
const WHEEL_ROOT: &str = "nvidia/cu13";
const INCLUDE_12: [&str; 3] =
    ["nvidia/cuda_runtime/include", "nvidia/cuda_nvcc/include", "nvidia/cuda_cccl/include"];
/// One header from each wheel, to tell that a set of headers is complete.
const REQUIRED_HEADERS: [&str; 3] = ["cuda_fp16.h", "crt/host_defines.h", "cub/cub.cuh"];

/// CUDA's headers, with CUB and libcu++, and perhaps the nvcc that belongs to them.
#[derive(Debug)]
pub struct Toolkit {
    /// As `CUDART_VERSION` has it.
    number: u32,
    pub(super) include: Vec<PathBuf>,
    nvcc: Option<PathBuf>,
}

impl Toolkit {
    /// Finds one of the same major version as `nvrtc`, with nvcc if `wants_nvcc`. It looks where
    /// NVRTC is looked for, and never downloads.
    pub fn find(nvrtc: &Nvrtc, wants_nvcc: bool) -> Result<Self> {
        let installs = [HEADERS_13, NVCC_13, HEADERS_12].into_iter().filter_map(wheels::folder);
        let roots =
            discovery::toolkits().into_iter().chain(installs).chain(discovery::python_packages());
        let suits = |found: &Self| found.suits(nvrtc, wants_nvcc);
        roots.flat_map(|root| Self::under(&root)).find(suits).ok_or_else(|| {
            let (major, what) = (nvrtc.major(), if wants_nvcc { "nvcc" } else { "set of headers" });
            let setup =
                if wants_nvcc && major < 13 { "Install" } else { "Run `ops setup`, or install" };
            Error::Unavailable(format!(
                "CUDA {major}'s {what} was not found. {setup} that toolkit and name it in CUDA_HOME"
            ))
        })
    }

    /// Finds it, or else installs NVIDIA's pinned wheels as [`Nvrtc::find_or_install`] does.
    pub fn find_or_install(
        nvrtc: &Nvrtc,
        wants_nvcc: bool,
        announce: impl FnOnce(&str),
    ) -> Result<Self> {
        Self::find(nvrtc, wants_nvcc).or_else(|missing| {
            let (wheels, title) = match (nvrtc.major(), wants_nvcc) {
                (13, true) => (NVCC_13, "nvcc"),
                (13, false) => (HEADERS_13, "copy of CUDA's headers"),
                (12, false) => (HEADERS_12, "copy of CUDA's headers"),
                _ => return Err(missing),
            };
            let is_installed =
                |folder: &Path| Self::under(folder).any(|one| one.suits(nvrtc, wants_nvcc));
            wheels::install(wheels, title, missing, is_installed, announce)?;
            Self::find(nvrtc, wants_nvcc)
        })
    }

    /// Its name and version, as in `CUDA 13.0`.
    pub fn version(&self) -> String {
        format!("CUDA {}.{}", self.number / 1000, self.number % 1000 / 10)
    }

    /// The first of its folders of headers.
    pub fn headers(&self) -> &Path {
        &self.include[0]
    }

    /// Its nvcc.
    pub fn nvcc(&self) -> Option<&Path> {
        self.nvcc.as_deref()
    }

    fn suits(&self, nvrtc: &Nvrtc, wants_nvcc: bool) -> bool {
        self.number / 1000 == nvrtc.major() && (self.nvcc.is_some() || !wants_nvcc)
    }

    /// The toolkits under `root`, which is a toolkit's own folder or one of Python packages.
    fn under(root: &Path) -> impl Iterator<Item = Self> + use<> {
        let whole = [root.into(), root.join(WHEEL_ROOT)].map(|root: PathBuf| {
            let nvcc = Some(root.join("bin/nvcc"));
            let nvcc = nvcc.filter(|nvcc| nvcc.is_file() && root.join("nvvm/bin/cicc").is_file());
            Self::of(vec![root.join("include"), root.join("include/cccl")], nvcc)
        });
        whole
            .into_iter()
            .chain([Self::of(INCLUDE_12.map(|one| root.join(one)).into(), None)])
            .flatten()
    }

    fn of(include: Vec<PathBuf>, nvcc: Option<PathBuf>) -> Option<Self> {
        // nvcc is run in another folder.
        let include: Vec<_> = include.iter().filter_map(|one| one.canonicalize().ok()).collect();
        let has = |header: &&str| include.iter().any(|folder| folder.join(header).is_file());
        REQUIRED_HEADERS.iter().all(has).then_some(())?;
        let api = fs::read_to_string(include[0].join("cuda_runtime_api.h")).ok()?;
        let number = api.lines().find_map(|line| line.strip_prefix("#define CUDART_VERSION"))?;
        let nvcc = nvcc.and_then(|nvcc| std::path::absolute(nvcc).ok());
        Some(Self { number: number.trim().parse().ok()?, include, nvcc })
    }
}

/// The folders of the libraries' headers that have been installed.
pub(super) fn library_headers() -> impl Iterator<Item = PathBuf> {
    let folders = LIBRARIES.iter().filter_map(|(_, wheel)| wheels::folder(&[wheel]));
    folders.map(|folder| folder.join(WHEEL_ROOT).join("include")).filter(|folder| folder.is_dir())
}

/// Installs the library that has `header`, and says whether that installed anything new.
pub(super) fn install_library(header: &str, announce: impl FnOnce(&str)) -> Result<bool> {
    let Some(&(_, wheel)) = LIBRARIES.iter().find(|(start, _)| header.starts_with(start)) else {
        return Ok(false);
    };
    let Some(folder) = wheels::folder(&[wheel]).filter(|folder| !folder.exists()) else {
        return Ok(false);
    };
    let missing = Error::Unavailable(format!("{header}, which is in {wheel}, was not found"));
    wheels::install(&[wheel], header, missing, Path::exists, announce)?;
    // Nothing is ever linked, so the library itself would only take up room.
    fs::remove_dir_all(folder.join(WHEEL_ROOT).join("lib")).ok();
    Ok(true)
}
