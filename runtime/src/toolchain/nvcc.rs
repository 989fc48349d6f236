//! NVIDIA's offline compiler, for sources with host code or C++'s own library.

use std::{
    collections::HashSet,
    env, fs,
    path::{Component, Path, PathBuf},
    process::Command,
};

use indexmap::IndexSet;
use itertools::Itertools;

use super::{
    Image, Project, Scanned, Source, Toolkit,
    build_dir::BuildDir,
    plain_path,
    prune::{Piece, Place, drop_instantiations, prune},
    toolkit,
};
use crate::{Error, Result, error::ensure};

/// A variable that points to the entry. That instantiates a template, and the PTX then says which
/// symbol it has.
pub(super) const POINTER: &str = "kdsl_entry";
const POINTER_FILE: &str = "the entry's name";

/// `-iquote` is the project's folder, in which nvcc is run. Folders aren't arguments, since nvcc
/// would hand them to a shell.
const FLAGS: [&str; 7] = [
    "--expt-relaxed-constexpr",
    "--extended-lambda",
    "-allow-unsupported-compiler",
    "-Xcompiler=-iquote,.",
    "-Xcicc",
    "--error_limit=10000",
    "-w",
];

/// Prefixes of the headers that only bind a kernel to a framework, and so may be omitted.
const FRAMEWORKS: [&str; 6] = ["ATen/", "c10/", "torch/", "pybind11/", "Python.h", "tvm/"];
const TORCH: &[&str] = FRAMEWORKS.split_at(3).0;
/// The header that each of PyTorch's is replaced by.
const TORCH_FILE: &str = "kdsl-torch.cuh";
/// Removing a declaration may break others, so pruning repeats, up to this many times.
const MAX_PRUNINGS: usize = 32;
const MAX_SHOWN_ERRORS: usize = 8;

struct Nvcc<'a> {
    toolkit: &'a Toolkit,
    project: &'a Project,
    source: &'a Source,
    flags: &'a [String],
    /// Holds its input and output files.
    folder: BuildDir,
}

/// nvcc's output and log, or only its log if the source doesn't compile.
type Attempt = Result<Image, String>;

pub(super) fn compile(
    toolkit: &Toolkit,
    scanned: &Scanned,
    source: &Source,
    flags: &[String],
    cubin: bool,
) -> Result<Image> {
    let nvcc = Nvcc { toolkit, project: &scanned.project, source, flags, folder: BuildDir::new()? };
    let own = source.text.trim_start_matches('\u{feff}');
    let mut text = format!("#line 1 \"{}\"\n{own}\n", plain_path(&source.file));
    if !source.is_mangled() {
        let entry = &source.entry;
        text += &format!(
            "#line 1 \"{POINTER_FILE}\"\n__device__ void *{POINTER} = (void *)&{entry};\n"
        );
    }
    nvcc.write(&nvcc.file("cu"), text.as_bytes())?;
    let (mut preprocessed, omitted) = nvcc.preprocess(&scanned.other_headers)?;
    // A symbol can't instantiate its template.
    if !source.is_mangled() {
        drop_instantiations(&mut preprocessed);
    }
    let mut image = match omitted.is_empty() {
        true => nvcc.translate(preprocessed)?,
        false => nvcc.translate_without(preprocessed, &omitted)?,
    };
    let symbol = symbol(&String::from_utf8_lossy(&image.bytes)).map(String::from);
    if cubin {
        let assembled = nvcc.run("-cubin", "ptx", "cubin")?;
        let Image { bytes, log } = assembled.map_err(|log| nvcc.refusal(&log, ""))?;
        image = Image { bytes, log: format!("{log}\n{}", image.log) };
    }
    Ok(image.with_symbol(symbol.as_deref()))
}

impl Nvcc<'_> {
    fn file(&self, extension: &str) -> PathBuf {
        self.folder.path().join(format!("kdsl-kernel.{extension}"))
    }

    /// The folder of the files that stand in for omitted headers.
    fn stubs(&self) -> PathBuf {
        self.folder.path().join("omitted")
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        made.and_then(|()| fs::write(path, bytes))
            .map_err(|error| Error::file("write", path, &error))
    }

    fn refusal(&self, log: &str, hint: &str) -> Error {
        Error::Compile(format!("nvcc can't compile {}:\n{log}{hint}", self.source.file))
    }

    /// The preprocessed source, and the headers that were omitted from it. `others` are the headers
    /// that it may include from outside the project.
    fn preprocess(&self, others: &IndexSet<String>) -> Result<(Vec<u8>, Vec<String>)> {
        self.write(&self.stubs().join(TORCH_FILE), include_bytes!("torch.cuh"))?;
        let mut omitted = IndexSet::<String>::new();
        loop {
            let log = match self.run("-E", "cu", "cup")? {
                Ok(image) => return Ok((image.bytes, omitted.into_iter().collect())),
                Err(log) => log,
            };
            let missing = log.lines().find_map(|line| {
                line.split_once("fatal error: ")?.1.strip_suffix(": No such file or directory")
            });
            let Some(header) = missing.filter(|header| !omitted.contains(*header)) else {
                return Err(self.refusal(&log, ""));
            };
            let mut optional =
                FRAMEWORKS.into_iter().chain(self.project.omit.iter().map(String::as_str));
            if optional.any(|start| header.starts_with(start)) && self.omit(header)? {
                omitted.insert(header.into());
                // nvcc stops at each missing header, so the rest of a framework's go at once.
                let framework = FRAMEWORKS.into_iter().find(|start| header.starts_with(start));
                for other in others {
                    if framework.is_some_and(|start| other.starts_with(start))
                        && self.omit(other)?
                    {
                        omitted.insert(other.clone());
                    }
                }
            } else if !self.install_library(header)? {
                let hint = format!(
                    "\nName the folder of {header} in `include` or, if only host code needs it, the header in `omit`"
                );
                return Err(self.refusal(&log, &hint));
            }
        }
    }

    /// Installs the library that has `header`, if downloads are allowed. Says whether it did.
    fn install_library(&self, header: &str) -> Result<bool> {
        self.project.announce.map_or(Ok(false), |say| toolkit::install_library(header, say))
    }

    /// Writes a stub for `header`, and says whether it did: a name with `..` or a root gets none.
    fn omit(&self, header: &str) -> Result<bool> {
        if !Path::new(header).components().all(|part| matches!(part, Component::Normal(_))) {
            return Ok(false);
        }
        let is_torch = TORCH.iter().any(|start| header.starts_with(start));
        let text = if is_torch { format!("#include <{TORCH_FILE}>\n") } else { String::new() };
        self.write(&self.stubs().join(header), text.as_bytes()).map(|()| true)
    }

    fn ptx_of(&self, preprocessed: &[u8]) -> Result<Attempt> {
        self.write(&self.file("cup"), preprocessed)?;
        self.run("-ptx", "cup", "ptx")
    }

    /// Compiles to PTX, without the bodies of any host functions that don't compile, such as those
    /// written for another version of CUDA.
    fn translate(&self, mut text: Vec<u8>) -> Result<Image> {
        let log = match self.ptx_of(&text)? {
            Ok(image) => return Ok(image),
            Err(log) => log,
        };
        let gone = prune(&mut text, &log.lines().filter_map(place_of_error).collect());
        let is_host = !gone.is_empty() && gone.iter().all(|one| one.0 == Piece::HostBody);
        if is_host && let Ok(image) = self.ptx_of(&text)? {
            let places = gone.iter().map(|(_, (file, line))| format!("{file}:{line}"));
            let places = first_few(&places.collect_vec());
            return Ok(image.with_warning(&format!(
                "host code that doesn't compile is left out, at {places}"
            )));
        }
        Err(self.refusal(&log, ""))
    }

    /// Compiles to PTX, without whatever needs the `omitted` headers.
    fn translate_without(&self, mut text: Vec<u8>, omitted: &[String]) -> Result<Image> {
        // Host code has hundreds of errors without its headers, and they are beside the point.
        let (mut relevant, mut log) = (IndexSet::<String>::new(), String::new());
        for round in 0..=MAX_PRUNINGS {
            log = match self.ptx_of(&text)? {
                Ok(image) if !relevant.is_empty() && lacks_entry(&image) => break,
                Ok(image) => return Ok(self.warn_of_omissions(image, omitted, &relevant)),
                Err(log) => log,
            };
            if round == MAX_PRUNINGS {
                log.insert_str(0, &format!("after {round} rounds of leaving declarations out:\n"));
                relevant.clear();
                break;
            }
            // An error in a library's template is the fault of what instantiates it.
            let (own, others): (HashSet<_>, _) =
                log.lines().filter_map(place_of_error).partition(|error| self.is_own(error.0));
            let gone = prune(&mut text, if own.is_empty() { &others } else { &own });
            for &(_, place) in gone.iter().filter(|one| one.0 == Piece::DeviceCode) {
                let message = log.lines().find(|line| place_of_error(line) == Some(place));
                relevant.extend(message.map(String::from));
            }
            if gone.is_empty() || gone.iter().any(|&(_, (file, _))| file == POINTER_FILE) {
                break;
            }
        }
        let log = match relevant.is_empty() {
            true => log.lines().take(60).join("\n"),
            false => relevant.iter().join("\n"),
        };
        let hint = format!(
            "\nIt was tried without {}: if the kernel needs them, name their folder in `include`",
            first_few(omitted)
        );
        Err(self.refusal(&log, &hint))
    }

    fn is_own(&self, file: &str) -> bool {
        let (file, Project { folder, include, .. }) = (Path::new(file), self.project);
        file.is_relative() || include.iter().chain([folder]).any(|one| file.starts_with(one))
    }

    /// Warns of the `omitted` headers. If the PTX calls a device function that was pruned, it also
    /// warns of the `errors` that device code was pruned for.
    fn warn_of_omissions(
        &self,
        mut image: Image,
        omitted: &[String],
        errors: &IndexSet<String>,
    ) -> Image {
        let is_undefined = |line: &str| line.starts_with(".extern .func") && line.contains(" _Z");
        if String::from_utf8_lossy(&image.bytes).lines().any(is_undefined) {
            for error in errors.iter().take(MAX_SHOWN_ERRORS).rev() {
                image = image.with_warning(&format!("device code is left out for {error}"));
            }
        }
        let (file, omitted) = (&self.source.file, first_few(omitted));
        image.with_warning(&format!(
            "{file} is compiled without {omitted}, and without what needs them"
        ))
    }

    /// Runs one phase of nvcc. `from` and `to` are the extensions of its input and output.
    fn run(&self, phase: &str, from: &str, to: &str) -> Result<Attempt> {
        let folders = self.project.include.iter().cloned().chain(toolkit::library_headers());
        let folders = env::join_paths(folders.chain([self.stubs()])).map_err(|_| {
            Error::Invalid("nvcc can't take a folder of headers whose path has a colon".into())
        })?;
        let (path, output) = (self.toolkit.nvcc().unwrap_or(Path::new("nvcc")), self.file(to));
        let mut command = Command::new(path);
        command
            .args(FLAGS)
            .arg(phase)
            .args(self.flags.iter().map(|flag| for_nvcc(flag)))
            .arg(self.file(from))
            .arg("-o")
            .arg(&output);
        command.env("CPATH", folders).env("LC_ALL", "C").current_dir(&self.project.folder);
        let ran = self.folder.run(&mut command).map_err(|error| {
            Error::Unavailable(format!("{} can't be run: {error}", path.display()))
        })?;
        let log = String::from_utf8_lossy(&[ran.stderr, ran.stdout].concat()).into_owned();
        let log = log.trim_end().replace(&*self.file(from).to_string_lossy(), &self.source.file);
        ensure!(
            !log.contains("host compiler properties"),
            Unavailable,
            "it needs GCC with its C++ compiler, g++, and says:\n{log}"
        );
        if !ran.status.success() {
            return Ok(Err(log));
        }
        let bytes = fs::read(&output).map_err(|error| Error::file("read", &output, &error))?;
        Ok(Ok(Image { bytes, log }))
    }
}

/// The entry's symbol, unless it was given as one.
fn symbol(ptx: &str) -> Option<&str> {
    Some(ptx.split_once(&format!(" {POINTER} = "))?.1.split_once(';')?.0)
}

/// Whether the entry is only declared, as when its body has been left out.
fn lacks_entry(image: &Image) -> bool {
    let ptx = String::from_utf8_lossy(&image.bytes);
    let declares = |symbol, line: &str| {
        line.starts_with(".extern") && line.split([' ', '\t', '(']).any(|word| word == symbol)
    };
    symbol(&ptx).is_some_and(|symbol| ptx.lines().any(|line| declares(symbol, line)))
}

fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 3;
    match names.split_at_checked(SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// The file and line of a message such as `a.cu(12): error: …`.
fn place_of_error(message: &str) -> Option<Place<'_>> {
    let (file, line) = message.split_once("): error")?.0.rsplit_once('(')?;
    Some((file, line.parse().ok()?))
}

/// Translates an option of NVRTC's. Given `-arch=sm_90a`, nvcc would preprocess for plain `sm_90`.
fn for_nvcc(flag: &str) -> String {
    match flag.strip_prefix("-arch=").and_then(|code| Some((code, code.split_once('_')?.1))) {
        Some((code, number)) => format!("-gencode=arch=compute_{number},code={code}"),
        None => flag.into(),
    }
}
