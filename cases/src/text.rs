//! Text files, as editors and shells save them.

use std::{fs::File, io::Read, path::Path};

use crate::Error;

/// The largest text file that is read.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// Reads up to 32 MiB of UTF-8, or of UTF-16 that has a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    read_text_up_to(path, MAX_FILE_BYTES)
}

/// The same as [`read_text`], with another limit.
#[doc(hidden)]
pub fn read_text_up_to(path: &Path, max_bytes: u64) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::new(cause).within(path.display()))?;
    if bytes.len() as u64 > max_bytes {
        let message = format!("the file is past the limit of {} MiB", max_bytes >> 20);
        return Err(Error::new(message).within(path.display()));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
