//! WavLM's gated relative position bias in one launch: ONNX Runtime's `GatedRelativePositionBias`.
//!
//! ```text
//! p      = (query_layer + query_bias) · weight + bias, for each head of each token
//! u, r   = the sigmoids of the sums of p's two halves
//! output = (u · (r · eco_a − 1) + 2) · rel_pos
//! ```

mod kernels;
pub(crate) mod operator;
mod reference;
mod rival;
mod schedule;

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

use self::schedule::Cut;
use crate::{Error, Result, Tunables, validate};

/// The dimensions that a plan is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The sequences, which share `rel_pos`.
    pub batch: usize,
    /// The tokens in each.
    pub seq: usize,
    /// The attention heads.
    pub num_heads: usize,
    /// The elements of a query in one head.
    pub head_size: usize,
    /// The columns of `weight`, an even number.
    pub d: usize,
    /// The type of every tensor but the two biases.
    pub dtype: DType,
}

/// The tensors of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Tensors<'a> {
    /// `[batch, seq, num_heads · head_size]`. It may be a slice of a fused QKV projection.
    pub query_layer: &'a Tensor,
    /// `[num_heads · head_size]`, of any float type.
    pub query_bias: &'a Tensor,
    /// `[1, num_heads, seq, seq]`.
    pub rel_pos: &'a Tensor,
    /// `[head_size, d]`.
    pub weight: &'a Tensor,
    /// `[d]`, of any float type.
    pub bias: &'a Tensor,
    /// `[1, num_heads, 1, 1]`.
    pub eco_a: &'a Tensor,
    /// `[batch, num_heads, seq, seq]`.
    pub output: &'a Tensor,
}

/// A planned gated relative position bias.
#[derive(Clone, Debug)]
pub struct GatedRelPosBias {
    shape: Shape,
    cut: Cut,
    tunables: Tunables,
}

impl GatedRelPosBias {
    /// Plans it, choosing whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        shape.validate()?;
        let (cut, tunables) = schedule::choose(target, &shape, pinned)?;
        Ok(Self { shape, cut, tunables })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// Writes `output`, in one launch with no workspace.
    pub fn launch(&self, queue: &Queue, tensors: Tensors<'_>) -> Result<()> {
        self.shape.check(tensors)?;
        let (Shape { batch, seq, num_heads, head_size, d, .. }, output) =
            (self.shape, tensors.output);
        let query = &tensors.query_layer.reshape(&[batch, seq, num_heads, head_size])?;
        let query_bias = &tensors.query_bias.reshape(&[num_heads, head_size])?;
        let (rel_pos, eco_a) =
            (&tensors.rel_pos.select(0, 0)?, &tensors.eco_a.reshape(&[num_heads])?);
        let weight = &tensors.weight.reshape(&[head_size, 2, d / 2])?;
        let bias = &tensors.bias.reshape(&[2, d / 2])?;
        match self.cut.clone() {
            Cut::Teams(kernel) => {
                queue.launch(kernel.bind(query, query_bias, rel_pos, weight, bias, eco_a, output))
            }
            Cut::Simd(kernel) => {
                queue.launch(kernel.bind(query, query_bias, rel_pos, weight, bias, eco_a, output))
            }
        }
    }
}

impl Shape {
    fn validate(&self) -> Result<()> {
        let Self { num_heads, head_size, d, .. } = *self;
        validate::positive([("num_heads", num_heads), ("head_size", head_size), ("d", d)])?;
        if d % 2 == 1 {
            return Err(Error::Invalid(format!(
                "`weight` is [{head_size}, {d}], but its `d` should be even: each gate sums a half"
            )));
        }
        validate::floats([("query_layer", Some(self.dtype))])
    }

    fn check(&self, tensors: Tensors<'_>) -> Result<()> {
        let Self { batch, seq, num_heads, head_size, d, dtype } = *self;
        let (Tensors { query_bias, bias, .. }, width) =
            (tensors, num_heads.saturating_mul(head_size));
        validate::floats([("query_bias", Some(query_bias.dtype())), ("bias", Some(bias.dtype()))])?;
        validate::layout(
            "query_layer",
            Some(tensors.query_layer),
            Some(dtype),
            &[batch, seq, width],
        )?;
        validate::layout("query_bias", Some(query_bias), None, &[width])?;
        validate::layout("rel_pos", Some(tensors.rel_pos), Some(dtype), &[1, num_heads, seq, seq])?;
        validate::layout("weight", Some(tensors.weight), Some(dtype), &[head_size, d])?;
        validate::layout("bias", Some(bias), None, &[d])?;
        validate::layout("eco_a", Some(tensors.eco_a), Some(dtype), &[1, num_heads, 1, 1])?;
        validate::layout("output", Some(tensors.output), Some(dtype), &[batch, num_heads, seq, seq])
    }
}
