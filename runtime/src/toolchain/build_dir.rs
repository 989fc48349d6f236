//! A temporary folder to run a compiler in. Neither it nor the compiler outlives this process.

use std::{
    env, io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Output, Stdio},
};

use tempfile::TempDir;

use crate::{Error, Result};

/// Waits for the end of its input, which comes when this process dies, even by `SIGKILL`. It then
/// stops the rest of its own process group and removes the folder. A parent-death signal would
/// reach only the compiler's driver, and not the programs that the driver starts.
const WATCHDOG: &str = r#"trap '' TERM; read -r _; kill -s TERM 0; command -p rm -rf -- "$1""#;

pub(super) struct BuildDir {
    folder: TempDir,
    /// Leads the process group that the compilers join. That group isn't the terminal's, so a
    /// Ctrl-C that the caller handles doesn't fail a compile.
    watchdog: Child,
}

impl BuildDir {
    pub fn new() -> Result<Self> {
        let failed = |error| Error::file("compile in", &env::temp_dir(), &error);
        let folder = tempfile::Builder::new().prefix("kdsl-").tempdir().map_err(failed)?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG, "kdsl-watchdog"]).arg(folder.path()).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { watchdog: shell.spawn().map_err(failed)?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a compiler to its end.
    pub fn run(&self, command: &mut Command) -> io::Result<Output> {
        self.confine(command).output()
    }

    /// Its temporary files go in the folder too, since nvcc leaves one after each failed compile.
    fn confine<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let group = self.watchdog.id().cast_signed();
        command.env("TMPDIR", self.path()).stdin(Stdio::null()).process_group(group)
    }
}

impl Drop for BuildDir {
    fn drop(&mut self) {
        self.watchdog.kill().and_then(|()| self.watchdog.wait()).ok();
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        time::{Duration, Instant},
    };

    use super::*;

    #[test]
    fn a_compilers_temporary_files_go_with_the_folder() {
        let dir = BuildDir::new().unwrap();
        dir.run(Command::new("sh").args(["-c", r#"echo > "$TMPDIR/left""#])).unwrap();
        let left = dir.path().join("left");
        assert!(left.exists());
        drop(dir);
        assert!(!left.exists());
    }

    #[test]
    fn the_owners_death_ends_the_compilers_children_and_removes_the_folder() {
        let mut dir = BuildDir::new().unwrap();
        let mut driver = Command::new("sh");
        driver.args(["-c", "(echo; exec sleep 60) & wait"]).stdout(Stdio::piped());
        let mut driver = dir.confine(&mut driver).spawn().unwrap();
        let mut output = driver.stdout.take().unwrap();
        output.read_exact(&mut [0]).unwrap();

        // The system closes this pipe when its owner dies.
        drop(dir.watchdog.stdin.take());
        let start = Instant::now();
        // The output ends only once the driver and its child are both gone.
        output.read_to_end(&mut Vec::new()).unwrap();
        assert!(start.elapsed() < Duration::from_secs(30));
        assert!(!driver.wait().unwrap().success());
        dir.watchdog.wait().unwrap();
        assert!(!dir.path().exists());
    }
}
