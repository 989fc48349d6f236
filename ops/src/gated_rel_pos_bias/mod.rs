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
use crate::{
    Error, Result, Tunables,
    choices::{Choices, Chosen},
    validate,
};

/// A bias's dimensions and type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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

impl Shape {
    /// From the dimensions of the queries, split by head, and the columns of `weight`.
    pub const fn new(
        [batch, seq, num_heads, head_size]: [usize; 4],
        d: usize,
        dtype: DType,
    ) -> Self {
        Self { batch, seq, num_heads, head_size, d, dtype }
    }

    fn validate(&self) -> Result<()> {
        let Self { batch, seq, num_heads, head_size, d, dtype } = *self;
        validate::counts([("batch", batch), ("seq", seq)])?;
        validate::sizes([("num_heads", num_heads), ("head_size", head_size), ("d", d)])?;
        validate::counts([("num_heads*head_size", num_heads * head_size)])?;
        if d % 2 == 1 {
            return Err(Error::Invalid(format!(
                "`weight` is [{head_size}, {d}], but its `d` should be even: each gate sums a half"
            )));
        }
        validate::float("query_layer", dtype)
    }

    fn check(&self, tensors: Tensors<'_>) -> Result<()> {
        let Self { batch, seq, num_heads, head_size, d, dtype } = *self;
        let width = num_heads * head_size;
        validate::tensor("query_layer", tensors.query_layer, dtype, &[batch, seq, width])?;
        validate::bias("query_bias", tensors.query_bias, width)?;
        validate::tensor("rel_pos", tensors.rel_pos, dtype, &[1, num_heads, seq, seq])?;
        validate::tensor("weight", tensors.weight, dtype, &[head_size, d])?;
        validate::bias("bias", tensors.bias, d)?;
        validate::tensor("eco_a", tensors.eco_a, dtype, &[1, num_heads, 1, 1])?;
        validate::tensor("output", tensors.output, dtype, &[batch, num_heads, seq, seq])
    }
}

/// The tensors of a launch. They may be strided.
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
///
/// The shape's own `batch` and `seq` have a kernel to themselves. A launch may have any others,
/// which share one kernel for each alignment of a row: four at most. Plan for the largest.
///
/// ```
/// use kdsl::DType::F32;
/// use kdsl_ops::{Tunables, gated_rel_pos_bias::{GatedRelPosBias, Shape, Tensors}};
///
/// let device = kdsl_runtime::Device::cpu()?;
/// let shape = Shape::new([1, 1, 1, 8], 2, F32);
/// let plan = GatedRelPosBias::new(device.target(), shape, &Tunables::new())?;
/// let tensors = Tensors {
///     query_layer: &device.zeros(F32, &[1, 1, 8])?,
///     query_bias: &device.zeros(F32, &[8])?,
///     rel_pos: &device.upload(&[1, 1, 1, 1], &[2f32])?,
///     weight: &device.zeros(F32, &[8, 2])?,
///     bias: &device.zeros(F32, &[2])?,
///     eco_a: &device.upload(&[1, 1, 1, 1], &[4f32])?,
///     output: &device.zeros(F32, &[1, 1, 1, 1])?,
/// };
/// plan.launch(&device.queue(), tensors)?;
/// assert_eq!(tensors.output.to_f64()?, [5.0]); // both gates are ½
/// # Ok::<(), kdsl_ops::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GatedRelPosBias {
    shape: Shape,
    cut: Cut,
    chosen: Chosen,
}

impl GatedRelPosBias {
    /// Plans it, choosing whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        shape.validate()?;
        let mut choices = Choices::new(target, pinned);
        Ok(Self { shape, cut: schedule::choose(&shape, &mut choices)?, chosen: choices.finish() })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.chosen.tunables
    }

    /// Writes `output`, in one launch with no workspace.
    pub fn launch(&self, queue: &Queue, tensors: Tensors<'_>) -> Result<()> {
        self.chosen.check(queue)?;
        let shape = match *tensors.query_layer.shape() {
            [batch, seq, _] => Shape { batch, seq, ..self.shape },
            _ => self.shape,
        };
        shape.check(tensors)?;
        if shape == self.shape {
            return self.run(queue, tensors, false);
        }
        let dynamic = Tensors {
            query_layer: &tensors.query_layer.dynamic(0)?.dynamic(1)?,
            rel_pos: &tensors.rel_pos.dynamic(2)?.dynamic(3)?,
            output: &tensors.output.dynamic(0)?.dynamic(2)?.dynamic(3)?,
            ..tensors
        };
        self.run(queue, dynamic, true)
    }

    fn run(&self, queue: &Queue, tensors: Tensors<'_>, any_seq: bool) -> Result<()> {
        let Tensors { query_layer: query, query_bias, rel_pos, weight, bias, eco_a, output } =
            tensors;
        match self.cut {
            Cut::Teams { rows, lanes, step, sequences } => {
                let kernel = kernels::GatedRelPosBias { rows, lanes, step, sequences };
                queue.launch(kernel.bind(query, query_bias, rel_pos, weight, bias, eco_a, output))
            }
            Cut::Simd { rows, sequences, stream } => {
                let kernel = kernels::GatedRelPosBiasSimd { rows, sequences, stream, any_seq };
                queue.launch(kernel.bind(query, query_bias, rel_pos, weight, bias, eco_a, output))
            }
        }
    }
}
