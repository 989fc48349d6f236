//! Operators written in kdsl.
//!
//! Each module has a shape and a plan for it. `new` checks the shape and settles the [`Tunables`],
//! and compiles nothing. `launch` checks its tensors, compiles the first time, and allocates
//! nothing afterwards. A plan is `Send + Sync`, and serves any device of its target.
//!
//! # Workspaces
//!
//! A plan with `workspace_bytes` takes a contiguous tensor of at least that size, aligned to 16
//! bytes. It must start as zeros, and each launch leaves it fit for that plan's next. So a plan
//! needs one of its own for each stream that it runs on: plans lay their counters out differently,
//! and no launch can tell that they are wrong.
//!
//! # Dependent launches
//!
//! On a [dependent](kdsl_runtime::Queue::dependent) queue a kernel may read a layer's weights and
//! biases before the launch ahead of it has ended, so that launch must not write them.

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
mod pieces;
pub mod router;
pub mod router_topk;
pub mod skip_rmsnorm;
mod sums;
mod teams;
mod validate;
mod workspace;

#[doc(inline)]
pub use harness::stored_tunables;
pub use kdsl_runtime::{Error, Result, Tunable, Tunables};
