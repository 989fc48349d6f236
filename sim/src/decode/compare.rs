//! Comparisons and selections.

use std::cmp::Ordering;

use super::float::FloatMode;
use super::formula::on_each_half;
use super::{Decoded, Decoder, spelling};
use crate::code::Flow;
use crate::float::{Format, Rounding};
use crate::types::{Type, truth};

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// Each comparison, as the outcomes for which it holds.
const COMPARISONS: &[(&str, u8)] = &[
    ("eq", EQUAL),
    ("ne", LESS | GREATER),
    ("lt", LESS),
    ("le", LESS | EQUAL),
    ("gt", GREATER),
    ("ge", GREATER | EQUAL),
    ("lo", LESS),
    ("ls", LESS | EQUAL),
    ("hi", GREATER),
    ("hs", GREATER | EQUAL),
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

fn outcome(ty: Type, flush: bool, a: u64, b: u64) -> u8 {
    let order = match ty.format() {
        Some(format) => {
            let mode = FloatMode { flush, ..FloatMode::plain(format) };
            mode.read(a & ty.mask()).partial_cmp(&mode.read(b & ty.mask()))
        }
        None => Some(ty.integer(a).cmp(&ty.integer(b))),
    };
    match order {
        Some(Ordering::Less) => LESS,
        Some(Ordering::Equal) => EQUAL,
        Some(Ordering::Greater) => GREATER,
        None => UNORDERED,
    }
}

impl Decoder<'_, '_> {
    /// `setp` and `set`.
    pub(super) fn compare(&mut self) -> Decoded {
        let outcomes = self.modifiers.choice(COMPARISONS)?;
        let combine = self.modifiers.find::<fn(bool, bool) -> bool>(|word| match word {
            "and" => Some(|a, b| a & b),
            "or" => Some(|a, b| a | b),
            "xor" => Some(|a, b| a ^ b),
            _ => None,
        });
        let flush = self.modifiers.take("ftz");
        let result = if self.statement.opcode == "set" { self.modifiers.ty()? } else { Type::PRED };
        let ty = self.modifiers.ty()?;
        let holds = move |a, b| outcome(ty.element(), flush, a, b) & outcomes != 0;
        let combined = move |holds: bool, with: u64| {
            combine.map_or(holds, |combine| combine(holds, with != 0))
        };
        let types = &[ty, ty, Type::PRED][..2 + usize::from(combine.is_some())];

        if result != Type::PRED {
            let yes =
                result.format().map_or(!0, |format| format.encode(1.0.into(), Rounding::Zero));
            let scalar = move |[a, b, with, _]: [u64; 4]| yes & truth(combined(holds(a, b), with));
            let flow = if ty.paired { Flow::Packed(2) } else { Flow::Whole };
            return self.formula(result, types, flow, on_each_half(ty, Box::new(scalar)));
        }
        let written = self.operands_counted(1 + types.len())?;
        let operands = self.typed_values(&written[1..], types)?;
        let (first, second) = self.destination_pair(&written[0], result)?;
        // In `p|q`, `q` compares the upper halves of a packed type, and is otherwise the
        // complement.
        let held = second.map(|second| (second, self.temporary(32)));
        if let Some((_, held)) = held {
            let upper = ty.element().bits;
            self.compute("", (held, result), &operands, Flow::Whole, move |[a, b, with, _]| {
                truth(combined(
                    if ty.paired { holds(a >> upper, b >> upper) } else { !holds(a, b) },
                    with,
                ))
            });
            self.reads_only(&[0, 1], if ty.paired { !ty.element().mask() } else { !0 });
        }
        self.compute(
            &spelling(self.statement),
            (first, result),
            &operands,
            Flow::Whole,
            move |[a, b, with, _]| truth(combined(holds(a, b), with)),
        );
        self.reads_only(&[0, 1], ty.element().mask());
        if let Some((second, held)) = held {
            self.copy(second, held, result);
        }
        Ok(())
    }

    /// `selp` and `slct`.
    pub(super) fn select(&mut self) -> Decoded {
        let (ty, flow) = (self.modifiers.ty()?, Flow::Bits { data: 2 });
        if self.statement.opcode == "selp" {
            return self.formula(
                ty,
                &[ty, ty, Type::PRED],
                flow,
                |[a, b, p, _]| if p != 0 { a } else { b },
            );
        }
        let (flush, selector) = (self.modifiers.take("ftz"), self.modifiers.ty()?);
        self.formula(ty, &[ty, ty, selector], flow, move |[a, b, c, _]| {
            if outcome(selector, flush, c, 0) & (GREATER | EQUAL) != 0 { a } else { b }
        })
    }

    /// `testp`.
    pub(super) fn classify(&mut self) -> Decoded {
        let test = self.modifiers.choice::<fn(Format, u64) -> bool>(&[
            ("finite", |format, bits| format.decode(bits).is_finite()),
            ("infinite", |format, bits| format.decode(bits).is_infinite()),
            ("number", |format, bits| !format.decode(bits).is_nan()),
            ("notanumber", |format, bits| format.decode(bits).is_nan()),
            // PTX counts the zeros as normal.
            ("normal", |format, bits| {
                format.decode(bits).is_finite() && !format.is_subnormal(bits)
            }),
            ("subnormal", Format::is_subnormal),
        ])?;
        let (ty, format) = self.modifiers.float_type()?;
        self.formula(Type::PRED, &[ty], Flow::Whole, move |[a, ..]| truth(test(format, a)))
    }
}
