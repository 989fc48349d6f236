//! Floating-point arithmetic. An `.approx` instruction gives an accurate result.

use super::{Decoded, Decoder};
use crate::code::Flow;
use crate::float::{Exact, Format, Rounding};

/// A float format, with the modifiers that say how an instruction reads and rounds its numbers.
#[derive(Clone, Copy)]
pub(super) struct FloatMode {
    pub format: Format,
    pub rounding: Rounding,
    /// `.ftz`: subnormal numbers are zeros.
    pub flush: bool,
    /// `.sat`: results are clamped to [0, 1], and a NaN is 0.
    pub unit: bool,
    /// `.relu`: negative results are 0.
    pub relu: bool,
    /// `.satfinite`: results are clamped to the finite range.
    pub finite: bool,
}

impl FloatMode {
    pub fn plain(format: Format) -> Self {
        Self {
            format,
            rounding: Rounding::NearestEven,
            flush: false,
            unit: false,
            relu: false,
            finite: false,
        }
    }

    pub fn read(self, bits: u64) -> f64 {
        self.format.decode(if self.flush { self.format.flush(bits) } else { bits })
    }

    pub fn write(self, mut exact: Exact) -> u64 {
        let value = exact.nearest;
        if self.unit && value.is_nan() || (self.unit || self.relu) && value <= 0.0 {
            return 0;
        }
        if self.unit && value > 1.0 {
            exact = 1.0.into();
        }
        if self.finite && value.abs() >= self.format.max_value() {
            exact = self.format.max_value().copysign(value).into();
        }
        let bits = self.format.encode(exact, self.rounding);
        let bits = if self.flush { self.format.flush(bits) } else { bits };
        if self.unit { bits.min(self.format.encode(1.0.into(), self.rounding)) } else { bits }
    }
}

impl Decoder<'_, '_> {
    pub(super) fn mode(&mut self, format: Format) -> FloatMode {
        FloatMode {
            format,
            rounding: self.modifiers.rounding("").unwrap_or(Rounding::NearestEven),
            flush: self.modifiers.take("ftz"),
            unit: self.modifiers.take("sat"),
            relu: self.modifiers.take("relu"),
            finite: self.modifiers.take("satfinite"),
        }
    }

    pub(super) fn float_arithmetic(&mut self) -> Decoded {
        let (ty, format) = self.modifiers.float_type()?;
        let mode = self.mode(format);
        let approximate = self.modifiers.any_of(&["approx", "full"]) == Some("approx");
        type Operation = fn([f64; 3], Rounding) -> Exact;
        let (arity, exact): (usize, Operation) = match self.statement.opcode {
            "add" => (2, |[a, b, _], rounding| Exact::sum(a, b, rounding)),
            "sub" => (2, |[a, b, _], rounding| Exact::sum(a, -b, rounding)),
            "mul" => (2, |[a, b, _], _| Exact::product(a, b)),
            "fma" | "mad" => (3, |[a, b, c], rounding| Exact::fused(a, b, c, rounding)),
            // It multiplies by a reciprocal, which is flushed to zero when it is subnormal.
            "div" if approximate => (2, |[a, b, _], _| {
                (if b.abs() > 2f64.powi(126) { a * 0f64.copysign(b) } else { a / b }).into()
            }),
            "div" => (2, |[a, b, _], _| Exact::quotient(a, b)),
            "rcp" => (1, |[a, ..], _| Exact::quotient(1.0, a)),
            "sqrt" => (1, |[a, ..], _| Exact::square_root(a)),
            "rsqrt" => (1, |[a, ..], _| a.sqrt().recip().into()),
            "sin" => (1, |[a, ..], _| libm::sin(a).into()),
            "cos" => (1, |[a, ..], _| libm::cos(a).into()),
            "lg2" => (1, |[a, ..], _| libm::log2(a).into()),
            "ex2" => (1, |[a, ..], _| f64::from(libm::exp2f(a as f32)).into()),
            // `tanh`
            _ => (1, |[a, ..], _| libm::tanh(a).into()),
        };
        self.elementwise(ty, arity, move |[a, b, c, _]| {
            mode.write(exact([a, b, c].map(|bits| mode.read(bits)), mode.rounding))
        })
    }

    /// `abs`, `neg` and `copysign`, which touch only the sign bit.
    pub(super) fn float_sign(&mut self) -> Decoded {
        let (ty, format) = self.modifiers.float_type()?;
        let (sign, flush) = (format.sign_bit(), self.modifiers.take("ftz"));
        let read = move |bits| if flush { format.flush(bits) } else { bits };
        let flow = if flush { Flow::Whole } else { Flow::Bits { data: 1 } };
        match self.statement.opcode {
            "abs" => self.elementwise_with(flow, ty, 1, move |[a, ..]| read(a) & !sign),
            "neg" => self.elementwise_with(flow, ty, 1, move |[a, ..]| read(a) ^ sign),
            _ => self.formula(ty, &[ty, ty], Flow::Bits { data: 2 }, move |[a, b, ..]| {
                a & sign | b & !sign
            }),
        }
    }

    /// `min` and `max`, of two operands or three.
    pub(super) fn float_extreme(&mut self) -> Decoded {
        let (ty, format) = self.modifiers.float_type()?;
        let mode = FloatMode { flush: self.modifiers.take("ftz"), ..FloatMode::plain(format) };
        let [keep_nan, xor_sign, absolute] =
            ["NaN", "xorsign", "abs"].map(|word| self.modifiers.take(word));
        let largest = self.statement.opcode == "max";
        let arity = if self.statement.operands.len() == 4 { 3 } else { 2 };
        let pick = move |a: f64, b: f64| match (a.is_nan(), b.is_nan()) {
            (false, false) if a.total_cmp(&b).is_gt() == largest => a,
            (false, false) => b,
            _ if keep_nan => f64::NAN,
            (true, _) => b,
            (_, true) => a,
        };
        self.elementwise(ty, arity, move |operands| {
            let values = operands[..arity].iter().map(|&bits| mode.read(bits));
            let extreme =
                values.map(|value| if absolute { value.abs() } else { value }).reduce(pick);
            let negate = xor_sign && (operands[0] ^ operands[1]) & format.sign_bit() != 0;
            mode.write(extreme.map_or(f64::NAN, |value| if negate { -value } else { value }).into())
        })
    }
}
