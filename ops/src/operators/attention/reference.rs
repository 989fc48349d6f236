//! Attention and its gradients in f64, a head at a time.

use std::ops::Range;

use itertools::izip;

use crate::operators::common::exact::{Matrix, inner, product};

/// Queries whose scores are held at once.
const BAND: usize = 128;

/// One head. Each tensor is row-major `[positions, head_dim]`, and each query sees some key.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    pub q: &'a [f64],
    pub k: &'a [f64],
    pub v: &'a [f64],
    pub head_dim: usize,
    pub causal: bool,
}

impl Head<'_> {
    pub fn out(&self) -> Vec<f64> {
        self.bands().flat_map(|band| band.by_query(&band.p, self.v)).collect()
    }

    /// The log of each query's Σ exp(score), times √head_dim.
    pub fn lse(&self) -> Vec<f64> {
        self.bands().flat_map(|band| band.lse(self.scale())).collect()
    }

    /// `[dq, dk, dv]`.
    pub fn gradients(&self, dout: &[f64]) -> [Vec<f64>; 3] {
        let (mut dq, [mut dk, mut dv]) = (Vec::new(), [(); 2].map(|()| vec![0.0; self.k.len()]));
        for band in self.bands() {
            let mut ds = band.dots(dout, self.v);
            for (p, ds) in band.p.chunks(band.keys).zip(ds.chunks_mut(band.keys)) {
                let mean = inner(p, ds);
                izip!(p, ds).for_each(|(p, dp)| *dp = p * (*dp - mean) * self.scale());
            }
            dq.extend(band.by_query(&ds, self.k));
            band.add_by_key(&mut dk, &ds, self.q);
            band.add_by_key(&mut dv, &band.p, dout);
        }
        [dq, dk, dv]
    }

    pub(super) fn scale(&self) -> f64 {
        (self.head_dim as f64).sqrt().recip()
    }

    /// The number of queries, and of keys.
    pub(super) fn lengths(&self) -> [usize; 2] {
        [self.q, self.k].map(|of| of.len() / self.head_dim)
    }

    pub(super) fn bands(&self) -> impl Iterator<Item = Band> {
        let (d, [seq, kv_seq]) = (self.head_dim, self.lengths());
        let seen = move |query: usize| if self.causal { query + 1 + kv_seq - seq } else { kv_seq };
        (0..seq).step_by(BAND).map(move |first| {
            let end = seq.min(first + BAND);
            let (elements, keys) = (first * d..end * d, seen(end - 1));
            let mut band = Band { elements, keys, d, p: Vec::new(), tops: Vec::new() };
            band.p = band.dots(self.q, self.k);
            for (i, row) in (first..).zip(band.p.chunks_mut(keys)) {
                let (row, future) = row.split_at_mut(seen(i));
                let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                row.iter_mut().for_each(|s| *s = ((*s - top) * self.scale()).exp());
                let total: f64 = row.iter().sum();
                row.iter_mut().for_each(|p| *p /= total);
                future.fill(0.0);
                band.tops.push(top * self.scale());
            }
            band
        })
    }
}

/// Consecutive queries, and the keys that the last of them sees. Weights are row-major
/// `[queries, keys]`.
pub(super) struct Band {
    /// Where the queries lie in a `[seq, head_dim]`.
    pub elements: Range<usize>,
    pub keys: usize,
    d: usize,
    /// The probabilities.
    pub p: Vec<f64>,
    /// Each query's largest score.
    pub tops: Vec<f64>,
}

impl Band {
    /// The largest probability is 1 / Σ exp(score − top).
    pub fn lse(&self, scale: f64) -> Vec<f64> {
        let largest = self.p.chunks(self.keys).map(|p| p.iter().copied().fold(0.0, f64::max));
        izip!(&self.tops, largest).map(|(top, largest)| (top - largest.ln()) / scale).collect()
    }

    /// The products of the queries' rows of one tensor with the keys' rows of another.
    pub fn dots(&self, of_queries: &[f64], of_keys: &[f64]) -> Vec<f64> {
        product(&of_queries[self.elements.clone()], &of_keys[..self.keys * self.d], self.d)
    }

    /// weights·x, with a row for each query.
    pub fn by_query(&self, weights: &[f64], x: &[f64]) -> Vec<f64> {
        Matrix::new(weights, self.keys).times(Matrix::new(&x[..self.keys * self.d], self.d))
    }

    /// Adds weightsᵀ·x to the keys' rows of `sums`.
    pub fn add_by_key(&self, sums: &mut [f64], weights: &[f64], x: &[f64]) {
        let x = Matrix::new(&x[self.elements.clone()], self.d);
        let terms = Matrix::new(weights, self.keys).transposed().times(x);
        izip!(sums, terms).for_each(|(sum, term)| *sum += term);
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::operators::common::exact::testing::assert_close;

    #[test]
    fn weighs_values_by_the_softmax_of_scaled_scores() {
        // The second query's scores are 0 and ln 3, and the first's are equal.
        let q = [0., 0., 0., 0., 2. * 3f64.ln(), 0., 0., 0.];
        let (k, v) = ([0., 1., 0., 0., 1., 0., 0., 0.], [4., 0., -8., 1., 0., 4., 8., 1.]);
        let head = Head { q: &q, k: &k, v: &v, head_dim: 4, causal: true };
        assert_close(&head.out(), &[4., 0., -8., 1., 1., 3., 4., 1.], 1e-14);
        assert_close(&Head { causal: false, ..head }.out()[..4], &[2., 2., 0., 1.], 1e-14);
        // A lone query is the last.
        assert_close(&Head { q: &q[4..], ..head }.out(), &[1., 3., 4., 1.], 1e-14);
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
