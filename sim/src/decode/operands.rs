//! Resolves operands to registers.

use super::symbols::RESERVED_BYTES;
use super::{Decoded, Decoder};
use crate::code::{Address, Flow, InitialValue, Op, Reg, RegisterUse, Regs, Window, ZERO};
use crate::ptx::ast::{Name, Operand};
use crate::special::Special;
use crate::types::Type;

impl<'a> Decoder<'a, '_> {
    /// The operands, of which there must be exactly `N`.
    pub(super) fn operands<const N: usize>(&self) -> Decoded<&'a [Operand<'a>; N]> {
        self.operands_counted(N)
            .map(|operands| operands.try_into().expect("the length was checked"))
    }

    pub(super) fn operands_counted(&self, count: usize) -> Decoded<&'a [Operand<'a>]> {
        let operands = &self.statement.operands;
        if operands.len() == count {
            Ok(operands)
        } else {
            Err(format!("expected {count} operands, found {}", operands.len()))
        }
    }

    pub(super) fn constant(&mut self, value: u64) -> Reg {
        let [low, high] = [value as u32, (value >> 32) as u32]
            .map(|word| self.linker.constant(InitialValue::Constant(word)));
        Reg { low, high, bits: 64 }
    }

    pub(super) fn special(&mut self, name: &str, component: Option<&str>) -> Decoded<Reg> {
        let special = Special::named(name, component).ok_or_else(|| {
            format!("`{name}` is not declared, and not a supported special register")
        })?;
        Ok(Reg::word(self.linker.constant(InitialValue::Special(special))))
    }

    /// A register that is free until the end of this instruction.
    pub(super) fn temporary(&mut self, bits: u32) -> Reg {
        if self.temporaries_used == self.linker.temporaries.len() {
            let low = self.linker.new_slot(InitialValue::Undefined);
            self.linker.new_slot(InitialValue::Undefined);
            self.linker.temporaries.push(low);
        }
        self.temporaries_used += 1;
        Reg::at(self.linker.temporaries[self.temporaries_used - 1], bits)
    }

    /// A declared register. It gets its slots when first used, however many were declared.
    fn register(&mut self, name: &'a str, is_written: bool) -> Option<Reg> {
        let (scope, Name::Register(Type { bits, .. })) =
            self.locals.function.lookup(self.statement.scope, name)?
        else {
            return None;
        };
        let reg = *self.locals.registers.entry((scope, name)).or_insert_with(|| {
            let low = self.linker.kernel.slots.len() as u32;
            for _ in 0..bits.div_ceil(32) {
                self.locals.routine.slots.push(self.linker.new_slot(InitialValue::Undefined));
            }
            Reg::at(low, bits)
        });
        self.inputs.extend(reg.slots().filter(|_| !is_written));
        if self.locals.watched.contains(&(scope, name)) {
            let is_move = self.statement.opcode == "mov";
            let fresh =
                || RegisterUse { reads: Default::default(), writes: Default::default(), is_move };
            let uses = self.uses.get_or_insert_with(fresh);
            if is_written { &mut uses.writes } else { &mut uses.reads }.push(reg.low);
        }
        Some(reg)
    }

    pub(super) fn is_predicate(&self, operand: &Operand<'a>) -> bool {
        let (Operand::Name(name, _) | Operand::Not(name)) = *operand else { return false };
        matches!(
            self.locals.function.lookup(self.statement.scope, name),
            Some((_, Name::Register(Type::PRED)))
        )
    }

    pub(super) fn destination(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Reg> {
        match *operand {
            Operand::Name("_", 0) => Ok(self.temporary(ty.bits)),
            Operand::Name(name, 0) => {
                let reg = self
                    .register(name, true)
                    .ok_or_else(|| format!("`{name}` is not a declared register"))?;
                wide_enough(reg, name, ty)
            }
            Operand::Vector(ref only) if only.len() == 1 => self.destination(&only[0], ty),
            _ => Err("its result must be a register".into()),
        }
    }

    /// A result that may be followed by `|p`.
    pub(super) fn destination_pair(
        &mut self,
        operand: &Operand<'a>,
        ty: Type,
    ) -> Decoded<(Reg, Option<Reg>)> {
        let Operand::Pair(pair) = operand else {
            return Ok((self.destination(operand, ty)?, None));
        };
        Ok((self.destination(&pair[0], ty)?, Some(self.destination(&pair[1], Type::PRED)?)))
    }

    pub(super) fn value(&mut self, operand: &Operand<'a>, ty: Type) -> Decoded<Reg> {
        match *operand {
            Operand::Literal(literal) => Ok(self.constant(literal.bits(ty))),
            Operand::Name(name, offset) => self.named_value(name, offset, ty),
            Operand::Component(name, component) => self.special(name, Some(component)),
            Operand::Not(name) => {
                let (predicate, negated) =
                    (self.named_value(name, 0, Type::PRED)?, self.temporary(32));
                self.compute(
                    "not.pred",
                    (negated, ty),
                    &[(predicate, ty)],
                    Flow::Whole,
                    |[p, ..]| !p,
                );
                Ok(negated)
            }
            Operand::Vector(ref only) if only.len() == 1 => self.value(&only[0], ty),
            _ => Err("expected a register or a constant".into()),
        }
    }

    pub(super) fn named_value(&mut self, name: &'a str, offset: u64, ty: Type) -> Decoded<Reg> {
        let (base, offset) = if let Some(reg) = self.register(name, false) {
            self.linker.read.insert(reg.low);
            (wide_enough(reg, name, ty)?, offset)
        } else if ["%clock", "%clock64", "%globaltimer", "%globaltimer_lo"].contains(&name) {
            let time = self.temporary(ty.bits);
            self.ops.push(Op::Clock(time));
            (time, offset)
        } else if is_always_zero(name) {
            (Reg::ZERO, offset)
        } else if let Some(part) = name.strip_prefix("%reserved_smem_offset_") {
            let within = if matches!(part, "end" | "cap") { RESERVED_BYTES } else { 0 };
            (self.linker.reserved_shared()?, offset.wrapping_add(within.into()))
        } else if name.starts_with('%') || name == "WARP_SZ" {
            (self.special(name, None)?, offset)
        } else {
            let address = self.symbol(name)?;
            (address.base, address.offset.wrapping_add(offset))
        };
        if offset == 0 {
            return Ok(base);
        }
        let sum = self.temporary(64);
        self.add_offset(sum, base, offset);
        Ok(sum)
    }

    pub(super) fn destinations(
        &mut self,
        operand: &'a Operand<'a>,
        ty: Type,
        count: usize,
    ) -> Decoded<Regs> {
        elements(operand, count)?.iter().map(|element| self.destination(element, ty)).collect()
    }

    pub(super) fn values(
        &mut self,
        operand: &'a Operand<'a>,
        ty: Type,
        count: usize,
    ) -> Decoded<Regs> {
        elements(operand, count)?.iter().map(|element| self.value(element, ty)).collect()
    }

    pub(super) fn typed_values(
        &mut self,
        operands: &[Operand<'a>],
        types: &[Type],
    ) -> Decoded<Vec<(Reg, Type)>> {
        operands
            .iter()
            .zip(types)
            .map(|(operand, &ty)| Ok((self.value(operand, ty)?, ty)))
            .collect()
    }

    pub(super) fn address(&mut self, operand: &Operand<'a>, window: Window) -> Decoded<Address> {
        let Operand::Address(name, offset) = *operand else {
            return Err("expected an address in brackets".into());
        };
        // A function's parameters live in its frame.
        let window = if window == Window::Param && !self.locals.function.is_entry {
            Window::Local
        } else {
            window
        };
        let Some(name) = name else { return Ok(Address { window, base: Reg::word(ZERO), offset }) };
        if let Some(base) = self.register(name, false) {
            self.linker.read.insert(base.low);
            return Ok(Address { window, base, offset });
        }
        let symbol = self.symbol(name)?;
        let agrees = window.space().is_none_or(|space| Some(space) == symbol.window.space());
        if !(agrees || window == Window::Param && symbol.window == Window::Local) {
            return Err(format!("`{name}` is in another state space"));
        }
        Ok(Address { offset: symbol.offset.wrapping_add(offset), ..symbol })
    }
}

/// The `count` elements of a vector operand. A lone element needs no braces.
fn elements<'a>(operand: &'a Operand<'a>, count: usize) -> Decoded<&'a [Operand<'a>]> {
    let elements = if let Operand::Vector(elements) = operand {
        elements
    } else {
        std::slice::from_ref(operand)
    };
    if elements.len() == count {
        Ok(elements)
    } else {
        Err(format!("expected a vector of {count}, found {}", elements.len()))
    }
}

fn wide_enough(reg: Reg, name: &str, ty: Type) -> Decoded<Reg> {
    if reg.bits >= ty.bits {
        Ok(reg)
    } else {
        Err(format!("`{name}` has {} bits, not {}", reg.bits, ty.bits))
    }
}

/// The clocks' high words, and the driver's registers other than those of `grid.sync()`.
fn is_always_zero(name: &str) -> bool {
    let number = name.strip_prefix("%envreg").and_then(|number| number.parse::<u32>().ok());
    matches!(number, Some(0 | 3..=31)) || ["%clock_hi", "%globaltimer_hi"].contains(&name)
}
