//! Element-wise operations and their type rules.
//!
//! Arithmetic is on `f32`, `i32`, `u32` and `bool`. Narrower types widen implicitly, and a Rust
//! number takes the type of the other operand. Every other conversion is explicit.

use super::{Builder, Result};
use crate::{
    DType,
    ir::{Affine, Atom, AxisId, Binary, Op, Range, Unary, ValueId},
};

/// A longer sum is unlikely to be an index, so it isn't kept in affine form, where each addition
/// copies all the terms so far.
const MAX_TERMS: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Tile(ValueId),
    /// The axis's index.
    Axis(AxisId),
    Int(i64),
    /// As `Int`, but a `u32` unless the other operand is a tile.
    Unsigned(u32),
    Float(f32),
    Bool(bool),
}

impl From<ValueId> for Operand {
    fn from(value: ValueId) -> Self {
        Self::Tile(value)
    }
}

impl Operand {
    /// The same, for a place where any integer means an `i32`.
    pub fn signed(self) -> Self {
        if let Self::Unsigned(n) = self { Self::Int(n.into()) } else { self }
    }
}

/// The type that arithmetic on `dtype` is in.
fn widened(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::E4M3 | DType::E5M2 => DType::F32,
        DType::U8 | DType::I8 | DType::U16 | DType::I16 | DType::I64 => DType::I32,
        _ => dtype,
    }
}

impl Builder {
    pub fn dtype(&self, value: ValueId) -> DType {
        self.f.values[value].dtype
    }

    /// A tile of `i32` that varies along `axes` at least.
    pub fn affine(&mut self, affine: Affine, axes: &[AxisId]) -> Result<ValueId> {
        let affine = affine.map(|n| (n as i32).into());
        let axes = [axes, &self.f.axes_of(&affine)].concat();
        self.def(Op::Affine(affine), DType::I32, &axes)
    }

    /// An axis's index in affine form.
    pub fn index(&self, axis: AxisId) -> Affine {
        let this = &self.f.axes[axis];
        if this.is_unit() { this.origin.clone() } else { Atom::Index(axis).into() }
    }

    /// The operand as a tile. A Rust number becomes one of type `like`, if it can.
    pub fn tile(&mut self, operand: Operand, like: Option<DType>) -> Result<ValueId> {
        let (bits, dtype) = match (operand, like.map(widened)) {
            (Operand::Tile(value), _) => return Ok(value),
            (Operand::Axis(axis), _) => return self.affine(self.index(axis), &[axis]),
            (Operand::Unsigned(_), _) => {
                return self.tile(operand.signed(), like.or(Some(DType::U32)));
            }
            (Operand::Float(x), _) => (x.to_bits(), DType::F32),
            (Operand::Bool(x), _) => (x.into(), DType::Bool),
            (Operand::Int(n), Some(DType::F32)) => ((n as f32).to_bits(), DType::F32),
            (Operand::Int(n), like) => match (i32::try_from(n), u32::try_from(n), like) {
                (_, Ok(n), Some(DType::U32)) | (Err(_), Ok(n), None) => (n, DType::U32),
                (Ok(_), _, _) if like != Some(DType::U32) => return self.affine(n.into(), &[]),
                _ => {
                    let dtype = like.unwrap_or(DType::I32);
                    return self.invalid(format!("{n} doesn't fit in {dtype}; convert the tile"));
                }
            },
        };
        self.def(Op::Const(bits), dtype, &[])
    }

    pub fn widen(&mut self, value: ValueId) -> Result<ValueId> {
        self.cast(value, widened(self.dtype(value)))
    }

    /// Both operands as tiles of one arithmetic type.
    pub fn unify(&mut self, a: Operand, b: Operand) -> Result<(ValueId, ValueId)> {
        let like = [a, b].into_iter().find_map(|operand| match operand {
            Operand::Tile(value) => Some(self.dtype(value)),
            Operand::Axis(_) => Some(DType::I32),
            Operand::Float(_) => Some(DType::F32),
            _ => None,
        });
        let is_unsigned = [a, b].iter().any(|operand| matches!(operand, Operand::Unsigned(_)));
        let like = like.or(is_unsigned.then_some(DType::U32));
        let (a, b) = (self.tile(a, like)?, self.tile(b, like)?);
        let (a, b) = (self.widen(a)?, self.widen(b)?);
        let (left, right) = (self.dtype(a), self.dtype(b));
        if left != right {
            return self.invalid(format!(
                "one side is {left} and the other {right}; convert one, with `.f32()`, `.i32()` \
                 or `.cast(..)`"
            ));
        }
        Ok((a, b))
    }

    pub fn cast(&mut self, mut value: ValueId, to: DType) -> Result<ValueId> {
        self.require_supported(to)?;
        if self.dtype(value) == to {
            return Ok(value);
        }
        if (self.dtype(value), to) == (DType::U32, DType::I64) {
            return self.def(Op::Cast(value), to, &[]);
        }
        // A narrow type converts only to and from its wide one, which keeps the printers small.
        for step in [widened(self.dtype(value)), widened(to), to] {
            value = match (self.dtype(value), step) {
                (from, _) if from == step => value,
                (_, DType::Bool) => self.binary(Binary::Ne, value.into(), Operand::Int(0))?,
                _ if let Some(whole) = self.before_narrowing(value, step) => whole,
                _ => self.def(Op::Cast(value), step, &[])?,
            };
        }
        Ok(value)
    }

    /// The tile of type `dtype` that `narrow` was cast from, if that cast lost nothing.
    fn before_narrowing(&self, narrow: ValueId, dtype: DType) -> Option<ValueId> {
        let Op::Cast(whole) = self.f.values[narrow].op else { return None };
        let fits = Range::of(self.dtype(narrow)).contains(self.f.values[whole].range);
        let integers = !dtype.is_float() && !self.dtype(narrow).is_float();
        (integers && fits && self.dtype(whole) == dtype).then_some(whole)
    }

    pub fn require_supported(&self, dtype: DType) -> Result<()> {
        if matches!(dtype, DType::U64 | DType::F64) {
            return self.invalid(format!("kernels compute on 32 bits at most, so not on {dtype}"));
        }
        Ok(())
    }

    pub fn bitcast(&mut self, value: ValueId, to: DType) -> Result<ValueId> {
        self.require_supported(to)?;
        let from = self.dtype(value);
        if from.size() != to.size() || from == DType::Bool || to == DType::Bool {
            return self.invalid(format!("the bits of {from} aren't those of {to}; use `cast`"));
        }
        if from == to { Ok(value) } else { self.def(Op::Bitcast(value), to, &[]) }
    }

    pub fn unary(&mut self, op: Unary, value: ValueId) -> Result<ValueId> {
        let value = self.widen(value)?;
        let dtype = self.dtype(value);
        match (op, dtype) {
            (Unary::Neg, DType::I32) => self.binary(Binary::Mul, value.into(), Operand::Int(-1)),
            (Unary::Abs, DType::I32) => {
                let negated = self.unary(Unary::Neg, value)?;
                self.binary(Binary::Max, value.into(), negated.into())
            }
            // `!` is for integers and comparisons, and all the others are for floats.
            _ if (op == Unary::Not) != (dtype == DType::F32) => {
                self.def(Op::Unary(op, value), dtype, &[])
            }
            _ => match op {
                Unary::Neg => self.undefined("-", dtype),
                Unary::Not => self.undefined("!", dtype),
                Unary::Ln1p => self.undefined("ln_1p", dtype),
                _ => self.undefined(&format!("{op:?}").to_lowercase(), dtype),
            },
        }
    }

    pub fn binary(&mut self, op: Binary, a: Operand, b: Operand) -> Result<ValueId> {
        let shifts = matches!(op, Binary::Shl | Binary::Shr);
        let (a, mut b) = if shifts { self.shift_operands(a, b)? } else { self.unify(a, b)? };
        let dtype = self.dtype(a);
        let defined = match op {
            Binary::And | Binary::Or | Binary::Xor => dtype != DType::F32,
            Binary::Rem | Binary::Shl | Binary::Shr => matches!(dtype, DType::I32 | DType::U32),
            _ => dtype != DType::Bool,
        };
        if !defined {
            return self.undefined(op.spelling(), dtype);
        }
        let right = &self.f.values[b];
        if matches!(op, Binary::Div | Binary::Rem)
            && dtype != DType::F32
            && (right.range.low < 1 || !right.axes.is_empty())
        {
            return self.invalid(
                "an integer divisor must be a single number that is sure to be positive, such as \
                 a constant, a dimension, or `n.maximum(1)`",
            );
        }
        if shifts && right.op == Op::Const(0) {
            return Ok(a);
        }
        if shifts && (right.range.low < 0 || right.range.high > 31) {
            b = self.binary(Binary::And, b.into(), Operand::Int(31))?;
        }
        if op == Binary::Mul
            && let Some(scaled) = self.scaled_dot4(a, b).or_else(|| self.scaled_dot4(b, a))
        {
            return self.def(scaled, dtype, &[]);
        }
        // A sum of `dot4`s stays a tree of additions, which `lower/dot4.rs` matches.
        let products = |side: ValueId| {
            matches!(self.f.values[side].op, Op::Dot4(..) | Op::Binary(Binary::Add, ..))
        };
        if dtype == DType::I32
            && !(op == Binary::Add && (products(a) || products(b)))
            && let Some(affine) = fold(op, self.f.affine(a), self.f.affine(b))
            && affine.terms.len() <= MAX_TERMS
        {
            let axes = [a, b].map(|side| self.f.values[side].axes.clone()).concat();
            return self.affine(affine, &axes);
        }
        self.def(Op::Binary(op, a, b), if op.compares() { DType::Bool } else { dtype }, &[])
    }

    fn undefined(&self, op: &str, dtype: DType) -> Result<ValueId> {
        let other = if matches!(dtype, DType::I32 | DType::U32) { "f32" } else { "i32" };
        self.invalid(format!("`{op}` isn't defined on {dtype}; convert the tile with `.{other}()`"))
    }

    /// A shift has the type of its left side, whichever integer the count is.
    fn shift_operands(&mut self, a: Operand, b: Operand) -> Result<(ValueId, ValueId)> {
        let a = self.tile(a, None)?;
        let a = self.widen(a)?;
        let b = self.tile(b, Some(self.dtype(a)))?;
        let integer = !self.dtype(b).is_float();
        let b = if integer { self.cast(b, self.dtype(a))? } else { b };
        self.unify(a.into(), b.into())
    }

    pub fn select(&mut self, condition: Operand, a: Operand, b: Operand) -> Result<ValueId> {
        let condition = self.tile(condition, None)?;
        if self.dtype(condition) != DType::Bool {
            return self.invalid("`select` chooses by a comparison, such as `.ne(0)`");
        }
        let (a, b) = self.unify(a, b)?;
        self.def(Op::Select(condition, a, b), self.dtype(a), &[])
    }

    pub fn dot4(&mut self, a: ValueId, b: ValueId) -> Result<ValueId> {
        if !matches!((self.dtype(a), self.dtype(b)), (DType::I32 | DType::U32, DType::I32)) {
            return self.invalid("`dot4` takes words of four bytes: i32 or u32, and then i32");
        }
        self.def(Op::Dot4(a, b, None), DType::I32, &[])
    }

    /// `products * scale` as one operation, if that is a `dot4` times what fits in 16 bits.
    fn scaled_dot4(&self, products: ValueId, scale: ValueId) -> Option<Op> {
        let Op::Dot4(a, b, None) = self.f.values[products].op else { return None };
        let is_short = Range::of(DType::I16).contains(self.f.values[scale].range);
        is_short.then_some(Op::Dot4(a, b, Some(scale)))
    }

    /// `op` on two block-uniform integers, without a new tile where the answer is already known.
    pub fn uniform(&mut self, op: Binary, a: Affine, b: Affine) -> Result<Affine> {
        Ok(match op {
            Binary::Min if self.f.at_most(&a, &b) => a,
            Binary::Min if self.f.at_most(&b, &a) => b,
            Binary::Max if self.f.at_most(&b, &a) => a,
            Binary::Max if self.f.at_most(&a, &b) => b,
            _ => {
                let mut tile =
                    |side: Affine| side.as_value().map_or_else(|| self.affine(side, &[]), Ok);
                let (a, b) = (tile(a)?, tile(b)?);
                let result = self.binary(op, a.into(), b.into())?;
                self.f.affine(result)
            }
        })
    }
}

/// The result in affine form, if it has one.
fn fold(op: Binary, a: Affine, b: Affine) -> Option<Affine> {
    Some(match (op, a.as_constant(), b.as_constant()) {
        (Binary::Add, ..) => a + b,
        (Binary::Sub, ..) => a - b,
        (Binary::Mul, _, Some(factor)) => a * factor,
        (Binary::Mul, Some(factor), _) => b * factor,
        (Binary::Div, _, Some(1)) | (Binary::Shl | Binary::Shr, _, Some(0)) => a,
        (Binary::Rem, _, Some(1)) => 0i64.into(),
        (Binary::Div, Some(a), Some(b)) => (a / b).into(),
        (Binary::Rem, Some(a), Some(b)) => (a % b).into(),
        _ => return None,
    })
}
