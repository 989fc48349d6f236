//! Emitting statements, scopes, and the loops over a thread's registers and lanes.

use super::Lower;
use crate::{
    DType,
    ir::AxisId,
    thread::{Expr, Intrinsic, Kind, Stmt},
};

/// The variable of an open loop that counts from 0 to a constant.
pub struct Counter {
    pub name: Expr,
    pub end: u64,
    pub step: usize,
}

impl Lower<'_> {
    pub(super) fn emit(&mut self, kind: Kind) {
        self.unrolled = self.unrolled.saturating_add(self.copies);
        self.out.push(Stmt { kind, at: self.at });
    }

    pub(super) fn call(&mut self, function: Intrinsic, args: impl Into<Vec<Expr>>) {
        self.emit(Kind::Do(Expr::call(function, args, DType::Bool)));
    }

    /// The statements that `lower` emits, in a scope of their own.
    pub(super) fn scope(&mut self, lower: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = (std::mem::take(&mut self.out), self.names.mark(), self.scratch, self.at);
        lower(self);
        self.names.release(outer.1);
        (self.scratch, self.at) = (outer.2, outer.3);
        std::mem::replace(&mut self.out, outer.0)
    }

    pub(super) fn when(&mut self, condition: Expr, lower: impl FnOnce(&mut Self)) {
        if condition.is_true() {
            return lower(self);
        }
        let body = self.scope(lower);
        self.emit(Kind::If(condition, body, Vec::new()));
    }

    /// A loop over `range`, or just its body if that runs once.
    pub(super) fn repeat(
        &mut self,
        name: &str,
        range: [Expr; 2],
        step: impl Into<Expr>,
        unroll: bool,
        lower: impl FnOnce(&mut Self, Expr),
    ) {
        let len = range[0].as_int().zip(range[1].as_int()).map(|(start, end)| end - start);
        let step: Expr = step.into();
        let constant = step.as_int().map(|step| step as usize);
        let trips = len.zip(constant).map(|(len, step)| (len.max(0) as usize).div_ceil(step));
        if trips == Some(1) {
            return lower(self, range[0].clone());
        }
        let outer = self.copies;
        self.copies = outer.saturating_mul(trips.filter(|_| unroll).unwrap_or(1));
        let (mark, ty) = (self.names.mark(), self.backend.index_type.into());
        let name = self.names.local(name);
        let (counter, open) = (Expr::name(&name, ty), self.counters.len());
        if let [Some(0), Some(end @ 1..)] = range.each_ref().map(Expr::as_int)
            && let Some(step) = constant
        {
            self.counters.push(Counter { name: counter.clone(), end: end as u64, step });
        }
        let body = self.scope(|this| lower(this, counter));
        self.counters.truncate(open);
        self.names.release(mark);
        self.copies = outer;
        self.emit(Kind::For { name, ty, range, step, unroll, body });
    }

    /// Lowers something for each of a thread's registers of these axes.
    pub(super) fn each_register(&mut self, axes: &[AxisId], lower: &mut dyn FnMut(&mut Self)) {
        self.each_register_unrolling(axes, self.backend.unrolled_trips, lower);
    }

    /// The same, unrolled if the nest has at most `most` iterations.
    pub(super) fn each_register_unrolling(
        &mut self,
        axes: &[AxisId],
        most: usize,
        lower: &mut dyn FnMut(&mut Self),
    ) {
        let Some((&id, inner)) = axes.split_first() else { return lower(self) };
        let (f, axis) = (self.f, &self.f.axes[id]);
        let trips = axes.iter().map(|&id| f.axes[id].registers()).fold(1, usize::saturating_mul);
        let range = [0.into(), axis.registers().into()];
        let unroll = trips <= most;
        self.repeat(axis.name.unwrap_or("i"), range, 1, unroll, |this, register| {
            this.registers.push((id, register));
            this.each_register_unrolling(inner, most, lower);
            this.registers.pop();
        });
    }

    /// Lowers something for each run of `step` of the next `len` elements of the vector.
    pub(super) fn each_lane(&mut self, len: usize, step: usize, lower: impl FnOnce(&mut Self)) {
        let first = self.first_lane();
        let name = if self.names.is_visible("v") { "e" } else { "v" };
        self.repeat(name, [0.into(), len.into()], step, !self.backend.simd, |this, lane| {
            this.at_lane(first + lane, lower);
        });
    }

    /// The current element of the vector, within `each_lane` or `at_lane`.
    pub(super) fn chosen_lane(&self) -> Expr {
        self.lane.clone().expect("a lane is chosen")
    }

    /// The current element of the vector, or the first of a whole vector.
    pub(super) fn first_lane(&self) -> Expr {
        self.lane.clone().unwrap_or_else(|| 0.into())
    }

    /// What the current element of the vector adds to an index along `axis`.
    pub(super) fn lane_along(&self, axis: AxisId) -> Expr {
        if self.f.axes[axis].vector > 1 { self.first_lane() } else { 0.into() }
    }

    pub(super) fn at_lane<T>(&mut self, lane: Expr, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.lane.replace(lane);
        let result = lower(self);
        self.lane = outer;
        result
    }
}
