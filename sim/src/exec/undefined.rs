//! Which bits of a result are undefined, given those of its operands.
//!
//! Compilers leave undefined whatever bits can't affect a result, so a rule that is coarser than
//! the instruction raises false alarms.

use crate::code::{Flow, Formula};
use crate::types::{low_bits, truth};

/// The undefined bits of one lane's result, by the formula's [`Flow`].
pub(super) fn spread(formula: &Formula, values: [u64; 4], unknown: [u64; 4]) -> u64 {
    let unknown: [u64; 4] = std::array::from_fn(|index| unknown[index] & formula.read[index]);
    // The bits that are not sure to be 0.
    let possible = |index: usize| (values[index] | unknown[index]) & formula.read[index];
    match formula.flow {
        Flow::Whole => truth(unknown != [0; 4]),
        Flow::Packed(count) => {
            let (from, to) = (formula.operands[0].bits / count, formula.result.bits / count);
            let any = unknown.iter().fold(0, |any, bits| any | bits);
            let tainted = (0..count).filter(|part| any >> (part * from) & low_bits(from) != 0);
            tainted.fold(0, |bits, part| bits | low_bits(to) << (part * to))
        }
        Flow::Pack(bits) => unknown[..2]
            .iter()
            .fold(unknown[2], |packed, &next| packed << bits | truth(next != 0) & low_bits(bits)),
        Flow::Sum => upwards(unknown[0] | unknown[1]),
        Flow::Product => {
            let shifted = |one: usize, other: usize| {
                unknown[one].unbounded_shl(possible(other).trailing_zeros())
            };
            upwards(shifted(0, 1) | shifted(1, 0) | unknown[2])
        }
        Flow::Dot { terms, from } => {
            let width = 32 / terms;
            let taints = |term: u32| {
                let parts = [low_bits(width) << (term * width), 0xff << (from + 8 * term)];
                (0..2).any(|at| unknown[at] & parts[at] != 0)
                    && (0..2).all(|at| possible(at) & parts[at] != 0)
            };
            truth((0..terms).any(taints)) | upwards(unknown[2])
        }
        Flow::Bits { data } if unknown[data..].iter().any(|&bits| bits != 0) => !0,
        // A bit is defined if it is the same whichever operands' undefined bits are set.
        Flow::Bits { .. } => {
            let with = |set: usize| {
                formula.evaluate(std::array::from_fn(|index| {
                    values[index] & !unknown[index] | unknown[index] & truth(set >> index & 1 != 0)
                }))
            };
            let tainted =
                (0..4).fold(0, |set, index| set | usize::from(unknown[index] != 0) << index);
            let cleared = with(0);
            (1..=tainted)
                .filter(|set| set & !tainted == 0)
                .fold(0, |bits, set| bits | with(set) ^ cleared)
        }
    }
}

/// The lowest set bit, and all above it.
fn upwards(bits: u64) -> u64 {
    bits | bits.wrapping_neg()
}
