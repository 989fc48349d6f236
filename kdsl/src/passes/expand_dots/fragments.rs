//! Which tensor-core instruction serves a `dot`, or why none does.

use itertools::Itertools;

use crate::{
    DType::{self, BF16, E4M3, E5M2, F16, I8, U8},
    Target,
    build::Builder,
    ir::{Access, AxisId, Digit, ValueId, WARP},
};

/// A family of `mma.sync`, each of 16 rows, 8 columns and 32 bytes along k.
struct Instruction {
    /// What either operand may be.
    operands: &'static [DType],
    /// What converts exactly to the first of those.
    widens: &'static [DType],
    since: u32,
}

/// The fastest first.
const INSTRUCTIONS: [Instruction; 4] = [
    Instruction { operands: &[I8, U8], widens: &[], since: 80 },
    Instruction { operands: &[E4M3, E5M2], widens: &[], since: 89 },
    Instruction { operands: &[F16], widens: &[E4M3, E5M2], since: 80 },
    Instruction { operands: &[BF16], widens: &[E4M3, E5M2], since: 80 },
];

pub struct Fragments {
    /// The axes of the result's rows and columns.
    pub m: AxisId,
    pub n: AxisId,
    /// The types that the instruction takes.
    pub operands: [DType; 2],
}

fn operand_types(target: Target, dtypes: [DType; 2]) -> Option<[DType; 2]> {
    INSTRUCTIONS.iter().find_map(|this| {
        let takes = |dtype| match this.operands.contains(&dtype) {
            true => Some(dtype),
            false => this.widens.contains(&dtype).then_some(this.operands[0]),
        };
        let exists = matches!(target, Target::Cuda(sm) if sm >= this.since);
        exists.then_some([takes(dtypes[0])?, takes(dtypes[1])?])
    })
}

/// The operands' fragments, or else a message that says what tensor cores need.
pub fn find(b: &Builder, a: ValueId, view: &Access, k: AxisId) -> Result<Fragments, String> {
    let (f, left) = (&b.f, &b.f.values[a].axes);
    let dtypes = [b.dtype(a), f.buffers[view.buffer].dtype];
    let Some(operands) = operand_types(f.options.target, dtypes) else {
        let [a, b] = dtypes;
        return Err(format!(
            "tensor cores multiply f16, bf16 or 8-bit types, and not {a} by {b}; convert both to \
             one of those"
        ));
    };
    if !f.threads.is_multiple_of(WARP) {
        return Err(format!(
            "tensor cores need whole warps, and a block has {} threads",
            f.threads
        ));
    }
    let lay_out = |axes: &[AxisId], how: &str| {
        let axes = axes.iter().map(|&axis| b.describe(axis)).join(" or ");
        format!("for tensor cores, {axes} must {how}, with `[.., row, col] = threads([.., 8, 4])`")
    };
    let own_axis = |own: &[AxisId], other: &[AxisId], digit: Digit, how: &str| {
        let own = own.iter().copied().filter(|axis| !other.contains(axis)).collect_vec();
        match own.iter().find(|&&axis| f.axes[axis].digits.last() == Some(&digit)) {
            Some(&axis) => Ok(axis),
            // Such an axis starts elsewhere in each row, so both operands then depend on the row.
            None if f.axes[k].shifted => Err(format!(
                "{} is `aligned_to` a row, so tensor cores can't sum along it",
                b.describe(k)
            )),
            None if own.is_empty() => {
                Err("for tensor cores, each operand must have an axis that the other lacks".into())
            }
            None => Err(lay_out(&own, how)),
        }
    };
    let m = own_axis(left, &view.axes, Digit::FRAGMENT_ROW, "end in `.over(row)`")?;
    let n = own_axis(&view.axes, left, Digit::FRAGMENT_COLUMN, "end in `.over(col).vector(2)`")?;
    if f.axes[n].vector != 2 {
        let vector = f.axes[n].vector;
        return Err(lay_out(&[n], &format!("have `.vector(2)`, not `.vector({vector})`")));
    }
    // The same layout then serves every architecture, whichever instruction that has.
    let least = 4 / dtypes[0].size().max(dtypes[1].size());
    if f.axes[k].digits != [Digit::FRAGMENT_COLUMN] || f.axes[k].vector < least {
        let how = format!("be `.over(col)` alone, with `.vector({least})` or longer");
        return Err(lay_out(&[k], &how));
    }
    let splits_a_warp = |axis: &&AxisId| {
        let in_warp = f.axes[**axis].digits.iter().filter(|digit| digit.stride < WARP);
        in_warp.count() > usize::from([m, n, k].contains(axis))
    };
    match left.iter().chain(&view.axes).find(splits_a_warp) {
        Some(&axis) => Err(lay_out(&[axis], "leave the other lanes of a warp to the fragment")),
        None => Ok(Fragments { m, n, operands }),
    }
}
