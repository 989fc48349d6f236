//! The two traits of an operator: one that `#[operator]` derives, and one that its author writes.

use std::fmt::Debug;

use kdsl_runtime::{Queue, Tensor, support::Borrowed};

use super::{Signature, Value, Values};
use crate::harness::{
    Choices, Expect, HostTensors, Job, Operator, Result, Rivals, Tunables, Workspace,
};

/// An operator's declaration. `#[operator]` derives it; nothing else should.
pub trait Declared: Copy + Debug + PartialEq + Send + Sync + 'static {
    /// The tensors of a launch, by name.
    type Args<'a>: Copy;
    /// A [`Knob`](crate::op::Knob) for each tunable, and the `target`.
    type Tunables;

    #[doc(hidden)]
    fn signature() -> &'static Signature;
    #[doc(hidden)]
    fn erased() -> &'static dyn Operator;
    #[doc(hidden)]
    fn read(value: &dyn Fn(&str) -> Value) -> Self;
    /// `None` for a parameter that is no field.
    #[doc(hidden)]
    fn value(&self, name: &str) -> Option<Value>;
    #[doc(hidden)]
    fn values(&self, input: &str) -> Values;
    #[doc(hidden)]
    fn knobs(choices: &Choices) -> Self::Tunables;
    /// The tensor that is declared at this position. The workspace follows the last.
    #[doc(hidden)]
    fn tensor<'a>(args: &Self::Args<'a>, at: usize) -> Option<&'a Tensor>;
    /// A view of each declared tensor, in an array of just that length.
    #[doc(hidden)]
    fn views<'a>(args: &Self::Args<'a>) -> impl AsMut<[Option<Borrowed<'a>>]>;
    #[doc(hidden)]
    fn args<'a>(tensor: impl Fn(usize) -> Option<&'a Tensor>) -> Self::Args<'a>;
}

/// How an operator is computed, and what its results must be.
///
/// Each method is called with parameters that have passed their declared limits and
/// [`validate`](Self::validate).
pub trait Op: Declared {
    /// What planning settles: a kernel with its constexprs, a choice among several, or places in
    /// the workspace. A built-in operator's is not part of the stable interface.
    type Cut: Clone + Debug + Send + Sync;

    /// Settles the tunables, and takes from `workspace` whatever a launch needs between its kernels.
    /// It must not depend on a scalar, which a launch may change.
    fn cut(&self, tunables: &Self::Tunables, workspace: &mut Workspace) -> Result<Self::Cut>;

    /// Launches the kernels. The tensors have been checked, their `..` dimensions flattened and
    /// their dynamic ones marked. The queue may be recording, and the tensors phantoms.
    fn launch(&self, cut: &Self::Cut, queue: &Queue, args: Self::Args<'_>) -> Result<()>;

    /// What each output and each state must be after a launch on `inputs`, from f64 arithmetic that
    /// shares no code with the kernels.
    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>>;

    /// Refuses what the declaration can't, such as a `groups` that doesn't divide `d`.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// Configurations worth timing, besides every combination of the values that `#[tune]` lists.
    fn candidates(&self, _tunables: &Self::Tunables) -> Vec<Tunables> {
        Vec::new()
    }

    /// Adds the kernels and libraries that a benchmark races.
    fn rivals(_rivals: &mut Rivals<Self>) {}

    /// The floating-point operations of a launch, where they matter.
    fn flops(&self) -> Option<f64> {
        None
    }

    /// The bytes that a launch must move, unless that is each tensor once and each state twice.
    fn bytes_moved(&self) -> Option<f64> {
        None
    }

    /// Whether a launch gets kernels of its own, in which its `dynamic` and `up_to` sizes are
    /// constants. `is_as_planned` says that they are this operator's own.
    fn specialises(&self, _is_as_planned: bool) -> bool {
        false
    }

    /// Amends a shape that no product of parameters gives, such as a quantised weight's.
    fn adjust(&self, _tensor: &str, _shape: &mut [usize]) -> Result<()> {
        Ok(())
    }

    /// The size of a `packed` input once [`pack`](Self::pack) has rearranged it. With 0, launches
    /// take that input as it is.
    fn packed_bytes(&self, _cut: &Self::Cut, _name: &str) -> usize {
        0
    }

    /// Rearranges a `packed` input into the bytes that launches take in its place.
    fn pack(
        &self,
        _cut: &Self::Cut,
        _queue: &Queue,
        _name: &str,
        _input: &Tensor,
        _packed: &Tensor,
    ) -> Result<()> {
        Ok(())
    }

    /// The tokens of a launch, for a rate of them.
    #[doc(hidden)]
    fn tokens(&self) -> Option<f64> {
        None
    }

    /// Roughly the memory that a check needs for intermediate values, where that is large.
    #[doc(hidden)]
    fn working_bytes(&self) -> usize {
        0
    }

    /// The cases of the operators that it is made of. The stored winner of each reaches `cut` as
    /// pins, whose names begin with its position here and a dot.
    #[doc(hidden)]
    fn parts(&self) -> Result<Vec<Job>> {
        Ok(Vec::new())
    }

    /// Whether a launch must be made from the host each time, and can't be replayed as a graph.
    #[doc(hidden)]
    fn is_eager(&self) -> bool {
        false
    }

    /// The fewest timed batches that a median may rest on, however long they take.
    #[doc(hidden)]
    const LEAST_SAMPLES: usize = 5;
}
