//! The tensor-core instructions.

use super::{Decoded, Decoder};
use crate::code::{Fragments, Matrix, Mma, Op};
use crate::float::Format;
use crate::types::{Class, Type};

pub(super) const UNSUPPORTED: &str = "this shape and these types are not supported";

impl Decoder<'_, '_> {
    pub(super) fn whole_warp(&mut self) -> Decoded {
        self.modifiers.one_of(&["sync"])?;
        self.modifiers.one_of(&["aligned"]).map(drop)
    }

    pub(super) fn require_and_popc(&mut self, factor: Type) -> Decoded {
        if factor.bits == 1 && !(self.modifiers.take("and") && self.modifiers.take("popc")) {
            return Err("`.b1` operands are not supported without `.and.popc`".into());
        }
        Ok(())
    }

    /// `ldmatrix`, `stmatrix` and `movmatrix`.
    pub(super) fn fragments(&mut self) -> Decoded {
        self.whole_warp()?;
        self.modifiers.one_of(&["m8n8"])?;
        self.modifiers.one_of(&["b16"])?;
        let (transposed, [first, second]) = (self.modifiers.take("trans"), self.operands()?);
        let matrix = if self.statement.opcode == "movmatrix" {
            Matrix::Transpose {
                source: self.value(second, Type::U32)?,
                result: self.destination(first, Type::U32)?,
            }
        } else {
            let (count, window) = (
                self.modifiers.choice(&[("x1", 1), ("x2", 2), ("x4", 4)])?,
                self.modifiers.window(),
            );
            if self.statement.opcode == "ldmatrix" {
                let (address, values) =
                    (self.address(second, window)?, self.destinations(first, Type::U32, count)?);
                Matrix::Load(Fragments { address, values, transposed })
            } else {
                let (address, values) =
                    (self.address(first, window)?, self.values(second, Type::U32, count)?);
                Matrix::Store(Fragments { address, values, transposed })
            }
        };
        self.emit(Op::Matrix(Box::new(matrix)))
    }

    pub(super) fn mma(&mut self) -> Decoded {
        self.whole_warp()?;
        let shape = self.modifiers.find(|word| {
            let (rows, depth) = word.strip_prefix('m')?.split_once("n8k")?;
            let row_groups = ["8", "16"].iter().position(|&known| known == rows)? + 1;
            Some((row_groups, u32::from(depth.parse::<u16>().ok()?)))
        });
        let (row_groups, depth) = shape.ok_or("its shape is not supported")?;
        self.modifiers.one_of(&["row"])?;
        self.modifiers.one_of(&["col"])?;
        let saturate = self.modifiers.take("satfinite");
        let mut next = || self.modifiers.find(element_type).ok_or("expected four types");
        let [d_type, a_type, b_type, c_type] = [next()?, next()?, next()?, next()?];

        self.require_and_popc(a_type)?;

        // Four lanes share a row, and one register of each makes a step along k.
        let step = 4 * (32 / a_type.bits).max(1);
        let steps = (depth / step) as usize;
        let doubles =
            [d_type, a_type, b_type, c_type].iter().all(|ty| ty.format() == Some(Format::F64));
        let is_accumulator = |ty: Type| match a_type.format() {
            None => ty == Type::S32,
            Some(_) => matches!(ty.format(), Some(Format::F16 | Format::F32)),
        };
        let is_factor = |ty: Type| match ty.format() {
            None => ty.bits <= 8 && a_type.format().is_none(),
            Some(format) => {
                !matches!(format, Format::F32 | Format::F64) && a_type.format().is_some()
            }
        };
        let fits = depth % step == 0 && (1..=if doubles { 4 } else { 2 }).contains(&steps);
        let narrow = a_type.bits == b_type.bits
            && [a_type, b_type].into_iter().all(is_factor)
            && [c_type, d_type].into_iter().all(is_accumulator);
        if !(fits && (narrow || doubles)) {
            return Err(UNSUPPORTED.into());
        }
        let [d, a, b, c] = self.operands()?;
        let registers = |ty: Type| row_groups * if ty.bits == 16 { 1 } else { 2 };
        let carrier = |ty: Type| if ty.bits >= 32 { ty } else { Type::U32 };
        let mma = Mma {
            a: self.values(a, carrier(a_type), row_groups * steps)?,
            b: self.values(b, carrier(b_type), steps)?,
            c: self.values(c, carrier(c_type), registers(c_type))?,
            d: self.destinations(d, carrier(d_type), registers(d_type))?,
            row_groups,
            depth,
            a_type,
            b_type,
            c_type,
            d_type,
            saturate,
        };
        self.emit(Op::Matrix(Box::new(Matrix::Multiply(Box::new(mma)))))
    }
}

pub(super) fn element_type(word: &str) -> Option<Type> {
    match word {
        "s4" => Some(Type { class: Class::Signed, ..Type::unsigned(4) }),
        "u4" => Some(Type::unsigned(4)),
        "b1" => Some(Type::unsigned(1)),
        _ => Type::named(word).filter(|ty| !ty.paired),
    }
}
