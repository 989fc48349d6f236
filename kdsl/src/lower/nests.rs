//! Gathers neighbouring element-wise statements into loop nests, and lowers each nest.

use super::{
    Lower,
    fusion::{Class, Nest},
    plan::shape,
};
use crate::ir::{self, Affine, Op, ValueId, VarId};

/// The most copies of a long inner loop that unrolling the loops around it may make. More gain
/// little, and slow the C compiler out of proportion.
const UNROLLED_SWEEPS: usize = 4;

impl<'a> Lower<'a> {
    pub(super) fn block(&mut self, body: &'a [ir::Stmt]) {
        let (mut pending, mut constants) = (Nest::default(), Vec::new());
        for stmt in body {
            let is_elementwise = match stmt.kind {
                ir::Kind::Def(value) if self.plan.inlined[value] => continue,
                ir::Kind::Declare(var, _) if let Some(source) = self.plan.aliases[var] => {
                    self.nest(&std::mem::take(&mut pending));
                    for (stmt, var, value) in constants.drain(..) {
                        self.declare_constant(stmt, var, value);
                    }
                    self.vars[var] = self.vars[source].clone();
                    continue;
                }
                // It reads nothing, so it can go ahead of the pending nest and leave that whole.
                ir::Kind::Declare(var, value) if self.is_constant(value) => {
                    constants.push((stmt, var, value));
                    continue;
                }
                ir::Kind::Def(value) => {
                    let moves = matches!(self.f.values[value].op, Op::Exchange(_));
                    !moves && self.matrices(value).is_none() && self.truncated(value).is_none()
                }
                ir::Kind::Store(..) | ir::Kind::TmaStore(_) | ir::Kind::Prefetch(_) => true,
                ir::Kind::Declare(..) | ir::Kind::Update { .. } | ir::Kind::Shuffle { .. } => true,
                _ => false,
            };
            let next =
                if is_elementwise { Nest::of(self.f, self.plan, stmt) } else { Nest::default() };
            if let Some(next) = pending.fuse(self.f, next) {
                self.nest(&std::mem::replace(&mut pending, next));
            }
            for (stmt, var, value) in constants.drain(..) {
                self.declare_constant(stmt, var, value);
            }
            // A TMA store ends its nest, which is then computed one box at a time to save
            // registers.
            if matches!(stmt.kind, ir::Kind::TmaStore(_)) {
                self.nest(&std::mem::take(&mut pending));
            }
            if !is_elementwise {
                self.at = Some(stmt.at);
                self.statement(&stmt.kind);
            }
        }
        self.nest(&pending);
    }

    fn is_constant(&self, value: ValueId) -> bool {
        matches!(self.f.values[value].op, Op::Const(_))
            || self.f.affine(value).as_constant().is_some()
    }

    fn declare_constant(&mut self, stmt: &'a ir::Stmt, var: VarId, value: ValueId) {
        let zero = matches!(self.f.values[value].op, Op::Const(0))
            || self.f.affine(value) == Affine::default();
        self.at = Some(stmt.at);
        if !self.declare_var(var, zero) {
            let axes = shape(self.f, &self.f.vars[var].axes);
            self.each_register(&axes, &mut |this| {
                let update = |this: &mut Self| this.update(var, None, value);
                if this.backend.simd {
                    update(this)
                } else {
                    this.each_lane(this.vector_len(&axes), 1, update)
                }
            });
        }
    }

    fn nest(&mut self, nest: &Nest<'a>) {
        for stmt in &nest.stmts {
            self.at = Some(stmt.at);
            match stmt.kind {
                ir::Kind::Def(id)
                    if !nest.shape.is_empty()
                        && (nest.class == Class::Load || !self.plan.stays_in(id, nest)) =>
                {
                    self.allocate_value(id);
                }
                ir::Kind::Def(id) => self.values[id] = None,
                ir::Kind::Declare(var, _) => _ = self.declare_var(var, false),
                _ => {}
            }
        }
        if let Some((ir::Stmt { kind: ir::Kind::TmaStore(store), .. }, before)) =
            nest.stmts.split_last()
        {
            return self
                .tma_store(store, &|this| before.iter().for_each(|stmt| this.element(stmt)));
        }
        self.by_size(nest, |this| match this.long_axis(nest) {
            Some((axis, outer)) => {
                this.each_register_unrolling(outer, UNROLLED_SWEEPS, &mut |this| {
                    this.sweep(nest, axis)
                })
            }
            None => this.each_register(&nest.shape, &mut |this| this.elements(nest)),
        });
    }

    /// A nest's statements, at the registers that its loops have chosen.
    pub(super) fn elements(&mut self, nest: &Nest<'a>) {
        // A tile with no array exists only for these registers. It is forgotten afterwards, since
        // the nest may be lowered again.
        let unstored = nest.stmts.iter().filter_map(|stmt| match stmt.kind {
            ir::Kind::Def(id) if !nest.shape.is_empty() && self.values[id].is_none() => Some(id),
            _ => None,
        });
        let unstored: Vec<_> = unstored.collect();
        let all = |this: &mut Self| nest.stmts.iter().for_each(|stmt| this.element(stmt));
        self.naming_index(nest.shape.last().copied(), |this| {
            if !this.backend.simd && nest.class == Class::Arithmetic {
                return this.each_lane(this.vector_len(&nest.shape), 1, all);
            }
            if let Some(&axis) = nest.shape.last().filter(|_| this.backend.has_predicates) {
                this.name_inside(axis);
            }
            all(this);
            this.inside = None;
        });
        unstored.into_iter().for_each(|id| self.values[id] = None);
    }

    /// One statement of a nest, at the registers that its loops have chosen.
    fn element(&mut self, stmt: &'a ir::Stmt) {
        self.at = Some(stmt.at);
        match stmt.kind {
            ir::Kind::Def(id) => match &self.f.values[id].op {
                Op::Load(access) => (self.backend.load)(self, id, access),
                _ => self.define(id),
            },
            ir::Kind::Declare(var, value) => self.update(var, None, value),
            ir::Kind::Update { var, op, value } => self.update(var, op, value),
            ir::Kind::Shuffle { var, op, digit } => self.shuffle(var, op, digit),
            ir::Kind::Store(ref access, value) => (self.backend.store)(self, access, value),
            ir::Kind::Prefetch(ref access) => self.prefetch(access),
            _ => unreachable!("only arithmetic joins a nest"),
        }
    }
}
