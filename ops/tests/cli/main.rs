//! The `ops` command, as a user runs it.

mod bad_input;
mod cases;
mod cuda_cpp;
mod driver;
mod export;
mod faults;
mod formats;
mod ladder;
mod launch;
mod launch_slips;
mod limits;
#[cfg(feature = "models")]
mod model_tuning;
#[cfg(feature = "models")]
mod models;
mod new;
mod outputs;
mod report;
mod rival;
mod run;
mod suite;
#[cfg_attr(not(feature = "models"), expect(dead_code, reason = "the models' tests use the rest"))]
#[path = "../../../tests/src/sweep.rs"]
mod sweep;
mod toolchain;
mod tools;
mod tuning;

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, symlink},
    path::PathBuf,
    process::{Command, Output},
};

use kdsl_runtime::Cache;
use serde_json::Value;
use tempfile::TempDir;

/// A router that compiles and runs in no time.
const SMALL: &str = "router m=3 k=64 n=5";

/// A C compiler that doesn't optimise, and so takes a quarter of the time.
const QUICK_CC: &str = r#"sh -c 'exec cc "$@" -O0' cc"#;

/// A working folder with a cache of its own, and its `CC` if that isn't the user's.
struct Shell(TempDir, Option<&'static str>);

/// How a command ended.
struct Ran {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Shell {
    fn new() -> Self {
        Self(TempDir::new().unwrap(), None)
    }

    /// One for a test that needs many kernels. It shares them with other tests, through the user's
    /// cache, and only a sweep optimises their C. It still has its own tuning.
    fn sharing_kernels() -> Self {
        let (shell, mut private) = (Self::new(), fs::DirBuilder::new());
        let kernels = Cache::from_env().dir().expect("a cache folder").join("kernels");
        for folder in [&kernels, &shell.path("cache")] {
            private.recursive(true).mode(0o700).create(folder).unwrap();
        }
        symlink(kernels.canonicalize().unwrap(), shell.path("cache/kernels")).unwrap();
        Self(shell.0, (!sweep::is_sweep()).then_some(QUICK_CC))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn save(&self, name: &str, json: &Value) {
        self.write(name, json.to_string());
    }

    fn command(&self, line: &str) -> Command {
        self.command_after("", line)
    }

    /// The same, once a shell has run `setup`, such as a `ulimit`.
    fn command_after(&self, setup: &str, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{setup}\nexec \"$@\""), "sh", env!("CARGO_BIN_EXE_ops")]);
        command.args(line.split_whitespace()).current_dir(&self.0);
        command.env("KDSL_CACHE_DIR", self.path("cache")).env_remove("KDSL_TUNING");
        command.envs(self.1.map(|cc| ("CC", cc)));
        command
    }

    fn ops(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    fn ops_after(&self, setup: &str, line: &str) -> Ran {
        self.command_after(setup, line).output().unwrap().into()
    }

    /// The document of a command that passes.
    #[track_caller]
    fn json(&self, line: &str) -> Value {
        self.ops(&format!("{line} --json")).exits(0).json()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Ran {
    /// Runs a command whose CUDA driver is the stand-in.
    fn on_stand_in(command: &mut Command) -> Self {
        kdsl_stand_in::install(command).unwrap().output().unwrap().into()
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }

    /// Exit 2, no results, and one error that has these words.
    #[track_caller]
    fn refuses(self, words: &str) {
        let Self { stdout, stderr, .. } = self.exits(2);
        assert_eq!(stdout, "");
        assert_eq!(stderr.lines().filter(|line| line.starts_with("error")).count(), 1, "{stderr}");
        assert!(stderr.contains(words), "wanted `{words}` in: {stderr}");
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// One field of each result.
fn column(document: &Value, pointer: &str) -> Vec<Value> {
    let results = document["results"].as_array().unwrap().iter();
    results.map(|result| result.pointer(pointer).cloned().unwrap_or_default()).collect()
}
