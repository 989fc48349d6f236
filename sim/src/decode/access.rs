//! Loads, stores, atomics and asynchronous copies.

use super::float::FloatMode;
use super::formula::on_each_half;
use super::{Decoded, Decoder};
use crate::Space;
use crate::code::{
    Address, AsyncCopy, Atomic, Flow, InitialValue, Op, Reg, STAGE_WORDS, ScalarFn, Scope, Strong,
    Transfer, Window, ZERO,
};
use crate::float::{Exact, Format};
use crate::ptx::ast::{Literal, Operand};
use crate::types::{Class, Type};

const MEMORY_ORDERS: [&str; 5] = ["volatile", "relaxed", "acquire", "release", "acq_rel"];

impl<'a> Decoder<'a, '_> {
    /// The semantics and scope of an access, if it is strong.
    fn strength(&mut self) -> Option<Strong> {
        let order = self.modifiers.any_of(&MEMORY_ORDERS);
        if order.is_none() {
            self.modifiers.take("weak");
            return None;
        }
        Some(self.strong(order))
    }

    /// The semantics and scope of a strong access. With no `order` it is relaxed.
    fn strong(&mut self, order: Option<&str>) -> Strong {
        let scope = self.modifiers.scope().unwrap_or(Scope::Device);
        let is = |word| order == Some(word) || order == Some("acq_rel");
        self.linker.note_scope(scope, is("release"));
        Strong { scope, acquire: is("acquire"), release: is("release") }
    }

    fn vector_length(&mut self) -> usize {
        self.modifiers.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    pub(super) fn memory_type(&mut self) -> Decoded<Type> {
        Some(self.modifiers.ty()?)
            .filter(|ty| ty.class != Class::Predicate)
            .ok_or_else(|| "a `.pred` can't be loaded or stored".into())
    }

    /// `ld`, `ldu` and `st`.
    pub(super) fn transfer(&mut self) -> Decoded {
        let (window, strong) = (self.modifiers.window(), self.strength());
        let (count, element) = (self.vector_length(), self.memory_type()?);
        let policy = self.modifiers.cache_hints();
        let signals = self.statement.opcode == "st" && self.modifiers.take("async");
        let written = self.operands_counted(2 + usize::from(policy || signals))?;
        let len = element.bytes() * count as u32;
        if len > 4 * STAGE_WORDS {
            return Err(format!("an access has at most {} bytes", 4 * STAGE_WORDS));
        }
        if self.statement.opcode == "st" {
            let (address, values) =
                (self.address(&written[0], window)?, self.values(&written[1], element, count)?);
            if matches!(address.window, Window::Const | Window::Param) {
                return Err("this memory is read-only".into());
            }
            self.emit(Op::Store(Box::new(Transfer { address, element, values, strong, len })))?;
            return if signals { self.signal_stored(&written[2], window, len) } else { Ok(()) };
        }
        let (address, values) =
            (self.address(&written[1], window)?, self.destinations(&written[0], element, count)?);
        let last_used = self.statement.used_bytes.and_then(u32::checked_ilog2);
        let len = last_used.map_or(len, |last| len.min(last + 1));
        let load = Transfer { address, element, values, strong, len };
        let end = address.offset.saturating_add(load.width().into());
        let fixed = address.window == Window::Param && address.base.low == ZERO;
        if fixed && end <= self.linker.kernel.entry.param_bytes() as u64 {
            self.load_params(&load);
            return Ok(());
        }
        self.emit(Op::Load(Box::new(load)))
    }

    /// A kernel's parameters are constants of the launch, so loading one is a move.
    fn load_params(&mut self, load: &Transfer) {
        let len = load.element.bytes();
        for (index, &to) in (0..).zip(&load.values) {
            let offset = load.address.offset as u32 + index * len;
            let low = self.linker.constant(InitialValue::Param { offset, len: len.min(4) });
            let high = if len == 8 {
                self.linker.constant(InitialValue::Param { offset: offset + 4, len: 4 })
            } else {
                ZERO
            };
            self.copy(to, Reg { low, high, bits: 64 }, load.element);
        }
    }

    /// `atom` and `red`. A vector is one atomic operation for each element.
    pub(super) fn atomic(&mut self) -> Decoded {
        let (window, order) = (self.modifiers.window(), self.modifiers.any_of(&MEMORY_ORDERS));
        let strong = self.strong(order);
        let operation = self
            .modifiers
            .one_of(&["add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"])?;
        let (count, ty) = (self.vector_length(), self.memory_type()?);
        self.modifiers.take("noftz");
        let (returns, arity) =
            (usize::from(self.statement.opcode == "atom"), 1 + usize::from(operation == "cas"));
        let signals = returns == 0 && self.modifiers.take("async");
        let extra = usize::from(self.modifiers.cache_hints() || signals);
        let (result, written) =
            self.operands_counted(returns + 1 + arity + extra)?.split_at(returns);
        let address = self.address(&written[0], window)?;
        let values = self.values(&written[1], ty, count)?;
        let replacement = if arity == 2 { self.value(&written[2], ty)? } else { Reg::ZERO };
        let results =
            result.first().map(|result| self.destinations(result, ty, count)).transpose()?;
        for index in 0..count {
            let offset = address.offset.wrapping_add(index as u64 * u64::from(ty.bytes()));
            self.ops.push(Op::Atomic(Box::new(Atomic {
                address: Address { offset, ..address },
                ty,
                result: results.as_ref().map(|results| results[index]),
                operands: [values[index], replacement],
                update: on_each_half(ty, update(operation, ty.element())?),
                overwrites: operation == "exch",
                strong,
            })));
        }
        if signals { self.signal_stored(&written[2], window, ty.bytes()) } else { Ok(()) }
    }

    /// The forms of `cp.async`.
    pub(super) fn async_copy(&mut self) -> Decoded {
        self.modifiers.one_of(&["async"])?;
        match self.modifiers.any_of(&["bulk", "mbarrier"]) {
            Some("bulk") => return self.bulk(),
            Some(_) => return self.arrive_after_copies(),
            None => {}
        }
        match (
            self.modifiers.any_of(&["commit_group", "wait_group", "wait_all"]),
            &self.statement.operands[..],
        ) {
            (Some("commit_group"), []) => self.emit(Op::AsyncCommit),
            (Some("wait_group"), &[Operand::Literal(Literal::Integer(groups @ 0..=0xffff))]) => {
                self.emit(Op::AsyncWait(groups as u32))
            }
            (Some("wait_all"), []) => {
                self.emit(Op::AsyncCommit).and_then(|()| self.emit(Op::AsyncWait(0)))
            }
            (
                None,
                [to, from, Operand::Literal(Literal::Integer(width @ (4 | 8 | 16))), rest @ ..],
            ) => {
                let width = *width as u32;
                let windows = [self.modifiers.window(), self.modifiers.window()];
                if windows.map(Window::space) != [Some(Space::Shared), Some(Space::Global)] {
                    return Err("expected .shared.global".into());
                }
                let source_bytes = match (self.modifiers.cache_hints(), rest) {
                    (false, []) | (true, [_]) => self.constant(width.into()),
                    (false, [size]) | (true, [size, _]) => self.source_bytes(size, width)?,
                    _ => return Err("wrong number of operands".into()),
                };
                let (to, from) = (self.address(to, windows[0])?, self.address(from, windows[1])?);
                self.emit(Op::AsyncCopy(Box::new(AsyncCopy { to, from, width, source_bytes })))
            }
            _ => {
                Err("wrong operands (a copy has 4, 8 or 16 bytes, and a wait has a constant)"
                    .into())
            }
        }
    }

    /// A copy's source size, which may be given as a predicate that says to read nothing.
    fn source_bytes(&mut self, operand: &Operand<'a>, width: u32) -> Decoded<Reg> {
        let value = self.value(operand, Type::U32)?;
        if !self.is_predicate(operand) {
            return Ok(value);
        }
        let size = self.temporary(32);
        self.compute(
            "",
            (size, Type::U32),
            &[(value, Type::PRED)],
            Flow::Whole,
            move |[ignore, ..]| u64::from(width) & !ignore,
        );
        Ok(size)
    }
}

/// An atomic's new value, from the old one, two operands, and whether the memory is global.
pub(super) fn update(operation: &str, ty: Type) -> Decoded<ScalarFn> {
    if let Some(format) = ty.format() {
        let combine: fn(f64, f64, FloatMode) -> Exact = match operation {
            "add" => |a, b, mode| Exact::sum(a, b, mode.rounding),
            "min" => |a, b, _| a.min(b).into(),
            "max" => |a, b, _| a.max(b).into(),
            _ => return Err("this operation takes no float type".into()),
        };
        return Ok(Box::new(move |[old, value, _, global]| {
            let mode = FloatMode {
                flush: format == Format::F32 && global != 0,
                ..FloatMode::plain(format)
            };
            mode.write(combine(mode.read(old), mode.read(value), mode))
        }));
    }
    Ok(match operation {
        "add" => Box::new(|[old, value, ..]| old.wrapping_add(value)),
        "min" => Box::new(move |[old, value, ..]| ty.integer(old).min(ty.integer(value)) as u64),
        "max" => Box::new(move |[old, value, ..]| ty.integer(old).max(ty.integer(value)) as u64),
        "inc" => Box::new(|[old, limit, ..]| if old >= limit { 0 } else { old + 1 }),
        "dec" => Box::new(|[old, limit, ..]| if old == 0 || old > limit { limit } else { old - 1 }),
        "and" => Box::new(|[old, value, ..]| old & value),
        "or" => Box::new(|[old, value, ..]| old | value),
        "xor" => Box::new(|[old, value, ..]| old ^ value),
        "exch" => Box::new(|[_, value, ..]| value),
        // `cas`
        _ => Box::new(
            |[old, expected, replacement, _]| if old == expected { replacement } else { old },
        ),
    })
}
