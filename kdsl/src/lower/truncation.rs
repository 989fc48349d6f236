//! Peepholes for a GPU kernel that truncates `f32` to `bf16` by masking its bits.

use super::Lower;
use crate::{
    DType,
    ir::{Binary, Op, ValueId},
    thread::{Expr, Intrinsic, Kind},
};

impl Lower<'_> {
    /// On a GPU, the `f32` tile `x` if this tile is `x` with its low 16 bits masked off.
    pub(super) fn upper_half_of(&self, id: ValueId) -> Option<ValueId> {
        let f = self.f;
        let Op::Bitcast(masked) = f.values[id].op else { return None };
        let Op::Binary(Binary::And, bits, mask) = f.values[masked].op else { return None };
        let Op::Bitcast(float) = f.values[bits].op else { return None };
        let fits = f.is_cuda()
            && f.values[mask].op == Op::Const(0xffff_0000)
            && [id, float].iter().all(|&id| f.values[id].dtype == DType::F32)
            && self.plan.inlined[masked]
            && self.plan.inlined[bits];
        fits.then_some(float)
    }

    /// If this is a vector of bf16 that is cast from a masked tile, and so needs no rounding: an
    /// `f32` tile with the same upper halves.
    pub(super) fn truncated(&self, id: ValueId) -> Option<ValueId> {
        let value = &self.f.values[id];
        let Op::Cast(halves) = value.op else { return None };
        let whole = self.upper_half_of(halves)?;
        let in_pairs = value.dtype == DType::BF16 && self.vector_len(&value.axes) > 1;
        in_pairs.then_some(if self.plan.inlined[halves] { whole } else { halves })
    }

    /// Defines a tile that `truncated` accepts, with one `prmt` for each pair of elements.
    pub(super) fn pack_upper_halves(&mut self, id: ValueId) {
        let (axes, from) =
            (&self.f.values[id].axes, self.truncated(id).expect("others join a nest"));
        self.each_register(axes, &mut |this| {
            this.each_lane(this.vector_len(axes), 2, |this| {
                let next = this.chosen_lane() + 1;
                let floats = [this.value(from), this.at_lane(next, |this| this.value(from))];
                let pair = Expr::call(Intrinsic::PairAt, [this.value(id).address()], DType::U32);
                this.emit(Kind::Assign(
                    pair,
                    None,
                    Expr::call(Intrinsic::UpperHalves, floats, DType::U32),
                ));
            });
        });
    }
}
