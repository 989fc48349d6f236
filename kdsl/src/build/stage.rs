//! Copies from a tensor to shared memory.

use itertools::Itertools;

use super::{Builder, Operand, Result, divisions::Division};
use crate::{
    Size,
    ir::{Access, Affine, Atom, AxisId, Binary, Kind, LoopId, Shared},
};

/// An index `(start + local) / times`, by which `times` neighbours along an axis read the same
/// element.
struct Repeats {
    dimension: usize,
    start: Affine,
    times: usize,
}

impl Builder {
    /// Copies a view of a tensor to shared memory, ahead of its iteration if `within` is pipelined.
    pub fn stage(&mut self, from: Access, within: Option<LoopId>) -> Result<Access> {
        let buffer = self.f.buffers[from.buffer].clone();
        if buffer.shared().is_some() {
            return self.invalid("this view is of shared memory already; drop the `stage`");
        }
        let mut from = self.divide_starts(from)?;
        let mut axes = from.axes.clone();
        if self.f.is_cuda() {
            // The contiguous axis stays innermost, so that the copy moves 16 bytes at a time.
            axes.sort_by_key(|&axis| self.f.pitch(&from, axis) == Some(1));
        } else {
            axes.sort_by_key(|&axis| self.f.axes[axis].vector > 1);
        }
        let (stored, mut index): (Vec<_>, Vec<_>) =
            axes.iter().map(|&axis| self.drop_repeats(&mut from, axis)).collect::<Result<_>>()?;
        let within = within.filter(|&id| self.f.loops[id].stages > 1);
        let slots = within.map_or(1, |id| self.f.loops[id].stages);
        let zero_filled = self.f.is_cuda();
        let shared = Shared { axes: stored, slots, zero_filled, ..Shared::default() };
        let mut to = self.shared_buffer(buffer.dtype, shared)?;
        if let Some(id) = within {
            let slot =
                self.known_slot().map_or_else(|| self.slot(id, Atom::Step(id).into()), Ok)?;
            to.index.insert(0, slot.clone());
            index.insert(0, slot);
        }
        self.push(Kind::Copy { to: to.clone(), from });
        Ok(Access { index, axes, ..to })
    }

    /// Rewrites `from` to read each element once, if it repeats them along `axis` as `k / 8` does.
    /// Gives the axis to copy, and the position on it of each element of `axis`.
    fn drop_repeats(&mut self, from: &mut Access, axis: AxisId) -> Result<(AxisId, Affine)> {
        let Some(Repeats { dimension, start, times }) = self.repeats(from, axis) else {
            return Ok((axis, Atom::Local(axis).into()));
        };
        let distinct = self.axis(Size::Static(self.span(axis, "stage")?.div_ceil(times)))?;
        self.f.axes[distinct].name = self.f.axes[axis].name;
        let first = self.uniform(Binary::Div, start, times.into())?;
        self.name_uniform(&first, "first_row");
        from.index[dimension] = first + self.index(distinct);
        from.axes.iter_mut().filter(|old| **old == axis).for_each(|old| *old = distinct);
        let local = self.affine(Atom::Local(axis).into(), &[])?;
        let place = self.binary(Binary::Div, local.into(), Operand::Int(times as i64))?;
        Ok((distinct, self.f.affine(place)))
    }

    fn repeats(&self, from: &Access, axis: AxisId) -> Option<Repeats> {
        let (f, span) = (&self.f, self.f.axes[axis].span? as u64);
        let along = from.index.iter().positions(|index| f.slope(index, axis) != Some(0));
        let dimension = along.exactly_one().ok()?;
        let division = Division::of(f, from.index[dimension].as_value()?);
        let Division { dividend, divisor, .. } = division.filter(|it| it.op == Binary::Div)?;
        let (dividend, times) = (f.localize(&dividend), divisor.as_constant()? as u64);
        let start = dividend.clone() - Atom::Local(axis);
        // The piece begins a run of repeats, or else lies within one.
        let unit = if times.is_multiple_of(span) { span } else { times };
        let fits = f.is_read_only(from.buffer)
            && f.axes_of(&start).is_empty()
            && f.fits(&dividend)
            && f.range(&start).low >= 0
            && f.multiple(&start).is_multiple_of(unit);
        fits.then_some(Repeats { dimension, start, times: times as usize })
    }

    /// In the body of a pipelined loop, the slot of its copies so far.
    pub(super) fn known_slot(&self) -> Option<Affine> {
        self.open.last().into_iter().flatten().find_map(|stmt| match &stmt.kind {
            Kind::Copy { to, .. } => to.index.first().cloned(),
            _ => None,
        })
    }

    /// The slot of a pipelined loop's buffers that serves the iteration that begins at `step`.
    pub fn slot(&mut self, id: LoopId, step: Affine) -> Result<Affine> {
        let (size, stages) = (self.f.loops[id].step, self.f.loops[id].stages);
        let trip = self.uniform(Binary::Div, step, size.into())?;
        let slot = self.uniform(Binary::Rem, trip, stages.into())?;
        self.name_uniform(&slot, "slot");
        Ok(slot)
    }
}
