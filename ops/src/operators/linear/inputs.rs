//! The values that a layer is checked on.

use half::f16;
use kdsl::DType;
use kdsl_runtime::support::encode;

use super::{
    Format, Forward, Quant,
    reference::{LEAST_ROUNDED_BLOCK, ROUNDED_BLOCK},
};
use crate::{
    harness::{Distribution, Values},
    operators::common::QUIET,
};

/// Weights that give the sums about unit variance, where GELU is least linear.
pub(crate) fn weights(format: Format, k: usize) -> Values {
    match format.quant() {
        Some(quant) => Values::with(move |_, seed, bytes| random_blocks(quant, k, seed, bytes)),
        None => Values::normal((k as f64).sqrt().recip()),
    }
}

pub(super) fn activations(layer: Forward) -> Values {
    let values = match layer.w_dtype.quant().is_some() && !layer.exact {
        true => Values::with(move |_, seed, bytes| roundable(layer, seed, bytes)),
        false => Values::normal(1.0),
    };
    values.quiet_rows(QUIET)
}

/// Random bytes, so that any mistake in unpacking shows. Only the f16 scales are constrained: they
/// are finite, of either sign, and small enough that many are subnormal.
fn random_blocks(quant: Quant, k: usize, seed: u64, bytes: &mut [u8]) {
    Distribution::Uniform { scale: 128.0, offset: 128.0 }.fill(seed, DType::U8, bytes);
    // Where the scales lie, and about how large the integers that they multiply are.
    let (scales, size): (&[usize], f64) = match quant {
        Quant::Q4_0 => (&[0], 4.6),
        Quant::Q5_0 => (&[0], 9.2),
        Quant::Q5_1 => (&[0, 2], 18.0),
        Quant::Q8_0 => (&[0], 74.0),
        Quant::Q4K => (&[0, 2], 320.0),
        Quant::Q5K => (&[0, 2], 660.0),
        Quant::Q6K => (&[208], 1400.0),
    };
    let unit = 1.0 / (size * (k as f64).sqrt());
    for block in bytes.chunks_mut(quant.block_bytes()) {
        for &at in scales {
            let draw = f64::from(i16::from_le_bytes([block[at], block[at + 1]])) / 16384.0;
            block[at..at + 2].copy_from_slice(&f16::from_f64(draw * unit).to_le_bytes());
        }
    }
}

/// Activations for a kernel that may round them. Int8 holds the even rows exactly, so their bound
/// is tight enough to show one wrong product. The odd rows are normal, and check the rounding.
fn roundable(Forward { k, dtype, .. }: Forward, seed: u64, bytes: &mut [u8]) {
    let mut draws = vec![0.0f32; bytes.len() / dtype.size()];
    Distribution::normal(1.0).fill(seed, DType::F32, bytemuck::cast_slice_mut(&mut draws));
    for (pair, row) in draws.chunks_mut(k).step_by(2).enumerate() {
        for (index, block) in row.chunks_mut(ROUNDED_BLOCK).enumerate() {
            // Neighbouring blocks and rows have different steps, so that a mix-up shows.
            let step = [64.0f32, 32.0, 128.0][(pair + index) % 3].recip();
            for run in block.chunks_mut(LEAST_ROUNDED_BLOCK) {
                let (last, rest) = run.split_last_mut().expect("a chunk is not empty");
                rest.iter_mut().for_each(|x| *x = (40.0 * *x).round().clamp(-127.0, 127.0) * step);
                *last = (127.0 * step).copysign(*last);
            }
        }
    }
    for (bytes, x) in bytes.chunks_mut(dtype.size()).zip(draws) {
        encode(dtype, x.into(), bytes);
    }
}
