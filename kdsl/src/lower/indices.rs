//! Indices and conditions, from the thread's digits and the open loops.

use super::Lower;
use crate::{
    DType, Role, Slot,
    ir::{Affine, Atom, AxisId, Binary, BufferId, CutId, Digit, Home, Less, RingId, WARP},
    thread::{Builtin, Expr, Intrinsic, Kind, Node, Parameter, Stmt, Storage, Type},
};

/// What the prologue declares, in its order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Global {
    Shared(BufferId),
    Digit(std::cmp::Reverse<Digit>),
    Warp,
    Warpgroup,
    Rank,
    Blocks,
    Tile,
    Origin(CutId),
    Position(RingId, &'static str),
}

impl Global {
    /// Whether a persistent block computes it anew for each tile.
    pub fn is_of_tile(self) -> bool {
        matches!(self, Self::Tile | Self::Origin(_))
    }
}

impl Lower<'_> {
    /// A value that the prologue declares, the first time that it is asked for.
    pub(super) fn global(
        &mut self,
        key: Global,
        name: impl FnOnce(&Self) -> String,
        ty: DType,
        declare: impl FnOnce(&mut Self, String) -> Kind,
    ) -> Expr {
        if !self.prologue.contains_key(&key) {
            let name = self.names.global(&name(self));
            let (expr, kind) = (Expr::name(&name, ty), declare(self, name));
            self.prologue.insert(key, (expr, Stmt { kind, at: None }));
        }
        self.prologue[&key].0.clone()
    }

    pub(super) fn param(&mut self, slot: Slot, dtype: DType) -> Expr {
        let mut name = || match slot {
            Slot::Pointer { param } | Slot::Scalar { param } => self.tensor_names[param].clone(),
            Slot::Dim { param, axis } => {
                self.names.global(&format!("{}_dim{axis}", self.tensor_names[param]))
            }
            Slot::Map { index } => {
                self.names.global(&format!("{}_map", self.tensor_names[self.f.maps[index].param]))
            }
            Slot::Stride { param, axis } => {
                self.names.global(&format!("{}_stride{axis}", self.tensor_names[param]))
            }
        };
        let written =
            matches!(slot, Slot::Pointer { param } if self.f.params[param].role == Role::Out);
        let new = || Parameter { name: name(), slot, dtype, written };
        let param = self.params.entry(slot).or_insert_with(new);
        Expr::name(&param.name, param.dtype)
    }

    fn digit_name(&self, digit: Digit) -> String {
        let named = self.f.digit_names.iter().find(|named| named.0 == digit);
        let over = self.f.axes.iter().filter(|(_, axis)| axis.digits == [digit]);
        let serves = over.filter_map(|(_, axis)| axis.name).next();
        match (named, digit.stride, digit.size) {
            (Some(named), ..) => named.1.into(),
            (_, 1, size) if size == self.f.threads => "thread".into(),
            (_, 1, WARP) => "warp_lane".into(),
            (_, WARP, _) if serves.is_none_or(|axis| axis == "part") => "warp".into(),
            _ => serves.map_or("replica".into(), |axis| format!("{axis}_thread")),
        }
    }

    pub(super) fn digit(&mut self, digit: Digit) -> Expr {
        let name = |this: &Self| this.digit_name(digit);
        self.global(Global::Digit(std::cmp::Reverse(digit)), name, DType::I32, |this, name| {
            let above = Expr::new(Node::Builtin(Builtin::Thread), DType::I32) / digit.stride;
            let is_top = digit.reach() == this.f.threads;
            Kind::Let(name, if is_top { above } else { above % digit.size })
        })
    }

    /// The digit of the thread index that this is the name of.
    pub(super) fn digit_named(&self, name: &Expr) -> Option<Digit> {
        self.prologue.iter().find_map(|(key, global)| match key {
            Global::Digit(digit) if global.0 == *name => Some(digit.0),
            _ => None,
        })
    }

    pub(super) fn register(&self, axis: AxisId) -> Expr {
        let bound = self.registers.iter().rfind(|bound| bound.0 == axis);
        bound.map_or(0.into(), |bound| bound.1.clone())
    }

    /// The element's position in its piece; for a whole vector, its first lane's.
    pub(super) fn local(&mut self, id: AxisId) -> Expr {
        if let Some(forced) = self.locals.iter().find(|forced| forced.0 == id) {
            return forced.1.clone();
        }
        self.local_of_digits(id, self.f.axes[id].digits.len()) + self.lane_along(id)
    }

    /// The part of `local` that the register and the first `digits` digits give.
    pub(super) fn local_of_digits(&mut self, id: AxisId, digits: usize) -> Expr {
        let axis = &self.f.axes[id];
        let digits = axis.digits[..digits].iter().enumerate();
        digits.fold(self.register_start(id), |sum, (at, &digit)| {
            sum + self.digit(digit) * axis.weight(at)
        })
    }

    /// The part of `local` that the register gives.
    pub(super) fn register_start(&self, id: AxisId) -> Expr {
        let (axis, register) = (&self.f.axes[id], self.register(id));
        let (between, run) =
            (axis.interleave, axis.digits.last().map_or(1, |last| last.size) * axis.vector);
        match between {
            1 => register * axis.width(),
            _ if axis.registers() == between => register * run,
            _ => register.clone() / between * (between * axis.width()) + register % between * run,
        }
    }

    /// The value at the current element; for a whole vector, at its first lane.
    pub(super) fn affine(&mut self, affine: &Affine) -> Expr {
        self.sum(affine, false)
    }

    /// The same, with every step in 64 bits if `wide`.
    pub(super) fn sum(&mut self, affine: &Affine, wide: bool) -> Expr {
        let affine = self.shortened(self.f.localize(affine));
        let (added, subtracted): (Vec<_>, Vec<(Atom, i64)>) =
            affine.terms.iter().partition(|term| term.1 > 0);
        // A constant leads only where nothing else can: `4095 - k0`, but `k0 - 4095`.
        let (lead, trail) =
            if added.is_empty() { (affine.constant, 0) } else { (0, affine.constant) };
        let mut sum = Expr::int(lead);
        for (atom, by) in added.into_iter().chain(subtracted) {
            let atom = self.atom(atom);
            let widens = wide && atom.as_int().is_none() && (by != 1 || sum.ty.dtype != DType::I64);
            let term =
                if widens { atom.cast(DType::I64) } else { atom } * Expr::int(by.wrapping_abs());
            sum = if by > 0 { sum + term } else { sum - term };
        }
        sum + Expr::int(trail)
    }

    /// Runs `lower` with a shifted axis's index in a variable `at`, since masks and addresses would
    /// otherwise repeat it.
    pub(super) fn naming_index(&mut self, axis: Option<AxisId>, lower: impl FnOnce(&mut Self)) {
        let Some(axis) = axis.filter(|&axis| self.f.axes[axis].shifted) else { return lower(self) };
        let (index, position) = (self.affine(&Atom::Index(axis).into()), self.out.len());
        let name = self.names.local("at");
        self.named_index = Some((axis, Expr::name(&name, index.ty), false));
        lower(self);
        if let Some((.., true)) = self.named_index.take() {
            self.out.insert(position, Stmt { kind: Kind::Let(name, index), at: self.at });
        }
    }

    /// Puts the named index in place of its terms, where that leaves fewer.
    fn shortened(&self, affine: Affine) -> Affine {
        let Some((axis, ..)) = self.named_index else { return affine };
        let index = Affine::from(Atom::Index(axis)) * affine.coefficient(Atom::Local(axis));
        let short = affine.clone() - self.f.localize(&index) + index;
        if short.terms.len() < affine.terms.len() { short } else { affine }
    }

    fn atom(&mut self, atom: Atom) -> Expr {
        match atom {
            Atom::Index(axis) => {
                let lane = self.lane_along(axis);
                let (_, name, used) = self.named_index.as_mut().expect("others are localized");
                *used = true;
                name.clone() + lane
            }
            Atom::Local(axis) => self.local(axis),
            Atom::Block(cut) => self.origin(cut),
            Atom::Blocks(cut) => self.count(cut),
            Atom::Step(id) => self.steps[id].clone(),
            Atom::Rank => self.rank(),
            Atom::Dim { param, axis } => self.param(Slot::Dim { param, axis }, DType::I32),
            Atom::Value(value) => self.value(value),
        }
    }

    /// Whether an expression stands for all the lanes of a vector at once.
    fn is_whole_vector(&self) -> bool {
        self.backend.simd && self.lane.is_none()
    }

    /// `affine` as `i32`, for every lane if this is a CPU's whole vector and it varies by lane.
    pub(super) fn affine_lanes(&mut self, affine: &Affine) -> Expr {
        let (f, affine) = (self.f, self.f.localize(affine));
        let whole = self.is_whole_vector();
        let by_lane = |atom: Atom| match atom {
            Atom::Local(axis) => whole && f.axes[axis].vector > 1,
            Atom::Value(value) => whole && f.vector_axis(&f.values[value].axes).is_some(),
            _ => false,
        };
        let scalar = affine.substitute(|atom| {
            (by_lane(atom) && matches!(atom, Atom::Value(_))).then(Affine::default)
        });
        let mut sum = self.affine(&scalar).cast(DType::I32);
        for &(atom, coefficient) in affine.terms.iter().filter(|term| by_lane(term.0)) {
            let lanes = match atom {
                Atom::Value(value) => self.value(value),
                _ => Expr::new(Node::Builtin(Builtin::Lanes), Type::WORDS),
            };
            sum = sum + lanes * Expr::int(coefficient);
        }
        sum
    }

    pub(super) fn less(&mut self, less: &Less) -> Expr {
        if self.known.iter().any(|known| (less.slack() - known.clone()).as_constant() >= Some(0)) {
            return Expr::truth();
        }
        let by_lane = self.is_whole_vector() && less.edge_of.is_some();
        let side = |this: &mut Self, side| match by_lane {
            true => this.affine_lanes(side),
            false => this.sum(side, this.overflows(side, less.edge_of.is_some())),
        };
        let Less { low, high, .. } = less.cancelled();
        let (low, high) = (side(self, &low), side(self, &high));
        if low.as_int() == Some(-1) {
            high.binary(Binary::Ge, 0.into())
        } else {
            low.binary(Binary::Lt, high)
        }
    }

    pub(super) fn all(&mut self, conditions: &[Less]) -> Expr {
        conditions.iter().fold(Expr::truth(), |all, less| all.and(self.less(less)))
    }

    /// Whether this thread is the first of those that hold the same elements of these axes. With
    /// `in_cluster`, its block must also be the first of those that do.
    pub(super) fn elected(&mut self, axes: &[AxisId], in_cluster: bool) -> Expr {
        let f = self.f;
        let idle = f.idle_digits(axes).expect("the builder saw that the digits fit");
        let mut positions: Vec<_> = idle.into_iter().rev().map(|digit| self.digit(digit)).collect();
        let shared_out = self.in_last_block || axes.iter().any(|&id| f.axes[id].cluster);
        positions.extend((in_cluster && f.cluster > 1 && !shared_out).then(|| self.rank()));
        let firsts = positions.into_iter().map(|at| at.binary(Binary::Eq, 0.into()));
        firsts.fold(Expr::truth(), Expr::and)
    }

    pub(super) fn base(&mut self, id: BufferId) -> Expr {
        let (f, buffer) = (self.f, &self.f.buffers[id]);
        match &buffer.home {
            &Home::Param(param) => {
                let own = f.buffers.iter().find(|other| other.1.home == buffer.home);
                let pointer = self
                    .param(Slot::Pointer { param }, own.map_or(buffer.dtype, |own| own.1.dtype));
                if pointer.ty.dtype == buffer.dtype {
                    return pointer;
                }
                Expr::call(Intrinsic::PointerAs(buffer.dtype), [pointer], buffer.dtype)
            }
            Home::Shared(shared) => {
                let name = buffer.name.unwrap_or("staged");
                let taken = self.tensor_names.iter().any(|tensor| tensor == name);
                let name = match f.rings.iter().find(|(_, ring)| ring.barriers == id) {
                    Some((ring, _)) => format!("{}_ring", self.ring_name(ring)),
                    None if taken => format!("{name}_shared"),
                    None => name.into(),
                };
                let len = shared.place.len() / buffer.dtype.size();
                self.global(
                    Global::Shared(id),
                    |_| name,
                    buffer.dtype,
                    |_, name| {
                        let storage = Storage::Shared(shared.place.start);
                        Kind::Declare { name, ty: buffer.dtype.into(), dims: vec![len], storage }
                    },
                )
            }
        }
    }
}
