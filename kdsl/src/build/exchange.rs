//! Exchanges along an axis, and the axis of its adjacent pairs.

use super::{Builder, Result};
use crate::{
    DType, Size,
    ir::{Affine, Axis, AxisId, Binary, Exchange, Op, Source, ValueId},
};

impl Builder {
    pub fn exchange(
        &mut self,
        value: ValueId,
        [from, to]: [AxisId; 2],
        source: Source,
    ) -> Result<ValueId> {
        let value = self.widen(value)?;
        let (dtype, had) = (self.dtype(value), self.f.values[value].axes.clone());
        if !had.contains(&from) {
            return Ok(value);
        }
        had.iter().try_for_each(|&axis| self.require_unshifted(axis))?;
        let value = if dtype == DType::Bool { self.cast(value, DType::I32)? } else { value };
        let axes = self.tile_axes(had.iter().map(|&axis| if axis == from { to } else { axis }))?;
        let op = Op::Exchange(Exchange { value, from, to, source });
        let moved = self.def_over(op, self.dtype(value), axes);
        self.f.values[moved].cuts |= self.f.values[value].cuts;
        self.cast(moved, dtype)
    }

    /// The length of a piece that `method` runs along. One block must hold all of it.
    pub fn held_span(&self, id: AxisId, method: &str) -> Result<usize> {
        let axis = &self.f.axes[id];
        if self.is_cut(id) || axis.cluster {
            return self.invalid(format!(
                "`{method}` stays within a block, but several blocks share {}; use `steps`, or \
                 `split` it and give the blocks the outer axis",
                self.describe(id)
            ));
        }
        self.require_unshifted(id)?;
        self.span(id, method)
    }

    /// An axis with an element for each adjacent pair of `id`, in the thread that has the pair.
    pub fn pairs(&mut self, id: AxisId) -> Result<AxisId> {
        self.require_unshifted(id)?;
        let (of, span) = (self.f.axes[id].clone(), self.span(id, "pairs")?);
        let numbers = [of.origin.clone(), span.into(), of.extent.into()];
        let is_even = |n: &Affine| self.f.multiple(n).is_multiple_of(2);
        let (Size::Static(extent), true) = (of.extent, numbers.iter().chain(&of.end).all(is_even))
        else {
            return self.invalid(format!(
                "`pairs` needs {} to have a static, even length, and pieces that begin and end at \
                 even indices",
                self.describe(id)
            ));
        };
        let origin = self.halve(of.origin.clone())?;
        let end = of.end.clone().map(|end| self.halve(end)).transpose()?;
        let vector = if self.f.is_cuda() { of.vector.div_ceil(2) } else { of.vector };
        let (root, extent, span) =
            (self.f.axes.next_id(), Size::Static(extent / 2), Some(span / 2));
        let (parent, rest_of, pairs_of, is_range) = (None, None, Some(id), false);
        Ok(self.f.axes.push(Axis {
            root,
            parent,
            rest_of,
            pairs_of,
            extent,
            origin,
            span,
            end,
            is_range,
            vector,
            ..of
        }))
    }

    fn halve(&mut self, even: Affine) -> Result<Affine> {
        let half = even.clone().map(|n| n / 2);
        if half.clone() * 2 == even {
            Ok(half)
        } else {
            self.uniform(Binary::Div, even, 2i64.into())
        }
    }

    /// The axis that `pairs` was made from.
    pub fn paired(&self, pairs: AxisId) -> Result<AxisId> {
        self.f.axes[pairs].pairs_of.map_or_else(
            || self.invalid(format!("{} must be just what `pairs()` gave", self.describe(pairs))),
            Ok,
        )
    }
}
