//! Routing in f64, and the judge of a kernel's ids and weights.

#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use itertools::Itertools;
use rayon::prelude::*;

use super::{Forward, Score};
use crate::operators::common::exact::sigmoid;

/// Keys, or groups' ranks, that are closer than this may change places.
const TIE: f64 = 1e-5;

/// Everything that decides a batch's routing.
pub(super) struct Reference {
    pub routing: Forward,
    pub logits: Vec<f64>,
    pub score_bias: Option<Vec<f64>>,
    pub valid_rows: usize,
}

/// How narrowly a row passed.
#[derive(Default)]
struct Verdict {
    error_over_bound: f64,
    by_a_tie: bool,
}

impl Reference {
    /// The weights' largest error over its bound, or what is wrong.
    pub fn judge(&self, ids: &[f64], weights: &[f64]) -> Result<f64, String> {
        let rows = ids.par_chunks(self.routing.top_k).zip(weights.par_chunks(self.routing.top_k));
        let verdicts: Vec<_> = rows
            .enumerate()
            .map(|(row, (ids, weights))| self.judge_row(row, ids, weights))
            .collect();
        let verdicts: Vec<_> = verdicts.into_iter().try_collect()?;
        let ties = verdicts.iter().filter(|verdict| verdict.by_a_tie).count();
        let rows = verdicts.len().min(self.valid_rows);
        if ties * 100 > rows {
            return Err(format!(
                "the ids of {ties} of {rows} rows pass only as ties, which is over 1%: the lower \
                 index loses a tie, or the inputs saturate the scores"
            ));
        }
        Ok(verdicts.iter().map(|verdict| verdict.error_over_bound).fold(0.0, f64::max))
    }

    fn judge_row(&self, row: usize, ids: &[f64], weights: &[f64]) -> Result<Verdict, String> {
        let ids = ids.iter().map(|&id| id as i64).collect_vec();
        if row >= self.valid_rows {
            let padded = ids.iter().all(|&id| id == -1) && weights.iter().all(|&w| w == 0.0);
            return padded.then(Verdict::default).ok_or_else(|| {
                format!(
                    "row {row} is past `valid_rows`, but has ids {ids:?} and weights {weights:?}"
                )
            });
        }
        let token = self.token(row);
        let want = token.best_experts(&token.best_groups());
        let got = ids.iter().map(|&id| usize::try_from(id).unwrap_or(usize::MAX)).collect_vec();
        let by_a_tie = got != want;
        if by_a_tie && !token.ties_allow(&got) {
            return Err(format!("ids[{row}] is {ids:?}, but should be {want:?}"));
        }
        let mut error_over_bound = 0f64;
        for (place, (&got, want)) in weights.iter().zip(token.weights(&got)).enumerate() {
            let same = got == want || got.is_nan() && want.is_nan();
            let error = if same { 0.0 } else { (got - want).abs() / (1e-4 * want.abs() + 1e-17) };
            if error.is_nan() || error > 1.0 {
                return Err(format!(
                    "weights[{row}, {place}] is {}, but should be {want}",
                    got as f32
                ));
            }
            error_over_bound = error_over_bound.max(error);
        }
        Ok(Verdict { error_over_bound, by_a_tie })
    }

    fn token(&self, row: usize) -> Token {
        let scores =
            scores(self.routing.score, &self.logits[row * self.routing.n..][..self.routing.n]);
        let keys = match &self.score_bias {
            Some(bias) => scores.iter().zip(bias).map(|(score, bias)| score + bias).collect(),
            None => scores.clone(),
        };
        let group_size = self.routing.n / self.routing.groups;
        let counted = if self.score_bias.is_some() { 2 } else { 1 };
        let rank = |keys: &[f64]| ranked(keys, 0..keys.len()).take(counted).map(|e| keys[e]).sum();
        let ranks = keys.chunks(group_size).map(rank).collect();
        Token { routing: self.routing, group_size, scores, keys, ranks }
    }
}

struct Token {
    routing: Forward,
    group_size: usize,
    scores: Vec<f64>,
    keys: Vec<f64>,
    ranks: Vec<f64>,
}

impl Token {
    fn best_groups(&self) -> Vec<usize> {
        ranked(&self.ranks, 0..self.ranks.len()).take(self.routing.top_groups).collect()
    }

    fn members(&self, group: usize) -> std::ops::Range<usize> {
        group * self.group_size..(group + 1) * self.group_size
    }

    fn best_experts(&self, groups: &[usize]) -> Vec<usize> {
        let eligible = groups.iter().flat_map(|&group| self.members(group));
        ranked(&self.keys, eligible).take(self.routing.top_k).collect()
    }

    fn weights(&self, ids: &[usize]) -> Vec<f64> {
        let total = ids.iter().map(|&id| self.scores[id]).sum::<f64>();
        let divisor = if self.routing.renormalize { total + 1e-20 } else { 1.0 };
        ids.iter().map(|&id| self.scores[id] / divisor * f64::from(self.routing.scale)).collect()
    }

    /// Whether some way of settling the near ties gives these ids.
    fn ties_allow(&self, ids: &[usize]) -> bool {
        if !ids.iter().all_unique() || ids.iter().any(|&id| id >= self.keys.len()) {
            return false;
        }
        self.groups_behind(ids).is_some_and(|groups| {
            let want = self.best_experts(&groups);
            ids.iter().zip(want).all(|(&got, want)| tied(&self.keys, got, want))
        })
    }

    /// The groups that a kernel may have kept to give these ids, if near ties allow any.
    fn groups_behind(&self, ids: &[usize]) -> Option<Vec<usize>> {
        let order = ranked(&self.ranks, 0..self.ranks.len()).collect_vec();
        let (kept, dropped) = order.split_at(self.routing.top_groups);
        let may_go = |group| dropped.first().is_some_and(|&rival| tied(&self.ranks, group, rival));
        let may_stay =
            |group| kept.contains(&group) || tied(&self.ranks, group, kept[kept.len() - 1]);

        let sure = kept.iter().copied().filter(|&group| !may_go(group));
        let mut groups =
            sure.chain(ids.iter().map(|id| id / self.group_size)).unique().collect_vec();
        if groups.len() > kept.len() || !groups.iter().all(|&group| may_stay(group)) {
            return None;
        }
        // The places left go to the groups least likely to have had an expert chosen.
        let open = order.iter().filter(|&&group| may_stay(group) && !groups.contains(&group));
        let leaders = open.filter_map(|&group| ranked(&self.keys, self.members(group)).next());
        let weakest = ranked(&self.keys, leaders).rev().take(kept.len() - groups.len());
        groups.extend(weakest.map(|expert| expert / self.group_size));
        Some(groups)
    }
}

fn scores(score: Score, logits: &[f64]) -> Vec<f64> {
    let each = |function: &dyn Fn(f64) -> f64| logits.iter().map(|&x| function(x)).collect_vec();
    match score {
        Score::Sigmoid => each(&sigmoid),
        Score::SqrtSoftplus => each(&|x| (x.max(0.0) + (-x.abs()).exp().ln_1p()).sqrt()),
        Score::Softmax => {
            let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let total = logits.iter().map(|x| (x - top).exp()).sum::<f64>();
            each(&|x| (x - top).exp() / total)
        }
    }
}

fn tied(values: &[f64], a: usize, b: usize) -> bool {
    a == b || (values[a] - values[b]).abs() < TIE
}

/// These indices of `values`, best first. The lower index wins a tie, and NaN ranks last.
fn ranked<I: Iterator<Item = usize>>(values: &[f64], indices: I) -> std::vec::IntoIter<usize> {
    let by_value = |a: f64, b: f64| -> Ordering {
        b.partial_cmp(&a).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
    };
    indices.sorted_by(|&a, &b| by_value(values[a], values[b]).then(a.cmp(&b)))
}
