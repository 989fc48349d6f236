//! An axis: which indices a block holds, and which thread holds each.
//!
//! `x.axis(1).steps(1024).over(lane).vector(4)` with 128 lanes is a piece of `span` 1024 whose
//! `origin` is the loop's counter. Element `v` of register `r` of a thread is
//!
//! ```text
//! local = (r · 128 + lane) · 4 + v        index = origin + local
//! ```
//!
//! so each thread has 1024 / (128 · 4) = 2 registers of 4 elements. An element is valid if
//! `local < span` and `index < end`. The others may hold any value, and the operations that could
//! expose it (stores, reductions, products) mask them.
//!
//! The rows of a warpgroup's tile are the exception. `wgmma` gives each warp 16 consecutive rows,
//! so a factor of 2 of the register number, the `interleave`, comes between the two digits:
//! `local = ((r / 2 · warps + warp) · 2 + r % 2) · 8 + row`.

use super::{Affine, AxisId, Cuts, LoopId, Name};
use crate::Size;

/// Threads in a warp.
pub const WARP: usize = 32;

/// A digit of the thread index in mixed radix: `thread / stride % size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digit {
    pub stride: usize,
    pub size: usize,
}

impl Digit {
    /// The digits of a lane that pick the row and the column of a tensor-core fragment.
    pub const FRAGMENT_ROW: Self = Self { stride: 4, size: 8 };
    pub const FRAGMENT_COLUMN: Self = Self { stride: 1, size: 4 };

    /// The stride of the digit above.
    pub fn reach(self) -> usize {
        self.stride * self.size
    }

    /// This digit and the one just above as one digit, or else both as they are.
    pub fn join(self, above: Self) -> Result<Self, (Self, Self)> {
        let joined = Self { size: self.size * above.size, ..self };
        (self.reach() == above.stride).then_some(joined).ok_or((self, above))
    }

    /// The low part, which is within a warp and so in reach of shuffles, and the high part.
    pub fn split_at_warp(self) -> (Self, Self) {
        let in_warp = if WARP.is_multiple_of(self.stride) { WARP / self.stride } else { 1 };
        let low = Self { size: in_warp.min(1 << self.size.trailing_zeros()), ..self };
        (low, Self { stride: low.reach(), size: self.size / low.size })
    }

    /// The digits that complete `used` to a whole thread index, or `None` if `used` overlap.
    pub fn complement(mut used: Vec<Self>, threads: usize) -> Option<Vec<Self>> {
        used.sort();
        used.push(Self { stride: threads, size: 1 });
        let (mut gaps, mut stride) = (Vec::new(), 1);
        for digit in used {
            if !digit.stride.is_multiple_of(stride) {
                return None;
            }
            if digit.stride > stride {
                gaps.push(Self { stride, size: digit.stride / stride });
            }
            stride = digit.reach();
        }
        Some(gaps)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub name: Name,
    /// The axis that this one descends from, by cuts and changes of layout, and its direct parent.
    pub root: AxisId,
    pub parent: Option<AxisId>,
    /// For what `partial` leaves of an axis, that axis's root.
    pub rest_of: Option<AxisId>,
    /// For the result of `pairs`, the axis that it was made from.
    pub pairs_of: Option<AxisId>,
    /// The whole dimension. Valid indices are below it.
    pub extent: Size,
    /// The index of the piece's first element.
    pub origin: Affine,
    /// The elements in the piece, or `None` if that is known only at run time.
    pub span: Option<usize>,
    /// The first invalid index, or `None` if the whole span is valid.
    pub end: Option<Affine>,
    /// The loop whose last iteration alone can reach `end`.
    pub ragged_in: Option<LoopId>,
    /// Whether it is all of a `range`, which `blocks` can still cut.
    pub is_range: bool,
    /// Whether `aligned_to` has moved the origin back. It then differs by row, and may be negative.
    pub shifted: bool,
    /// Most significant first; none has size 1.
    pub digits: Vec<Digit>,
    /// How many of a thread's registers come between the last digit and the one before it: 1 or 2.
    pub interleave: usize,
    pub vector: usize,
    /// The cuts by which other blocks hold the rest of the dimension.
    pub cuts: Cuts,
    /// Whether the blocks of a cluster each hold a share.
    pub cluster: bool,
}

impl Axis {
    /// Threads that hold different elements.
    pub fn threads(&self) -> usize {
        self.digits.iter().map(|digit| digit.size).product()
    }

    /// Elements that one register covers, over all threads.
    pub fn width(&self) -> usize {
        self.threads() * self.vector
    }

    /// How far apart the elements of neighbours in the digit at this position are.
    pub fn weight(&self, at: usize) -> usize {
        let below = &self.digits[at + 1..];
        let between = if below.is_empty() { 1 } else { self.interleave };
        below.iter().map(|digit| digit.size).product::<usize>() * between * self.vector
    }

    /// Registers, each of `vector` elements, that a thread holds.
    pub fn registers(&self) -> usize {
        self.span.unwrap_or(1).div_ceil(self.width()).next_multiple_of(self.interleave)
    }

    /// Elements that a thread holds.
    pub fn per_thread(&self) -> usize {
        self.registers() * self.vector
    }

    /// Whether the registers reach past the span.
    pub fn overhangs(&self) -> bool {
        self.span.is_some_and(|span| !span.is_multiple_of(self.width() * self.interleave))
    }

    /// Whether some element may be invalid.
    pub fn is_ragged(&self) -> bool {
        self.overhangs() || self.end.is_some() || self.shifted
    }

    /// Whether this is a single valid element that every thread holds. Tiles leave such axes out.
    pub fn is_unit(&self) -> bool {
        self.span == Some(1) && self.width() == 1 && !self.is_ragged() && !self.cluster
    }

    /// The same piece, all in registers.
    pub fn piece(&self) -> Self {
        Self { digits: Vec::new(), interleave: 1, vector: 1, ..self.clone() }
    }
}
