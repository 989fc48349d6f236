//! Where NVRTC may be, and installing it where it isn't.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{
    Error, Result, backend::driver_version, error::ensure, files::take_turn, util::env_path,
};

/// NVIDIA's wheel for each major version of CUDA, newest first.
const WHEELS: [(i32, &str); 2] =
    [(13, "nvidia-cuda-nvrtc==13.0.88"), (12, "nvidia-cuda-nvrtc-cu12==12.9.86")];

/// Where the library lies under a toolkit's root or a folder of Python packages.
const SUBFOLDERS: [&str; 5] = ["", "lib64", "lib", "nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"];

/// The wheels whose cubins the driver can load; with no driver, all of them.
fn usable_wheels() -> impl Iterator<Item = (i32, &'static str)> {
    let newest = driver_version().map_or(i32::MAX, |version| (version / 1000).max(12));
    WHEELS.into_iter().filter(move |&(major, _)| major <= newest)
}

fn library_name(major: i32) -> String {
    format!("libnvrtc.so.{major}")
}

fn libraries_in(root: &Path, majors: &[i32]) -> Vec<PathBuf> {
    let names = majors.iter().map(|&major| library_name(major));
    let paths = names.flat_map(|name| SUBFOLDERS.map(|folder| root.join(folder).join(&name)));
    paths.filter(|path| path.is_file()).collect()
}

/// The first NVRTC that `load` accepts.
pub(super) fn search<T>(load: impl Fn(&Path) -> Result<T>) -> Result<T> {
    if let Some(named) = env_path("KDSL_NVRTC") {
        if named.is_file() {
            return load(&named);
        }
        let found = libraries_in(&named, &WHEELS.map(|wheel| wheel.0));
        ensure!(
            !found.is_empty(),
            Unavailable,
            "KDSL_NVRTC is {}, which has no libnvrtc.so.13 or libnvrtc.so.12",
            named.display()
        );
        return load(&found[0]);
    }
    let majors: Vec<_> = usable_wheels().map(|wheel| wheel.0).collect();
    let roots = toolkits().into_iter().chain(installs()).chain(python_packages());
    let mut broken = String::new();
    for path in roots.flat_map(|root| libraries_in(&root, &majors)) {
        match load(&path) {
            Ok(found) => return Ok(found),
            Err(error) => broken = format!(" ({error})"),
        }
    }
    let by_name = majors.iter().find_map(|&major| load(Path::new(&library_name(major))).ok());
    by_name.ok_or_else(|| {
        let wheel = usable_wheels().next().unwrap_or(WHEELS[0]).1;
        Error::Unavailable(format!(
            "NVRTC, which compiles CUDA, was not found{broken}. Run `ops setup` or \
             `pip install {wheel}`, or name its folder in KDSL_NVRTC"
        ))
    })
}

/// The entries of `folder` whose names start with `prefix`, last name first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn toolkits() -> Vec<PathBuf> {
    let named =
        ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"].into_iter().filter_map(env_path);
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let searched = env::split_paths(&searched).filter(|folder| folder.is_absolute());
    let usual = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from);
    named.chain(searched).chain(usual).chain(children(Path::new("/usr/local"), "cuda-")).collect()
}

/// The package folders of the active environment, the user, and each Python on the path.
fn python_packages() -> Vec<PathBuf> {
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

/// It is apart from `KDSL_CACHE_DIR`, so that a fresh kernel cache costs no download.
fn install_root() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("kdsl-nvrtc"))
}

fn install_name(wheel: &str) -> String {
    wheel.replace("==", "-")
}

fn installs() -> Vec<PathBuf> {
    WHEELS.iter().filter_map(|wheel| Some(install_root()?.join(install_name(wheel.1)))).collect()
}

/// Installs the pinned wheel, or gives back `missing` where that isn't allowed.
pub(super) fn install(missing: Error, announce: impl FnOnce(&str)) -> Result<()> {
    let (Some(root), None) = (install_root(), env_path("KDSL_NVRTC")) else { return Err(missing) };
    ensure!(
        env::var_os("KDSL_OFFLINE").is_none_or(|value| value.is_empty() || value == "0"),
        Unavailable,
        "{missing}. KDSL_OFFLINE forbids downloading it"
    );
    ensure!(cfg!(target_os = "linux"), Unavailable, "NVRTC has no build for {}", env::consts::OS);
    let (major, wheel) = usable_wheels().next().unwrap_or(WHEELS[0]);
    let folder = root.join(install_name(wheel));
    let failed = |error| Error::file("install NVRTC in", &root, &error);

    let _turn = take_turn(&root.join("lock")).map_err(failed)?;
    // Another process may have installed it while this one waited for its turn.
    if !libraries_in(&folder, &[major]).is_empty() && super::Nvrtc::find().is_ok() {
        return Ok(());
    }
    announce(&format!(
        "NVRTC was not found: installing {wheel} with pip into {}",
        folder.display()
    ));
    let staging = root.join("partial");
    fs::remove_dir_all(&staging).ok();
    let output = Command::new("python3")
        .args(["-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", wheel])
        .arg("--target")
        .arg(&staging)
        // `-m` would prefer a `pip.py` in the caller's working directory.
        .current_dir(&root)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Error::Unavailable(format!("{missing}. python3 can't be run: {error}")))?;
    ensure!(
        output.status.success(),
        Unavailable,
        "{missing}. pip couldn't install it:\n{}",
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    fs::remove_dir_all(&folder).ok();
    fs::rename(&staging, &folder).map_err(failed)
}
