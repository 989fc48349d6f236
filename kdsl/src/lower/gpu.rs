//! A GPU's loads, stores and copies, as wide as alignment and the masks allow.

use super::{Lower, runs::are_edges};
use crate::{
    ir::{Access, AxisId, Binary, Less, Op, ValueId},
    thread::{Expr, Hints, Intrinsic, Kind, Storage},
};

/// The masking that remains for the code that loads or stores a run of adjacent elements.
enum Mask {
    /// The guards, which hold for the whole run or for none of it.
    Guards,
    /// None: the run is known to be valid.
    None,
    /// The run may straddle an edge of its row.
    Edges {
        /// The number of valid elements before the run's first, and the number from there on.
        bounds: [Expr; 2],
        /// A test, constant once loops are unrolled, that shows the whole run to be valid.
        inside: Option<Expr>,
    },
}

impl Lower<'_> {
    /// Cuts the current vector into the widest runs that all `accesses` can move, and lowers
    /// `transfer` for each, with its length. Only a lone access to a tensor is given [`Mask::Edges`].
    fn each_run(
        &mut self,
        accesses: &[&Access],
        guards: &[Less],
        transfer: &dyn Fn(&mut Self, usize, Mask),
    ) {
        let f = self.f;
        let Some(axis) = f.vector_axis(&accesses[0].axes) else {
            return transfer(self, 1, Mask::Guards);
        };
        let slope = |less: &Less| f.slope(&less.slack(), axis);
        let len = f.axes[axis].vector;
        let linear = guards.iter().all(|less| slope(less).is_some());
        let width = accesses
            .iter()
            .map(|access| f.access_width(access, axis))
            .fold(if linear { len } else { 1 }, usize::min);
        self.each_lane(len, width, |this| {
            if guards.iter().all(|less| f.uniform_run(less, axis) >= width) {
                return transfer(this, width, Mask::Guards);
            }
            // An edge may cross this run, which then moves an element at a time.
            if matches!(accesses, [lone] if f.buffers[lone.buffer].shared().is_none())
                && are_edges(f, guards, axis)
            {
                let bounds = this.edges(guards, Some(axis)).bounds(width);
                let inside = this.inside.clone().and_then(|(shifted, inside)| {
                    let others = guards.iter().filter(|less| less.edge_of != Some(shifted));
                    let others: Vec<_> = others.cloned().collect();
                    let are_uniform = others.iter().all(|less| slope(less) == Some(0));
                    are_uniform.then(|| inside.and(this.all(&others)))
                });
                return transfer(this, width, Mask::Edges { bounds, inside });
            }
            let first = this.chosen_lane();
            let whole = guards.iter().fold(Expr::truth(), |all, less| {
                let tightest =
                    if slope(less) < Some(0) { first.clone() + (width - 1) } else { first.clone() };
                all.and(this.at_lane(tightest, |this| this.less(less)))
            });
            let wide = this.scope(|this| transfer(this, width, Mask::None));
            let narrow =
                this.scope(|this| this.each_lane(width, 1, |this| transfer(this, 1, Mask::Guards)));
            this.emit(Kind::If(whole, wide, narrow));
        });
    }

    /// The condition under which a run may be accessed, given what `mask` leaves to check.
    fn condition(&mut self, guards: &[Less], mask: &Mask) -> Expr {
        let guards = if matches!(mask, Mask::Guards) { guards } else { &[] };
        let Some((shifted, inside)) = self.inside.clone() else { return self.all(guards) };
        let (edges, others): (Vec<_>, Vec<_>) =
            guards.iter().cloned().partition(|less| less.edge_of == Some(shifted));
        match self.all(&edges) {
            within if within.is_true() => self.all(&others),
            within => self.all(&others).and(inside.binary(Binary::Or, within)),
        }
    }

    /// Declares `inside`, the test that the current register of a shifted axis is clear of both
    /// edges. It is a constant once the loop is unrolled, which the C compiler could not derive
    /// from the masks.
    pub(super) fn name_inside(&mut self, axis: AxisId) {
        let (unmasked, register) = (self.unmasked(axis), self.register(axis));
        if self.f.axes[axis].shifted && !unmasked.is_empty() {
            let after_first = register.clone().binary(Binary::Ge, unmasked.start.into());
            let inside = after_first.and(register.binary(Binary::Lt, unmasked.end.into()));
            let name = self.names.local("inside");
            self.inside = Some((axis, Expr::name(&name, inside.ty)));
            self.emit(Kind::Let(name, inside));
        }
    }

    /// Whether a load leaves some of its tile unwritten, which must then start as zero.
    pub(super) fn skips_elements(&self, access: &Access) -> bool {
        let f = self.f;
        let (wide, shared) = (f.vector_axis(&access.axes), f.buffers[access.buffer].shared());
        f.is_cuda() && wide.is_some() && shared.is_some() && !f.guards(access, None).is_empty()
    }

    /// A load from shared memory that is part of its user's expression.
    pub(super) fn gpu_element(&mut self, access: &Access) -> Expr {
        let (valid, from) = (self.all(&self.f.guards(access, None)), self.pointer(access));
        let zero = Expr::number(0, from.ty.dtype);
        valid.select(from.deref(false), zero)
    }

    pub(super) fn gpu_load(&mut self, id: ValueId, access: &Access) {
        let (buffer, guards) = (&self.f.buffers[access.buffer], self.f.guards(access, None));
        let hints = self.hints(access);
        self.each_run(&[access], &guards, &|this, width, mask| {
            let valid = this.condition(&guards, &mask);
            if width == 1 {
                let element =
                    valid.select(this.read_element(access), Expr::number(0, buffer.dtype));
                return this.assign(id, element);
            }
            let from = this.pointer(access);
            let (to, bytes) = (this.value(id), width * buffer.dtype.size());
            if let Mask::Edges { bounds, inside } = mask {
                let args = [&[to.address(), from], &bounds, inside.as_slice()].concat();
                this.call(Intrinsic::LoadRun(bytes, hints), args);
            } else if buffer.shared().is_some() || (valid.is_true() && hints == Hints::default()) {
                this.when(valid, |this| this.call(Intrinsic::Copy(bytes), [to.address(), from]));
            } else {
                let predicate = Some(valid).filter(|valid| !valid.is_true());
                let load = Intrinsic::Load { bytes, hints, predicated: predicate.is_some() };
                this.call(load, [predicate.as_slice(), &[to.address(), from]].concat());
            }
        });
    }

    pub(super) fn gpu_store(&mut self, access: &Access, value: ValueId) {
        let (f, buffer) = (self.f, &self.f.buffers[access.buffer]);
        let vector = f.vector_axis(&access.axes);
        let by_run = |less: &Less| {
            vector.is_some_and(|axis| f.uniform_run(less, axis) < f.axes[axis].vector)
        };
        let (guards, outer): (Vec<_>, Vec<_>) =
            f.guards(access, None).into_iter().partition(by_run);
        let for_cluster = buffer.shared().is_none() && !f.varies_by_rank(access);
        let writes = self.elected(&access.axes, for_cluster);
        let writes = writes.and(self.at_lane(0.into(), |this| this.all(&outer)));
        self.when(writes, |this| {
            this.each_run(&[access], &guards, &|this, width, mask| {
                let valid = this.condition(&guards, &mask);
                this.when(valid, |this| this.store_run(access, value, width, mask));
            });
        });
    }

    fn store_run(&mut self, access: &Access, value: ValueId, width: usize, mask: Mask) {
        let (to, dtype) = (self.pointer(access), self.f.values[value].dtype);
        if width == 1 {
            let element = self.value(value);
            return self.emit(Kind::Assign(to.deref(false), None, element));
        }
        let is_var = matches!(self.f.values[value].op, Op::Get(_)) && self.plan.inlined[value];
        let stored = (is_var && self.vector_len(&self.f.values[value].axes) > 1)
            || self.values[value].as_ref().is_some_and(|place| self.vector_len(&place.shape) > 1);
        let from = if stored {
            self.value(value).address()
        } else {
            let (name, first) = (self.names.local("out"), self.chosen_lane());
            let run = Expr::name(&name, dtype);
            self.declare(name, dtype.into(), &[width], Storage::Registers);
            self.repeat("e", [0.into(), width.into()], 1, true, |this, lane| {
                let element = this.at_lane(first + lane.clone(), |this| this.value(value));
                this.emit(Kind::Assign(run.clone().at(lane), None, element));
            });
            run
        };
        let (bytes, global) =
            (width * dtype.size(), self.f.buffers[access.buffer].shared().is_none());
        match mask {
            Mask::Edges { bounds, inside } => {
                let args = [&[to, from], &bounds, inside.as_slice()].concat();
                self.call(Intrinsic::StoreRun(bytes), args);
            }
            _ if bytes <= 4 => self.call(Intrinsic::Copy(bytes), [to, from]),
            _ if global => self.call(Intrinsic::StoreGlobal(bytes), [to, from]),
            _ if access.peer.is_some() => self.call(Intrinsic::StorePeer(bytes), [to, from]),
            _ => self.call(Intrinsic::StoreShared(bytes), [to, from]),
        }
    }

    pub(super) fn copy(&mut self, to: &Access, from: &Access) {
        let (room, valid) = (self.f.guards(to, None), self.f.guards(from, None));
        let valid: Vec<_> = valid.into_iter().filter(|less| !room.contains(less)).collect();
        let (guards, size) = ([&room[..], &valid].concat(), self.f.buffers[to.buffer].dtype.size());
        let copies = self.elected(&to.axes, false);
        self.when(copies, |this| {
            this.each_register(&to.axes, &mut |this| {
                this.each_run(&[to, from], &guards, &|this, width, mask| {
                    let [room, valid] = [&room, &valid].map(|guards| this.condition(guards, &mask));
                    let mut args = vec![this.pointer(to), this.pointer_in_parts(from)];
                    args.extend(Some(valid).filter(|valid| !valid.is_true()));
                    this.when(room, |this| this.call(Intrinsic::Stage(width * size), args));
                });
            });
        });
    }
}
