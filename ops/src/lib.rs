//! Operators written in kdsl.

#[doc(hidden)]
pub mod harness;
mod tunables;

pub use kdsl_runtime::{Error, Result};
pub use tunables::{Tunable, Tunables};
