//! Floating-point formats, and arithmetic that rounds once, in any of PTX's modes.
//!
//! An operation gives an [`Exact`]: the nearest f64 and the side on which the true result lies.
//! That is enough to round correctly to f64 in a directed mode, and to every narrower format.
//! `half` rounds only to nearest, lacks fp8 and tf32, and has branches that stop a warp's loop from
//! vectorising, so it serves only as the tests' reference.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    E4M3,
    E5M2,
    F16,
    BF16,
    TF32,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Whether a result of this sign is rounded towards zero.
    fn shrinks(self, negative: bool) -> bool {
        self == Self::Zero || self == if negative { Self::Up } else { Self::Down }
    }
}

impl Format {
    /// The widths of the exponent and of the fraction.
    fn fields(self) -> (u32, u32) {
        match self {
            Self::E4M3 => (4, 3),
            Self::E5M2 => (5, 2),
            Self::F16 => (5, 10),
            Self::BF16 => (8, 7),
            Self::TF32 => (8, 10),
            Self::F32 => (8, 23),
            Self::F64 => (11, 52),
        }
    }

    /// A tf32 sits in the upper bits of an f32.
    fn padding(self) -> u32 {
        if self == Self::TF32 { 13 } else { 0 }
    }

    fn min_exponent(self) -> i32 {
        2 - (1 << (self.fields().0 - 1))
    }

    pub fn sign_bit(self) -> u64 {
        let (exponent, fraction) = self.fields();
        1 << (exponent + fraction + self.padding())
    }

    /// The bits of the largest finite number, without padding. E4M3 has no infinity.
    fn largest(self) -> u64 {
        let (exponent, fraction) = self.fields();
        if self == Self::E4M3 { 0x7e } else { (((1 << exponent) - 1) << fraction) - 1 }
    }

    pub fn max_value(self) -> f64 {
        self.decode(self.largest() << self.padding())
    }

    pub fn is_subnormal(self, bits: u64) -> bool {
        let magnitude = (bits & (self.sign_bit() - 1)) >> self.padding();
        magnitude != 0 && magnitude >> self.fields().1 == 0
    }

    /// Replaces a subnormal number by a zero of the same sign.
    pub fn flush(self, bits: u64) -> u64 {
        if self.is_subnormal(bits) { bits & self.sign_bit() } else { bits }
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => return f64::from_bits(bits),
            Self::F32 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let fraction = self.fields().1;
        let magnitude = (bits & (self.sign_bit() - 1)) >> self.padding();
        let value = if magnitude <= self.largest() {
            let binade = (magnitude >> fraction).saturating_sub(1);
            let significand = magnitude - (binade << fraction);
            significand as f64 * power_of_two(binade as i32 + self.min_exponent() - fraction as i32)
        } else if magnitude == self.largest() + 1 && self != Self::E4M3 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign_bit() == 0 { value } else { -value }
    }

    /// Rounds to this format. A NaN becomes the canonical one, with every bit set but the sign.
    pub fn encode(self, exact: Exact, rounding: Rounding) -> u64 {
        if exact.nearest.is_nan() {
            return (self.sign_bit() - 1) >> self.padding() << self.padding();
        }
        if self == Self::F64 {
            return exact.to_f64(rounding).to_bits();
        }
        let value = exact.to_odd();
        let negative = value.is_sign_negative();
        let fraction = self.fields().1;
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        let mut magnitude = self.largest() + 1;
        if value.is_finite() {
            let significand = rounding.to_integer(value * power_of_two(fraction as i32 - exponent));
            let binade = (exponent - self.min_exponent()) as u64;
            let limit = magnitude - u64::from(rounding.shrinks(negative));
            magnitude = ((binade << fraction) + significand.abs() as u64).min(limit);
        }
        magnitude << self.padding() | if negative { self.sign_bit() } else { 0 }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// A real number, known well enough to round it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exact {
    pub nearest: f64,
    /// Has the sign of the true value minus `nearest`.
    error: f64,
}

impl From<f64> for Exact {
    fn from(nearest: f64) -> Self {
        Self { nearest, error: 0.0 }
    }
}

impl Exact {
    /// A result of `inputs`. Overflow from finite inputs lies on the near side of infinity.
    fn of(inputs: &[f64], nearest: f64, error: f64) -> Self {
        let finite = inputs.iter().all(|input| input.is_finite());
        let error = if nearest.is_infinite() { -nearest } else { error };
        Self { nearest, error: if finite && !error.is_nan() { error } else { 0.0 } }
    }

    pub fn integer(value: i128) -> Self {
        let nearest = value as f64;
        Self { nearest, error: (value - nearest as i128) as f64 }
    }

    pub fn sum(a: f64, b: f64, rounding: Rounding) -> Self {
        let (nearest, error) = two_sum(a, b);
        // A sum that cancels is −0 when rounding down, and +0 otherwise.
        let nearest =
            if nearest == 0.0 && rounding == Rounding::Down { -(-a - b) } else { nearest };
        Self::of(&[a, b], nearest, error)
    }

    pub fn product(a: f64, b: f64) -> Self {
        let nearest = a * b;
        // Scaling keeps the error of a tiny product from underflowing.
        let ((a_fraction, a_exponent), (b_fraction, b_exponent)) = (libm::frexp(a), libm::frexp(b));
        let scaled = libm::scalbn(nearest, -(a_exponent + b_exponent));
        Self::of(&[a, b], nearest, a_fraction.mul_add(b_fraction, -scaled))
    }

    /// `a * b + c`. The error is Boldo and Muller's, from two-sums of the exact product.
    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Self {
        let nearest = a.mul_add(b, c);
        let nearest = if nearest == 0.0 && rounding == Rounding::Down {
            -(-a).mul_add(b, -c)
        } else {
            nearest
        };
        let high = a * b;
        let (middle, low) = two_sum(c, a.mul_add(b, -high));
        let (top, rest) = two_sum(high, middle);
        Self::of(&[a, b, c], nearest, ((top - nearest) + rest) + low)
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        let nearest = a / b;
        if b == 0.0 {
            return nearest.into();
        }
        let ((a_fraction, a_exponent), (b_fraction, b_exponent)) = (libm::frexp(a), libm::frexp(b));
        let scaled = libm::scalbn(nearest, b_exponent - a_exponent);
        Self::of(&[a, b], nearest, (-scaled).mul_add(b_fraction, a_fraction) * b.signum())
    }

    pub fn square_root(a: f64) -> Self {
        let nearest = a.sqrt();
        let (fraction, exponent) = libm::frexp(nearest);
        Self::of(&[a], nearest, (-fraction).mul_add(fraction, libm::scalbn(a, -2 * exponent)))
    }

    /// The f64 on the other side of the true value.
    fn neighbour(self) -> f64 {
        if self.error > 0.0 { self.nearest.next_up() } else { self.nearest.next_down() }
    }

    fn to_f64(self, rounding: Rounding) -> f64 {
        let negative = self.nearest.is_sign_negative();
        let moves = match rounding {
            Rounding::NearestEven | Rounding::NearestAway => false,
            Rounding::Up => self.error > 0.0,
            Rounding::Down => self.error < 0.0,
            Rounding::Zero => self.error != 0.0 && (self.error > 0.0) == negative,
        };
        if moves { self.neighbour() } else { self.nearest }
    }

    /// Rounds to odd, after which rounding to a narrower format is as good as rounding once.
    fn to_odd(self) -> f64 {
        if self.error != 0.0 && self.nearest.to_bits() & 1 == 0 {
            self.neighbour()
        } else {
            self.nearest
        }
    }
}

fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

/// Widens an f16 without branches, so that a loop over a warp vectorises.
#[inline(always)]
pub(crate) fn f16_to_f32(half: u16) -> f32 {
    let shifted = u32::from(half & 0x7fff) << 13;
    let rebiased = shifted + (112 << 23);
    let subnormal = f32::from_bits(rebiased + (1 << 23)) - f32::from_bits(113 << 23);
    let finite = if shifted < 1 << 23 { subnormal.to_bits() } else { rebiased };
    let magnitude = if shifted >= 31 << 23 { shifted | 0x7f80_0000 } else { finite };
    f32::from_bits(magnitude | u32::from(half & 0x8000) << 16)
}

/// Rounds to the nearest f16 without branches.
#[inline(always)]
pub(crate) fn f32_to_f16(value: f32) -> u16 {
    let magnitude = value.to_bits() & 0x7fff_ffff;
    // Adding one half lets the processor round a subnormal result to its last place.
    let subnormal = (f32::from_bits(magnitude) + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = (magnitude + 0xfff + (magnitude >> 13 & 1)).wrapping_sub(112 << 23) >> 13;
    let rounded = if magnitude < 113 << 23 { subnormal } else { normal.min(0x7c00) };
    if value.is_nan() { 0x7fff } else { (rounded | (value.to_bits() >> 16 & 0x8000)) as u16 }
}

/// Rounds to the nearest bf16 without branches.
#[inline(always)]
pub(crate) fn f32_to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    if value.is_nan() {
        0x7fff
    } else {
        (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::Rounding::{Down, NearestEven, Up, Zero};
    use super::*;

    #[test]
    fn the_sixteen_bit_formats_decode_as_the_half_crate_does() {
        for bits in 0..=u16::MAX {
            let pairs = [
                (Format::F16, half::f16::from_bits(bits).to_f64()),
                (Format::BF16, half::bf16::from_bits(bits).to_f64()),
            ];
            for (format, want) in pairs {
                let got = format.decode(bits.into());
                assert!(
                    got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(),
                    "{format:?} {bits:#x}"
                );
            }
        }
    }

    #[test]
    fn each_gap_of_each_narrow_format_rounds_the_right_way() {
        for format in [Format::E4M3, Format::E5M2, Format::F16, Format::BF16] {
            for below in 0..format.largest() {
                let (above, low) = (below + 1, format.decode(below));
                let middle = (low + format.decode(above)) / 2.0;
                let round =
                    |value: f64, error, mode| format.encode(Exact { nearest: value, error }, mode);
                assert_eq!(
                    [Down, Zero, Up].map(|mode| round(middle, 0.0, mode)),
                    [below, below, above]
                );
                assert_eq!(
                    [Down, Zero].map(|mode| round(-middle, 0.0, mode) ^ format.sign_bit()),
                    [above, below]
                );
                assert_eq!(
                    [-1.0, 0.0, 1.0].map(|error| round(middle, error, NearestEven)),
                    [below, above & !1, above]
                );
                assert_eq!([0.0, 1.0].map(|error| round(low, error, Up)), [below, above]);
            }
        }
    }
}
