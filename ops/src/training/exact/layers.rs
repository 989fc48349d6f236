//! Layers in f64, on rows of tokens.

use std::ops::Range;

use itertools::{Itertools, izip};
use rayon::prelude::*;

use super::{Graph, Node};
use crate::operators::{
    attention::reference::Head,
    common::exact::Matrix,
    cross_entropy::reference::loss_and_gradient,
    grkan::reference::Reference,
    hyper::reference::{Mixer, Shape},
    layernorm::reference::Row,
    linear::{Activation, reference::activated},
};

/// The shape of attention over a projection [batch, seq, 3, heads, head_dim].
#[derive(Clone, Copy)]
struct Heads {
    seq: usize,
    width: usize,
    heads: usize,
    causal: bool,
}

impl Heads {
    /// The indices of one head's [seq, head_dim] in slice `part` of [batch, seq, parts, heads,
    /// head_dim]. Heads are numbered across the batch.
    fn places(self, head: usize, parts: usize, part: usize) -> impl Iterator<Item = usize> {
        let Self { seq, width, heads, .. } = self;
        let (tokens, head_dim) = (head / heads * seq..(head / heads + 1) * seq, width / heads);
        let start = move |token| (token * parts + part) * width + head % heads * head_dim;
        tokens.flat_map(move |token| start(token)..start(token) + head_dim)
    }

    /// Calls `work` with each head of `qkv` and its number, and joins the results as [batch, seq,
    /// N, width].
    fn each<const N: usize>(
        self,
        qkv: &[f64],
        work: impl Fn(Head<'_>, usize) -> [Vec<f64>; N] + Sync,
    ) -> Vec<f64> {
        let one = |head| {
            let [q, k, v] =
                &[0, 1, 2].map(|part| self.places(head, 3, part).map(|at| qkv[at]).collect_vec());
            work(Head { q, k, v, head_dim: self.width / self.heads, causal: self.causal }, head)
        };
        let count = qkv.len() / (3 * self.seq * self.width) * self.heads;
        let (results, mut joined) =
            ((0..count).into_par_iter().map(one).collect::<Vec<_>>(), vec![0.0; qkv.len() / 3 * N]);
        for (head, parts) in results.into_iter().enumerate() {
            for (part, values) in parts.into_iter().enumerate() {
                self.places(head, N, part).zip(values).for_each(|(at, value)| joined[at] = value);
            }
        }
        joined
    }
}

/// Calls `work` on up to 16 ranges of the tokens, and concatenates the results. A parameter's
/// gradient then has a term for each range, which gives its `spread`.
fn in_runs<const N: usize>(
    tokens: usize,
    work: impl Fn(Range<usize>) -> [Vec<f64>; N] + Sync,
) -> [Vec<f64>; N] {
    let run = tokens.div_ceil(16);
    let runs: Vec<_> = (0..tokens)
        .into_par_iter()
        .step_by(run)
        .map(|first| work(first..tokens.min(first + run)))
        .collect();
    std::array::from_fn(|at| runs.iter().flat_map(|run| &run[at]).copied().collect())
}

/// These rows of a matrix that has `count` rows.
fn rows<'a>(all: &'a [f64], count: usize, rows: &Range<usize>) -> &'a [f64] {
    &all[all.len() / count * rows.start..all.len() / count * rows.end]
}

impl Graph {
    /// The elements at these places, with 0 where there is none.
    pub fn gather(&mut self, x: Node, places: Vec<Option<usize>>) -> Node {
        let values = places.iter().map(|at| at.map_or(0.0, |at| self.get(x)[at])).collect();
        self.apply(
            [x],
            |_| values,
            move |[x], dy| {
                let mut dx = vec![0.0; x.len()];
                izip!(&places, dy).for_each(|(at, dy)| at.iter().for_each(|&at| dx[at] += dy));
                [dx]
            },
        )
    }

    pub fn embedding(&mut self, ids: &[f64], table: Node, width: usize) -> Node {
        let rows = 0.0..(self.get(table).len() / width) as f64;
        let places = ids.iter().cartesian_product(0..width);
        self.gather(
            table,
            places.map(|(&id, at)| rows.contains(&id).then(|| id as usize * width + at)).collect(),
        )
    }

    pub fn add(&mut self, a: Node, b: Node) -> Node {
        self.apply(
            [a, b],
            |[a, b]| izip!(a, b).map(|(a, b)| a + b).collect(),
            |_, dy| [dy.into(), dy.into()],
        )
    }

    /// x·weightᵀ, for rows of `k`.
    pub fn product(&mut self, x: Node, weight: Node, k: usize) -> Node {
        self.apply(
            [x, weight],
            |[x, weight]| Matrix::new(x, k).times(Matrix::new(weight, k).transposed()),
            move |[x, weight], dy| {
                let dy = Matrix::new(dy, weight.len() / k);
                [dy.times(Matrix::new(weight, k)), dy.transposed().times(Matrix::new(x, k))]
            },
        )
    }

    pub fn linear(&mut self, x: Node, [weight, bias]: [Node; 2]) -> Node {
        let sums = self.product(x, weight, self.get(weight).len() / self.get(bias).len());
        self.apply(
            [sums, bias],
            |[sums, bias]| izip!(sums, bias.iter().cycle()).map(|(sum, bias)| sum + bias).collect(),
            |[_, bias], dy| [dy.into(), Matrix::new(dy, bias.len()).transposed().sums()],
        )
    }

    pub fn activate(&mut self, x: Node, form: Activation) -> Node {
        self.apply(
            [x],
            |[x]| x.par_iter().map(|&x| activated(form, x).0).collect(),
            move |[x], dy| {
                [x.par_iter().zip(dy).map(|(&x, dy)| dy * activated(form, x).1).collect()]
            },
        )
    }

    pub fn norm(&mut self, x: Node, [gamma, beta]: [Node; 2], epsilon: f64) -> Node {
        let forward = |[x, gamma, beta]: [&[f64]; 3]| {
            let row = |x| {
                izip!(Row::new(x, epsilon).normed, gamma, beta)
                    .map(|(x, gamma, beta)| x * gamma + beta)
            };
            x.chunks(gamma.len()).flat_map(row).collect()
        };
        self.apply([x, gamma, beta], forward, move |[x, gamma, _], dy| {
            let (mut dx, mut dgamma) = (Vec::new(), vec![0.0; gamma.len()]);
            for (x, dy) in izip!(x.chunks(gamma.len()), dy.chunks(gamma.len())) {
                let row = Row::new(x, epsilon);
                dx.extend(
                    row.backward(&izip!(dy, gamma).map(|(dy, gamma)| dy * gamma).collect_vec()),
                );
                izip!(&mut dgamma, dy, row.normed)
                    .for_each(|(sum, dy, normed)| *sum += dy * normed);
            }
            [dx, dgamma, Matrix::new(dy, gamma.len()).transposed().sums()]
        })
    }

    /// GR-KAN on rows of `d`.
    pub fn rational(&mut self, x: Node, [a, b]: [Node; 2], d: usize) -> Node {
        let of = move |a: &[f64], b: &[f64]| Reference { a: a.into(), b: b.into(), d };
        self.apply(
            [x, a, b],
            |[x, a, b]| of(a, b).forward(x),
            move |[x, a, b], dy| {
                let count = x.len() / d;
                in_runs(count, |run| of(a, b).backward(rows(x, count, &run), rows(dy, count, &run)))
            },
        )
    }

    pub fn attention(&mut self, qkv: Node, [seq, width, heads]: [usize; 3], causal: bool) -> Node {
        let all = Heads { seq, width, heads, causal };
        self.apply(
            [qkv],
            |[qkv]| all.each(qkv, |head, _| [head.out()]),
            move |[qkv], dy| {
                [all.each(qkv, |head, at| {
                    head.gradients(&all.places(at, 1, 0).map(|at| dy[at]).collect_vec())
                })]
            },
        )
    }

    /// The streams `x` after a sublayer.
    pub fn hyper(
        &mut self,
        x: Node,
        [phi, alpha, bias]: [Node; 3],
        (shape, constrained): (Shape, bool),
        sublayer: impl FnOnce(&mut Self, Node) -> Node,
    ) -> Node {
        let (epsilon, len) = (1e-6, self.get(x).len() / shape.streams);
        // The sublayer's input, and then the maps.
        let both = self.apply(
            [x, phi, alpha, bias],
            |[x, phi, alpha, bias]| {
                Mixer { shape, constrained, epsilon, phi, alpha, bias }.read(x).concat()
            },
            move |[x, phi, alpha, bias], dy| {
                let (mixer, count) =
                    (Mixer { shape, constrained, epsilon, phi, alpha, bias }, len / shape.width);
                in_runs(count, |run| {
                    let [x, dy, dmaps] =
                        [x, &dy[..len], &dy[len..]].map(|all| rows(all, count, &run));
                    mixer.read_backward(x, dy, dmaps)
                })
            },
        );
        let [input, maps] = [0..len, len..self.get(both).len()]
            .map(|part| self.gather(both, part.map(Some).collect()));
        let branch = sublayer(self, input);
        self.apply(
            [x, maps, branch],
            |inputs| shape.write(inputs),
            move |inputs, dy| shape.write_backward(inputs, dy),
        )
    }

    pub fn cross_entropy(&mut self, logits: Node, targets: &[f64]) -> Node {
        let mut gradient = self.get(logits).to_vec();
        let loss = loss_and_gradient(&mut gradient, targets);
        self.apply(
            [logits],
            |_| vec![loss],
            move |_, dloss| [gradient.iter().map(|each| each * dloss[0]).collect()],
        )
    }

    pub fn mean_square(&mut self, y: Node) -> Node {
        self.apply(
            [y],
            |[y]| vec![y.iter().map(|y| y * y).sum::<f64>() / y.len() as f64],
            |[y], dloss| [y.iter().map(|own| 2.0 * own * dloss[0] / y.len() as f64).collect()],
        )
    }
}
