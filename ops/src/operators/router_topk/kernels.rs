//! Routing in one launch. Of the blocks that share a tile of tokens, the last to finish picks their
//! experts. With clusters, each block of a cluster stores a subset of the tokens, and each subset
//! has its own last block.
//!
//! Keys are compared as integers. That ranks NaN below every number, and excluded experts below
//! NaN.

use std::f32::consts::LOG2_E;

use kdsl::prelude::*;

use super::Score;
use crate::operators::router::kernels::{Schedule, Share, biased};

const EXCLUDED: i32 = i32::MIN;
/// A smaller score is near underflow, where devices differ.
const TINY: f32 = 1e-30;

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
    let share @ Share { part, m, n, sums } = schedule.share(x, weight);
    let (m, rank) = match partials {
        Some(partials) => {
            partials.store((part, m, n), sums);
            (m, full(0))
        }
        None => (share.finish(bias, logits), part.start()),
    };
    last_block((part, n), counters, (m.block(), rank), || {
        // One warp for each token, or part of a warp if the block's size is not a multiple of 32.
        let lanes = 32.min(1 << schedule.threads().trailing_zeros());
        let group_lanes = lanes.min(rule.groups.next_power_of_two());
        let [token, outer, inner] =
            threads([schedule.threads() / lanes, group_lanes, lanes / group_lanes]);
        let (g, e) = weight.axis(0).split(weight.dim(0) / rule.groups);
        let in_vectors = !target().is_cuda() || e.len().is_multiple_of(4 * inner.len());
        let (g, e) = (g.over(outer), e.over(inner).vector(if in_vectors { 4 } else { 1 }));
        let id = g * e.len() + e;
        let place_lanes = lanes.min(ids.dim(1).next_power_of_two());
        let [_, place] = threads([schedule.threads() / place_lanes, place_lanes]);
        let place = ids.axis(1).over(place);
        for m in m.piece().steps(token.len()).over(token) {
            let logit = match partials.map(|partials| (partials, partials.axis(0))) {
                Some((partials, part)) => biased(partials.load((part, m, id)).sum(part), bias, id),
                None => logits.load((m, id)),
            };
            if partials.is_some() {
                logits.store((m, id), logit);
            }
            let scoring = Scoring::of(logit, (g, e), rule.score);
            let key = match score_bias {
                Some(score_bias) => scoring.score(logit) + score_bias.load(id),
                None => scoring.rank(logit),
            };
            let key = within_best_groups(ordered(key), [m, g, e], rule, score_bias.is_some());
            let mut winners = Var::full((m, place), 0);
            each_winner(key, id, (g, e), place.len(), |round, winner| {
                winners.set(select(round.eq(place), winner, winners.get()));
            });
            // The clamp changes no id, and costs less than a bounds check.
            let winner = winners.get().maximum(0).minimum(weight.dim(0) - 1);
            let score = scoring.score(logits.load((m, winner)));
            let share = if rule.renormalize { score / (score.sum(place) + 1e-20) } else { score };
            let valid = valid_rows.map_or(full(true), |rows| m.index().lt(rows.load(0)));
            ids.store((m, place), select(valid, winners.get(), -1));
            weights.store((m, place), select(valid, share * scale, 0.0));
        }
    });
}

/// A token's score function.
#[derive(Clone, Copy)]
enum Scoring {
    Sigmoid,
    SqrtSoftplus,
    Softmax { top: Tile, over_total: Tile },
}

impl Scoring {
    #[helper]
    fn of(logit: Tile, experts: (Axis, Axis), function: Score) -> Self {
        match function {
            Score::Sigmoid => Self::Sigmoid,
            Score::SqrtSoftplus => Self::SqrtSoftplus,
            Score::Softmax => {
                let top = logit.max(experts);
                let over_total = ((logit - top) * LOG2_E).exp2().sum(experts).recip();
                Self::Softmax { top, over_total }
            }
        }
    }

    #[helper]
    fn score(self, logit: Tile) -> Tile {
        match self {
            Self::Sigmoid => (1.0 + (logit * -LOG2_E).exp2()).recip(),
            Self::Softmax { top, over_total } => ((logit - top) * LOG2_E).exp2() * over_total,
            Self::SqrtSoftplus => {
                // Far below 0 the score is this root, whose square would underflow.
                let root = (logit.abs() * (-0.5 * LOG2_E)).exp2();
                select(logit.lt(-20.0), root, (logit.maximum(0.0) + (root * root).ln_1p()).sqrt())
            }
        }
    }

    /// A key that ranks as the exact score would. Where the score underflows, it is the logit,
    /// which is negative there.
    #[helper]
    fn rank(self, logit: Tile) -> Tile {
        let score = self.score(logit);
        let below = if let Self::Softmax { top, .. } = self { logit - top } else { logit };
        select(score.lt(TINY), below, score)
    }
}

/// Turns the bits of a float into an integer that ranks as the float does, and back.
#[track_caller]
fn flip_if_negative(bits: Tile) -> Tile {
    bits ^ (bits >> 31 & i32::MAX)
}

#[helper]
fn ordered(value: Tile) -> Tile {
    // -0 would rank below 0, but it can't occur: neither a score nor a sum with a score is ever -0.
    select(value.eq(value), flip_if_negative(value.bitcast(DType::I32)), EXCLUDED + 1)
}

/// Visits the ids of the best `count` keys, best first. The lower id wins a tie.
#[helper]
fn each_winner(
    key: Tile,
    id: Tile,
    along: impl kdsl::Axes + Copy,
    count: usize,
    mut visit: impl FnMut(Tile, Tile),
) {
    let mut left = Var::full((), key);
    for round in axis(count).steps(1) {
        let best = left.get().max(along);
        let winner = select(left.get().eq(best), id, i32::MAX).min(along);
        visit(round.index(), winner);
        left.set(select(id.eq(winner), EXCLUDED, left.get()));
    }
}

/// Excludes the experts outside the best groups. A group ranks by its best key, or its best two.
#[helper]
fn within_best_groups(key: Tile, [m, g, e]: [Axis; 3], rule: Rule, by_two: bool) -> Tile {
    if rule.top_groups == rule.groups {
        return key;
    }
    let (first, at) = key.argmax(e);
    let second = select(at.eq(e), EXCLUDED, key).max(e);
    let [a, b] = [first, second].map(|key| flip_if_negative(key).bitcast(DType::F32));
    let merit = if by_two && e.len() > 1 { ordered(a + b) } else { first };
    let mut eligible = Var::full((m, g), false);
    each_winner(merit, g.index(), g, rule.top_groups, |_, winner| {
        eligible.set(eligible.get() | winner.eq(g));
    });
    select(eligible.get(), key, EXCLUDED)
}
