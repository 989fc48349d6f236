//! `mbarrier`, and the stores that signal one.

use super::{Decoded, Decoder};
use crate::Space;
use crate::code::{Address, Arrive, Flow, Mbarrier, MbarrierAction, Op, Reg, Scope, Window};
use crate::ptx::ast::Operand;
use crate::types::Type;

impl<'a> Decoder<'a, '_> {
    pub(super) fn mbarrier(&mut self) -> Decoded {
        self.modifiers.one_of(&["b64"])?;
        if self.modifiers.take("pending_count") {
            return self.formula(Type::U32, &[Type::U64], Flow::Whole, |[state, ..]| state >> 32);
        }
        let relaxed = self.modifiers.any_of(&["relaxed", "release", "acquire"]) == Some("relaxed");
        // The scope is ignored: libraries signal other blocks at the default `.cta`, and on GPUs
        // that works.
        self.modifiers.scope();
        let name = self.modifiers.one_of(&[
            "init",
            "inval",
            "arrive",
            "arrive_drop",
            "expect_tx",
            "complete_tx",
            "test_wait",
            "try_wait",
        ])?;
        let (address, action) = match (name, &self.statement.operands[..]) {
            ("init", [at, count]) => {
                (at, MbarrierAction::Init { count: self.value(count, Type::U32)? })
            }
            ("inval", [at]) => (at, MbarrierAction::Invalidate),
            ("expect_tx", [at, bytes]) => {
                (at, MbarrierAction::ExpectBytes(self.value(bytes, Type::U32)?))
            }
            ("complete_tx", [at, bytes]) => {
                (at, MbarrierAction::CompleteBytes(self.value(bytes, Type::U32)?))
            }
            ("arrive" | "arrive_drop", [state, at, number @ ..]) if number.len() <= 1 => {
                (at, MbarrierAction::Arrive(self.arrive(name, state, number.first())?))
            }
            ("test_wait", [result, at, phase])
            | ("try_wait", [result, at, phase] | [result, at, phase, _]) => {
                let ty = if self.modifiers.take("parity") { Type::U32 } else { Type::U64 };
                let (phase, result) =
                    (self.value(phase, ty)?, self.destination(result, Type::PRED)?);
                (at, MbarrierAction::Test { phase, result })
            }
            _ => return Err("wrong operands".into()),
        };
        let window = self.modifiers.window();
        self.emit_mbarrier(address, window, action, relaxed)
    }

    fn arrive(
        &mut self,
        name: &str,
        state: &Operand<'a>,
        number: Option<&Operand<'a>>,
    ) -> Decoded<Arrive> {
        let (number, one) =
            (number.map(|n| self.value(n, Type::U32)).transpose()?, self.constant(1));
        let (count, bytes) = if self.modifiers.take("expect_tx") {
            (one, number.ok_or("expected a count of bytes")?)
        } else {
            (number.unwrap_or(one), Reg::ZERO)
        };
        Ok(Arrive {
            count,
            bytes,
            drops: name == "arrive_drop",
            may_complete: !self.modifiers.take("noComplete"),
            state: self.destination(state, Type::U64)?,
        })
    }

    /// `cp.async.mbarrier.arrive`
    pub(super) fn arrive_after_copies(&mut self) -> Decoded {
        self.modifiers.one_of(&["arrive"])?;
        self.modifiers.one_of(&["b64"])?;
        let action = MbarrierAction::ArriveAfterCopies { counts: self.modifiers.take("noinc") };
        let ([address], window) = (self.operands()?, self.modifiers.window());
        self.emit_mbarrier(address, window, action, false)
    }

    /// Ends `st.async` or `red.async`, which have stored `bytes` in another block.
    pub(super) fn signal_stored(
        &mut self,
        at: &Operand<'a>,
        window: Window,
        bytes: u32,
    ) -> Decoded {
        self.modifiers.one_of(&["mbarrier::complete_tx::bytes"])?;
        let action = MbarrierAction::CompleteBytes(self.constant(bytes.into()));
        self.emit_mbarrier(at, window, action, false)
    }

    pub(super) fn mbarrier_address(
        &mut self,
        at: &Operand<'a>,
        window: Window,
    ) -> Decoded<Address> {
        if window.space().is_some_and(|space| space != Space::Shared) {
            return Err("an mbarrier lies in shared memory".into());
        }
        self.linker.kernel.is_asynchronous = true;
        self.linker.note_scope(Scope::Block, false);
        self.address(at, window)
    }

    fn emit_mbarrier(
        &mut self,
        address: &Operand<'a>,
        window: Window,
        action: MbarrierAction,
        relaxed: bool,
    ) -> Decoded {
        let address = self.mbarrier_address(address, window)?;
        self.emit(Op::Mbarrier(Box::new(Mbarrier { address, action, relaxed })))
    }
}
