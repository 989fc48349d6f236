//! Gated experts in f64.
//!
//! Through two layers, a worst-case bound would pass any result. So each value carries the variance
//! of its error, with the roundings taken as independent.

use std::ops::Range;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::Forward;
use crate::{
    harness::Distribution,
    op::{DType, HostTensor, HostTensors, Values},
    operators::{
        common::exact::{self, EPSILON, product},
        linear::reference::{ROUNDED_BLOCK, step, weights},
    },
};

/// An element may be this many standard deviations off.
const DEVIATIONS: f64 = 8.0;

/// Values, and the variances of their errors.
type Uncertain = [Vec<f64>; 2];

/// Distinct experts for each token. With eight rows or more, row 6 is padding.
pub(super) fn ids(Forward { m, experts, top_k, .. }: Forward) -> Values {
    Values::with(move |_, seed, bytes| {
        let mut keys = vec![0f32; m * experts];
        Distribution::normal(1.0).fill(seed, DType::F32, bytemuck::cast_slice_mut(&mut keys));
        let chosen = keys.chunks(experts).enumerate().flat_map(|(token, keys)| {
            let best =
                (0..experts).sorted_by(|&a, &b| keys[a].total_cmp(&keys[b])).cycle().take(top_k);
            best.map(move |id| if m >= 8 && token == 6 { -1 } else { id as i32 })
        });
        bytes
            .chunks_mut(4)
            .zip(chosen)
            .for_each(|(bytes, id)| bytes.copy_from_slice(&id.to_le_bytes()));
    })
}

/// The standard deviation of rounding to this type: its relative part, and its absolute part.
fn rounding(dtype: DType) -> [f64; 2] {
    let (bits, least) = match dtype {
        DType::F16 => (10, -24),
        DType::BF16 => (7, -133),
        _ => (23, -149),
    };
    [-bits, least].map(|exponent| 2f64.powi(exponent) / 12f64.sqrt())
}

/// `x` times these rows of a weight, plus their biases.
fn layer(
    op: &Forward,
    inputs: &HostTensors,
    name: &str,
    rows: Range<usize>,
    [x, variance]: &Uncertain,
) -> Uncertain {
    let (format, [.., k]) = op.stack(name);
    let w = weights(format, &inputs[name], rows.clone());
    let bias =
        inputs.get(&format!("{name}_bias")).map_or(vec![0.0; rows.len()], |bias| bias.read(rows));
    let of_sum = (EPSILON * (8.0 + (k as f64).sqrt())).powi(2);
    let mut variance =
        izip!(x, variance).map(|(x, variance)| variance + of_sum * x * x).collect_vec();
    // With quantised weights, either `x` is rounded to int8, or both operands are rounded to bf16.
    let blocks = x.chunks(k).flat_map(|row| row.chunks(ROUNDED_BLOCK));
    let steps = blocks.flat_map(|block| std::iter::repeat_n(step(block), block.len()));
    for (variance, x, step) in izip!(&mut variance, x, steps).filter(|_| format.quant().is_some()) {
        *variance += (step * step / 12.0).max(2.0 * (rounding(DType::BF16)[0] * x).powi(2));
    }
    let sums =
        izip!(product(x, &w, k), bias.iter().cycle()).map(|(sum, bias)| sum + bias).collect_vec();
    let variance = product(&variance, &w.iter().map(|w| w * w).collect_vec(), k);
    let variance =
        izip!(variance, &sums).map(|(variance, sum)| variance + of_sum * sum * sum).collect();
    [sums, variance]
}

/// One expert's results for these rows.
fn expert(op: &Forward, inputs: &HostTensors, id: usize, x: &Uncertain) -> Uncertain {
    let Forward { hidden, width, .. } = *op;
    let [[mut gate, of_gate], [up, of_up]] = [2 * id, 2 * id + 1]
        .map(|at| layer(op, inputs, "gate_up", at * width..(at + 1) * width, x));
    let mut of_gate = of_gate.into_iter().map(f64::sqrt).collect_vec();
    op.activation.formula().reference(inputs)(0, &mut gate, &mut of_gate);
    let [relative, least] = rounding(op.dtype);
    let inner = izip!(gate, of_gate, up, of_up).map(|(gate, of_gate, up, of_up)| {
        let stored = (relative * (gate * up).abs() + least).powi(2);
        (gate * up, (of_gate * up).powi(2) + (gate * gate + of_gate * of_gate) * of_up + stored)
    });
    layer(
        op,
        inputs,
        "down",
        id * hidden..(id + 1) * hidden,
        &inner.unzip::<_, _, Vec<_>, Vec<_>>().into(),
    )
}

/// The values of `y`, their bounds, and their spreads.
pub(super) fn y(op: &Forward, inputs: &HostTensors) -> [Vec<f64>; 3] {
    let (Forward { hidden, top_k, .. }, m) = (*op, inputs["x"].rows());
    let (x, slack) = exact::prologue(op.prologue, &inputs["x"], inputs);
    let [ids, shares] = [("ids", 0.0), ("weights", 1.0)]
        .map(|(name, unrouted)| inputs.get(name).map_or(vec![unrouted; m], HostTensor::to_f64));
    let of_expert = |id: usize| {
        let pairs = ids.iter().positions(|&chosen| chosen == id as f64).collect_vec();
        let rows =
            |of: &HostTensor| pairs.iter().flat_map(|pair| of.row(pair / top_k)).collect_vec();
        let slack = slack.as_ref().map_or(vec![0.0; pairs.len() * hidden], rows);
        let x = [rows(&x), slack.into_iter().map(|slack| slack * slack).collect()];
        (!pairs.is_empty()).then(|| (expert(op, inputs, id, &x), pairs))
    };
    let (mut want, mut variance) = (vec![0.0; m * hidden], vec![0.0; m * hidden]);
    for ([results, variances], pairs) in
        (0..op.experts).into_par_iter().filter_map(of_expert).collect::<Vec<_>>()
    {
        let places = pairs.iter().cartesian_product(0..hidden);
        for ((&pair, column), result, of_result) in izip!(places, results, variances) {
            want[pair / top_k * hidden + column] += shares[pair] * result;
            variance[pair / top_k * hidden + column] += shares[pair].powi(2) * of_result;
        }
    }
    // An expert that a token chose twice errs in the same way each time.
    let repeats =
        ids.chunks(top_k).map(|ids| ids.iter().map(|&id| id as i64).counts().into_values().max());
    let repeats = repeats.flat_map(|most| std::iter::repeat_n(most.unwrap_or(1) as f64, hidden));
    let mut deviation = izip!(variance, repeats)
        .map(|(variance, repeats)| (variance * repeats).sqrt())
        .collect_vec();
    exact::apply(op.epilogue, inputs, hidden, &mut want, &mut deviation);
    // The norm of a few errors may be well above its mean.
    let (margin, [relative, least]) = (1.25 + 4.0 / (want.len() as f64).sqrt(), rounding(op.dtype));
    let spread = izip!(&want, &deviation)
        .map(|(want, own)| margin * own.hypot(relative * want.abs() + least));
    let (spread, bound) =
        (spread.collect(), deviation.iter().map(|own| DEVIATIONS * own).collect());
    [want, bound, spread]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::{
        common::exact::testing::{assert_close, tensor},
        linear::Format,
    };

    #[test]
    fn the_gate_comes_first_and_each_choice_has_its_weight() {
        let inputs = HostTensors::from([
            ("x", tensor(&[1, 1], &[1.0])),
            ("ids", tensor(&[1, 3], &[1.0, -1.0, 0.0])),
            ("weights", tensor(&[1, 3], &[0.5, 9.0, 2.0])),
            ("gate_up", tensor(&[2, 2, 1], &[1.0, 3.0, 40.0, 1.0])),
            ("down", tensor(&[2, 1, 1], &[1.0, -1.0])),
        ]);
        let f32 = Format::Dense(DType::F32);
        let [want, ..] = y(&Forward::new(1, 1, 1, f32, f32).experts(2).top_k(3), &inputs);
        assert_close(&want, &[2.0 * 3.0 * 0.731_058_578_630_005 - 20.0], 1e-12);
    }
}
