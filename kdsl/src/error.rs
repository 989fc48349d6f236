//! What can go wrong between a kernel's Rust and its source.

use std::fmt;

/// A line of the user's Rust.
pub type Location = &'static std::panic::Location<'static>;

/// Why a kernel can't be compiled or launched with these arguments.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel or its arguments are wrong.
    #[error("{}{message}", prefix(*at))]
    Invalid {
        /// What is wrong, and what to change.
        message: String,
        /// The line that made the mistake, where one did.
        at: Option<Location>,
    },
    /// The kernel is well formed, but this configuration is past a limit of the target.
    #[error("{}{message}", prefix(*at))]
    Limit {
        /// What was asked for, and the limit.
        message: String,
        /// The line that passed the limit, where one did.
        at: Option<Location>,
    },
    /// The compiler failed one of its own checks.
    #[error("kdsl has a bug, please report it: {0}")]
    Bug(String),
}

/// The message, since this is what `?` in `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid { message: message.into(), at: None }
    }

    pub(crate) fn limit(message: impl Into<String>) -> Self {
        Self::Limit { message: message.into(), at: None }
    }
}

fn prefix(at: Option<Location>) -> String {
    at.map(|at| format!("{}:{}: ", at.file(), at.line())).unwrap_or_default()
}
