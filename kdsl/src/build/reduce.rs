//! Reductions and matrix products.

use itertools::Itertools;

use super::{Builder, Result};
use crate::{
    DType,
    ir::{Access, AxisId, Binary, Op, ValueId},
};

impl Builder {
    /// Combines `value` along `over`. Each axis in `to` replaces the one that it was made from.
    pub fn reduce(
        &mut self,
        op: Binary,
        value: ValueId,
        over: &[AxisId],
        to: &[AxisId],
        partial: bool,
    ) -> Result<ValueId> {
        let value = self.widen(value)?;
        if self.dtype(value) == DType::Bool {
            return self.invalid("a comparison can't be reduced; convert it with `.i32()`");
        }
        let had = self.f.values[value].axes.clone();
        over.iter().try_for_each(|&axis| self.require_reducible(axis, &had))?;
        let over = over.iter().copied().filter(|axis| had.contains(axis)).unique().collect_vec();
        let mut axes = had.iter().copied().filter(|axis| !over.contains(axis)).collect_vec();
        for &kept in &axes {
            let rows = self.f.axes_of(&self.f.axes[kept].origin);
            if let Some(&row) = rows.iter().find(|row| over.contains(row)) {
                let (kept, row) = (self.describe(kept), self.describe(row));
                return self.invalid(format!(
                    "{kept} is aligned anew for each element of {row}, so reduce along both"
                ));
            }
        }
        let kept = axes.clone();
        for &new in to {
            self.replace_axis(&mut axes, new)?;
        }
        // A tile omits unit axes, so the result couldn't record which new axis replaces the old
        // one. The change of layout becomes a step of its own.
        if axes[..kept.len()].iter().any(|&new| self.f.axes[new].is_unit()) {
            let total = self.reduce(op, value, &over, &[], false)?;
            let shared = self.share(total, kept)?;
            let moved = self.relayout(shared, to)?;
            return self.load(moved);
        }
        axes.sort_by_key(|axis| to.iter().position(|new| new == axis));
        if partial {
            for &axis in &over {
                axes.push(self.rest(axis)?);
            }
        }
        let axes = self.tile_axes(axes)?;
        if over.is_empty() && axes == had {
            return Ok(value);
        }
        Ok(self.def_over(Op::Reduce { op, value, over, partial }, self.dtype(value), axes))
    }

    fn replace_axis(&self, axes: &mut Vec<AxisId>, new: AxisId) -> Result<()> {
        let f = &self.f;
        match self.source_of(new, axes)?.map(|at| &mut axes[at]) {
            Some(old) if f.axes[*old].cluster && !f.axes[new].cluster => self.invalid(format!(
                "a cluster's blocks share {}, so its new layout must have the `cluster` too",
                self.describe(*old)
            )),
            Some(old) => {
                *old = new;
                self.require_unshifted(new)
            }
            // A tile omits an axis of one element, so there is none to replace.
            None if f.holds_at_most_one(new) => {
                axes.push(new);
                Ok(())
            }
            None => self.invalid(format!(
                "{} wasn't made from any axis that the result has; use `piece` or `spread`",
                self.describe(new)
            )),
        }
    }

    fn require_reducible(&self, id: AxisId, had: &[AxisId]) -> Result<()> {
        let (axis, name) = (&self.f.axes[id], self.describe(id));
        if self.is_cut(id) {
            return self.invalid(format!(
                "{name} is cut into blocks, and a block sees only its own piece; use `steps` or \
                 `cluster`, or `split` it and finish the sum in `last_block`"
            ));
        }
        if !had.contains(&id) && !axis.is_unit() {
            let has = had.iter().map(|&axis| self.describe(axis)).join(", ");
            let has = if has.is_empty() { "no axes".into() } else { has };
            let advice = self.advice(&[&[id], had].concat(), "reduce along an axis that it has");
            return self
                .invalid(format!("the tile doesn't vary along {name}; it has {has}; {advice}"));
        }
        Ok(())
    }

    /// Refuses an axis that a cluster shares. A block could reach only its own share of it, while a
    /// CPU, which has no clusters, would reach it all.
    pub fn require_no_cluster(&self, id: AxisId, method: &str) -> Result<()> {
        if self.f.axes[id].cluster {
            return self.invalid(format!(
                "`{method}` stays within a block, but a cluster shares {}; `split` it, and give the \
                 cluster the outer axis",
                self.describe(id)
            ));
        }
        Ok(())
    }

    pub fn dot(&mut self, a: ValueId, b: Access, k: AxisId) -> Result<ValueId> {
        let left = self.f.values[a].axes.clone();
        [&left, &b.axes].into_iter().try_for_each(|axes| self.require_reducible(k, axes))?;
        self.require_no_cluster(k, "dot")?;
        let dtypes = [self.dtype(a), self.f.buffers[b.buffer].dtype];
        let sums = match dtypes {
            [a, b] if a.is_float() && b.is_float() => DType::F32,
            [DType::I8 | DType::U8, DType::I8 | DType::U8] => DType::I32,
            [a, b] => {
                return self.invalid(format!(
                    "`dot` multiplies two floats or two 8-bit integers, not {a} and {b}; convert \
                     with `.cast(..)`"
                ));
            }
        };
        let axes = self.tile_axes(left.iter().chain(&b.axes).copied().filter(|&axis| axis != k))?;
        Ok(self.def_over(Op::Dot { a, b, k }, sums, axes))
    }
}
