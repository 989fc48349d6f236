//! CUDA C++ as people write it: with headers, templates, namespaces and host code.

use std::{
    fs,
    path::{Path, PathBuf},
};

use indexmap::IndexSet;

use super::{Image, Nvrtc, Source, Toolkit, c_headers::C_HEADERS, nvcc, nvrtc::Extras};
use crate::{Error, Result, error::ensure, util::digest};

/// The options that both compilers have, and that can't make nvcc run another program.
const OPTIONS: [&str; 8] = [
    "-std=c++14",
    "-std=c++17",
    "-std=c++20",
    "--use_fast_math",
    "--fmad=false",
    "--ftz=true",
    "--prec-div=false",
    "--prec-sqrt=false",
];

/// How to compile a `.cu` file that has headers or host code. Start from [`Project::new`] and set
/// fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Project {
    /// The source's own folder, where `#include "…"` looks first.
    pub folder: PathBuf,
    /// Further folders of headers, which come before CUDA's.
    pub include: Vec<PathBuf>,
    /// Prefixes of the names of headers that only host code needs. If such a header isn't found, it
    /// is left out, with whatever then doesn't compile. The headers of PyTorch, pybind11 and TVM
    /// are always treated this way.
    pub omit: Vec<String>,
    /// Any of `-std=c++14`, `17` or `20`, `--use_fast_math`, `--fmad=false`, `--ftz=true`,
    /// `--prec-div=false`, `--prec-sqrt=false`, `-DNAME` and `-DNAME=WORD`.
    pub options: Vec<String>,
    /// If set, CUDA's headers and nvcc are installed when they are first needed, and this is called
    /// with a notice before each download.
    pub announce: Option<fn(&str)>,
}

/// A project, and what its source includes.
#[derive(Clone)]
pub(crate) struct Scanned {
    pub project: Project,
    /// A hash of the options, and of each of the project's headers that the source may include.
    pub digest: String,
    has_own_headers: bool,
    /// The included names that aren't in the project's folders.
    pub(super) other_headers: IndexSet<String>,
}

impl Project {
    /// A source in `folder`, for which nothing is downloaded.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let (include, omit, options, announce) = Default::default();
        Self { folder: folder.into(), include, omit, options, announce }
    }

    /// Reads every header that `text` may include, in every branch of each `#if`.
    pub(crate) fn scan(mut self, text: &str) -> Result<Scanned> {
        for option in &self.options {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_=.:+-".contains(c);
            let defines = option
                .strip_prefix("-D")
                .is_some_and(|rest| !rest.is_empty() && rest.chars().all(is_plain));
            ensure!(
                defines || OPTIONS.contains(&&**option),
                Invalid,
                "the option `{option}` is not one of {}, -DNAME and -DNAME=WORD{}",
                OPTIONS.join(", "),
                advice_on(option)
            );
        }
        for folder in self.include.iter_mut().chain([&mut self.folder]) {
            let real = Path::new(".")
                .join(&*folder)
                .canonicalize()
                .and_then(|real| fs::read_dir(&real).map(|_| real));
            *folder = real.map_err(|error| Error::file("look for headers in", folder, &error))?;
        }
        let (mut found, mut other_headers) = (IndexSet::<PathBuf>::new(), IndexSet::new());
        let mut follow = |text: &str, beside: &Path, found: &mut IndexSet<_>| {
            for (name, is_included) in header_names(text) {
                let folders =
                    self.include.iter().map(PathBuf::as_path).chain([beside, &self.folder]);
                let files = folders.filter_map(|folder| folder.join(name).canonicalize().ok());
                let files: Vec<_> = files.filter(|file| file.is_file()).collect();
                other_headers.extend((is_included && files.is_empty()).then(|| name.to_owned()));
                found.extend(files);
            }
        };
        follow(text, &self.folder, &mut found);
        let mut digests = Vec::new();
        while let Some(path) = found.get_index(digests.len()).cloned() {
            let bytes = fs::read(&path).map_err(|error| Error::file("read", &path, &error))?;
            digests.push(digest([path.as_os_str().as_encoded_bytes(), &bytes]));
            follow(&String::from_utf8_lossy(&bytes), path.parent().unwrap_or(&path), &mut found);
        }
        let include = self.include.iter().map(|folder| folder.display().to_string());
        let digest =
            digest(include.chain([format!("{:?}", [&self.options, &self.omit])]).chain(digests));
        Ok(Scanned { project: self, digest, has_own_headers: !found.is_empty(), other_headers })
    }
}

/// What to do about an option that isn't taken, if it is one that builds commonly have.
fn advice_on(option: &str) -> &'static str {
    match option {
        _ if option.starts_with("-I") => ": put folders in `include`",
        _ if option.starts_with("-arch") || option.starts_with("-gencode") => ": use `arch`",
        "-O0"
        | "-O1"
        | "-O2"
        | "-O3"
        | "-g"
        | "-lineinfo"
        | "--expt-relaxed-constexpr"
        | "--expt-extended-lambda"
        | "--extended-lambda" => ": remove it, since it isn't needed",
        _ => "",
    }
}

/// nvcc's log, without its quotations of the line that is added to the source to name the entry.
fn without_added_line(log: &str) -> String {
    let (mut lines, mut kept) = (log.lines().peekable(), Vec::new());
    while let Some(line) = lines.next() {
        if line.contains(&format!("void *{} =", super::nvcc::POINTER)) {
            lines.next_if(|next| next.trim() == "^");
            lines.next_if(|next| next.is_empty());
        } else {
            kept.push(line);
        }
    }
    kept.join("\n")
}

/// Each name in quotes or angle brackets in a directive, and whether that is an `#include`. Other
/// directives count too, since `#define` can name a header. `#include MACRO` gives an empty name.
fn header_names(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let directives = text.trim_start_matches('\u{feff}').lines();
    directives.filter_map(|line| line.trim_start().strip_prefix('#')).flat_map(|directive| {
        let is_included = directive.trim_start().starts_with("include");
        let directive = directive
            .split("//")
            .next()
            .filter(|code| code.contains(['"', '<']))
            .unwrap_or(directive);
        let named = directive.split(['"', '<', '>']).skip(1).step_by(2);
        let computed = (is_included && !directive.contains(['"', '<'])).then_some("");
        named.chain(computed).map(move |name| (name, is_included))
    })
}

impl Scanned {
    fn has_other_headers(&self) -> bool {
        !self.other_headers.is_empty()
    }

    fn toolkit(&self, nvrtc: &Nvrtc, wants_nvcc: bool) -> Result<Toolkit> {
        match self.project.announce {
            Some(announce) => Toolkit::find_or_install(nvrtc, wants_nvcc, announce),
            None => Toolkit::find(nvrtc, wants_nvcc),
        }
    }

    /// The toolkit whose headers NVRTC is to read, if it needs one.
    pub(super) fn headers(&self, nvrtc: &Nvrtc) -> Result<Option<Toolkit>> {
        self.has_other_headers().then(|| self.toolkit(nvrtc, false)).transpose()
    }

    /// Compiles with NVRTC, which is quicker and needs no C++ compiler, or else with nvcc.
    pub(super) fn compile(
        &self,
        nvrtc: &Nvrtc,
        source: &Source,
        flags: &[String],
        cubin: bool,
    ) -> Result<Image> {
        let flags = [flags, &self.project.options].concat();
        let refusal = match self.with_nvrtc(nvrtc, source, &flags, cubin) {
            Err(Error::Compile(log)) => {
                log.replace(&format!("{}/", self.project.folder.display()), "")
            }
            other => return other,
        };
        // An undefined name is worth a try too: nvcc includes C's and CUDA's headers implicitly.
        let needs_nvcc =
            self.has_other_headers() || source.text.contains("<<<") || refusal.contains("JIT mode");
        if !needs_nvcc && !refusal.contains("is undefined") {
            return Err(Error::Compile(refusal));
        }
        let toolkit = self.toolkit(nvrtc, true);
        match toolkit.and_then(|toolkit| nvcc::compile(&toolkit, self, source, &flags, cubin)) {
            Err(Error::Compile(_)) if !needs_nvcc => Err(Error::Compile(refusal)),
            Err(Error::Compile(log)) => Err(Error::Compile(without_added_line(&log))),
            Err(Error::Unavailable(why)) => {
                Err(Error::Compile(format!("{refusal}\n\nnvcc may be able to, but {why}")))
            }
            other => other,
        }
    }

    fn with_nvrtc(
        &self,
        nvrtc: &Nvrtc,
        source: &Source,
        flags: &[String],
        cubin: bool,
    ) -> Result<Image> {
        let Project { folder, include, .. } = &self.project;
        let toolkit = self.headers(nvrtc)?;
        let folders =
            include.iter().chain(toolkit.iter().flat_map(|one| &one.include)).chain([folder]);
        let folders = folders.map(|folder| format!("-I{}", folder.display()));
        let flags: Vec<_> =
            flags.iter().cloned().chain(["--device-int128".into()]).chain(folders).collect();
        let extras = Extras {
            folder: self.has_own_headers.then_some(folder),
            headers: if toolkit.is_some() { &C_HEADERS } else { &[] },
        };
        nvrtc.compile_with(source, &flags, cubin, extras)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::mutants;

    #[test]
    fn a_log_quotes_only_the_users_lines() {
        let log = "error: a\n  void *kdsl_entry = (void *)&k;\n     ^\n\nerror: b\n  int b\n  ^";
        assert_eq!(without_added_line(log), "error: a\nerror: b\n  int b\n  ^");
    }

    #[test]
    fn header_names_come_from_directives_alone() {
        let text = "\u{feff}#include <a.h> // not \"b.h\"
            #  include \"c/é.h\"
            #define NEXT \"d.h\"
            #include NEXT
            char *name = \"e.h\";";
        let names: Vec<_> = header_names(text).collect();
        assert_eq!(names, [("a.h", true), ("c/é.h", true), ("d.h", false), ("", true)]);
        for mutant in mutants(text.as_bytes()) {
            let text = String::from_utf8_lossy(&mutant);
            let is_a_name = |(name, _): (&str, _)| !name.contains(['"', '<', '>', '\n']);
            assert!(header_names(&text).all(is_a_name), "{text}");
        }
    }
}
