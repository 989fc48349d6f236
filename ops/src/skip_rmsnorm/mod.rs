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
use crate::{Error, Result, Tunables, validate};

/// A planned skip-RMSNorm. One compiled kernel serves every number of rows.
///
/// ```
/// use kdsl::DType::F32;
/// use kdsl_ops::{Tunables, skip_rmsnorm::{SkipRmsnorm, Tensors}};
///
/// let device = kdsl_runtime::Device::cpu()?;
/// let norm = SkipRmsnorm::new(device.target(), 2, F32, 7.0, &Tunables::new())?;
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
    hidden: usize,
    dtype: DType,
    epsilon: f32,
    cut: Cut,
    tunables: Tunables,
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
    /// Plans it for rows of `hidden` elements, choosing whatever `pinned` leaves open.
    pub fn new(
        target: Target,
        hidden: usize,
        dtype: DType,
        epsilon: f32,
        pinned: &Tunables,
    ) -> Result<Self> {
        check_attributes(hidden, dtype, epsilon)?;
        let (cut, tunables) = schedule::choose(target, hidden, dtype, pinned)?;
        Ok(Self { hidden, dtype, epsilon, cut, tunables })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// Writes `output`, and `residual` if there is one, in one launch with no workspace.
    pub fn launch(&self, queue: &Queue, tensors: Tensors<'_>) -> Result<()> {
        self.check(tensors)?;
        let Tensors { gamma, bias, .. } = tensors;
        let as_rows = |tensor: &Tensor| match tensor.rank() {
            2 => tensor.dynamic(0),
            _ => tensor.reshape(&[tensor.len() / self.hidden, self.hidden])?.dynamic(0),
        };
        let input = &as_rows(tensors.input)?;
        let skip = &match (tensors.skip.shape(), tensors.skip.strides()) {
            // A view that repeats one sequence has no single stride from row to row.
            ([(2..), _, _], [0, ..]) => as_rows(&tensors.skip.select(0, 0)?)?,
            _ => as_rows(tensors.skip)?,
        };
        let (output, residual) = (&as_rows(tensors.output)?, tensors.residual.map(as_rows));
        let (residual, epsilon) = (residual.transpose()?, self.epsilon);
        let (residual, repeat_skip) = (residual.as_ref(), skip.len() != input.len());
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

    fn check(&self, tensors: Tensors<'_>) -> Result<()> {
        let (&Self { hidden, dtype, .. }, input) = (self, tensors.input);
        let shape = input.shape();
        if input.dtype() != dtype || shape.last() != Some(&hidden) {
            let wanted = format!("{dtype}[rows, {hidden}] or {dtype}[batch, seq, {hidden}]");
            return Err(Error::Invalid(format!("`input` is {input}, but should be {wanted}")));
        }
        check_skip(shape, tensors.skip.shape())?;
        validate::layout("skip", Some(tensors.skip), Some(dtype), tensors.skip.shape())?;
        validate::layout("gamma", Some(tensors.gamma), Some(dtype), &[hidden])?;
        validate::layout("output", Some(tensors.output), Some(dtype), shape)?;
        validate::floats([("bias", tensors.bias.map(Tensor::dtype))])?;
        validate::layout("bias", tensors.bias, None, &[hidden])?;
        validate::layout("residual", tensors.residual, Some(dtype), shape)
    }
}

/// Its dimensions, dtypes and attributes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem {
    pub rows: usize,
    pub hidden: usize,
    /// The rows of `skip`, which repeat where they are fewer than `rows`.
    pub skip_rows: usize,
    pub dtype: DType,
    pub bias: Option<DType>,
    pub residual: bool,
    pub epsilon: f32,
}

/// Refuses a `skip` that is neither like `input` nor one sequence of it.
pub(crate) fn check_skip(input: &[usize], skip: &[usize]) -> Result<()> {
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

fn check_attributes(hidden: usize, dtype: DType, epsilon: f32) -> Result<()> {
    validate::positive([("hidden", hidden)])?;
    validate::floats([("input", Some(dtype))])?;
    if !(0.0..f32::INFINITY).contains(&epsilon) {
        return Err(Error::Invalid(format!(
            "`epsilon` is {epsilon}, but should be finite and at least 0"
        )));
    }
    Ok(())
}
