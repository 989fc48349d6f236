//! A CPU's loads and stores: whole vectors, some lanes of one at an edge, or lane by lane.

use super::{
    Lower,
    runs::{Edges, are_edges},
};
use crate::{
    ir::{Access, Affine, Atom, Binary, Function, Less, ValueId},
    thread::{Expr, Intrinsic, Kind, Storage, Type},
};

/// Whether the access has no vector, or a contiguous one of which only the ends can be invalid.
pub(super) fn moves_whole_vectors(f: &Function, access: &Access) -> bool {
    f.vector_axis(&access.axes).is_none_or(|axis| {
        f.pitch(access, axis) == Some(1) && are_edges(f, &f.guards(access, None), axis)
    })
}

impl Lower<'_> {
    pub(super) fn cpu_load(&mut self, access: &Access) -> Expr {
        let f = self.f;
        let (mut guards, mut indices) = (self.guards(access), self.indices(access));
        // Past an edge, reading the last row again costs nothing in an inner loop; a branch would.
        for (at, index) in access.index.iter().enumerate() {
            if let [(Atom::Index(axis), 1)] = index.terms[..]
                && access.is_trusted(at)
                && f.axes[axis].vector == 1
                && !f.axes[axis].shifted
                && f.is_read_only(access.buffer)
                && access.index.iter().filter(|index| f.slope(index, axis) != Some(0)).count() == 1
                && guards.iter().any(|less| less.edge_of == Some(axis))
            {
                guards.retain(|less| less.edge_of != Some(axis));
                let last = self.affine(&(Affine::from(f.axes[axis].extent) - 1i64));
                indices[at] = indices[at].clone().binary(Binary::Min, last);
            }
        }
        let from = self.pointer_to(access, indices);
        let ty = self.tile_type(from.ty.dtype, &access.axes);
        match self.edges(&guards, f.vector_axis(&access.axes)) {
            Edges { valid, before: None, after: None } if valid.is_true() || !ty.vector => {
                valid.select(from.deref(ty.vector), Expr::number(0, ty.dtype))
            }
            edges @ Edges { before: None, .. } => {
                let [_, count] = edges.bounds(f.lanes());
                Expr::call(Intrinsic::LoadFirst(ty.dtype), [count, from], ty)
            }
            edges => {
                let [before, after] = edges.bounds(f.lanes());
                Expr::call(Intrinsic::LoadLanes(ty.dtype), [from, before, after], ty)
            }
        }
    }

    pub(super) fn cpu_define_load(&mut self, id: ValueId, access: &Access) {
        if moves_whole_vectors(self.f, access) { self.define(id) } else { self.gather(id, access) }
    }

    fn gather(&mut self, id: ValueId, access: &Access) {
        let (dtype, guards) = (self.f.values[id].dtype, self.guards(access));
        if self.values[id].is_none() {
            let (name, ty) = (self.tile_name(&self.value_name(id)), Type { dtype, vector: true });
            self.values[id] = Some(self.declare(name, ty, &[], Storage::ZeroedRegisters));
        }
        let lanes = self.f.lanes();
        self.repeat("lane", [0.into(), lanes.into()], 1, guards.is_empty(), |this, lane| {
            this.at_lane(lane, |this| {
                let (valid, from) = (this.all(&guards), this.pointer(access));
                let element = valid.select(from.deref(false), Expr::number(0, dtype));
                let place = this.value(id);
                this.emit(Kind::Assign(place, None, element));
            });
        });
    }

    pub(super) fn cpu_store(&mut self, access: &Access, value: ValueId) {
        let (f, guards) = (self.f, self.guards(access));
        let axis = f.vector_axis(&access.axes);
        let value = self.value(value).splat_if(axis.is_some());
        if !moves_whole_vectors(f, access) {
            return self.scatter(access, &guards, value);
        }
        if let Some(axis) = axis.filter(|_| self.streams(access)) {
            return self.stream(access, axis, value);
        }
        let (to, dtype) = (self.pointer(access), value.ty.dtype);
        let Edges { valid, before, after } = self.edges(&guards, axis);
        self.when(valid, |this| match (before, after) {
            (None, None) => this.emit(Kind::Assign(to.deref(axis.is_some()), None, value)),
            (None, Some(count)) => this.call(Intrinsic::StoreFirst(dtype), [count, to, value]),
            (Some(before), after) => {
                let after = after.unwrap_or_else(|| f.lanes().into());
                this.call(Intrinsic::StoreLanes(dtype), [to, value, before, after]);
            }
        });
    }

    fn scatter(&mut self, access: &Access, guards: &[Less], value: Expr) {
        let name = self.names.local("out");
        let vector = Expr::name(&name, value.ty);
        self.emit(Kind::Let(name, value));
        self.each_lane(self.f.lanes(), 1, |this| {
            let (valid, to) = (this.all(guards), this.pointer(access));
            let element = vector.lane(this.chosen_lane());
            this.when(valid, |this| this.emit(Kind::Assign(to.deref(false), None, element)));
        });
    }
}
