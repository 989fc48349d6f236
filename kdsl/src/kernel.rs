//! The contract between a `#[kernel]` function and whatever launches it.

use std::{fmt::Debug, hash::Hash};

use crate::lang::Inputs;

/// A kernel with its constexprs chosen. `#[kernel]` derives it; nothing else should.
pub trait Kernel: Clone + Debug + Eq + Hash + Send + Sync + 'static {
    /// The function's name.
    const NAME: &'static str;
    /// The tensors and run-time scalars, in order.
    const PARAMS: &'static [Param];

    /// Each constexpr's name and value.
    fn constexprs(&self) -> Vec<(&'static str, String)>;

    /// The values worth trying for each `#[tune]` constexpr, given the shape of each of
    /// [`PARAMS`](Self::PARAMS) (empty for a scalar or an absent tensor).
    fn space(shapes: &[&[usize]]) -> Vec<(&'static str, Vec<usize>)>;

    /// The `#[tune]` constexpr of this name.
    fn tunable(&mut self, name: &str) -> Option<&mut usize>;

    /// Runs the function's body.
    #[doc(hidden)]
    fn trace(&self, inputs: &mut Inputs);
}

/// What a kernel may do with a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// A tensor that it reads.
    In,
    /// A tensor that it reads, and that the preceding launch doesn't write.
    Weights,
    /// A tensor that it writes, and may read back.
    Out,
    /// A run-time `f32`.
    F32,
    /// A run-time `i32`.
    I32,
}

/// A tensor or run-time scalar parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Its name in the function.
    pub name: &'static str,
    /// What the kernel may do with it.
    pub role: Role,
    /// Its number of dimensions.
    pub rank: usize,
    /// Whether it may be [`Arg::Absent`].
    pub optional: bool,
    /// For an in-place output, the position of the input that may be the very same view. No other
    /// overlap with an output is allowed.
    pub in_place: Option<usize>,
}

impl Param {
    #[doc(hidden)]
    pub const fn new(
        name: &'static str,
        role: Role,
        rank: usize,
        optional: bool,
        in_place: Option<usize>,
    ) -> Self {
        Self { name, role, rank, optional, in_place }
    }
}

/// An argument. `T` is a device's tensor for a launch, or a `TensorSpec` for a compile.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Arg<T> {
    /// A tensor.
    Tensor(T),
    /// An optional tensor that was left out.
    Absent,
    /// A run-time `f32`. Its value doesn't affect the compile.
    F32(f32),
    /// A run-time `i32`. Its value doesn't affect the compile.
    I32(i32),
}

impl<T> Arg<T> {
    /// The tensor, if this is one.
    pub fn tensor(&self) -> Option<&T> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    /// The same argument with its tensor converted.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Arg<U> {
        match self {
            Self::Tensor(tensor) => Arg::Tensor(convert(tensor)),
            Self::Absent => Arg::Absent,
            Self::F32(value) => Arg::F32(value),
            Self::I32(value) => Arg::I32(value),
        }
    }
}

/// A kernel with its arguments, from the `bind` method that `#[kernel]` derives.
#[derive(Clone, Debug)]
pub struct Call<K, T, const N: usize> {
    /// The kernel and its constexprs.
    pub kernel: K,
    /// One argument for each of [`Kernel::PARAMS`].
    pub args: [Arg<T>; N],
}
