//! NVIDIA's run-time compiler.
//!
//! The library is called through its own handle. cudarc would look it up by name, and could come
//! back with another copy than the one that `KDSL_NVRTC` asks for.

use std::{
    ffi::{CString, c_char, c_int},
    fs,
    path::{Path, PathBuf},
    ptr,
    sync::{Mutex, OnceLock},
};

use cudarc::nvrtc::sys::nvrtcProgram as Program;
use libloading::Library;

use super::{Image, discovery};
use crate::{
    Error, Result,
    error::{cause, ensure},
    handwritten::Source,
    util::lock,
};

type Text = *const c_char;
type Create =
    unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, *const Text) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Get = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;

/// NVRTC, which compiles CUDA with no driver and no GPU.
#[derive(Debug)]
pub struct Nvrtc {
    path: PathBuf,
    version: String,
    library: Library,
    _builtins: Option<Library>,
}

impl Nvrtc {
    /// Loads it from the folder in `KDSL_NVRTC`, or else from a CUDA 12 or 13 toolkit, NVIDIA's pip
    /// wheel or an earlier [`find_or_install`](Self::find_or_install). It never downloads.
    pub fn find() -> Result<&'static Self> {
        static FOUND: OnceLock<Nvrtc> = OnceLock::new();
        static SEARCHING: Mutex<()> = Mutex::new(());
        let _alone = lock(&SEARCHING);
        match FOUND.get() {
            Some(found) => Ok(found),
            None => discovery::search(Self::load).map(|found| FOUND.get_or_init(|| found)),
        }
    }

    /// Finds it, or else installs NVIDIA's pinned wheel with pip into the user's cache folder.
    /// `announce` is given a sentence before the download. `KDSL_OFFLINE=1` forbids one, and so
    /// does naming a folder in `KDSL_NVRTC`.
    pub fn find_or_install(announce: impl FnOnce(&str)) -> Result<&'static Self> {
        Self::find().or_else(|missing| {
            discovery::install(missing, announce)?;
            Self::find()
        })
    }

    /// The library's file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its name and version, as in `NVRTC 13.0.88`.
    pub fn version(&self) -> &str {
        &self.version
    }

    fn load(path: &Path) -> Result<Self> {
        let open = |path: &Path| {
            // SAFETY: this is NVIDIA's library, from where the user or the system put it.
            unsafe { Library::new(path.as_os_str()) }.map_err(|error| {
                let cause = cause(&error);
                Error::Unavailable(format!("can't load NVRTC from {}: {cause}", path.display()))
            })
        };
        let (path, version) = (path.to_owned(), String::new());
        let mut nvrtc = Self { library: open(&path)?, path, version, _builtins: None };
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the signature is that of nvrtc.h, and the pointers are to live integers.
        unsafe { nvrtc.symbol::<Version>("nvrtcVersion")?(&mut major, &mut minor) };
        // NVRTC opens this by name when it compiles, and the wheel has no RPATH to lead it there.
        let real = fs::canonicalize(&nvrtc.path).unwrap_or_else(|_| nvrtc.path.clone());
        let builtins = real.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        nvrtc._builtins = builtins.exists().then(|| open(&builtins)).transpose()?;
        nvrtc.version = format!("NVRTC {}", nvrtc.release()?.unwrap_or(format!("{major}.{minor}")));
        Ok(nvrtc)
    }

    /// The full version, which only the header of its PTX gives. It also proves that NVRTC works.
    fn release(&self) -> Result<Option<String>> {
        let empty = crate::Handwritten::new(crate::Language::Cuda, "", "empty");
        let image = self.compile(&empty.0, &[], false).map_err(|error| {
            Error::Unavailable(format!("the NVRTC at {} is broken: {error}", self.path.display()))
        })?;
        let ptx = String::from_utf8_lossy(&image.bytes);
        let header = ptx.lines().find(|line| line.contains("compilation tools"));
        Ok(header.and_then(|line| line.rsplit_once(", V")).map(|(_, full)| full.trim().into()))
    }

    /// # Safety
    /// `F` must be the function's signature.
    unsafe fn symbol<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        let symbol = unsafe { self.library.get::<F>(name) };
        let missing = || Error::Unavailable(format!("{} has no {name}", self.path.display()));
        symbol.map(|symbol| *symbol).map_err(|_| missing())
    }

    pub(crate) fn compile(&self, source: &Source, flags: &[String], cubin: bool) -> Result<Image> {
        let file = &source.file;
        let c_string = |text: &str| {
            CString::new(text).map_err(|_| Error::Compile(format!("{file} has a NUL byte in it")))
        };
        // NVRTC copies the name into a string of its PTX, unescaped.
        let plain_file = file.replace(|c: char| c.is_control() || "\"\\".contains(c), "_");
        let (text, name) = (c_string(&source.text)?, c_string(&plain_file)?);
        let flags = flags.iter().map(|flag| c_string(flag)).collect::<Result<Vec<_>>>()?;
        let flags: Vec<Text> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let mut program = ptr::null_mut();
        // SAFETY: the signatures are those of nvrtc.h, the strings outlive the calls, and the
        // program is destroyed once, after its last use.
        let (status, log, output) = unsafe {
            let create = self.symbol::<Create>("nvrtcCreateProgram")?;
            let compile = self.symbol::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.symbol::<Destroy>("nvrtcDestroyProgram")?;
            let status =
                create(&mut program, text.as_ptr(), name.as_ptr(), 0, ptr::null(), ptr::null());
            ensure!(status == 0, Compile, "nvrtcCreateProgram failed with status {status}");
            let status = compile(program, flags.len() as c_int, flags.as_ptr());
            let log = self.fetch(program, "ProgramLog");
            let output = self.fetch(program, if cubin { "CUBIN" } else { "PTX" });
            destroy(&mut program);
            (status, log, output)
        };
        let log = String::from_utf8_lossy(&log?).trim_end_matches(['\0', '\n']).to_owned();
        ensure!(status == 0, Compile, "NVRTC can't compile {file} (status {status}):\n{log}");
        let mut bytes = output?;
        bytes.pop_if(|last| !cubin && *last == 0);
        Ok(Image { bytes, log })
    }

    /// # Safety
    /// `program` must be live, and `what` one of the outputs that nvrtc.h has getters for.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: every getter has these signatures, and the buffer has the size that it asked for.
        unsafe {
            let status =
                self.symbol::<GetSize>(&format!("nvrtcGet{what}Size"))?(program, &mut size);
            ensure!(status == 0, Compile, "nvrtcGet{what}Size failed with status {status}");
            let mut bytes = vec![0; size];
            let get = self.symbol::<Get>(&format!("nvrtcGet{what}"))?;
            let status = if size == 0 { 0 } else { get(program, bytes.as_mut_ptr()) };
            ensure!(status == 0, Compile, "nvrtcGet{what} failed with status {status}");
            Ok(bytes)
        }
    }
}
