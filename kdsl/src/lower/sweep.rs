//! A CPU's long loop along its vector axis.
//!
//! The vectors that may straddle an edge get loops of their own, so that the rest need no masks.
//! The rest go in groups with a subtotal each, which shortens a sum's dependency chain and reduces
//! its rounding error.

use std::ops::Range;

use itertools::Itertools;

use super::{Lower, Place, fusion::Nest};
use crate::{
    DType,
    ir::{self, Access, Affine, Atom, AxisId, Binary, Less, VarId},
    thread::{Expr, Kind, Storage},
};

/// No processor has registers for more vectors than this.
const SHORT: usize = 32;
const GROUP: usize = 4;

impl<'a> Lower<'a> {
    /// The nest's innermost axis and those outside it, if it is worth a sweep.
    pub(super) fn long_axis<'n>(&self, nest: &'n Nest<'a>) -> Option<(AxisId, &'n [AxisId])> {
        let (&id, outer) = nest.shape.split_last()?;
        let axis = &self.f.axes[id];
        (self.backend.simd && axis.vector > 1 && axis.registers() > SHORT).then_some((id, outer))
    }

    pub(super) fn sweep(&mut self, nest: &Nest<'a>, axis: AxisId) {
        let (registers, name) =
            (self.f.axes[axis].registers(), self.f.axes[axis].name.unwrap_or("i"));
        let Range { start, end } = self.unmasked(axis);
        let end = end - (end - start) % GROUP;
        let edge = |this: &mut Self, range: Range<usize>| {
            if !range.is_empty() {
                let range = [range.start.into(), range.end.into()];
                this.repeat(name, range, 1, false, |this, register| {
                    this.visit(nest, axis, register)
                });
            }
        };
        if start == end {
            return edge(self, 0..registers);
        }
        edge(self, 0..start);
        self.interior = Some(axis);
        self.repeat(name, [start.into(), end.into()], GROUP, false, |this, first| {
            let totals =
                this.sums(nest, axis).into_iter().map(|var| (var, this.begin_subtotal(var)));
            let totals = totals.collect_vec();
            this.repeat("next", [0.into(), GROUP.into()], 1, true, |this, next| {
                this.visit(nest, axis, first + next);
            });
            for (var, total) in totals {
                let subtotal = this.var(var);
                this.vars[var] = total;
                this.emit(Kind::Assign(this.var(var), Some(Binary::Add), subtotal));
            }
        });
        self.interior = None;
        edge(self, end..registers);
    }

    /// The registers that are valid in every lane and thread, wherever the piece begins.
    pub(super) fn unmasked(&self, id: AxisId) -> Range<usize> {
        let (f, lanes) = (self.f, self.f.axes[id].width() as i64);
        let (mut start, mut end) = (0, f.axes[id].registers() as i64);
        for less in f.validity(id, self.full) {
            let at_first =
                less.slack().substitute(|atom| (atom == Atom::Local(id)).then(Affine::default));
            let least = f.range(&at_first).low;
            match f.slope(&less.slack(), id) {
                Some(1) => start = start.max((lanes - least) / lanes),
                _ => end = end.min(least.max(0) / lanes),
            }
        }
        // An interleaved axis's registers aren't runs of the piece.
        let end = if f.axes[id].interleave > 1 { 0 } else { end };
        start.min(end) as usize..end as usize
    }

    fn visit(&mut self, nest: &Nest<'a>, axis: AxisId, register: Expr) {
        self.registers.push((axis, register));
        self.elements(nest);
        self.registers.pop();
    }

    /// The variables that the nest only adds floats to, all along `axis`.
    fn sums(&self, nest: &Nest<'a>, axis: AxisId) -> Vec<VarId> {
        let only_adds = |var: VarId| {
            let mut updates = nest.stmts.iter().filter(|stmt| stmt.kind.target() == Some(var));
            updates.all(|stmt| matches!(stmt.kind, ir::Kind::Update { op: Some(Binary::Add), .. }))
        };
        let sums = nest.stmts.iter().filter_map(|stmt| stmt.kind.target()).filter(|&id| {
            let var = &self.f.vars[id];
            var.dtype == DType::F32 && !var.axes.contains(&axis) && only_adds(id)
        });
        sums.unique().collect()
    }

    /// Redirects the variable to a new subtotal of zero, and gives its old place.
    fn begin_subtotal(&mut self, var: VarId) -> Option<Place> {
        let name = self.names.local("subtotal");
        let subtotal = self.declare(name, self.var(var).ty, &[], Storage::ZeroedRegisters);
        self.vars[var].replace(subtotal)
    }

    /// Those of `conditions` that the enclosing loops don't already ensure.
    pub(super) fn unproven(&self, mut conditions: Vec<Less>) -> Vec<Less> {
        conditions.retain(|less| self.interior.is_none() || less.edge_of != self.interior);
        conditions
    }

    pub(super) fn guards(&self, access: &Access) -> Vec<Less> {
        self.unproven(self.f.guards(access, self.full))
    }
}
