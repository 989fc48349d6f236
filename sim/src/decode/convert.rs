//! Conversions of numbers and of addresses.

use super::float::FloatMode;
use super::{Decoded, Decoder};
use crate::Space;
use crate::address::{self, LOCAL_WINDOW, PARAM_WINDOW, SHARED_WINDOW};
use crate::code::{Flow, Window};
use crate::float::{Exact, Format};
use crate::types::{Class, Type, truth};

impl Decoder<'_, '_> {
    pub(super) fn convert(&mut self) -> Decoded {
        if self.modifiers.take("pack") {
            return self.pack();
        }
        let (to, from) = (self.modifiers.ty()?, self.modifiers.ty()?);
        match (to.format(), from.format()) {
            (None, None) if self.modifiers.take("sat") => {
                self.formula(to, &[from], Flow::Whole, move |[a, ..]| to.saturate(from.integer(a)))
            }
            (None, None) => self.formula(to, &[from], Flow::Bits { data: 1 }, |[a, ..]| a),
            (Some(format), None) => {
                let mode = self.mode(format);
                self.formula(to, &[from], Flow::Whole, move |[a, ..]| {
                    mode.write(Exact::integer(from.integer(a)))
                })
            }
            (None, Some(format)) => {
                let rounding =
                    self.modifiers.rounding("i").ok_or("expected .rni, .rzi, .rmi or .rpi")?;
                let mode = self.mode(format);
                // A NaN becomes 0, except that hardware sets the top bit when either type has 64.
                let nan = if to.bits == 64 || from.bits == 64 { 1 << (to.bits - 1) } else { 0 };
                self.formula(to, &[from], Flow::Whole, move |[a, ..]| match mode.read(a) {
                    value if value.is_nan() => nan,
                    value => to.saturate(rounding.to_integer(value) as i128),
                })
            }
            (Some(output), Some(input)) => self.convert_float((to, output), (from, input)),
        }
    }

    fn convert_float(
        &mut self,
        (to, output): (Type, Format),
        (from, input): (Type, Format),
    ) -> Decoded {
        let whole = self.modifiers.rounding("i");
        let mode = self.mode(output);
        // In a conversion, `.ftz` concerns only f32.
        let reader =
            FloatMode { flush: mode.flush && input == Format::F32, ..FloatMode::plain(input) };
        let writer = FloatMode { flush: mode.flush && output == Format::F32, ..mode };
        let one = move |bits: u64| {
            let value = reader.read(bits & from.element().mask());
            writer.write(whole.map_or(value, |rounding| rounding.to_integer(value)).into())
        };
        let (to_half, from_half) = (to.element().bits, from.element().bits);
        match (to.paired, from.paired) {
            (false, false) => self.formula(to, &[from], Flow::Whole, move |[a, ..]| one(a)),
            (true, false) => {
                self.formula(to, &[from, from], Flow::Pack(to_half), move |[a, b, ..]| {
                    one(a) << to_half | one(b)
                })
            }
            (true, true) => self.formula(to, &[from], Flow::Packed(2), move |[a, ..]| {
                one(a >> from_half) << to_half | one(a)
            }),
            (false, true) => Err("a pair converts only to a pair".into()),
        }
    }

    /// `cvt.pack.sat`: saturates two integers and shifts them into a third.
    fn pack(&mut self) -> Decoded {
        let part = self.modifiers.find(|word| {
            let (class, bits) = match word.split_at_checked(1)? {
                ("u", bits) => (Class::Unsigned, bits),
                ("s", bits) => (Class::Signed, bits),
                _ => return None,
            };
            let bits = bits.parse().ok().filter(|bits| [2, 4, 8, 16].contains(bits))?;
            Some(Type { class, bits, paired: false })
        });
        let part = part.ok_or("expected a type of 2 to 16 bits")?;
        self.modifiers.one_of(&["sat"])?;
        self.modifiers.one_of(&["s32"])?;
        let arity = 2 + usize::from(self.modifiers.take("b32"));
        self.formula(
            Type::U32,
            &[Type::S32; 3][..arity],
            Flow::Pack(part.bits),
            move |[a, b, c, _]| {
                [a, b].iter().fold(c, |packed, &next| {
                    packed << part.bits | part.saturate((next as i64).into()) & part.mask()
                })
            },
        )
    }

    /// `cvta`, `isspacep`, `mapa` and `getctarank`.
    pub(super) fn convert_address(&mut self) -> Decoded {
        let window = self.modifiers.window();
        let high = match window.space() {
            Some(Space::Shared) => SHARED_WINDOW,
            Some(Space::Local) => LOCAL_WINDOW,
            Some(Space::Param) => PARAM_WINDOW,
            Some(Space::Global) | None => 0,
        };
        if self.statement.opcode == "cvta" {
            let base = address::join(0, high);
            let offset = if self.modifiers.take("to") { base.wrapping_neg() } else { base };
            self.modifiers.one_of(&["u64"])?;
            let [to, from] = self.operands()?;
            let (from, to) = (self.value(from, Type::U64)?, self.destination(to, Type::U64)?);
            self.add_offset(to, from, offset);
            return Ok(());
        }
        let ty = if self.statement.opcode == "isspacep" {
            Type::U64
        } else {
            self.modifiers.integer_type()?
        };
        if self.statement.opcode == "mapa" {
            return self.formula(ty, &[ty, Type::U32], Flow::Whole, |[a, rank, ..]| {
                address::join(address::in_block(a as u32, rank as u32), (a >> 32) as u32)
            });
        }
        let [to, from] = self.operands()?;
        let operands =
            [(self.value(from, ty)?, ty), (self.special("%cluster_ctarank", None)?, Type::U32)];
        let (to, rank) = (self.destination(to, Type::U32)?, |a: u64, own: u64| {
            address::rank_of(a as u32, own as u32)
        });
        let wants_rank = self.statement.opcode == "getctarank";
        self.compute(
            "",
            (to, Type::U32),
            &operands,
            Flow::Whole,
            move |[a, own, ..]| match window {
                _ if wants_rank => rank(a, own).into(),
                Window::Shared => truth(a >> 32 == high.into() && u64::from(rank(a, own)) == own),
                _ if high == 0 => truth(address::split_global(a).is_some()),
                _ => truth(a >> 32 == high.into()),
            },
        );
        Ok(())
    }
}
