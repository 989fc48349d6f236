//! The system's C compiler.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::LazyLock,
};

use kdsl::Isa;

use super::{Image, Source, build_dir::BuildDir};
use crate::{Error, Result, error::ensure};

/// The C compiler that builds `cpu` kernels: `$CC`, or else `cc`. It must be GCC or Clang.
/// `CC` is split into words as a shell would, so a path with a space is quoted.
#[derive(Debug)]
pub struct Cc {
    /// The program, then any arguments that came with it.
    words: Vec<String>,
    version: String,
}

impl Cc {
    /// Finds it, once for the process.
    pub fn find() -> Result<&'static Self> {
        static FOUND: LazyLock<Result<Cc>> = LazyLock::new(|| {
            let named = env::var("CC").ok().filter(|named| !named.trim().is_empty());
            let named = named.unwrap_or_else(|| "cc".into());
            let missing = |cause: String| {
                Error::Unavailable(format!(
                    "the `cpu` device needs a C compiler, and `{named}` can't be run: {cause}. \
                     Install GCC or Clang, or name one in CC"
                ))
            };
            // As `make` reads it, so that one value serves an export's makefile too.
            let words = shlex::split(&named).filter(|words| !words.is_empty());
            let words = words.ok_or_else(|| missing("a shell finds no command in it".into()))?;
            let cc = Cc { words, version: String::new() };
            // In a process group of its own, it survives a Ctrl-C that the caller handles.
            let output =
                cc.command().arg("--version").stdin(Stdio::null()).process_group(0).output();
            let output = output.map_err(|error| missing(error.to_string()))?;
            if !output.status.success() {
                return Err(missing(format!("`--version` ended with {}", output.status)));
            }
            let banner = String::from_utf8_lossy(&output.stdout);
            // Arguments in CC change the code, so they are part of the compiler's identity.
            let parts = banner.lines().take(1).chain(cc.words[1..].iter().map(String::as_str));
            Ok(Cc { version: parts.collect::<Vec<_>>().join(" "), ..cc })
        });
        FOUND.as_ref().map_err(Clone::clone)
    }

    /// The first line of its `--version`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The options that kernels are built with. They allow fused multiply-adds, and nothing else
    /// that changes a result.
    pub fn flags(isa: Isa) -> Vec<&'static str> {
        let common = "-O2 -std=gnu11 -ffp-contract=fast -fno-math-errno -fwrapv \
                      -fno-strict-aliasing -fPIC -shared";
        let march = match isa {
            Isa::Avx2 => Some("-march=x86-64-v3"),
            Isa::Avx512 => Some("-march=x86-64-v4"),
            _ => None,
        };
        common.split_whitespace().chain(march).collect()
    }

    pub(crate) fn compile(&self, source: &Source, flags: &[String]) -> Result<Image> {
        let folder = BuildDir::new()?;
        let failed = |error| Error::file("compile in", &env::temp_dir(), &error);
        let (input, output) = (folder.path().join("kernel.c"), folder.path().join("kernel.so"));
        fs::write(&input, &source.text).map_err(failed)?;
        let mut command = self.command();
        command.args(flags).arg("-pipe").arg(&input).arg("-lm").arg("-o").arg(&output);
        let run = folder.run(&mut command).map_err(failed)?;
        let log =
            String::from_utf8_lossy(&run.stderr).replace(&*input.to_string_lossy(), &source.file);
        ensure!(
            run.status.success(),
            Compile,
            "`{}` can't compile {} ({}):\n{}",
            self.words[0],
            source.file,
            run.status,
            log.trim_end()
        );
        Ok(Image { bytes: fs::read(&output).map_err(failed)?, log })
    }

    /// Builds `libNAME.so` from a CUDA export's `NAME.c`, as its makefile does.
    pub(crate) fn link(&self, dir: &Path, name: &str) -> Result<()> {
        let line =
            format!("-O2 -fPIC -shared -Wl,-Bsymbolic {name}.c -ldl -lpthread -o lib{name}.so");
        let run = BuildDir::new()?.run(self.command().args(line.split(' ')).current_dir(dir));
        let run = run.map_err(|error| Error::file("compile in", dir, &error))?;
        let log = String::from_utf8_lossy(&run.stderr);
        ensure!(run.status.success(), Compile, "{name}.c doesn't compile:\n{log}");
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }
}
