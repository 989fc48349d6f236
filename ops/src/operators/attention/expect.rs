//! Joins the references of all heads into expectations for whole tensors.

use itertools::izip;
use rayon::prelude::*;

use super::{
    Forward,
    bounds::{Bounds, Judged},
    reference::Head,
};
use crate::{op::*, operators::common::exact};

/// What `of_head` gives for each head, from its `dout` if there is one. Queries that see no key are
/// left out.
fn each_head<T: Send>(
    op: &Forward,
    inputs: &HostTensors,
    of_head: impl Fn(Head, &[f64]) -> T + Sync,
) -> Vec<T> {
    let Forward { batch, heads, seq, head_dim, causal, kv_heads, kv_seq, .. } = *op;
    let head = |at: usize| {
        let of_queries =
            |x: &HostTensor| exact::rows(x, at * seq + op.masked_rows()..(at + 1) * seq, head_dim);
        let [q, dout] =
            &["q", "dout"].map(|name| inputs.get(name).map(of_queries).unwrap_or_default());
        let shared = at / (heads / kv_heads);
        let [k, v] = &["k", "v"]
            .map(|name| exact::rows(&inputs[name], shared..shared + 1, kv_seq * head_dim));
        of_head(Head { q, k, v, head_dim, causal }, dout)
    };
    (0..batch * heads).into_par_iter().map(head).collect()
}

/// Expects of each output what `judge` gives for each head.
pub(super) fn by_head<'a, const N: usize>(
    op: &Forward,
    inputs: &HostTensors,
    outputs: [&'static str; N],
    judge: impl Fn(Bounds, &[f64]) -> [Judged; N] + Sync,
) -> Vec<Expect<'a>> {
    let mut whole = [(); N].map(|()| Vec::<Judged>::new());
    let heads = each_head(op, inputs, |head, dout| judge(Bounds::new(head, op.dtype), dout));
    for (at, head) in heads.into_iter().enumerate() {
        for (name, all, own) in izip!(outputs, &mut whole, head) {
            match (name, all.last_mut()) {
                ("dk" | "dv", Some(shared)) if at % (op.heads / op.kv_heads) > 0 => {
                    shared.add(&own)
                }
                ("dk" | "dv", _) => all.push(own),
                ("lse", _) => all.push(own.after(op.masked_rows(), f64::NEG_INFINITY)),
                _ => all.push(own.after(op.masked_rows() * op.head_dim, 0.0)),
            }
        }
    }
    let expect = |(name, heads): (_, Vec<Judged>)| {
        let join = |part: fn(&Judged) -> &[f64]| heads.iter().flat_map(part).copied().collect();
        let expect =
            Expect::in_norm(name, join(|of| &of.want), join(|of| &of.bound), join(|of| &of.spread));
        if name == "lse" && op.masked_rows() > 0 { expect.allow_non_finite() } else { expect }
    };
    izip!(outputs, whole).map(expect).collect()
}

/// The `out` that a forward pass leaves for the backward pass.
pub(super) fn saved_out(op: Forward) -> Values {
    saved(op, |op, head| [vec![0.0; op.masked_rows() * op.head_dim], head.out()].concat())
}

/// The `lse` that it leaves.
pub(super) fn saved_lse(op: Forward) -> Values {
    saved(op, |op, head| [vec![f64::NEG_INFINITY; op.masked_rows()], head.lse()].concat())
}

fn saved(op: Forward, of_head: fn(&Forward, Head) -> Vec<f64>) -> Values {
    Values::normal(1.0).amended(move |inputs, tensor| {
        let values = each_head(&op, inputs, |head, _| of_head(&op, head)).concat();
        let row_len = values.len() / tensor.rows().max(1);
        tensor.edited(0..tensor.rows(), |row, column, _| values[row * row_len + column])
    })
}
