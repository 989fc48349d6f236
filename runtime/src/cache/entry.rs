//! One file of the disk cache: a header line with a checksum, the compiler's log, then the code.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::MetadataExt,
    path::Path,
    time::SystemTime,
};

use rustix::{
    fs::{Mode, OFlags},
    process::geteuid,
};

use crate::{files::create_private_dir, toolchain::Image, util::digest};

const MAGIC: &str = "kdsl-module-1";
const MAX_BYTES: u64 = 256 << 20;

/// The prefix of a file that is still being written, or whose writer was killed.
pub(super) const PARTIAL: &str = ".partial-";

/// The checksum covers the key too, so an entry under another's name is damaged.
fn header(key: &str, log: &[u8], code: &[u8]) -> String {
    format!("{MAGIC} {} {}", log.len(), digest([key.as_bytes(), log, code]))
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_BYTES {
        let why = format!("the entry is past the limit of {} MiB", MAX_BYTES >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(())
}

/// Reads an entry that is intact, and that only this user or root could have written. Eviction goes
/// by modification time, so `touch` marks it as used.
pub(super) fn read(path: &Path, key: &str, touch: bool) -> io::Result<Image> {
    let refuse = |why| io::Error::new(ErrorKind::InvalidData, why);
    // Without `NONBLOCK` a pipe in the entry's place would hang the open.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    if ![geteuid().as_raw(), 0].contains(&metadata.uid()) || metadata.mode() & 0o022 != 0 {
        return Err(refuse("another user could have written it"));
    }
    check_size(metadata.len())?;
    let mut bytes = Vec::new();
    (&file).take(MAX_BYTES).read_to_end(&mut bytes)?;
    let image = decode(&bytes, key).ok_or_else(|| refuse("it is damaged"))?;
    if touch {
        // At worst the entry is evicted early.
        file.set_modified(SystemTime::now()).ok();
    }
    Ok(image)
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
    check_size(bytes.len() as u64)?;
    let mut file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder)?;
    file.write_all(&bytes)?;
    file.persist(path)?;
    Ok(bytes.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::mutants;

    #[test]
    fn any_change_to_an_entry_or_its_key_is_detected() {
        let valid = format!("{}\nlog\ncode", header("key", b"log\n", b"code")).into_bytes();
        let image = Image { bytes: b"code".into(), log: "log\n".into() };
        assert_eq!((decode(&valid, "key"), decode(&valid, "other")), (Some(image), None));
        for mutant in mutants(&valid) {
            assert_eq!(decode(&mutant, "key").is_some(), mutant == valid, "{mutant:?}");
        }
    }

    #[test]
    fn an_entry_past_the_limit_is_neither_written_nor_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        let image = Image { bytes: vec![0; MAX_BYTES as usize], log: String::new() };
        assert!(write(&path, "key", &image).unwrap_err().to_string().contains("limit of 256 MiB"));
        assert!(!path.exists());
        write(&path, "key", &Image { bytes: b"code".into(), ..image }).unwrap();
        File::options().write(true).open(&path).unwrap().set_len(MAX_BYTES + 1).unwrap();
        assert!(read(&path, "key", false).unwrap_err().to_string().contains("limit of 256 MiB"));
    }
}
