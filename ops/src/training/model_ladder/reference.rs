//! A rung's model in f64, and the tolerance for each parameter's gradient.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use kdsl_runtime::ulp;
use rayon::prelude::*;

use super::{ModelLadder, Rung};
use crate::{
    op::{DType, Expect, HostTensors},
    operators::{
        adamw::{Step, reference::Update},
        common::exact::rms,
        hyper::reference::Shape,
    },
    training::{
        exact::{Gradient, Graph, Node, Tolerance},
        transformer::{Mlp, Parameter, Transformer},
    },
};

/// The logits, from the parameters by name.
fn forward(model: &Transformer, graph: &mut Graph, p: &HashMap<String, Node>, ids: &[f64]) -> Node {
    let Transformer { positions: seq, width, heads, inner, is_encoder, .. } = *model;
    let pair = |layer: &str, names: [&str; 2]| names.map(|name| p[&format!("{layer}.{name}")]);
    let linear =
        |graph: &mut Graph, x, layer: &str| graph.linear(x, pair(layer, ["weight", "bias"]));
    let norm = |graph: &mut Graph, x, layer: &str| {
        graph.norm(x, pair(layer, ["weight", "bias"]), model.epsilon.into())
    };
    let sublayer = |graph: &mut Graph, x, layer: usize, half| {
        let name = |part: &str| format!("h.{layer}.{part}");
        let (hidden, last) = match (half, model.mlp) {
            (1, _) => {
                let qkv = linear(graph, x, &name("attn.c_attn"));
                (graph.attention(qkv, [seq, width, heads], !is_encoder), "attn.c_proj")
            }
            (_, Mlp::Plain(activation)) => {
                let sums = linear(graph, x, &name("mlp.c_fc"));
                (graph.activate(sums, activation), "mlp.c_proj")
            }
            (_, Mlp::Kan { .. }) => {
                let x = graph.rational(x, pair(&name("mlp.act_1"), ["a", "b"]), width);
                let sums = linear(graph, x, &name("mlp.c_fc"));
                (graph.rational(sums, pair(&name("mlp.act_2"), ["a", "b"]), inner), "mlp.c_proj")
            }
        };
        linear(graph, hidden, &name(last))
    };

    let streams = model.streams.map_or(1, |streams| streams.count);
    let tokens = (0..ids.len() * streams).map(|row| row / streams);
    let words =
        graph.embedding(&tokens.clone().map(|at| ids[at]).collect_vec(), p["wte.weight"], width);
    let places =
        graph.embedding(&tokens.map(|at| (at % seq) as f64).collect_vec(), p["wpe.weight"], width);
    let mut x = graph.add(words, places);
    for (layer, half) in (0..model.layers).cartesian_product([1, 2]) {
        let ln = &format!("h.{layer}.ln_{half}");
        let pre_norm = |graph: &mut Graph, x| {
            let normed = norm(graph, x, ln);
            sublayer(graph, normed, layer, half)
        };
        x = if let Some(of) = model.streams {
            let own =
                ["phi", "alpha", "bias"].map(|name| p[&format!("h.{layer}.hyper_{half}.{name}")]);
            graph.hyper(x, own, (Shape { streams, width }, of.constrained), pre_norm)
        } else if is_encoder {
            let branch = sublayer(graph, x, layer, half);
            let sum = graph.add(x, branch);
            norm(graph, sum, ln)
        } else {
            let branch = pre_norm(graph, x);
            graph.add(x, branch)
        };
    }
    if is_encoder {
        return linear(graph, x, "lm_head");
    }
    let stream = |stream| {
        graph.embedding(
            &(0..ids.len()).map(|at| (at * streams + stream) as f64).collect_vec(),
            x,
            width,
        )
    };
    let sum = (0..streams).map(stream).collect_vec().into_iter().reduce(|a, b| graph.add(a, b));
    let normed = norm(graph, sum.unwrap_or(x), "ln_f");
    graph.product(normed, p["wte.weight"], width)
}

/// A graph up to the logits, and the leaf of each parameter in turn.
fn logits(
    model: &Transformer,
    read: impl Fn(&Parameter) -> Vec<f64>,
    ids: &[f64],
) -> (Graph, Node, Vec<Node>) {
    let (mut graph, all) = (Graph::default(), model.parameters());
    let leaves = all.iter().map(|parameter| graph.leaf(read(parameter))).collect_vec();
    let by_name = izip!(all, &leaves).map(|(parameter, &leaf)| (parameter.name, leaf)).collect();
    let logits = forward(model, &mut graph, &by_name, ids);
    (graph, logits, leaves)
}

/// The loss, and each parameter's gradient.
fn loss(
    (mut graph, logits, leaves): (Graph, Node, Vec<Node>),
    targets: &[f64],
) -> (f64, Vec<Gradient>) {
    let loss = graph.cross_entropy(logits, targets);
    let (loss, mut gradients) = (graph.get(loss)[0], graph.gradients());
    (loss, leaves.into_iter().map(|leaf| gradients.take(leaf)).collect())
}

/// Looser than for the logits, since a gradient has passed through each layer twice.
fn tolerance(dtype: DType) -> Tolerance {
    match dtype {
        DType::F32 => Tolerance { in_norm: 1e-4, each: 2e-4 },
        DType::F16 => Tolerance { in_norm: 1e-2, each: 2e-2 },
        _ => Tolerance { in_norm: 8e-2, each: 16e-2 },
    }
}

/// Judges each parameter's part of the flat `gradients` on its own.
fn expect_gradients<'a>(all: Vec<(Parameter, Gradient)>, tolerance: Tolerance) -> Expect<'a> {
    Expect::custom(["gradients"], move |[got]| {
        let ratios = all.par_iter().map(|(Parameter { name, shape, elements }, want)| {
            let (got, slack) = (&got[elements.clone()], tolerance.in_norm * want.spread);
            (tolerance.ratio(got, &want.values, slack, shape[shape.len() - 1]), &**name)
        });
        match ratios.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default() {
            (ratio, _) if ratio <= 1.0 => Ok(ratio),
            (ratio, name) => {
                Err(format!("the error of the gradient of `{name}` is {ratio:.3} times its bound"))
            }
        }
    })
}

/// Checks the weights or one of the moments against AdamW applied to the step's own gradients,
/// which are checked separately.
fn expect_state(optimiser: Step, which: usize, inputs: &HostTensors) -> Expect<'_> {
    const STATES: [&str; 3] = ["weights", "m", "v"];
    const PIECE: usize = 1 << 16;
    Expect::custom(["gradients", STATES[which]], move |[gradients, got]| {
        let update = Update::new(&optimiser, norm(&gradients), inputs);
        let pieces = gradients.par_chunks(PIECE).zip(got.par_chunks(PIECE)).enumerate();
        let ratios = pieces.flat_map_iter(|(piece, (gradients, got))| {
            let [p, m, v] =
                STATES.map(|name| inputs[name].read(piece * PIECE..piece * PIECE + got.len()));
            izip!(gradients, got, p, m, v).map(move |(&gradient, got, p, m, v)| {
                let (want, bound) = update.element(gradient, [p, m, v])[which];
                ((got - want) / (bound + ulp(DType::F32, want))).abs()
            })
        });
        match ratios.max_by(f64::total_cmp).unwrap_or_default() {
            ratio if ratio <= 1.0 => Ok(ratio),
            ratio => Err(format!("an error of `{}` is {ratio:.3} times its bound", STATES[which])),
        }
    })
}

fn norm(values: &[f64]) -> f64 {
    rms(values) * (values.len() as f64).sqrt()
}

pub fn expect(ladder: ModelLadder, inputs: &HostTensors) -> Vec<Expect<'_>> {
    let (model, tolerance) = (ladder.model(), tolerance(ladder.dtype));
    let parameters = inputs.get("parameters").unwrap_or_else(|| &inputs["weights"]);
    let forward =
        logits(&model, |of| parameters.read(of.elements.clone()), &inputs["inputs"].to_f64());
    if ladder.rung == Rung::TinyForward {
        return vec![Tolerance::of(ladder.dtype).expect(
            "logits",
            forward.0.get(forward.1).into(),
            model.vocab,
        )];
    }
    let (loss, mut gradients) = loss(forward, &inputs["targets"].to_f64());
    let scale = inputs.get("scaler").map_or(1.0, |scaler| scaler.to_f64()[0]);
    for Gradient { values, spread } in &mut gradients {
        values.iter_mut().chain([spread]).for_each(|value| *value *= scale);
    }
    let total = norm(&gradients.iter().map(|of| norm(&of.values)).collect_vec());
    let mut all = vec![
        Expect::bounded("loss", vec![loss], vec![0.1 * tolerance.in_norm * (loss + 1.0)]),
        expect_gradients(izip!(model.parameters(), gradients).collect(), tolerance),
    ];
    if ladder.rung == Rung::KanStep {
        all.extend(Update::new(&ladder.optimiser(), total, inputs).counters());
        all.extend((0..3).map(|which| expect_state(ladder.optimiser(), which, inputs)));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::common::exact::{slopes::random, testing::assert_close};

    #[test]
    fn every_gradient_agrees_with_finite_differences() {
        for rung in [Rung::Tiny, Rung::Gpt2, Rung::Kan, Rung::KanMhc] {
            let model = ModelLadder::new(rung)
                .seq(2)
                .layers(1)
                .width(4)
                .heads(2)
                .vocab(5)
                .groups(2)
                .model();
            let (ids, targets, values) =
                ([1.0, 4.0, 1.0, 0.0], [4.0, 2.0, 0.0, 3.0], random(model.count(), 1));
            let moved = |at: usize, by: f64| {
                let read = |of: &Parameter| {
                    of.elements
                        .clone()
                        .map(|own| 0.5 * values[own] + if own == at { by } else { 0.0 })
                        .collect()
                };
                loss(logits(&model, read, &ids), &targets)
            };
            let gradients = moved(0, 0.0).1.into_iter().flat_map(|of| of.values).collect_vec();
            for at in model
                .parameters()
                .into_iter()
                .flat_map(|of| [of.elements.start, of.elements.end - 1])
            {
                assert_close(
                    &[gradients[at]],
                    &[(moved(at, 1e-6).0 - moved(at, -1e-6).0) / 2e-6],
                    1e-7,
                );
            }
        }
    }
}
