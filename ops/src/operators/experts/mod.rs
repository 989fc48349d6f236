//! Gated MLPs: the routed experts of a mixture, or a dense model's one.

mod gemv;
mod kernels;
mod reference;
mod rows;
mod schedule;
mod tiles;
mod wgmma;

use self::schedule::Cut;
use super::{
    common::QUIET,
    linear::{Format, inputs},
};
use crate::op::*;

/// Each token's experts, which are gated MLPs, and their weighted sum.
///
/// `y = Σ weights·down(activation(gate(x))·up(x))`, over the `top_k` experts that `ids` names. An id
/// that is no expert's, such as a padded row's −1, adds nothing. Quantised weights are packed first.
#[operator("experts")]
#[rustfmt::skip]
pub struct Forward {
    #[up_to] m: usize,
    hidden: usize,
    /// The width of an expert's inner layer.
    width: usize,
    #[default(1)] #[range(..=4096)] experts: usize,
    #[default(1)] #[range(..=64)] top_k: usize,
    /// Without routing there is one expert, and there are no `ids` and `weights`.
    #[default(true)] routed: bool,
    #[default(DType::F32)] dtype: DType,
    #[default(dtype)] w_dtype: Format,
    #[follows(w_dtype)] down_dtype: Format,
    #[default(Gate::Silu)] activation: Gate,
    /// Applied to `x`, whose type its result is rounded to.
    #[default(Formula::X)] prologue: Formula,
    /// Applied to the weighted sum.
    #[default(Formula::X)] epilogue: Formula,

    #[tensor(dtype[..m, hidden])] #[values(Values::normal(1.0).quiet_rows(QUIET))] x: Input,
    #[tensor(i32[..m, top_k], when(routed in [true]))] #[values(reference::ids(*self))] ids: Input,
    #[tensor(f32[..m, top_k], when(routed in [true]))] #[values(Values::uniform(0.25, 1.0))] weights: Input,
    /// Each expert's gate, and then its up projection.
    #[tensor(w_dtype[experts, 2 * width, hidden], packed)] #[values(inputs::weights(self.w_dtype, self.hidden))] gate_up: Input,
    #[tensor(down_dtype[experts, hidden, width], packed)] #[values(inputs::weights(self.down_dtype, self.width))] down: Input,
    #[tensor(dtype[experts, 2 * width], any_float)] #[values(Values::normal(0.25))] gate_up_bias: Option<Input>,
    #[tensor(dtype[experts, hidden], any_float)] #[values(Values::normal(0.25))] down_bias: Option<Input>,
    #[tensor(dtype[..m, hidden], any_float, of = prologue)] #[tensor(dtype[..m, hidden], any_float, of = epilogue)] a: Input,
    #[tensor(dtype[..m, hidden], any_float, of = prologue)] #[tensor(dtype[..m, hidden], any_float, of = epilogue)] b: Input,
    #[tensor(dtype[..m, hidden], any_float, of = prologue)] #[tensor(dtype[..m, hidden], any_float, of = epilogue)] c: Input,
    #[tensor(dtype[..m, hidden], any_float, of = prologue)] #[tensor(dtype[..m, hidden], any_float, of = epilogue)] d: Input,
    #[tensor(dtype[..m, hidden])] y: Output,

    #[tune] schedule: schedule::Kind,
    #[tune] block_m: usize, #[tune] block_n: usize, #[tune] tokens: usize, #[tune] warps: usize,
    #[tune] stages: usize,
}

/// The function of a gated MLP's gate.
#[derive(Choice, Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gate {
    /// SwiGLU.
    Silu,
    /// GeGLU, by the error function.
    Gelu,
    /// GeGLU, by tanh.
    GeluTanh,
}

impl Gate {
    fn formula(self) -> Formula {
        match self {
            Self::Silu => Formula::X.silu(),
            Self::Gelu => Formula::X.gelu(),
            Self::GeluTanh => Formula::X.gelu_tanh(),
        }
    }
}

impl Forward {
    /// A weight's format, and its shape as a stack of matrices.
    fn stack(&self, name: &str) -> (Format, [usize; 3]) {
        match name {
            "gate_up" => (self.w_dtype, [2 * self.experts, self.width, self.hidden]),
            _ => (self.down_dtype, [self.experts, self.hidden, self.width]),
        }
    }
}

impl Op for Forward {
    type Cut = Cut;

    fn cut(&self, t: &ForwardTunables, workspace: &mut Workspace) -> Result<Cut> {
        Cut::choose(self, t, workspace)
    }

    fn launch(&self, cut: &Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        if args.x.is_empty() { Ok(()) } else { cut.launch(self, queue, args) }
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [want, bound, spread] = reference::y(self, inputs);
        vec![Expect::in_norm("y", want, bound, spread)]
    }

    fn validate(&self) -> Result<()> {
        let Self { m, experts, top_k, .. } = *self;
        if !self.routed && (experts, top_k) != (1, 1) {
            return Err(Error::Invalid(
                "with routed=false, `experts` and `top_k` should be 1".into(),
            ));
        }
        if m.saturating_mul(top_k) > 1 << 24 {
            return Err(Error::Limit(format!(
                "{m} tokens of {top_k} experts each are past the limit of 2²⁴"
            )));
        }
        self.w_dtype.check_rows("gate_up", "hidden", self.hidden)?;
        self.down_dtype.check_rows("down", "width", self.width)?;
        self.prologue.check_apart(self.epilogue)
    }

    fn candidates(&self, t: &ForwardTunables) -> Vec<Tunables> {
        schedule::candidates(self, t)
    }

    fn flops(&self) -> Option<f64> {
        Some(6.0 * (self.m * self.top_k) as f64 * self.hidden as f64 * self.width as f64)
    }

    /// Counts the weights of the expected number of distinct experts, under uniform routing.
    fn bytes_moved(&self) -> Option<f64> {
        let unchosen = (1.0 - self.top_k as f64 / self.experts as f64).max(0.0).powf(self.m as f64);
        let bytes = |name| {
            let (format, mut shape) = self.stack(name);
            let element = if let Format::Dense(dtype) = format { dtype.size() } else { 1 };
            format
                .adjust(&mut shape)
                .map_or(0.0, |()| shape.iter().fold(element as f64, |all, &dim| all * dim as f64))
        };
        let activations = 2.0 * self.m as f64 * (self.hidden * self.dtype.size()) as f64;
        Some((1.0 - unchosen) * (bytes("gate_up") + bytes("down")) + activations)
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        if matches!(tensor, "gate_up" | "down") {
            self.stack(tensor).0.adjust(shape)
        } else {
            Ok(())
        }
    }

    fn packed_bytes(&self, cut: &Cut, name: &str) -> usize {
        let (format, [matrices, n, k]) = self.stack(name);
        format.packing(k).map_or(0, |packing| packing.bytes(cut.target, n).saturating_mul(matrices))
    }

    fn pack(
        &self,
        cut: &Cut,
        queue: &Queue,
        name: &str,
        weight: &Tensor,
        packed: &Tensor,
    ) -> Result<()> {
        let (format, [matrices, n, k]) = self.stack(name);
        let Some(packing) = format.packing(k) else { return Ok(()) };
        let (bytes, each) = (packing.bytes(cut.target, n), matrices / self.experts);
        (0..matrices).try_for_each(|at| {
            let rows = weight.select(0, at / each)?.narrow(0, at % each * n, n)?;
            packing.pack(queue, &rows, &packed.narrow(0, at * bytes, bytes)?)
        })
    }
}
