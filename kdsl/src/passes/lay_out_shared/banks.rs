//! Counts a layout's bank conflicts, by simulating the first warp's accesses.

use itertools::Itertools;

use crate::ir::{Access, Affine, Atom, AxisId, Binary, Function, Op, WARP};

const BANKS: usize = 32;

/// The wavefronts (passes over the banks) that the first warp takes to move one vector of an
/// access.
pub struct Wavefronts {
    pub all: usize,
    /// Those that conflicts cause.
    pub wasted: usize,
}

pub fn wavefronts(f: &Function, access: &Access, loads: bool) -> Wavefronts {
    let buffer = &f.buffers[access.buffer];
    let (size, offset) = (buffer.dtype.size(), f.localize(&f.offset(access).0));
    let swizzle = buffer.shared().and_then(|shared| shared.swizzle);
    let address = |element: i64| {
        let element = element.unsigned_abs() as usize;
        size * swizzle.map_or(element, |(shift, mask)| element ^ (element >> shift & mask))
    };
    if let Some(matrices) = f.as_matrices(access).filter(|_| loads) {
        let pitch = offset.coefficient(Atom::Local(matrices.across));
        let all = conflicts((0..8).map(|row| (0, address(row * pitch))), 16);
        return Wavefronts { all, wasted: all - 1 };
    }
    let vector = f.vector_axis(&access.axes);
    let elements = vector.map_or(1, |axis| f.axes[axis].vector);
    let width = vector.map_or(1, |axis| f.access_width(access, axis).min(elements));
    let of_thread = |thread: usize| {
        let inside = access.axes.iter().all(|&id| f.axes[id].span > Some(local(f, id, thread)));
        let peer = access.peer.as_ref().map_or(0, |peer| varying_part(f, peer, thread));
        inside.then(|| (peer, address(varying_part(f, &offset, thread))))
    };
    // Wide accesses go half or a quarter of a warp at a time.
    let together = WARP.min(4 * BANKS / (width * size));
    let phases = (0..WARP.min(f.threads)).chunks(together);
    let each = phases.into_iter().map(|phase| conflicts(phase.filter_map(of_thread), width * size));
    let (all, wasted) = each.fold((0, 0), |sum, n| (sum.0 + n, sum.1 + n.saturating_sub(1)));
    Wavefronts { all: all * (elements / width), wasted }
}

/// The position in its piece of a thread's first element.
fn local(f: &Function, axis: AxisId, thread: usize) -> usize {
    let digits = f.axes[axis].digits.iter().enumerate();
    digits.map(|(at, digit)| thread / digit.stride % digit.size * f.axes[axis].weight(at)).sum()
}

/// What a thread's first element adds to an index. Whatever the whole block shares counts as 0.
fn varying_part(f: &Function, affine: &Affine, thread: usize) -> i64 {
    let of_atom = |atom| match atom {
        Atom::Local(axis) => local(f, axis, thread) as i64,
        Atom::Value(value) => match f.values[value].op {
            Op::Binary(op @ (Binary::Div | Binary::Rem), a, b)
                if let Some(by) = f.affine(b).as_constant() =>
            {
                let whole = varying_part(f, &f.localize(&f.affine(a)), thread);
                if op == Binary::Div { whole / by } else { whole % by }
            }
            _ => 0,
        },
        _ => 0,
    };
    affine.terms.iter().map(|&(atom, by)| of_atom(atom).wrapping_mul(by)).fold(0, i64::wrapping_add)
}

/// The most distinct words that these accesses of `bytes` each ask of one bank of one block.
fn conflicts(addresses: impl Iterator<Item = (i64, usize)>, bytes: usize) -> usize {
    let words = addresses.flat_map(|(peer, at)| {
        (at / 4..(at + bytes).div_ceil(4)).map(move |word| ((peer, word % BANKS), word))
    });
    let banks = words.sorted_unstable().dedup().map(|word| word.0);
    banks.dedup_with_count().map(|bank| bank.0).max().unwrap_or(0)
}
