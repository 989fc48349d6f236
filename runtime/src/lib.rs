//! Runs [`kdsl`] kernels: devices, tensors, compilers, the module cache, checks, timing and tuning.
//!
//! A [`Device`] makes [`Tensor`]s and [`Queue`]s. An operator is a *plan*: a plain function that
//! calls [`Queue::launch`] once or more. Run on a recording queue, the same plan gives a
//! [`Recording`], which is what gets emitted, warmed up, explained and captured in a [`Graph`].
//!
//! ```
//! use kdsl::prelude::*;
//! use kdsl_runtime::Device;
//!
//! #[kernel]
//! fn row_sums(x: In<2>, sums: Out<1>) {
//!     let [lane] = threads([128]);
//!     let (row, column) = (x.axis(0).blocks(1), x.axis(1).over(lane).vector(4));
//!     sums.store((row,), x.load((row, column)).sum(column));
//! }
//!
//! let device = Device::cpu()?;
//! let x = device.upload(&[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let sums = device.zeros(DType::F32, &[2])?;
//! device.queue().launch(RowSums {}.bind(&x, &sums))?;
//! assert_eq!(sums.to_vec::<f32>()?, [6.0, 15.0]);
//! # Ok::<(), kdsl_runtime::Error>(())
//! ```
//!
//! [`Workbench`] checks, times, tunes, explains and exports one kernel.

mod backend;
mod blas;
mod cache;
mod card;
mod check;
mod device;
mod driver;
mod error;
mod explain;
mod export;
mod files;
mod floor;
mod forks;
mod grid;
mod json;
mod layout;
mod modules;
mod queue;
mod tensor;
mod timing;
mod toolchain;
mod tune;
mod util;
mod workbench;

pub use backend::{DeviceInfo, host_isa};
pub use blas::{Blas, BlasKind, Cublas};
pub use cache::{Cache, Compiles, Usage};
pub use card::{Card, Occupancy};
pub use check::{TensorRole, compare, compare_with, ulp};
pub use device::{Device, DeviceKind, DeviceOptions};
pub use error::{Comparison, Error, Fault, Mismatch, Result};
pub use explain::{Explanation, LaunchExplanation, Roofline, explain};
pub use export::{Export, Exported};
pub use floor::Floor;
pub use grid::Grid;
pub use half::{bf16, f16};
pub use kdsl::{self, DType, Isa, Target};
pub use kdsl_sim::Counters;
pub use modules::MissPolicy;
pub use queue::{Graph, Launch, Queue, RawArg, Recording, StructArg, TensorBox};
pub use tensor::{E4M3, E5M2, Element, Tensor};
pub use timing::{Contender, Timer, Timing, Verdict};
pub use toolchain::{Cc, Handwritten, Language, Nvrtc, Project, Resources, Toolkit};
pub use tune::{Outcome, Trial, Tunable, Tunables, Tuned, Tuner, TuningKey, TuningStore, Winner};
pub use workbench::Workbench;

/// Internals that `kdsl-ops` and `kdsl-cases` use. They are not part of the stable interface.
#[doc(hidden)]
pub mod support {
    pub use crate::{
        backend::{check_host_memory, host_memory},
        check::support::*,
        export::support::*,
        files::save,
        json::whole_numbers,
        tensor::{Borrowed, Footprints, decode, encode},
        tune::support::*,
    };
}
