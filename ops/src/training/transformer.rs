//! One configurable transformer: its parameters, and its forward pass.

use std::{collections::HashMap, ops::Range};

use itertools::Itertools;
use kdsl::MAX_DIM;

use super::{layers::Layers, tape::Tape};
use crate::{
    op::*,
    operators::{adamw, linear::Activation},
};

#[derive(Clone, Copy, Debug)]
pub struct Transformer {
    pub vocab: usize,
    pub positions: usize,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    /// The width of an MLP's hidden layer.
    pub inner: usize,
    pub epsilon: f32,
    pub mlp: Mlp,
    /// Post-norm, with no mask, no last norm, and a head of its own. Otherwise it is GPT-2.
    pub is_encoder: bool,
    /// Hyper-connections in place of residual adds.
    pub streams: Option<Streams>,
}

#[derive(Clone, Copy, Debug)]
pub enum Mlp {
    Plain(Activation),
    /// GR-KAN before each linear layer.
    Kan {
        groups: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Streams {
    pub count: usize,
    pub constrained: bool,
}

/// One of the tensors that lie in a model's flat `parameters`. A matrix is [outputs, inputs].
#[derive(Clone, Debug)]
pub struct Parameter {
    /// As in transformers' GPT-2.
    pub name: String,
    pub shape: Vec<usize>,
    pub elements: Range<usize>,
}

/// The batch's shape, the options and the goal of one recorded pass.
#[derive(Clone, Copy)]
pub struct Pass {
    pub batch: usize,
    pub seq: usize,
    pub dtype: DType,
    pub fuse: bool,
    pub checkpoint: bool,
    pub goal: Goal,
}

/// What a pass computes. Each takes the tensors `inputs` and `parameters`.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Gives `logits`.
    Logits,
    /// Takes `targets`, and gives `loss` and `gradients`.
    Gradients,
    /// As `Gradients`, and then updates `parameters`, `m`, `v`, `steps` and any `scaler`. With a
    /// scaler, `gradients` are left multiplied by the loss scale.
    Step { optimiser: adamw::Step, has_scaler: bool },
}

/// A model's parameters on a tape.
struct Weights {
    all: HashMap<String, Parameter>,
    full: Tensor,
    /// The same in the type of the GEMMs' operands.
    narrow: Tensor,
}

impl Weights {
    fn view(&self, of: &Tensor, name: &str) -> Result<Tensor> {
        let Parameter { shape, elements, .. } = &self.all[name];
        of.narrow(0, elements.start, elements.len())?.reshape(shape)
    }

    fn get(&self, name: &str) -> Result<Tensor> {
        self.view(&self.full, name)
    }

    fn linear(
        &self,
        net: &mut Layers,
        x: &Tensor,
        layer: &str,
        activation: Activation,
    ) -> Result<Tensor> {
        let weight = self.view(&self.narrow, &format!("{layer}.weight"))?;
        net.linear(x, [&weight, &self.get(&format!("{layer}.bias"))?], activation)
    }

    /// These parameters of a layer, in f32.
    fn of<const N: usize>(&self, layer: &str, names: [&str; N]) -> Result<[Tensor; N]> {
        let all: Vec<_> =
            names.iter().map(|name| self.get(&format!("{layer}.{name}"))).try_collect()?;
        Ok(std::array::from_fn(|at| all[at].clone()))
    }
}

impl Transformer {
    fn shapes(&self) -> Vec<(String, Vec<usize>)> {
        let Self { vocab, positions, width, inner, .. } = *self;
        let mut all = vec![
            ("wte.weight".into(), vec![vocab, width]),
            ("wpe.weight".into(), vec![positions, width]),
        ];
        let mut add = |layer: &str, names: &[&str], shapes: &[&[usize]]| {
            all.extend(
                names
                    .iter()
                    .zip(shapes)
                    .map(|(name, shape)| (format!("{layer}.{name}"), shape.to_vec())),
            );
        };
        let usual = &["weight", "bias"];
        for layer in 0..self.layers {
            let mut add = |part: &str, names, shapes: &[&[usize]]| {
                add(&format!("h.{layer}.{part}"), names, shapes)
            };
            add("ln_1", usual, &[&[width], &[width]]);
            add("attn.c_attn", usual, &[&[3 * width, width], &[3 * width]]);
            add("attn.c_proj", usual, &[&[width, width], &[width]]);
            add("ln_2", usual, &[&[width], &[width]]);
            add("mlp.c_fc", usual, &[&[inner, width], &[inner]]);
            add("mlp.c_proj", usual, &[&[width, inner], &[width]]);
            if let Mlp::Kan { groups } = self.mlp {
                ["mlp.act_1", "mlp.act_2"]
                    .into_iter()
                    .for_each(|part| add(part, &["a", "b"], &[&[6], &[groups, 4]]));
            }
            if let Some(Streams { count: n, .. }) = self.streams {
                for part in ["hyper_1", "hyper_2"] {
                    add(
                        part,
                        &["phi", "alpha", "bias"],
                        &[&[n + 2, n, n * width], &[3], &[n + 2, n]],
                    );
                }
            }
        }
        match self.is_encoder {
            true => add("lm_head", usual, &[&[vocab, width], &[vocab]]),
            false => add("ln_f", usual, &[&[width], &[width]]),
        }
        all
    }

    /// In memory order. Those whose length is a multiple of 8 go first, and so stay aligned.
    pub fn parameters(&self) -> Vec<Parameter> {
        let (len, mut end) = (|shape: &[usize]| shape.iter().product::<usize>(), 0usize);
        let shapes =
            self.shapes().into_iter().sorted_by_key(|(_, shape)| !len(shape).is_multiple_of(8));
        let parameter = |(name, shape): (String, Vec<usize>)| {
            let elements = end..end.saturating_add(len(&shape));
            end = elements.end;
            Parameter { name, shape, elements }
        };
        shapes.map(parameter).collect()
    }

    /// The number of scalar parameters, saturating.
    pub fn count(&self) -> usize {
        self.parameters().last().map_or(0, |last| last.elements.end)
    }

    /// The floating-point operations of a forward pass over one token of a sequence.
    pub fn flops(&self, seq: usize) -> f64 {
        let [width, inner, vocab, layers, seq] =
            [self.width, self.inner, self.vocab, self.layers, seq].map(|size| size as f64);
        let seen = if self.is_encoder { seq } else { (seq + 1.0) / 2.0 };
        2.0 * width * (layers * (4.0 * width + 2.0 * inner + 2.0 * seen) + vocab)
    }

    pub fn record(&self, pass @ Pass { batch, seq, dtype, goal, .. }: Pass) -> Result<Tape> {
        let (mut net, count) = (Layers::new([batch, seq], dtype, pass.fuse)?, self.count());
        if count > MAX_DIM {
            return Err(Error::Limit(format!(
                "the model has {count} parameters, past the limit of {MAX_DIM}"
            )));
        }
        let mut flat = |name| net.tape.external(name, DType::F32, &[count]);
        let [full, gradients, m, v] =
            [flat("parameters")?, flat("gradients")?, flat("m")?, flat("v")?];
        net.tape.train(&full, &gradients);
        let narrow =
            if dtype == DType::F32 { full.clone() } else { net.tape.cast(&full, dtype)? };
        let w = Weights {
            all: self.parameters().into_iter().map(|of| (of.name.clone(), of)).collect(),
            full,
            narrow,
        };
        let mut ids = |name| net.tape.external(name, DType::I32, &[batch * seq]);
        let (inputs, targets) = (ids("inputs")?, ids("targets")?);

        let x = self.forward(&mut net, &w, &inputs, pass)?;
        if let Goal::Logits = goal {
            let logits = w.linear(&mut net, &x, "lm_head", Activation::None)?;
            net.tape.expose("logits", &logits);
            return Ok(net.tape);
        }
        let head =
            w.view(&w.narrow, if self.is_encoder { "lm_head.weight" } else { "wte.weight" })?;
        let bias = self.is_encoder.then(|| w.get("lm_head.bias")).transpose()?;
        let (loss, mut tape) = (net.loss(&x, &head, bias.as_ref(), &targets)?, net.tape);
        tape.expose("loss", &loss);
        let Goal::Step { optimiser, has_scaler } = goal else {
            let scale = fixed_loss_scale(batch * seq);
            let dloss = tape.constant(scale)?;
            return tape.backward(&loss, &dloss, scale.recip()).map(|()| tape);
        };
        let (steps, scaler) =
            (tape.external("steps", DType::I32, &[1])?, tape.external("scaler", DType::F32, &[2])?);
        let dloss = if has_scaler { scaler.narrow(0, 0, 1)? } else { tape.constant(1.0)? };
        tape.backward(&loss, &dloss, 1.0)?;
        tape.call(
            optimiser,
            adamw::StepArgs::new(&gradients, &w.full, &m, &v, &steps)
                .scaler(has_scaler.then_some(&scaler)),
        );
        Ok(tape)
    }

    /// The last hidden states, which are the head's input.
    fn forward(
        &self,
        net: &mut Layers,
        w: &Weights,
        inputs: &Tensor,
        pass: Pass,
    ) -> Result<Tensor> {
        let positions = net.tape.positions(pass.batch, pass.seq)?.reshape(inputs.shape())?;
        // The residual stream is `x + skip`, and a norm adds them as it reads them.
        let mut x = net.embedding(inputs, &w.get("wte.weight")?)?;
        let mut skip = Some(net.embedding(&positions, &w.get("wpe.weight")?)?);
        if let Some(skip) = skip.take_if(|_| self.is_encoder || self.streams.is_some()) {
            x = net.add(&x, &skip, if self.is_encoder { pass.dtype } else { DType::F32 })?;
        }
        if let Some(streams) = self.streams {
            x = net.tape.repeat_streams(&x, streams.count)?;
        }
        let norm = |net: &mut Layers, x: &Tensor, skip: Option<&Tensor>, name: &str| {
            net.norm(x, skip, w.of(name, ["weight", "bias"])?.each_ref(), self.epsilon)
        };
        for layer in (0..self.layers).map(|layer| format!("h.{layer}")) {
            let start = net.tape.len();
            for half in [1, 2] {
                let sublayer = |net: &mut Layers, x: &Tensor| match half {
                    1 => self.attention(net, w, x, &layer),
                    _ => self.mlp(net, w, x, &layer),
                };
                let ln = &format!("{layer}.ln_{half}");
                if let Some(Streams { constrained, .. }) = self.streams {
                    let own = w.of(&format!("{layer}.hyper_{half}"), ["phi", "alpha", "bias"])?;
                    x = net.hyper(&x, own.each_ref(), constrained, |net, x| {
                        let [normed, _] = norm(net, x, None, ln)?;
                        sublayer(net, &normed)
                    })?;
                } else if self.is_encoder {
                    let branch = sublayer(net, &x)?;
                    [x, _] = norm(net, &branch, Some(&x), ln)?;
                } else {
                    let [normed, sum] = norm(net, &x, skip.as_ref(), ln)?;
                    (x, skip) = (sublayer(net, &normed)?, Some(sum));
                }
            }
            if pass.checkpoint {
                net.tape.checkpoint_since(start);
            }
        }
        if self.streams.is_some() {
            x = net.tape.sum_streams(&x)?;
        }
        if !self.is_encoder {
            [x, _] = norm(net, &x, skip.as_ref(), "ln_f")?;
        }
        Ok(x)
    }

    fn attention(&self, net: &mut Layers, w: &Weights, x: &Tensor, layer: &str) -> Result<Tensor> {
        let qkv = w.linear(net, x, &format!("{layer}.attn.c_attn"), Activation::None)?;
        let mixed = net.attention(&qkv, self.heads, !self.is_encoder)?;
        w.linear(net, &mixed, &format!("{layer}.attn.c_proj"), Activation::None)
    }

    fn mlp(&self, net: &mut Layers, w: &Weights, x: &Tensor, layer: &str) -> Result<Tensor> {
        let [act_1, c_fc, act_2, c_proj] =
            &["act_1", "c_fc", "act_2", "c_proj"].map(|part| format!("{layer}.mlp.{part}"));
        let hidden = match self.mlp {
            Mlp::Plain(activation) => w.linear(net, x, c_fc, activation)?,
            Mlp::Kan { .. } => {
                let x = net.rational(x, w.of(act_1, ["a", "b"])?.each_ref())?;
                let hidden = w.linear(net, &x, c_fc, Activation::None)?;
                net.rational(&hidden, w.of(act_2, ["a", "b"])?.each_ref())?
            }
        };
        w.linear(net, &hidden, c_proj, Activation::None)
    }
}

/// A loss scale that keeps each token's gradients well within f16, however many share the mean.
pub fn fixed_loss_scale(tokens: usize) -> f32 {
    64.0 * tokens.next_power_of_two() as f32
}
