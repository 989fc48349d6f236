//! A residual add and RMSNorm in one launch: ONNX Runtime's `SkipSimplifiedLayerNormalization`.
//!
//! ```text
//! residual = input + skip + bias
//! output   = residual / sqrt(mean(residual²) + epsilon) · gamma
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

/// A norm's dimensions and attributes. The number of rows is left to each launch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shape {
    /// The length of a row.
    pub hidden: usize,
    /// The type of every tensor but `bias`.
    pub dtype: DType,
    /// What is added to a row's mean square.
    pub epsilon: f32,
}

impl Shape {
    /// Rows of `hidden` elements.
    pub const fn new(hidden: usize, dtype: DType, epsilon: f32) -> Self {
        Self { hidden, dtype, epsilon }
    }

    fn validate(&self) -> Result<()> {
        let Self { hidden, dtype, epsilon } = *self;
        validate::sizes([("hidden", hidden)])?;
        validate::float("input", dtype)?;
        if !(0.0..f32::INFINITY).contains(&epsilon) {
            let message = format!("`epsilon` is {epsilon}, but should be finite and at least 0");
            return Err(Error::Invalid(message));
        }
        Ok(())
    }
}

/// A planned skip-RMSNorm. One compiled kernel serves every number of rows.
///
/// ```
/// use kdsl::DType::F32;
/// use kdsl_ops::{Tunables, skip_rmsnorm::{Shape, SkipRmsnorm, Tensors}};
///
/// let device = kdsl_runtime::Device::cpu()?;
/// let norm = SkipRmsnorm::new(device.target(), Shape::new(2, F32, 7.0), &Tunables::new())?;
/// let (x, stream) = (device.upload(&[1, 2], &[1f32, -5.])?, device.upload(&[1, 2], &[2f32, 2.])?);
/// let gamma = device.upload(&[2], &[1f32, 2.])?;
/// // In place: `x` is normalised, and `stream` takes the sum.
/// let (output, residual) = (&x, Some(&stream));
/// let tensors = Tensors { input: &x, skip: &stream, gamma: &gamma, bias: None, output, residual };
/// norm.launch(&device.queue(), tensors)?;
/// assert_eq!((x.to_f64()?, stream.to_f64()?), (vec![0.75, -1.5], vec![3., -3.]));
/// # Ok::<(), kdsl_ops::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SkipRmsnorm {
    shape: Shape,
    cut: Cut,
    chosen: Chosen,
}

/// The tensors of a launch. All but `bias` have the plan's dtype, and rows may be strided.
#[derive(Clone, Copy, Debug)]
pub struct Tensors<'a> {
    /// `[rows, hidden]` or `[batch, seq, hidden]`.
    pub input: &'a Tensor,
    /// Like `input`, or one sequence of it that all share: `[1, seq, hidden]` or `[seq, hidden]`.
    pub skip: &'a Tensor,
    /// `[hidden]`.
    pub gamma: &'a Tensor,
    /// `[hidden]`, of any float type.
    pub bias: Option<&'a Tensor>,
    /// Like `input`, and it may be `input` itself.
    pub output: &'a Tensor,
    /// Like `input`, and it may be `skip` itself. What is normalised is this sum before rounding.
    pub residual: Option<&'a Tensor>,
}

impl SkipRmsnorm {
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

    /// Writes `output`, and `residual` if there is one, in one launch with no workspace.
    pub fn launch(&self, queue: &Queue, tensors: Tensors<'_>) -> Result<()> {
        self.chosen.check(queue)?;
        let (Shape { hidden, dtype, epsilon }, Tensors { gamma, bias, .. }) = (self.shape, tensors);
        let rows = |name, tensor: &Tensor| validate::rows(name, tensor, dtype, hidden);
        let like_input = |name, tensor: &Tensor| {
            validate::tensor(name, tensor, dtype, tensors.input.shape())?;
            rows(name, tensor)
        };
        let input = &rows("input", tensors.input)?;
        check_skip(tensors.input.shape(), tensors.skip.shape())?;
        let skip = &match (tensors.skip.shape(), tensors.skip.strides()) {
            // A view that repeats one sequence has no single stride from row to row.
            ([(2..), _, _], [0, ..]) => rows("skip", &tensors.skip.select(0, 0)?)?,
            _ => rows("skip", tensors.skip)?,
        };
        validate::tensor("gamma", gamma, dtype, &[hidden])?;
        validate::bias("bias", bias, hidden)?;
        let output = &like_input("output", tensors.output)?;
        let residual = tensors.residual.map(|tensor| like_input("residual", tensor)).transpose()?;
        let (residual, repeat_skip) = (residual.as_ref(), skip.shape() != input.shape());
        match self.cut {
            Cut::OnePass { rows, lanes, cluster, stream_bytes } => {
                let kernel =
                    kernels::SkipRmsnorm { rows, lanes, cluster, stream_bytes, repeat_skip };
                queue.launch(kernel.bind(input, skip, gamma, bias, output, residual, epsilon))
            }
            Cut::TwoPass { lanes, step } => {
                let kernel = kernels::SkipRmsnormTwoPass { lanes, step, repeat_skip };
                queue.launch(kernel.bind(input, skip, gamma, bias, output, residual, epsilon))
            }
        }
    }
}

/// Refuses a `skip` that is neither like `input` nor one sequence of it.
fn check_skip(input: &[usize], skip: &[usize]) -> Result<()> {
    let others = match *input {
        _ if skip == input => return Ok(()),
        [_, seq, hidden] if skip == [seq, hidden] || skip == [1, seq, hidden] => return Ok(()),
        [_, seq, hidden] => format!(", {:?} or {:?}", [1, seq, hidden], [seq, hidden]),
        _ => String::new(),
    };
    Err(Error::Invalid(format!(
        "`skip` is {skip:?}, but beside `input` it should be {input:?}{others}"
    )))
}
