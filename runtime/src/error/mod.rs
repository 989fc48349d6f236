//! What can go wrong between a launch and its result.

mod comparison;

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use itertools::Itertools;

pub use self::comparison::{Comparison, Mismatch};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel can't be compiled for these arguments.
    #[error(transparent)]
    Kernel(#[from] kdsl::Error),
    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The request is well formed, but past a limit of the device.
    #[error("{0}")]
    Limit(String),
    /// There isn't enough memory.
    #[error("{0}")]
    OutOfMemory(String),
    /// A driver, a compiler or a library is missing.
    #[error("{0}")]
    Unavailable(String),
    /// NVRTC or the C compiler refused the source, with this log.
    #[error("{0}")]
    Compile(String),
    /// A call of the CUDA driver or of cuBLAS failed.
    #[error("{0}")]
    Driver(String),
    /// The kernel isn't loaded, and the miss policy or a graph capture forbids loading it now.
    #[error("{0}")]
    Miss(String),
    /// The simulator found faults in the kernel.
    #[error("{}", .0.iter().format("\n"))]
    Faults(Vec<Fault>),
    /// An output is outside its bound.
    #[error("{0}")]
    Mismatch(Box<Comparison>),
    /// A file can't be read, written or understood.
    #[error("{0}")]
    File(String),
    /// A file is in the way, and was left as it is.
    #[error("{} exists and differs, and overwriting it wasn't asked for", .0.display())]
    Exists(PathBuf),
}

/// The message, since this is what `?` in `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// Whether the device can't take this configuration, though it might take another.
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::Limit(_) | Self::Kernel(kdsl::Error::Limit { .. }))
    }

    pub(crate) fn file(verb: &str, path: &Path, error: &io::Error) -> Self {
        Self::File(format!("can't {verb} {}: {error}", path.display()))
    }
}

/// A mistake that the simulator caught.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Fault {
    /// `out-of-bounds`, `misaligned`, `uninitialized`, `race`, `barrier`, `early-access`,
    /// `timeout` or `trap`.
    pub kind: &'static str,
    /// The block, thread, tensor and source line. For a DSL kernel that is the line of Rust.
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)
    }
}

/// The message of `dlerror`, which `libloading` gives as the source of a generic error.
pub(crate) fn cause(error: &dyn std::error::Error) -> String {
    error.source().unwrap_or(error).to_string()
}

/// Returns `Error::$kind`, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$kind(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
