//! A record of the calls that a model makes, from which its backward pass and its memory follow.
//!
//! A tape's tensors are phantoms, with a layout and no memory, and any view of one can be an
//! argument. They all lie in one imaginary address space, so a view's offset says which buffer it
//! belongs to.

mod backward;
mod kernels;
mod program;

use std::ops::Range;

pub use self::program::Program;
use crate::{
    harness::{LINE, Request, TensorRole},
    op::*,
};

/// The shape, in bytes, of that address space, which is larger than any machine's memory.
const SPACE: [usize; 2] = [1 << 24; 2];

pub struct Tape {
    space: Tensor,
    /// In the order of their addresses.
    buffers: Vec<Storage>,
    calls: Vec<Call>,
    /// Activation checkpointing: the ranges of calls that the backward pass recomputes.
    checkpoints: Vec<Range<usize>>,
}

/// A buffer of a tape.
struct Storage {
    whole: Tensor,
    /// Its name, if the caller supplies it at each launch. Otherwise it lies in the workspace.
    name: Option<&'static str>,
    /// Whether it is a parameter, or depends on one.
    requires_grad: bool,
    /// The buffer that has its gradient, element for element.
    gradient: Option<usize>,
    /// In a gradient, the views that have been written so far.
    written: Vec<Tensor>,
}

#[derive(Clone)]
struct Call {
    work: Work,
    arguments: Vec<Argument>,
}

#[derive(Clone)]
struct Argument {
    name: &'static str,
    role: TensorRole,
    view: Tensor,
}

#[derive(Clone)]
enum Work {
    Operator(Box<Request>),
    Kernel(Primitive),
}

/// A small kernel of the tape's own, with nothing to tune. It reads `x`, and writes `y`.
#[derive(Clone, Copy, Debug)]
enum Primitive {
    /// Its formula may name `a` and `b`.
    Map(Formula),
    /// A copy in another type that shares the original's gradient, and so has no backward call.
    Cast,
    RepeatStreams,
    SumStreams,
    Positions,
    Constant(f32),
    MeanSquare,
    Noop,
}

impl Call {
    fn get(&self, name: &str) -> Option<&Tensor> {
        self.arguments.iter().find(|argument| argument.name == name).map(|argument| &argument.view)
    }

    fn reads(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.role != TensorRole::Output)
    }

    fn writes(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.role != TensorRole::Input)
    }
}

impl Tape {
    pub fn new() -> Result<Self> {
        let (buffers, calls, checkpoints) = Default::default();
        Ok(Self { space: Tensor::phantom(DType::U8, &SPACE)?, buffers, calls, checkpoints })
    }

    /// A tensor that lasts from its first use to its last.
    pub fn buffer(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let end = self
            .buffers
            .last()
            .map_or(0, |last| last.whole.byte_offset() + last.whole.size_in_bytes());
        if Tensor::phantom(dtype, shape)?.size_in_bytes().saturating_add(end + LINE)
            > self.space.len()
        {
            return Err(Error::OutOfMemory(
                "the model's tensors are past any machine's memory".into(),
            ));
        }
        let whole = self.space.carve(end.next_multiple_of(LINE), dtype, shape)?;
        self.buffers.push(Storage {
            whole: whole.clone(),
            name: None,
            requires_grad: false,
            gradient: None,
            written: Vec::new(),
        });
        Ok(whole)
    }

    /// A contiguous tensor that each launch is given under this name.
    pub fn external(
        &mut self,
        name: &'static str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        self.buffer(dtype, shape).inspect(|whole| self.expose(name, whole))
    }

    /// Has the caller supply this tensor's buffer, as for [`external`](Self::external).
    pub fn expose(&mut self, name: &'static str, tensor: &Tensor) {
        self.storage(tensor).name = Some(name);
    }

    /// Marks `parameter` as trainable. The backward pass writes its gradient to `gradient`.
    pub fn train(&mut self, parameter: &Tensor, gradient: &Tensor) {
        let gradient = Some(self.find(gradient));
        let storage = self.storage(parameter);
        (storage.requires_grad, storage.gradient) = (true, gradient);
    }

    /// Records an operator. An optional output that nothing goes on to read is left out.
    pub fn call<O: Op>(&mut self, op: O, args: O::Args<'_>) {
        let signature = O::signature();
        let arguments = signature.fields().enumerate().filter_map(|(at, name)| {
            let role = signature.tensors.iter().find(|port| port.name() == name)?.role;
            Some(Argument { name, role, view: O::tensor(&args, at)?.clone() })
        });
        self.push(Call {
            work: Work::Operator(Request::of(&op).into()),
            arguments: arguments.collect(),
        });
    }

    /// The number of calls so far.
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    /// Makes the calls from index `start` on a checkpoint, which the backward pass recomputes.
    pub fn checkpoint_since(&mut self, start: usize) {
        self.checkpoints.push(start..self.len());
    }

    /// A formula of `x`, and of `a` if it names that.
    pub fn map(
        &mut self,
        formula: Formula,
        x: &Tensor,
        a: Option<&Tensor>,
        dtype: DType,
    ) -> Result<Tensor> {
        self.primitive(Primitive::Map(formula), [Some(x), a, None], dtype, x.shape())
    }

    /// A parameter's whole buffer in another type.
    pub fn cast(&mut self, parameters: &Tensor, dtype: DType) -> Result<Tensor> {
        let copy = self.primitive(
            Primitive::Cast,
            [Some(parameters), None, None],
            dtype,
            parameters.shape(),
        )?;
        self.storage(&copy).gradient = self.storage(parameters).gradient;
        Ok(copy)
    }

    /// [tokens, width] as [tokens, streams, width].
    pub fn repeat_streams(&mut self, x: &Tensor, streams: usize) -> Result<Tensor> {
        self.primitive(
            Primitive::RepeatStreams,
            [Some(x), None, None],
            x.dtype(),
            &[x.shape()[0], streams, x.shape()[1]],
        )
    }

    pub fn sum_streams(&mut self, x: &Tensor) -> Result<Tensor> {
        self.primitive(
            Primitive::SumStreams,
            [Some(x), None, None],
            x.dtype(),
            &[x.shape()[0], x.shape()[2]],
        )
    }

    /// Each token's position in its sequence.
    pub fn positions(&mut self, batch: usize, seq: usize) -> Result<Tensor> {
        self.primitive(Primitive::Positions, [None; 3], DType::I32, &[batch, seq])
    }

    pub fn constant(&mut self, value: f32) -> Result<Tensor> {
        self.primitive(Primitive::Constant(value), [None; 3], DType::F32, &[1])
    }

    /// mean(x²), which a backward pass doesn't go through.
    pub fn mean_square(&mut self, x: &Tensor) -> Result<Tensor> {
        let parts = self.buffer(DType::F32, &[x.len().div_ceil(4096).min(1024), 1])?;
        self.primitive(Primitive::MeanSquare, [Some(x), Some(&parts), None], DType::F32, &[1])
    }

    /// A launch that does nothing.
    pub fn noop(&mut self) {
        self.push(Call { work: Work::Kernel(Primitive::Noop), arguments: Vec::new() });
    }

    fn primitive(
        &mut self,
        kernel: Primitive,
        inputs: [Option<&Tensor>; 3],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        self.buffer(dtype, shape).inspect(|y| self.push_primitive(kernel, inputs, y))
    }

    fn push_primitive(&mut self, kernel: Primitive, inputs: [Option<&Tensor>; 3], y: &Tensor) {
        let inputs = ["x", "a", "b"].into_iter().zip(inputs);
        let inputs = inputs.filter_map(|(name, view)| {
            Some(Argument { name, role: TensorRole::Input, view: view?.clone() })
        });
        let y = Argument { name: "y", role: TensorRole::Output, view: y.clone() };
        self.push(Call { work: Work::Kernel(kernel), arguments: inputs.chain([y]).collect() });
    }

    fn push(&mut self, call: Call) {
        let requires_grad = call.reads().any(|input| self.requires_grad(&input.view));
        call.writes().for_each(|output| self.storage(&output.view).requires_grad |= requires_grad);
        self.calls.push(call);
    }

    /// The buffer that this is a view of.
    fn find(&self, view: &Tensor) -> usize {
        self.buffers.partition_point(|storage| storage.whole.byte_offset() <= view.byte_offset())
            - 1
    }

    fn storage(&mut self, view: &Tensor) -> &mut Storage {
        let at = self.find(view);
        &mut self.buffers[at]
    }

    fn requires_grad(&self, view: &Tensor) -> bool {
        self.buffers[self.find(view)].requires_grad
    }

    /// How many elements into its buffer a view begins.
    fn start(&self, view: &Tensor) -> usize {
        (view.byte_offset() - self.buffers[self.find(view)].whole.byte_offset())
            / view.dtype().size()
    }

    /// The same view of another buffer.
    fn same_view_of(&self, view: &Tensor, buffer: usize) -> Result<Tensor> {
        self.buffers[buffer].whole.as_strided(view.shape(), view.strides(), self.start(view))
    }

    /// A new buffer of the same type and shape.
    fn buffer_like(&mut self, buffer: usize) -> Result<usize> {
        let whole = self.buffers[buffer].whole.clone();
        self.buffer(whole.dtype(), whole.shape()).map(|_| self.buffers.len() - 1)
    }
}
