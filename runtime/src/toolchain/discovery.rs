//! Where NVIDIA's libraries may be, and installing NVRTC where it isn't.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use super::wheels;
use crate::{Error, Result, driver::driver_version, error::ensure, util::env_path};

/// NVIDIA's wheel for each major version of CUDA, newest first.
const WHEELS: [(i32, &str); 2] =
    [(13, "nvidia-cuda-nvrtc==13.0.88"), (12, "nvidia-cuda-nvrtc-cu12==12.9.86")];

/// How to find one of the CUDA toolkit's shared libraries.
pub(crate) struct ToolkitLibrary {
    /// The file is `STEM.so.MAJOR`.
    stem: &'static str,
    /// Where CUDA 12's wheel puts it. From CUDA 13 on, all wheels share a folder.
    wheel_folder: &'static str,
    /// The environment variable that names its folder.
    variable: &'static str,
    /// How a message names it.
    title: &'static str,
    /// The command that installs it, given CUDA's major version and its wheel of NVRTC.
    remedy: fn(i32, &str) -> String,
}

pub(super) const NVRTC: ToolkitLibrary = ToolkitLibrary {
    stem: "libnvrtc",
    wheel_folder: "nvidia/cuda_nvrtc/lib",
    variable: "KDSL_NVRTC",
    title: "NVRTC, which compiles CUDA,",
    remedy: |_, wheel| format!("`ops setup` or `pip install {wheel}`"),
};

pub(crate) const CUBLAS: ToolkitLibrary = ToolkitLibrary {
    stem: "libcublas",
    wheel_folder: "nvidia/cublas/lib",
    variable: "KDSL_CUBLAS",
    title: "cuBLAS",
    remedy: |major, _| {
        format!("`pip install nvidia-cublas{}`", if major == 12 { "-cu12" } else { "" })
    },
};

/// The wheels whose cubins the driver can load; with no driver, all of them.
fn usable_wheels() -> impl Iterator<Item = (i32, &'static str)> {
    let newest = driver_version().map_or(i32::MAX, |version| (version / 1000).max(12));
    WHEELS.into_iter().filter(move |&(major, _)| major <= newest)
}

impl ToolkitLibrary {
    fn file_name(&self, major: i32) -> String {
        format!("{}.so.{major}", self.stem)
    }

    /// Its files under a toolkit's root or a folder of Python packages.
    fn files_in(&self, root: &Path, majors: &[i32]) -> Vec<PathBuf> {
        let folders = ["", "lib64", "lib", "nvidia/cu13/lib", self.wheel_folder];
        let names = majors.iter().map(|&major| self.file_name(major));
        let paths = names.flat_map(|name| folders.map(|folder| root.join(folder).join(&name)));
        paths.filter(|path| path.is_file()).collect()
    }

    /// The first copy that `load` accepts. One that was installed together with the library
    /// `sibling` comes first.
    pub fn search<T>(
        &self,
        sibling: Option<&Path>,
        load: impl Fn(&Path) -> Result<T>,
    ) -> Result<T> {
        let Self { stem, variable, title, .. } = self;
        if let Some(named) = env_path(variable) {
            if named.is_file() {
                return load(&named);
            }
            let found = self.files_in(&named, &WHEELS.map(|wheel| wheel.0));
            ensure!(
                !found.is_empty(),
                Unavailable,
                "{variable} is {}, which has no {stem}.so.13 or {stem}.so.12",
                named.display()
            );
            return load(&found[0]);
        }
        let majors: Vec<_> = usable_wheels().map(|wheel| wheel.0).collect();
        let roots = sibling.into_iter().flat_map(roots_of);
        let roots = roots.chain(toolkits()).chain(installed_wheels()).chain(python_packages());
        let mut refused = String::new();
        for path in roots.flat_map(|root| self.files_in(&root, &majors)) {
            match load(&path) {
                Ok(found) => return Ok(found),
                Err(error) => refused = format!(" ({error})"),
            }
        }
        let by_name = majors.iter().find_map(|&major| load(self.file_name(major).as_ref()).ok());
        by_name.ok_or_else(|| {
            let (major, wheel) = usable_wheels().next().unwrap_or(WHEELS[0]);
            let remedy = (self.remedy)(major, wheel);
            Error::Unavailable(format!(
                "{title} was not found{refused}. Run {remedy}, or name its folder in {variable}"
            ))
        })
    }
}

/// A library's own folder and, if it came in a wheel, the folder of packages.
fn roots_of(library: &Path) -> impl Iterator<Item = PathBuf> {
    let vendor = library.ancestors().nth(3).filter(|folder| folder.ends_with("nvidia"));
    let roots = library.parent().into_iter().chain(vendor.and_then(Path::parent));
    roots.filter(|root| !root.as_os_str().is_empty()).map(PathBuf::from)
}

/// The entries of `folder` whose names start with `prefix`, last name first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

pub(super) fn toolkits() -> Vec<PathBuf> {
    let named =
        ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"].into_iter().filter_map(env_path);
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = env::split_paths(&searched).filter(|folder| folder.is_absolute());
    let usual = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from);
    named.chain(searched).chain(usual).chain(children(Path::new("/usr/local"), "cuda-")).collect()
}

/// The package folders of the active environment, the user, and each Python on the path.
pub(super) fn python_packages() -> Vec<PathBuf> {
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env_path);
    let user = dirs::home_dir().map(|home| home.join(".local"));
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|bin| bin.is_absolute());
    let prefixes = active.chain(user).chain(on_path.filter_map(|bin| Some(bin.parent()?.into())));
    let pythons = prefixes.flat_map(|prefix: PathBuf| children(&prefix.join("lib"), "python3"));
    pythons
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)))
        .collect()
}

fn installed_wheels() -> impl Iterator<Item = PathBuf> {
    WHEELS.iter().filter_map(|wheel| wheels::folder(&[wheel.1]))
}

/// Installs NVRTC's pinned wheel, unless a copy that `loads` is already installed. Where
/// downloading isn't allowed, the error is `missing`.
pub(super) fn install(
    missing: Error,
    loads: impl Fn(&Path) -> bool,
    announce: impl FnOnce(&str),
) -> Result<()> {
    if env_path(NVRTC.variable).is_some() {
        return Err(missing);
    }
    let (major, wheel) = usable_wheels().next().unwrap_or(WHEELS[0]);
    let is_installed =
        |folder: &Path| NVRTC.files_in(folder, &[major]).iter().any(|path| loads(path));
    wheels::install(&[wheel], "NVRTC", missing, is_installed, announce)
}
