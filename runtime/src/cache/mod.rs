//! The module cache on disk.
//!
//! An entry is `kernels/COMPILER/RECIPE`: a hash of the compiler's version, then a hash of the
//! source, the options and the architecture.

mod entry;
mod sweep;

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Once},
    time::SystemTime,
};

use itertools::Itertools;
use kdsl::Target;
use rayon::prelude::*;
use rustix::fs::{Access, access};

pub use sweep::Usage;

use crate::{
    Error, Language, Result,
    error::ensure,
    forks::in_parallel,
    toolchain::{Artifact, Image, Source},
    util::{digest, env_path, lock, size},
};

const DEFAULT_LIMIT: u64 = 1 << 30;

/// Compiled kernels, kept in a folder between runs. Processes may share one. Trouble with the
/// folder costs a warning through `log` and a compile, and never a wrong result.
///
/// Clones share their count of [`Compiles`].
#[derive(Clone, Debug)]
pub struct Cache {
    dir: Option<PathBuf>,
    limit: u64,
    read_only: bool,
    state: Arc<State>,
}

#[derive(Debug)]
struct State {
    compiles: Mutex<Compiles>,
    /// The folder's size at the last sweep, plus what this process has written since.
    bytes: Mutex<Option<u64>>,
    /// The latest time of use among the entries that this process has evicted.
    newest_evicted: Mutex<Option<SystemTime>>,
    warned: Once,
}

/// Where the kernels that were asked for came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Compiles {
    /// From a compiler.
    pub built: u64,
    /// From the disk cache.
    pub from_disk: u64,
}

impl Cache {
    /// The cache in `KDSL_CACHE_DIR`, or else in `kdsl` under the user's cache folder, limited to
    /// `KDSL_CACHE_LIMIT_MB` where that is set.
    pub fn from_env() -> Self {
        let dir = env_path("KDSL_CACHE_DIR").or_else(|| Some(dirs::cache_dir()?.join("kdsl")));
        let cache = Self { dir, ..Self::disabled() };
        let text = env::var("KDSL_CACHE_LIMIT_MB").unwrap_or_default();
        match text.trim().parse::<u64>() {
            Ok(megabytes) => cache.with_limit(megabytes.saturating_mul(1 << 20)),
            Err(_) if text.is_empty() => cache,
            Err(_) => {
                log::warn!("KDSL_CACHE_LIMIT_MB is `{text}`, not a whole number, and is ignored");
                cache
            }
        }
    }

    /// The cache in this folder, which is made when first written.
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..Self::disabled() }
    }

    /// A cache that keeps nothing.
    pub fn disabled() -> Self {
        let state = State {
            compiles: Mutex::default(),
            bytes: Mutex::default(),
            newest_evicted: Mutex::default(),
            warned: Once::new(),
        };
        Self { dir: None, limit: DEFAULT_LIMIT, read_only: false, state: Arc::new(state) }
    }

    /// Evicts the kernels least recently loaded once they pass this size. The default is 1 GiB.
    pub fn with_limit(self, bytes: u64) -> Self {
        Self { limit: bytes, ..self }
    }

    /// For a prebuilt cache: nothing is written, and kernels that another version of the compiler
    /// built are used. A folder that can't be written is always treated this way.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// The folder.
    pub fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    /// The size limit, in bytes.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// How many kernels were compiled, and how many read, through this cache and its clones.
    pub fn compiles(&self) -> Compiles {
        *lock(&self.state.compiles)
    }

    /// Compiles in parallel, and fails unless every result is stored.
    pub(crate) fn store_all<'a>(
        &self,
        work: impl Iterator<Item = (&'a Source, Target)>,
    ) -> Result<()> {
        let work = work.filter(|(source, _)| source.language != Language::Ptx);
        let work: Vec<_> = work.unique_by(|&(source, target)| (&source.digest, target)).collect();
        let start = SystemTime::now();
        let fetch = |(source, target)| self.fetch(source, Artifact::native(target), |_| true)?.1;
        in_parallel(|| work.into_par_iter().with_max_len(1).try_for_each(fetch))??;
        ensure!(
            *lock(&self.state.newest_evicted) < Some(start),
            File,
            "these kernels don't all fit in the cache's limit of {}; raise KDSL_CACHE_LIMIT_MB",
            size(self.limit as usize)
        );
        Ok(())
    }

    pub(crate) fn build(&self, source: &Source, artifact: Artifact) -> Result<Image> {
        self.build_unless(source, artifact, |_| true)
    }

    /// Compiles, unless there is a stored image that `is_usable`.
    pub(crate) fn build_unless(
        &self,
        source: &Source,
        artifact: Artifact,
        is_usable: impl Fn(&Image) -> bool,
    ) -> Result<Image> {
        if source.language == Language::Ptx {
            return Ok(Image { bytes: source.text.clone().into(), log: String::new() });
        }
        let (image, stored) = self.fetch(source, artifact, is_usable)?;
        self.warn_if_not_stored(stored);
        Ok(image)
    }

    fn warn_if_not_stored(&self, stored: Result<()>) {
        if let (Err(error), Some(_)) = (stored, &self.dir) {
            self.state
                .warned
                .call_once(|| log::warn!("{error}; kernels will be compiled each run"));
        }
    }

    /// The image, and whether it is on disk now. A stored one is taken only if it `is_usable`.
    fn fetch(
        &self,
        source: &Source,
        artifact: Artifact,
        is_usable: impl Fn(&Image) -> bool,
    ) -> Result<(Image, Result<()>)> {
        let machine =
            if let Artifact::SharedObject(_) = artifact { host_triple() } else { "".into() };
        let recipe =
            digest([source.recipe.clone(), machine].into_iter().chain(artifact.flags(source)));
        let compiler = artifact.toolchain(source).map(|version| digest([version])[..16].to_owned());
        if let Some(image) = self.find(&recipe, compiler.as_deref().ok()).filter(is_usable) {
            lock(&self.state.compiles).from_disk += 1;
            return Ok((image, Ok(())));
        }
        let compiler = compiler?;
        let image = artifact.compile(source)?;
        lock(&self.state.compiles).built += 1;
        let stored = self.store(&recipe, &compiler, &image);
        Ok((image, stored))
    }

    fn kernels_dir(&self) -> Option<PathBuf> {
        Some(self.dir.as_ref()?.join("kernels"))
    }

    /// This compiler's entry. With no compiler, or in a read-only cache, any compiler's will do.
    fn find(&self, recipe: &str, compiler: Option<&str>) -> Option<Image> {
        let (kernels, is_read_only) = (self.kernels_dir()?, self.is_read_only());
        let read = |folder: PathBuf| {
            let path = folder.join(recipe);
            let read = entry::read(&path, recipe, !is_read_only).inspect_err(|error| {
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) {
                    log::warn!("ignoring the cached kernel {}: {error}", path.display());
                }
            });
            read.ok()
        };
        let own = compiler.map(|compiler| kernels.join(compiler));
        own.clone().and_then(read).or_else(|| {
            (compiler.is_none() || is_read_only).then_some(())?;
            let folders = fs::read_dir(&kernels).ok()?.flatten().map(|folder| folder.path());
            folders.filter(|folder| Some(folder) != own.as_ref()).sorted().find_map(read)
        })
    }

    fn is_read_only(&self) -> bool {
        let unwritable = |path: PathBuf| {
            // Root may write anything, so the mode counts too: `chmod a-w` states an intent.
            let by_mode = fs::metadata(&path).ok()?.permissions().readonly();
            Some(by_mode || access(&path, Access::WRITE_OK).is_err())
        };
        self.read_only || self.kernels_dir().and_then(unwritable) == Some(true)
    }

    fn store(&self, recipe: &str, compiler: &str, image: &Image) -> Result<()> {
        let kernels =
            self.kernels_dir().ok_or_else(|| Error::File("there is no cache folder".into()))?;
        if self.is_read_only() {
            return Err(Error::File(format!(
                "the kernel cache {} is read-only",
                kernels.display()
            )));
        }
        let written = entry::write(&kernels.join(compiler).join(recipe), recipe, image)
            .map_err(|error| Error::file("write to the kernel cache", &kernels, &error))?;
        self.grew_by(written);
        Ok(())
    }
}

/// A shared object suits one kind of machine, even with no `-march`.
fn host_triple() -> String {
    let libc = if cfg!(target_env = "musl") { "-musl" } else { "" };
    format!("{}-{}{libc}", env::consts::ARCH, env::consts::OS)
}
