//! The lower rungs of the *ladder*, a series of benchmarks that each add one cost: from an empty
//! launch to a training step of self-attention.

mod reference;

use std::collections::HashMap;

use self::Rung::{GeluMlp, Grkan, GrkanMlp, Linear, SelfAttention};
use super::{
    exact::Tolerance,
    layers::{Layers, check_heads, usual_heads},
    tape::{Program, Tape},
};
use crate::{
    harness::{Job, Layout, Problem, Request},
    op::*,
    operators::{
        common::{QUIET, exact},
        grkan::{self, Coefficients, IDENTITY, SWISH, reference::Reference},
        linear::Activation,
    },
};

#[derive(Choice, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rung {
    Noop,
    Grkan,
    Linear,
    GrkanMlp,
    GeluMlp,
    SelfAttention,
}

const RATIONAL: [Rung; 2] = [Grkan, GrkanMlp];
const MLPS: [Rung; 2] = [GrkanMlp, GeluMlp];
const WIDENING: [Rung; 3] = [Linear, GrkanMlp, GeluMlp];
const TRAINING: [Rung; 3] = [GrkanMlp, GeluMlp, SelfAttention];
const DENSE: [Rung; 4] = [Linear, GrkanMlp, GeluMlp, SelfAttention];

/// Six rungs from an empty launch to training steps, to find the layer to blame.
#[operator("ladder")]
#[rustfmt::skip]
pub struct Ladder {
    rung: Rung,
    #[default(2)] batch: usize,
    #[default(256)] seq: usize,
    #[default(768)] width: usize,
    #[default(8)] groups: usize,
    #[default(0)] #[range(0..)] heads: usize,
    #[default(DType::F16)] dtype: DType,
    /// Without it an activation is a launch of its own, and the launches are no graph.
    #[added] #[default(true)] fuse: bool,

    #[tensor(f32[batch, seq, width], when(rung in [Grkan]))]
    #[tensor(dtype[batch, seq, width], when(rung in DENSE))] #[values(self.activations())] x: Input,
    #[tensor(f32[6], when(rung in RATIONAL))] #[values(numerator(self.first_rational()))] a1: Input,
    #[tensor(f32[groups, 4], when(rung in RATIONAL))] #[values(self.denominators(self.first_rational()))] b1: Input,
    #[tensor(dtype[4 * width, width], when(rung in WIDENING))]
    #[tensor(dtype[3 * width, width], when(rung in [SelfAttention]))] #[values(weights(self.width))] weight1: Input,
    #[tensor(dtype[4 * width], any_float, when(rung in WIDENING))]
    #[tensor(dtype[3 * width], any_float, when(rung in [SelfAttention]))] #[values(Values::normal(0.1))] bias1: Input,
    #[tensor(f32[6], when(rung in [GrkanMlp]))] #[values(numerator(SWISH))] a2: Input,
    #[tensor(f32[groups, 4], when(rung in [GrkanMlp]))] #[values(self.denominators(SWISH))] b2: Input,
    #[tensor(dtype[width, 4 * width], when(rung in MLPS))]
    #[tensor(dtype[width, width], when(rung in [SelfAttention]))] #[values(weights(self.hidden()[1]))] weight2: Input,
    #[tensor(dtype[width], any_float, when(rung in TRAINING))] #[values(Values::normal(0.1))] bias2: Input,

    #[tensor(f32[batch, seq, width], when(rung in [Grkan]))]
    #[tensor(dtype[batch, seq, 4 * width], when(rung in [Linear]))]
    #[tensor(dtype[batch, seq, width], when(rung in TRAINING))] y: Output,
    #[tensor(f32[1], when(rung in TRAINING))] loss: Output,
    #[tensor(f32[6], when(rung in [GrkanMlp]))] da1: Output,
    #[tensor(f32[groups, 4], when(rung in [GrkanMlp]))] db1: Output,
    #[tensor(f32[4 * width, width], when(rung in MLPS))]
    #[tensor(f32[3 * width, width], when(rung in [SelfAttention]))] dweight1: Output,
    #[tensor(f32[4 * width], when(rung in MLPS))]
    #[tensor(f32[3 * width], when(rung in [SelfAttention]))] dbias1: Output,
    #[tensor(f32[6], when(rung in [GrkanMlp]))] da2: Output,
    #[tensor(f32[groups, 4], when(rung in [GrkanMlp]))] db2: Output,
    #[tensor(f32[width, 4 * width], when(rung in MLPS))]
    #[tensor(f32[width, width], when(rung in [SelfAttention]))] dweight2: Output,
    #[tensor(f32[width], when(rung in TRAINING))] dbias2: Output,
}

impl Ladder {
    fn head_count(&self) -> usize {
        if self.heads == 0 { usual_heads(self.width, 12) } else { self.heads }
    }

    /// The outputs of the first linear layer, and the inputs of the second.
    fn hidden(&self) -> [usize; 2] {
        if self.rung == SelfAttention { [3 * self.width, self.width] } else { [4 * self.width; 2] }
    }

    fn problem(&self) -> Result<Problem> {
        Request::of(self).resolve()
    }

    fn record(&self) -> Result<Tape> {
        let tokens = if self.rung == Rung::Noop { [1; 2] } else { [self.batch, self.seq] };
        let (mut net, problem) = (Layers::new(tokens, self.dtype, self.fuse)?, self.problem()?);
        let mut t = HashMap::new();
        for (name, layout) in problem.layouts().filter(|(name, _)| !["y", "loss"].contains(name)) {
            t.insert(name, net.tape.external(name, layout.dtype, &layout.shape)?);
        }
        for (gradient, parameter) in
            t.iter().filter_map(|(name, own)| Some((own, t.get(name.strip_prefix('d')?)?)))
        {
            net.tape.train(parameter, gradient);
        }
        if self.rung == Rung::Noop {
            net.tape.noop();
            return Ok(net.tape);
        }

        let mut y = t["x"].reshape(&[net.tokens(), self.width])?;
        if RATIONAL.contains(&self.rung) {
            y = net.rational(&y, [&t["a1"], &t["b1"]])?;
        }
        if DENSE.contains(&self.rung) {
            let activation = if self.rung == GeluMlp { Activation::Gelu } else { Activation::None };
            y = net.linear(&y, [&t["weight1"], &t["bias1"]], activation)?;
        }
        match self.rung {
            GrkanMlp => y = net.rational(&y, [&t["a2"], &t["b2"]])?,
            SelfAttention => y = net.attention(&y, self.head_count(), true)?,
            _ => {}
        }
        if TRAINING.contains(&self.rung) {
            y = net.linear(&y, [&t["weight2"], &t["bias2"]], Activation::None)?;
            let loss = net.tape.mean_square(&y)?;
            net.tape.expose("loss", &loss);
            // The gradient of mean(y²) is 2y/N, which would be subnormal in f16. A loss scale of N/2 makes it `y` itself.
            net.tape.backward(&y, &y, (2.0 / y.len() as f64) as f32)?;
        }
        net.tape.expose("y", &y);
        Ok(net.tape)
    }

    fn activations(&self) -> Values {
        if self.rung == Grkan { Values::normal(1.0).quiet_rows(QUIET) } else { Values::normal(1.0) }
    }

    /// GR-KAN as training starts it.
    fn first_rational(&self) -> Coefficients {
        if self.rung == GrkanMlp { IDENTITY } else { SWISH }
    }

    /// Differs by group. With the initial coefficients, a kernel that read another group's `b`
    /// would pass.
    fn denominators(self, of: Coefficients) -> Values {
        Values::each(move |at| {
            f64::from(of.b[at % 4]) * (1.0 + (at / 4) as f64 / self.groups as f64)
        })
    }
}

fn numerator(of: Coefficients) -> Values {
    Values::each(move |at| of.a[at].into())
}

/// Weights that keep a layer's outputs near unit variance.
fn weights(inputs: usize) -> Values {
    Values::normal((inputs as f64).powf(-0.5))
}

impl Op for Ladder {
    type Cut = Program;

    const LEAST_SAMPLES: usize = 50;

    fn cut(&self, t: &LadderTunables, workspace: &mut Workspace) -> Result<Program> {
        self.record()?.plan(&t.every_choice, workspace)
    }

    fn launch(&self, program: &Program, queue: &Queue, args: LadderArgs) -> Result<()> {
        program.launch_as::<Self>(queue, args)
    }

    fn reference<'a>(&self, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        match self.rung {
            Rung::Noop => Vec::new(),
            Grkan => {
                let [x, a, b] = ["x", "a1", "b1"].map(|name| inputs[name].to_f64());
                vec![Reference { a, b, d: self.width }.expect_y(x)]
            }
            Linear => {
                let shape = [self.batch * self.seq, self.width, self.hidden()[0]];
                let weight = |rows| exact::rows(&inputs["weight1"], rows, self.width);
                let (y, bound) = exact::affine(shape, &inputs["x"], weight, inputs.get("bias1"));
                vec![Expect::bounded("y", y, bound)]
            }
            GrkanMlp | GeluMlp | SelfAttention => {
                let values = inputs.iter().map(|(&name, of)| (name.into(), of.to_f64())).collect();
                let (mut wanted, layouts) =
                    (reference::step(self, &values), self.problem().unwrap_or_default().outputs);
                let expect = |(name, layout): (&'static str, Layout)| {
                    let want = wanted.swap_remove(name).unwrap_or_default();
                    Tolerance::of(self.dtype).expect(
                        name,
                        want,
                        layout.shape[layout.shape.len() - 1],
                    )
                };
                layouts.into_iter().map(expect).collect()
            }
        }
    }

    fn validate(&self) -> Result<()> {
        match self.rung {
            Grkan | GrkanMlp => grkan::Forward::new(1, self.width).groups(self.groups).validate(),
            SelfAttention => check_heads(self.width, self.head_count()),
            _ => Ok(()),
        }
    }

    fn parts(&self) -> Result<Vec<Job>> {
        self.record()?.parts()
    }

    fn is_eager(&self) -> bool {
        !self.fuse
    }

    fn tokens(&self) -> Option<f64> {
        Some(self.batch as f64 * self.seq as f64)
    }

    /// The reference and the workspace come to about ten hidden layers and six weights of f64.
    fn working_bytes(&self) -> usize {
        let rows = (self.batch * self.seq).saturating_mul(10).saturating_add(6 * self.width);
        if TRAINING.contains(&self.rung) { rows.saturating_mul(8 * self.hidden()[0]) } else { 0 }
    }
}
