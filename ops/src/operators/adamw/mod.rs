//! An optimiser's whole step, with no decision left to the host.

mod kernels;
pub(crate) mod reference;

use self::kernels::{AdamwNorm, AdamwUpdate, VERDICT};
use super::common::exact::EPSILON;
use crate::op::*;

/// AdamW on all of a model's parameters, with unscaling, the overflow test and clipping.
///
/// The gradients are divided by the loss scale and clipped to a global norm of `clip`. If that norm
/// isn't finite, nothing changes but the `scaler`. It is two launches.
#[operator("adamw")]
#[rustfmt::skip]
pub struct Step {
    n: usize,
    #[dynamic] #[default(1e-3)] #[range(0.0..)] lr: f32,
    #[default(0.9)] #[range(0.0..1.0)] beta1: f32,
    #[default(0.999)] #[range(0.0..1.0)] beta2: f32,
    #[default(1e-8)] #[range(0.0..)] epsilon: f32,
    #[default(0.01)] #[range(0.0..)] weight_decay: f32,
    /// 0 clips nothing.
    #[default(1.0)] #[range(0.0..)] clip: f32,
    /// The steps without an overflow after which the loss scale doubles.
    #[default(2000)] #[range(1..=1 << 24)] growth_interval: i32,

    #[tensor(f32[n])] #[values(quiet(Values::normal(1.0), 1e-7))] gradients: Input,
    #[tensor(f32[n])] parameters: State,
    /// The running means of the gradients, and of their squares.
    #[tensor(f32[n])] #[values(quiet(Values::normal(0.1), 1e-7))] m: State,
    #[tensor(f32[n])] #[values(quiet(Values::uniform(1e-4, 1e-2), 1e-14))] v: State,
    /// How many steps have been made, skipped ones aside.
    #[tensor(i32[1])] #[values(Values::each(|_| 6.0))] steps: State,
    /// The loss scale, which an overflow halves; and the steps since it last changed.
    #[tensor(f32[2], usual)] #[values(Values::each(|at| [0.25, 3.0][at]))] scaler: Option<State>,
    /// The gradients' norm, unscaled and not yet clipped.
    #[tensor(f32[1], usual)] norm: Option<Output>,

    #[tune(gpu = [2048, 8192], cpu = [16384, 262144])] elements_per_block: usize,
}

/// Scales every eighth element down to where epsilon matters.
fn quiet(values: Values, small: f64) -> Values {
    values.amended(move |_, drawn| {
        drawn.edited([0], |_, at, value| if at % 8 == 1 { value * small } else { value })
    })
}

impl Op for Step {
    /// The update kernel, and the norm kernel's `arrived`, `parts` and `verdict`.
    type Cut = (AdamwUpdate, [Buffer<1>; 3]);

    fn cut(&self, t: &StepTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        let usual = if t.target.is_cuda() { 2048 } else { 65536 };
        let buffers = [
            workspace.counter(DType::I32, [1]),
            workspace.scratch(DType::F32, [self.n.div_ceil(16384).min(2048)]),
            workspace.scratch(DType::F32, [VERDICT]),
        ];
        Ok((AdamwUpdate { elements: t.elements_per_block.at_most(usual, self.n)? }, buffers))
    }

    fn launch(&self, (update, buffers): &Self::Cut, queue: &Queue, args: StepArgs) -> Result<()> {
        let StepArgs { gradients, parameters, m, v, steps, scaler, norm, workspace } = args;
        let Self { lr, beta1, beta2, epsilon, weight_decay, clip, growth_interval, .. } = *self;
        let [arrived, parts, verdict] = buffers.map(|buffer| buffer.of(workspace));
        let (verdict, [ln1, ln2]) = (&verdict?, [beta1, beta2].map(f32::ln));
        queue.launch(AdamwNorm.bind(
            gradients,
            steps,
            scaler,
            norm,
            verdict,
            &parts?,
            &arrived?,
            ln1,
            ln2,
            clip,
            growth_interval,
        ))?;
        queue.launch(update.clone().bind(
            gradients,
            verdict,
            parameters,
            m,
            v,
            lr,
            beta1,
            beta2,
            epsilon,
            weight_decay,
        ))
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        let [gradients, parameters, m, v] =
            ["gradients", "parameters", "m", "v"].map(|name| inputs[name].to_f64());
        let norm = gradients.iter().map(|gradient| gradient * gradient).sum::<f64>().sqrt();
        let update = reference::Update::new(self, norm, inputs);
        let mut all = update.counters();
        all.push(
            Expect::bounded("norm", vec![update.norm], vec![64.0 * EPSILON * update.norm])
                .allow_non_finite(),
        );
        let each: Vec<_> = (0..self.n)
            .map(|at| update.element(gradients[at], [parameters[at], m[at], v[at]]))
            .collect();
        for (which, name) in ["parameters", "m", "v"].into_iter().enumerate() {
            let (want, bound) = each.iter().map(|own| own[which]).unzip();
            all.push(Expect::bounded(name, want, bound));
        }
        all
    }

    /// The gradients are read twice.
    fn bytes_moved(&self) -> Option<f64> {
        Some(32.0 * self.n as f64)
    }
}
