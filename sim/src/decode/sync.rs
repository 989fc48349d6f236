//! Barriers, fences, and the exchanges within a warp.

use super::{Decoded, Decoder};
use crate::code::{
    Barrier, BarrierReduction, Collective, Exchange, Op, Reduction, Reg, Shuffle, Strong, Vote,
};
use crate::types::Type;

impl Decoder<'_, '_> {
    pub(super) fn barrier(&mut self) -> Decoded {
        let aligned = self.modifiers.take("aligned") || self.statement.opcode == "bar";
        match self.modifiers.any_of(&["warp", "cluster", "cta"]) {
            Some("warp") => self.collective(),
            Some("cluster") => {
                self.operands::<0>()?;
                let relaxed =
                    self.modifiers.any_of(&["relaxed", "release", "acquire"]) == Some("relaxed");
                let arrives = self.modifiers.choice(&[("arrive", true), ("wait", false)])?;
                self.emit(if arrives {
                    Op::ClusterArrive { release: !relaxed }
                } else {
                    Op::ClusterWait
                })
            }
            _ => self.block_barrier(aligned),
        }
    }

    fn block_barrier(&mut self, aligned: bool) -> Decoded {
        let action = self.modifiers.one_of(&["sync", "arrive", "red"])?;
        let (mut operands, mut reduction) = (&self.statement.operands[..], None);
        if action == "red" {
            let kinds = [("popc", Reduction::Add), ("and", Reduction::And), ("or", Reduction::Or)];
            let (kind, ty) = (self.modifiers.choice(&kinds)?, self.modifiers.ty()?);
            let [result, between @ .., predicate] = operands else {
                return Err("too few operands".into());
            };
            let (result, predicate) =
                (self.destination(result, ty)?, self.value(predicate, Type::PRED)?);
            (operands, reduction) = (between, Some(BarrierReduction { kind, result, predicate }));
        }
        let (id, threads) = match operands {
            [id] if action != "arrive" => (self.value(id, Type::U32)?, None),
            [id, threads] => (self.value(id, Type::U32)?, Some(self.value(threads, Type::U32)?)),
            _ => return Err("expected a barrier and a count of threads".into()),
        };
        self.emit(Op::Barrier(Box::new(Barrier {
            id,
            threads,
            aligned,
            waits: action != "arrive",
            reduction,
        })))
    }

    pub(super) fn fence(&mut self) -> Decoded {
        if self.modifiers.take("proxy") {
            return self.proxy_fence();
        }
        self.operands::<0>()?;
        // These restricted fences are treated as full ones, which may hide a race but invents none.
        self.modifiers.find(|word| {
            (word == "mbarrier_init" || word.starts_with("sync_restrict::")).then_some(())
        });
        let order = self.modifiers.any_of(&["sc", "acq_rel", "acquire", "release"]);
        let scope = self.modifiers.scope().ok_or("expected a scope")?;
        self.linker.note_scope(scope, true);
        self.emit(Op::Fence(Strong {
            scope,
            acquire: order != Some("release"),
            release: order != Some("acquire"),
        }))
    }

    /// `__syncwarp()`, as part of another instruction.
    pub(super) fn sync_warp(&mut self) {
        let (members, operands) = (self.constant(u32::MAX.into()), [Reg::ZERO; 3]);
        let sync =
            Collective { kind: Exchange::Sync, members, operands, result: None, predicate: None };
        self.ops.push(Op::Collective(Box::new(sync)));
    }

    /// `bar.warp.sync`, `shfl`, `vote`, `match`, `redux` and `elect`.
    pub(super) fn collective(&mut self) -> Decoded {
        self.modifiers.one_of(&["sync"])?;
        let modifiers = &mut self.modifiers;
        let (kind, ty, arity) = match self.statement.opcode {
            "shfl" => {
                let modes = [
                    ("up", Shuffle::Up),
                    ("down", Shuffle::Down),
                    ("bfly", Shuffle::Butterfly),
                    ("idx", Shuffle::Index),
                ];
                (
                    Exchange::Shuffle(modifiers.choice(&modes)?),
                    modifiers.choice(&[("b32", Type::U32)])?,
                    3,
                )
            }
            "vote" => {
                let modes = [
                    ("all", Vote::All),
                    ("any", Vote::Any),
                    ("uni", Vote::Uniform),
                    ("ballot", Vote::Ballot),
                ];
                modifiers.one_of(&["pred", "b32"])?;
                (Exchange::Vote(modifiers.choice(&modes)?), Type::PRED, 1)
            }
            "match" => {
                let kind = modifiers
                    .choice(&[("any", Exchange::MatchAny), ("all", Exchange::MatchAll)])?;
                (kind, modifiers.integer_type()?, 1)
            }
            "redux" => {
                use Reduction::{Add, And, Max, Min, Or, Xor};
                let kinds = [
                    ("add", Add),
                    ("min", Min),
                    ("max", Max),
                    ("and", And),
                    ("or", Or),
                    ("xor", Xor),
                ];
                let ty = modifiers.choice(&[
                    ("u32", Type::U32),
                    ("b32", Type::U32),
                    ("s32", Type::S32),
                ])?;
                (Exchange::Reduce(modifiers.choice(&kinds)?, ty), ty, 1)
            }
            "elect" => (Exchange::Elect, Type::U32, 0),
            _ => (Exchange::Sync, Type::U32, 0),
        };
        let results = usize::from(kind != Exchange::Sync);
        let (result, written) = self.operands_counted(results + arity + 1)?.split_at(results);
        let mut operands = [Reg::ZERO; 3];
        for (operand, written) in operands.iter_mut().zip(&written[..arity]) {
            *operand = self.value(written, ty)?;
        }
        let members = self.value(&written[arity], Type::U32)?;
        let results =
            result.first().map(|result| self.destination_pair(result, Type::U32)).transpose()?;
        let (result, predicate) = (results.map(|pair| pair.0), results.and_then(|pair| pair.1));
        self.emit(Op::Collective(Box::new(Collective {
            kind,
            members,
            operands,
            result,
            predicate,
        })))
    }
}
