//! Builds the ops in which each lane computes a value from its own registers.

use super::{Decoded, Decoder, spelling};
use crate::code::{Compute, Flow, Formula, Op, Reg, ScalarFn};
use crate::types::Type;
use crate::vector;

/// What [`ScalarFn`] boxes.
pub(super) trait Scalar: Fn([u64; 4]) -> u64 + Send + Sync + 'static {}
impl<F: Fn([u64; 4]) -> u64 + Send + Sync + 'static> Scalar for F {}

/// Extends a formula on one number to the two numbers of a paired type.
pub(super) fn on_each_half(ty: Type, scalar: ScalarFn) -> ScalarFn {
    let half = ty.element();
    if !ty.paired {
        return scalar;
    }
    Box::new(move |operands| {
        let part = |shift: u32| {
            (scalar(operands.map(|pair| half.extend(pair >> shift))) & half.mask()) << shift
        };
        part(0) | part(half.bits)
    })
}

impl Decoder<'_, '_> {
    /// Emits one op. `name` selects its version in [`vector`], and is empty for an op that has
    /// none.
    pub(super) fn compute(
        &mut self,
        name: &str,
        result: (Reg, Type),
        operands: &[(Reg, Type)],
        flow: Flow,
        scalar: impl Scalar,
    ) {
        self.compute_boxed(name, result, operands, flow, Box::new(scalar));
    }

    fn compute_boxed(
        &mut self,
        name: &str,
        result: (Reg, Type),
        operands: &[(Reg, Type)],
        flow: Flow,
        scalar: ScalarFn,
    ) {
        let operand = |index: usize| operands.get(index).copied().unwrap_or((Reg::ZERO, Type::U64));
        // The vectorised versions don't extend their result to fill a wider register.
        let exact = result.0.bits == result.1.bits;
        let types = std::array::from_fn(|index| operand(index).1);
        let read = types.map(Type::mask);
        self.ops.push(Op::Compute(Compute {
            result: result.0,
            operands: std::array::from_fn(|index| operand(index).0),
            vector: vector::named(name).filter(|_| exact),
            formula: Box::new(Formula { result: result.1, operands: types, read, flow, scalar }),
        }));
    }

    /// Says that the op just emitted ignores all but these `bits` of these operands, so that the
    /// others may be undefined.
    pub(super) fn reads_only(&mut self, operands: &[usize], bits: u64) {
        if let Some(Op::Compute(op)) = self.ops.last_mut() {
            operands.iter().for_each(|&operand| op.formula.read[operand] &= bits);
        }
    }

    /// Decodes the whole instruction as `result, operands…` of the given types.
    pub(super) fn formula(
        &mut self,
        result: Type,
        types: &[Type],
        flow: Flow,
        scalar: impl Scalar,
    ) -> Decoded {
        self.formula_boxed(result, types, flow, Box::new(scalar))
    }

    fn formula_boxed(
        &mut self,
        result: Type,
        types: &[Type],
        flow: Flow,
        scalar: ScalarFn,
    ) -> Decoded {
        let written = self.operands_counted(1 + types.len())?;
        let operands = self.typed_values(&written[1..], types)?;
        let destination = self.destination(&written[0], result)?;
        self.compute_boxed(
            &spelling(self.statement),
            (destination, result),
            &operands,
            flow,
            scalar,
        );
        Ok(())
    }

    /// A formula whose result and `arity` operands all have one type, which may be a pair.
    pub(super) fn elementwise(&mut self, ty: Type, arity: usize, scalar: impl Scalar) -> Decoded {
        self.elementwise_with(Flow::Whole, ty, arity, scalar)
    }

    /// Like [`Self::elementwise`], with `flow` as the rule for undefined bits unless `ty` is a
    /// pair.
    pub(super) fn elementwise_with(
        &mut self,
        flow: Flow,
        ty: Type,
        arity: usize,
        scalar: impl Scalar,
    ) -> Decoded {
        let flow = if ty.paired { Flow::Packed(2) } else { flow };
        self.formula_boxed(ty, &[ty; 3][..arity], flow, on_each_half(ty, Box::new(scalar)))
    }

    pub(super) fn copy(&mut self, to: Reg, from: Reg, ty: Type) {
        let name = format!("mov.b{}", ty.bits);
        self.compute(&name, (to, ty), &[(from, ty)], Flow::Bits { data: 1 }, |[a, ..]| a);
    }

    pub(super) fn add_offset(&mut self, to: Reg, from: Reg, offset: u64) {
        let operands = [(from, Type::U64), (self.constant(offset), Type::U64)];
        let name = if offset == 0 { "mov.b64" } else { "add.u64" };
        self.compute(name, (to, Type::U64), &operands, Flow::Sum, |[a, b, ..]| a.wrapping_add(b));
    }
}
