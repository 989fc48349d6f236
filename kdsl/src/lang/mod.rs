//! The language: handles whose methods record a tile IR as the user's function runs.

mod atomics;
mod axis;
mod control;
mod inputs;
mod math;
mod naming;
mod operators;
mod pairs;
mod random;
mod scan;
mod sort;
mod tensor;
mod tile;
mod trace;

pub use axis::{
    Axes, Axis, Digit, axis, persistent, resident_blocks, spread, target, threads, warpgroups,
};
pub use control::{Steps, Var, last_block, last_trip_if, when};
pub use inputs::Inputs;
pub use naming::{NameIt, NameNothing, Naming};
pub use pairs::join_pairs;
pub use random::{random_bits, random_uniform};
pub use scan::scan;
pub use tensor::{In, Indices, Out, Scalar, View, Weights};
pub use tile::{Operand, Tile, dot, dot4, dot4_scaled, full, require_tensor_cores, select};
pub(crate) use trace::trace;
