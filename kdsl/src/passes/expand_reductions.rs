//! Turns a reduction into its steps: registers, then the lanes of a warp or a vector, then shared
//! memory for the other warps and the cluster's other blocks.

mod exchange;
mod shuffles;

use itertools::Itertools;

use self::shuffles::Shuffles;
use super::{accumulator, count_reads, define_as, masking::mask, prune, rebuild};
use crate::{
    DType, Size,
    build::{Builder, Operand, Result},
    ir::{AxisId, Binary, Digit, Function, Kind, Op, ValueId, Var, VarId, WARP},
};

pub fn run(f: Function) -> Result<Function> {
    let reads = count_reads(&f);
    let f = rebuild(f, |b, kind, next| {
        let Kind::Def(id) = kind else { return keep(b, kind) };
        let Op::Reduce { op, value, over, partial } = b.f.values[id].op.clone() else {
            return keep(b, kind);
        };
        let terms = mask(b, value, &over, identity(op, b.dtype(value)))?;
        let result = b.f.values[id].axes.clone();
        let mut kept = b.f.values[value].axes.clone();
        kept.retain(|axis| !over.contains(axis));
        let rests: Vec<_> = over.iter().map(|&axis| b.rest(axis)).try_collect()?;
        let local = kept.iter().all(|axis| result.contains(axis))
            && kept.len() == result.len()
            && rests.iter().all(|&rest| b.f.axes[rest].is_unit());
        if !partial && !local {
            let reduction = Reduction { op, kept, rests, result: id };
            return reduction.complete(b, terms).map(|()| false);
        }
        if let Some(var) = accumulator(&b.f, id, reads[id], next).filter(|_| op == Binary::Add) {
            b.push(Kind::Update { var, op: Some(op), value: terms });
            return Ok(true);
        }
        let var = fold(b, op, terms, &result)?;
        define_as(b, id, var);
        Ok(false)
    })?;
    // `as_search` leaves the selects that it matched unused.
    prune::run(f)
}

fn keep(b: &mut Builder, kind: Kind) -> Result<bool> {
    b.push(kind);
    Ok(false)
}

fn identity(op: Binary, dtype: DType) -> Operand {
    match (op, dtype) {
        (Binary::Max, DType::F32) => Operand::Float(f32::NEG_INFINITY),
        (Binary::Min, DType::F32) => Operand::Float(f32::INFINITY),
        (Binary::Max, DType::I32) => Operand::Int(i32::MIN.into()),
        (Binary::Min, DType::I32) => Operand::Int(i32::MAX.into()),
        (Binary::Min, _) => Operand::Int(u32::MAX.into()),
        _ => Operand::Int(0),
    }
}

/// A new variable over `axes` into which each thread has combined all that it holds of `terms`.
fn fold(b: &mut Builder, op: Binary, terms: ValueId, axes: &[AxisId]) -> Result<VarId> {
    let name = match op {
        Binary::Max => "most",
        Binary::Min => "least",
        _ => "sum",
    };
    let (dtype, axes) = (b.dtype(terms), b.var_axes(axes)?);
    if let Some((conditions, index, along)) = as_search(&b.f, op, terms, &axes) {
        let none = b.tile(identity(op, dtype), Some(dtype))?;
        let var = b.f.vars.push(Var { name: Some(name), dtype, axes });
        b.push(Kind::Declare(var, none));
        b.push(Kind::First { var, conditions, index, along });
        return Ok(var);
    }
    // A lone term starts its sum, since no compiler may drop the addition in `0 + x`. A maximum
    // always starts from its identity, which discards a NaN.
    let single = op == Binary::Add && !b.f.loses_elements(terms, &axes);
    let start = if single { terms } else { b.tile(identity(op, dtype), Some(dtype))? };
    let var = b.f.vars.push(Var { name: Some(name), dtype, axes });
    b.push(Kind::Declare(var, start));
    if !single {
        b.push(Kind::Update { var, op: Some(op), value: terms });
    }
    Ok(var)
}

/// Matches a GPU's search for the least index at which something holds: the minimum of
/// `select(condition, index, i32::MAX)`, for an index that grows along the one axis that the thread
/// folds. That is the first hit, which needs no comparison of indices. Gives the conditions, the
/// index and the axis.
fn as_search(
    f: &Function,
    op: Binary,
    mut terms: ValueId,
    kept: &[AxisId],
) -> Option<(Vec<ValueId>, ValueId, AxisId)> {
    let is_folded = |id: &&AxisId| !kept.contains(id) && f.words(&[**id], DType::I32) > 1;
    let &along = f.values[terms].axes.iter().filter(is_folded).exactly_one().ok()?;
    let mut conditions = Vec::new();
    while let Op::Select(condition, hit, none) = f.values[terms].op
        && f.affine(none).as_constant() == Some(i32::MAX.into())
    {
        conditions.push(condition);
        terms = hit;
    }
    let Op::Affine(index) = &f.values[terms].op else { return None };
    let fits = f.is_cuda()
        && op == Binary::Min
        && !conditions.is_empty()
        && f.vector_axis(kept).is_none()
        && f.fits(&f.localize(index))
        && f.slope(index, along) > Some(0);
    fits.then_some((conditions, terms, along))
}

/// The parts of `digits` that lie within a warp, for a tile whose other axes are `held`.
fn lanes_to_cross(
    f: &Function,
    op: Binary,
    dtype: DType,
    digits: &[Digit],
    held: &[AxisId],
) -> Vec<Digit> {
    let low =
        digits.iter().map(|digit| digit.split_at_warp().0).filter(|low| low.size > 1).collect_vec();
    // `redux.sync` finds an integer's minimum or maximum over a whole warp, and replicas don't
    // change it.
    let mut others = held.iter().flat_map(|&axis| &f.axes[axis].digits);
    let whole_warp = op != Binary::Add
        && !dtype.is_float()
        && !low.is_empty()
        && f.threads.is_multiple_of(WARP)
        && others.all(|digit| digit.stride.is_multiple_of(WARP));
    if whole_warp { vec![Digit { stride: 1, size: WARP }] } else { low }
}

struct Reduction {
    op: Binary,
    /// The operand's other axes.
    kept: Vec<AxisId>,
    /// The threads, lanes and blocks along the reduced axes.
    rests: Vec<AxisId>,
    result: ValueId,
}

impl Reduction {
    fn complete(&self, b: &mut Builder, terms: ValueId) -> Result<()> {
        let (op, dtype) = (self.op, b.dtype(terms));
        let lanes = b.f.vector_axis(&self.rests);
        let digits =
            self.rests.iter().flat_map(|&rest| b.f.axes[rest].digits.clone()).collect_vec();
        let (mut parts, high) = (Vec::new(), digits.iter().map(|digit| digit.split_at_warp().1));
        for high in high.filter(|high| high.size > 1) {
            let part = b.axis(Size::Static(high.size))?;
            b.f.axes[part].name = Some("part");
            parts.push(b.over(part, high)?);
        }
        let held = [&parts, &self.kept, lanes.as_slice()].concat();
        let cluster = self.rests.iter().any(|&rest| b.f.axes[rest].cluster);
        let result = b.f.values[self.result].axes.clone();
        let moves =
            result.iter().any(|axis| !self.kept.contains(axis)) || result.len() != self.kept.len();
        let exchanges = cluster || moves || !parts.is_empty();
        let low = lanes_to_cross(&b.f, op, dtype, &digits, &held);
        let (shuffles, mut kept) =
            (Shuffles::plan(&b.f, op, &self.kept, low, !exchanges), self.kept.clone());
        let var = fold(b, op, terms, &held)?;
        let mut var = shuffles.build(b, var, &mut kept)?;
        if lanes.is_some() {
            let (vectors, axes) = (b.read(var), b.tile_axes(self.kept.iter().copied())?);
            let combined = b.def_over(Op::AcrossLanes(op, vectors), dtype, axes);
            let name = b.f.vars[var].name.replace("lanes");
            var = b.declare(&[], combined.into())?;
            b.f.vars[var].name = name;
        }
        if exchanges {
            var = self.exchange(b, var, parts, &kept, cluster)?;
        }
        define_as(b, self.result, var);
        Ok(())
    }
}
