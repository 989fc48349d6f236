//! An embedded language for tiled kernels that emits CUDA C and vector C.
//!
//! A [`#[kernel]`](kernel) function runs as ordinary Rust and records what it does to tiles.
//! [`compile`] turns that into source for one shape and one target. This crate does no I/O and needs
//! no CUDA; `kdsl-runtime` builds, caches and launches the source.
//!
//! ```
//! use kdsl::{Target, TensorSpec, prelude::*};
//!
//! #[kernel]
//! fn softmax(x: In<2>, y: Out<2>, #[tune(128, 256)] block: usize) {
//!     let [lane] = threads([block]);
//!     let (row, column) = (x.axis(0).blocks(1), x.axis(1).over(lane).vector(4));
//!     let x = x.load((row, column));
//!     let e = (x - x.max(column)).exp();
//!     y.store((row, column), e / e.sum(column));
//! }
//!
//! let matrix = TensorSpec::new(DType::F32, &[64, 1000]);
//! let call = Softmax { block: 128 }.bind(matrix, matrix);
//! let program = kdsl::compile(&call.kernel, &call.args, Target::Cuda(90).into())?;
//! assert!(program.source.contains("__global__"));
//! # Ok::<(), kdsl::Error>(())
//! ```

#![forbid(unsafe_code)]

mod build;
mod compile;
mod dtype;
mod error;
mod header;
#[cfg(feature = "interpreter")]
#[doc(hidden)]
pub mod interpreter;
mod ir;
mod kernel;
mod lang;
mod lower;

mod passes;
mod print;
mod program;
mod spec;
mod target;
mod thread;

pub use compile::{compile, inspect};
pub use dtype::DType;
pub use error::{Error, Location};
pub use kdsl_macros::{helper, kernel};
pub use kernel::{Arg, Call, Kernel, Param, Role};
pub use lang::{
    Axes, Axis, Digit, In, Indices, Operand, Out, Scalar, Steps, Tile, Var, View, Weights, axis,
    dot, dot4, dot4_scaled, full, join_pairs, last_block, last_trip_if, persistent, random_bits,
    random_uniform, require_tensor_cores, resident_blocks, scan, select, spread, target, threads,
    warpgroups, when,
};
pub use program::{Cut, Program, Size, Slot};
#[doc(hidden)]
pub use program::{Fallback, TensorMap};
pub use spec::{Extent, MAX_DIM, MAX_RANK, TensorSpec};
pub use target::{Isa, Options, Target};

/// What a kernel's body uses.
pub mod prelude {
    pub use crate::{
        Axis, DType, Digit, In, Out, Scalar, Tile, Var, View, Weights, axis, dot, dot4,
        dot4_scaled, full, helper, join_pairs, kernel, last_block, last_trip_if, persistent,
        random_bits, random_uniform, require_tensor_cores, resident_blocks, scan, select, spread,
        target, threads, warpgroups, when,
    };
}

/// What the macros' expansions use. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::lang::{Inputs, NameIt, NameNothing, Naming};
}
