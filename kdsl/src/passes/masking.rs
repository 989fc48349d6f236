//! Masks the invalid elements of a tile that a reduction or a product is about to combine.

use crate::{
    DType,
    build::{Builder, Operand, Result},
    ir::{AxisId, Binary, Function, Op, Unary, ValueId},
};

/// `value` with `fill` for the invalid elements of `axes`.
pub fn mask(b: &mut Builder, value: ValueId, axes: &[AxisId], fill: Operand) -> Result<ValueId> {
    let (dtype, mut masked) = (b.dtype(value), value);
    // A conversion to f32 and back would saturate an infinity.
    let carrier = if dtype == DType::E5M2 { DType::U8 } else { dtype };
    for &axis in axes {
        let idle = matches!(fill, Operand::Int(0)) && is_zero_where_invalid(&b.f, value, axis);
        if b.f.axes[axis].is_ragged() && !idle {
            let along = b.f.axes_of(&b.index(axis));
            let valid = b.def(Op::Valid(axis), DType::Bool, &along)?;
            let kept = if masked == value { b.bitcast(value, carrier)? } else { masked };
            masked = b.select(valid.into(), kept.into(), fill)?;
        }
    }
    if masked == value {
        return Ok(value);
    }
    let masked = b.cast(masked, carrier)?;
    b.bitcast(masked, dtype)
}

/// Whether the invalid elements along `axis` are zero already, because they come from masked loads.
fn is_zero_where_invalid(f: &Function, value: ValueId, axis: AxisId) -> bool {
    let (mut pending, mut seen) = (vec![value], std::collections::HashSet::new());
    while let Some(value) = pending.pop() {
        match &f.values[value].op {
            _ if !seen.insert(value) => {}
            Op::Cast(a) | Op::Unary(Unary::Neg | Unary::Abs, a) => pending.push(*a),
            // Both sides of a product too, since 0 · NaN is NaN.
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, a, b) => pending.extend([a, b]),
            Op::Load(access) if access.axes.contains(&axis) && access.clamped != Some(axis) => {
                let this = &f.axes[axis];
                let filled = match f.buffers[access.buffer].shared() {
                    // A CPU reads a valid row again in place of an invalid one.
                    None => f.is_cuda() || this.vector > 1,
                    Some(_) => f.is_zero_filled(access.buffer, axis),
                };
                if !filled {
                    return false;
                }
            }
            _ => return false,
        }
    }
    true
}
