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

/// Makes each page's blocks of Rust doctests. `own-operators.md` is the documentation of `kdsl_ops::op`.
macro_rules! pages {
    ($($name:ident $path:literal)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        struct $name;
    )*};
}

pages! {
    Readme "README.md"
    Embedding "docs/embedding.md"
    Fusion "docs/fusion.md"
    Hopper "docs/hopper.md"
    Language "docs/language.md"
    Linear "docs/linear.md"
    Operators "docs/operators.md"
    Runtime "docs/runtime.md"
    Tuning "docs/tuning.md"
    Tutorial "docs/tutorial.md"
}
