//! Measuring, trimming and clearing the disk cache. Only files named as entries are ever removed,
//! so a user's own files in the folder are safe.

use std::{
    fs::{self, DirEntry},
    io::ErrorKind,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{Cache, entry::PARTIAL};
use crate::{Error, Result, util::lock};

/// A partial file this old is taken to be left by a writer that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// How much a cache holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Compiled kernels.
    pub entries: u64,
    /// Their size.
    pub bytes: u64,
}

struct Found {
    path: PathBuf,
    used: SystemTime,
    bytes: u64,
    partial: bool,
}

impl Cache {
    /// What the folder holds now.
    pub fn usage(&self) -> Usage {
        usage(&self.files())
    }

    /// Removes every compiled kernel, and says what they were. Tuning results stay.
    pub fn clear(&self) -> Result<Usage> {
        let files = self.files();
        for Found { path, .. } in &files {
            match fs::remove_file(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(Error::file("remove", path, &error));
                }
                _ => {}
            }
        }
        *lock(&self.state.bytes) = None;
        Ok(usage(&files))
    }

    /// Sweeps at the first write, and whenever the running total passes the limit.
    pub(super) fn grew_by(&self, written: u64) {
        let mut bytes = lock(&self.state.bytes);
        let total = bytes.map(|bytes| bytes + written).filter(|&total| total <= self.limit);
        *bytes = Some(total.unwrap_or_else(|| self.sweep()));
    }

    /// Removes abandoned files. Past the limit, it also evicts the least recently used entries down
    /// to three quarters of the limit, so that sweeps are rare. Returns the size left.
    fn sweep(&self) -> u64 {
        let mut files = self.files();
        files.sort_by_key(|file| file.used);
        let mut total = usage(&files).bytes;
        let goal = if total > self.limit { self.limit / 4 * 3 } else { total };
        for file in files {
            if file.partial {
                if file.used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER) {
                    fs::remove_file(file.path).ok();
                }
            } else if total > goal {
                fs::remove_file(file.path).ok();
                *lock(&self.state.newest_evicted) = Some(file.used);
                total -= file.bytes;
            }
        }
        total
    }

    fn files(&self) -> Vec<Found> {
        let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let folders = self.kernels_dir().into_iter().flat_map(|kernels| list(&kernels));
        let files =
            folders.filter(|folder| is_hash(folder, 16)).flat_map(|folder| list(&folder.path()));
        let found = files.filter_map(|file| {
            let partial = file.file_name().to_string_lossy().starts_with(PARTIAL);
            let metadata = file.metadata().ok().filter(|_| partial || is_hash(&file, 64))?;
            let used = metadata.modified().ok().filter(|_| !metadata.is_dir())?;
            Some(Found { path: file.path(), used, bytes: metadata.len(), partial })
        });
        found.collect()
    }
}

fn is_hash(entry: &DirEntry, length: usize) -> bool {
    let name = entry.file_name();
    name.len() == length && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
}

fn usage(files: &[Found]) -> Usage {
    let entries = files.iter().filter(|file| !file.partial);
    Usage { entries: entries.clone().count() as u64, bytes: entries.map(|file| file.bytes).sum() }
}
