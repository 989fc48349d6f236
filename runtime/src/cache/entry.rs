//! One file of the disk cache: a header line with a checksum, the compiler's log, then the code.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    time::SystemTime,
};

use crate::{toolchain::Image, util::digest};

const MAGIC: &str = "kdsl-module-1";
const MAX_BYTES: u64 = 256 << 20;

/// The prefix of a file that is still being written, or whose writer was killed.
pub(super) const PARTIAL: &str = ".partial-";

/// The checksum covers the key too, so an entry under another's name is damaged.
fn header(key: &str, log: &[u8], code: &[u8]) -> String {
    format!("{MAGIC} {} {}", log.len(), digest([key.as_bytes(), log, code]))
}

/// Reads an entry that is whole, and that only this user or root could have written.
pub(super) fn read(path: &Path, key: &str) -> io::Result<Image> {
    let refuse = |why| io::Error::new(ErrorKind::InvalidData, why);
    // Without `O_NONBLOCK` a pipe in the entry's place would hang the open.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    // SAFETY: this call has no preconditions.
    let me = unsafe { libc::geteuid() };
    if ![me, 0].contains(&metadata.uid()) || metadata.mode() & 0o022 != 0 {
        return Err(refuse("another user could have written it"));
    }
    let mut bytes = Vec::new();
    (&file).take(MAX_BYTES).read_to_end(&mut bytes)?;
    let image = decode(&bytes, key).ok_or_else(|| refuse("it is damaged"))?;
    mark_used(&file);
    Ok(image)
}

/// Eviction goes by modification time. On a read-only disk this fails, and nothing is evicted.
fn mark_used(file: &File) {
    file.set_modified(SystemTime::now()).ok();
}

fn decode(bytes: &[u8], key: &str) -> Option<Image> {
    let (first_line, body) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')?);
    let first_line = str::from_utf8(first_line).ok()?;
    let (log, code) = body[1..].split_at_checked(first_line.split(' ').nth(1)?.parse().ok()?)?;
    (first_line == header(key, log, code))
        .then(|| Image { bytes: code.into(), log: String::from_utf8_lossy(log).into() })
}

/// Writes an entry under another name and renames it, so a reader sees all of it or none. Returns
/// its size.
pub(super) fn write(path: &Path, key: &str, image: &Image) -> io::Result<u64> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    create_private_dir(folder)?;
    let header = header(key, image.log.as_bytes(), &image.bytes);
    let bytes = [header.as_bytes(), b"\n", image.log.as_bytes(), &image.bytes].concat();
    let mut file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder)?;
    file.write_all(&bytes)?;
    file.persist(path)?;
    Ok(bytes.len() as u64)
}

/// Creates a folder, and any above it, that only this user can enter.
pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
        .create(path)
}
