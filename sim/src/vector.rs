//! Vectorised versions of the commonest instructions, which compute all 32 lanes at once.
//!
//! The decoder's scalar formulas define every instruction. These only go faster, and a test
//! compares each with its formula. `join` and `upper` aren't PTX: they are the `mov`s that pack two
//! halves and that unpack the upper one.

use multiversion::multiversion;

use crate::address::join;
use crate::code::{Reg, VectorFn};
use crate::float::{f16_to_f32, f32_to_bf16, f32_to_f16};
use crate::lanes::{Row, WARP};

/// A value that a register holds.
trait Value: Copy {
    const WIDE: bool = false;
    fn from_bits(bits: u64) -> Self;
    fn to_bits(self) -> u64;
}

macro_rules! integer_values {
    ($($signed:ty, $unsigned:ty);*) => {
        $(integer_values!(@one $signed, $unsigned); integer_values!(@one $unsigned, $unsigned);)*
    };
    (@one $ty:ty, $unsigned:ty) => {
        impl Value for $ty {
            const WIDE: bool = size_of::<Self>() == 8;
            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
            #[inline(always)]
            fn to_bits(self) -> u64 {
                self as $unsigned as u64
            }
        }
    };
}
integer_values!(i8, u8; i16, u16; i32, u32; i64, u64);

impl Value for f32 {
    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        f32::from_bits(bits as u32)
    }
    #[inline(always)]
    fn to_bits(self) -> u64 {
        (if self.is_nan() { 0x7fff_ffff } else { f32::to_bits(self) }).into()
    }
}

impl Value for bool {
    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        bits as u32 != 0
    }
    #[inline(always)]
    fn to_bits(self) -> u64 {
        u32::from(self).wrapping_neg().into()
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn map<A: Value, B: Value, C: Value, R: Value, F: Fn(A, B, C) -> R>(
    rows: &mut [Row],
    result: Reg,
    operands: &[Reg; 4],
    formula: F,
) {
    #[inline(always)]
    fn halves<T: Value>(rows: &[Row], reg: Reg) -> impl Fn(usize) -> T {
        let low = &rows[reg.low as usize];
        let high = if T::WIDE { &rows[reg.high as usize] } else { low };
        move |lane| T::from_bits(join(low[lane], high[lane]))
    }
    let (mut low, mut high) = ([0; WARP], [0; WARP]);
    {
        let (a, b, c) =
            (halves(rows, operands[0]), halves(rows, operands[1]), halves(rows, operands[2]));
        for lane in 0..WARP {
            let bits = formula(a(lane), b(lane), c(lane)).to_bits();
            (low[lane], high[lane]) = (bits as u32, (bits >> 32) as u32);
        }
    }
    rows[result.low as usize] = low;
    if R::WIDE {
        rows[result.high as usize] = high;
    }
}

macro_rules! kernels {
    ($($($name:literal)|+ => ($($arg:ident: $ty:ty),+) $body:expr;)*) => {
        /// The whole-warp version of an instruction, by its opcode and modifiers.
        pub(crate) fn named(name: &str) -> Option<VectorFn> {
            Some(match name {
                $($($name)|+ => |rows, result, operands| {
                    map(rows, result, operands, kernels!(@closure ($($arg: $ty),+) $body))
                },)*
                _ => return None,
            })
        }

        #[cfg(test)]
        pub(crate) const NAMES: &[&str] = &[$($($name),+),*];
    };
    (@closure ($a:ident: $A:ty) $body:expr) => { |$a: $A, _: u32, _: u32| $body };
    (@closure ($a:ident: $A:ty, $b:ident: $B:ty) $body:expr) => { |$a: $A, $b: $B, _: u32| $body };
    (@closure ($($arg:ident: $ty:ty),+) $body:expr) => { |$($arg: $ty),+| $body };
}

kernels! {
    "mov.b32" | "mov.u32" | "mov.s32" | "mov.f32" | "mov.pred" | "cvt.u32.u64" => (a: u32) a;
    "mov.b16" | "mov.u16" | "cvt.u16.u32" | "cvt.u32.u16" => (a: u16) a;
    "mov.b64" | "mov.u64" | "mov.s64" | "mov.f64" => (a: u64) a;
    "join.b32" => (a: u16, b: u16) pair(a, b);
    "join.b64" => (a: u32, b: u32) join(a, b);
    "upper.b32" => (a: u32) a >> 16;
    "upper.b64" => (a: u64) (a >> 32) as u32;
    "selp.b32" | "selp.u32" | "selp.s32" | "selp.f32" | "selp.b16" | "selp.u16"
        => (a: u32, b: u32, p: bool) if p { a } else { b };
    "selp.b64" | "selp.u64" | "selp.s64" => (a: u64, b: u64, p: bool) if p { a } else { b };

    "add.s32" | "add.u32" => (a: u32, b: u32) a.wrapping_add(b);
    "add.s16" | "add.u16" => (a: u16, b: u16) a.wrapping_add(b);
    "add.s64" | "add.u64" => (a: u64, b: u64) a.wrapping_add(b);
    "sub.s32" | "sub.u32" => (a: u32, b: u32) a.wrapping_sub(b);
    "sub.s64" | "sub.u64" => (a: u64, b: u64) a.wrapping_sub(b);
    "neg.s32" => (a: u32) a.wrapping_neg();
    "mul.lo.s32" | "mul.lo.u32" => (a: u32, b: u32) a.wrapping_mul(b);
    "mul.lo.s64" | "mul.lo.u64" => (a: u64, b: u64) a.wrapping_mul(b);
    "mul.hi.u32" => (a: u32, b: u32) ((u64::from(a) * u64::from(b)) >> 32) as u32;
    "mul.hi.s32" => (a: i32, b: i32) (widening(a, b) >> 32) as u32;
    "mul.wide.u16" => (a: u16, b: u16) u32::from(a) * u32::from(b);
    "mul.wide.u32" => (a: u32, b: u32) u64::from(a) * u64::from(b);
    "mul.wide.s32" => (a: i32, b: i32) widening(a, b);
    "mad.lo.s32" | "mad.lo.u32" => (a: u32, b: u32, c: u32) a.wrapping_mul(b).wrapping_add(c);
    "mad.wide.u32" => (a: u32, b: u32, c: u64) (u64::from(a) * u64::from(b)).wrapping_add(c);
    "mad.wide.s32" => (a: i32, b: i32, c: i64) widening(a, b).wrapping_add(c);
    "min.s32" => (a: i32, b: i32) a.min(b);
    "max.s32" => (a: i32, b: i32) a.max(b);
    "min.u32" => (a: u32, b: u32) a.min(b);
    "max.u32" => (a: u32, b: u32) a.max(b);
    "dp4a.s32.s32" => (a: u32, b: u32, c: i32) dot4::<true, true>(a, b, c);
    "dp4a.u32.s32" => (a: u32, b: u32, c: i32) dot4::<false, true>(a, b, c);

    "and.b32" | "and.b16" | "and.pred" => (a: u32, b: u32) a & b;
    "or.b32" | "or.b16" | "or.pred" => (a: u32, b: u32) a | b;
    "xor.b32" | "xor.b16" | "xor.pred" => (a: u32, b: u32) a ^ b;
    "not.b32" | "not.pred" => (a: u32) !a;
    "and.b64" => (a: u64, b: u64) a & b;
    "or.b64" => (a: u64, b: u64) a | b;
    "shl.b16" => (a: u32, n: u32) a.unbounded_shl(n) as u16;
    "shl.b32" => (a: u32, n: u32) a.unbounded_shl(n);
    "shl.b64" => (a: u64, n: u32) a.unbounded_shl(n);
    "shr.u32" | "shr.b32" | "shr.u16" => (a: u32, n: u32) a.unbounded_shr(n);
    "shr.s32" => (a: i32, n: u32) a >> n.min(31);
    "shr.u64" => (a: u64, n: u32) a.unbounded_shr(n);
    "bfe.u32" => (a: u32, at: u8, len: u8)
        a.unbounded_shr(at.into()) & !u32::MAX.unbounded_shl(len.into());
    "prmt.b32" => (a: u32, b: u32, selector: u32) permute(a, b, selector);

    "setp.eq.s32" | "setp.eq.u32" | "setp.eq.b32" | "setp.eq.s16" => (a: u32, b: u32) a == b;
    "setp.ne.s32" | "setp.ne.u32" | "setp.ne.b32" | "setp.ne.s16" => (a: u32, b: u32) a != b;
    "setp.lt.s32" => (a: i32, b: i32) a < b;
    "setp.le.s32" => (a: i32, b: i32) a <= b;
    "setp.gt.s32" => (a: i32, b: i32) a > b;
    "setp.ge.s32" => (a: i32, b: i32) a >= b;
    "setp.lt.u32" => (a: u32, b: u32) a < b;
    "setp.le.u32" => (a: u32, b: u32) a <= b;
    "setp.gt.u32" => (a: u32, b: u32) a > b;
    "setp.ge.u32" => (a: u32, b: u32) a >= b;
    "setp.lt.s64" => (a: i64, b: i64) a < b;
    "setp.lt.u64" => (a: u64, b: u64) a < b;
    "setp.eq.f32" => (a: f32, b: f32) a == b;
    "setp.neu.f32" => (a: f32, b: f32) a != b;
    "setp.lt.f32" => (a: f32, b: f32) a < b;
    "setp.gt.f32" => (a: f32, b: f32) a > b;
    "setp.ge.f32" => (a: f32, b: f32) a >= b;

    "add.f32" | "add.rn.f32" => (a: f32, b: f32) a + b;
    "sub.f32" | "sub.rn.f32" => (a: f32, b: f32) a - b;
    "mul.f32" | "mul.rn.f32" => (a: f32, b: f32) a * b;
    "fma.rn.f32" => (a: f32, b: f32, c: f32) a.mul_add(b, c);
    "fma.rm.f32" => (a: f32, b: f32, c: f32) fused_down(a, b, c);
    "div.rn.f32" | "div.full.f32" => (a: f32, b: f32) a / b;
    "rcp.rn.f32" | "rcp.approx.f32" => (a: f32) 1.0 / a;
    "sqrt.rn.f32" | "sqrt.approx.f32" => (a: f32) a.sqrt();
    "neg.f32" => (a: u32) a ^ 1 << 31;
    "abs.f32" => (a: u32) a & !(1 << 31);
    "max.f32" => (a: f32, b: f32) if b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_gt() { a } else { b };
    "min.f32" => (a: f32, b: f32) if b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_lt() { a } else { b };
    "ex2.approx.f32" => (a: f32) libm::exp2f(a);
    "ex2.approx.ftz.f32" => (a: f32) if a < -126.0 { 0.0 } else { libm::exp2f(a) };

    "cvt.u64.u32" => (a: u32) u64::from(a);
    "cvt.s64.s32" => (a: i32) i64::from(a);
    "cvt.s32.s16" => (a: i16) i32::from(a);
    "cvt.s32.s8" => (a: i8) i32::from(a);
    "cvt.u32.u8" => (a: u8) a;
    "cvt.rn.f32.s32" => (a: i32) a as f32;
    "cvt.rn.f32.u32" => (a: u32) a as f32;
    "cvt.rn.f32.u16" => (a: u16) f32::from(a);
    "cvt.rn.f32.s16" => (a: i16) f32::from(a);
    "cvt.sat.f32.f32" => (a: f32) if a > 0.0 { a.min(1.0) } else { 0.0 };
    "cvt.f32.f16" => (a: u16) f16_to_f32(a);
    "cvt.f32.bf16" => (a: u32) f32::from_bits(a << 16);
    "cvt.rn.f16.f32" => (a: f32) f32_to_f16(a);
    "cvt.rn.bf16.f32" => (a: f32) f32_to_bf16(a);
    "cvt.rn.f16x2.f32" => (a: f32, b: f32) pair(f32_to_f16(b), f32_to_f16(a));
    "cvt.rn.bf16x2.f32" => (a: f32, b: f32) pair(f32_to_bf16(b), f32_to_bf16(a));
}

#[inline(always)]
fn pair(low: u16, high: u16) -> u32 {
    u32::from(low) | u32::from(high) << 16
}

#[inline(always)]
fn widening(a: i32, b: i32) -> i64 {
    i64::from(a).wrapping_mul(b.into())
}

#[inline(always)]
fn dot4<const A_SIGNED: bool, const B_SIGNED: bool>(a: u32, b: u32, mut sum: i32) -> i32 {
    let byte = |word: u32, at: u32, signed: bool| {
        if signed { i32::from((word >> at) as i8) } else { i32::from((word >> at) as u8) }
    };
    for at in [0, 8, 16, 24] {
        sum = sum.wrapping_add(byte(a, at, A_SIGNED).wrapping_mul(byte(b, at, B_SIGNED)));
    }
    sum
}

/// `prmt`: each nibble of the selector picks one of eight bytes, or that byte's sign.
#[inline(always)]
pub(crate) fn permute(a: u32, b: u32, selector: u32) -> u32 {
    let mut result = 0;
    for index in 0..4 {
        let nibble = selector >> (4 * index);
        let byte = (if nibble & 4 == 0 { a } else { b }) >> ((nibble & 3) << 3) & 0xff;
        result |= (if nibble & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index);
    }
    result
}

/// `a * b + c` rounded down, which is in every `expf`.
#[inline(always)]
fn fused_down(a: f32, b: f32, c: f32) -> f32 {
    // Negated, so that an exact zero comes out with the sign that rounding down gives it.
    let (product, addend) = (-f64::from(a) * f64::from(b), -f64::from(c));
    let sum = product + addend;
    let part = sum - product;
    let error = (product - (sum - part)) + (addend - part);
    let nearest = sum as f32;
    let short = f64::from(nearest) < sum || f64::from(nearest) == sum && error > 0.0;
    -if short { nearest.next_up() } else { nearest }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64Mcg;

    use super::*;
    use crate::code::{Compute, Op};
    use crate::decode::{self, Symbols};

    /// The decoder's op for an instruction, found by trying each number of operands.
    fn decoded(name: &str) -> Compute {
        let statements = match name.split_once('.') {
            Some(("join", ty)) => vec![format!("mov.{ty} r, {{r, r}}")],
            Some(("upper", ty)) => vec![format!("mov.{ty} {{r, r}}, r")],
            _ => (1..=3).map(|arity| format!("{name} r{}", ", r".repeat(arity))).collect(),
        };
        let decode = |statement: &String| {
            let text = format!(".version 8.0 .entry k {{ .reg .b64 r; {statement}; }}");
            let source = crate::ptx::parse(&text, text.len()).unwrap();
            let code = decode::kernels(&source, &Symbols::of(&source), |_| true)
                .ok()?
                .remove(0)
                .ok()?
                .code;
            code.into_iter()
                .rev()
                .find_map(|one| if let Op::Compute(op) = one.op { Some(op) } else { None })
        };
        statements.iter().find_map(decode).unwrap_or_else(|| panic!("{name} doesn't decode"))
    }

    /// Random bits, often at an edge of some type.
    fn awkward(rng: &mut Pcg64Mcg) -> u64 {
        const EDGES: [u32; 14] = [
            0,
            32,
            64,
            0x7c00,
            0x8000,
            0x80_0000,
            0x3300_0000,
            0x3880_0000,
            0x3f80_0000,
            0x3f80_8000,
            0x42fc_0000,
            0x477f_f000,
            0x7f80_0000,
            0x7fff_ffff,
        ];
        let edge =
            EDGES[rng.random_range(0..EDGES.len())].wrapping_add_signed(rng.random_range(-1..=1));
        match rng.random_range(0..4) {
            0 => rng.random(),
            1 => edge.into(),
            2 => (edge ^ 1 << 31) as i32 as u64,
            _ => rng.random_range(-40f32..40.0).to_bits().into(),
        }
    }

    #[test]
    fn every_whole_warp_version_agrees_with_its_formula() {
        let mut rng = Pcg64Mcg::seed_from_u64(0);
        let operands = [2, 4, 6, 8].map(|slot| Reg::at(slot, 64));
        for name in NAMES {
            let (Compute { formula, operands: written, .. }, vector) =
                (decoded(name), named(name).unwrap());
            for _ in 0..200 {
                let mut rows = [[0; WARP]; 10];
                let inputs: [[u64; 4]; WARP] = std::array::from_fn(|_| {
                    std::array::from_fn(|index| match awkward(&mut rng) {
                        _ if written[index] == Reg::ZERO => 0,
                        bits if formula.operands[index] == crate::types::Type::PRED => {
                            u64::from(u32::MAX) * (bits & 1)
                        }
                        // Only a conversion may be given a register wider than its type.
                        bits if name.starts_with("cvt") => bits,
                        bits => bits & formula.operands[index].mask(),
                    })
                });
                for (lane, values) in inputs.iter().enumerate() {
                    for (reg, value) in operands.iter().zip(values) {
                        (rows[reg.low as usize][lane], rows[reg.high as usize][lane]) =
                            (*value as u32, (value >> 32) as u32);
                    }
                }
                vector(&mut rows, Reg::at(0, 64), &operands);
                for (lane, values) in inputs.into_iter().enumerate() {
                    let want = formula.evaluate(values) & formula.result.mask();
                    assert_eq!(join(rows[0][lane], rows[1][lane]), want, "{name} of {values:x?}");
                }
            }
        }
    }
}
