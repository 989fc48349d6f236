//! Judging an output against an f64 reference, with a bound for each element.

use kdsl::DType;
use rayon::prelude::*;

use crate::{
    Comparison, Error, Mismatch, Result, Tensor,
    error::ensure,
    tensor::{Decoder, poison_byte},
};

const CHUNK: usize = 1 << 12;
const SHOWN: usize = 5;

impl Comparison {
    /// The error over the bound if it passed, and otherwise [`Error::Mismatch`].
    pub fn into_result(self) -> Result<f64> {
        if self.passed() { Ok(self.error_over_bound) } else { Err(Error::Mismatch(Box::new(self))) }
    }

    fn merge(mut self, later: Self) -> Self {
        self.error_over_bound = self.error_over_bound.max(later.error_over_bound);
        self.failures += later.failures;
        self.has_poison |= later.has_poison;
        self.overflows += later.overflows;
        self.mismatches.extend(later.mismatches);
        self.mismatches.truncate(SHOWN);
        self
    }
}

/// Compares the output called `name` with row-major `wanted` values, each with its own `bound`.
/// See [`compare_with`].
pub fn compare(name: &str, output: &Tensor, wanted: &[f64], bound: &[f64]) -> Result<Comparison> {
    ensure!(
        wanted.len() == output.len() && bound.len() == output.len(),
        Invalid,
        "`{name}` is {output}, but the reference has {} values and {} bounds",
        wanted.len(),
        bound.len()
    );
    compare_with(name, output, |index| (wanted[index], bound[index]))
}

/// Compares the output called `name`, in parallel, with the `(wanted, bound)` that `reference`
/// gives for each row-major index.
///
/// A float may be off by its bound plus one unit in the last place of its type. It must be NaN
/// exactly where the reference is, and may be infinite only where the bound reaches past the
/// type's range.
pub fn compare_with(
    name: &str,
    output: &Tensor,
    reference: impl Fn(usize) -> (f64, f64) + Sync,
) -> Result<Comparison> {
    let (dtype, bytes) = (output.dtype(), output.to_aligned_bytes()?);
    let format = Format::of(dtype);
    let chunks = bytes.as_slice().par_chunks(CHUNK * dtype.size()).enumerate();
    let parts = chunks.map(|(chunk, bytes)| {
        let values = &mut [0.0; CHUNK][..bytes.len() / dtype.size()];
        Decoder(dtype).decode(bytes, values);
        let mut part = Comparison::default();
        for (index, &value) in (chunk * CHUNK..).zip(&*values) {
            let (wanted, bound) = reference(index);
            let bound = bound + format.ulp(wanted);
            // The usual element is no worse than the worst so far, and needs no division.
            if (value - wanted).abs() < part.error_over_bound.min(1.0) * bound {
                continue;
            }
            let ratio = format.error_over_bound(value, wanted, bound);
            part.error_over_bound = part.error_over_bound.max(ratio);
            part.failures += usize::from(ratio > 1.0);
            part.overflows +=
                usize::from(value.is_infinite() && wanted.is_finite() && ratio <= 1.0);
            let element = &bytes[index % CHUNK * dtype.size()..][..dtype.size()];
            part.has_poison |=
                ratio > 1.0 && element.iter().all(|&byte| byte == poison_byte(dtype));
            if ratio > 1.0 && part.mismatches.len() < SHOWN {
                let index = unravel(index, output.shape());
                part.mismatches.push(Mismatch { index, value, wanted, bound });
            }
        }
        part
    });
    let whole = parts.reduce(Comparison::default, Comparison::merge);
    Ok(Comparison { name: name.into(), elements: output.len(), ..whole })
}

/// The gap between neighbouring values of a float type at `value`; 0 for an integer type.
pub fn ulp(dtype: DType, value: f64) -> f64 {
    Format::of(dtype).ulp(value)
}

#[derive(Clone, Copy)]
struct Format {
    epsilon: f64,
    min_normal: f64,
    max: f64,
}

impl Format {
    fn of(dtype: DType) -> Self {
        use half::{bf16, f16};
        let [epsilon, min_normal, max] = match dtype {
            DType::F16 => [f16::EPSILON, f16::MIN_POSITIVE, f16::MAX].map(f64::from),
            DType::BF16 => [bf16::EPSILON, bf16::MIN_POSITIVE, bf16::MAX].map(f64::from),
            DType::F32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
            DType::E4M3 => [1.0 / 8.0, 1.0 / 64.0, 448.0],
            DType::E5M2 => [1.0 / 4.0, 1.0 / 16_384.0, 57_344.0],
            DType::F64 => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
            _ => [0.0, 0.0, f64::MAX],
        };
        Self { epsilon, min_normal, max }
    }

    #[inline]
    fn ulp(self, value: f64) -> f64 {
        let magnitude = value.abs().max(self.min_normal).min(self.max);
        f64::from_bits(magnitude.to_bits() >> 52 << 52) * self.epsilon
    }

    fn error_over_bound(self, value: f64, wanted: f64, bound: f64) -> f64 {
        if value == wanted || (value.is_nan() && wanted.is_nan()) {
            return 0.0;
        }
        let error = if value.is_infinite() {
            // Infinity stands for every number from halfway past the largest one.
            (self.max + self.ulp(self.max) / 2.0 - wanted * value.signum()).max(0.0)
        } else {
            (value - wanted).abs()
        };
        let ratio = error / bound;
        if wanted.is_finite() && ratio >= 0.0 { ratio } else { f64::INFINITY }
    }
}

fn unravel(mut flat: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (position, &dim) in index.iter_mut().zip(shape).rev() {
        (*position, flat) = (flat % dim, flat / dim);
    }
    index
}
