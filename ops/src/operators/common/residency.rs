//! The tunable `blocks_per_sm`, which trades a thread's registers for occupancy.

use std::fmt;

use crate::op::{Knob, Result};

/// The blocks that must fit on one SM, as in `__launch_bounds__`. `None` lets the compiler choose.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Residency(pub Option<usize>);

impl Residency {
    /// Unless it is pinned, the compiler chooses.
    pub fn of(knob: &Knob) -> Result<Self> {
        Ok(Self(knob.is_pinned().then(|| knob.or(1)).transpose()?))
    }

    /// Applies it to the kernel that is being traced. Call it after `threads`.
    #[track_caller]
    pub fn apply(self) {
        if let Some(blocks) = self.0 {
            kdsl::resident_blocks(blocks);
        }
    }
}

/// What the emitted source's header shows.
impl fmt::Debug for Residency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(blocks) => blocks.fmt(f),
            None => f.write_str("auto"),
        }
    }
}
