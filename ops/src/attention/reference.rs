//! Attention and its gradients in f64, a head at a time, with their bounds.

use itertools::{Itertools, izip};
use kdsl::DType;

use crate::exact::{product, transposed};

/// Queries whose scores are held at once.
const BAND: usize = 128;

/// One head. Each tensor is row-major `[seq, head_dim]`.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub q: &'a [f64],
    pub k: &'a [f64],
    pub v: &'a [f64],
    pub head_dim: usize,
    pub causal: bool,
}

/// How far a probability p may be off: `relative`·p + `floor`.
#[derive(Clone, Copy)]
pub(super) struct Slack {
    relative: f64,
    floor: f64,
}

impl Slack {
    /// Four units in the last place of a 16-bit type, and the smallest subnormal.
    pub fn of(dtype: DType) -> Self {
        let (relative, floor) = match dtype {
            DType::F16 => (4.0 * 2f64.powi(-10), -24),
            DType::BF16 => (4.0 * 2f64.powi(-7), -133),
            _ => (2e-5, -149),
        };
        Self { relative, floor: 2f64.powi(floor) }
    }

    fn on(self, p: f64) -> f64 {
        self.relative * p + self.floor
    }
}

impl Head<'_> {
    pub fn out(&self) -> Vec<f64> {
        self.mix(self.v, |p| p)
    }

    pub(super) fn out_bound(&self, slack: Slack) -> Vec<f64> {
        self.mix(&sizes(self.v), |p| slack.on(p))
    }

    /// `[dq, dk, dv]`.
    pub fn gradients(&self, dout: &[f64]) -> [Vec<f64>; 3] {
        let scale = self.scale();
        self.pull_back([self.q, self.k, self.v, dout], |p| p, |p, dp, mean| p * (dp - mean) * scale)
    }

    pub(super) fn gradient_bounds(&self, dout: &[f64], slack: Slack) -> [Vec<f64>; 3] {
        let ([q, k, v, dout], scale) = ([self.q, self.k, self.v, dout].map(sizes), self.scale());
        let slope = |p, dp, mean| slack.on(p) * (dp + mean) * scale + slack.floor;
        self.pull_back([&q, &k, &v, &dout], |p| slack.on(p), slope)
    }

    fn scale(&self) -> f64 {
        (self.head_dim as f64).sqrt().recip()
    }

    /// For each band of queries, its first position, the keys that its last sees, and its
    /// probabilities as `[band, keys]`.
    fn bands(&self) -> impl Iterator<Item = (usize, usize, Vec<f64>)> {
        let (d, seq) = (self.head_dim, self.q.len() / self.head_dim);
        (0..seq).step_by(BAND).map(move |first| {
            let end = seq.min(first + BAND);
            let keys = self.seen(end - 1);
            let mut p = product(&self.q[first * d..end * d], &self.k[..keys * d], d);
            for (i, row) in (first..).zip(p.chunks_mut(keys)) {
                let (row, future) = row.split_at_mut(self.seen(i));
                let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                row.iter_mut().for_each(|s| *s = ((*s - top) * self.scale()).exp());
                let total: f64 = row.iter().sum();
                row.iter_mut().for_each(|p| *p /= total);
                future.fill(0.0);
            }
            (first, keys, p)
        })
    }

    /// How many keys query `i` sees.
    fn seen(&self, i: usize) -> usize {
        if self.causal { i + 1 } else { self.k.len() / self.head_dim }
    }

    /// weight(p)·values.
    fn mix(&self, values: &[f64], weight: impl Fn(f64) -> f64) -> Vec<f64> {
        let d = self.head_dim;
        let band = |(_, keys, p): (usize, usize, Vec<f64>)| {
            let weights = p.into_iter().map(&weight).collect_vec();
            product(&weights, &transposed(&values[..keys * d], d), keys)
        };
        self.bands().flat_map(band).collect()
    }

    /// `[ds·k, dsᵀ·q, weight(p)ᵀ·dout]`, where dp = dout·vᵀ and ds = slope(p, dp, Σ p·dp).
    fn pull_back(
        &self,
        [q, k, v, dout]: [&[f64]; 4],
        weight: impl Fn(f64) -> f64,
        slope: impl Fn(f64, f64, f64) -> f64,
    ) -> [Vec<f64>; 3] {
        let d = self.head_dim;
        let (mut dq, mut dk, mut dv) = (Vec::new(), vec![0.0; k.len()], vec![0.0; v.len()]);
        for (first, keys, p) in self.bands() {
            let rows = p.len() / keys;
            let (q, dout) = (&q[first * d..][..rows * d], &dout[first * d..][..rows * d]);
            let mut ds = product(dout, &v[..keys * d], d);
            for (p, ds) in p.chunks(keys).zip(ds.chunks_mut(keys)) {
                let mean = izip!(p, &*ds).map(|(p, dp)| p * dp).sum();
                izip!(p, ds).for_each(|(&p, dp)| *dp = slope(p, *dp, mean));
            }
            dq.extend(product(&ds, &transposed(&k[..keys * d], d), keys));
            let weights = p.into_iter().map(&weight).collect_vec();
            for (sums, left, right) in [(&mut dk, &ds, q), (&mut dv, &weights, dout)] {
                let terms = product(&transposed(left, keys), &transposed(right, d), rows);
                izip!(sums, terms).for_each(|(sum, term)| *sum += term);
            }
        }
        [dq, dk, dv]
    }
}

fn sizes(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.abs()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exact::testing::assert_close;

    #[test]
    fn weighs_values_by_the_softmax_of_scaled_scores() {
        // The second query's scores are 0 and ln 3, and the first's are equal.
        let q = [0., 0., 0., 0., 2. * 3f64.ln(), 0., 0., 0.];
        let (k, v) = ([0., 1., 0., 0., 1., 0., 0., 0.], [4., 0., -8., 1., 0., 4., 8., 1.]);
        let head = Head { q: &q, k: &k, v: &v, head_dim: 4, causal: true };
        assert_close(&head.out(), &[4., 0., -8., 1., 1., 3., 4., 1.], 1e-14);
        assert_close(&Head { causal: false, ..head }.out()[..4], &[2., 2., 0., 1.], 1e-14);
        let bound = head.out_bound(Slack::of(DType::F32));
        assert_close(&bound[4..], &[2e-5, 6e-5, 16e-5, 2e-5], 1e-18);
    }

    #[test]
    fn gradients_agree_with_finite_differences() {
        let (seq, head_dim, step) = (BAND + 3, 3, 1e-5);
        let wave = |rate: f64| (0..seq * head_dim).map(|at| (rate * at as f64).sin()).collect_vec();
        let (inputs, dout) = ([1.3, 2.9, 0.7].map(wave), wave(4.1));
        for causal in [true, false] {
            let [q, k, v] = &inputs;
            let gradients = Head { q, k, v, head_dim, causal }.gradients(&dout);
            let places = (0..seq * head_dim).step_by(28);
            for (input, at) in (0..3).cartesian_product(places) {
                let loss = |shift: f64| {
                    let mut moved = inputs.clone();
                    moved[input][at] += shift;
                    let [q, k, v] = &moved;
                    let out = Head { q, k, v, head_dim, causal }.out();
                    izip!(out, &dout).map(|(out, dout)| out * dout).sum::<f64>()
                };
                let slope = (loss(step) - loss(-step)) / (2.0 * step);
                assert_close(&[gradients[input][at]], &[slope], 1e-8);
            }
        }
    }
}
