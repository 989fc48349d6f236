//! The simulated address space.
//!
//! Every allocation and every shared variable sits alone in a wide window. A shift then finds the
//! owner of an address, and an overrun lands in empty space, never in a neighbour.

/// The high words of generic addresses that point outside global memory.
pub(crate) const SHARED_WINDOW: u32 = 1;
pub(crate) const LOCAL_WINDOW: u32 = 2;
pub(crate) const PARAM_WINDOW: u32 = 3;
const FUNCTION_WINDOW: u32 = 4;

const ALLOCATION_SHIFT: u32 = 36;
pub(crate) const MAX_ALLOCATION_BYTES: usize = 1 << (ALLOCATION_SHIFT - 2);
pub(crate) const MAX_ALLOCATIONS: usize = 1 << 26;

/// The address of an allocation: the middle of its window, so that an underrun is still its own.
pub(crate) fn of_allocation(index: usize) -> u64 {
    (2 * index as u64 + 3) << (ALLOCATION_SHIFT - 1)
}

/// The address of the function that has this index in its module.
pub(crate) fn of_function(index: usize) -> u64 {
    join(index as u32, FUNCTION_WINDOW)
}

/// The allocation in whose window an address lies, and the offset from its start.
#[inline]
pub(crate) fn split_global(address: u64) -> Option<(usize, i64)> {
    let index = ((address >> ALLOCATION_SHIFT) as usize).checked_sub(1)?;
    Some((index, address.wrapping_sub(of_allocation(index)) as i64))
}

/// A 32-bit shared address has three fields.
///
/// | Bits | Hold |
/// |---|---|
/// | 31 to 27 | The block: 0 for the thread's own, or else its rank in the cluster plus one |
/// | 26 to 19 | The index of the shared variable |
/// | 18 to 0 | [`MARGIN`] plus the offset in *packed* shared memory, where the variables lie end to end |
pub(crate) const RANK_SHIFT: u32 = 27;
pub(crate) const VARIABLE_SHIFT: u32 = 19;
pub(crate) const MAX_SHARED_VARIABLES: usize = 1 << (RANK_SHIFT - VARIABLE_SHIFT);
/// Keeps an address that underruns its variable from borrowing from the variable's index.
const MARGIN: u32 = 1 << 17;

/// The most shared memory that a block has on any card.
pub(crate) const MAX_SHARED_BYTES: u32 = 227 << 10;

pub(crate) fn of_shared(variable: usize, packed_offset: u32) -> u32 {
    ((variable as u32) << VARIABLE_SHIFT) + MARGIN + packed_offset
}

pub(crate) fn shared_variable(address: u32) -> usize {
    (address >> VARIABLE_SHIFT) as usize % MAX_SHARED_VARIABLES
}

/// The offset in packed shared memory. An address in the margin wraps to a huge one.
#[inline(always)]
pub(crate) fn packed_offset(address: u32) -> u32 {
    (address % (1 << VARIABLE_SHIFT)).wrapping_sub(MARGIN)
}

/// The offset in packed shared memory, from the low 18 bits of an address, which are all that a
/// `wgmma` descriptor keeps.
pub(crate) fn offset_in_descriptor(bits: u32) -> u32 {
    bits.wrapping_sub(MARGIN) % (1 << 18)
}

/// The same shared address, in the block of the given rank.
pub(crate) fn in_block(address: u32, rank: u32) -> u32 {
    (address % (1 << RANK_SHIFT)) | (rank.min(30) + 1) << RANK_SHIFT
}

/// The rank of the block that a shared address points into, for a thread of block `own`.
pub(crate) fn rank_of(address: u32, own: u32) -> u32 {
    (address >> RANK_SHIFT).checked_sub(1).unwrap_or(own)
}

/// A 64-bit value from its two words.
pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
