//! Cross-entropy's kernels, other than its GEMMs.

use kdsl::prelude::*;

/// The logits' gradients are stored multiplied by this. Their magnitude is at most 1, so they still
/// fit f16, and a probability of 10⁻⁹ keeps full precision.
pub const UNIT: f32 = 32768.0;

/// `scale` times the sum of `values`, divided by the number of targets inside the vocabulary.
#[kernel]
pub fn per_target(values: In<1>, targets: In<1>, mean: Out<1>, scale: Scalar<f32>, vocab: usize) {
    let [lane] = threads([256]);
    let (i, t) = (values.axis(0).over(lane).vector(4), targets.axis(0).over(lane).vector(4));
    let (mut sum, mut count) = (Var::zeros(i.rest()), Var::zeros(t.rest()));
    for i in i.steps(1024) {
        sum += values.load(i).partial(i);
    }
    for t in t.steps(1024) {
        count += select(counts(targets.load(t).i32(), vocab), 1.0, 0.0).partial(t);
    }
    mean.store(0, scale * sum.get().sum(i.rest()) / count.get().sum(t.rest()).maximum(1.0));
}

fn counts(target: Tile, vocab: usize) -> Tile {
    target.ge(0) & target.lt(vocab)
}

/// A block takes a token. One pass over its logits finds the softmax's maximum and sum, and a
/// second writes their gradient, times [`UNIT`].
#[kernel]
pub fn softmax_loss(
    logits: In<2>,
    targets: In<1>,
    losses: Out<1>,
    #[in_place(logits)] dlogits: Option<Out<2>>,
    block: usize,
) {
    let [lane] = threads([block]);
    let (token, all) = (logits.axis(0).blocks(1), logits.axis(1).over(lane).vector(4));
    let (target, step) = (targets.load(token).i32(), (16 * block).max(1024));
    let (counts, own) = (counts(target, logits.dim(1)), logits.load((token, target)));
    let (mut top, mut sum) = (Var::full(token, f32::MIN), Var::zeros((token, all.rest())));
    for v in all.steps(step) {
        let logit = logits.load((token, v));
        let new_top = top.get().maximum(logit.max(v));
        sum.set(sum.get() * (top.get() - new_top).exp() + (logit - new_top).exp().partial(v));
        top.set(new_top);
    }
    let (top, total) = (top.get(), sum.get().sum(all.rest()));
    losses.store(token, select(counts, total.ln() + (top - own), 0.0));
    let Some(dlogits) = dlogits else { return };
    let share = UNIT / total;
    for v in all.steps(step) {
        let probability = (logits.load((token, v)) - top).exp() * share;
        dlogits.store(
            (token, v),
            select(counts, probability - select(v.index().eq(target), UNIT, 0.0), 0.0),
        );
    }
}

/// Sums the rows of `dlogits`, times `factor` and `scale`. With `adds` it accumulates into `dbias`.
#[kernel]
pub fn head_bias_gradient(
    dlogits: In<2>,
    factor: In<2>,
    dbias: Out<1>,
    scale: Scalar<f32>,
    adds: bool,
) {
    let [row, lane] = threads([8, 32]);
    let (token, v) = (dlogits.axis(0).over(row), dlogits.axis(1).blocks(128).over(lane).vector(4));
    let mut sum = Var::zeros((token.rest(), v));
    for token in token.steps(if target().is_cuda() { 32 } else { 1 }) {
        sum += dlogits.load((token, v)).f32().partial(token);
    }
    let own = sum.get().sum(token.rest()) * scale * factor.load((0, 0));
    dbias.store(v, if adds { own + dbias.load(v) } else { own });
}
