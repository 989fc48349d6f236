//! Runs: neighbours in memory that move at once, unless an edge crosses them.

use super::{Lower, indices::Global};
use crate::{
    DType, Size,
    ir::{Access, Affine, AxisId, Binary, BufferId, Function, Less},
    thread::{Expr, Kind},
};

/// Where the valid elements lie, seen from a run's first.
pub(super) struct Edges {
    /// Whether any may be touched.
    pub valid: Expr,
    /// How many precede it. Below zero, the run begins with invalid ones.
    pub before: Option<Expr>,
    /// How many there are from it on.
    pub after: Option<Expr>,
}

impl Edges {
    /// `before` and `after` for a run of `len`, which say it all.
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
                    let first = self.lane.clone().unwrap_or_else(|| 0.into());
                    edges.valid = edges.valid.and(self.at_lane(first, |this| this.less(less)));
                    continue;
                }
            };
            let room = self.affine(&room);
            *bound = bound.take().into_iter().chain([room]).reduce(|a, b| a.binary(Binary::Min, b));
        }
        edges
    }

    /// The edges of a vector's whole row, which tell a streaming store whose cache lines it fills.
    pub(super) fn row_edges(&mut self, access: &Access, axis: AxisId) -> [Expr; 2] {
        let (f, dims) = (self.f, &self.f.buffers[access.buffer].dims);
        let mut edges = self.edges(&f.guards(access, self.full), Some(axis));
        if let Some(at) = access.index.iter().position(|index| f.slope(index, axis) == Some(1)) {
            let (index, len) = (access.index[at].clone(), Affine::from(dims[at]));
            edges.before.get_or_insert_with(|| self.affine(&index));
            edges.after.get_or_insert_with(|| self.affine(&(len - index)));
        }
        edges.bounds(f.lanes())
    }

    /// Whether the tensor is large enough for its stores to stream, unless it never is.
    pub(super) fn is_streamed(&mut self, id: BufferId) -> Option<Expr> {
        let buffer = &self.f.buffers[id];
        let (mut least, mut dynamic) =
            (buffer.streams_from?.div_ceil(buffer.dtype.size()), Vec::new());
        for &dim in &buffer.dims {
            match dim {
                Size::Static(len) => least = least.div_ceil(len),
                Size::Dim { .. } => dynamic.push(dim),
            }
        }
        if least <= 1 {
            return Some(Expr::truth());
        }
        let dims = dynamic.into_iter().map(|dim| self.affine(&dim.into()));
        let count = dims.reduce(|count, dim| count.cast(DType::I64) * dim)?;
        let name = format!("{}_is_large", buffer.name.unwrap_or("tensor"));
        Some(self.global(Global::Streamed(id), &name, DType::Bool, |_, name| {
            Kind::Let(name, count.binary(Binary::Ge, least.min(i64::MAX as usize).into()))
        }))
    }
}
