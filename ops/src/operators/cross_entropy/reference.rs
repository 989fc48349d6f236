//! Cross-entropy and its gradients in f64.

use itertools::izip;
use rayon::prelude::*;

use super::{Backward, Forward};
use crate::{
    op::{Expect, HostTensors, Values},
    operators::common::exact::{self, EPSILON, Matrix, roundoff},
};

/// Random targets. The fourth and the seventh are outside the vocabulary, and so ignored.
pub(super) fn targets(vocab: usize) -> Values {
    let spoil = move |_, token, own| match token {
        3 => -100.0,
        6 => vocab as f64,
        _ => own,
    };
    Values::uniform(0.0, vocab as f64).amended(move |_, drawn| drawn.edited([0], spoil))
}

/// Gives the mean loss, and overwrites `logits` with its gradient.
pub fn loss_and_gradient(logits: &mut [f64], targets: &[f64]) -> f64 {
    let vocab = logits.len() / targets.len();
    let counts = |target: &f64| (0.0..vocab as f64).contains(target);
    let count = targets.iter().filter(|target| counts(target)).count().max(1) as f64;
    let token = |(row, target): (&mut [f64], &f64)| {
        if !counts(target) {
            row.fill(0.0);
            return 0.0;
        }
        let (own, top) = (row[*target as usize], row.iter().copied().fold(f64::MIN, f64::max));
        row.iter_mut().for_each(|logit| *logit = (*logit - top).exp());
        let total: f64 = row.iter().sum();
        row.iter_mut().for_each(|term| *term /= total * count);
        row[*target as usize] -= count.recip();
        (total.ln() + top - own) / count
    };
    logits.par_chunks_mut(vocab).zip(targets).map(token).collect::<Vec<_>>().iter().sum()
}

/// The loss, and its gradient by the logits.
pub(super) struct Logits {
    loss: f64,
    gradient: Vec<f64>,
    /// The most that any logit of each token may be off by.
    slack: Vec<f64>,
}

impl Logits {
    pub fn of(&Forward { tokens, hidden, vocab, .. }: &Forward, inputs: &HostTensors) -> Self {
        let weight = |rows| exact::rows(&inputs["weight"], rows, hidden);
        let (mut logits, bounds) =
            exact::affine([tokens, hidden, vocab], &inputs["x"], weight, inputs.get("bias"));
        let most = |row: &[f64]| {
            row.iter().copied().filter(|bound| bound.is_finite()).fold(16.0 * EPSILON, f64::max)
        };
        let loss = loss_and_gradient(&mut logits, &inputs["targets"].to_f64());
        Self { loss, gradient: logits, slack: bounds.chunks(vocab).map(most).collect() }
    }

    pub fn loss<'a>(&self) -> Expect<'a> {
        let bound = 2.0 * exact::rms(&self.slack) + 32.0 * EPSILON * self.loss.abs();
        Expect::bounded("loss", vec![self.loss], vec![bound])
    }

    pub fn gradients<'a>(self, op: &Backward, inputs: &HostTensors) -> Vec<Expect<'a>> {
        let [x, weight, dloss, targets] =
            ["x", "weight", "dloss", "targets"].map(|name| inputs[name].to_f64());
        let mut slack = Vec::with_capacity(self.gradient.len());
        for (row, of_logits, target) in izip!(self.gradient.chunks(op.vocab), &self.slack, targets)
        {
            // The target's term is p − 1, which cancels, so it gets an absolute error too.
            let whole = |at: usize| {
                if at as f64 == target { 8.0 * EPSILON / op.tokens as f64 } else { 0.0 }
            };
            let share = of_logits + roundoff(op.dtype);
            slack.extend(row.iter().enumerate().map(|(at, term)| term.abs() * share + whole(at)));
        }
        let (dlogits, scale) =
            (Matrix::new(&self.gradient, op.vocab), dloss[0] * f64::from(op.parameter_scale));
        let all = [
            ("dx", dlogits.bounded_times(&slack, Matrix::new(&weight, op.hidden), dloss[0])),
            (
                "dweight",
                dlogits.transposed().bounded_times(&slack, Matrix::new(&x, op.hidden), scale),
            ),
            ("dbias", dlogits.transposed().bounded_sums(&slack, scale)),
        ];
        let gradients =
            all.into_iter().map(|(name, (want, bound))| Expect::bounded(name, want, bound));
        gradients.chain([self.loss()]).collect()
    }
}
