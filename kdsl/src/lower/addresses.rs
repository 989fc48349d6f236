//! Addresses, written so that the C compiler can hoist their loop-invariant part.
//!
//! Left as one sum, each access of a main loop costs a few instructions on every iteration. So an
//! address is split in three: a part that is fixed for the thread and computed once, a part that is
//! computed once per iteration, and a constant for each register, which becomes an immediate
//! offset.

use super::Lower;
use crate::{
    DType, Slot,
    ir::{Access, Affine, Atom, Binary, BufferId, Home, Shared, Stride},
    thread::{Expr, Intrinsic, Node},
};

/// An expression and its coefficient.
type Term = (Expr, i64);

impl Lower<'_> {
    pub(super) fn pointer(&mut self, access: &Access) -> Expr {
        let indices = self.indices(access);
        self.pointer_to(access, indices)
    }

    pub(super) fn pointer_to(&mut self, access: &Access, indices: Vec<Expr>) -> Expr {
        let (elements, base) =
            (self.elements_before(access, indices), self.slot_start(access.buffer));
        let pointer = match self.f.buffers[access.buffer].shared().and_then(|shared| shared.swizzle)
        {
            Some(swizzle) => self.swizzled(base, &elements, swizzle),
            None => base.offset(elements),
        };
        match &access.peer {
            Some(peer) => {
                let ty = pointer.ty;
                Expr::call(Intrinsic::InBlock, [self.affine(peer), pointer], ty)
            }
            None => pointer,
        }
    }

    /// The start of a buffer, or of the current slot of one that lies in a ring.
    pub(super) fn slot_start(&mut self, id: BufferId) -> Expr {
        let slot = self.f.ring_of(id).map_or(0.into(), |ring| self.slot(ring));
        self.base(id).offset(slot * self.f.buffers[id].elements())
    }

    /// The offset of a column in a buffer of panels, each of `rows` by `panel` elements. Terms that
    /// share no bit are mapped one by one, so that `swizzled` can still separate them.
    fn across_panels(&self, column: Expr, panel: usize, rows: usize) -> Expr {
        let place = |column: Expr| column.clone() / panel * (rows * panel) + column % panel;
        let (mut all, mut taken, mut sum) = (Vec::new(), 0, Expr::int(0));
        terms(&column, 1, &mut all);
        for term in all {
            let Some(bits) = self.bits_of(&term).filter(|bits| taken & bits == 0) else {
                return place(column);
            };
            let term = term.0 * Expr::int(term.1);
            (taken, sum) =
                (taken | bits, sum + if bits < panel as u64 { term } else { place(term) });
        }
        sum
    }

    fn elements_before(&mut self, access: &Access, indices: Vec<Expr>) -> Expr {
        let buffer = &self.f.buffers[access.buffer];
        let mut sum = Expr::int(0);
        for (axis, (index, stride)) in indices.into_iter().zip(&buffer.strides).enumerate() {
            let widens =
                (buffer.wide || self.backend.index_type == DType::I64) && index.as_int().is_none();
            let term = match (*stride, &buffer.home) {
                (_, &Home::Shared(Shared { panel: Some(panel), .. }))
                    if axis + 1 == buffer.dims.len()
                        && let Some([rows, columns]) = buffer.matrix()
                        && columns > panel =>
                {
                    self.across_panels(index, panel, rows)
                }
                (Stride::Static(stride @ 2..), _) if widens => index.cast(DType::I64) * stride,
                (Stride::Static(stride), _) => index * stride,
                (Stride::Dynamic { scale, .. }, &Home::Param(param)) => {
                    let stride = self.param(Slot::Stride { param, axis }, DType::I64);
                    index * (stride * scale.0 / scale.1)
                }
                (Stride::Dynamic { .. }, _) => unreachable!("shared memory is static"),
            };
            sum = sum + term;
        }
        sum
    }

    /// The same address as [`pointer`](Self::pointer): that of the thread's first element in the
    /// first iteration, then what the iteration adds, then what the register adds.
    pub(super) fn pointer_in_parts(&mut self, access: &Access) -> Expr {
        let (f, whole) = (self.f, self.indices(access));
        let [mut first, mut by_trip, mut by_register] = [(); 3].map(|()| Vec::new());
        for (at, (index, whole)) in access.index.iter().zip(whole).enumerate() {
            // The parts of an axis's own index lie within the tensor, and so can't overflow.
            let axis = index.atoms().find_map(|atom| match atom {
                Atom::Index(axis) if access.is_trusted(at) => Some(axis),
                _ => None,
            });
            let Some(axis) = axis else {
                first.push(0.into());
                by_trip.push(whole);
                by_register.push(0.into());
                continue;
            };
            let index = f.localize(index);
            let fixed =
                index.substitute(|atom| matches!(atom, Atom::Step(_)).then(Affine::default));
            by_register.push(self.register_start(axis) + self.lane_along(axis));
            by_trip.push(self.affine(&(index - fixed.clone())));
            self.registers.push((axis, 0.into()));
            first.push(self.at_lane(0.into(), |this| this.affine(&fixed)));
            self.registers.pop();
        }
        let first = self.pointer_to(access, first);
        [by_trip, by_register]
            .into_iter()
            .fold(first, |pointer, part| pointer.offset(self.elements_before(access, part)))
    }

    /// The swizzled address of an element. A swizzle reads and changes only the low bits of an
    /// offset, so terms with no low bits are added outside it. If no two of the other terms share a
    /// bit, their sum is an XOR, over which the swizzle distributes. The terms that are the same
    /// for all threads are then swizzled separately, at compile time.
    fn swizzled(&self, base: Expr, elements: &Expr, (shift, mask): (u32, usize)) -> Expr {
        let (period, mut all) = (((mask << shift) + 1).next_power_of_two() as i64, Vec::new());
        terms(elements, 1, &mut all);
        let is_low = |term: &Term| term.1 % period != 0;
        let low_bits = all.iter().filter(|term| is_low(term)).try_fold(0, |taken, term| {
            self.bits_of(term).filter(|own| taken & own == 0).map(|own| taken | own)
        });
        let sum = |keep: &dyn Fn(&Term) -> bool| {
            let kept = all.iter().filter(|term| keep(term));
            kept.fold(Expr::int(0), |sum, (term, by)| sum + term.clone() * Expr::int(*by))
        };
        let by_thread =
            |term: &Term| self.varies_by_thread(&term.0) || (is_low(term) && low_bits.is_none());
        let mut args =
            vec![base.offset(sum(&|term| !by_thread(term) && !is_low(term))), sum(&by_thread)];
        args.extend(
            Some(sum(&|term| !by_thread(term) && is_low(term)))
                .filter(|sum| sum.as_int() != Some(0)),
        );
        let ty = args[0].ty;
        Expr::call(Intrinsic::Swizzled { shift, mask }, args, ty)
    }

    fn varies_by_thread(&self, expr: &Expr) -> bool {
        self.digit_named(expr).is_some()
            || expr.node.children().into_iter().any(|child| self.varies_by_thread(child))
    }

    fn bits_of(&self, (term, by): &Term) -> Option<u64> {
        let (by, own) = (u64::try_from(*by).ok()?, self.possible_bits(term)?);
        (own <= 1 || by.is_power_of_two()).then(|| own * by)
    }

    /// The bits that may be set in a value that is sure not to be negative.
    fn possible_bits(&self, expr: &Expr) -> Option<u64> {
        let below = |end: u64| end.next_power_of_two() - 1;
        match &*expr.node {
            Node::Int(n) => u64::try_from(*n).ok(),
            Node::Binary(Binary::Rem, a, b) => {
                self.possible_bits(a).and(Some(below(b.as_int()?.unsigned_abs())))
            }
            Node::Binary(Binary::Div, a, b) => {
                Some(below(self.possible_bits(a)? / b.as_int()?.unsigned_abs() + 1))
            }
            _ if let Some(digit) = self.digit_named(expr) => Some(below(digit.size as u64)),
            _ => {
                let counter = self.counters.iter().rfind(|counter| counter.name == *expr)?;
                Some(below(counter.end) & !((1 << counter.step.trailing_zeros()) - 1))
            }
        }
    }
}

/// Appends the terms of `expr` times `factor`.
fn terms(expr: &Expr, factor: i64, all: &mut Vec<Term>) {
    match &*expr.node {
        Node::Int(n) => all.push((Expr::int(1), n * factor)),
        Node::Binary(Binary::Add, a, b) => {
            [a, b].into_iter().for_each(|side| terms(side, factor, all));
        }
        Node::Binary(Binary::Mul, a, b) if let Some(by) = b.as_int() => terms(a, factor * by, all),
        _ => all.push((expr.clone(), factor)),
    }
}
