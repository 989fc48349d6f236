//! Installs NVIDIA's wheels with pip, into the user's cache folder.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Error, Result, error::ensure, files::lock_file};

/// Where wheels go. It is outside `KDSL_CACHE_DIR`, so that a fresh kernel cache costs no download.
fn root() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("kdsl-nvrtc"))
}

/// Where a set of wheels goes. It is named after the first.
pub(super) fn folder(wheels: &[&str]) -> Option<PathBuf> {
    Some(root()?.join(wheels[0].replace("==", "-")))
}

/// Installs the wheels, unless `is_installed` accepts their folder. Messages call them `title`.
/// Where downloading isn't allowed or fails, the error starts with `missing`.
pub(super) fn install(
    wheels: &[&str],
    title: &str,
    missing: Error,
    is_installed: impl Fn(&Path) -> bool,
    announce: impl FnOnce(&str),
) -> Result<()> {
    let (Some(root), Some(folder)) = (root(), folder(wheels)) else { return Err(missing) };
    ensure!(
        env::var_os("KDSL_OFFLINE").is_none_or(|value| value.is_empty() || value == "0"),
        Unavailable,
        "{missing}. KDSL_OFFLINE forbids downloading it"
    );
    ensure!(cfg!(target_os = "linux"), Unavailable, "{title} has no build for {}", env::consts::OS);
    let failed = |error| Error::file(&format!("install {title} in"), &root, &error);

    let _lock = lock_file(&root.join("lock")).map_err(failed)?;
    // Another process may have installed it while this one waited for the lock.
    if is_installed(&folder) {
        return Ok(());
    }
    announce(&format!(
        "No suitable {title} was found: installing {} with pip into {}",
        wheels.join(" "),
        folder.display()
    ));
    let staging = root.join("partial");
    fs::remove_dir_all(&staging).ok();
    let output = Command::new("python3")
        .args(["-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"])
        .args(wheels)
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
