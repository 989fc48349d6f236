//! Atomic file writes, and file locks.

mod abandoned;

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
};

use tempfile::TempPath;

use self::abandoned::Claim;
use crate::{Error, Result};

/// The mode of a new file that only this user may touch.
pub(crate) const PRIVATE: u32 = 0o600;
/// The mode of a new file whose permissions the umask decides.
pub(crate) const ORDINARY: u32 = 0o666;

/// Writes a file whole, or leaves it as it was.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(&[(path, bytes)], ORDINARY)
}

/// Stages every file under a temporary name before it renames any, so a full disk leaves them all
/// as they were. `mode` is for a new file; an old one keeps its mode, and symbolic links to it.
pub(crate) fn replace(files: &[(&Path, &[u8])], mode: u32) -> Result<()> {
    let mut claims = Claims::new();
    let staged = files.iter().map(|&(path, bytes)| {
        stage(path, bytes, mode, &mut claims).map_err(|error| Error::file("write", path, &error))
    });
    let staged = staged.collect::<Result<Vec<_>>>()?;
    staged.into_iter().flatten().try_for_each(|(staged, path)| {
        staged.persist(&path).map_err(|failed| Error::file("write", &path, &failed.error))
    })
}

/// The folders that hold staged files.
type Claims = HashMap<PathBuf, Claim>;

/// The staged file and its destination; `None` for a pipe or a device, which is written directly.
fn stage(
    path: &Path,
    bytes: &[u8],
    mode: u32,
    claims: &mut Claims,
) -> io::Result<Option<(TempPath, PathBuf)>> {
    let old = path.metadata().ok();
    match &old {
        // A rename would replace a pipe or a device, such as /dev/stdout, and not write to it.
        Some(old) if !old.is_file() => return fs::write(path, bytes).map(|()| None),
        Some(old) if old.permissions().readonly() => {
            return Err(io::Error::other("it is read-only"));
        }
        _ => {}
    }
    let path = path.canonicalize().or_else(|_| path::absolute(path))?;
    let create = |name: &Path| File::options().write(true).create_new(true).mode(mode).open(name);
    let folder = path.parent().unwrap_or(&path);
    let claim = claims.entry(folder.into()).or_insert_with(|| Claim::on(folder));
    let staged = tempfile::Builder::new().prefix(claim.prefix()).make_in(folder, create)?;
    let (mut file, staged) = staged.into_parts();
    if let Some(old) = old {
        file.set_permissions(old.permissions())?;
    }
    file.write_all(bytes)?;
    file.sync_all()?;
    Ok(Some((staged, path)))
}

/// Creates a folder, and any above it, that only this user can enter.
pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Waits for an exclusive lock on a file. It lasts until the result is dropped or the process dies.
pub(crate) fn lock_file(lock: &Path) -> io::Result<File> {
    lock.parent().map_or(Ok(()), create_private_dir)?;
    let file = File::options().create(true).append(true).mode(PRIVATE).open(lock)?;
    file.lock()?;
    Ok(file)
}
