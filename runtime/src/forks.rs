//! Detecting `fork`. The child has only the thread that forked, so its thread pools are empty.

use std::sync::{
    Once,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use crate::{Error, Result};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Identifies a process by the number of forks that led to it. `getpid` would cost each launch a
/// system call.
#[derive(Clone, Copy)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, which is async-signal-safe.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// Runs work that uses rayon. Its global pool has no threads in a forked child, and can't be
/// started again, so there the work gets a pool of its own.
pub(crate) fn in_parallel<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    if Process::current().0 == 0 {
        return Ok(work());
    }
    let pool = rayon::ThreadPoolBuilder::new().build();
    let pool = pool.map_err(|error| Error::Unavailable(format!("can't start threads: {error}")))?;
    Ok(pool.install(work))
}
