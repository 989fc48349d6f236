//! Integer arithmetic.

use super::{Decoded, Decoder};
use crate::code::Flow;
use crate::types::{Type, truth};

impl Decoder<'_, '_> {
    pub(super) fn integer(&mut self) -> Decoded {
        let whole = self.modifiers.integer_type()?;
        let (opcode, ty) = (self.statement.opcode, whole.element());
        let carry_out = self.modifiers.take("cc");
        if carry_out || opcode.ends_with('c') {
            return self.carry_chain(ty, carry_out);
        }
        let number = move |bits| ty.integer(bits);
        match opcode {
            "add" | "sub" if self.modifiers.take("sat") => {
                let sign = if opcode == "add" { 1 } else { -1 };
                self.elementwise(whole, 2, move |[a, b, ..]| {
                    ty.saturate(number(a) + sign * number(b))
                })
            }
            "add" => self.elementwise_with(Flow::Sum, whole, 2, |[a, b, ..]| a.wrapping_add(b)),
            "sub" => self.elementwise_with(Flow::Sum, whole, 2, |[a, b, ..]| a.wrapping_sub(b)),
            "neg" => self.elementwise_with(Flow::Sum, whole, 1, |[a, ..]| a.wrapping_neg()),
            "abs" => self.elementwise(whole, 1, |[a, ..]| (a as i64).unsigned_abs()),
            "min" | "max" => {
                let floor = if self.modifiers.take("relu") { 0 } else { i128::MIN };
                let pick = if opcode == "min" { i128::min } else { i128::max };
                self.elementwise(whole, 2, move |[a, b, ..]| {
                    pick(number(a), number(b)).max(floor) as u64
                })
            }
            // Division by zero gives an unspecified value, which on hardware is all ones.
            "div" | "rem" => {
                let (signed, quotient) = (ty.is_signed(), opcode == "div");
                self.elementwise(whole, 2, move |[a, b, ..]| match (signed, quotient) {
                    _ if b == 0 => !0,
                    (true, true) => (a as i64).wrapping_div(b as i64) as u64,
                    (true, false) => (a as i64).wrapping_rem(b as i64) as u64,
                    (false, true) => a / b,
                    (false, false) => a % b,
                })
            }
            "sad" => self.elementwise(whole, 3, move |[a, b, c, _]| {
                c.wrapping_add(number(a).abs_diff(number(b)) as u64)
            }),
            _ => self.multiply(ty),
        }
    }

    /// `mul`, `mad`, `mul24` and `mad24`.
    fn multiply(&mut self, ty: Type) -> Decoded {
        let opcode = self.statement.opcode;
        let (factor, high) =
            if opcode.ends_with("24") { (Type { bits: 24, ..ty }, 16) } else { (ty, ty.bits) };
        let (shift, result) = match self.modifiers.one_of(&["lo", "hi", "wide"])? {
            "lo" => (0, ty),
            "hi" => (high, ty),
            _ if ty.bits == 64 => return Err("a 64-bit product cannot be `.wide`".into()),
            _ => (0, Type { bits: 2 * ty.bits, ..ty }),
        };
        let saturate = self.modifiers.take("sat");
        let types = [ty, ty, result];
        let arity = if opcode.starts_with("mad") { 3 } else { 2 };
        let flow = if shift == 0 && !saturate { Flow::Product } else { Flow::Whole };
        self.formula(result, &types[..arity], flow, move |[a, b, c, _]| {
            let part = product(factor, a, b, shift);
            if saturate {
                result.saturate(result.integer(part) + result.integer(c))
            } else {
                part.wrapping_add(c)
            }
        })?;
        self.reads_only(&[0, 1], factor.mask());
        Ok(())
    }

    /// The instructions that read or write the carry flag.
    fn carry_chain(&mut self, ty: Type, carry_out: bool) -> Decoded {
        let opcode = self.statement.opcode;
        let (subtracts, shift) = match opcode {
            "add" | "addc" => (false, None),
            "sub" | "subc" => (true, None),
            "mad" | "madc" => (false, Some(self.modifiers.choice(&[("lo", 0), ("hi", ty.bits)])?)),
            _ => return Err("this instruction doesn't take `.cc`".into()),
        };
        let written = self.operands_counted(if shift.is_some() { 4 } else { 3 })?;
        let carry = self.linker.carry;
        let mut operands = [(self.constant(0), ty); 4];
        for (operand, written) in operands.iter_mut().zip(&written[1..]) {
            operand.0 = self.value(written, ty)?;
        }
        if opcode.ends_with('c') {
            operands[3] = (carry, Type::U32);
        }
        let total = move |[a, b, c, carry]: [u64; 4]| {
            let (a, b) = shift.map_or((a, b), |shift| (product(ty, a, b, shift), c));
            let (a, b) = (i128::from(a & ty.mask()), i128::from(b & ty.mask()) + i128::from(carry));
            if subtracts { a - b } else { a + b }
        };
        let (result, next_carry) = (self.destination(&written[0], ty)?, self.temporary(32));
        if carry_out {
            let overflowed = move |operands| (total(operands) >> ty.bits) as u64 & 1;
            self.compute("", (next_carry, Type::U32), &operands, Flow::Whole, overflowed);
        }
        self.compute("", (result, ty), &operands, Flow::Whole, move |operands| {
            total(operands) as u64
        });
        if carry_out {
            self.copy(carry, next_carry, Type::U32);
        }
        Ok(())
    }

    /// `vabsdiff2` and `vabsdiff4`, the only video instructions that CUDA's intrinsics still use.
    pub(super) fn differences(&mut self, bits: u32) -> Decoded {
        let mut part = || self.modifiers.integer_type().map(|ty| Type { bits, ..ty });
        let (result, left, right) = (part()?, part()?, part()?);
        let mode = self.modifiers.any_of(&["sat", "add"]);
        let (saturates, sums) = (mode == Some("sat"), mode == Some("add"));
        let flow = if sums { Flow::Whole } else { Flow::Packed(32 / bits) };
        self.formula(Type::U32, &[Type::U32; 3], flow, move |[a, b, c, _]| {
            let term = |at: u32| match (left.integer(a >> at) - right.integer(b >> at)).abs() {
                difference if sums => difference as u64,
                difference if saturates => result.saturate(difference) << at,
                difference => (difference as u64 & result.mask()) << at,
            };
            (0..32).step_by(bits as usize).map(term).sum::<u64>() + if sums { c } else { 0 }
        })?;
        self.reads_only(&[2], truth(sums));
        Ok(())
    }

    /// `dp4a` and `dp2a`.
    pub(super) fn dot_product(&mut self) -> Decoded {
        let (terms, skipped) = match self.statement.opcode {
            "dp4a" => (4, 0),
            _ => (2, self.modifiers.choice(&[("lo", 0), ("hi", 16)])?),
        };
        let left = Type { bits: 32 / terms, ..self.modifiers.integer_type()? };
        let right = Type { bits: 8, ..self.modifiers.integer_type()? };
        let flow = Flow::Dot { terms, from: skipped };
        self.formula(Type::U32, &[Type::U32; 3], flow, move |[a, b, c, _]| {
            let term = |at: u32| {
                left.extend(a >> (at * left.bits))
                    .wrapping_mul(right.extend(b >> (skipped + 8 * at)))
            };
            (0..terms).map(term).fold(c, u64::wrapping_add)
        })
    }
}

/// The bits of the full product from `shift` up.
fn product(ty: Type, a: u64, b: u64, shift: u32) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> shift) as u64
}
