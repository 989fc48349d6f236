//! Hyper-connections and their gradients in f64.

use either::{Either, Left, Right};
use itertools::{Itertools, iproduct, izip};

use super::ROUNDS;
use crate::operators::common::exact::{Matrix, inner, rms, sigmoid};

/// A token's streams are `[streams, width]`, and its maps `[streams + 2, streams]`.
#[derive(Clone, Copy)]
pub struct Shape {
    pub streams: usize,
    pub width: usize,
}

/// The parameters from which a read computes the maps.
#[derive(Clone, Copy)]
pub struct Mixer<'a> {
    pub shape: Shape,
    pub constrained: bool,
    pub epsilon: f64,
    pub phi: &'a [f64],
    pub alpha: &'a [f64],
    pub bias: &'a [f64],
}

fn add_scaled(sum: &mut [f64], factor: f64, terms: &[f64]) {
    izip!(sum, terms).for_each(|(sum, term)| *sum += factor * term);
}

impl Shape {
    fn maps(self) -> usize {
        self.streams * (self.streams + 2)
    }

    /// Each term of a write: the row of `y`, the element of `maps`, and the row of `x` or else of `branch`.
    fn terms(self, tokens: usize) -> impl Iterator<Item = (usize, usize, Either<usize, usize>)> {
        let n = self.streams;
        iproduct!(0..tokens, 0..n, 0..=n).map(move |(t, i, j)| match j < n {
            true => (t * n + i, t * self.maps() + (2 + i) * n + j, Left(t * n + j)),
            false => (t * n + i, t * self.maps() + n + i, Right(t)),
        })
    }

    fn row(self, row: usize) -> std::ops::Range<usize> {
        row * self.width..(row + 1) * self.width
    }

    pub fn write(self, [x, maps, branch]: [&[f64]; 3]) -> Vec<f64> {
        let mut y = vec![0.0; x.len()];
        for (to, map, from) in self.terms(branch.len() / self.width) {
            let from = from.either(|row| &x[self.row(row)], |row| &branch[self.row(row)]);
            add_scaled(&mut y[self.row(to)], maps[map], from);
        }
        y
    }

    /// The gradients of the three inputs.
    pub fn write_backward(
        self,
        inputs @ [x, maps, branch]: [&[f64]; 3],
        dy: &[f64],
    ) -> [Vec<f64>; 3] {
        let [mut dx, mut dmaps, mut dbranch] = inputs.map(|input| vec![0.0; input.len()]);
        for (to, map, from) in self.terms(branch.len() / self.width) {
            let (from, dfrom) = match from {
                Left(row) => (&x[self.row(row)], &mut dx[self.row(row)]),
                Right(row) => (&branch[self.row(row)], &mut dbranch[self.row(row)]),
            };
            add_scaled(dfrom, maps[map], &dy[self.row(to)]);
            dmaps[map] = inner(from, &dy[self.row(to)]);
        }
        [dx, dmaps, dbranch]
    }

    /// The indices of the column of res that holds element `at`, or of its row if `halves` is odd.
    fn line(self, halves: usize, at: usize) -> impl Iterator<Item = usize> {
        let n = self.streams;
        (0..n).map(
            move |other| {
                if halves.is_multiple_of(2) { other * n + at % n } else { at / n * n + other }
            },
        )
    }

    /// exp(`logits`), and then the matrix after each half of each round.
    fn sinkhorn(self, logits: &[f64]) -> Vec<Vec<f64>> {
        let mut all = vec![logits.iter().map(|logit| logit.exp()).collect_vec()];
        for halves in 0..2 * ROUNDS {
            let (old, places) = (&all[halves], 0..logits.len());
            all.push(
                places
                    .map(|at| old[at] / self.line(halves, at).map(|of| old[of]).sum::<f64>())
                    .collect(),
            );
        }
        all
    }

    fn sinkhorn_backward(self, logits: &[f64], dmatrix: &[f64]) -> Vec<f64> {
        let (all, mut gradient) = (self.sinkhorn(logits), dmatrix.to_vec());
        for halves in (0..2 * ROUNDS).rev() {
            let element = |at: usize| {
                let shared: f64 =
                    self.line(halves, at).map(|of| gradient[of] * all[halves + 1][of]).sum();
                (gradient[at] - shared)
                    / self.line(halves, at).map(|of| all[halves][of]).sum::<f64>()
            };
            gradient = (0..logits.len()).map(element).collect();
        }
        izip!(gradient, &all[0]).map(|(gradient, start)| gradient * start).collect()
    }
}

impl Mixer<'_> {
    /// Which map an element belongs to.
    fn map(self, at: usize) -> usize {
        (at / self.shape.streams).min(2)
    }

    /// Each token's 1 / RMS, and its z·φ after any tanh.
    fn project(self, x: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let len = self.shape.streams * self.shape.width;
        let scales =
            x.chunks(len).map(|x| (rms(x).powi(2) + self.epsilon).powf(-0.5)).collect_vec();
        let sums = Matrix::new(x, len).times(Matrix::new(self.phi, len).transposed());
        let raw = sums.iter().enumerate().map(|(at, sum)| sum * scales[at / self.shape.maps()]);
        let inner = raw.map(|raw| if self.constrained { raw } else { raw.tanh() }).collect();
        (scales, inner)
    }

    /// A token's maps before any constraint, and after it.
    fn maps(self, inner: &[f64]) -> [Vec<f64>; 2] {
        let affine = (0..inner.len())
            .map(|at| self.alpha[self.map(at)] * inner[at] + self.bias[at])
            .collect_vec();
        if !self.constrained {
            return [affine.clone(), affine];
        }
        let (gates, res) = affine.split_at(2 * self.shape.streams);
        let gates =
            gates.iter().enumerate().map(|(at, &gate)| (1 + self.map(at)) as f64 * sigmoid(gate));
        let maps = gates.chain(self.shape.sinkhorn(res).swap_remove(2 * ROUNDS)).collect();
        [affine, maps]
    }

    /// `y` and `maps`.
    pub fn read(self, x: &[f64]) -> [Vec<f64>; 2] {
        let (shape @ Shape { streams: n, .. }, (_, inner)) = (self.shape, self.project(x));
        let maps =
            inner.chunks(shape.maps()).flat_map(|inner| self.maps(inner)[1].clone()).collect_vec();
        let mut y = vec![0.0; x.len() / n];
        for (t, j) in iproduct!(0..maps.len() / shape.maps(), 0..n) {
            add_scaled(&mut y[shape.row(t)], maps[t * shape.maps() + j], &x[shape.row(t * n + j)]);
        }
        [y, maps]
    }

    /// The gradients of `x`, `phi`, `alpha` and `bias`.
    pub fn read_backward(self, x: &[f64], dy: &[f64], dmaps: &[f64]) -> [Vec<f64>; 4] {
        let (shape @ Shape { streams: n, width }, (scales, all)) = (self.shape, self.project(x));
        let (mut dx, mut dalpha, mut dbias) =
            (vec![0.0; x.len()], vec![0.0; 3], vec![0.0; shape.maps()]);
        let mut dsums = Vec::new();
        for (t, (own, dmaps)) in
            izip!(all.chunks(shape.maps()), dmaps.chunks(shape.maps())).enumerate()
        {
            let ([affine, maps], mut daffine) = (self.maps(own), dmaps.to_vec());
            for j in 0..n {
                daffine[j] += inner(&dy[shape.row(t)], &x[shape.row(t * n + j)]);
                add_scaled(&mut dx[shape.row(t * n + j)], maps[j], &dy[shape.row(t)]);
            }
            if self.constrained {
                (0..2 * n).for_each(|at| daffine[at] *= maps[at] * sigmoid(-affine[at]));
                let dres = shape.sinkhorn_backward(&affine[2 * n..], &daffine[2 * n..]);
                daffine[2 * n..].copy_from_slice(&dres);
            }
            for (at, (daffine, own)) in izip!(daffine, own).enumerate() {
                dbias[at] += daffine;
                dalpha[self.map(at)] += daffine * own;
                let slope = if self.constrained { 1.0 } else { 1.0 - own * own };
                dsums.push(daffine * self.alpha[self.map(at)] * slope * scales[t]);
            }
        }
        let (len, dsums) = (n * width, Matrix::new(&dsums, shape.maps()));
        let pulled = dsums.times(Matrix::new(self.phi, len));
        for (dx, x, pulled, scale) in
            izip!(dx.chunks_mut(len), x.chunks(len), pulled.chunks(len), scales)
        {
            add_scaled(dx, 1.0, pulled);
            add_scaled(dx, -inner(pulled, x) * scale * scale / len as f64, x);
        }
        [dx, dsums.transposed().times(Matrix::new(x, len)), dalpha, dbias]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::common::exact::{slopes::random, testing::assert_close};

    #[test]
    fn a_constrained_res_is_doubly_stochastic() {
        let (shape, logits) = (Shape { streams: 3, width: 1 }, random(9, 1));
        let res = &shape.sinkhorn(&logits)[2 * ROUNDS];
        assert_close(&Matrix::new(res, 3).sums(), &[1.0; 3], 1e-14);
        assert_close(&Matrix::new(res, 3).transposed().sums(), &[1.0; 3], 1e-4);
    }
}
