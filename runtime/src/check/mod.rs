//! Judging what a plan writes. [`Workbench`](crate::Workbench) and the operators' harness share it.

mod compare;
mod expect;
mod judge;

pub use compare::{compare, compare_with, ulp};

pub(crate) mod support {
    pub use super::{
        expect::{Expect, Failure},
        judge::{Bytes, Judge, Slot},
    };
}

/// What a plan does with a tensor. Checking, tuning and exporting all depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TensorRole {
    /// Read, and left as it was.
    Input,
    /// Written whole. A check poisons it first, and an exported PyTorch op returns it.
    Output,
    /// Read and written, or written in part: a KV cache, or an optimiser's moments. Each run of a
    /// check starts from its values, and an exported PyTorch op mutates it.
    State,
    /// Zeros before a launch and after it. An export keeps it in the workspace.
    Counter,
    /// Anything before a launch and after it. An export keeps it in the workspace.
    Scratch,
}
