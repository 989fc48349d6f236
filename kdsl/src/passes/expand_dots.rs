//! Turns a `dot` into tensor-core instructions where its operands have the layout of fragments, and
//! into a loop of 32-bit products where they don't.

mod fragments;
mod warpgroups;

use itertools::Itertools;

use self::fragments::Fragments;
use super::{accumulator, count_reads, define_as, masking::mask, prune, rebuild};
use crate::{
    DType, Fallback,
    build::{Builder, Operand, Result},
    ir::{Access, Affine, AxisId, Binary, Digit, Function, Kind, Op, ValueId, VarId, walk},
};

pub fn run(f: Function) -> Result<Function> {
    let reads = count_reads(&f);
    let mut changed = Vec::new();
    walk(&f.body, &mut |stmt| {
        if let Kind::Atomic { to, .. } = &stmt.kind {
            changed.push(to.buffer);
        }
    });
    let f = rebuild(f, |b, kind, next| {
        let dot =
            if let Kind::Def(id) = kind { Some((id, b.f.values[id].op.clone())) } else { None };
        let Some((id, Op::Dot { a, b: view, k })) = dot else {
            b.push(kind);
            return Ok(false);
        };
        // `wgmma` keeps only about 14 bits of a sum of 8-bit floats, so each starts from zero.
        let is_fp8_on_hopper =
            |dtype: DType| b.f.is_hopper() && dtype.is_float() && dtype.size() == 1;
        let needs_own_sums =
            is_fp8_on_hopper(b.dtype(a)) && is_fp8_on_hopper(b.f.buffers[view.buffer].dtype);
        let given = accumulator(&b.f, id, reads[id], next).filter(|_| !needs_own_sums);
        let var = match given {
            Some(var) => var,
            None => {
                let zero = b.tile(Operand::Int(0), Some(b.dtype(id)))?;
                b.declare(&b.f.values[id].axes.clone(), zero.into())?
            }
        };
        match choose(b, a, &view, k)? {
            Some(ref fragments)
                if warpgroups::start(
                    b,
                    (var, given.is_some()),
                    (a, &view, k),
                    fragments,
                    &changed,
                )? => {}
            Some(fragments) => on_tensor_cores(b, var, a, view, k, fragments)?,
            None => in_32_bits(b, var, a, view, k)?,
        }
        if given.is_none() {
            b.f.vars[var].name = Some("product");
            define_as(b, id, var);
        }
        Ok(given.is_some())
    })?;
    // A `wgmma` reads in place what was traced as a load.
    if f.is_hopper() { prune::run(f) } else { Ok(f) }
}

/// The fragments, if the operands suit tensor cores. If narrow operands don't, it records a
/// [`Fallback`].
fn choose(b: &mut Builder, a: ValueId, view: &Access, k: AxisId) -> Result<Option<Fragments>> {
    let is_narrow = b.dtype(a).size() < 4 && b.f.buffers[view.buffer].dtype.size() < 4;
    match fragments::find(b, a, view, k) {
        Ok(fragments) => return Ok(Some(fragments)),
        Err(_) if !b.f.is_cuda() => {}
        Err(reason) if b.f.requires_tensor_cores => return b.invalid(reason),
        Err(reason) => {
            let fallback = Fallback { at: b.at, reason };
            if is_narrow && !b.f.fallbacks.contains(&fallback) {
                b.f.fallbacks.push(fallback);
            }
        }
    }
    Ok(None)
}

fn on_tensor_cores(
    b: &mut Builder,
    var: VarId,
    a: ValueId,
    view: Access,
    k: AxisId,
    Fragments { m, n, operands }: Fragments,
) -> Result<()> {
    let depth = 32 / b.dtype(a).size().max(b.f.buffers[view.buffer].dtype.size());
    if !(b.f.axes[k].registers() * b.f.axes[k].width()).is_multiple_of(depth) {
        return b.limit(format!(
            "tensor cores need the piece of {} to be a multiple of {depth}; cut it so, or add \
             `.padded({depth})`",
            b.describe(k)
        ));
    }
    // In operand B the fragment's row digit picks the column, and a thread has one, not a pair.
    let column = b.derive(n, |axis| {
        *axis.digits.last_mut().expect("`n` is over the column digit") = Digit::FRAGMENT_ROW;
        axis.vector = 1;
    });
    let view = b.relayout(view, &[column])?;
    let view = clamp(b, view, column)?;
    let right = b.load(view)?;
    let (a, right) = (b.cast(a, operands[0])?, b.cast(right, operands[1])?);
    let (a, right) = (mask(b, a, &[k], Operand::Int(0))?, mask(b, right, &[k], Operand::Int(0))?);
    b.push(Kind::Mma { var, a, b: right, m, n, column, k });
    Ok(())
}

/// Clamps the row index to the tensor's last row, in place of a mask. The extra rows' products are
/// never stored, and one minimum for each row costs less than a predicate and zeros for each load.
fn clamp(b: &mut Builder, mut view: Access, rows: AxisId) -> Result<Access> {
    let (buffer, index) = (&b.f.buffers[view.buffer], b.index(rows));
    let uses = view.index.iter().positions(|index| b.f.slope(index, rows) != Some(0));
    if let Ok(at) = uses.exactly_one()
        && view.index[at] == index
        && view.is_trusted(at)
        && b.f.is_read_only(view.buffer)
        && b.f.axes[rows].is_ragged()
        && !b.f.axes[rows].shifted
    {
        let last = Affine::from(buffer.dims[at]) - 1i64;
        let (index, last) = (b.affine(index, &[])?, b.affine(last, &[])?);
        let row = b.binary(Binary::Min, index.into(), last.into())?;
        (view.index[at], view.clamped) = (b.f.affine(row), Some(rows));
    }
    Ok(view)
}

fn in_32_bits(b: &mut Builder, var: VarId, a: ValueId, view: Access, k: AxisId) -> Result<()> {
    let accumulate = |b: &mut Builder, a: ValueId, view: Access, k: AxisId| {
        let right = b.load(view)?;
        let terms = b.binary(Binary::Mul, a.into(), right.into())?;
        let sum = b.reduce(Binary::Add, terms, &[k], &[], false)?;
        b.update(var, Some(Binary::Add), sum.into())
    };
    if b.tile_axes(b.f.values[a].axes.iter().chain(&view.axes).copied()).is_ok() {
        return accumulate(b, a, view, k);
    }
    // `k` competes with an axis of the result for threads or lanes, so each thread reads all of it.
    let left = b.share(a, b.f.values[a].axes.clone())?;
    b.f.buffers[left.buffer].name = Some("left");
    let whole = b.derive(k, |axis| *axis = axis.piece());
    let (id, step) = b.steps(whole, if b.f.is_cuda() { 4 } else { 1 })?;
    b.f.loops[id].name = b.f.axes[k].name;
    let body = b.nested(|b| {
        let (left, view) = (b.relayout(left, &[step])?, b.relayout(view, &[step])?);
        let left = b.load(left)?;
        accumulate(b, left, view, step)
    })?;
    b.push(Kind::Loop(id, body));
    Ok(())
}
