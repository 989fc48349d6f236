//! A linear layer: `y = activation(x·weightᵀ + bias)`, with a dense or a quantised weight.

pub(crate) mod operator;
mod quant;
mod reference;
mod rival;

use kdsl::DType;

pub use self::quant::Quant;
use crate::{Result, validate};

/// What a layer applies to its sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    #[default]
    None,
    /// x·Φ(x), by the error function.
    Gelu,
    /// GELU's approximation by tanh.
    GeluTanh,
}

/// How a weight is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    Dense(DType),
    Blocks(Quant),
}

/// A layer's dimensions, dtypes and attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub dtype: DType,
    pub weight: Format,
    pub bias: Option<DType>,
    pub activation: Activation,
    /// Whether `x` must not be rounded to int8 beside a quantised weight.
    pub exact: bool,
}

impl Problem {
    pub fn validate(&self) -> Result<()> {
        validate::positive([("k", self.k), ("n", self.n)])?;
        validate::floats([("x", Some(self.dtype)), ("bias", self.bias)])?;
        match self.weight {
            Format::Dense(dtype) => validate::floats([("weight", Some(dtype))]),
            Format::Blocks(quant) => quant.row_bytes(self.k).map(drop),
        }
    }
}
