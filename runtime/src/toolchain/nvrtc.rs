//! NVIDIA's run-time compiler.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ffi::{CStr, CString, c_char, c_int},
    fs,
    path::{Path, PathBuf},
    ptr,
    sync::Mutex,
};

use cudarc::nvrtc::sys::nvrtcProgram as Program;
use kdsl::Target;

use super::{Image, Library, Source, discovery, plain_path};
use crate::{Error, Result, driver::newest_card, error::ensure, util::lock};

/// From this version on, NVRTC keeps a cache of its own where there is a driver. A hit has no log,
/// and the log is where ptxas reports registers and spills. Earlier versions refuse `--no-cache`.
const FIRST_WITH_CACHE: (c_int, c_int) = (12, 9);

/// Where NVRTC says that an error in a name expression is.
const NAME_FILE: &str = "__nv_name_map";

type Text = *const c_char;
type Create =
    unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, *const Text) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Get = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
type GetInts = unsafe extern "C" fn(*mut c_int) -> c_int;
type AddName = unsafe extern "C" fn(Program, Text) -> c_int;
type GetName = unsafe extern "C" fn(Program, Text, *mut Text) -> c_int;

/// What a source with headers needs.
#[derive(Clone, Copy, Default)]
pub(super) struct Extras<'a> {
    /// The source's folder, for `#include "…"`.
    pub folder: Option<&'a PathBuf>,
    /// The name and the text of headers that aren't files.
    pub headers: &'a [(&'a str, &'a str)],
}

/// NVRTC, which compiles CUDA with no driver and no GPU.
#[derive(Debug)]
pub struct Nvrtc {
    library: Library,
    version: String,
    major: u32,
    /// The compute capabilities that it compiles for.
    archs: Vec<c_int>,
    has_cache: bool,
    _builtins: Option<Library>,
}

impl Nvrtc {
    /// Loads it from the folder in `KDSL_NVRTC`, or else from a CUDA 12 or 13 toolkit, NVIDIA's pip
    /// wheel or an earlier [`find_or_install`](Self::find_or_install). One that can compile for
    /// this machine's newest GPU is preferred. It never downloads.
    pub fn find() -> Result<&'static Self> {
        Self::search(newest_card()).or_else(|_| Self::search(None))
    }

    /// The first NVRTC that can compile for `target`, which is the one that builds its kernels.
    pub fn find_for(target: Target) -> Result<&'static Self> {
        Self::search(Some(capability(target)?))
    }

    /// Finds it, or else installs NVIDIA's pinned wheel with pip into the user's cache folder.
    /// `announce` is given a sentence before the download. `KDSL_OFFLINE=1` forbids one, and so
    /// does naming a folder in `KDSL_NVRTC`.
    pub fn find_or_install(announce: impl FnOnce(&str)) -> Result<&'static Self> {
        Self::provide(newest_card(), announce)
            .or_else(|error| Self::search(None).map_err(|_| error))
    }

    /// The same, for one that can compile for `target`.
    pub fn find_or_install_for(
        target: Target,
        announce: impl FnOnce(&str),
    ) -> Result<&'static Self> {
        Self::provide(Some(capability(target)?), announce)
    }

    /// The library's file.
    pub fn path(&self) -> &Path {
        &self.library.path
    }

    /// Its name and version, as in `NVRTC 13.0.88`.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub(super) fn major(&self) -> u32 {
        self.major
    }

    fn provide(sm: Option<u32>, announce: impl FnOnce(&str)) -> Result<&'static Self> {
        Self::search(sm).or_else(|missing| {
            discovery::install(missing, |path| Self::load_once(path).is_ok(), announce)?;
            Self::search(sm)
        })
    }

    /// The first that can compile for this compute capability, or with `None` the first of all.
    fn search(sm: Option<u32>) -> Result<&'static Self> {
        static FOUND: Mutex<BTreeMap<Option<u32>, &Nvrtc>> = Mutex::new(BTreeMap::new());
        let suitable = |path: &Path| {
            let nvrtc = Self::load_once(path)?;
            if let Some(sm) = sm {
                ensure!(
                    nvrtc.archs.contains(&(sm as c_int)),
                    Unavailable,
                    "the {} at {} can't compile for sm_{sm}",
                    nvrtc.version,
                    path.display()
                );
            }
            Ok(nvrtc)
        };
        Ok(match lock(&FOUND).entry(sm) {
            Entry::Occupied(found) => found.get(),
            Entry::Vacant(place) => place.insert(discovery::NVRTC.search(None, suitable)?),
        })
    }

    /// A library stays loaded, since one that lacks an architecture may serve another.
    fn load_once(path: &Path) -> Result<&'static Self> {
        static LOADED: Mutex<BTreeMap<PathBuf, &Nvrtc>> = Mutex::new(BTreeMap::new());
        Ok(match lock(&LOADED).entry(path.into()) {
            Entry::Occupied(loaded) => loaded.get(),
            Entry::Vacant(place) => place.insert(Box::leak(Box::new(Self::load(path)?))),
        })
    }

    fn load(path: &Path) -> Result<Self> {
        let library = Library::open(path)?;
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the signatures are those of nvrtc.h, the pointers are to live integers, and the
        // list is as long as the library says that it must be.
        let archs = unsafe {
            library.symbol::<Version>("nvrtcVersion")?(&mut major, &mut minor);
            let status = library.symbol::<GetInts>("nvrtcGetNumSupportedArchs")?(&mut count);
            ensure!(status == 0, Unavailable, "{} can't list its architectures", path.display());
            let mut archs = vec![0; count as usize];
            library.symbol::<GetInts>("nvrtcGetSupportedArchs")?(archs.as_mut_ptr());
            archs
        };
        // NVRTC opens this by name when it compiles, and the wheel has no RPATH to lead it there.
        let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        let builtins = real.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        let _builtins = builtins.exists().then(|| Library::open(&builtins)).transpose()?;
        let has_cache = (major, minor) >= FIRST_WITH_CACHE;
        let mut nvrtc = Self {
            library,
            version: String::new(),
            major: major as u32,
            archs,
            has_cache,
            _builtins,
        };
        nvrtc.version = format!("NVRTC {}", nvrtc.release()?.unwrap_or(format!("{major}.{minor}")));
        Ok(nvrtc)
    }

    /// The full version, which only the header of its PTX gives. It also proves that NVRTC works.
    fn release(&self) -> Result<Option<String>> {
        let empty = crate::Handwritten::new(crate::Language::Cuda, "", "empty");
        let image = self.run(&empty.0, &[], false, Extras::default(), false).map_err(|error| {
            Error::Unavailable(format!("the NVRTC at {} is broken: {error}", self.path().display()))
        })?;
        let ptx = String::from_utf8_lossy(&image.bytes);
        let header = ptx.lines().find(|line| line.contains("compilation tools"));
        Ok(header.and_then(|line| line.rsplit_once(", V")).map(|(_, full)| full.trim().into()))
    }

    pub(crate) fn compile(&self, source: &Source, flags: &[String], cubin: bool) -> Result<Image> {
        match &source.project {
            Some(project) => project.compile(self, source, flags, cubin),
            None => self.compile_with(source, flags, cubin, Extras::default()),
        }
    }

    pub(super) fn compile_with(
        &self,
        source: &Source,
        flags: &[String],
        cubin: bool,
        extras: Extras<'_>,
    ) -> Result<Image> {
        let is_word = source.entry.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_c = is_word && source.project.is_none() && source.text.contains("extern \"C\"");
        let is_unknown = |line: &str| line.starts_with(NAME_FILE) && line.contains("is undefined");
        let is_cpp_name = !is_c && !source.is_mangled();
        match self.run(source, flags, cubin, extras, is_cpp_name) {
            // C++ can't name an `extern "C"` kernel by its symbol if it lies in a namespace.
            Err(Error::Compile(log)) if is_cpp_name && is_word && log.lines().any(is_unknown) => {
                self.run(source, flags, cubin, extras, false)
            }
            Err(Error::Compile(log)) => {
                Err(Error::Compile(log.replace(NAME_FILE, "the entry's name")))
            }
            other => other,
        }
    }

    /// With `is_cpp_name`, the entry is a name expression: NVRTC instantiates it if it is a
    /// template, and reports its mangled symbol.
    fn run(
        &self,
        source: &Source,
        flags: &[String],
        cubin: bool,
        extras: Extras<'_>,
        is_cpp_name: bool,
    ) -> Result<Image> {
        let file = &source.file;
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| Error::Compile(format!("{file} has a NUL byte in it")))
        };
        let path = extras.folder.map_or(file.into(), |folder| folder.join(file));
        let (text, name) =
            (c_string(&source.text)?, c_string(&plain_path(&path.to_string_lossy()))?);
        let entry = c_string(&source.entry)?;
        let headers =
            extras.headers.iter().map(|(name, text)| Ok((c_string(name)?, c_string(text)?)));
        let headers = headers.collect::<Result<Vec<_>>>()?;
        let (names, texts): (Vec<Text>, Vec<Text>) =
            headers.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();
        let flags = flags.iter().map(String::as_str).chain(self.has_cache.then_some("--no-cache"));
        let flags = flags.map(c_string).collect::<Result<Vec<_>>>()?;
        let flags: Vec<Text> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let (mut program, mut lowered) = (ptr::null_mut(), ptr::null());
        // SAFETY: the signatures are those of nvrtc.h, the strings outlive the calls, and the
        // program is destroyed once, after its last use.
        let (status, log, output, symbol) = unsafe {
            let create = self.library.symbol::<Create>("nvrtcCreateProgram")?;
            let compile = self.library.symbol::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.library.symbol::<Destroy>("nvrtcDestroyProgram")?;
            let add = is_cpp_name
                .then(|| self.library.symbol::<AddName>("nvrtcAddNameExpression"))
                .transpose()?;
            let get = is_cpp_name
                .then(|| self.library.symbol::<GetName>("nvrtcGetLoweredName"))
                .transpose()?;
            let count = names.len() as c_int;
            let status = create(
                &mut program,
                text.as_ptr(),
                name.as_ptr(),
                count,
                texts.as_ptr(),
                names.as_ptr(),
            );
            ensure!(status == 0, Compile, "nvrtcCreateProgram failed with status {status}");
            let status = match add.map_or(0, |add| add(program, entry.as_ptr())) {
                0 => compile(program, flags.len() as c_int, flags.as_ptr()),
                refused => refused,
            };
            let is_named = get
                .is_some_and(|get| status == 0 && get(program, entry.as_ptr(), &mut lowered) == 0);
            let symbol = is_named.then(|| CStr::from_ptr(lowered).to_string_lossy().into_owned());
            let log = self.fetch(program, "ProgramLog");
            let output = self.fetch(program, if cubin { "CUBIN" } else { "PTX" });
            destroy(&mut program);
            (status, log, output, symbol)
        };
        let log = String::from_utf8_lossy(&log?).trim_end_matches(['\0', '\n']).to_owned();
        ensure!(status == 0, Compile, "NVRTC can't compile {file} (status {status}):\n{log}");
        let mut bytes = output?;
        bytes.pop_if(|last| !cubin && *last == 0);
        Ok(Image { bytes, log }.with_symbol(symbol.as_deref()))
    }

    /// # Safety
    /// `program` must be live, and `what` one of the outputs that nvrtc.h has getters for.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: every getter has these signatures, and the buffer has the size that it asked for.
        unsafe {
            let status =
                self.library.symbol::<GetSize>(&format!("nvrtcGet{what}Size"))?(program, &mut size);
            ensure!(status == 0, Compile, "nvrtcGet{what}Size failed with status {status}");
            let mut bytes = vec![0; size];
            let get = self.library.symbol::<Get>(&format!("nvrtcGet{what}"))?;
            let status = if size == 0 { 0 } else { get(program, bytes.as_mut_ptr()) };
            ensure!(status == 0, Compile, "nvrtcGet{what} failed with status {status}");
            Ok(bytes)
        }
    }
}

fn capability(target: Target) -> Result<u32> {
    match target {
        Target::Cuda(sm) => Ok(sm),
        _ => Err(Error::Invalid(format!("NVRTC compiles for GPUs, not for {target}"))),
    }
}
