//! Ctrl-C: the first lets the current case finish and prints the results so far; a second exits at once.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicBool, Ordering},
};

use signal_hook::{consts::SIGINT, flag};

/// The error of work that was not begun.
pub const MESSAGE: &str = "interrupted";

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Starts catching Ctrl-C.
pub fn catch() -> std::io::Result<()> {
    flag::register_conditional_default(SIGINT, REQUESTED.clone())?;
    flag::register(SIGINT, REQUESTED.clone()).map(drop)
}

pub fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Fails once the user has asked to stop.
pub fn check() -> crate::Result<()> {
    if is_requested() { Err(crate::Error::Miss(MESSAGE.into())) } else { Ok(()) }
}
