//! A scaled linear layer in f64, and the values that it is checked on.

use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use super::{Forward, GROUP, Scaling};
use crate::{
    op::{DType, HostTensor, HostTensors, Values},
    operators::common::exact::{dot_bound, product},
};

/// The rows of `x`, and of the weight, that are decoded at once.
const BAND: usize = 128;
/// The errors of Hopper's 14-bit fp8 accumulation: a random one, relative to a group's Σ|x·w|, and
/// a systematic one from truncation, relative to the sum.
const SCATTER: f64 = 1.0 / 1024.0;
const DRIFT: f64 = 1.0 / 128.0;

/// The standard deviation of a generated operand, which fills its type's range as a real one does.
fn spread(dtype: DType) -> f64 {
    if dtype == DType::I8 { 32.0 } else { 64.0 }
}

pub(super) fn operand(dtype: DType) -> Values {
    Values::normal(spread(dtype))
}

/// Scales that give a sum of `terms` such operands about unit variance.
pub(super) fn scales(dtype: DType, terms: usize) -> Values {
    let usual = (spread(dtype) * (terms as f64).sqrt()).recip();
    Values::uniform(0.5 * usual, 1.5 * usual)
}

/// Up to [`BAND`] rows from `first`, times their scales: a matrix for each group of columns.
fn groups(of: &HostTensor, scales: &HostTensor, scaling: Scaling, first: usize) -> Vec<Vec<f64>> {
    let mut groups = Vec::new();
    for row in first..of.rows().min(first + BAND) {
        let (values, scales) =
            (of.row(row), scales.row(scaling.rows().map_or(0, |shared| row / shared)));
        groups.resize(values.len().div_ceil(GROUP), Vec::new());
        for ((group, values), scale) in
            groups.iter_mut().zip(values.chunks(GROUP)).zip(scales.iter().cycle())
        {
            group.extend(values.iter().map(|value| value * scale));
        }
    }
    groups
}

/// The outputs, and the bound of each.
pub(super) fn outputs(layer: &Forward, inputs: &HostTensors) -> (Vec<f64>, Vec<f64>) {
    let Forward { k, n, dtype, .. } = *layer;
    let bias = inputs.get("bias").map_or(vec![0.0; n], HostTensor::to_f64);
    let sizes = |values: &[f64]| values.iter().map(|value| value.abs()).collect_vec();
    let band = |first: usize| {
        let x = groups(&inputs["x"], &inputs["x_scale"], layer.x_scaling, first);
        let rows = x[0].len() / k.min(GROUP);
        let tile = |column: usize| {
            let w = groups(&inputs["weight"], &inputs["w_scale"], layer.w_scaling, column);
            // Each output's sum, its Σ|x·w|, and the sum of the squares of its groups' Σ|x·w|.
            let mut totals = vec![[0.0; 3]; rows * BAND.min(n - column)];
            for (x, w) in x.iter().zip(&w) {
                let width = x.len() / rows;
                let terms =
                    product(x, w, width).into_iter().zip(product(&sizes(x), &sizes(w), width));
                for (total, (sum, size)) in totals.iter_mut().zip(terms) {
                    *total = [total[0] + sum, total[1] + size, total[2] + size * size];
                }
            }
            totals
        };
        let tiles: Vec<_> = (0..n).into_par_iter().step_by(BAND).map(tile).collect();
        let element = |(row, column): (usize, usize)| {
            let tile = &tiles[column / BAND];
            let [sum, size, squares] = tile[row * (tile.len() / rows) + column % BAND];
            let (y, size) = (sum + bias[column], size + bias[column].abs());
            let narrow =
                if dtype == DType::I8 { 0.0 } else { SCATTER * squares.sqrt() + DRIFT * sum.abs() };
            (y, dot_bound(y, size, k) + narrow)
        };
        iproduct!(0..rows, 0..n).map(element).collect_vec()
    };
    (0..inputs["x"].rows()).into_par_iter().step_by(BAND).flat_map_iter(band).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        harness::{Inputs, Job, Request},
        op::{Declared, Tunables},
        operators::common::exact::testing::tensor,
    };

    #[test]
    fn each_block_takes_its_own_scale() {
        let (k, n) = (130, 129);
        let inputs = HostTensors::from([
            ("x", tensor(&[1, k], &vec![1.0; k])),
            ("weight", tensor(&[n, k], &vec![2.0; n * k])),
            ("x_scale", tensor(&[1, 2], &[0.5, 3.0])),
            ("w_scale", tensor(&[2, 2], &[1.0, 10.0, 100.0, 1000.0])),
        ]);
        let layer = Forward::new(1, k, n).x_scaling(Scaling::Group).w_scaling(Scaling::Block);
        let (want, _) = outputs(&layer, &inputs);
        assert_eq!([want[0], want[127], want[128]], [248.0, 248.0, 24_800.0]);
    }

    /// As DeepSeek-V3's report describes Hopper: 32 products and the sum so far are aligned to the
    /// largest of them, and cut off after 14 bits.
    fn in_14_bits(products: &[f64]) -> f64 {
        products.chunks(32).fold(0.0, |sum, more| {
            let terms = more.iter().copied().chain([sum]);
            let unit =
                (terms.clone().fold(1e-30, |top: f64, term| top.max(term.abs())).log2().floor()
                    - 13.0)
                    .exp2();
            terms.map(|term| (term / unit).trunc() * unit).sum()
        })
    }

    #[test]
    fn the_bound_allows_14_bits_for_a_group_but_not_for_a_whole_row() {
        for (k, has_one_sign) in iproduct!([128, 8192], [false, true]) {
            let layer =
                Forward::new(16, k, 64).x_scaling(Scaling::Tensor).w_scaling(Scaling::Tensor);
            let job = Job::new(
                Forward::erased(),
                Request::of(&layer).resolve().unwrap(),
                Tunables::new(),
            );
            let mut inputs = Inputs::new(1).generate(&job).unwrap();
            for name in ["x", "weight"].into_iter().filter(|_| has_one_sign) {
                inputs[name] =
                    inputs[name].edited(0..inputs[name].rows(), |_, _, value| value.abs());
            }
            let (want, bound) = outputs(&layer, &inputs);
            let scale = inputs["x_scale"].to_f64()[0] * inputs["w_scale"].to_f64()[0];
            let worst = |run: usize| {
                let ratio = |(at, (row, column))| {
                    let (x, w) = (inputs["x"].row(row), inputs["weight"].row(column));
                    let products = x.iter().zip(w).map(|(x, w)| x * w).collect_vec();
                    let (want, bound): (f64, f64) = (want[at], bound[at]);
                    (scale * products.chunks(run).map(in_14_bits).sum::<f64>() - want).abs() / bound
                };
                iproduct!(0..16, 0..64).enumerate().map(ratio).fold(0.0, f64::max)
            };
            assert!(worst(GROUP) < 0.7, "{} at k = {k}", worst(GROUP));
            assert!(k == GROUP || !has_one_sign || worst(k) > 1.0, "{} at k = {k}", worst(k));
        }
    }
}
