//! Multithreaded products of f64 matrices, either of which may be transposed.

use itertools::izip;
use rayon::prelude::*;

use super::dot_bound;

/// The rows of a product that one task makes.
const BAND: usize = 256;

/// A view of all of `values`.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    values: &'a [f64],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// A row-major one.
    pub fn new(values: &'a [f64], columns: usize) -> Self {
        Self { values, shape: [values.len() / columns, columns], strides: [columns, 1] }
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Their product, row-major.
    pub fn times(self, other: Matrix) -> Vec<f64> {
        let ([m, k], n) = (self.shape, other.shape[1]);
        assert_eq!(k, other.shape[0], "the inner dimensions of a product");
        let ([a_row, a_k], [b_k, b_column]) =
            (self.strides.map(usize::cast_signed), other.strides.map(usize::cast_signed));
        let mut product = vec![0.0; m * n];
        product.par_chunks_mut(BAND * n.max(1)).enumerate().for_each(|(band, to)| {
            let (a, b) =
                (self.values[band * BAND * self.strides[0]..].as_ptr(), other.values.as_ptr());
            let (rows, to) = (to.len() / n, to.as_mut_ptr());
            // SAFETY: each matrix's strides walk its own values, and the band's rows are among them.
            unsafe {
                matrixmultiply::dgemm(
                    rows,
                    k,
                    n,
                    1.0,
                    a,
                    a_row,
                    a_k,
                    b,
                    b_k,
                    b_column,
                    0.0,
                    to,
                    n.cast_signed(),
                    1,
                );
            }
        });
        product
    }

    /// `scale` times their product, and the error allowed when a kernel computes it in f32. The
    /// kernel's copy of each element of `self` may be off by that element of `slack`. Those errors
    /// are taken as independent, as roundings are.
    pub fn bounded_times(self, slack: &[f64], other: Matrix, scale: f64) -> (Vec<f64>, Vec<f64>) {
        let through = |own: &[f64], map: fn(&f64) -> f64| {
            let [own, theirs] =
                [own, other.values].map(|of| of.par_iter().map(map).collect::<Vec<_>>());
            Matrix { values: &own, ..self }.times(Matrix { values: &theirs, ..other })
        };
        let (sizes, squares) = (through(self.values, |v| v.abs()), through(slack, |v| v * v));

        let element = |(sum, size, square): (f64, f64, f64)| {
            let bound = dot_bound(sum, size, self.shape[1]) + 4.0 * square.sqrt();
            (scale * sum, scale.abs() * bound)
        };
        izip!(self.times(other), sizes, squares).map(element).unzip()
    }

    /// The sum of each row, with a bound like that of [`bounded_times`](Self::bounded_times).
    pub fn bounded_sums(self, slack: &[f64], scale: f64) -> (Vec<f64>, Vec<f64>) {
        self.bounded_times(slack, Matrix::new(&vec![1.0; self.shape[1]], 1), scale)
    }

    /// The sum of each row.
    pub fn sums(self) -> Vec<f64> {
        self.times(Matrix::new(&vec![1.0; self.shape[1]], 1))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_product_with_no_rows_or_no_columns_is_empty() {
        let (none, one) = (Matrix::new(&[], 2), Matrix::new(&[1.0, 2.0], 2));
        assert!(none.times(one.transposed()).is_empty() && one.times(none.transposed()).is_empty());
    }

    #[test]
    fn bands_of_a_transposed_matrix_meet() {
        let rows = BAND + 3;
        let values = (0..2 * rows).map(|at| at as f64).collect_vec();
        let product = Matrix::new(&values, rows).transposed().times(Matrix::new(&[1.0, 1000.0], 1));
        assert_eq!(product, (0..rows).map(|row| (row + 1000 * (rows + row)) as f64).collect_vec());
    }
}
