//! An embedded language for tiled kernels that emits CUDA C and vector C.

mod dtype;
mod error;
mod kernel;
mod program;
mod spec;
mod target;

pub use dtype::DType;
pub use error::{Error, Location};
pub use kernel::{Arg, Call, Inputs, Kernel, Param, Role};
pub use program::{Cut, Program, Size, Slot};
pub use spec::{Extent, MAX_DIM, MAX_RANK, TensorSpec};
pub use target::{Isa, Options, Target};

/// Traces `kernel` for these arguments and prints it for the target.
pub fn compile<K: Kernel>(
    _kernel: &K,
    _args: &[Arg<TensorSpec>],
    _options: Options,
) -> Result<Program, Error> {
    Err(Error::Invalid { message: "the compiler is not written yet".into(), at: None })
}
