//! Whether TMA can move a view: it must be a box of its tensor, with rows that are multiples of 16
//! bytes.

use itertools::Itertools;

use crate::{
    Size, TensorMap,
    ir::{Access, Affine, Atom, AxisId, Binary, Function, Home, Op, Stride, panel_for},
};

const MAX_BOX: usize = 256;
const MAX_STRIDE_BYTES: usize = 1 << 40;

/// The one dimension that grows with `axis`, an element at a time.
fn dimension(f: &Function, access: &Access, axis: AxisId) -> Option<usize> {
    let varying = access.index.iter().positions(|index| f.slope(index, axis) != Some(0));
    let at = varying.exactly_one().ok()?;
    (f.slope(&access.index[at], axis) == Some(1) && !f.axes[axis].shifted).then_some(at)
}

/// The first element of a view.
pub fn corner(f: &Function, access: &Access) -> Access {
    let first = |index: &Affine| {
        f.localize(index).substitute(|atom| matches!(atom, Atom::Local(_)).then(Affine::default))
    };
    Access { index: access.index.iter().map(first).collect(), axes: Vec::new(), ..access.clone() }
}

/// The map by which TMA moves `height` rows of one panel of the view.
pub fn tensor_map(
    f: &Function,
    access: &Access,
    [rows, columns]: [AxisId; 2],
    height: usize,
) -> Option<TensorMap> {
    let buffer = &f.buffers[access.buffer];
    let (&Home::Param(param), size) = (&buffer.home, buffer.dtype.size()) else { return None };
    let (outer, inner) = (dimension(f, access, rows)?, dimension(f, access, columns)?);
    let panel = panel_for(f.axes[columns].span?, buffer.dtype)?;
    let (_, tensor) = f.buffers.iter().find(|other| other.1.home == buffer.home)?;
    let is_whole_pieces = |elements: usize| elements.wrapping_mul(size).is_multiple_of(16);
    let has_stride = |at: usize| match buffer.strides[at] {
        Stride::Static(0) => buffer.dims[at] == Size::Static(1),
        Stride::Static(n) => is_whole_pieces(n) && n < MAX_STRIDE_BYTES / size,
        Stride::Dynamic { multiple, .. } => is_whole_pieces(multiple),
    };
    let is_exact = |(at, index)| access.is_trusted(at) || f.fits(&f.localize(index));
    let others = (0..buffer.dims.len()).rev().filter(|at| ![outer, inner].contains(at));
    let fits = access.axes.len() == 2
        && outer != inner
        && height <= MAX_BOX
        && size <= 4
        && (buffer.align, tensor.dtype.size()) == (16, size)
        && buffer.strides[inner] == Stride::Static(1)
        && others.clone().chain([outer]).all(has_stride)
        && access.index.iter().enumerate().all(is_exact)
        && is_whole_pieces(f.multiple(&corner(f, access).index[inner]) as usize);
    let sides = [(inner, panel), (outer, height)].into_iter().chain(others.map(|at| (at, 1)));
    fits.then(|| TensorMap { param, sides: sides.collect(), swizzle: panel * size })
}

/// Whether the axis's invalid elements all lie outside the tensor, where TMA loads zeros and stores
/// nothing. It knows no other edge.
pub fn ends_with_tensor(f: &Function, access: &Access, id: AxisId) -> bool {
    fn holds(f: &Function, id: AxisId, end: &Affine, last: &Affine) -> bool {
        let axis = &f.axes[id];
        let left = f.multiple(&(end.clone() - axis.origin.clone()));
        // A loop has no iteration that begins at its end.
        let is_between_pieces = axis.ragged_in.is_some()
            && axis.span.is_some_and(|span| left.is_multiple_of(span as u64));
        let either = |value| match f.values[value].op {
            Op::Binary(Binary::Min, a, b) => {
                [a, b].iter().all(|&it| holds(f, id, &f.affine(it), last))
            }
            _ => false,
        };
        f.at_most(last, end) || is_between_pieces || end.as_value().is_some_and(either)
    }
    let (Some(end), Some(at)) = (&f.axes[id].end, dimension(f, access, id)) else {
        return f.axes[id].end.is_none();
    };
    let offset = f.localize(&(access.index[at].clone() - Atom::Index(id)));
    // A launch checks that a dimension is as long as the axis that indexes it.

    let len =
        if access.is_trusted(at) { f.axes[id].extent } else { f.buffers[access.buffer].dims[at] };
    holds(f, id, end, &(Affine::from(len) - offset))
}
