//! Variables, loops, and the last block to finish.

use super::{Builder, Operand, Result};
use crate::{
    DType, Size,
    ir::{Affine, Atom, AxisId, Binary, CutId, Cuts, Kind, Loop, LoopId, Op, ValueId, Var, VarId},
    program::MAX_STRIDE,
};

const MAX_STAGES: usize = 8;
/// The blocks of a CPU's grid-stride loop: enough tasks to keep a large pool even.
const CPU_BLOCKS: usize = 256;

impl Builder {
    pub fn declare(&mut self, axes: &[AxisId], initial: Operand) -> Result<VarId> {
        let initial = self.tile(initial, None)?;
        let initial = self.widen(initial)?;
        let axes = self.var_axes(&[axes, &self.f.values[initial].axes].concat())?;
        let dtype = self.dtype(initial);
        let var = self.f.vars.push(Var { name: None, dtype, axes });
        self.push(Kind::Declare(var, initial));
        Ok(var)
    }

    /// These axes, and those along which their origins vary.
    pub fn var_axes(&self, axes: &[AxisId]) -> Result<Vec<AxisId>> {
        self.tile_axes(axes.iter().flat_map(|&axis| self.f.axes_of(&self.index(axis))))
    }

    pub fn read(&mut self, var: VarId) -> ValueId {
        let Var { dtype, axes, .. } = self.f.vars[var].clone();
        self.def_over(Op::Get(var), dtype, axes)
    }

    /// `var = value`, or `var = op(var, value)`.
    pub fn update(&mut self, var: VarId, op: Option<Binary>, value: Operand) -> Result<()> {
        let Var { dtype, axes, .. } = self.f.vars[var].clone();
        let value = self.tile(value, Some(dtype))?;
        let value = self.widen(value)?;
        if self.dtype(value) != dtype || (op.is_some() && dtype == DType::Bool) {
            return self.invalid(format!(
                "a variable of {dtype} can't take this tile of {}; convert the tile, or start the \
                 variable with `Var::full` of another type",
                self.dtype(value)
            ));
        }
        self.require_within(value, &axes, "the variable")?;
        self.push(Kind::Update { var, op, value });
        Ok(())
    }

    /// A loop over the pieces of `step` elements of an axis, and the axis of one such piece.
    pub fn steps(&mut self, id: AxisId, step: usize) -> Result<(LoopId, AxisId)> {
        self.require_piece(step)?;
        let axis = self.f.axes[id].clone();
        // Every thread of a block, and every block of a cluster, makes the same number of
        // iterations.
        let fixed = axis.span.filter(|_| axis.shifted || axis.cluster);
        let exact = fixed.is_some_and(|span| span.is_multiple_of(step));
        let end = match &axis.end {
            Some(end) if exact => end.clone(),
            _ => self.end(id)?,
        };
        self.name_uniform(&end, "end");
        let len = fixed.map_or_else(|| end.clone() - axis.origin.clone(), Affine::from);
        // Interval arithmetic forgets that `end` is within a span of the origin, so the bound is
        // made explicit.
        let len = match (axis.span, &axis.end) {
            (Some(span), Some(end)) if !self.f.at_most(&len, &span.into()) => {
                self.uniform(Binary::Min, end.clone() - axis.origin.clone(), span.into())?
            }
            _ => len,
        };
        self.name_uniform(&len, "len");
        let divides = self.f.multiple(&len).is_multiple_of(step as u64);
        let ragged = !divides || (fixed.is_some() && axis.end.is_some());
        let single = len.as_constant().is_some_and(|len| len <= step as i64);
        let ends_ragged = ragged && fixed.is_none();
        let this = Loop { ragged: ends_ragged, ..Loop::new(len, step) };
        let this = self.f.loops.push(this);
        let piece = self.derive(id, |axis| {
            if !single {
                axis.origin = axis.origin.clone() + Atom::Step(this);
            }
            (axis.span, axis.end) = (Some(step), ragged.then_some(end));
            axis.is_range = false;
            axis.ragged_in = fixed.is_none().then_some(this);
        });
        Ok((this, piece))
    }

    /// As `steps`, for a grid-stride loop.
    pub fn grid_steps(&mut self, id: AxisId, step: usize) -> Result<(LoopId, AxisId)> {
        self.require_whole(id, "grid_steps")?;
        if self.open.len() > 1 || self.f.strided.is_some() {
            return self.invalid("a kernel has one `grid_steps`, outside its other loops");
        }
        let (cut, first) = (self.f.grid.next_id(), self.blocks(id, step)?);
        let extent = self.f.axes[id].extent;
        if self.f.axes[first].cuts == 0 {
            return self.steps(first, step);
        }
        let most = CPU_BLOCKS.min(MAX_STRIDE / step) * step;
        if !self.f.is_cuda() && !matches!(extent, Size::Static(len) if len <= most) {
            self.f.grid[cut].0.extent = Size::Static(most);
        }
        self.f.strided = Some(cut);
        let len = Affine::from(extent) - Atom::Block(cut);
        let stride = Some(Affine::from(Atom::Blocks(cut)) * step as i64);
        let this = self.f.loops.push(Loop { stride, ..Loop::new(len, step) });
        Ok((this, self.derive(first, |axis| axis.origin = axis.origin.clone() + Atom::Step(this))))
    }

    /// `(a, b)` such that `a < b` exactly when `condition` holds. `what` names the caller in an
    /// error.
    pub fn as_less(&mut self, condition: ValueId, what: &str) -> Result<(Affine, Affine)> {
        if self.dtype(condition) != DType::Bool || !self.f.values[condition].axes.is_empty() {
            return self.invalid(format!(
                "`{what}` takes a single comparison, the same for the whole block; \
                 `select` chooses by element"
            ));
        }
        Ok(match self.f.values[condition].op {
            Op::Binary(Binary::Lt, a, b) if self.dtype(a) == DType::I32 => {
                (self.f.affine(a), self.f.affine(b))
            }
            _ => {
                let truth = self.cast(condition, DType::I32)?;
                (Affine::default(), self.f.affine(truth))
            }
        })
    }

    pub fn stages(&mut self, id: LoopId, stages: usize) -> Result<()> {
        if !(1..=MAX_STAGES).contains(&stages) {
            return self.limit(format!("a loop has 1 to {MAX_STAGES} stages, not {stages}"));
        }
        let this = &self.f.loops[id];
        if this.stride.is_some() && stages > 1 {
            return self.invalid("`grid_steps` has no `stages`; give them to a loop within it");
        }
        self.require_piece(stages * this.step)?;
        let repeats = self.f.range(&this.len).high > this.step as i64;
        self.f.loops[id].stages = if self.f.is_cuda() && repeats { stages } else { 1 };
        Ok(())
    }

    /// The cuts of `axes` and of a grid-stride loop, and the number of blocks (or of clusters)
    /// along those cuts.
    pub fn blocks_along(&mut self, axes: &[AxisId]) -> Result<(Cuts, Affine)> {
        let strided = self.f.strided.map_or(0, CutId::bit);
        let cuts = axes.iter().fold(strided, |cuts, &axis| cuts | self.f.axes[axis].cuts);
        let mut blocks = Affine::from(1i64);
        for (id, &(cut, _)) in self.f.grid.clone().iter() {
            if cuts & id.bit() != 0 {
                let padded = Affine::from(cut.extent) + (cut.piece - 1);
                let count = match self.f.strided == Some(id) {
                    true => Atom::Blocks(id).into(),
                    false => self.uniform(Binary::Div, padded, cut.piece.into())?,
                };
                blocks = self.uniform(Binary::Mul, blocks, count)?;
            }
        }
        Ok((cuts, blocks))
    }
}
