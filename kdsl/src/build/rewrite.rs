//! Rematerialises indices: in other layouts of their axes, or for another iteration of a loop.
//!
//! A thread has only its own elements of `ids.load(m)`. When other threads are to make the access
//! that this indexes, they load and compute their own, which costs less than a barrier.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Builder, Result};
use crate::{
    DType,
    ir::{Access, Affine, Atom, AxisId, Function, LoopId, Op, ValueId},
};

/// A longer chain of operations moves through shared memory instead.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Rewrite {
    axes: HashMap<AxisId, AxisId>,
    values: HashMap<ValueId, ValueId>,
    /// A loop, and what stands for its counter.
    step: Option<(LoopId, Affine)>,
    depth: usize,
}

/// Whether the operation can be rematerialised: it gives the same result anywhere later in the
/// kernel.
pub fn is_repeatable(f: &Function, op: &Op) -> bool {
    match op {
        Op::Const(_) | Op::Affine(_) | Op::Scalar(_) | Op::Valid(_) => true,
        Op::Unary(..) | Op::Binary(..) | Op::Select(..) | Op::Cast(_) | Op::Bitcast(_) => true,
        Op::Load(access) => f.is_read_only(access.buffer),
        _ => false,
    }
}

impl Rewrite {
    /// Replaces the first axis of each pair by the second, which is a layout or a piece of it.
    pub fn of_layouts(pairs: impl IntoIterator<Item = (AxisId, AxisId)>) -> Self {
        Self { axes: pairs.into_iter().collect(), ..Self::default() }
    }

    /// Moves to the iteration that begins at `step`. The caller must [`repeat`](Self::repeat) the
    /// tiles that change between iterations, in their order.
    pub fn of_trip(id: LoopId, step: Affine) -> Self {
        Self { step: Some((id, step)), ..Self::default() }
    }

    pub fn access(&mut self, b: &mut Builder, access: &Access) -> Result<Access> {
        Ok(Access {
            axes: self.axes(b, &access.axes)?,
            index: access.index.iter().map(|index| self.affine(b, index)).try_collect()?,
            clamped: access.clamped.map(|axis| self.axis(b, axis)).transpose()?,
            ..access.clone()
        })
    }

    fn axes(&mut self, b: &mut Builder, axes: &[AxisId]) -> Result<Vec<AxisId>> {
        let axes: Vec<_> = axes.iter().map(|&axis| self.axis(b, axis)).try_collect()?;
        Ok(axes.into_iter().filter(|&axis| !b.f.axes[axis].is_unit()).collect())
    }

    fn axis(&mut self, b: &mut Builder, id: AxisId) -> Result<AxisId> {
        if let Some(&new) = self.axes.get(&id) {
            return Ok(new);
        }
        let old = b.f.axes[id].clone();
        if b.f.axes_of(&old.origin).iter().any(|row| self.axes.contains_key(row)) {
            b.require_unshifted(id)?;
        }
        let origin = self.affine(b, &old.origin)?;
        let end = old.end.as_ref().map(|end| self.affine(b, end)).transpose()?;
        if (&origin, &end) == (&old.origin, &old.end) {
            return Ok(id);
        }
        let new = b.derive(id, |axis| (axis.origin, axis.end) = (origin, end));
        self.axes.insert(id, new);
        Ok(new)
    }

    fn affine(&mut self, b: &mut Builder, affine: &Affine) -> Result<Affine> {
        let mut sum = Affine::from(affine.constant);
        for &(atom, coefficient) in &affine.terms {
            let term = match (atom, &self.step) {
                (Atom::Step(id), Some((moved, step))) if id == *moved => step.clone(),
                (Atom::Value(value), _) => Atom::Value(self.value(b, value)?).into(),
                (Atom::Index(old), _) => self.axis(b, old).map(|new| b.index(new))?,
                (Atom::Local(old), _) => {
                    let (new, origin) = (self.axis(b, old)?, b.f.axes[old].origin.clone());
                    b.f.localize(&b.index(new)) - self.affine(b, &origin)?
                }
                _ => atom.into(),
            };
            sum = sum + term * coefficient;
        }
        Ok(sum)
    }

    fn value(&mut self, b: &mut Builder, id: ValueId) -> Result<ValueId> {
        if let Some(&new) = self.values.get(&id) {
            return Ok(new);
        }
        let value = &b.f.values[id];
        if !value.axes.iter().any(|axis| self.axes.contains_key(axis)) {
            return Ok(id);
        }
        if self.depth < MAX_DEPTH && is_repeatable(&b.f, &value.op) {
            return self.repeat(b, id);
        }
        let (dtype, axes) = (value.dtype, value.axes.clone());
        let numbers = if dtype == DType::Bool { b.cast(id, DType::I32)? } else { id };
        let shared = b.share(numbers, axes)?;
        b.f.buffers[shared.buffer].name = Some("indices");
        let shared = self.access(b, &shared)?;
        let numbers = b.load(shared)?;
        let new = b.cast(numbers, dtype)?;
        self.values.insert(id, new);
        Ok(new)
    }

    /// Defines the tile anew, from its rewritten operands.
    pub fn repeat(&mut self, b: &mut Builder, id: ValueId) -> Result<ValueId> {
        let old = b.f.values[id].clone();
        self.depth += 1;
        let axes = self.axes(b, &old.axes)?;
        let op = match old.op {
            Op::Affine(affine) => Op::Affine(self.affine(b, &affine)?),
            Op::Load(access) => Op::Load(self.access(b, &access)?),
            Op::Valid(axis) => Op::Valid(self.axis(b, axis)?),
            Op::Unary(op, x) => Op::Unary(op, self.value(b, x)?),
            Op::Binary(op, x, y) => Op::Binary(op, self.value(b, x)?, self.value(b, y)?),
            Op::Select(c, x, y) => {
                Op::Select(self.value(b, c)?, self.value(b, x)?, self.value(b, y)?)
            }
            Op::Cast(x) => Op::Cast(self.value(b, x)?),
            Op::Bitcast(x) => Op::Bitcast(self.value(b, x)?),
            constant => constant,
        };
        self.depth -= 1;
        let new = b.def(op, old.dtype, &axes)?;
        b.f.values[new].name = old.name;
        self.values.insert(id, new);
        Ok(new)
    }
}
