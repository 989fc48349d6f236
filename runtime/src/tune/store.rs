//! Where winners are kept between runs.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{
    Tunables,
    file::{self, ReadError, Winners},
};
use crate::{
    Cache, Device, Error, Result, Target,
    files::{self, lock_file},
    util::{env_path, lock},
};

/// What was tuned, and where.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct TuningKey {
    /// The device's name and architecture, and for `cpu` its threads.
    pub device: String,
    /// The operator or kernel.
    pub kernel: String,
    /// Its dimensions, dtypes and attributes, spelled the same way each time.
    pub shape: String,
}

impl TuningKey {
    /// The key of a kernel and a shape on this device, and on every device like it.
    pub fn new(device: &Device, kernel: impl Into<String>, shape: impl Into<String>) -> Self {
        let info = device.info();
        let mut device = format!("{}, {}", info.name, info.target);
        if !info.target.is_cuda() {
            device += &format!(", threads={}", info.processors);
        }
        Self { device, kernel: kernel.into(), shape: shape.into() }
    }

    /// The architecture of its device.
    pub fn target(&self) -> Option<Target> {
        self.device.rsplit(", ").find_map(|part| part.parse().ok())
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.kernel, &self.shape) == (&other.kernel, &other.shape)
            && self.target() == other.target()
    }
}

/// The fastest candidate of a search.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Winner {
    /// Its tunables.
    pub config: Tunables,
    /// The [`Recording::version`](crate::Recording::version) of the code that was checked and timed.
    pub version: String,
    /// Its time then, for people to read.
    pub median_us: Option<f64>,
}

impl Winner {
    /// A winner that took `median_us`.
    pub fn new(config: Tunables, version: &str, median_us: f64) -> Self {
        Self { config, version: version.into(), median_us: Some(median_us) }
    }
}

/// Tuning results by device, kernel and shape, in a JSON file that processes may share.
///
/// It is read once, when opened. Look a winner up when an operator is planned, not at each launch.
#[derive(Debug, Default)]
pub struct TuningStore {
    /// `None` keeps the winners in memory.
    path: Option<PathBuf>,
    pinned: bool,
    winners: Mutex<Winners>,
}

impl TuningStore {
    /// The file in `KDSL_TUNING`, pinned, or else `tuning.json` in the cache folder.
    pub fn from_env() -> Result<Self> {
        match (env_path("KDSL_TUNING"), Cache::from_env().dir()) {
            (Some(path), _) => {
                Self::pinned(path).map_err(|error| Error::File(format!("KDSL_TUNING: {error}")))
            }
            (None, Some(dir)) => Ok(Self::open(dir.join("tuning.json"))),
            (None, None) => Ok(Self::default()),
        }
    }

    /// The store in this file, which need not exist yet. A damaged file costs a warning and isn't
    /// used; the next write moves it aside.
    pub fn open(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let winners = file::read(&path).unwrap_or_else(|error| {
            if !matches!(error, ReadError::Missing(_)) {
                log::warn!("{}; it is ignored", Error::from(error));
            }
            Winners::new()
        });
        Self { path: Some(path), pinned: false, winners: Mutex::new(winners) }
    }

    /// Exactly the winners in this file, which must be valid and is never written. Processes that
    /// pin one file run the same code, and so get the same bits.
    pub fn pinned(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        Ok(Self { winners: Mutex::new(file::read(&path)?), path: Some(path), pinned: true })
    }

    /// The file; `None` for the default store, which lives in memory.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether it is pinned, and so refuses new winners.
    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// The winner's config, if it still gives the code that won. `version` records the plan for a
    /// config, and returns its [`Recording::version`](crate::Recording::version).
    pub fn lookup(
        &self,
        key: &TuningKey,
        version: impl FnOnce(&Tunables) -> Result<String>,
    ) -> Option<Tunables> {
        let winner = {
            let winners = lock(&self.winners);
            // Ranks that pin one file must run the same code, whatever their threads or GPU's name.
            let alike = || winners.iter().find(|(other, _)| self.pinned && other.is_like(key));
            winners.get(key).or_else(|| Some(alike()?.1))?.clone()
        };
        let current = version(&winner.config).is_ok_and(|version| version == winner.version);
        if !current {
            let TuningKey { kernel, shape, .. } = key;
            log::warn!(
                "{kernel} no longer gives the code that was tuned for {shape}; tune it again"
            );
        }
        current.then_some(winner.config)
    }

    /// Every winner, stale ones too, in the order of their keys.
    pub fn winners(&self) -> Vec<(TuningKey, Winner)> {
        lock(&self.winners).clone().into_iter().collect()
    }

    /// A short hash of the winners' keys, configs and versions. Ranks of one architecture that show
    /// the same one choose the same kernels, if their stores are pinned or their devices have the
    /// same name and threads.
    pub fn fingerprint(&self) -> String {
        file::fingerprint(&lock(&self.winners))
    }

    /// Keeps a winner. It is on disk when this returns, beside those of other processes.
    pub fn insert(&self, key: TuningKey, winner: Winner) -> Result<()> {
        self.add([(key, winner)].into())
    }

    /// Takes in the winners of another file, which replace any with the same key. Returns how many
    /// there were.
    pub fn merge(&self, path: impl AsRef<Path>) -> Result<usize> {
        let winners = file::read(path.as_ref())?;
        let count = winners.len();
        self.add(winners).map(|()| count)
    }

    /// Writes the winners to a file that can be merged or pinned elsewhere.
    pub fn export(&self, path: impl AsRef<Path>) -> Result<()> {
        files::save(path.as_ref(), &file::encode(&lock(&self.winners)))
    }

    fn add(&self, new: Winners) -> Result<()> {
        let mut winners = lock(&self.winners);
        let Some(path) = &self.path else {
            winners.extend(new);
            return Ok(());
        };
        if self.pinned {
            return Err(Error::Invalid(format!("the tuning file {} is pinned", path.display())));
        }
        // This process goes on to use them even if the disk refuses.
        winners.extend(new.clone());
        let _lock = lock_file(&path.with_added_extension("lock"))
            .map_err(|error| Error::file("write", path, &error))?;
        let mut all = match file::read(path) {
            Ok(on_disk) => on_disk,
            Err(ReadError::Missing(_)) => winners.clone(),
            Err(ReadError::Inaccessible(error)) => return Err(error),
            Err(ReadError::Damaged(error)) => {
                let kept = set_aside(path).map_err(|error| Error::file("move", path, &error))?;
                log::warn!("{error}; it is kept as {}", kept.display());
                winners.clone()
            }
        };
        all.extend(new);
        files::replace(&[(path, &file::encode(&all))], files::PRIVATE)?;
        *winners = all;
        Ok(())
    }
}

fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let mut names = (1..).map(|number| path.with_added_extension(format!("damaged-{number}")));
    let unused = names.find(|name| !name.exists()).expect("the numbers don't end");
    fs::rename(path, &unused).map(|()| unused)
}
