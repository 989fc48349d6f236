//! Sorting a tile along an axis, and finding its largest elements.

use super::{Axis, Tile, Var, full, select, trace::with};
use crate::{
    DType,
    ir::{AxisId, Bits},
};

/// Set in the tag of a NaN.
const IS_NAN: u32 = 1 << 31;

/// Elements in a strict total order: by key, and then by tag.
#[derive(Clone, Copy)]
struct Ranked {
    /// The value. A NaN is replaced by the infinity that sorts last.
    key: Tile,
    /// The index, as a `u32` that may have `IS_NAN`.
    tag: Tile,
}

impl Ranked {
    #[track_caller]
    fn of(tile: Tile, axis: Axis, descending: bool) -> Self {
        let (key, tag) = (tile.then(|t, value| t.widen(value)), axis.index().u32());
        if key.dtype() != DType::F32 {
            return Self { key, tag };
        }
        let last = if descending { f32::NEG_INFINITY } else { f32::INFINITY };
        Self { key: select(key.eq(key), key, last), tag: select(key.eq(key), tag, tag | IS_NAN) }
    }

    #[track_caller]
    fn precedes(self, other: Self, descending: bool) -> Tile {
        let by_key = if descending { self.key.gt(other.key) } else { self.key.lt(other.key) };
        by_key | self.key.eq(other.key) & self.tag.lt(other.tag)
    }

    #[track_caller]
    fn values_and_indices(self) -> (Tile, Tile) {
        let values = match self.key.dtype() {
            DType::F32 => select(self.tag.lt(IS_NAN), self.key, f32::NAN),
            _ => self.key,
        };
        (values, (self.tag & !IS_NAN).i32())
    }
}

impl Tile {
    /// The piece of `axis` in ascending order, and the index that each element had. Equal elements
    /// keep their order, and NaNs come last.
    #[track_caller]
    pub fn sort(self, axis: Axis) -> (Self, Self) {
        self.sorted(axis, false)
    }

    /// As [`sort`](Self::sort), with the largest first.
    #[track_caller]
    pub fn sort_descending(self, axis: Axis) -> (Self, Self) {
        self.sorted(axis, true)
    }

    /// A bitonic network in which every comparison puts the earlier element first. Missing partners
    /// past the end then count as last, and never move, so any length will do.
    #[track_caller]
    fn sorted(self, axis: Axis, descending: bool) -> (Self, Self) {
        let (span, position) = (axis.held_span("sort"), axis.position());
        let has_end = with(|t| Ok(t.f.axes[t.get::<AxisId>(axis.0)?].end.is_some()));
        let is_full = span.is_power_of_two() && has_end == Some(false);
        let (len, start) = (axis.end() - axis.start(), Ranked::of(self, axis, descending));
        let mut key = Var::like("key", &[start.key, position], None, start.key);
        let mut tag = Var::like("tag", &[start.key, position], None, start.tag);
        for merge in 0..span.next_power_of_two().ilog2() {
            for bit in (0..=merge).rev() {
                // A merge begins by mirroring its two runs.
                let flipped = if bit == merge { (2 << bit) - 1 } else { 1usize << bit };
                let (own, bits) =
                    (Ranked { key: key.get(), tag: tag.get() }, Bits { cleared: 0, flipped });
                let other = Ranked {
                    key: own.key.exchange(axis, bits).named("other_key"),
                    tag: own.tag.exchange(axis, bits).named("other_tag"),
                };
                let swaps = other.precedes(own, descending) ^ (position & 1 << bit).ne(0);
                let swaps = if is_full {
                    swaps
                } else {
                    select((position ^ flipped).lt(len), swaps, false)
                };
                key.set(select(swaps.named("swaps"), other.key, own.key));
                tag.set(select(swaps, other.tag, own.tag));
            }
        }
        Ranked { key: key.get(), tag: tag.get() }.values_and_indices()
    }

    /// The largest elements along `axis` and their indices, along `rank`, whose length says how
    /// many. They are in the order of [`sort_descending`](Self::sort_descending). If the piece has
    /// too few, the rest have the index `i32::MAX`.
    ///
    /// Each rank takes two reductions, so for more than a few dozen a sort is faster.
    #[track_caller]
    pub fn top_k(self, axis: Axis, rank: Axis) -> (Self, Self) {
        let all = Ranked::of(self, axis, true);
        let least = match all.key.dtype() {
            DType::F32 => full(f32::NEG_INFINITY),
            DType::I32 => full(i32::MIN),
            _ => full(0u32),
        };
        let (rows, ranks) = ([all.key], [all.key, rank.index()]);
        let mut last_key = Var::like("last_key", &rows, Some(axis), least);
        let mut last_tag = Var::like("last_tag", &rows, Some(axis), 0u32);
        let mut keys = Var::like("top_keys", &ranks, Some(axis), least);
        let mut tags = Var::like("top_tags", &ranks, Some(axis), 0u32);
        for round in super::axis(rank.len()).steps(1) {
            let last = Ranked { key: last_key.get(), tag: last_tag.get() };
            let is_left = (last.precedes(all, true) | round.index().eq(0)).named("is_left");
            let key = select(is_left, all.key, least).max(axis).named("best");
            let tag = select(is_left & all.key.eq(key), all.tag, u32::MAX).min(axis).named("first");
            keys.set(select(rank.index().eq(round), key, keys.get()));
            tags.set(select(rank.index().eq(round), tag, tags.get()));
            last_key.set(key);
            last_tag.set(tag);
        }
        Ranked { key: keys.get(), tag: tags.get() }.values_and_indices()
    }
}
