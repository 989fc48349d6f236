//! Which rows a block multiplies by which expert, and the sort that groups them.
//!
//! A *pair* is a token and one of its choices, numbered `token · top_k + choice`.

use kdsl::prelude::*;

/// How pairs are assigned to blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// A block takes one pair.
    Pairs,
    /// A block takes an expert and a tile of all the tokens, unless none of them chose it. Each
    /// expert has `room` rows of the intermediates.
    Every { room: usize },
    /// A block takes a tile of one expert's pairs, from [`sort_pairs`].
    Sorted,
}

/// A block's rows.
#[derive(Clone, Copy)]
pub struct Rows {
    order: Order,
    pub expert: Tile,
    /// 0 if the block has no work.
    pub count: Tile,
    /// By `order`: the block's pair, its first token, or its first position in the sorted pairs.
    pub first: Tile,
    /// For [`Order::Every`], the axes of the experts and of the tokens.
    pub cuts: Option<(Axis, Axis)>,
    sorted: Option<In<1>>,
    top_k: usize,
}

impl Rows {
    /// `tokens` is any tensor with a row for each token.
    #[helper]
    pub fn of(
        order: Order,
        tokens: In<2>,
        ids: Option<In<2>>,
        sorted: Option<(In<1>, In<2>)>,
        [experts, block_m]: [usize; 2],
    ) -> Self {
        let (top_k, mut cuts) = (ids.map_or(1, |ids| ids.dim(1)), None);
        let (expert, first, count) = match (order, ids, sorted) {
            (Order::Pairs, Some(ids), _) => {
                let (token, choice) = (ids.axis(0).blocks(1), ids.axis(1).blocks(1));
                let id = ids.load((token, choice));
                (id, token * top_k + choice, select(id.ge(0) & id.lt(experts), 1, 0))
            }
            (Order::Sorted, _, Some((_, tiles))) => {
                let tile = tiles.axis(0).blocks(1);
                [0, 1, 2].map(|field| tiles.load((tile, field))).into()
            }
            _ => {
                let (expert, m) = (axis(experts).blocks(1), tokens.axis(0).blocks(block_m));
                cuts = Some((expert, m));
                let is_chosen = ids.map_or(full(1), |ids| {
                    let [row, choice] = spread([axis(block_m), ids.axis(1)], 1);
                    let token = m.start() + row;
                    select(token.lt(m.end()) & ids.load((token, choice)).eq(expert), 1, 0)
                        .max((row, choice))
                });
                (expert.index(), m.start(), is_chosen * (m.end() - m.start()))
            }
        };
        // The clamps change nothing, and spare every weight's load a bounds check.
        let (expert, count) = (expert.maximum(0).minimum(experts - 1), count.minimum(block_m));
        Self { order, expert, count, first, cuts, sorted: sorted.map(|sorted| sorted.0), top_k }
    }

    /// −1 for a row past the last, so that its loads give zeros and its stores do nothing.
    fn if_valid(self, row: Tile, index: Tile) -> Tile {
        select(row.lt(self.count), index, -1)
    }

    fn pair(self, row: Tile) -> Tile {
        self.sorted.map_or(self.first + row, |sorted| sorted.load(self.first + row))
    }

    /// The row of `x`.
    pub fn token(self, row: Tile) -> Tile {
        self.if_valid(
            row,
            if self.cuts.is_some() { self.first + row } else { self.pair(row) / self.top_k },
        )
    }

    /// The row of `inner`, the first layer's output.
    pub fn place(self, row: Tile) -> Tile {
        let earlier =
            if let Order::Every { room } = self.order { self.expert * room } else { full(0) };
        self.if_valid(row, earlier + self.first + row)
    }

    /// The row of `results`, the second layer's output.
    pub fn result(self, row: Tile) -> Tile {
        if self.sorted.is_some() { self.if_valid(row, self.pair(row)) } else { self.place(row) }
    }
}

/// Sorts the pairs by expert, in any order within an expert, and splits each expert's pairs into
/// tiles of `block_m`. A row of `tiles` is `[expert, first position in sorted, count]`.
#[kernel]
pub fn sort_pairs(ids: In<2>, sorted: Out<1>, tiles: Out<2>, experts: usize, block_m: usize) {
    const BLOCK: usize = 512;
    let [lane] = threads([BLOCK]);
    let (expert, choice) = (axis(experts).over(lane), ids.axis(1));
    let tokens = || ids.axis(0).over(lane).steps(if target().is_cuda() { BLOCK } else { 1 });
    let next = View::full(expert, 0);
    for token in tokens() {
        next.at(expert, ids.load((token, choice))).atomic_add(1);
    }
    let count = next.load();
    let (end, needed) = (count.cumsum(expert), (count + (block_m - 1)) / block_m);
    let end_tile = needed.cumsum(expert);
    let [ends, counts, end_tiles] = [end, count, end_tile].map(Tile::shared);
    next.store(end - count);
    for token in tokens() {
        let id = ids.load((token, choice));
        let place = next.at(expert, id).atomic_add(1);
        sorted.store(select(id.ge(0) & id.lt(experts), place, -1), token * choice.len() + choice);
    }
    for tile in tiles.axis(0).over(lane).steps(if target().is_cuda() { BLOCK } else { 1 }) {
        // A binary search for the first expert whose tiles end past this one.
        let mut own = Var::full(tile, 0);
        for stride in (0..=experts.ilog2()).rev().map(|power| 1usize << power) {
            let probe = own.get() + (stride - 1);
            own +=
                select(probe.lt(experts) & end_tiles.at(expert, probe).load().le(tile), stride, 0);
        }
        let [end, count, end_tile] =
            [ends, counts, end_tiles].map(|of| of.at(expert, own.get()).load());
        let done = ((count + (block_m - 1)) / block_m - (end_tile - tile)) * block_m;
        let left = select(own.get().lt(experts), (count - done).minimum(block_m), 0);
        for (field, value) in [own.get(), end - count + done, left].into_iter().enumerate() {
            tiles.store((tile, field), value);
        }
    }
}
