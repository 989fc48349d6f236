//! Runs [`kdsl`] kernels: devices, tensors, compilers, the module cache, checks, timing and tuning.
//!
//! A [`Device`] makes [`Tensor`]s and [`Queue`]s. An operator is a *plan*: a plain function that
//! calls [`Queue::launch`] once or more. Run on a recording queue, the same plan gives a
//! [`Recording`], which is what gets emitted, warmed up, explained and captured in a [`Graph`].

#![deny(unsafe_op_in_unsafe_fn)]

mod backend;
mod blas;
mod cache;
mod check;
mod device;
mod error;
mod explain;
mod export;
mod floor;
mod handwritten;
mod modules;
mod queue;
mod tensor;
mod timing;
mod toolchain;
mod tune;
mod util;
mod workbench;

pub use blas::{Blas, BlasKind};
pub use cache::{Cache, Compiles, Usage};
pub use check::{Comparison, Mismatch, compare, compare_with, ulp};
pub use device::{Device, DeviceInfo, DeviceKind, DeviceOptions, host_isa};
pub use error::{Error, Fault, Result};
pub use explain::{Card, Explanation, LaunchExplanation, Occupancy, Roofline, explain};
pub use export::{Export, Exported};
pub use floor::Floor;
pub use half::{bf16, f16};
pub use handwritten::{Grid, Handwritten, Language, RawArg};
pub use kdsl::{self, DType, Isa, Target};
pub use kdsl_sim::Counters;
pub use modules::MissPolicy;
pub use queue::{Graph, Launch, Queue, Recording};
pub use tensor::{Element, Tensor};
pub use timing::{Contender, Timer, Timing, Verdict};
pub use toolchain::{Cc, Nvrtc, Resources};
pub use tune::{Config, Outcome, Trial, Tuned, Tuner, TuningKey, TuningStore, Value, Winner};
pub use workbench::Workbench;
