//! Routing in one launch: of the blocks that share a tile of tokens, the last to finish picks their
//! experts.
//!
//! Keys are ranked as integers, which gives NaN a place, and one below it for what can't be chosen.

use kdsl::prelude::*;

use super::Score;
use crate::router::kernels::{Schedule, Share, biased};

const EXCLUDED: i32 = i32::MIN;

/// The parts of a routing that shape the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub score: Score,
    pub groups: usize,
    pub top_groups: usize,
    pub renormalize: bool,
}

#[kernel]
pub(crate) fn router_topk(
    x: In<2>,
    weight: Weights<2>,
    bias: Option<Weights<1>>,
    score_bias: Option<Weights<1>>,
    valid_rows: Option<In<1>>,
    logits: Out<2>,
    ids: Out<2>,
    weights: Out<2>,
    partials: Option<Out<3>>,
    counters: Out<2>,
    scale: Scalar<f32>,
    schedule: Schedule,
    rule: Rule,
) {
    let Share { part, m, n, sums } = schedule.share(x, weight);
    match partials {
        Some(partials) => partials.store((part, m, n), sums),
        None => logits.store((m, n), biased(sums.sum(part), bias, n)),
    }
    last_block((part, n), counters, (m.block(), 0), || {
        // A warp a token, or as much of one as the block's size allows.
        let lanes = 32.min(1 << schedule.threads().trailing_zeros());
        let group_lanes = lanes.min(rule.groups.next_power_of_two());
        let [token, outer, inner] =
            threads([schedule.threads() / lanes, group_lanes, lanes / group_lanes]);
        let (g, e) = weight.axis(0).split(weight.dim(0) / rule.groups);
        let in_vectors = !target().is_cuda() || e.len().is_multiple_of(4 * inner.len());
        let (g, e) = (g.over(outer), e.over(inner).vector(if in_vectors { 4 } else { 1 }));
        let id = g * e.len() + e;
        for m in m.piece().steps(token.len()).over(token) {
            let logit = match partials.map(|partials| (partials, partials.axis(0))) {
                Some((partials, part)) => biased(partials.load((part, m, id)).sum(part), bias, id),
                None => logits.load((m, id)),
            };
            if partials.is_some() {
                logits.store((m, id), logit);
            }
            let score = score(logit, (g, e), rule.score);
            let key = ordered(biased(score, score_bias, id));
            let key = within_best_groups(key, (g, e), rule, score_bias.is_some());
            let place = places(key, id, (g, e), ids.dim(1));
            let total = select(place.ge(0), score, 0.0).sum((g, e)) + 1e-20;
            let share = if rule.renormalize { score / total } else { score };
            let valid = valid_rows.map_or(full(true), |rows| m.index().lt(rows.load(0)));
            ids.store((m, place), select(valid, id, -1));
            weights.store((m, place), select(valid, share * scale, 0.0));
        }
    });
}

#[helper]
fn score(logit: Tile, experts: (Axis, Axis), function: Score) -> Tile {
    match function {
        Score::Sigmoid => logit.sigmoid(),
        Score::SqrtSoftplus => (logit.maximum(0.0) + (-logit.abs()).exp().ln_1p()).sqrt(),
        Score::Softmax => {
            let odds = (logit - logit.max(experts)).exp();
            odds / odds.sum(experts)
        }
    }
}

/// Turns the bits of a float into an integer that ranks as the float does, and back.
#[track_caller]
fn flip_if_negative(bits: Tile) -> Tile {
    bits ^ (bits >> 31 & i32::MAX)
}

#[helper]
fn ordered(value: Tile) -> Tile {
    // Adding 0 makes -0 tie with 0.
    let bits = (value + 0.0).bitcast(DType::I32);
    select(value.eq(value), flip_if_negative(bits), EXCLUDED + 1)
}

/// Each element's place among the best `count` keys, the lower id winning a tie, or else -1.
#[helper]
fn places(key: Tile, id: Tile, along: impl kdsl::Axes + Copy, count: usize) -> Tile {
    let mut left = Var::full((), key);
    let mut place = Var::full((), key | -1); // -1, over the axes of `key`
    for rank in axis(count).steps(1) {
        let best = left.get().max(along);
        let winner = select(left.get().eq(best), id, i32::MAX).min(along);
        let won = id.eq(winner);
        place.set(select(won, rank, place.get()));
        left.set(select(won, EXCLUDED, left.get()));
    }
    place.get()
}

/// Excludes the experts outside the best groups. A group ranks by its best key, or its best two.
#[helper]
fn within_best_groups(key: Tile, (g, e): (Axis, Axis), rule: Rule, by_two: bool) -> Tile {
    if rule.top_groups == rule.groups {
        return key;
    }
    let (first, at) = key.argmax(e);
    let second = select(at.eq(e), EXCLUDED, key).max(e);
    let [a, b] = [first, second].map(|key| flip_if_negative(key).bitcast(DType::F32));
    let merit = if by_two && e.len() > 1 { ordered(a + b) } else { first };
    select(places(merit, g.index(), g, rule.top_groups).ge(0), key, EXCLUDED)
}
