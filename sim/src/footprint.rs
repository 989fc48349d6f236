//! Which bytes of an allocation a launch touched, as opposed to how often.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::bytes::bits_in_word;
use crate::types::low_bits;

/// Bytes that one [`Touches`] describes.
const WORD: usize = 64;
/// Words that are allocated together.
const GROUP: usize = 8;

/// Makes a launch record a [`Footprint`] of each allocation, and says which clusters to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Survey {
    /// One from each of as many equal parts of the grid. Its position in the part varies, since a
    /// fixed stride could keep to one column of a two-dimensional grid.
    Scattered,
    /// The first ones, which show the bytes that neighbouring clusters have in common.
    Leading,
}

/// What happened to 64 aligned bytes. Each mask has a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Touches {
    /// Loaded before the launch had stored them.
    pub loaded: u64,
    /// Stored.
    pub stored: u64,
    /// Stored, and then loaded after an atomic, as when one block passes partial results to
    /// another.
    pub handed_over: u64,
    /// Touched by several clusters.
    pub shared: u64,
    /// The bytes that each cluster touched, summed over clusters. A cluster counts again if another
    /// has touched these bytes in between.
    pub visits: u32,
    /// The last cluster to touch these bytes, and which of them it touched.
    cluster: u32,
    visited: u64,
}

/// What an access does.
#[derive(Clone, Copy)]
pub(crate) enum Touch {
    Load { follows_atomic: bool },
    Store,
}

impl Touches {
    fn add(&mut self, mask: u64, touch: Touch, cluster: u32) {
        if self.cluster != cluster {
            (self.cluster, self.visited) = (cluster, 0);
        }
        let new = mask & !self.visited;
        self.visited |= new;
        self.visits = self.visits.saturating_add(new.count_ones());
        self.shared |= new & (self.loaded | self.stored);
        match touch {
            Touch::Load { follows_atomic } => {
                self.loaded |= mask & !self.stored;
                self.handed_over |= if follows_atomic { mask & self.stored } else { 0 };
            }
            Touch::Store => {
                self.stored |= mask;
                self.handed_over &= !mask;
            }
        }
    }

    /// The part that concerns the bytes of `mask`.
    fn within(self, mask: u64) -> Self {
        let count = |mask: u64| u64::from(((self.loaded | self.stored) & mask).count_ones());
        Self {
            loaded: self.loaded & mask,
            stored: self.stored & mask,
            handed_over: self.handed_over & mask,
            shared: self.shared & mask,
            visits: (u64::from(self.visits) * count(mask) / count(!0).max(1)) as u32,
            ..self
        }
    }
}

/// The bytes of one allocation that a launch touched. It takes room only for those.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint(FxHashMap<usize, Box<[Touches; GROUP]>>);

impl Footprint {
    /// The touches within a range of offsets, each with its offset divided by 64, in no order.
    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = (usize, Touches)> {
        let words = self.0.iter().flat_map(|(group, words)| (group * GROUP..).zip(words.iter()));
        words.filter_map(move |(word, touches)| {
            let mask = bits_in_word(word, &range) & (touches.loaded | touches.stored);
            (mask != 0).then(|| (word, touches.within(mask)))
        })
    }

    /// Notes an aligned access of `len` bytes at each of `offsets`. Returns the bytes that it grew by.
    pub(crate) fn add(
        &mut self,
        offsets: impl Iterator<Item = usize>,
        len: u32,
        touch: Touch,
        cluster: u32,
    ) -> usize {
        let (groups, mut offsets) = (self.0.len(), offsets.peekable());
        let bits = |offset: usize| low_bits(len) << (offset % WORD);
        while let Some(first) = offsets.next() {
            let (word, mut mask) = (first / WORD, bits(first));
            while let Some(next) = offsets.next_if(|next| next / WORD == word) {
                mask |= bits(next);
            }
            self.0.entry(word / GROUP).or_default()[word % GROUP].add(mask, touch, cluster);
        }
        (self.0.len() - groups) * size_of::<[Touches; GROUP]>()
    }
}
