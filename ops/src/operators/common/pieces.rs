//! Arithmetic for splitting a dimension into tiles.

use kdsl::Target;

/// The `f32` lanes of a CPU's SIMD register. On a CPU, any `.vector(n)` with n above 1 has this
/// length.
pub(crate) fn lanes(target: Target) -> usize {
    target.vector_bytes() / size_of::<f32>()
}

/// Splits `len` into the fewest pieces of at most `most`, as evenly as it can, and gives their
/// length, which is at least 1.
pub(crate) fn even_piece(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1)
}

/// The longest vector, up to `widest` elements, that stays aligned in every row of this length.
pub(crate) fn aligned_vector(row: usize, widest: usize) -> usize {
    1 << (row | widest).trailing_zeros()
}

/// The rows of the grid of warps that covers a tensor-core tile of `block_m` rows.
pub(crate) fn warps_along_m(block_m: usize, warps: usize) -> usize {
    if block_m >= 64 && warps.is_multiple_of(2) { 2 } else { 1 }
}
