//! Corrects for the rounding of `lse` in the backward pass.
//!
//! `lse` is a query's top score plus the logarithm of a sum. Beside a huge score f32 loses that
//! logarithm, and the probabilities that a backward pass rebuilds then add up to more than 1.

use std::f32::consts::LOG2_E;

use kdsl::prelude::*;

use super::exponent_scale;

/// The *excess* to subtract from a query's exponents: log₂ of the `total` of its recomputed
/// probabilities, clamped to what the rounding of `lse` can explain.
#[helper]
pub(super) fn lost_to_rounding(lse: Tile, total: Tile, head_dim: usize) -> Tile {
    let rounding = lse.abs() * (f32::EPSILON * exponent_scale(head_dim));
    (total.ln() * LOG2_E).maximum(-rounding).minimum(rounding)
}
