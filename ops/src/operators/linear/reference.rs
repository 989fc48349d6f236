//! A linear layer in f64, with its own decoding of the block formats.

use std::{
    f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI},
    ops::Range,
};

use half::{bf16, f16};
use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::{Activation, Format, Forward, Quant};
use crate::{
    harness::{HostTensor, HostTensors},
    operators::common::exact,
};

/// The most and the fewest activations that may share one int8 step.
pub(crate) const ROUNDED_BLOCK: usize = 256;
pub(super) const LEAST_ROUNDED_BLOCK: usize = 16;

/// The rows of the weight that are decoded at once.
const BAND: usize = 64;

/// Values, and the bound of each.
type Bounded = (Vec<f64>, Vec<f64>);

/// `prologue(x)·weightᵀ + bias`.
pub(super) fn sums(layer: &Forward, inputs: &HostTensors) -> Bounded {
    let Forward { k, n, .. } = *layer;
    let (x, slack) = exact::prologue(layer.prologue, &inputs["x"], inputs);
    let m = inputs["x"].layout().elements() / k;
    let weight = |rows| weights(layer.w_dtype, &inputs["weight"], rows);
    let (want, mut bound) = exact::affine([m, k, n], &x, weight, inputs.get("bias"));
    if let Some(slack) = slack {
        let sizes = |rows| weight(rows).into_iter().map(f64::abs).collect();
        let (reach, _) = exact::affine([m, k, n], &slack, sizes, None);
        izip!(&mut bound, reach).for_each(|(bound, reach)| *bound += reach);
    }
    if matches!(layer.w_dtype, Format::Blocks(_)) && !layer.exact {
        let rounding = rounding_bounds(&x.to_f64(), weight, [k, n]);
        izip!(&mut bound, rounding).for_each(|(bound, rounding)| *bound += rounding);
    }
    (want, bound)
}

/// These rows of a weight, or of a stack of them.
pub(crate) fn weights(format: Format, of: &HostTensor, rows: Range<usize>) -> Vec<f64> {
    let row = of.shape()[of.shape().len() - 1];
    match format {
        Format::Dense(_) => exact::rows(of, rows, row),
        Format::Blocks(quant) => decode(quant, &of.bytes()[rows.start * row..rows.end * row]),
    }
}

/// The output, from the [`sums`].
pub(super) fn finished(layer: &Forward, inputs: &HostTensors, sums: Bounded) -> Bounded {
    let (Forward { n, activation, .. }, (mut want, mut bound)) = (*layer, sums);
    if activation != Activation::None {
        want.par_iter_mut().zip(&mut bound).for_each(|(want, bound)| {
            (*want, *bound) = (gelu(activation, *want), 1.2 * *bound + 1e-6 * want.abs());
        });
    }
    exact::apply(layer.epilogue, inputs, n, &mut want, &mut bound);
    (want, bound)
}

/// What rounding `x` to int8 may add to each output's error: 2·√Σ(w·step)². A row that int8 holds
/// exactly is allowed only the error of rounding the weights to bf16, as the tensor-core kernel
/// does.
fn rounding_bounds(
    x: &[f64],
    weight: impl Fn(Range<usize>) -> Vec<f64> + Sync,
    [k, n]: [usize; 2],
) -> Vec<f64> {
    let squared_steps = by_block(x, k, |block| step(block).powi(2));
    let is_held = |row: &[f64]| row.chunks(ROUNDED_BLOCK).all(fits_int8);
    let held = x.chunks(k).positions(is_held).collect_vec();
    let held_x = held.iter().flat_map(|row| &x[row * k..][..k]).copied().collect_vec();
    // A band of the transposed result.
    let band = |first: usize| {
        let w = weight(first..n.min(first + BAND));
        // Σ(w·step)² is a product too: of each block's Σw² and its step².
        let energies = by_block(&w, k, |block| block.iter().map(|w| w * w).sum());
        let squares = exact::product(&energies, &squared_steps, k.div_ceil(ROUNDED_BLOCK));
        let mut bounds = squares.iter().map(|square| 2.0 * square.sqrt()).collect_vec();
        let lost = w.iter().map(|&w| bf16::from_f32(w as f32).to_f64() - w).collect_vec();
        let places = (0..w.len() / k).cartesian_product(&held);
        for ((column, row), change) in places.zip(exact::product(&lost, &held_x, k)) {
            let bound = &mut bounds[column * (x.len() / k) + row];
            *bound = bound.min(change.abs());
        }
        bounds
    };
    let bands: Vec<_> = (0..n).into_par_iter().step_by(BAND).map(band).collect();
    exact::transposed(&bands.concat(), x.len() / k)
}

/// The int8 step of activations that share one.
pub(crate) fn step(block: &[f64]) -> f64 {
    block.iter().fold(0.0, |top: f64, x| top.max(x.abs())) / 127.0
}

/// Whether these values survive any int8 rounding that a kernel may choose. They must be multiples
/// of one step, which is a power of two and is also the step of each of the smallest blocks.
fn fits_int8(block: &[f64]) -> bool {
    let unit = step(block);
    (unit as f32).is_normal()
        && unit == unit.log2().round().exp2()
        && block.chunks(LEAST_ROUNDED_BLOCK).all(|part| step(part) == unit)
        && block.iter().all(|x| (x / unit).fract() == 0.0)
}

fn by_block(rows: &[f64], k: usize, reduce: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    rows.chunks(k).flat_map(|row| row.chunks(ROUNDED_BLOCK)).map(reduce).collect()
}

fn gelu(form: Activation, x: f64) -> f64 {
    activated(form, x).0
}

/// An activation's value, and its derivative.
pub(crate) fn activated(form: Activation, x: f64) -> (f64, f64) {
    let (odd, slope) = match form {
        Activation::None => return (x, 1.0),
        Activation::Gelu => (libm::erf(x * FRAC_1_SQRT_2), (-0.5 * x * x).exp()),
        Activation::GeluTanh => {
            let odd = (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh();
            (odd, (1.0 - odd * odd) * (1.0 + 3.0 * 0.044715 * x * x))
        }
    };
    (0.5 * x * (1.0 + odd), 0.5 * (1.0 + odd + x * FRAC_2_PI.sqrt() * slope))
}

/// The weights of whole blocks.
fn decode(quant: Quant, blocks: &[u8]) -> Vec<f64> {
    let mut weights =
        Vec::with_capacity(blocks.len() / quant.block_bytes() * quant.block_weights());
    for block in blocks.chunks(quant.block_bytes()) {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f64();
        let signed = |at: usize| f64::from(block[at].cast_signed());
        match quant {
            Quant::Q8_0 => {
                let d = half(0);
                weights.extend((0..32).map(|e| d * signed(2 + e)));
            }
            Quant::Q4_0 => {
                let nibble = |e: usize| block[2 + e % 16] >> (4 * (e / 16)) & 15;
                weights.extend((0..32).map(|e| half(0) * (f64::from(nibble(e)) - 8.0)));
            }
            Quant::Q5_0 => weights.extend((0..32).map(|e| {
                let low = block[6 + e % 16] >> (4 * (e / 16)) & 15;
                let high = block[2 + e / 8] >> (e % 8) & 1;
                half(0) * (f64::from(low + 16 * high) - 16.0)
            })),
            Quant::Q5_1 => weights.extend((0..32).map(|e| {
                let low = block[8 + e % 16] >> (4 * (e / 16)) & 15;
                let high = block[4 + e / 8] >> (e % 8) & 1;
                half(0) * f64::from(low + 16 * high) + half(2)
            })),
            Quant::Q4K | Quant::Q5K => {
                let (d, dmin) = (half(0), half(2));
                let (fifth_bits, nibbles) = block[16..].split_at(block.len() - 144);
                weights.extend((0..256).map(|e| {
                    let (j, l) = (e / 32, e % 32);
                    let (scale, minimum) = scale_and_minimum(&block[4..16], j);
                    let low = nibbles[32 * (j / 2) + l] >> (4 * (j % 2)) & 15;
                    let q = low + 16 * fifth_bits.get(l).map_or(0, |bits| bits >> j & 1);
                    d * f64::from(scale) * f64::from(q) - dmin * f64::from(minimum)
                }));
            }
            Quant::Q6K => {
                let d = half(208);
                weights.extend((0..256).map(|e| {
                    let (h, r, l) = (e / 128, e % 128 / 32, e % 32);
                    let low = block[64 * h + 32 * (r % 2) + l] >> (4 * (r / 2)) & 15;
                    let high = block[128 + 32 * h + l] >> (2 * r) & 3;
                    d * signed(192 + e / 16) * (f64::from(low + 16 * high) - 32.0)
                }));
            }
        }
    }
    weights
}

/// The six-bit factors of a Q4_K or Q5_K block's run `j`.
fn scale_and_minimum(s: &[u8], j: usize) -> (u8, u8) {
    match j {
        ..4 => (s[j] & 63, s[j + 4] & 63),
        _ => (s[j + 4] & 15 | s[j - 4] >> 6 << 4, s[j + 4] >> 4 | s[j] >> 6 << 4),
    }
}

#[cfg(test)]
mod tests {
    use kdsl::DType;

    use super::*;
    use crate::{
        harness::Layout,
        operators::common::exact::testing::{assert_close, tensor},
    };

    fn outputs(layer: &Forward, inputs: &HostTensors) -> Bounded {
        finished(layer, inputs, sums(layer, inputs))
    }

    fn halves(values: &[f32]) -> Vec<u8> {
        values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect()
    }

    #[test]
    fn decodes_the_known_q4_k_block() {
        let mut block = (0..144).map(|i| (37 * i + 11) as u8).collect_vec();
        block[..4].copy_from_slice(&halves(&[0.5, 0.25]));
        let weights = decode(Quant::Q4K, &block);
        let firsts = weights.iter().copied().step_by(32).collect_vec();
        assert_eq!(firsts, [157.75, 4.0, 210.25, 96.5, 211.5, 262.5, 265.25, 0.25]);
        assert_eq!(weights.iter().sum::<f64>(), 27220.0);
    }

    /// The figures are those of the `gguf` package: eight weights, and the sum of each weight times
    /// its place.
    #[test]
    fn decodes_the_known_q4_0_q5_0_q5_1_and_q5_k_blocks() {
        let q5_k = [405.75, 56.0, 210.25, 166.5, 523.5, 82.5, 657.25, 30.25];
        for (quant, scales, some, sum) in [
            (Quant::Q4_0, &[0.5][..], [-1.5, 0.5, 2.5, -3.5, -1.5, 3.0, -0.5, -3.5], -259.0),
            (Quant::Q5_0, &[0.5], [4.5, 6.5, -7.5, 2.5, 7.0, 3.5, -7.5, -3.0], 56.0),
            (Quant::Q5_1, &[0.5, 0.25], [9.75, 11.75, 5.75, 7.75, 9.75, 6.25, 2.75, 7.25], 4082.5),
            (Quant::Q5K, &[0.5, 0.25], q5_k, 8_013_724.0),
        ] {
            let mut block = (0..quant.block_bytes()).map(|i| (37 * i + 11) as u8).collect_vec();
            block[..2 * scales.len()].copy_from_slice(&halves(scales));
            let weights = decode(quant, &block);
            assert_eq!(weights.iter().copied().step_by(weights.len() / 8).collect_vec(), some);
            let placed = weights.iter().zip(1..).map(|(w, place)| w * f64::from(place));
            assert_eq!(placed.sum::<f64>(), sum, "{quant}");
        }
    }

    #[test]
    fn a_row_that_int8_holds_is_allowed_only_the_change_of_weights_in_bf16() {
        let mut held = [0.0; 32];
        (held[0], held[15], held[31]) = (3.0, 127.0, -127.0);
        let (mut between_steps, mut finer_part) = (held, held);
        (between_steps[1], finer_part[31]) = (0.5, 100.0);
        // bf16 rounds the one weight that is not 0 to 256.
        let weight = |_| (0..32).map(|e| if e == 0 { 256.5 } else { 0.0 }).collect();
        let x = [between_steps, held, finer_part, held.map(|x| 3.0 * x)].concat();
        assert_eq!(rounding_bounds(&x, weight, [32, 1]), [513.0, 1.5, 513.0, 1539.0]);
    }

    #[test]
    fn decodes_a_q6_k_block_worked_out_on_paper() {
        let mut block =
            [vec![0; 192], (0..16).map(|i| (i - 3i8).cast_unsigned()).collect()].concat();
        block.extend(halves(&[-0.5]));
        (block[64 + 5], block[64 + 37], block[128 + 32 + 5]) = (0x21, 0x43, 0b11_10_01_00);
        let weights = decode(Quant::Q6K, &block);
        // The quants are 1, 19, 34 and 52, less 32, and the scales are 5, 7, 9 and 11.
        assert_eq!([133, 165, 197, 229].map(|e| weights[e]), [77.5, 45.5, -9.0, -110.0]);
        assert_eq!(weights[0], -48.0);
    }

    #[test]
    fn rounding_to_int8_widens_the_bound_unless_it_is_forbidden() {
        let mut block = [halves(&[0.5]), vec![0; 32]].concat();
        (block[2], block[3]) = (6, (-8i8).cast_unsigned());
        let mut x = [0.0; 32];
        (x[0], x[1], x[9]) = (2.0, 1.0, -12.7);
        let weight = HostTensor::new(Layout { dtype: DType::U8, shape: vec![1, 34] }, block);
        let inputs = [("x", tensor(&[1, 32], &x)), ("weight", weight)].into();
        let layer = Forward::new(1, 32, 1, Format::Blocks(Quant::Q8_0)).exact(true);
        let (want, tight) = outputs(&layer, &inputs);
        assert!(want == [2.0] && tight[0] < 1e-4);
        let (_, loose) = outputs(&layer.exact(false), &inputs);
        assert_close(&loose, &[tight[0] + 2.0 * 0.1 * 5.0], 1e-7);
        let (want, bound) = outputs(&layer.activation(Activation::Gelu), &inputs);
        assert_close(&want, &[1.954_499_736_103_642], 1e-14);
        assert_close(&bound, &[1.2 * tight[0] + 2e-6], 1e-18);
        assert_close(&[gelu(Activation::GeluTanh, -1.0)], &[-0.158_808_009_391_723], 1e-14);
    }
}
