//! Operators written in kdsl.

pub mod attention;
mod choices;
mod exact;
pub mod gated_rel_pos_bias;
pub mod grkan;
mod handwritten;
#[doc(hidden)]
pub mod harness;
mod ladder;
pub mod linear;
pub mod model;
pub mod router;
pub mod router_topk;
pub mod skip_rmsnorm;
mod sums;
mod teams;
mod tunables;
mod validate;

pub use kdsl_runtime::{Error, Result};
pub use tunables::{Tunable, Tunables};
