//! Paged attention in the DSL, for a GPU and for a CPU.

use kdsl::prelude::*;

use crate::operators::common::{paged::Sequence, residency::Residency};

/// Below every score. Unlike −∞, subtracting it from itself gives 0 and not NaN.
const LOWEST: f32 = f32::MIN;

/// A block has `rows` queries, and takes `columns` keys at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warps: usize,
    pub rows: usize,
    pub columns: usize,
    pub stages: usize,
    pub blocks_per_sm: Residency,
}

/// In a ragged batch, a block's queries are tokens of one head. In decoding they are the query
/// heads that share one head of keys, and the context may be split among blocks, as in
/// flash-decoding. Each block then writes its result to `parts`, followed by its base-2
/// log-sum-exp, and the last to finish combines them. `scale` includes log₂e.
#[kernel]
pub fn paged_attention(
    q: In<3>,
    k_cache: In<4>,
    v_cache: In<4>,
    table: In<2>,
    lengths: In<1>,
    starts: Option<In<1>>,
    out: Out<3>,
    parts: Option<Out<4>>,
    finished: Option<Out<3>>,
    scale: Scalar<f32>,
    tiling: Tiling,
) {
    // In f32, a squarer tile for each thread needs fewer shared-memory reads for each multiply.
    let is_wide = q.dtype() == DType::F32 && target().is_cuda();
    let (lanes, vector, run) = if is_wide { (8, 4, 1) } else { (4, 2, 2) };
    let [warp, row, col] = threads([tiling.warps, 32 / lanes, lanes]);
    tiling.blocks_per_sm.apply();
    let (sequence, page_size) = (Sequence::of(lengths, starts), k_cache.dim(2));
    let (shared, group) = (k_cache.axis(1).blocks(1), q.dim(1) / k_cache.dim(1));
    let queries =
        starts.map_or_else(|| axis(group), |_| q.axis(0).range(sequence.first, sequence.end));
    let i = queries.blocks(tiling.rows).over(warp).over(row);
    let (token, head, seen) = match starts {
        Some(_) => (i.index(), shared * group + axis(group).blocks(1), sequence.position(i.end())),
        None => (sequence.first, shared * group + i, sequence.length),
    };
    let d =
        q.axis(2).padded(if target().is_cuda() { 4 * lanes } else { 1 }).over(col).vector(vector);

    let part = parts.map(|parts| parts.axis(0).blocks(1));
    let share = |part: Axis| {
        let len = ((seen - 1) / (part.len() * tiling.columns) + 1) * tiling.columns;
        (part * len, seen.minimum((part + 1) * len))
    };
    let (first, end) = part.map_or((full(0), select(i.start().lt(i.end()), seen, 0)), share);
    let j = axis(table.dim(1) * page_size).range(first, end).over(col).vector(run);

    let queries = q.view((token, head, d)).stage();
    let mut top = Var::full(i, LOWEST);
    let (mut total, mut acc) = (Var::zeros((i, j.rest())), Var::zeros((i, d)));
    for j in j.steps(tiling.columns).stages(tiling.stages) {
        let cached =
            |cache, ahead| view(cache, (table, sequence.b), shared, (j, tiling.columns), ahead, d);
        let (keys, values) = (cached(k_cache, 0), cached(v_cache, 0));
        let (products, values) = match target().is_cuda() || starts.is_some() {
            true => {
                let (keys, values) = (keys.stage(), values.stage());
                (dot(queries.load(), keys, d), values)
            }
            false => (in_place(queries, keys, [values, cached(k_cache, 1)], [i, j, d]), values),
        };
        let mut scores = Var::full((), products * scale);
        if starts.is_some() {
            when(sequence.position(i.start()).lt(j.end() - 1), || {
                scores.set(select(
                    j.index().le(sequence.position(i)),
                    scores.get(),
                    f32::NEG_INFINITY,
                ));
            });
        }
        let new_top = top.get().maximum(scores.get().max(j));
        let (decay, p) = ((top.get() - new_top).exp2(), (scores.get() - new_top).exp2());
        top.set(new_top);
        total.set(total.get() * decay + p.partial(j));
        acc *= decay;
        acc += dot(if target().is_cuda() { p.cast(q.dtype()) } else { p }, values, j);
    }
    // The top score's weight is 1, unless there is no key.
    let total = total.get().sum(j.rest()).maximum(1.0);
    let result = acc.get() * (1.0 / total);
    let Some(((parts, part), finished)) = parts.zip(part).zip(finished) else {
        return out.store((token, head, d), result);
    };
    parts.store((part, token, head, d.index()), result);
    parts.store((part, token, head, q.dim(2)), top.get() + total.ln() * std::f32::consts::LOG2_E);
    last_block(part, finished, (sequence.b, shared, i.block()), || {
        join(parts, out, token, shared * group, i)
    });
}

/// The cached positions `j` of a sequence's head, or those `ahead` iterations later. A page number
/// outside the cache is clamped, which spares every load a bounds check.
#[helper]
fn view(
    cache: In<4>,
    (table, b): (In<2>, Axis),
    head: Axis,
    (j, step): (Axis, usize),
    ahead: usize,
    d: Axis,
) -> View {
    let (page_size, first) = (cache.dim(2), j.start() + ahead * step);
    let (position, slot) = match page_size.is_multiple_of(step) {
        true => (first, first / step % (page_size / step) * step + (j - j.start())),
        false => (j + ahead * step, (j + ahead * step) % page_size),
    };
    let page = table.load((b, position / page_size)).maximum(0).minimum(cache.dim(0) - 1);
    cache.view((page, head, slot, d))
}

/// q·kᵀ for a CPU's decoding. So few queries aren't worth copying the keys, so it reads them in
/// place, and prefetches the same rows of `next` as it goes.
#[helper]
fn in_place(queries: View, keys: View, next: [View; 2], [i, j, d]: [Axis; 3]) -> Tile {
    let products = View::zeros((i, j));
    for key in j.piece().steps(2) {
        next.iter().for_each(|view| view.with(key).prefetch());
        products.with(key).store((queries.load().f32() * keys.with(key).load().f32()).sum(d));
    }
    products.load()
}

/// Combines the partial results of the heads `first + i`, weighted by their log-sum-exps.
#[helper]
fn join(parts: Out<4>, out: Out<3>, token: Tile, first: Tile, i: Axis) {
    let [i, d] = spread([i, out.axis(2)], 4);
    let level = |part: Axis| parts.load((part, token, first + i, out.dim(2)));
    let all = parts.axis(0);
    let top = level(all).max(all);
    let (mut total, mut acc) = (Var::zeros(i), Var::zeros((i, d)));
    for part in all.steps(4) {
        let weight = (level(part) - top).exp2();
        total += weight.sum(part);
        acc += (weight * parts.load((part, token, first + i, d.index()))).sum(part);
    }
    out.store((token, first + i, d), acc.get() / total.get());
}
