//! Small helpers that several modules share.

use std::{
    env,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use bytesize::ByteSize;
use sha2::{Digest, Sha256};

/// Locks a mutex. No lock here guards a state that a panic could leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The SHA-256 of a sequence of fields, in hexadecimal. Lengths keep the fields apart.
pub(crate) fn digest<T: AsRef<[u8]>>(fields: impl IntoIterator<Item = T>) -> String {
    let mut hasher = Sha256::new();
    for field in fields {
        hasher.update((field.as_ref().len() as u64).to_le_bytes());
        hasher.update(field);
    }
    format!("{:x}", hasher.finalize())
}

/// The path in an environment variable, unless that is unset or empty.
pub(crate) fn env_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// A number of bytes, for people.
pub(crate) fn size(bytes: usize) -> String {
    ByteSize(bytes as u64).to_string()
}
