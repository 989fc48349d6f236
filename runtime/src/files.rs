//! Writing files so that a failure loses nothing.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{self, Path},
};

use crate::{Error, Result};

/// The mode of a new file that only this user may touch.
pub(crate) const PRIVATE: u32 = 0o600;

/// Writes a file whole, or leaves it as it was.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes, 0o666)
}

/// The same, with the mode for a file that is new. An old one keeps its own, and its links.
pub(crate) fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let write = || {
        let old = path.metadata().ok();
        match &old {
            // A rename would replace a pipe or a device, such as /dev/stdout, and not write to it.
            Some(old) if !old.is_file() => return fs::write(path, bytes),
            Some(old) if old.permissions().readonly() => {
                return Err(io::Error::other("it is read-only"));
            }
            _ => {}
        }
        let path = path.canonicalize().or_else(|_| path::absolute(path))?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(path.parent().unwrap_or(&path))
            // The temporary name would only confuse a message.
            .map_err(|error| error.kind())?;
        if let Some(old) = old {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file_mut().write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|error| Error::file("write", path, &error))
}

/// Creates a folder, and any above it, that only this user can enter.
pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Locks out whoever else takes this lock, until the result is dropped or this process dies.
pub(crate) fn take_turn(lock: &Path) -> io::Result<File> {
    lock.parent().map_or(Ok(()), create_private_dir)?;
    let turn = File::options().create(true).append(true).mode(PRIVATE).open(lock)?;
    turn.lock()?;
    Ok(turn)
}
