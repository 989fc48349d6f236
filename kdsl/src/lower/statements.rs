//! The statements that join no nest: loops, conditions, barriers and tensor-core steps.

use super::Lower;
use crate::{
    DType,
    ir::{self, Affine, Atom, AxisId, Binary, LoopId, Op, Sync, ValueId, VarId, walk},
    thread::{Expr, Hopper, Intrinsic, Kind, Node},
};

impl<'a> Lower<'a> {
    pub(super) fn statement(&mut self, kind: &'a ir::Kind) {
        match kind {
            ir::Kind::Loop(id, body) if self.f.persistent == Some(*id) => self.each_tile(*id, body),
            ir::Kind::Loop(id, body) => self.steps(*id, body),
            ir::Kind::IfLess(a, b, body) if let Some(holds) = self.decided_by_trip(a, b) => {
                self.block(if holds { body } else { &[] })
            }
            ir::Kind::IfLess(a, b, body) => {
                let condition = self.affine(a).binary(Binary::Lt, self.affine(b));
                // A side that may wrap proves nothing.
                let exact = |side| self.f.fits(&self.f.localize(side));
                let outer = self.known.len();
                self.known.extend((exact(a) && exact(b)).then(|| b.clone() - a.clone()));
                self.when(condition, |this| this.block(body));
                self.known.truncate(outer);
            }
            ir::Kind::LastBlock { counter, blocks, body, .. } => {
                let ranks = if self.f.varies_by_rank(counter) { 1 } else { self.f.cluster };
                let args = [self.pointer(counter), self.affine(blocks) * ranks];
                let inside = self.all(&self.f.guards(counter, None));
                if self.f.buffers.iter().any(|(_, buffer)| buffer.streams_from.is_some()) {
                    self.call(Intrinsic::FinishStreaming, []);
                }
                let is_last = match self.f.producer.is_empty() {
                    true => Intrinsic::IsLastBlock,
                    false => Intrinsic::Hopper(Hopper::IsLastBlock(self.f.threads)),
                };
                self.in_last_block = true;
                self.when(inside.and(Expr::call(is_last, args, DType::Bool)), |this| {
                    this.block(body)
                });
                self.in_last_block = false;
            }
            &ir::Kind::Def(id) => {
                self.allocate_value(id);
                match (&self.f.values[id].op, self.matrices(id)) {
                    (&Op::Exchange(exchange), _) => self.exchange(id, exchange),
                    (_, Some((access, matrices))) => self.load_matrices(id, access, matrices),
                    _ => self.pack_upper_halves(id),
                }
            }
            ir::Kind::Products(products) => self.products(*products),
            ir::Kind::Atomic { op, to, value, old } => self.atomic(*op, to, *value, *old),
            ir::Kind::LastTripIf(a, b) => {
                let condition = self.affine(a).binary(Binary::Lt, self.affine(b));
                self.when(condition, |this| this.emit(Kind::Break));
            }
            ir::Kind::First { var, conditions, index, along } => {
                self.first(*var, conditions, *index, *along)
            }
            ir::Kind::Copy { to, from } => self.copy(to, from),
            ir::Kind::Print(label, value) => self.print(label, *value),
            &ir::Kind::Mma { var, a, b, m, n, column, k } => {
                self.mma(var, [a, b], [m, n, column, k])
            }
            ir::Kind::TmaLoad(load) => self.tma_load(load),
            ir::Kind::Wgmma(product) => self.wgmma(product),
            ir::Kind::AwaitWgmma { left, vars } => self.await_products(*left, vars),
            &ir::Kind::Sync(Sync::Ring(ring, turn)) => self.ring_op(ring, turn),
            &ir::Kind::Sync(Sync::Finish(barrier)) => {
                let barrier = self.base(barrier);
                self.hopper(Hopper::ArriveAsWarp, [barrier])
            }
            &ir::Kind::Sync(Sync::AwaitFinish(barrier)) => {
                let barrier = self.base(barrier);
                self.hopper(Hopper::AwaitOrTrap, [barrier, 0.into()])
            }
            ir::Kind::Sync(Sync::Block) if !self.f.producer.is_empty() => {
                self.hopper(Hopper::SyncConsumers(self.f.threads), [])
            }
            ir::Kind::Sync(sync) => self.call(Intrinsic::Sync(*sync), []),
            _ => unreachable!("arithmetic joins a nest"),
        }
    }

    pub(super) fn matrices(&self, id: ValueId) -> Option<(&'a ir::Access, ir::Matrices)> {
        let Op::Load(access) = &self.f.values[id].op else { return None };
        Some((access, self.f.as_matrices(access)?))
    }

    /// Whether `a < b`, if that only asks whether a peeled loop is in its first iteration.
    fn decided_by_trip(&self, a: &Affine, b: &Affine) -> Option<bool> {
        let id = self.peeled?;
        let (step, is_first) = (Affine::from(Atom::Step(id)), self.steps[id].as_int() == Some(0));
        match (a.as_constant(), b.as_constant()) {
            (Some(0), _) if *b == step => Some(!is_first),
            (_, Some(1)) if *a == step => Some(is_first),
            _ => None,
        }
    }

    fn steps(&mut self, id: LoopId, body: &'a [ir::Stmt]) {
        let this = &self.f.loops[id];
        let (name, len) = (format!("{}0", this.name.unwrap_or("i")), self.affine(&this.len));
        let stride = self.affine(&this.stride.clone().unwrap_or(this.step.into()));
        let trips = |lower: &mut Self, range: [Expr; 2]| {
            lower.repeat(&name, range, stride.clone(), false, |lower, step| {
                lower.steps[id] = step;
                lower.block(body);
            });
        };
        if this.peeled {
            let runs = match self.f.range(&this.len).low {
                1.. => Expr::truth(),
                _ => Expr::int(0).binary(Binary::Lt, len.clone()),
            };
            let outer = self.peeled.replace(id);
            self.steps[id] = 0.into();
            let first = self.scope(|lower| lower.block(body));
            self.emit(Kind::If(runs, first, Vec::new()));
            trips(self, [stride.clone(), len]);
            self.peeled = outer;
            return;
        }
        let mut innermost = true;
        walk(body, &mut |stmt| innermost &= !matches!(stmt.kind, ir::Kind::Loop(..)));
        let short = self.f.range(&this.len).high < this.step as i64;
        if self.backend.has_predicates || !innermost || !this.ragged || short || ir::has_exit(body)
        {
            return trips(self, [0.into(), len]);
        }
        // A CPU has no free predicates, so the ragged last iteration gets code of its own.
        let negative = self.f.range(&this.len).low < 0;
        let natural =
            if negative { len.clone().binary(Binary::Max, 0.into()) } else { len.clone() };
        let whole = natural / this.step * this.step;
        self.full = Some(id);
        trips(self, [0.into(), whole.clone()]);
        self.full = None;
        trips(self, [whole, len]);
    }

    /// Visits a thread's elements from the last to the first, so that each hit simply overwrites.
    fn first(&mut self, var: VarId, conditions: &[ValueId], index: ValueId, along: AxisId) {
        let (f, axis) = (self.f, &self.f.axes[along]);
        let backwards = |len: usize, at: Expr| Expr::from(len - 1) - at;
        self.each_register(&[&f.vars[var].axes[..], &[along]].concat(), &mut |this| {
            let register = backwards(axis.registers(), this.register(along));
            this.registers.push((along, register));
            this.each_lane(axis.vector, 1, |this| {
                let lane = backwards(axis.vector, this.chosen_lane());
                this.at_lane(lane, |this| {
                    let hit =
                        conditions.iter().fold(Expr::truth(), |all, &id| all.and(this.value(id)));
                    let (place, index) = (this.var(var), this.value(index));
                    this.emit(Kind::Assign(place.clone(), None, hit.select(index, place)));
                });
            });
            this.registers.pop();
        });
    }

    fn print(&mut self, label: &str, id: ValueId) {
        let (f, value) = (self.f, &self.f.values[id]);
        let spec = match value.dtype {
            DType::F32 => "%g",
            DType::U32 => "%u",
            _ => "%d",
        };
        let format = format!("%s[{}] = {spec}\n", vec!["%d"; value.axes.len()].join(", "));
        let valid: Vec<_> = value.axes.iter().flat_map(|&axis| f.validity(axis, None)).collect();
        self.each_register(&value.axes, &mut |this| {
            this.each_lane(this.vector_len(&value.axes), 1, |this| {
                let condition = this.elected(&value.axes, true).and(this.all(&valid));
                let mut args = [&format, label]
                    .map(|text| Expr::new(Node::Text(text.into()), DType::U8))
                    .to_vec();
                for &axis in &value.axes {
                    args.push(this.affine(&Atom::Index(axis).into()).cast(DType::I32));
                }
                args.push(this.value(id));
                this.when(condition, |this| this.call(Intrinsic::Print, args));
            });
        });
    }
}
