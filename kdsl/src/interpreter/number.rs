//! Arithmetic with an error bound: how far a correct device may be from the exact result.

use half::{bf16, f16};

use crate::{
    DType,
    ir::{Binary, Unary},
};

const EPSILON: f64 = f32::EPSILON as f64;

/// An element of any type, from which a correct device differs by at most `slack`.
#[derive(Clone, Copy, Debug)]
pub struct Number {
    /// What exact arithmetic gives.
    pub value: f64,
    /// 0 where every device must agree, and infinite where the language promises nothing.
    pub slack: f64,
}

impl Number {
    pub(super) const ANY: Self = Self { value: 0.0, slack: f64::INFINITY };

    pub(super) fn exact(value: impl Into<f64>) -> Self {
        Self { value: value.into(), slack: 0.0 }
    }

    /// Whether a device may give both.
    pub fn admits(self, other: Self) -> bool {
        let slack = self.slack + other.slack;
        slack == f64::INFINITY
            || self.value == other.value
            || (self.value.is_nan() && other.value.is_nan())
            || (self.value - other.value).abs() <= slack
    }

    pub(super) fn integer(self) -> Option<i64> {
        (self.slack == 0.0).then_some(self.value as i64)
    }

    /// An `i32` result. The language leaves its overflow open.
    pub(super) fn signed(n: i64) -> Self {
        i32::try_from(n).map_or(Self::ANY, Self::exact)
    }

    /// The number that these bits stand for.
    pub fn from_bits(bits: u64, dtype: DType) -> Self {
        Self::exact(match dtype {
            DType::F32 => f32::from_bits(bits as u32).into(),
            DType::E5M2 => f16::from_bits((bits as u16) << 8).to_f64(),
            DType::E4M3 => {
                let (exponent, fraction) = ((bits >> 3 & 15) as i32, (bits & 7) as f64 / 8.0);
                let size = match exponent {
                    0 => fraction / 64.0,
                    _ if bits & 0x7f == 0x7f => f64::NAN,
                    _ => (1.0 + fraction) * 2f64.powi(exponent - 7),
                };
                if bits & 0x80 == 0 { size } else { -size }
            }
            DType::I64 => bits as i64 as f64,
            DType::F16 => f16::from_bits(bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(bits as u16).to_f64(),
            DType::U8 => (bits as u8).into(),
            DType::I8 => (bits as i8).into(),
            DType::U16 => (bits as u16).into(),
            DType::I16 => (bits as i16).into(),
            DType::I32 => (bits as i32).into(),
            _ => f64::from(bits as u32),
        })
    }

    /// Its bits, after rounding or wrapping.
    pub fn to_bits(self, dtype: DType) -> u64 {
        match dtype {
            DType::F32 => (self.value as f32).to_bits().into(),
            DType::E4M3 | DType::E5M2 if self.value.is_nan() => 0x7f,
            DType::E4M3 | DType::E5M2 => {
                let size = f64::from((self.value as f32).abs()).min(1e6);
                let distance = |bits| (Self::from_bits(bits, dtype).value - size).abs();
                let finite = (0..0x80).filter(|&bits| distance(bits).is_finite());
                let nearest = finite.min_by_key(|&bits| (distance(bits).to_bits(), bits % 2));
                nearest.unwrap_or(0) | u64::from(self.value.is_sign_negative()) << 7
            }
            DType::F16 => f16::from_f32(self.value as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(self.value as f32).to_bits().into(),
            _ => self.value as i64 as u64,
        }
    }

    /// `value`, which is off by up to `slack`, as a float of this type.
    fn rounded(value: f64, slack: f64, dtype: DType) -> Self {
        let round = |x: f64| Self::from_bits(Self::exact(x).to_bits(dtype), dtype).value;
        let nearest = round(value);
        if slack == 0.0 && (nearest == value || value.is_nan() || dtype != DType::F32) {
            return Self::exact(nearest);
        }
        // A fused multiply-add skips this rounding, and a CPU's `exp` has no subnormals.
        let step = if dtype == DType::F32 { value.abs() * EPSILON + 1e-37 } else { 0.0 };
        let reach = [-1.0, 1.0].map(|side| (round(value + side * (slack + step)) - nearest).abs());
        // An 8-bit float saturates, but a value that is left open may be NaN.
        if slack.is_finite() && reach.iter().all(|reach| reach.is_finite()) {
            Self { value: nearest, slack: reach[0].max(reach[1]) }
        } else {
            Self::ANY
        }
    }

    pub(super) fn cast(self, from: DType, to: DType) -> Self {
        match (from.is_float(), to.is_float()) {
            (false, true) if self.slack == 0.0 => Self::exact(self.value as f32),
            (_, true) => Self::rounded(self.value, self.slack, to),
            (true, false) => {
                let whole = Self::exact((self.value - self.slack).trunc());
                let fits = Self::from_bits(whole.to_bits(to), to).value == whole.value;
                if fits && whole.value == (self.value + self.slack).trunc() {
                    whole
                } else {
                    Self::ANY
                }
            }
            (false, false) if from == DType::I64 => {
                Self { value: self.value.clamp(i32::MIN.into(), i32::MAX.into()), ..self }
            }
            (false, false) => self.bitcast(from, to),
        }
    }

    /// Devices differ in the sign of a zero, and in the bits of a NaN.
    pub(super) fn bitcast(self, from: DType, to: DType) -> Self {
        if self.slack > 0.0 || (from.is_float() && (self.value == 0.0 || self.value.is_nan())) {
            return Self::ANY;
        }
        Self::from_bits(self.to_bits(from), to)
    }

    pub(super) fn unary(self, op: Unary, dtype: DType) -> Self {
        let function: fn(f64) -> f64 = match op {
            Unary::Neg => return Self { value: -self.value, ..self },
            Unary::Abs => return Self { value: self.value.abs(), ..self },
            Unary::Not => {
                let ones = Self::from_bits(if dtype == DType::Bool { 1 } else { !0 }, dtype);
                return self.binary(Binary::Xor, ones, dtype);
            }
            Unary::Exp => f64::exp,
            Unary::Exp2 => f64::exp2,
            Unary::Ln => f64::ln,
            Unary::Ln1p => f64::ln_1p,
            Unary::Sqrt => f64::sqrt,
            Unary::Rsqrt => |x| 1.0 / x.sqrt(),
            Unary::Recip if self.value.abs() <= self.slack.max(f32::MIN_POSITIVE.into()) => {
                return Self::ANY;
            }
            Unary::Recip => f64::recip,
            Unary::Round => f64::round_ties_even,
        };
        // Each is monotonic, so the ends of the argument's interval bound the result.
        let value = function(self.value);
        let [low, high] = [-1.0, 1.0].map(|side| function(self.value + side * self.slack));
        if ![low, high, self.slack].iter().all(|x| x.is_finite()) {
            return Self::ANY;
        }
        let own = if op == Unary::Round { 0.0 } else { 3.0 * EPSILON * low.abs().max(high.abs()) };
        Self::rounded(value, (low - value).abs().max((high - value).abs()) + own, dtype)
    }

    /// `dtype` is that of the operands.
    pub(super) fn binary(self, op: Binary, other: Self, dtype: DType) -> Self {
        let (a, b, slack) = (self.value, other.value, self.slack + other.slack);
        if slack == f64::INFINITY || (op.compares() && slack > 0.0 && (a - b).abs() <= slack) {
            return Self::ANY;
        }
        let (value, slack) = match op {
            Binary::Lt => return Self::exact(a < b),
            Binary::Le => return Self::exact(a <= b),
            Binary::Gt => return Self::exact(a > b),
            Binary::Ge => return Self::exact(a >= b),
            Binary::Eq => return Self::exact(a == b),
            Binary::Ne => return Self::exact(a != b),
            Binary::Min => return Self { value: a.min(b), slack: self.slack.max(other.slack) },
            Binary::Max => return Self { value: a.max(b), slack: self.slack.max(other.slack) },
            _ if !dtype.is_float() => return Self::on_integers(op, a as i64, b as i64, dtype),
            Binary::Div if b.abs() <= other.slack => return Self::ANY,
            Binary::Add => (a + b, slack),
            Binary::Sub => (a - b, slack),
            Binary::Mul if slack == 0.0 => (a * b, 0.0),
            Binary::Div if slack == 0.0 => (a / b, 0.0),
            Binary::Mul => (a * b, self.slack * (b.abs() + other.slack) + a.abs() * other.slack),
            _ => (a / b, (self.slack + (a / b).abs() * other.slack) / (b.abs() - other.slack)),
        };
        Self::rounded(value, slack, dtype)
    }

    fn on_integers(op: Binary, a: i64, b: i64, dtype: DType) -> Self {
        let n = match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div => a / b,
            Binary::Rem => a % b,
            Binary::And => a & b,
            Binary::Or => a | b,
            Binary::Xor => a ^ b,
            Binary::Shl => return Self::from_bits((a as u64) << b, dtype),
            _ => a >> b,
        };
        if dtype == DType::I32 { Self::signed(n) } else { Self::from_bits(n as u64, dtype) }
    }

    pub(super) fn select(self, a: Self, b: Self) -> Self {
        self.integer().map_or(Self::ANY, |truth| if truth == 0 { b } else { a })
    }

    pub(super) fn dot4(self, b: Self, scale: Self, dtype: DType) -> Option<Self> {
        let bytes = |word: Self| Some((word.integer()? as u32).to_le_bytes().map(|b| b as i8));
        let (a, b, scale) = (bytes(self)?, bytes(b)?, i16::try_from(scale.integer()?).ok()?);
        let defined = !b.contains(&i8::MIN) && (dtype == DType::I32 || a.iter().all(|&a| a >= 0));
        let sum: i64 = a.iter().zip(b).map(|(&a, b)| i64::from(a) * i64::from(b)).sum();
        defined.then(|| Self::signed(sum * i64::from(scale)))
    }

    /// Combines `terms` in any order.
    pub(super) fn reduce(op: Binary, terms: &[Self], dtype: DType) -> Self {
        let (lowest, highest) = match dtype {
            DType::F32 => (f64::NEG_INFINITY, f64::INFINITY),
            DType::I32 => (i32::MIN.into(), i32::MAX.into()),
            _ => (0.0, u32::MAX.into()),
        };
        let start = match op {
            Binary::Max => lowest,
            Binary::Min => highest,
            _ if dtype.is_float() => return Self::sum(terms),
            _ => 0.0,
        };
        terms.iter().fold(Self::exact(start), |all, &term| all.binary(op, term, dtype))
    }

    fn sum(terms: &[Self]) -> Self {
        let total = |of: fn(&Self) -> f64| terms.iter().map(of).sum::<f64>();
        let size = total(|term| if term.value.is_finite() { term.value.abs() } else { 0.0 });
        // Multiples of a unit that stay within 24 bits add up exactly, in any order.
        let unit = (size.max(1e-30).log2().ceil() - 23.0).exp2();
        let exact = terms.iter().all(|term| (term.value / unit).fract() == 0.0);
        let rounding = if exact { 0.0 } else { terms.len() as f64 * EPSILON * size };
        let slack = total(|term| term.slack);
        let spread = if slack > 0.0 { terms.len() as f64 * EPSILON * (size + slack) } else { 0.0 };
        Self::rounded(total(|term| term.value), slack + rounding.max(spread), DType::F32)
    }
}
