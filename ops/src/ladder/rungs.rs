//! Each rung's launches, in order.

use kdsl::Target;
use kdsl_runtime::{Queue, Tensor};

use super::{
    Model, Rung,
    kernels::Noop,
    layers::{Builder, Dense, Heads, Loss, Product, Rational},
};
use crate::{
    Result, Tunables,
    grkan::Grkan,
    harness::{Plan, Tensors},
    linear::{Activation, gemm::Fused},
    validate,
    workspace::{Arena, Buffer},
};

pub(super) struct RungPlan {
    work: Work,
    workspace_bytes: usize,
}

enum Work {
    Noop,
    Grkan(Grkan),
    Linear(Product),
    Training(Box<Step>),
}

/// A training step of two linear layers with something between them.
struct Step {
    /// What the GR-KAN MLP has before its first linear layer.
    entry: Option<Rational>,
    first: Dense,
    /// The first layer's result, and its gradient.
    hidden: [Buffer<2>; 2],
    middle: Middle,
    second: Dense,
    loss: Loss,
}

enum Middle {
    /// It has no launch of its own, being the epilogue of a product each way. This is its result.
    Gelu(Buffer<2>),
    Rational(Box<Rational>),
    Attention(Box<Heads>),
}

impl RungPlan {
    pub fn new(target: Target, model: Model) -> Result<Self> {
        let b = &mut Builder { target, model, arena: Arena::default() };
        let (width, [hidden, _]) = (model.width, model.hidden());
        if model.rung != Rung::Noop {
            validate::counts([("batch*seq", model.tokens())])?;
        }
        let work = match model.rung {
            Rung::Noop => Work::Noop,
            Rung::Grkan => Work::Grkan(Grkan::new(target, model.grkan(width), &Tunables::new())?),
            Rung::Linear => Work::Linear(Product::new(b, [model.tokens(), width, hidden])?),
            Rung::GrkanMlp => {
                let entry = Rational::new(b, ["a1", "b1", "da1", "db1"], width)?;
                let middle = Rational::new(b, ["a2", "b2", "da2", "db2"], hidden)?;
                Step::plan(Some(entry), Middle::Rational(middle.into()), b)?
            }
            Rung::GeluMlp => Step::plan(None, Middle::Gelu(b.activation(hidden)), b)?,
            Rung::SelfAttention => Step::plan(None, Middle::Attention(Heads::new(b)?.into()), b)?,
        };
        Ok(Self { work, workspace_bytes: b.arena.bytes })
    }
}

impl Plan for RungPlan {
    fn tunables(&self) -> Tunables {
        Tunables::new()
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn launch(&self, queue: &Queue, t: &Tensors) -> Result<()> {
        match &self.work {
            Work::Noop => queue.launch(Noop.bind()),
            Work::Grkan(grkan) => grkan.launch(queue, &t["x"], &t["a1"], &t["b1"], &t["y"]),
            Work::Linear(product) => {
                let operands = [&by_token(&t["x"])?, &t["weight1"], &by_token(&t["y"])?];
                let biased = Fused { bias: Some(&t["bias1"]), ..Fused::default() };
                product.launch(queue, t, operands, biased)
            }
            Work::Training(step) => {
                let inputs = step.forward(queue, t)?;
                step.backward(queue, t, inputs.each_ref())
            }
        }
    }
}

/// [batch, seq, channels] as [tokens, channels].
fn by_token(tensor: &Tensor) -> Result<Tensor> {
    let channels = tensor.shape()[2];
    tensor.reshape(&[tensor.len() / channels, channels])
}

impl Step {
    fn plan(entry: Option<Rational>, middle: Middle, b: &mut Builder) -> Result<Work> {
        let (width, [wide, mixed]) = (b.model.width, b.model.hidden());
        Ok(Work::Training(Box::new(Self {
            entry,
            first: Dense::new(b, ["weight1", "bias1", "dweight1", "dbias1"], [width, wide])?,
            hidden: [b.activation(wide), b.activation(wide)],
            middle,
            second: Dense::new(b, ["weight2", "bias2", "dweight2", "dbias2"], [mixed, width])?,
            loss: Loss::new(b),
        })))
    }

    /// Writes `y` and the loss, and gives the two linear layers' inputs.
    fn forward(&self, queue: &Queue, t: &Tensors) -> Result<[Tensor; 2]> {
        let (hidden, plain) = (&self.hidden[0].of(&t.workspace)?, Fused::default());
        let x = match &self.entry {
            Some(entry) => entry.forward(queue, t, &t["x"])?,
            None => by_token(&t["x"])?,
        };
        let mixed = match &self.middle {
            Middle::Gelu(result) => {
                let result = result.of(&t.workspace)?;
                let gelu = Fused { activation: Activation::Gelu, saved: Some(hidden), ..plain };
                self.first.forward(queue, t, [&x, &result], gelu)?;
                result
            }
            Middle::Rational(rational) => {
                self.first.forward(queue, t, [&x, hidden], plain)?;
                rational.forward(queue, t, hidden)?
            }
            Middle::Attention(heads) => {
                self.first.forward(queue, t, [&x, hidden], plain)?;
                heads.forward(queue, t, hidden)?
            }
        };
        self.second.forward(queue, t, [&mixed, &by_token(&t["y"])?], plain)?;
        self.loss.launch(queue, t)?;
        Ok([x, mixed])
    }

    fn backward(&self, queue: &Queue, t: &Tensors, [x, mixed]: [&Tensor; 2]) -> Result<()> {
        let of = |buffer: &Buffer<2>| buffer.of(&t.workspace);
        let (hidden, dhidden) = (&of(&self.hidden[0])?, &of(&self.hidden[1])?);
        // The scaled loss's gradient is `y` itself.
        let (dy, plain) = (&by_token(&t["y"])?, Fused::default());
        self.second.parameter_gradients(queue, t, [mixed, dy])?;
        match &self.middle {
            Middle::Gelu(_) => {
                let slope = Fused { activation: Activation::Gelu, slope_at: Some(hidden), ..plain };
                self.second.input_gradient(queue, t, [dy, dhidden], slope)?;
            }
            Middle::Rational(rational) => {
                self.second.input_gradient(queue, t, [dy, &of(&rational.dy)?], plain)?;
                rational.backward(queue, t, hidden, Some(dhidden))?;
            }
            Middle::Attention(heads) => {
                self.second.input_gradient(queue, t, [dy, &of(&heads.dy)?], plain)?;
                heads.backward(queue, t, hidden, dhidden)?;
            }
        }
        self.first.parameter_gradients(queue, t, [x, dhidden])?;
        let Some(entry) = &self.entry else { return Ok(()) };
        self.first.input_gradient(queue, t, [dhidden, &of(&entry.dy)?], plain)?;
        entry.backward(queue, t, &t["x"], None)
    }
}
