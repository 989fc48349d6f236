//! How far attention's results may be from the reference's.
//!
//! Each element's error has two estimates. Its *worst case* adds the magnitudes of its terms'
//! errors. Its *spread* is their root sum of squares, as for independent roundings. A sum of n
//! terms of random sign is √n times smaller than the sum of their magnitudes, so on a long sequence
//! the worst case alone would pass any result.

use itertools::{Itertools, izip};
use kdsl::DType;

use super::reference::{Band, Head};
use crate::operators::common::exact::{EPSILON, inner};

/// An element may be off by this many spreads. In the worst case each term is off by this many
/// units.
const SPREADS: f64 = 4.0;

/// One output of one head.
pub(crate) struct Judged {
    pub want: Vec<f64>,
    pub bound: Vec<f64>,
    pub spread: Vec<f64>,
}

impl Judged {
    /// Adds another head's, for the gradients of keys and values that heads share.
    pub fn add(&mut self, other: &Self) {
        for at in 0..self.want.len() {
            self.want[at] += other.want[at];
            self.spread[at] = self.spread[at].hypot(other.spread[at]);
            self.bound[at] = (self.bound[at] + other.bound[at]).min(SPREADS * self.spread[at]);
        }
    }

    /// Prepends `count` elements that must be exactly `value`.
    pub fn after(self, count: usize, value: f64) -> Self {
        let join = |first: f64, rest| [vec![first; count], rest].concat();
        Self {
            want: join(value, self.want),
            bound: join(0.0, self.bound),
            spread: join(0.0, self.spread),
        }
    }
}

/// Rounding to the tensors' type may change a value by `unit` times itself, plus `floor`.
pub(crate) struct Bounds<'a> {
    head: Head<'a>,
    unit: f64,
    floor: f64,
}

impl<'a> Bounds<'a> {
    /// For a 16-bit type `unit` is one ulp, which is over four times a typical rounding error.
    pub fn new(head: Head<'a>, dtype: DType) -> Self {
        let (unit, floor) = match dtype {
            DType::F16 => (2f64.powi(-10), -24),
            DType::BF16 => (2f64.powi(-7), -133),
            _ => (5e-6, -149),
        };
        Self { head, unit, floor: 2f64.powi(floor) }
    }

    /// `[out, lse]`.
    pub fn outputs(&self) -> [Judged; 2] {
        let Head { q, k, v, .. } = self.head;
        let (v_sizes, v_squares, [q_sizes, k_sizes]) = (sizes(v), squares(v), [q, k].map(sizes));
        let (mut worst, mut variance, mut lse, mut bound) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for band in self.head.bands() {
            worst.extend(band.by_query(&self.worst_weights(&band), &v_sizes));
            variance.extend(band.by_query(&self.weight_variances(&band), &v_squares));
            lse.extend(band.lse(self.head.scale()));
            // The scores' errors, weighted by their probabilities, and the error of the f32 sum.
            let (scores, of_sum) = (band.dots(&q_sizes, &k_sizes), 8.0 + (band.keys as f64).sqrt());
            let means = izip!(band.p.chunks(band.keys), scores.chunks(band.keys))
                .map(|(p, of)| inner(p, of));
            bound.extend(
                means.map(|mean| SPREADS * EPSILON * (8.0 * mean + of_sum / self.head.scale())),
            );
        }
        let lse = Judged { want: lse, spread: bound.clone(), bound };
        [self.judged(self.head.out(), worst, variance), lse]
    }

    /// `[dq, dk, dv]`.
    pub fn gradients(&self, dout: &[f64]) -> [Judged; 3] {
        let Head { q, k, v, head_dim, .. } = self.head;
        let [q_sizes, k_sizes, v_sizes, dout_sizes] = [q, k, v, dout].map(sizes);
        let [q_squares, k_squares, dout_squares] = [q, k, dout].map(squares);
        let blank = || [Vec::new(), vec![0.0; k.len()], vec![0.0; k.len()]];
        let (mut worst, mut variance) = (blank(), blank());
        let mut shared_by_queries = vec![0.0; k.len()];
        for band in self.head.bands() {
            let weights = self.worst_weights(&band);
            let slopes = self.worst_slopes(&band, &weights, band.dots(&dout_sizes, &v_sizes));
            worst[0].extend(band.by_query(&slopes, &k_sizes));
            band.add_by_key(&mut worst[1], &slopes, &q_sizes);
            band.add_by_key(&mut worst[2], &weights, &dout_sizes);

            let weights = self.weight_variances(&band);
            let (slopes, means) = self.slope_variances(&band, &weights, dout);
            band.add_by_key(&mut variance[1], &slopes, &q_squares);
            band.add_by_key(&mut variance[2], &weights, &dout_squares);
            // The error of a query's mean is the same for all its keys, and for queries that are
            // alike, so those terms may add up.
            let shifts = izip!(band.p.chunks(band.keys), &means)
                .flat_map(|(p, mean)| p.iter().map(|p| p * mean.sqrt()));
            band.add_by_key(&mut shared_by_queries, &shifts.collect_vec(), q);
            let means = means.into_iter().flat_map(|mean| std::iter::repeat_n(mean, head_dim));
            let terms = izip!(band.by_query(&slopes, &k_squares), means, band.by_query(&band.p, k));
            variance[0].extend(terms.map(|(apart, mean, key)| apart + mean * key * key));
        }
        izip!(&mut variance[1], shared_by_queries).for_each(|(sum, shift)| *sum += shift * shift);
        let mut parts = izip!(self.head.gradients(dout), worst, variance);
        std::array::from_fn(|_| {
            let (want, worst, variance) = parts.next().expect("there are three gradients");
            self.judged(want, worst, variance)
        })
    }

    /// `unit`, plus the relative error of an f32 sum over the sequence.
    fn relative(&self) -> f64 {
        self.unit + EPSILON * (self.head.lengths().into_iter().fold(0, usize::max) as f64).sqrt()
    }

    fn rounding_variance(&self, value: f64) -> f64 {
        (self.relative() * value.abs() + self.floor).powi(2)
    }

    fn judged(&self, want: Vec<f64>, worst: Vec<f64>, variance: Vec<f64>) -> Judged {
        let spread = izip!(&want, variance)
            .map(|(&want, variance)| (variance + self.rounding_variance(want)).sqrt())
            .collect_vec();
        let bound = izip!(worst, &spread).map(|(worst, spread)| worst.min(SPREADS * spread));
        Judged { want, bound: bound.collect(), spread }
    }

    fn worst_weights(&self, band: &Band) -> Vec<f64> {
        band.p.iter().map(|p| SPREADS * self.unit * p + self.floor).collect()
    }

    /// The worst-case errors of the scores' gradients. `sizes` is |dout|·|v|ᵀ.
    fn worst_slopes(&self, band: &Band, weights: &[f64], mut sizes: Vec<f64>) -> Vec<f64> {
        let (keys, scale) = (band.keys, self.head.scale());
        for (p, weights, sizes) in
            izip!(band.p.chunks(keys), weights.chunks(keys), sizes.chunks_mut(keys))
        {
            let mean = inner(p, sizes);
            for (weight, size) in izip!(weights, sizes) {
                *size = weight * (*size + mean) * scale + self.floor;
            }
        }
        sizes
    }

    /// The variances of the probabilities. A score's absolute error is its probability's relative
    /// error.
    fn weight_variances(&self, band: &Band) -> Vec<f64> {
        let rows = izip!(band.p.chunks(band.keys), &band.tops).flat_map(|(p, top)| {
            let relative = self.relative() + EPSILON * top.abs() / self.head.scale();
            p.iter().map(move |p| (relative * p + self.floor).powi(2))
        });
        rows.collect()
    }

    /// The variances of ds = p·(dp − mean)/√head_dim, and of each query's mean/√head_dim. Kernels
    /// take the mean as dout·out, where `out` is rounded and is made of rounded weights.
    fn slope_variances(&self, band: &Band, weights: &[f64], dout: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let (Head { v, head_dim, .. }, keys) = (self.head, band.keys);
        let (mut slopes, out) = (band.dots(dout, v), band.by_query(&band.p, v));
        let by_key = izip!(band.p.chunks(keys), weights.chunks(keys), slopes.chunks_mut(keys));
        let by_channel = izip!(dout[band.elements.clone()].chunks(head_dim), out.chunks(head_dim));
        let means = by_key.zip(by_channel).map(|((p, weights, dp), (dout, out))| {
            let stored =
                izip!(dout, out).map(|(dout, &out)| dout * dout * self.rounding_variance(out));
            let mixed = izip!(weights, &*dp).map(|(weight, dp)| weight * dp * dp);
            let (mean, of_mean) = (inner(p, dp), stored.chain(mixed).sum::<f64>());
            for (p, weight, dp) in izip!(p, weights, dp) {
                let unscaled = weight * (*dp - mean).powi(2) + p * p * of_mean;
                *dp = unscaled / head_dim as f64 + self.floor * self.floor;
            }
            of_mean / head_dim as f64
        });
        let means = means.collect();
        (slopes, means)
    }
}

fn sizes(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.abs()).collect()
}

fn squares(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value * value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::common::exact::testing::assert_close;

    /// Every query weighs the 64 values alike.
    #[test]
    fn terms_that_cancel_have_a_smaller_bound_than_terms_that_add_up() {
        let bound = |v: [f64; 2]| {
            let (zeros, v) = (&[0.0; 64], &v.repeat(32));
            let head = Head { q: zeros, k: zeros, v, head_dim: 1, causal: false };
            Bounds::new(head, DType::BF16).outputs()[0].bound[0]
        };
        assert_close(&[bound([1.0, 1.0]), bound([1.0, -1.0])], &[1.0 / 32.0, 1.0 / 256.0], 1e-6);
    }
}
