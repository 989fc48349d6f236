//! Whether a token is the one that its random number picks, in f64 and by sorting.

use itertools::Itertools;

use super::Forward;
use crate::op::HostTensors;

/// Scores this close may count as equal, and a share of the probability may be this far off.
const NEAR: f64 = 1e-5;

pub(super) fn judge(
    op: &Forward,
    inputs: &HostTensors,
    tokens: &[f64],
    history: &[f64],
) -> Result<(), String> {
    let positions = inputs["positions"].to_f64();
    for (row, (&token, &position)) in tokens.iter().zip(&positions).enumerate() {
        let u = uniform(op.seed.cast_unsigned(), [row as u32, (position as i32).cast_unsigned()]);
        if !(0.0..op.vocab as f64).contains(&token)
            || !is_right(op, &inputs["logits"].row(row), u, token as usize)
        {
            return Err(format!("`tokens`[{row}] is {token}, which a draw of {u:.6} doesn't give"));
        }
        let Some(mut wanted) = inputs.get("history").map(|old| old.row(row)) else { continue };
        if (0.0..op.context as f64).contains(&position) {
            wanted[position as usize] = token;
        }
        if history[row * op.context..][..op.context] != wanted {
            return Err(format!(
                "row {row} of `history` should gain {token} at {position}, and nothing else"
            ));
        }
    }
    Ok(())
}

fn is_right(op: &Forward, logits: &[f64], u: f64, token: usize) -> bool {
    let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if op.temperature == 0.0 {
        return token == logits.iter().position(|&logit| logit == top).unwrap_or(0);
    }
    let score = |&logit: &f64| match logit {
        _ if logit == top => 0.0,
        _ => ((logit - top) / f64::from(op.temperature)).max(f64::NEG_INFINITY),
    };
    let scores = logits.iter().map(score).collect_vec();
    let sorted = scores.iter().copied().sorted_by(|a, b| b.total_cmp(a)).collect_vec();
    let sums = sorted
        .iter()
        .scan(0.0, |sum, score| Some(*sum + score.exp()).inspect(|new| *sum = *new))
        .collect_vec();
    // The rank of the last token that is kept, with each comparison shifted by `near`.
    let last = |near: f64| {
        let with_equals =
            |at: usize| sorted.partition_point(|&score| score >= sorted[at] - near.max(0.0)) - 1;
        let of_k = with_equals((op.top_k as usize).wrapping_sub(1).min(sorted.len() - 1));
        let goal =
            if op.top_p < 1.0 { (f64::from(op.top_p) + near) * sums[of_k] } else { f64::INFINITY };
        with_equals(sums.partition_point(|&sum| sum < goal).min(of_k))
    };
    sorted[last(-NEAR)..=last(NEAR)].iter().dedup().any(|&least| {
        let mass = |scores: &[f64]| {
            scores.iter().filter(|&&score| score >= least).map(|score| score.exp()).sum::<f64>()
        };
        let (from, own, total) =
            (mass(&scores[..token]), mass(&scores[token..=token]), mass(&scores));
        // A draw that rounding carries past the last token takes the best.
        own > 0.0 && (from / total - NEAR..=(from + own) / total + NEAR).contains(&u)
            || u > 1.0 - NEAR && scores[token] == 0.0
    })
}

/// Threefry-2x32-20 with the key (`seed`, 0), as an odd multiple of 2⁻²⁴.
fn uniform(seed: u32, counter: [u32; 2]) -> f64 {
    let keys = [seed, 0, seed ^ 0x1bd1_1bda];
    let [mut a, mut b] = [counter[0].wrapping_add(seed), counter[1]];
    for round in 0..20 {
        a = a.wrapping_add(b);
        b = b.rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ a;
        if round % 4 == 3 {
            let injection = round / 4 + 1;
            a = a.wrapping_add(keys[injection % 3]);
            b = b.wrapping_add(keys[(injection + 1) % 3]).wrapping_add(injection as u32);
        }
    }
    f64::from(a >> 8 | 1) / f64::from(1 << 24)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generator_gives_its_authors_answer() {
        assert_eq!(uniform(0, [0, 0]) * f64::from(1 << 24), f64::from(0x6b_2001));
    }

    /// The probabilities are 0.1, 0.4, 0.2 and 0.3.
    #[test]
    fn top_p_takes_its_share_of_what_top_k_has_left() {
        let logits = [1f64, 4.0, 2.0, 3.0].map(f64::ln);
        let drawn = |op: Forward| {
            [0.05, 0.45, 0.6, 0.9].map(|u| {
                (0..4).filter(|&token| is_right(&op, &logits, u, token)).exactly_one().unwrap()
            })
        };
        let op = Forward::new(1, 4);
        assert_eq!(drawn(op), [0, 1, 2, 3]);
        assert_eq!(drawn(op.top_p(0.75)), [1, 2, 2, 3]);
        assert_eq!(drawn(op.top_k(3).top_p(0.75)), [1, 1, 3, 3]);
        assert_eq!(drawn(op.temperature(0.0)), [1; 4]);
    }
}
