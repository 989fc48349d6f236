//! A CPU's loads and stores: whole vectors, the first lanes of one at an edge, or lane by lane.

use super::{Lower, Place};
use crate::{
    ir::{Access, Affine, Atom, Binary, Function, Less, ValueId},
    thread::{Expr, Kind, Storage, Type},
};

fn slack(less: &Less) -> Affine {
    less.high.clone() - less.low.clone()
}

/// Whether the access has no vector, or a contiguous one of which only the last lanes can be invalid.
pub(super) fn moves_whole_vectors(f: &Function, access: &Access) -> bool {
    f.vector_axis(&access.axes).is_none_or(|axis| {
        let simple = |less: &Less| matches!(f.slope(&slack(less), axis), Some(0 | -1));
        f.pitch(access, axis) == Some(1) && f.guards(access, None).iter().all(simple)
    })
}

impl Lower<'_> {
    /// Whether the vector may be touched at all, and how many of its lanes if not all.
    fn extent(&mut self, access: &Access, guards: &[Less]) -> (Expr, Option<Expr>) {
        let (f, vector) = (self.f, self.f.vector_axis(&access.axes));
        let by_lane =
            |less: &&Less| vector.is_some_and(|axis| f.slope(&slack(less), axis) != Some(0));
        let counts: Vec<_> =
            guards.iter().filter(by_lane).map(|less| self.affine(&slack(less))).collect();
        let others: Vec<_> = guards.iter().filter(|less| !by_lane(less)).cloned().collect();
        let valid = self.at_lane(0.into(), |this| this.all(&others));
        (valid, counts.into_iter().reduce(|a, b| a.binary(Binary::Min, b)))
    }

    pub(super) fn cpu_load(&mut self, access: &Access) -> Expr {
        let f = self.f;
        let (mut guards, mut indices) = (f.guards(access, self.full), Vec::new());
        // Past an edge, reading the last row again costs nothing in an inner loop; a branch would.
        for (at, index) in access.index.iter().enumerate() {
            let mut position = self.affine(index);
            if let [(Atom::Index(axis), 1)] = index.terms[..]
                && access.trusted >> at & 1 == 1
                && f.axes[axis].vector == 1
                && f.is_read_only(access.buffer)
                && access.index.iter().filter(|index| f.slope(index, axis) != Some(0)).count() == 1
                && guards.iter().any(|less| less.edge_of == Some(axis))
            {
                guards.retain(|less| less.edge_of != Some(axis));
                position = position.binary(Binary::Min, self.last_index(f.axes[axis].extent));
            }
            indices.push(position);
        }
        let (from, (valid, count)) =
            (self.pointer_to(access, indices), self.extent(access, &guards));
        let ty = self.tile_type(from.ty.dtype, &access.axes);
        match count {
            None if valid.is_true() || !ty.vector => {
                valid.select(from.deref(ty.vector), Expr::number(0, ty.dtype))
            }
            count => {
                let count = valid.select(count.unwrap_or_else(|| f.lanes().into()), 0.into());
                Expr::call(format!("load_first_{}", ty.dtype), [count, from], ty)
            }
        }
    }

    pub(super) fn gather(&mut self, id: ValueId, access: &Access) {
        let (dtype, guards) = (self.f.values[id].dtype, self.f.guards(access, self.full));
        if self.values[id].is_none() {
            let (name, ty) = (self.tile_name(&self.value_name(id)), Type { dtype, vector: true });
            self.emit(Kind::Declare {
                name: name.clone(),
                ty,
                dims: Vec::new(),
                storage: Storage::ZeroedRegisters,
            });
            self.values[id] = Some(Place { name, ty, shape: Vec::new() });
        }
        let lanes = self.f.lanes();
        self.repeat("lane", [0.into(), lanes.into()], 1, guards.is_empty(), |this, lane| {
            this.at_lane(lane, |this| {
                let element = this
                    .all(&guards)
                    .select(this.pointer(access).deref(false), Expr::number(0, dtype));
                let place = this.value(id);
                this.emit(Kind::Assign(place, None, element));
            });
        });
    }

    pub(super) fn cpu_store(&mut self, access: &Access, value: ValueId) {
        let (f, guards) = (self.f, self.f.guards(access, self.full));
        let vector = f.vector_axis(&access.axes).is_some();
        let value = self.value(value).splat_if(vector);
        if !moves_whole_vectors(f, access) {
            return self.scatter(access, &guards, value);
        }
        let (to, (valid, count)) = (self.pointer(access), self.extent(access, &guards));
        self.when(valid, |this| match count {
            Some(count) => this.call(format!("store_first_{}", value.ty.dtype), [count, to, value]),
            None => this.emit(Kind::Assign(to.deref(vector), None, value)),
        });
    }

    fn scatter(&mut self, access: &Access, guards: &[Less], value: Expr) {
        let name = self.names.local("out");
        let vector = Expr::name(&name, value.ty);
        self.emit(Kind::Let(name, value));
        self.each_lane(self.f.lanes(), 1, |this| {
            let (valid, to) = (this.all(guards), this.pointer(access));
            let element = vector.lane(this.lane.clone().expect("a lane is chosen"));
            this.when(valid, |this| this.emit(Kind::Assign(to.deref(false), None, element)));
        });
    }
}
