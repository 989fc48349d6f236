//! A linear layer in f64, with its own decoding of the block formats.

use std::{
    f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI},
    ops::Range,
};

use half::f16;
use itertools::izip;
use rayon::prelude::*;

use super::{Activation, Format, Layer, Quant};
use crate::{exact, harness::HostTensors};

/// The most activations that may share one int8 step.
const ROUNDED_BLOCK: usize = 256;

/// The outputs, and the bound of each.
pub(super) fn outputs(layer: &Layer, inputs: &HostTensors) -> (Vec<f64>, Vec<f64>) {
    let Layer { k, n, activation, .. } = *layer;
    let m = inputs["x"].layout().elements() / k;
    let weight = |rows: Range<usize>| match layer.weight {
        Format::Dense(_) => exact::rows(&inputs["weight"], rows, k),
        Format::Blocks(quant) => {
            let (bytes, row) = (inputs["weight"].bytes(), inputs["weight"].layout().shape[1]);
            decode(quant, &bytes[rows.start * row..rows.end * row])
        }
    };
    let (mut want, mut bound) = exact::affine([m, k, n], &inputs["x"], weight, inputs.get("bias"));
    if matches!(layer.weight, Format::Blocks(_)) && !layer.exact {
        // Σ(w·step)² is a product too: of each block's step² and its Σw².
        let largest = |block: &[f64]| block.iter().fold(0.0, |top: f64, x| top.max(x.abs()));
        let steps = by_block(&inputs["x"].to_f64(), k, |block| (largest(block) / 127.0).powi(2));
        let energy =
            |row| by_block(&weight(row..row + 1), k, |block| block.iter().map(|w| w * w).sum());
        let energies: Vec<_> = (0..n).into_par_iter().flat_map_iter(energy).collect();
        let squares = exact::product(&steps, &energies, k.div_ceil(ROUNDED_BLOCK));
        izip!(&mut bound, squares).for_each(|(bound, square)| *bound += 2.0 * square.sqrt());
    }
    if activation != Activation::None {
        want.par_iter_mut().zip(&mut bound).for_each(|(want, bound)| {
            (*want, *bound) = (gelu(activation, *want), 1.2 * *bound + 1e-6 * want.abs());
        });
    }
    (want, bound)
}

fn by_block(rows: &[f64], k: usize, reduce: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    rows.chunks(k).flat_map(|row| row.chunks(ROUNDED_BLOCK)).map(reduce).collect()
}

fn gelu(form: Activation, x: f64) -> f64 {
    let odd = match form {
        Activation::GeluTanh => (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh(),
        _ => libm::erf(x * FRAC_1_SQRT_2),
    };
    0.5 * x * (1.0 + odd)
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
            Quant::Q4K => {
                let (d, dmin) = (half(0), half(2));
                weights.extend((0..256).map(|e| {
                    let (j, l) = (e / 32, e % 32);
                    let (scale, minimum) = scale_and_minimum(&block[4..16], j);
                    let q = block[16 + 32 * (j / 2) + l] >> (4 * (j % 2)) & 15;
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

/// The six-bit factors of a Q4_K block's run `j`.
fn scale_and_minimum(s: &[u8], j: usize) -> (u8, u8) {
    match j {
        ..4 => (s[j] & 63, s[j + 4] & 63),
        _ => (s[j + 4] & 15 | s[j - 4] >> 6 << 4, s[j + 4] >> 4 | s[j] >> 6 << 4),
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use kdsl::DType;

    use super::*;
    use crate::{
        exact::testing::{assert_close, tensor},
        harness::{HostTensor, Layout},
    };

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
        let layer = Layer::new(32, 1, DType::F32, Format::Blocks(Quant::Q8_0)).exact(true);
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
