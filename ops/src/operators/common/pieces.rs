//! The arithmetic of cutting a dimension into pieces.

use kdsl::Target;

/// The `f32` lanes of a CPU's vector. There a `vector` of any length above 1 is this long.
pub(crate) fn lanes(target: Target) -> usize {
    target.vector_bytes() / size_of::<f32>()
}

/// The length of the fewest equal pieces, of at most `most`, that cover `len`. It is at least 1.
pub(crate) fn even_piece(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1)
}

/// The most elements, up to `widest`, by which rows of this length can move in aligned vectors.
pub(crate) fn aligned_vector(row: usize, widest: usize) -> usize {
    1 << (row | widest).trailing_zeros()
}

/// The rows of the grid of warps that covers a tensor-core tile of `block_m` rows.
pub(crate) fn warps_along_m(block_m: usize, warps: usize) -> usize {
    if block_m >= 64 && warps.is_multiple_of(2) { 2 } else { 1 }
}
