//! Rotary position embedding in f64.

use super::Forward;
use crate::{
    op::{HostTensors, Values},
    operators::common::{exact::EPSILON, paged::Token},
};

/// The standard frequencies, for a base of 10,000.
pub(super) fn frequencies(head_dim: usize) -> Values {
    Values::each(move |pair| 1e4f64.powf(-2.0 * pair as f64 / head_dim as f64))
}

/// The values and the bounds of `rotated`, `k_cache` and `v_cache`.
pub(super) fn outputs(op: &Forward, inputs: &HostTensors) -> [[Vec<f64>; 2]; 3] {
    let Forward { heads, kv_heads, head_dim, .. } = *op;
    let mut all = ["q", "k_cache", "v_cache"].map(|name| inputs[name].to_f64()).map(|old| {
        let bound = vec![0.0; old.len()];
        [old, bound]
    });
    let mut keep = |which: usize, row: usize, head: [Vec<f64>; 2]| {
        for (all, head) in all[which].iter_mut().zip(head) {
            all[row * head_dim..][..head_dim].copy_from_slice(&head);
        }
    };
    for Token { row, sequence, position } in op.paging().tokens(inputs) {
        for at in row * heads..(row + 1) * heads {
            keep(0, at, rotated(op, inputs, inputs["q"].row(at), "q_norm", position));
        }
        for head in 0..kv_heads {
            let table = inputs["table"].row(sequence);
            let Some(place) = op.paging().row(&table, position, [head, kv_heads]) else { continue };
            let [k, v] = ["k", "v"].map(|name| inputs[name].row(row * kv_heads + head));
            keep(1, place, rotated(op, inputs, k, "k_norm", position));
            keep(2, place, [v, vec![0.0; head_dim]]);
        }
    }
    all
}

/// One head, and its bounds. The angle is rounded to f32, as every model was trained with it.
fn rotated(
    op: &Forward,
    inputs: &HostTensors,
    mut x: Vec<f64>,
    norm: &str,
    position: usize,
) -> [Vec<f64>; 2] {
    if let Some(gamma) = inputs.get(norm) {
        let mean = x.iter().map(|x| x * x).sum::<f64>() / x.len() as f64;
        let scale = (mean + f64::from(op.epsilon)).sqrt().recip();
        x.iter_mut().zip(gamma.to_f64()).for_each(|(x, gamma)| *x *= scale * gamma);
    }
    let mut bound = vec![0.0; x.len()];
    for (pair, frequency) in inputs["frequencies"].to_f64().into_iter().enumerate() {
        let (a, b) =
            if op.interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pair + x.len() / 2) };
        let (sin, cos) = f64::from(position as f32 * frequency as f32).sin_cos();
        (bound[a], bound[b]) = [32.0 * EPSILON * (x[a].abs() + x[b].abs()); 2].into();
        (x[a], x[b]) = (x[a] * cos - x[b] * sin, x[b] * cos + x[a] * sin);
    }
    [x, bound]
}
