//! AdamW in the DSL. One launch finds the gradients' norm, and a second updates the parameters.

use kdsl::prelude::*;

const BLOCK: usize = 256;

/// The elements of `verdict`, which the first launch writes for the second.
const IS_FINITE: usize = 0;
const GRADIENT_FACTOR: usize = 1;
const CORRECTIONS: [usize; 2] = [2, 3];
pub const VERDICT: usize = 4;

/// The bias correction 1 − βᵗ. A series avoids cancellation while t·ln β is small.
#[helper]
fn correction(ln_beta: Scalar<f32>, t: Tile) -> Tile {
    let y = t.f32() * ln_beta;
    let series = (2..=7).rev().fold(full(1.0), |rest, term| 1.0 + rest * y / term as f32);
    select(y.gt(-0.25), -y * series, 1.0 - y.exp())
}

/// Each block sums the squares of a range of the unscaled gradients into its element of `parts`.
/// The last block finishes the norm, and writes the `verdict` and the next loss scale.
#[kernel]
pub fn adamw_norm(
    gradients: In<1>,
    steps: Out<1>,
    scaler: Option<Out<1>>,
    norm: Option<Out<1>>,
    verdict: Out<1>,
    parts: Out<1>,
    arrived: Out<1>,
    ln_beta1: Scalar<f32>,
    ln_beta2: Scalar<f32>,
    clip: Scalar<f32>,
    growth_interval: Scalar<i32>,
) {
    let [lane] = threads([BLOCK]);
    let step = if target().is_cuda() { 16 * BLOCK } else { 64 };
    let run = gradients.dim(0).div_ceil(parts.dim(0)).next_multiple_of(step);
    let (part, i) = (parts.axis(0).blocks(1), axis(run).over(lane).vector(4));
    let scale = scaler.map_or(full(1.0), |scaler| scaler.load(0));
    let (unscale, mut squares) = (1.0 / scale, Var::zeros(i.rest()));
    for i in i.steps(step) {
        let gradient = gradients.load(part * run + i) * unscale;
        squares += (gradient * gradient).partial(i);
    }
    parts.store(part, squares.get().sum(i.rest()));
    last_block(part, arrived, 0, || {
        let all = parts.axis(0).over(lane);
        let total = parts.load(all).sum(all).sqrt();
        let is_finite = total.le(f32::MAX);
        let clipped = select(full(clip).gt(0.0), (clip / (total + 1e-6)).minimum(1.0), 1.0);
        let t = steps.load(0) + select(is_finite, 1, 0);
        verdict.store(IS_FINITE, select(is_finite, 1.0, 0.0));
        verdict.store(GRADIENT_FACTOR, clipped * unscale);
        verdict.store(CORRECTIONS[0], 1.0 / correction(ln_beta1, t));
        verdict.store(CORRECTIONS[1], 1.0 / correction(ln_beta2, t));
        steps.store(0, t);
        norm.inspect(|norm| norm.store(0, total));
        let Some(scaler) = scaler else { return };
        let good = select(is_finite, scaler.load(1) + 1.0, 0.0);
        let is_due = good.ge(full(growth_interval).f32());
        let grown = select(is_due & scale.le(f32::MAX / 2.0), 2.0 * scale, scale);
        scaler.store(0, select(is_finite, grown, 0.5 * scale));
        scaler.store(1, select(is_due, 0.0, good));
    });
}

#[kernel]
pub fn adamw_update(
    gradients: In<1>,
    verdict: In<1>,
    parameters: Out<1>,
    m: Out<1>,
    v: Out<1>,
    lr: Scalar<f32>,
    beta1: Scalar<f32>,
    beta2: Scalar<f32>,
    epsilon: Scalar<f32>,
    weight_decay: Scalar<f32>,
    elements: usize,
) {
    let [lane] = threads([BLOCK]);
    let all = gradients.axis(0).blocks(elements).over(lane).vector(4);
    let (factor, corrections) =
        (verdict.load(GRADIENT_FACTOR), CORRECTIONS.map(|at| verdict.load(at)));
    when(verdict.load(IS_FINITE).gt(0.0), || {
        for i in all.steps(if target().is_cuda() { 8 * BLOCK } else { 64 }) {
            let gradient = gradients.load(i) * factor;
            let mean = m.load(i) * beta1 + gradient * (1.0 - beta1);
            let square = v.load(i) * beta2 + gradient * gradient * (1.0 - beta2);
            let step = mean * corrections[0] / ((square * corrections[1]).sqrt() + epsilon);
            let old = parameters.load(i);
            parameters.store(i, old - (step + old * weight_decay) * lr);
            m.store(i, mean);
            v.store(i, square);
        }
    });
}
