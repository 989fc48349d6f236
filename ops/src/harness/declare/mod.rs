//! An operator's declaration: its parameters, tensors and tunables, as data.

mod op;
mod params;
mod port;
mod signature;
mod values;

pub use self::{
    op::{Declared, Op},
    params::{Choice, FLOATS, Param, Parameter, Params, Value},
    port::Port,
    signature::{Signature, TunableSpec},
    values::Values,
};
pub(super) use self::{
    params::{Binding, Kind, wrong_word},
    port::check_broadcast,
    signature::size,
    values::Draw,
};
