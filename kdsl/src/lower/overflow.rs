//! Keeps accesses in bounds when the `i32` arithmetic of an index overflows.
//!
//! An affine index that may overflow is added up in 64 bits, for both its bounds check and its
//! address. Any other overflow wraps in C, which is built with `-fwrapv`. CUDA has no such option,
//! and would drop a check on the grounds that `a * a` can't be negative. So there the result is
//! made opaque to the optimiser, by an empty `asm`.

use super::Lower;
use crate::{
    DType,
    ir::{Access, Affine, Arena, Binary, Function, Kind, Op, Range, Read, ValueId, walk},
    thread::Expr,
};

/// The tiles that may have overflowed, and that an index or a proof about one relies on.
pub fn opaque(f: &Function) -> Arena<ValueId, bool> {
    let (mut relied_on, mut opaque) = (f.values.table(false), f.values.table(false));
    let (mut kinds, mut reloads) = (Vec::new(), false);
    walk(&f.body, &mut |stmt| kinds.push(&stmt.kind));
    for kind in kinds.into_iter().rev().filter(|_| f.is_cuda()) {
        // The CUDA compiler can follow a value through memory too.
        let (mut indexes, mut proves) = (true, reloads && matches!(kind, Kind::Store(..)));
        if let Kind::Def(id) = *kind {
            let (value, any) = (&f.values[id], Range::of(DType::I32));
            let computed = relied_on[id] && !matches!(value.op, Op::Load(_) | Op::Scalar(_));
            // No compiler drops a mask that keeps a few low bits, so what precedes it doesn't matter.
            let is_byte = Range::of(DType::U8).contains(value.range);
            let low_bits = is_byte && matches!(value.op, Op::Binary(Binary::And, ..));
            let saturates = matches!(value.op, Op::Cast(a) if f.values[a].dtype == DType::I64);
            opaque[id] = computed && !saturates && value.dtype == DType::I32 && value.range == any;
            proves = computed && !value.dtype.is_float() && !opaque[id] && !low_bits;
            reloads |=
                relied_on[id] && f.accesses(kind).iter().any(|at| !f.is_read_only(at.0.buffer));
            indexes = !matches!(
                value.op,
                Op::Affine(_) | Op::Exchange(_) | Op::ScatterSums { .. } | Op::Gather { .. }
            );
        }
        for (value, read) in f.reads(kind) {
            relied_on[value] |= proves || (indexes && read == Read::Stored);
        }
    }
    opaque
}

impl Lower<'_> {
    /// Whether an index needs 64 bits. An axis's own never does: pieces and dimensions are limited.
    pub(super) fn overflows(&self, affine: &Affine, of_axis: bool) -> bool {
        !of_axis && !self.f.fits(&self.f.localize(affine))
    }

    pub(super) fn indices(&mut self, access: &Access) -> Vec<Expr> {
        let exact = |(at, index)| self.sum(index, self.overflows(index, access.is_trusted(at)));
        access.index.iter().enumerate().map(exact).collect()
    }
}
