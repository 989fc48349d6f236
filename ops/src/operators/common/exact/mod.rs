//! f64 arithmetic that the references share.
//!
//! In every reference a *bound* is the error allowed in an element, a value's *size* is its
//! magnitude, and *slack* is an error that an input or an intermediate already has.

mod matrix;
#[cfg(test)]
pub(crate) mod slopes;
#[cfg(test)]
pub(crate) mod testing;

use std::ops::Range;

use itertools::{Itertools, izip};
use kdsl::DType;
use rayon::prelude::*;

pub(crate) use self::matrix::Matrix;
use crate::harness::{Expect, Formula, HostTensor, HostTensors, Layout};

/// The unit roundoff of f32.
pub(crate) const EPSILON: f64 = 1.0 / (1 << 24) as f64;

const TILE_ROWS: usize = 256;
const TILE_COLUMNS: usize = 64;

/// The unit roundoff of a float type: the largest relative error of rounding a normal number.
pub(crate) fn roundoff(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1.0 / 2048.0,
        DType::BF16 => 1.0 / 256.0,
        _ => EPSILON,
    }
}

/// The error allowed in an f32 `sum` of this many terms, whose magnitudes add up to `magnitude`.
pub(crate) fn dot_bound(sum: f64, magnitude: f64, terms: usize) -> f64 {
    EPSILON * (32.0 * magnitude + 4.0 * (terms as f64).sqrt() * sum.abs())
}

pub(crate) fn mean(terms: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = terms.len() as f64;
    terms.sum::<f64>() / count
}

pub(crate) fn inner(a: &[f64], b: &[f64]) -> f64 {
    izip!(a, b).map(|(a, b)| a * b).sum()
}

pub(crate) fn rms(values: &[f64]) -> f64 {
    (values.iter().map(|value| value * value).sum::<f64>() / values.len() as f64).sqrt()
}

/// A bound for the result of many steps, where an element's error depends on its whole row: `share`
/// times the sum of its magnitude and the row's RMS.
pub(crate) fn near<'a>(
    output: &'static str,
    want: Vec<f64>,
    row_len: usize,
    share: f64,
) -> Expect<'a> {
    let bound = want.chunks(row_len).flat_map(|row| {
        let usual = rms(row);
        row.iter().map(move |want| share * (want.abs() + usual))
    });
    let bound = bound.collect();
    Expect::bounded(output, want, bound)
}

pub(crate) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// These rows of a tensor whose rows have `length` elements.
pub(crate) fn rows(tensor: &HostTensor, rows: Range<usize>, length: usize) -> Vec<f64> {
    tensor.read(rows.start * length..rows.end * length)
}

/// Applies a formula to rows of `width` values, and to their bounds.
pub(crate) fn apply(
    formula: Formula,
    inputs: &HostTensors,
    width: usize,
    values: &mut [f64],
    bounds: &mut [f64],
) {
    if formula != Formula::X {
        let (formula, rows) = (formula.reference(inputs), values.par_chunks_mut(width));
        let rows = rows.zip(bounds.par_chunks_mut(width)).enumerate();
        rows.for_each(|(row, (values, bounds))| formula(row, values, bounds));
    }
}

/// A formula of `x`, rounded to the type of `x`, and how far a kernel's result may be from it. That
/// is `None` for the identity. In a 16-bit type it is 0 except near a rounding tie.
pub(crate) fn prologue(
    formula: Formula,
    x: &HostTensor,
    inputs: &HostTensors,
) -> (HostTensor, Option<HostTensor>) {
    if formula == Formula::X {
        return (x.clone(), None);
    }
    let (mut values, width) = (x.to_f64(), x.shape()[x.shape().len() - 1]);
    let mut bounds = vec![0.0; values.len()];
    apply(formula, inputs, width, &mut values, &mut bounds);
    let rounded = |side: f64| {
        x.edited(0..x.rows(), |i, j, _| values[i * width + j] + side * bounds[i * width + j])
    };
    let slack = izip!(rounded(1.0).to_f64(), rounded(-1.0).to_f64());
    let slack = slack.flat_map(|(most, least)| (most - least).to_le_bytes()).collect();
    let layout = Layout { dtype: DType::F64, shape: x.shape().into() };
    (rounded(0.0), Some(HostTensor::new(layout, slack)))
}

/// x·weightᵀ + bias as `[m, n]`, and each element's dot bound. `weight` gives rows of the weight.
pub(crate) fn affine(
    [m, k, n]: [usize; 3],
    x: &HostTensor,
    weight: impl Fn(Range<usize>) -> Vec<f64> + Sync,
    bias: Option<&HostTensor>,
) -> (Vec<f64>, Vec<f64>) {
    let bias = bias.map_or_else(|| vec![0.0; n], HostTensor::to_f64);
    let (mut want, mut bound) = (vec![0.0; m * n], vec![0.0; m * n]);
    let bands = want.par_chunks_mut(TILE_ROWS * n).zip(bound.par_chunks_mut(TILE_ROWS * n));
    bands.enumerate().for_each(|(band, (want, bound))| {
        let x = rows(x, band * TILE_ROWS..m.min((band + 1) * TILE_ROWS), k);
        let x_sizes = x.iter().map(|value| value.abs()).collect_vec();
        let tile = |first: usize| {
            let columns = first..n.min(first + TILE_COLUMNS);
            let mut weight = weight(columns.clone());
            let sums = product(&x, &weight, k);
            weight.iter_mut().for_each(|value| *value = value.abs());
            (columns, sums, product(&x_sizes, &weight, k))
        };
        let tiles: Vec<_> = (0..n).into_par_iter().step_by(TILE_COLUMNS).map(tile).collect();
        for (columns, sums, sizes) in tiles {
            let places = (0..x.len() / k).cartesian_product(columns);
            for ((row, column), (sum, size)) in places.zip(sums.into_iter().zip(sizes)) {
                let (y, size) = (sum + bias[column], size + bias[column].abs());
                want[row * n + column] = y;
                bound[row * n + column] = dot_bound(y, size, k);
            }
        }
    });
    (want, bound)
}

/// a·bᵀ, for matrices whose rows have `k` elements.
pub(crate) fn product(a: &[f64], b: &[f64], k: usize) -> Vec<f64> {
    Matrix::new(a, k).times(Matrix::new(b, k).transposed())
}

/// The transpose of a row-major matrix.
pub(crate) fn transposed(matrix: &[f64], columns: usize) -> Vec<f64> {
    let column = |at: usize| matrix[at..].iter().step_by(columns).copied();
    (0..columns).into_par_iter().flat_map_iter(column).collect()
}

#[cfg(test)]
mod tests {
    use super::{testing::tensor, *};

    #[test]
    fn tiles_meet_at_their_edges() {
        let (m, k, n) = (TILE_ROWS + 3, 2, TILE_COLUMNS + 5);
        let x = tensor(&[m, k], &(0..m).flat_map(|row| [row as f32, 1.0]).collect_vec());
        let weight = |rows: Range<usize>| rows.flat_map(|row| [1000.0, row as f64]).collect();
        let (want, _) = affine([m, k, n], &x, weight, None);
        let places = (0..m).cartesian_product(0..n);
        assert_eq!(want, places.map(|(row, column)| (1000 * row + column) as f64).collect_vec());
    }
}
