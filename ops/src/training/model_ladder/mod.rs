//! The throughput ladder's upper rungs: from loading a batch to a whole training step.

mod data;
mod reference;
mod values;

use std::sync::Arc;

use either::{Either, Left, Right};

use self::{Rung::*, data::Loader};
use super::{
    layers::{check_heads, usual_heads},
    tape::{Program, Tape},
    transformer::{Goal, Mlp, Pass, Streams, Transformer, fixed_loss_scale},
};
use crate::{
    harness::Job,
    op::*,
    operators::{adamw, grkan, hyper::MAX_STREAMS, linear::Activation},
};

#[derive(Choice, Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Rung {
    Data,
    DataTransfer,
    TinyForward,
    Tiny,
    Gpt2,
    KanPlain,
    Kan,
    KanCheckpoint,
    KanMhc,
    KanStep,
}

const MODELS: [Rung; 8] = [TinyForward, Tiny, Gpt2, KanPlain, Kan, KanCheckpoint, KanMhc, KanStep];
const TRAINING: [Rung; 7] = [Tiny, Gpt2, KanPlain, Kan, KanCheckpoint, KanMhc, KanStep];
/// The rungs that leave their parameters alone.
const FIXED: [Rung; 7] = [TinyForward, Tiny, Gpt2, KanPlain, Kan, KanCheckpoint, KanMhc];

/// Ten rungs from loading a batch to a training step of GPT-2's KAN variant, to find the part to blame.
///
/// A size of 0 is the rung's own.
#[operator("model-ladder")]
#[rustfmt::skip]
pub struct ModelLadder {
    rung: Rung,
    #[default(0)] #[range(0..)] batch: usize,
    #[default(256)] seq: usize,
    #[default(0)] #[range(0..=1024)] layers: usize,
    #[default(0)] #[range(0..=1 << 15)] width: usize,
    #[default(0)] #[range(0..)] heads: usize,
    #[default(50304)] vocab: usize,
    #[default(8)] groups: usize,
    #[default(2)] #[range(..=MAX_STREAMS)] streams: usize,
    #[default(DType::F16)] dtype: DType,
    /// Without it each activation and residual add is a launch of its own, and the launches are no graph.
    #[default(true)] fuse: bool,
    /// The model's parameters, which the other sizes decide.
    #[default(0)] #[range(0..)] count: usize,

    #[tensor(i32[batch, seq], when(rung in MODELS))] #[values(self.ids())] inputs: Input,
    #[tensor(i32[batch, seq], when(rung in TRAINING))] #[values(self.ids())] targets: Input,
    #[tensor(f32[count], when(rung in FIXED))] #[values(values::parameters(self.model()))] parameters: Input,
    /// What a whole step has in place of `parameters`, and then the states of `adamw`.
    #[tensor(f32[count], when(rung in [KanStep]))] #[values(values::parameters(self.model()))] weights: State,
    #[tensor(f32[count], when(rung in [KanStep]))] #[values(self.moments(-0.1, 0.1, 0.5))] m: State,
    #[tensor(f32[count], when(rung in [KanStep]))] #[values(self.moments(0.005, 0.015, 1.0))] v: State,
    #[tensor(i32[1], when(rung in [KanStep]))] #[values(Values::each(|_| 9.0))] steps: State,
    #[tensor(f32[2], when(rung in [KanStep]))] #[values(self.scaler())] scaler: State,

    /// The inputs, and then the targets.
    #[tensor(i32[2, batch, seq], when(rung in [DataTransfer]))] tokens: Output,
    #[tensor(dtype[batch, seq, vocab], when(rung in [TinyForward]))] logits: Output,
    #[tensor(f32[1], when(rung in TRAINING))] loss: Output,
    /// A whole step leaves them multiplied by its loss scale.
    #[tensor(f32[count], when(rung in TRAINING))] gradients: Output,
}

impl ModelLadder {
    fn sequences(&self) -> usize {
        if self.batch > 0 {
            self.batch
        } else if self.rung == KanStep {
            1
        } else {
            2
        }
    }

    fn model(&self) -> Transformer {
        let Self { rung, seq, vocab, groups, streams, .. } = *self;
        let (is_encoder, or) =
            (rung < Gpt2, |given: usize, own| if given == 0 { own } else { given });
        let [layers, width, heads] = if is_encoder { [4, 256, 4] } else { [12, 768, 12] };
        let width = or(self.width, width);
        Transformer {
            vocab,
            positions: seq,
            layers: or(self.layers, layers),
            width,
            heads: or(self.heads, usual_heads(width, heads)),
            inner: 4 * width,
            epsilon: 1e-5,
            mlp: match rung {
                Gpt2 => Mlp::Plain(Activation::GeluTanh),
                _ if is_encoder => Mlp::Plain(Activation::Gelu),
                _ => Mlp::Kan { groups },
            },
            is_encoder,
            streams: (rung >= Kan)
                .then_some(Streams { count: streams, constrained: rung == KanMhc }),
        }
    }

    fn optimiser(&self) -> adamw::Step {
        adamw::Step::new(self.model().count()).lr(1e-4)
    }

    fn record(&self) -> Result<Tape> {
        let Self { rung, seq, dtype, fuse, .. } = *self;
        let goal = match rung {
            TinyForward => Goal::Logits,
            KanStep => Goal::Step { optimiser: self.optimiser(), has_scaler: true },
            _ => Goal::Gradients,
        };
        let checkpoint = [KanCheckpoint, KanStep].contains(&rung);
        self.model().record(Pass { batch: self.sequences(), seq, dtype, fuse, checkpoint, goal })
    }

    fn ids(&self) -> Values {
        Values::uniform(0.0, self.vocab as f64)
    }

    /// Uniform values for one of AdamW's moments. The unit is the mean square of a gradient of norm
    /// 1, raised to `power`.
    fn moments(&self, least: f64, end: f64, power: f64) -> Values {
        let unit = (self.model().count() as f64).powf(-power);
        Values::uniform(least * unit, end * unit)
    }

    fn scaler(&self) -> Values {
        let scale = fixed_loss_scale(self.sequences() * self.seq).into();
        Values::each(move |at| [scale, 9.0][at])
    }
}

impl Op for ModelLadder {
    type Cut = Either<Arc<Loader>, Program>;

    const LEAST_SAMPLES: usize = 9;

    fn cut(&self, t: &ModelLadderTunables, workspace: &mut Workspace) -> Result<Self::Cut> {
        Ok(match self.rung {
            Data | DataTransfer => {
                Left(Loader::new(self.sequences() * self.seq, self.vocab)?.into())
            }
            _ => Right(self.record()?.plan(&t.every_choice, workspace)?),
        })
    }

    fn launch(&self, cut: &Self::Cut, queue: &Queue, mut args: ModelLadderArgs) -> Result<()> {
        args.parameters = args.parameters.or(args.weights);
        match cut {
            Left(loader) => loader.load(args.tokens),
            Right(program) => program.launch_as::<Self>(queue, args),
        }
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        match self.rung {
            Data | DataTransfer => vec![data::expect(self.sequences() * self.seq, self.vocab)],
            _ => reference::expect(*self, inputs),
        }
    }

    fn validate(&self) -> Result<()> {
        let model @ Transformer { width, heads, mlp, .. } = self.model();
        if self.rung <= DataTransfer {
            return Ok(());
        }
        check_heads(width, heads)?;
        if let Mlp::Kan { groups } = mlp {
            grkan::Forward::new(1, width).groups(groups).validate()?;
        }
        match self.count {
            count if count == 0 || count == model.count() => Ok(()),
            count => Err(Error::Invalid(format!(
                "this model has {} parameters, and not {count}",
                model.count()
            ))),
        }
    }

    fn adjust(&self, tensor: &str, shape: &mut [usize]) -> Result<()> {
        match tensor {
            "inputs" | "targets" | "logits" => shape[0] = self.sequences(),
            "tokens" => shape[1] = self.sequences(),
            "parameters" | "weights" | "m" | "v" | "gradients" => shape[0] = self.model().count(),
            _ => {}
        }
        Ok(())
    }

    fn parts(&self) -> Result<Vec<Job>> {
        if self.rung <= DataTransfer { Ok(Vec::new()) } else { self.record()?.parts() }
    }

    fn is_eager(&self) -> bool {
        !self.fuse || self.rung <= DataTransfer
    }

    /// Counts only the GEMMs that any step needs, and not those that checkpointing repeats.
    fn flops(&self) -> Option<f64> {
        let passes = if self.rung == TinyForward { 1.0 } else { 3.0 };
        (self.rung > DataTransfer).then_some(passes * self.tokens()? * self.model().flops(self.seq))
    }

    fn tokens(&self) -> Option<f64> {
        Some(self.sequences() as f64 * self.seq as f64)
    }

    /// The reference keeps about 50 activations a layer, and the logits three times, in f64.
    fn working_bytes(&self) -> usize {
        let Transformer { layers, width, vocab, .. } = self.model();
        let token =
            if self.rung > DataTransfer { 8 * (50 * layers * width + 3 * vocab) } else { 32 };
        (self.sequences() * self.seq).saturating_mul(token)
    }
}
