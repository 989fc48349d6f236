//! Runs: adjacent elements that one instruction loads or stores, unless they straddle an edge.

use super::Lower;
use crate::{
    DType,
    ir::{AxisId, Binary, Function, Less},
    thread::{Expr, Intrinsic},
};

/// Where the valid elements are, relative to the first element of a run.
pub(super) struct Edges {
    /// The guards that are the same for the whole run.
    pub valid: Expr,
    /// The number of valid elements before the run. If negative, the run begins with that many
    /// invalid ones.
    pub before: Option<Expr>,
    /// The number of valid elements from the run's first on.
    pub after: Option<Expr>,
}

impl Edges {
    /// `before` and `after` for a run of `len`, with `valid` folded into `after`.
    pub fn bounds(self, len: usize) -> [Expr; 2] {
        let after = self.valid.select(self.after.unwrap_or_else(|| len.into()), 0.into());
        [self.before.unwrap_or_else(|| 0.into()), after]
    }
}

/// Whether the guards leave one unbroken stretch of `axis`, so that [`Edges`] can stand for them.
pub(super) fn are_edges(f: &Function, guards: &[Less], axis: AxisId) -> bool {
    guards.iter().all(|less| matches!(f.slope(&less.slack(), axis), Some(-1..=1)))
}

impl Lower<'_> {
    /// The edges of the run that begins at the current element.
    pub(super) fn edges(&mut self, guards: &[Less], axis: Option<AxisId>) -> Edges {
        let mut edges = Edges { valid: Expr::truth(), before: None, after: None };
        for less in guards {
            let (bound, room) = match axis.and_then(|axis| self.f.slope(&less.slack(), axis)) {
                Some(1) => (&mut edges.before, less.slack() - 1i64),
                Some(-1) => (&mut edges.after, less.slack()),
                _ => {
                    let first = self.first_lane();
                    edges.valid = edges.valid.and(self.at_lane(first, |this| this.less(less)));
                    continue;
                }
            };
            let wide = self.overflows(&room, less.edge_of.is_some());
            let room = self.sum(&room, wide);
            let room =
                if wide { Expr::call(Intrinsic::Saturated, [room], DType::I32) } else { room };
            *bound = bound.take().into_iter().chain([room]).reduce(|a, b| a.binary(Binary::Min, b));
        }
        edges
    }
}
