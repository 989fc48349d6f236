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

/// For fuzzing a parser: seeded copies of a valid input, each with up to three small edits.
#[cfg(test)]
pub(crate) fn mutants(valid: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    use rand::{Rng, SeedableRng};

    let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(0);
    (0..2000).map(move |_| {
        let mut bytes = valid.to_vec();
        for _ in 0..rng.random_range(1..=3) {
            let at = rng.random_range(0..=bytes.len());
            let end = bytes.len().min(at + rng.random_range(0..4));
            let piece = &valid[rng.random_range(0..valid.len())..];
            match rng.random_range(0..10) {
                0 => bytes.truncate(at),
                1..=3 => drop(bytes.splice(at..end, [rng.random::<u8>()])),
                _ => {
                    drop(bytes.splice(at..end, piece.iter().copied().take(rng.random_range(0..8))))
                }
            }
        }
        bytes
    })
}
