//! Elements that change places along an axis, by a rule that is known when compiling.
//!
//! Scans, sorts and pairs are library code over this one operation. A rule works on the bits of an
//! element's position in its piece. So where an axis's digits are powers of two, the rule splits
//! into one for the vector, one for the lanes of a warp and one for the registers.

use super::{AxisId, Function, ValueId};

/// A tile over `to`, each of whose elements is taken from a position along `from` in `value`. A
/// position outside the piece gives an unspecified value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exchange {
    pub value: ValueId,
    pub from: AxisId,
    pub to: AxisId,
    pub source: Source,
}

/// The position that an element comes from, given its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Bits(Bits),
    /// `2 * own + parity`, where `to` has the pairs of `from`.
    Member {
        parity: usize,
    },
    /// `own / 2`, where `from` has the pairs of `to`.
    Pair,
}

/// `own & !cleared ^ flipped`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bits {
    pub cleared: usize,
    pub flipped: usize,
}

impl Bits {
    pub fn map(self, part: impl Fn(usize) -> usize) -> Self {
        Self { cleared: part(self.cleared), flipped: part(self.flipped) }
    }
}

impl Function {
    /// The rule for the lanes of a warp, unless elements must cross from warp to warp.
    pub fn exchange_lanes(&self, exchange: Exchange) -> Option<Bits> {
        let (from, to) = (&self.axes[exchange.from], &self.axes[exchange.to]);
        let Source::Bits(bits) = exchange.source else {
            return (from.digits.is_empty() || from.vector != to.vector).then(Bits::default);
        };
        if from.interleave > 1 {
            return None;
        }
        let (mut lanes, mut weight) = (Bits::default(), from.vector);
        for digit in from.digits.iter().rev() {
            let (own, low) = (bits.map(|mask| mask / weight), digit.split_at_warp().0);
            let touched = own.cleared | own.flipped;
            let within = if digit.size.is_power_of_two() { touched % digit.size } else { touched };
            if within >= low.size {
                return None;
            }
            lanes.cleared |= own.cleared % low.size * low.stride;
            lanes.flipped |= own.flipped % low.size * low.stride;
            weight *= digit.size;
        }
        Some(lanes)
    }
}
