//! Code that several operators share: parts of kernels, schedules, references and rivals.

pub(crate) mod exact;
pub(crate) mod handwritten;
pub(crate) mod norm;
pub(crate) mod paged;
pub(crate) mod pieces;
pub(crate) mod residency;
pub(crate) mod sums;
pub(crate) mod teams;

use crate::op::{Error, Result};

/// The factor of the one small ("quiet") row in a generated input. That row shows an absolute error
/// that larger rows would hide.
pub(crate) const QUIET: f64 = 1.0 / 1024.0;

/// About one block for each SM of the largest GPUs.
pub(crate) const FULL_GRID: usize = 128;

/// Grouped-query attention gives each head of keys and values the same number of query heads.
pub(crate) fn check_kv_heads(heads: usize, kv_heads: usize) -> Result<()> {
    let uneven = || format!("`kv_heads` is {kv_heads}, but should divide the {heads} `heads`");
    heads.is_multiple_of(kv_heads).then_some(()).ok_or_else(|| Error::Invalid(uneven()))
}
