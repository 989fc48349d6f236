//! AdamW in f64.

use super::Step;
use crate::{
    op::{Expect, HostTensor, HostTensors},
    operators::common::exact::EPSILON,
};

/// What all the elements of one step share.
#[derive(Clone, Copy)]
pub struct Update {
    op: Step,
    pub norm: f64,
    /// Unscales and clips a gradient. `None` skips the step.
    factor: Option<f64>,
    /// `steps` and `scaler` after the step.
    steps: f64,
    scaler: [f64; 2],
    /// 1 − βᵗ.
    corrections: [f64; 2],
}

impl Update {
    /// `norm` is that of the gradients before unscaling. `inputs` has `steps`, and may have
    /// `scaler`.
    pub fn new(op: &Step, norm: f64, inputs: &HostTensors) -> Self {
        let scaler = inputs.get("scaler").map_or(vec![1.0, 0.0], HostTensor::to_f64);
        let (scale, good, clip) = (scaler[0], scaler[1] + 1.0, f64::from(op.clip));
        let norm = norm / scale;
        let is_finite = ((norm * norm) as f32).is_finite();
        let clipped = if clip > 0.0 { (clip / (norm + 1e-6)).min(1.0) } else { 1.0 };
        let scaler = match (is_finite, good >= op.growth_interval.into()) {
            (false, _) => [scale / 2.0, 0.0],
            (_, true) if (2.0 * scale as f32).is_finite() => [2.0 * scale, 0.0],
            (_, true) => [scale, 0.0],
            (_, false) => [scale, good],
        };
        let steps = inputs["steps"].to_f64()[0] + f64::from(is_finite);
        let corrections = [op.beta1, op.beta2].map(|beta| 1.0 - f64::from(beta).powf(steps));
        Self {
            corrections,
            op: *op,
            norm,
            factor: is_finite.then_some(clipped / scale),
            steps,
            scaler,
        }
    }

    /// An element's parameter and its two moments afterwards, each with its bound.
    pub fn element(&self, gradient: f64, old @ [parameter, m, v]: [f64; 3]) -> [(f64, f64); 3] {
        let Some(gradient) = self.factor.map(|factor| factor * gradient) else {
            return old.map(|old| (old, 0.0));
        };
        let Step { lr, beta1, beta2, epsilon, weight_decay, .. } = self.op;
        let [lr, beta1, beta2, epsilon, weight_decay] =
            [lr, beta1, beta2, epsilon, weight_decay].map(f64::from);
        let (kept, added) = (beta1 * m, (1.0 - beta1) * gradient);
        let (v, size) = (beta2 * v + (1.0 - beta2) * gradient * gradient, kept.abs() + added.abs());
        let [first, second] = self.corrections;
        let (rate, decay) =
            (lr / first / ((v / second).sqrt() + epsilon), lr * weight_decay * parameter);
        [
            (parameter - decay - rate * (kept + added), decay.abs() + rate * size),
            (kept + added, size),
            (v, v),
        ]
        .map(|(value, size)| (value, 192.0 * EPSILON * size))
    }

    /// What `steps` and `scaler` must be.
    pub fn counters<'a>(&self) -> Vec<Expect<'a>> {
        vec![
            Expect::bounded("steps", vec![self.steps], vec![0.0]),
            Expect::bounded("scaler", self.scaler.into(), vec![0.0; 2]),
        ]
    }
}
