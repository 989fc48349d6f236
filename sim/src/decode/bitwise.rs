//! Logic, shifts, bit fields, permutes and moves.

use super::{Decoded, Decoder};
use crate::code::Flow;
use crate::ptx::ast::Operand;
use crate::types::{Type, low_bits, truth};
use crate::vector::permute;

const U32: Type = Type::U32;
const ONE: Flow = Flow::Bits { data: 1 };
const TWO: Flow = Flow::Bits { data: 2 };

/// How a count of bits beyond 31 is read: `.clamp` or `.wrap`.
#[derive(Clone, Copy)]
struct Count {
    mask: u64,
}

impl Count {
    fn of(self, operand: u64) -> u32 {
        (operand & self.mask).min(32) as u32
    }
}

impl Decoder<'_, '_> {
    pub(super) fn logic(&mut self) -> Decoded {
        let ty = self.modifiers.ty()?;
        match self.statement.opcode {
            "and" => self.formula(ty, &[ty, ty], TWO, |[a, b, ..]| a & b),
            "or" => self.formula(ty, &[ty, ty], TWO, |[a, b, ..]| a | b),
            "xor" => self.formula(ty, &[ty, ty], TWO, |[a, b, ..]| a ^ b),
            "not" => self.formula(ty, &[ty], ONE, |[a, ..]| !a),
            "cnot" => self.formula(ty, &[ty], Flow::Whole, |[a, ..]| u64::from(a == 0)),
            // `lop3`
            _ => {
                self.formula(ty, &[ty, ty, ty, U32], Flow::Bits { data: 3 }, |[a, b, c, table]| {
                    let term = |row: u64| {
                        (a ^ truth(row & 4 == 0))
                            & (b ^ truth(row & 2 == 0))
                            & (c ^ truth(row & 1 == 0))
                    };
                    (0..8).filter(|row| table >> row & 1 != 0).fold(0, |bits, row| bits | term(row))
                })
            }
        }
    }

    pub(super) fn shift(&mut self) -> Decoded {
        let ty = self.modifiers.integer_type()?;
        match self.statement.opcode {
            "shl" => self.formula(ty, &[ty, U32], ONE, |[a, n, ..]| a.unbounded_shl(n as u32)),
            "shr" if ty.is_signed() => {
                self.formula(ty, &[ty, U32], ONE, |[a, n, ..]| (a as i64 >> n.min(63)) as u64)
            }
            "shr" => self.formula(ty, &[ty, U32], ONE, |[a, n, ..]| a.unbounded_shr(n as u32)),
            // `shf`
            _ => {
                let left = self.modifiers.choice(&[("l", true), ("r", false)])?;
                let count = self.count()?;
                self.formula(U32, &[U32; 3], TWO, move |[low, high, n, _]| {
                    let both = high << 32 | low;
                    if left { both << count.of(n) >> 32 } else { both >> count.of(n) }
                })?;
                self.reads_only(&[2], count.mask);
                Ok(())
            }
        }
    }

    fn count(&mut self) -> Decoded<Count> {
        self.modifiers.choice(&[("clamp", Count { mask: !0 }), ("wrap", Count { mask: 31 })])
    }

    pub(super) fn bit_field(&mut self) -> Decoded {
        let ty = self.modifiers.integer_type()?;
        match self.statement.opcode {
            "popc" => self.formula(U32, &[ty], Flow::Whole, |[a, ..]| a.count_ones().into()),
            "clz" => self.formula(U32, &[ty], Flow::Whole, move |[a, ..]| {
                ((a & ty.mask()).leading_zeros() - (64 - ty.bits)).into()
            }),
            "brev" => {
                self.formula(ty, &[ty], ONE, move |[a, ..]| a.reverse_bits() >> (64 - ty.bits))
            }
            "bfind" => {
                let as_shift = self.modifiers.take("shiftamt");
                self.formula(U32, &[ty], Flow::Whole, move |[a, ..]| {
                    let highest = (a ^ truth(ty.integer(a) < 0)).checked_ilog2();
                    highest.map_or(!0, |at| if as_shift { ty.bits - 1 - at } else { at }).into()
                })
            }
            "fns" => {
                self.formula(U32, &[U32, U32, Type::S32], Flow::Whole, |[mask, base, n, _]| {
                    nth_set_bit(mask, base, n as i64).unwrap_or(!0)
                })
            }
            "bfe" => {
                self.formula(ty, &[ty, U32, U32], ONE, move |[a, at, len, _]| match len as u8 {
                    0 => 0,
                    len => {
                        let shifted = (ty.integer(a) >> (at as u8).min(64)) as u64;
                        Type { bits: u32::from(len).min(64), ..ty }.extend(shifted)
                    }
                })?;
                self.reads_only(&[1, 2], 0xff);
                Ok(())
            }
            "bfi" => {
                self.formula(ty, &[ty, ty, U32, U32], TWO, |[field, into, at, len]| {
                    let mask = low_bits((len as u8).into()).unbounded_shl((at as u8).into());
                    into & !mask | field.unbounded_shl((at as u8).into()) & mask
                })?;
                self.reads_only(&[2, 3], 0xff);
                Ok(())
            }
            "szext" => {
                let count = self.count()?;
                self.formula(ty, &[ty, U32], ONE, move |[a, n, ..]| match count.of(n) {
                    0 => 0,
                    bits => Type { bits, ..ty }.extend(a),
                })?;
                self.reads_only(&[1], count.mask);
                Ok(())
            }
            // `bmsk`
            _ => {
                let count = self.count()?;
                self.formula(U32, &[U32; 2], Flow::Whole, move |[at, len, ..]| {
                    low_bits(count.of(len)) << count.of(at)
                })?;
                self.reads_only(&[0, 1], count.mask);
                Ok(())
            }
        }
    }

    pub(super) fn permute(&mut self) -> Decoded {
        // Each named mode is four selectors, of which the operand's low two bits choose one.
        let selectors = self.modifiers.find(|mode| match mode {
            "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
            "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
            "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
            "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
            "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
            "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
            _ => None,
        });
        self.modifiers.one_of(&["b32"])?;
        self.formula(U32, &[U32; 3], TWO, move |[a, b, c, _]| {
            permute(a as u32, b as u32, selectors.map_or(c as u32, |modes| modes[c as usize % 4]))
                .into()
        })?;
        self.reads_only(&[2], if selectors.is_some() { 3 } else { 0xffff });
        Ok(())
    }

    pub(super) fn mov(&mut self) -> Decoded {
        let ty = self.modifiers.ty()?;
        let part = |count: usize| match ty.bits / count as u32 {
            bits @ (8 | 16 | 32) if count != 3 && count <= 4 => Ok(Type::unsigned(bits)),
            _ => Err(format!("{} bits don't divide into {count} parts", ty.bits)),
        };
        match self.operands()? {
            [whole, vector @ Operand::Vector(parts)] if parts.len() > 1 => {
                let (count, part) = (parts.len(), part(parts.len())?);
                let operands: Vec<_> =
                    self.values(vector, part, count)?.into_iter().map(|reg| (reg, part)).collect();
                let name = if count == 2 { format!("join.b{}", ty.bits) } else { String::new() };
                let result = (self.destination(whole, ty)?, ty);
                self.compute(&name, result, &operands, Flow::Bits { data: count }, move |parts| {
                    parts[..count].iter().rev().fold(0, |whole, next| whole << part.bits | next)
                });
            }
            [vector @ Operand::Vector(parts), whole] if parts.len() > 1 => {
                let (count, part) = (parts.len(), part(parts.len())?);
                let whole = [(self.value(whole, ty)?, ty)];
                for (index, result) in (0..).zip(self.destinations(vector, part, count)?) {
                    let name = match (index, count) {
                        (0, _) => format!("mov.b{}", part.bits),
                        (1, 2) => format!("upper.b{}", ty.bits),
                        _ => String::new(),
                    };
                    self.compute(&name, (result, part), &whole, ONE, move |[a, ..]| {
                        a >> (index * part.bits)
                    });
                }
            }
            _ => self.formula(ty, &[ty], ONE, |[a, ..]| a)?,
        }
        Ok(())
    }
}

/// `fns`: the `n`th set bit from `base`, upwards for a positive `n` and downwards for a negative.
fn nth_set_bit(mask: u64, base: u64, n: i64) -> Option<u64> {
    let set = |at: &u64| *at < 32 && mask >> at & 1 != 0;
    match n {
        0 => Some(base).filter(set),
        1.. => (base..32).filter(set).nth(n as usize - 1),
        _ => (0..=base.min(31)).rev().filter(set).nth(n.unsigned_abs() as usize - 1),
    }
}
