//! GR-KAN and its gradients in f64, term by term. Each value comes with its size: the same formula
//! on absolute values.

use rayon::prelude::*;

use crate::op::Expect;

/// An element may be off by this share of its size.
const BOUND: f64 = 1e-5;

/// A value and its size.
pub(crate) type WithSize = (f64, f64);

/// The coefficients, for rows of `d` channels.
pub(crate) struct Reference {
    pub a: Vec<f64>,
    pub b: Vec<f64>,
    pub d: usize,
}

fn bounded((want, size): WithSize, scale: f64) -> (f64, f64) {
    (want * scale, BOUND * size * scale.abs())
}

fn sign(x: f64) -> f64 {
    if x < 0.0 { -1.0 } else { 1.0 }
}

fn powers(x: f64) -> [f64; 6] {
    let square = x * x;
    [1.0, x, square, square * x, square * square, square * square * x]
}

fn total(terms: impl Iterator<Item = f64>) -> WithSize {
    terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()))
}

/// A sum over a whole batch, and the sums of its terms' sizes and of their squares.
#[derive(Clone, Copy, Default)]
struct Sum {
    value: f64,
    size: f64,
    squares: f64,
}

impl Sum {
    fn add(&mut self, term: f64, size: f64) {
        self.value += term;
        self.size += size.abs();
        self.squares += size * size;
    }

    /// Terms of random sign cancel, and so do their rounding errors: both grow as the square root
    /// of their number. A bound from the plain sum of sizes would pass a large error.
    fn with_size(self) -> WithSize {
        (self.value, self.size.min(4.0 * (self.value.abs() + self.squares.sqrt())))
    }
}

impl Reference {
    pub fn expect_y<'a>(self, x: Vec<f64>) -> Expect<'a> {
        Expect::each("y", move |at| bounded(self.y(at, x[at]), 1.0))
    }

    /// `da` and `db` are multiplied by `scale`.
    pub fn expect_gradients<'a>(self, x: Vec<f64>, dy: Vec<f64>, scale: f64) -> Vec<Expect<'a>> {
        let [da, db] = self.coefficient_gradients(&x, &dy);
        vec![
            Expect::each("dx", move |at| bounded(self.dx(at, x[at], dy[at]), 1.0)),
            Expect::each("da", move |at| bounded(da[at], scale)),
            Expect::each("db", move |at| bounded(db[at], scale)),
        ]
    }

    /// Where the coefficients of the element at this row-major index begin in `b`.
    fn first_b(&self, index: usize) -> usize {
        4 * (index % self.d / (4 * self.d / self.b.len()))
    }

    fn p_and_q(&self, index: usize, x: f64) -> (WithSize, f64) {
        let (power, b) = (powers(x), &self.b[self.first_b(index)..]);
        let q = 1.0 + total((1..=4).map(|j| b[j - 1] * power[j])).1;
        (total((0..=5).map(|i| self.a[i] * power[i])), q)
    }

    pub fn y(&self, index: usize, x: f64) -> WithSize {
        let ((p, p_size), q) = self.p_and_q(index, x);
        (p / q, p_size / q)
    }

    pub fn dx(&self, index: usize, x: f64, dy: f64) -> WithSize {
        let ((p, p_size), q) = self.p_and_q(index, x);
        let (power, b) = (powers(x), &self.b[self.first_b(index)..]);
        let (dp, dp_size) = total((1..=5).map(|i| i as f64 * self.a[i] * power[i - 1]));
        let dq_size = total((1..=4).map(|j| j as f64 * b[j - 1] * power[j - 1])).1;
        let dx = dy * (dp / q - p * sign(x) * dq_size / (q * q));
        (dx, dy.abs() * (dp_size / q + p_size * dq_size / (q * q)))
    }

    /// `da` and `db`, with sizes as [`Sum::with_size`] has them.
    pub fn coefficient_gradients(&self, x: &[f64], dy: &[f64]) -> [Vec<WithSize>; 2] {
        let [mut da, mut db] = [6, self.b.len()].map(|len| vec![Sum::default(); len]);
        for (index, (&x, &dy)) in x.iter().zip(dy).enumerate() {
            let (((p, p_size), q), power) = (self.p_and_q(index, x), powers(x));
            for (sum, power) in da.iter_mut().zip(power) {
                sum.add(dy * power / q, dy * power / q);
            }
            for (at, power) in (self.first_b(index)..).zip(&power[1..=4]) {
                let factor = -dy / (q * q) * sign(self.b[at]) * power.abs();
                db[at].add(factor * p, factor * p_size);
            }
        }
        [da, db].map(|sums| sums.into_iter().map(Sum::with_size).collect())
    }

    /// Every `y`.
    pub fn forward(&self, x: &[f64]) -> Vec<f64> {
        x.par_iter().enumerate().map(|(index, &x)| self.y(index, x).0).collect()
    }

    /// `dx`, `da` and `db`.
    pub fn backward(&self, x: &[f64], dy: &[f64]) -> [Vec<f64>; 3] {
        let dx = (0..x.len()).into_par_iter().map(|at| self.dx(at, x[at], dy[at]).0).collect();
        let values = |sums: Vec<WithSize>| sums.into_iter().map(|sum| sum.0).collect();
        let [da, db] = self.coefficient_gradients(x, dy).map(values);
        [dx, da, db]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        operators::common::exact::{
            slopes::{random, slopes},
            testing::assert_close,
        },
        operators::grkan::{Coefficients, IDENTITY, SWISH},
    };

    fn one_group(of: Coefficients) -> Reference {
        Reference { a: of.a.map(f64::from).into(), b: of.b.map(f64::from).into(), d: 1 }
    }

    #[test]
    fn has_the_published_values() {
        assert_close(&one_group(SWISH).forward(&[-1.0, 3.0]), &[-0.2689416, 2.857721], 1e-6);
        assert_eq!(one_group(IDENTITY).forward(&[-7.0, 0.5]), [-7.0, 0.5]);
    }

    #[test]
    fn gradients_agree_with_finite_differences() {
        let (inputs, dy) = ([random(18, 1), random(6, 2), random(12, 3)], random(18, 4));
        let loss = |[x, a, b]: &[Vec<f64>; 3]| {
            let y = Reference { a: a.clone(), b: b.clone(), d: 6 }.forward(x);
            y.iter().zip(&dy).map(|(y, dy)| y * dy).sum()
        };
        let [x, a, b] = inputs.clone();
        let gradients = Reference { a, b, d: 6 }.backward(&x, &dy);
        for (which, gradient) in gradients.iter().enumerate() {
            assert_close(gradient, &slopes(&inputs, which, loss), 1e-6);
        }
    }

    #[test]
    fn the_sign_of_zero_is_positive() {
        let [_, _, db] = one_group(IDENTITY).backward(&[2.0], &[1.0]);
        assert_eq!(db, [-4.0, -8.0, -16.0, -32.0]);
        let peak = Coefficients { a: [1.0, 0.0, 0.0, 0.0, 0.0, 0.0], b: [-3.0, 0.0, 0.0, 0.0] };
        assert_eq!(one_group(peak).backward(&[0.0, -0.0], &[1.0, 1.0])[0], [-3.0, -3.0]);
    }
}
