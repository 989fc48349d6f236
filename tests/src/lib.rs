//! What the cross-crate tests share, and the manual's examples as doctests.

mod devices;

pub use devices::{cpu, cpus, gpus, isas, nvrtc, sim};

#[cfg(doctest)]
#[doc = include_str!("../../docs/language.md")]
struct Language;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
