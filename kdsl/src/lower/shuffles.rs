//! The steps of a reduction across the lanes of a warp.

use super::{Lower, plan::shape};
use crate::{
    ir::{AxisId, Binary, Digit, Function, ValueId, VarId},
    thread::{Expr, Intrinsic, Kind},
};

/// The axis that `a` has and `b` lacks.
fn own_axis(f: &Function, a: ValueId, b: ValueId) -> AxisId {
    let own = f.values[a].axes.iter().find(|axis| !f.values[b].axes.contains(axis));
    *own.expect("one axis is laid out anew")
}

impl Lower<'_> {
    pub(super) fn shuffle(&mut self, var: VarId, op: Binary, digit: Digit) {
        let (place, reduce) = (self.var(var), Intrinsic::WarpReduce(op, digit));
        self.emit(Kind::Assign(place.clone(), None, Expr::call(reduce, [place.clone()], place.ty)));
    }

    /// The current element of `id`, which scatters the sums of `value`.
    pub(super) fn scatter_sums(
        &mut self,
        id: ValueId,
        value: ValueId,
        along: AxisId,
        lanes: Digit,
    ) -> Expr {
        let (f, first) = (self.f, self.register(own_axis(self.f, id, value)) * lanes.size);
        let inner = shape(f, &f.values[value].axes).into_iter().skip_while(|&axis| axis != along);
        let pitch = f.axes[along].vector
            * inner.skip(1).map(|axis| f.axes[axis].per_thread()).product::<usize>();
        let (registers, terms) =
            (f.axes[along].registers(), self.at_register(value, along, first.clone()));
        let (ty, mut args) = (terms.ty, vec![terms.address()]);
        args.extend((!registers.is_multiple_of(lanes.size)).then(|| Expr::from(registers) - first));
        Expr::call(Intrinsic::ScatterSums { lanes, pitch }, args, ty)
    }

    /// The current element of `id`, which gathers `value`.
    pub(super) fn gather_lanes(
        &mut self,
        id: ValueId,
        value: ValueId,
        along: AxisId,
        lanes: Digit,
    ) -> Expr {
        let register = self.register(own_axis(self.f, id, value));
        let held = self.at_register(value, along, register.clone() / lanes.size);
        let wraps = self.f.axes[along].registers() > 1;
        let (ty, lane) = (held.ty, if wraps { register % lanes.size } else { register });
        Expr::call(Intrinsic::FromLane(lanes), [held, lane], ty)
    }

    pub(super) fn at_register(&mut self, value: ValueId, axis: AxisId, register: Expr) -> Expr {
        self.registers.push((axis, register));
        let element = self.value(value);
        self.registers.pop();
        element
    }
}
