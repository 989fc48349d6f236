//! Makes a `wgmma` of a `dot` that suits tensor cores, if its result has the layout of a
//! warpgroup's accumulator and its second operand is a whole shared buffer.

use super::{Fragments, mask};
use crate::{
    DType,
    build::{Builder, Operand, Result},
    ir::{
        Access, Affine, Atom, AxisId, BufferId, Function, Kind, Op, OperandA, SharedMatrix, Stmt,
        ValueId, Var, VarId, Wgmma,
    },
};

const MAX_COLUMNS: usize = 256;
/// The bytes along k of one instruction.
const DEPTH: usize = 32;

/// The view as an operand that has `own` and `k`, if `wgmma` can read it in place.
fn as_matrix(f: &Function, view: &Access, own: AxisId, k: AxisId) -> Option<SharedMatrix> {
    let buffer = &f.buffers[view.buffer];
    let ([rows, columns], _) = (buffer.matrix()?, buffer.possible_panel()?);
    let (slot, [row, column]) = view.index.split_last_chunk()?;
    let is_all = |index: &Affine, len: usize, axis: AxisId| {
        f.localize(index) == Atom::Local(axis).into() && f.axes[axis].span == Some(len)
    };
    let lies = |a, b| is_all(row, rows, a) && is_all(column, columns, b);
    let transposed = lies(k, own);
    // Only 16-bit elements can be transposed on the way.
    let fits = if transposed { buffer.dtype.size() == 2 } else { lies(own, k) }
        && view.axes.len() == 2
        && (!f.axes[k].is_ragged() || f.is_zero_filled(view.buffer, k));
    let index = [slot, &[Affine::default(), Affine::default()]].concat();
    fits.then(|| SharedMatrix {
        start: Access { index, axes: Vec::new(), ..view.clone() },
        transposed,
    })
}

/// Emits the `wgmma` if there can be one, and says whether it did. `changed` are the buffers that
/// atomics update.
pub fn start(
    b: &mut Builder,
    (var, accumulates): (VarId, bool),
    (a, view, k): (ValueId, &Access, AxisId),
    &Fragments { m, n, operands }: &Fragments,
    changed: &[BufferId],
) -> Result<bool> {
    let (f, size) = (&b.f, operands[1].size());
    let [columns, depth] = [n, k].map(|axis| f.axes[axis].span.unwrap_or(0));
    let fits = f.is_hopper()
        && f.vars[var].axes == [m, n]
        && f.is_warpgroup_tile(m, n)
        && f.buffers[view.buffer].dtype == operands[1]
        && columns <= MAX_COLUMNS
        && (operands[1].is_float() || columns < 32 || columns.is_multiple_of(16))
        && (depth * size).is_multiple_of(DEPTH);
    let Some(right) = as_matrix(f, view, n, k).filter(|_| fits) else { return Ok(false) };
    // Only an atomic can change a staged copy. Without one, the copy still holds what `a` loaded
    // from it.
    let is_staged = |from: &Access| {
        f.buffers[from.buffer].shared().is_some_and(|shared| shared.zero_filled)
            && b.dtype(a) == operands[0]
            && !changed.contains(&from.buffer)
    };
    let in_place = match &f.values[a].op {
        Op::Load(from) if is_staged(from) => as_matrix(f, from, m, k),
        _ => None,
    };
    // What is loaded ahead of a loop is meant to stay in registers.
    let is_near = b.open.last().is_some_and(|body| defines(body, a));
    let left = match (in_place, f.axes[k].vector * size == 4) {
        (Some(matrix), are_words) if is_near || !are_words => OperandA::Shared(matrix),
        (_, true) => OperandA::Registers(in_registers(b, a, k, operands[0])?),
        _ => return Ok(false),
    };
    let product = Wgmma { var, a: left, b: right, accumulates };
    product.matrices().for_each(|matrix| b.f.buffers[matrix.start.buffer].lay_out_in_panels());
    b.push(Kind::Wgmma(product));
    Ok(true)
}

/// A variable of its own keeps the operand in its registers for as long as the product runs.
fn in_registers(b: &mut Builder, a: ValueId, k: AxisId, dtype: DType) -> Result<VarId> {
    // A mask works in 32 bits, so it goes before the rounding.
    let wide = match b.f.values[a].op {
        Op::Cast(from)
            if b.dtype(from) == DType::F32 && b.dtype(a) == dtype && b.f.axes[k].is_ragged() =>
        {
            from
        }
        _ => b.cast(a, dtype)?,
    };
    let masked = mask(b, wide, &[k], Operand::Int(0))?;
    let masked = b.cast(masked, dtype)?;
    let axes = b.f.values[masked].axes.clone();
    let name = if matches!(b.f.values[masked].op, Op::Load(_)) { "held" } else { "left" };
    let var = b.f.vars.push(Var { name: Some(name), dtype, axes });
    let declare = Stmt { kind: Kind::Declare(var, masked), at: b.at };
    let home = b.open.iter_mut().rfind(|body| defines(body, masked));
    home.expect("a tile is defined in an open body").push(declare);
    Ok(var)
}

fn defines(body: &[Stmt], value: ValueId) -> bool {
    body.iter().any(|stmt| stmt.kind == Kind::Def(value))
}
