//! A model's state on a device, and its steps.

use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::{Queue, Tensor};

use crate::{
    Result,
    harness::{Choices, LINE, Tuning, Workspace},
    training::{Corpus, Goal, Pass, Program, Transformer},
};

/// What `torch.amp.GradScaler` starts from.
const FIRST_SCALE: f32 = 65536.0;
/// How many steps are queued on a GPU before the host reads their losses.
const STEPS_AHEAD: usize = 16;
/// Each step's tensors begin at a multiple of this many elements, so that all take the same kernels.
const ALIGNMENT: usize = 32;

pub struct Trainer {
    program: Program,
    queue: Queue,
    /// The tokens of a step.
    count: usize,
    /// The tensors that every step has.
    shared: Vec<(&'static str, Tensor)>,
    /// The inputs and the targets of each queued step.
    batches: Tensor,
    /// The loss of each queued step.
    losses: Tensor,
    workspace: Tensor,
}

impl Trainer {
    /// Allocates the state, with parameters of zero. A model that doesn't fit in memory is refused first.
    pub fn new(model: &Transformer, pass: Pass, queue: Queue, tuning: &Tuning) -> Result<Self> {
        let (tape, mut workspace) = (model.record(pass)?, Workspace::default());
        let pins = tuning.winners(|| tape.parts())?;
        let program = tape.plan(&Choices::new(queue.target(), &pins), &mut workspace)?;
        let device = queue.device().expect("a trainer has a device").clone();
        let flat = ["parameters", "gradients", "m", "v"];
        device.check_memory(
            (flat.len() * size_of::<f32>() * model.count()).saturating_add(workspace.bytes()),
        )?;
        let mut shared: Vec<_> = flat
            .into_iter()
            .map(|name| device.zeros(DType::F32, &[model.count()]).map(|own| (name, own)))
            .try_collect()?;
        shared.push(("steps", device.zeros(DType::I32, &[1])?));
        if let Goal::Step { has_scaler: true, .. } = pass.goal {
            shared.push(("scaler", device.upload(&[2], &[FIRST_SCALE, 0.0])?));
        }
        let (count, ahead) =
            (pass.batch * pass.seq, if device.info().kind == "cuda" { STEPS_AHEAD } else { 1 });
        Ok(Self {
            program,
            queue,
            count,
            shared,
            batches: device
                .zeros(DType::I32, &[ahead, 2, count.next_multiple_of(ALIGNMENT)])?
                .narrow(2, 0, count)?,
            losses: device.zeros(DType::F32, &[ahead, ALIGNMENT])?.narrow(1, 0, 1)?,
            workspace: device.zeros(DType::U8, &[workspace.bytes() / LINE, LINE])?,
        })
    }

    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.shared.iter().find(|own| own.0 == name).map(|own| &own.1)
    }

    pub fn bytes(&self) -> usize {
        self.shared
            .iter()
            .map(|own| &own.1)
            .chain([&self.workspace])
            .map(Tensor::size_in_bytes)
            .sum()
    }

    pub fn compile(&self) -> Result<()> {
        self.queue.capture(|queue| self.launch(queue, 0)).map(drop)
    }

    /// Queues up to `most` steps from step `first` on, waits for them, and gives their losses.
    pub fn steps(&self, corpus: &Corpus, first: usize, most: usize) -> Result<Vec<f32>> {
        let (steps, mut tokens) = (most.min(self.losses.len()), Vec::new());
        for step in first..first + steps {
            let batch = corpus.batch(step, self.count)?;
            tokens.extend(batch[..self.count].iter().chain(&batch[1..]));
        }
        self.batches.narrow(0, 0, steps)?.write::<i32>(&tokens)?;
        (0..steps).try_for_each(|slot| self.launch(&self.queue, slot))?;
        self.losses.narrow(0, 0, steps)?.to_vec()
    }

    fn launch(&self, queue: &Queue, slot: usize) -> Result<()> {
        let (batch, loss) = (self.batches.select(0, slot)?, self.losses.select(0, slot)?);
        let own =
            [("inputs", batch.select(0, 0)?), ("targets", batch.select(0, 1)?), ("loss", loss)];
        let outside =
            |name: &str| own.iter().chain(&self.shared).find(|own| own.0 == name).map(|own| &own.1);
        self.program.launch(queue, &outside, Some(&self.workspace))
    }
}
