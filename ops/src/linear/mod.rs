//! A linear layer: `y = activation(x·weightᵀ + bias)`, with a dense or a quantised weight.

mod blocks;
mod dense_cpu;
mod dense_gpu;
mod epilogue;
pub(crate) mod gemm;
mod layer;
pub(crate) mod operator;
mod plan;
mod quant;
mod quantised;
mod reference;
mod rival;
#[cfg(test)]
mod tests;

use kdsl::DType;

pub use self::{
    layer::{Layer, Linear},
    quant::Quant,
};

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
#[non_exhaustive]
pub enum Format {
    /// `[n, k]` floats.
    Dense(DType),
    /// `[n, bytes of a row]` of `u8`.
    Blocks(Quant),
}

/// A layer and a number of rows, as the reference and the rivals see them.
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
    pub fn layer(&self) -> Layer {
        let Self { k, n, dtype, weight, activation, exact, .. } = *self;
        Layer { k, n, dtype, weight, activation, exact }
    }
}
