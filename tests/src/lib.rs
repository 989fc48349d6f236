//! What the cross-crate tests share, and the manual's examples as doctests.

mod devices;
mod jobs;
mod long;
mod sweep;

pub use devices::{cpu, cpus, devices, gpus, isas, nvrtc, sim, skipped};
pub use jobs::{
    check, check_covering, check_plan, check_with, inputs, job, jobs, launch, outputs, plan, ptx,
    record, set,
};
pub use long::Work;
pub use sweep::{covering, is_sweep, sampled};

#[cfg(doctest)]
#[doc = include_str!("../../docs/language.md")]
struct Language;

#[cfg(doctest)]
#[doc = include_str!("../../docs/hopper.md")]
struct Hopper;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
