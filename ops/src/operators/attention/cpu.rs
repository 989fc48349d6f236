//! The `panels` schedule, for a CPU.
//!
//! Tiles are packed as f32 and padded with zeros, so the inner loops have no masks. Every product
//! keeps `unroll` rows by two vectors of accumulators in registers. A block's own rows (queries in
//! the forward pass, keys in the backward pass) are packed transposed, in *panels* two vectors
//! wide, which makes the softmax element-wise across SIMD lanes.

use kdsl::prelude::*;

use super::{excess::lost_to_rounding, exponent_scale, groups::Pairing, score_scale};

/// On a CPU any vector length above 1 means the SIMD width.
const SIMD: usize = 2;

/// While |`lse`|, as a base-2 exponent, is below these, rounding it changes a probability by under
/// 3e-6 and 5e-5, relatively.
const FINE_IN_F32: f32 = 64.0;
const FINE_IN_16_BITS: f32 = 1024.0;

/// A block's tile sizes. `rows` and `columns` are multiples of `width`, which `unroll` divides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// Positions that a block owns at a time: queries going forward, keys going backward.
    pub rows: usize,
    /// The keys (in the backward pass, the queries) of each iteration of its loop.
    pub columns: usize,
    /// The elements of a panel: two vectors.
    pub width: usize,
    pub unroll: usize,
}

#[kernel]
pub(super) fn attention_panels(
    q: In<4>,
    k: In<4>,
    v: In<4>,
    out: Out<4>,
    lse: Option<Out<3>>,
    causal: bool,
    tiling: Tiling,
) {
    let head = Head::of(q, [q, k], causal, tiling);
    let Head { b, h, d, panels, lane, width, pairing, .. } = head;
    let (own, j) = (q.axis(2).blocks_reversed(tiling.rows), axis(tiling.columns));
    let (i, scale) = (lane.piece(), exponent_scale(head.dim));

    let queries = head.pack_transposed(q, own.start());
    let (top, total) = (View::zeros((panels, lane)), View::zeros((panels, lane)));
    let (acc, weights) = (View::zeros((panels, i, d)), View::zeros((j, lane)));
    top.store(f32::NEG_INFINITY);
    for tile in pairing.seen(k, own.end()).steps(tiling.columns) {
        let [keys, values] = [k, v].map(|x| head.pack(x, h / pairing.group, tile.start(), j));
        for panel in head.panels_from(own.start()).steps(1) {
            let first = own.start() + panel * width;
            let end = pairing.ahead.map_or(full(head.padded_keys), |ahead| {
                (first + width + ahead.next_multiple_of(width)).minimum(head.padded_keys)
            });
            let visible = j.range(0, end - tile.start());
            let old_top = top.with(panel).load();
            let mut new_top = Var::full(lane, old_top);
            for j in visible.steps(tiling.unroll) {
                let scores = head.scores(keys, j, queries.with(panel));
                let scores = head.hide(scores, first + lane, tile.start() + j);
                weights.with(j).store(scores);
                new_top.set(new_top.get().maximum(scores.max(j)));
            }
            let decay = ((old_top - new_top.get()) * scale).exp2();
            let mut sum = Var::full(lane, total.with(panel).load() * decay);
            for j in visible.steps(1) {
                let p = ((weights.with(j).load() - new_top.get()) * scale).exp2();
                weights.with(j).store(p);
                sum += p;
            }
            top.with(panel).store(new_top.get());
            total.with(panel).store(sum.get());
            head.accumulate(acc.with(panel), Some(decay.shared()), weights, values, visible);
        }
    }
    let position = own.start() + panels * width + i;
    let total = total.with(i).load();
    out.store((b, h, position, d.index()), acc.load() * (1.0 / total));
    if let Some(lse) = lse {
        lse.store((b, h, position), top.with(i).load() + total.ln() / score_scale(head.dim));
    }
}

/// Each query's Σ dout·out, and the `excess` that rounding took from its `lse`. Finding that costs
/// a pass over the scores, so it is left at 0 where it can't matter.
#[kernel]
pub(super) fn attention_delta(
    q: In<4>,
    k: In<4>,
    out: In<4>,
    lse: In<3>,
    dout: In<4>,
    delta: Out<3>,
    excess: Out<3>,
    causal: bool,
    tiling: Tiling,
) {
    let head = Head::of(q, [q, k], causal, tiling);
    let Head { b, h, panels, lane, width, pairing, .. } = head;
    let (own, d) = (q.axis(2).blocks(tiling.rows), out.axis(3).vector(SIMD));
    for i in own.steps(1) {
        delta.store((b, h, i), (out.load((b, h, i, d)) * dout.load((b, h, i, d))).sum(d));
        excess.store((b, h, i), 0.0);
    }

    let (position, scale) = (own.start() + panels * width + lane, exponent_scale(head.dim));
    let level = lse.load((b.start(), h.start(), position)).shared();
    let largest = level.load().abs().max((panels, lane)) * scale;
    when(largest.gt(if q.dtype() == DType::F32 { FINE_IN_F32 } else { FINE_IN_16_BITS }), || {
        let (queries, j) = (head.pack_transposed(q, own.start()), axis(tiling.columns));
        let total = View::zeros((panels, lane));
        for tile in pairing.seen(k, own.end()).steps(tiling.columns) {
            let keys = head.pack(k, h / pairing.group, tile.start(), j);
            for panel in head.panels_from(own.start()).steps(1) {
                let query = own.start() + panel * width + lane;
                for j in j.range(0, head.padded_keys - tile.start()).steps(tiling.unroll) {
                    let scores = head.scores(keys, j, queries.with(panel));
                    let scores = head.hide(scores, query, tile.start() + j);
                    let p = ((scores - level.with(panel).load()) * scale).exp2();
                    total.with(panel).store(total.with(panel).load() + p.sum(j));
                }
            }
        }
        excess.store((b, h, position), lost_to_rounding(level.load(), total.load(), head.dim));
    });
}

/// All three gradients from one pass over the scores. A head's tiles of keys go round-robin to its
/// blocks, and each block accumulates its own `dq` in `partial`.
#[kernel]
pub(super) fn attention_gradients(
    q: In<4>,
    k: In<4>,
    v: In<4>,
    lse: In<3>,
    excess: In<3>,
    delta: In<3>,
    dout: In<4>,
    partial: Out<5>,
    dk: Out<4>,
    dv: Out<4>,
    causal: bool,
    tiling: Tiling,
) {
    let head = Head::of(k, [q, k], causal, tiling);
    let Head { b, h, d, panels, lane, width, pairing, .. } = head;
    let (part, i) = (partial.axis(2).blocks(1), axis(tiling.columns));
    let (j, scale) = (lane.piece(), exponent_scale(head.dim));

    let (weights, slopes) = (View::zeros((i, lane)), View::zeros((panels, i, lane)));
    pairing.each_head(h, |h| {
        for row in partial.axis(3).steps(1) {
            partial.store((b, h, part, row, d), 0.0);
        }
    });
    let dealt = k.axis(2).range(part * tiling.rows, k.dim(2));
    for own in dealt.steps(partial.dim(2) * tiling.rows) {
        let keys = head.pack_transposed(k, own.start());
        let values = head.pack_transposed(v, own.start());
        let key_rows = k.load((b, h, own.start() + panels * width + j, d.index())).f32().shared();
        let (key_acc, value_acc) = (View::zeros((panels, j, d)), View::zeros((panels, j, d)));
        // Start at the first whole panel of queries in which one sees one of these keys.
        let ahead = pairing.ahead.map(|ahead| ahead.next_multiple_of(width));
        let seeing = Pairing { ahead, ..pairing }.seeing(q, own.start());
        pairing.each_head(h, |h| {
            for tile in seeing.steps(tiling.columns) {
                let [queries, grads] = [q, dout].map(|x| head.pack(x, h, tile.start(), i));
                let level = lse.load((b, h, tile.start() + i)).shared();
                let excess = excess.load((b, h, tile.start() + i)).shared();
                let mean = delta.load((b, h, tile.start() + i)).shared();
                let end = head.padded_queries - tile.start();
                for panel in head.panels_from(own.start()).steps(1) {
                    let first = own.start() + panel * width;
                    let visible =
                        i.range(ahead.map_or(full(0), |ahead| first - ahead - tile.start()), end);
                    let (p, ds) = (weights, slopes.with(panel));
                    for i in visible.steps(tiling.unroll) {
                        let scores = head.scores(queries, i, keys.with(panel));
                        p.with(i).store(head.hide(scores, tile.start() + i, first + lane));
                        ds.with(i).store(head.scores(grads, i, values.with(panel)));
                    }
                    for i in visible.steps(1) {
                        let exponent = (p.with(i).load() - level.with(i).load()) * scale;
                        let weight = (exponent - excess.with(i).load()).exp2();
                        p.with(i).store(weight);
                        ds.with(i).store(weight * (ds.with(i).load() - mean.with(i).load()));
                    }
                    head.accumulate(value_acc.with(panel), None, p, grads, visible);
                    head.accumulate(key_acc.with(panel), None, ds, queries, visible);
                }
                for i in i.range(0, end).steps(tiling.unroll) {
                    let past = ahead.map_or(full(head.padded_keys), |ahead| {
                        (tile.start() + i.end() + ahead).minimum(head.padded_keys)
                    });
                    let seen = panels.range(0, (past - own.start() + (width - 1)) / width);
                    for d in d.steps(width) {
                        let at = (b, h, part, tile.start() + i, d);
                        let mut sum = Var::full((i, d), partial.load(at));
                        for panel in seen.steps(1) {
                            let (ds, keys) = (slopes.with((panel, i)), key_rows.with((panel, d)));
                            add_product(&mut sum, ds, keys, j);
                        }
                        partial.store(at, sum.get());
                    }
                }
            }
        });
        let at = (b, h, own.start() + panels * width + j, d.index());
        dk.store(at, key_acc.load() * score_scale(head.dim));
        dv.store(at, value_acc.load());
    }
}

/// Adds up the parts of `dq`, in the order of their indices.
#[kernel]
pub(super) fn attention_sum_parts(partial: In<5>, dq: Out<4>, rows: usize) {
    let (b, h) = (dq.axis(0).blocks(1), dq.axis(1).blocks(1));
    let (part, d) = (partial.axis(2), dq.axis(3).vector(SIMD));
    for i in dq.axis(2).blocks(rows).steps(1) {
        let sum = partial.load((b, h, part, i.index(), d.index())).sum(part);
        dq.store((b, h, i, d), sum * score_scale(dq.dim(3)));
    }
}

/// A block's head, and the axes of its packed tiles.
#[derive(Clone, Copy)]
struct Head {
    b: Axis,
    h: Axis,
    /// `head_dim`, rounded up to whole panels.
    d: Axis,
    /// The block's own positions are `panels * width + lane`.
    panels: Axis,
    lane: Axis,
    width: usize,
    dim: usize,
    /// The number of keys. The next three are lengths rounded up to whole panels.
    keys: usize,
    padded_own: usize,
    padded_queries: usize,
    padded_keys: usize,
    pairing: Pairing,
    unroll: usize,
}

impl Head {
    #[helper]
    fn of(
        own: In<4>,
        [q, k]: [In<4>; 2],
        causal: bool,
        Tiling { rows, width, unroll, .. }: Tiling,
    ) -> Self {
        let (b, h) = (own.axis(0).blocks(1), own.axis(1).blocks(1));
        let (keys, dim, pairing) = (k.dim(2), q.dim(3), Pairing::of(q, k, causal));
        let d = axis(dim.next_multiple_of(width)).vector(SIMD);
        let (panels, lane) = (axis(rows / width), axis(width).vector(SIMD));
        let [padded_own, padded_queries, padded_keys] =
            [own, q, k].map(|x| x.dim(2).next_multiple_of(width));
        Self {
            b,
            h,
            d,
            panels,
            lane,
            width,
            dim,
            keys,
            padded_own,
            padded_queries,
            padded_keys,
            pairing,
            unroll,
        }
    }

    /// The panels that begin inside the sequence.
    fn panels_from(self, first: Tile) -> Axis {
        self.panels.range(0, (self.padded_own - first) / self.width)
    }

    /// `[rows, d]` of head `h`, from position `first`.
    fn pack(self, x: In<4>, h: Tile, first: Tile, rows: Axis) -> View {
        x.load((self.b, h, first + rows, self.d.index())).f32().shared()
    }

    /// `[panels, d, lane]`, from position `first`.
    #[helper]
    fn pack_transposed(self, x: In<4>, first: Tile) -> View {
        let Self { b, h, panels, lane, .. } = self;
        let packed = View::zeros((panels, self.d.piece(), lane));
        for panel in self.panels_from(first).steps(1) {
            for d in self.d.piece().range(0, self.dim).steps(1) {
                let position = first + panel * self.width + lane;
                packed.with((panel, d)).store(x.load((b, h, position, d.index())));
            }
        }
        packed
    }

    /// Some `rows` of a packed tile times a transposed panel.
    #[helper]
    fn scores(self, tile: View, rows: Axis, panel: View) -> Tile {
        let mut products = Var::zeros((rows, self.lane));
        add_product(&mut products, tile.with(rows), panel, self.d.piece().range(0, self.dim));
        products.get()
    }

    /// −∞ for a key that is in a query's future, or past the sequence.
    fn hide(self, scores: Tile, query: Tile, key: Tile) -> Tile {
        match self.pairing.ahead {
            Some(ahead) => select(key.le(query + ahead), scores, f32::NEG_INFINITY),
            None if self.keys == self.padded_keys => scores,
            None => select(key.lt(self.keys), scores, f32::NEG_INFINITY),
        }
    }

    /// `acc[lane, d] = acc · decay[lane] + Σ weights[along, lane] · tile[along, d]`.
    #[helper]
    fn accumulate(self, acc: View, decay: Option<View>, weights: View, tile: View, along: Axis) {
        for d in self.d.steps(self.width) {
            for row in self.lane.piece().steps(self.unroll) {
                let old = acc.with((row, d)).load();
                let start = decay.map_or(old, |decay| old * decay.with(row).load());
                let mut sum = Var::full((row, d), start);
                add_product(&mut sum, weights.with(row), tile.with(d), along);
                acc.with((row, d)).store(sum.get());
            }
        }
    }
}

/// The inner loop: elements of `a` are broadcast against vectors of `b`.
#[helper]
fn add_product(sum: &mut Var, a: View, b: View, along: Axis) {
    for step in along.steps(1) {
        *sum += a.with(step).load() * b.with(step).load();
    }
}
