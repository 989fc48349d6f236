//! Products of bytes.
//!
//! A CPU multiplies bytes and adds adjacent products in 16 bits (`vpmaddubsw`), then widens those
//! by a second multiplication (`vpmaddwd`). Where bit masks prove the bytes small, a sum of `dot4`s
//! stays in 16 bits and widens once, which halves the multiplications.

use super::Lower;
use crate::{
    DType,
    ir::{Binary, Function, Op, ValueId},
    thread::{Expr, Intrinsic, Type},
};

/// A sum of `dot4`s of unsigned bytes with one scale.
struct Sum {
    pairs: Expr,
    scale: Option<ValueId>,
}

/// Bits that cover every byte of an unsigned operand of `dot4`, looking back `depth` operations.
fn byte_mask(f: &Function, id: ValueId, depth: usize) -> u8 {
    let of = |side| depth.checked_sub(1).map_or(u8::MAX, |depth| byte_mask(f, side, depth));
    match f.values[id].op {
        Op::Const(bits) => bits.to_le_bytes().into_iter().fold(0, |all, byte| all | byte),
        Op::Binary(Binary::And, a, b) => of(a) & of(b),
        Op::Binary(Binary::Or | Binary::Xor, a, b) => of(a) | of(b),
        _ => u8::MAX,
    }
}

impl Lower<'_> {
    pub(super) fn dot4(&mut self, words: [ValueId; 2], scale: Option<ValueId>, ty: Type) -> Expr {
        let bytes = self.f.values[words[0]].dtype;
        let mut args = words.map(|word| self.value(word).splat_if(ty.vector)).to_vec();
        if !ty.vector {
            let scale = scale.map_or(1.into(), |scale| self.value(scale));
            return Expr::call(Intrinsic::Dot4(bytes), args, ty) * scale;
        }
        args.push(self.scale_pairs(scale));
        Expr::call(Intrinsic::VectorDot4(bytes), args, ty)
    }

    /// Whether this vector is a sum of `dot4`s that can stay in 16 bits.
    pub(super) fn is_short_sum(&self, id: ValueId) -> bool {
        self.short_bound(id).is_some_and(|(bound, _)| bound <= i16::MAX as usize)
    }

    pub(super) fn short_sum(&mut self, id: ValueId) -> Expr {
        let Sum { pairs, scale } = self.pair_sums(id);
        Expr::call(Intrinsic::WidenPairs, [pairs, self.scale_pairs(scale)], Type::WORDS)
    }

    /// The largest that the sum's pairs can be, and the scale of its terms.
    fn short_bound(&self, id: ValueId) -> Option<(usize, Option<ValueId>)> {
        match self.f.values[id].op {
            Op::Dot4(a, _, scale) if self.f.values[a].dtype == DType::U32 => {
                Some((2 * 127 * usize::from(byte_mask(self.f, a, 6) & 127), scale))
            }
            Op::Binary(Binary::Add, a, b) if self.plan.inlined[a] && self.plan.inlined[b] => {
                let ((a, scale), (b, other)) = (self.short_bound(a)?, self.short_bound(b)?);
                (scale == other).then_some((a + b, scale))
            }
            _ => None,
        }
    }

    fn pair_sums(&mut self, id: ValueId) -> Sum {
        match self.f.values[id].op {
            Op::Dot4(a, b, scale) => {
                let words = [a, b].map(|word| self.value(word).splat_if(true));
                Sum { pairs: Expr::call(Intrinsic::PairProducts, words, Type::WORDS), scale }
            }
            Op::Binary(_, a, b) => {
                let (a, b) = (self.pair_sums(a), self.pair_sums(b));
                Sum { pairs: a.pairs + b.pairs, ..a }
            }
            _ => unreachable!("`short_bound` saw only sums and products"),
        }
    }

    fn scale_pairs(&mut self, scale: Option<ValueId>) -> Expr {
        let scale = scale.map_or(1.into(), |scale| self.value(scale));
        Expr::call(Intrinsic::ScalePairs { vector: scale.ty.vector }, [scale], Type::WORDS)
    }
}
