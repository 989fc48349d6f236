//! LayerNorm with a residual add, and its gradients.

mod kernels;
pub(crate) mod reference;

use super::common::{
    sums::SumParts,
    teams::{MAX_BLOCK, Teams, row_words},
};
use crate::op::*;

/// The longest row that a block's registers hold.
const MAX_HIDDEN: usize = 1 << 15;

/// A residual add and LayerNorm, in one pass.
///
/// `residual = x + skip`; `y = (residual − mean) / √(variance + epsilon) · gamma + beta`.
#[operator("layernorm", backward = Backward)]
#[rustfmt::skip]
pub struct Forward {
    #[dynamic] rows: usize,
    #[range(..=MAX_HIDDEN)] hidden: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(1e-5)] #[range(0.0..)] epsilon: f32,
    #[follows(dtype)] x_dtype: AnyFloat,
    #[follows(dtype)] skip_dtype: AnyFloat,
    #[follows(skip_dtype)] residual_dtype: AnyFloat,
    #[follows(dtype)] gamma_dtype: AnyFloat,

    #[tensor(x_dtype[..rows, hidden])] #[values(activations(self.epsilon))] x: Input,
    #[tensor(skip_dtype[..rows, hidden])] #[values(activations(self.epsilon))] skip: Option<Input>,
    #[tensor(gamma_dtype[hidden])] #[values(Values::uniform(0.5, 1.5))] gamma: Input,
    #[tensor(gamma_dtype[hidden], usual)] #[values(Values::normal(0.25))] beta: Option<Input>,
    #[tensor(dtype[..rows, hidden], in_place = x)] y: Output,
    /// The next layer's `skip`, and what a backward pass takes.
    #[tensor(residual_dtype[..rows, hidden], in_place = skip)] residual: Option<Output>,

    #[tune(gpu = [128, 256, 512])] block: usize,
    #[tune(gpu = [1, 2, 4, 8])] lane_words: usize,
    #[tune(cpu = [1, 4, 16])] rows_per_block: usize,
}

/// LayerNorm's gradients, summed in a fixed order.
///
/// `dx` and `dskip` have the same values, and may differ in type.
#[operator("layernorm-backward")]
#[rustfmt::skip]
pub struct Backward {
    #[dynamic] #[range(1..)] rows: usize,
    #[range(..=MAX_HIDDEN)] hidden: usize,
    #[default(DType::F32)] dtype: DType,
    #[default(1e-5)] #[range(0.0..)] epsilon: f32,
    /// Multiplies `dgamma` and `dbeta`: the inverse of a loss scale.
    #[default(1.0)] parameter_scale: f32,
    #[follows(dtype)] x_dtype: AnyFloat,
    #[follows(dtype)] skip_dtype: AnyFloat,
    #[follows(skip_dtype)] residual_dtype: AnyFloat,
    #[follows(dtype)] gamma_dtype: AnyFloat,

    #[tensor(residual_dtype[..rows, hidden])] #[values(activations(self.epsilon))] residual: Input,
    #[tensor(gamma_dtype[hidden])] #[values(Values::uniform(0.5, 1.5))] gamma: Input,
    #[tensor(dtype[..rows, hidden])] dy: Input,
    #[tensor(residual_dtype[..rows, hidden])] dresidual: Option<Input>,
    #[tensor(x_dtype[..rows, hidden], in_place = dy)] dx: Output,
    #[tensor(skip_dtype[..rows, hidden], in_place = dresidual)] dskip: Option<Output>,
    #[tensor(f32[hidden])] dgamma: Output,
    #[tensor(f32[hidden], usual)] dbeta: Option<Output>,

    #[tune(gpu = [128, 256, 512])] block: usize,
    #[tune(gpu = [128, 256, 512], cpu = [8, 32])] parts: usize,
}

/// Inputs with a nonzero mean, and with rows small enough for epsilon to matter. Those are left out
/// for a tiny epsilon, with which a constant row has no defined result.
fn activations(epsilon: f32) -> Values {
    let values = Values::uniform(-1.0, 2.0);
    if epsilon >= 1e-7 { values.quiet_rows(f64::from(epsilon).sqrt().min(1.0)) } else { values }
}

impl Op for Forward {
    type Cut = kernels::Layernorm;

    fn cut(&self, t: &ForwardTunables, _: &mut Workspace) -> Result<Self::Cut> {
        if !t.target.is_cuda() {
            let rows = t.rows_per_block.or((1024 / self.hidden).clamp(1, 8))?;
            return Ok(kernels::Layernorm { rows, lanes: 1 });
        }
        let words = row_words(self.hidden, DType::F32);
        let Teams { rows, lanes, .. } = Teams::choose([&t.block, &t.lane_words], words, 1, 6)?;
        Ok(kernels::Layernorm { rows, lanes })
    }

    fn launch(&self, kernel: &Self::Cut, queue: &Queue, args: ForwardArgs) -> Result<()> {
        let ForwardArgs { x, skip, gamma, beta, y, residual, .. } = args;
        queue.launch(kernel.clone().bind(x, skip, gamma, beta, y, residual, self.epsilon))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        reference::outputs(inputs, self.epsilon.into())
    }
}

impl Op for Backward {
    /// The kernel, and each block's sums for `dgamma` and `dbeta`.
    type Cut = (kernels::LayernormBackward, [Buffer<2>; 2]);

    fn cut(&self, t: &BackwardTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        let (lanes, parts) = match t.target.is_cuda() {
            true => {
                let lanes = self.hidden.div_ceil(8).next_multiple_of(32).min(MAX_BLOCK);
                (t.block.multiple(lanes, 32)?, t.parts.or(256)?)
            }
            false => (1, t.parts.or(16)?),
        };
        let sums = [(); 2].map(|()| workspace.scratch(DType::F32, [parts, self.hidden]));
        Ok((kernels::LayernormBackward { lanes }, sums))
    }

    fn launch(&self, (kernel, sums): &Self::Cut, queue: &Queue, args: BackwardArgs) -> Result<()> {
        let BackwardArgs { residual, gamma, dy, dresidual, dx, dskip, dgamma, dbeta, workspace } =
            args;
        let (of_gamma, of_beta) = (&sums[0].of(workspace)?, sums[1].of(workspace)?);
        let of_beta = dbeta.and(Some(&of_beta));
        queue.launch(kernel.clone().bind(
            residual,
            gamma,
            dy,
            dresidual,
            dx,
            dskip,
            of_gamma,
            of_beta,
            self.epsilon,
        ))?;
        queue.launch(SumParts.bind(of_gamma, of_beta, dgamma, dbeta, self.parameter_scale))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        reference::gradients(inputs, self.epsilon.into(), self.parameter_scale.into())
    }
}
