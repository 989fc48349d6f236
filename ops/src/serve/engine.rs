//! A batch of sequences: their cache, their prefill, and the graph of a decoding step.

use std::sync::Arc;

use anyhow::{Context, ensure};
use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::{Device, Graph, Queue, Recording, Tensor};

use super::{
    config::Config,
    decoder::{Batch, Cache, Decoder, PAGE},
    pass::{Arena, Memory, Pass, Plans, Recorded, Swap},
    weights::Weights,
};
use crate::{
    harness::{Result, Tuning},
    operators::sample,
};

/// The most tokens in one chunk of a prefill.
const CHUNK: usize = 512;

/// The capacity that an engine needs.
#[derive(Clone, Copy)]
pub struct Room {
    pub batch: usize,
    /// The tokens of its longest sequence.
    pub tokens: usize,
    /// Of the activations and the cache. The default is f32 on a CPU, and the checkpoint's on a GPU.
    pub dtype: Option<DType>,
}

#[derive(Clone, Copy, Default)]
pub struct Sampling {
    pub temperature: f32,
    pub top_k: i32,
    pub top_p: f32,
    pub seed: i32,
}

/// The three passes: a decoding step, and a prefill with or without its logits.
#[derive(Clone, Copy)]
enum Work<'a> {
    Step(Sampling),
    Prefill { tokens: usize, logits: Option<&'a Tensor> },
}

/// The tensors that outlive a pass.
struct State {
    cache: Cache,
    /// Each sequence's next token, and its tokens so far.
    next: Tensor,
    history: Tensor,
    /// The logits of the last step.
    logits: Tensor,
    /// A prefill's tokens, and each sequence's first among them.
    chunk: Tensor,
    starts: Tensor,
}

pub struct Engine {
    pub weights: Weights,
    pub plans: Plans,
    queue: Queue,
    state: State,
    /// The last prefill's memory, which the next one reuses.
    prefill: Option<PrefillMemory>,
}

struct PrefillMemory {
    has_logits: bool,
    arena: Arena,
}

impl Room {
    pub fn dtype(self, weights: &Weights, device: &Device) -> DType {
        self.dtype.unwrap_or(if device.target().is_cuda() {
            weights.config.dtype
        } else {
            DType::F32
        })
    }

    /// The pages of each sequence. Some kernels are compiled for this number, so it is rounded up
    /// to one of a few sizes.
    fn pages(self) -> usize {
        let pages = self.tokens.max(CHUNK).div_ceil(PAGE);
        pages.next_multiple_of(pages.next_power_of_two().div_ceil(4).max(CHUNK / PAGE))
    }

    /// Refuses what the model or the device can't hold.
    pub fn check(self, weights: &Weights, device: &Device) -> anyhow::Result<()> {
        let config @ Config { context: most, context_key: key, .. } = &weights.config;
        ensure!(
            self.tokens <= *most,
            "{} tokens are past the model's context: its `{key}` is {most}",
            self.tokens
        );
        let token = 2
            * config.layers.len()
            * config.kv_heads
            * config.head_dim
            * self.dtype(weights, device).size();
        let cache = [self.batch, self.pages(), PAGE].into_iter().fold(token, usize::saturating_mul);
        let [of_weights, of_cache] =
            [weights.bytes, cache].map(|bytes| bytesize::ByteSize(bytes as u64));
        device.check_memory(weights.bytes.saturating_add(cache)).with_context(|| {
            format!("the model's weights take {of_weights}, and its cache {of_cache}")
        })
    }
}

impl Engine {
    /// With weights that are phantoms it can only [`rehearse`](Self::rehearse).
    pub fn new(
        weights: Weights,
        device: &Device,
        room: Room,
        tuning: Arc<Tuning>,
    ) -> anyhow::Result<Self> {
        let (config, dtype, batch, pages) =
            (&weights.config, room.dtype(&weights, device), room.batch, room.pages());
        let queue = device.queue().dependent(device.target().has_clusters());
        let is_real = weights.norm.device().is_some();
        let shape =
            [batch * pages, 2 * config.layers.len(), config.kv_heads, PAGE, config.head_dim];
        // Interleaving the sequences' pages keeps the used ones together, so a CPU commits only the
        // memory that they have filled.
        let table =
            (0..batch).cartesian_product(0..pages).map(|(b, page)| (page * batch + b) as i32);
        let ints = |shape: &[usize]| device.zeros(DType::I32, shape);
        let cache = Cache {
            pages: if is_real {
                device.zeros(dtype, &shape)
            } else {
                Tensor::phantom(dtype, &shape)
            }?,
            table: device.upload(&[batch, pages], &table.collect_vec())?,
            lengths: ints(&[batch])?,
            frequencies: device.upload(&[config.frequencies.len()], &config.frequencies)?,
            zeros: device.zeros(dtype, &[CHUNK.max(batch), config.hidden])?,
        };
        let state = State {
            cache,
            next: ints(&[batch])?,
            history: ints(&[batch, pages * PAGE + 1])?,
            logits: device.zeros(dtype, &[batch, config.vocab])?,
            chunk: ints(&[CHUNK])?,
            starts: ints(&[batch + 1])?,
        };
        Ok(Self { weights, plans: Plans::new(device, tuning), queue, state, prefill: None })
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    fn device(&self) -> Device {
        self.queue.device().expect("an engine has a device").clone()
    }

    fn run(
        &mut self,
        queue: &Queue,
        work: Work,
        memory: Memory,
        swap: Option<Swap>,
        only: Option<&str>,
    ) -> Result<()> {
        // Reborrow, so that `Pass` needs only one lifetime.
        let memory = match memory {
            Memory::Phantoms(all) => Memory::Phantoms(all),
            Memory::Placed { workspace, offsets } => Memory::Placed { workspace, offsets },
        };
        let (pass, state) =
            (&mut Pass { queue, plans: &mut self.plans, memory, swap, only }, &self.state);
        let (weights, State { cache, next, history, logits, .. }) = (&self.weights, state);
        match work {
            Work::Prefill { tokens, logits } => {
                let batch = Batch {
                    tokens: &state.chunk.narrow(0, 0, tokens)?,
                    starts: Some(&state.starts),
                    most: CHUNK,
                };
                Decoder { pass, weights, cache, batch }.forward(logits)
            }
            Work::Step(Sampling { temperature, top_k, top_p, seed }) => {
                let batch = Batch { tokens: next, starts: None, most: next.len() };
                Decoder { pass, weights, cache, batch }.forward(Some(logits))?;
                let op =
                    sample::Forward::new(next.len(), weights.config.vocab).dtype(logits.dtype());
                let op = op
                    .context(history.shape()[1])
                    .temperature(temperature)
                    .top_k(top_k)
                    .top_p(top_p)
                    .seed(seed);
                pass.run(
                    op,
                    sample::ForwardArgs::new(logits, &cache.lengths, next).history(history),
                )
            }
        }
    }

    /// A pass's launches, and its buffers as phantoms.
    fn record(&mut self, work: Work, swap: Option<Swap>) -> Result<(Recording, Recorded)> {
        let mut buffers = Recorded::default();
        let recording = self
            .queue
            .clone()
            .record(|queue| self.run(queue, work, Memory::Phantoms(&mut buffers), swap, None))?;
        Ok((recording, buffers))
    }

    /// Compiles a pass, and makes its workspace.
    fn prepare(&mut self, work: Work, swap: Option<Swap>, keeps_buffers: bool) -> Result<Arena> {
        let (recording, buffers) = self.record(work, swap)?;
        self.device().warm_up([&recording])?;
        let layout = if keeps_buffers { buffers.without_reuse() } else { buffers.by_liveness() };
        Arena::new(&self.device(), layout)
    }

    /// Records a prefill and a step without running them. `plans` then has all their operators.
    pub fn rehearse(&mut self, sampling: Sampling) -> Result<[Recording; 2]> {
        let prefill = self.record(Work::Prefill { tokens: CHUNK, logits: None }, None)?.0;
        Ok([prefill, self.record(Work::Step(sampling), None)?.0])
    }

    /// One step: it adds each sequence's next token to the cache, and draws the one after.
    pub fn step(&mut self, sampling: Sampling, swap: Option<Swap>) -> Result<Graph> {
        let (work, queue) = (Work::Step(sampling), self.queue.clone());
        let arena = self.prepare(work, swap, false)?;
        queue.capture(|queue| self.run(queue, work, arena.memory(), swap, None))
    }

    /// Runs one step, and gives each operator's name, a graph of only its launches, and their
    /// number. The graphs replay on that step's values.
    pub fn step_by_operator(
        &mut self,
        sampling: Sampling,
    ) -> Result<Vec<(&'static str, Graph, usize)>> {
        let (work, queue) = (Work::Step(sampling), self.queue.clone());
        let arena = self.prepare(work, None, true)?;
        self.run(&queue, work, arena.memory(), None, None)?;
        let names =
            self.plans.jobs().map(|job| job.operator.signature().name).unique().collect_vec();
        let part = |name| {
            let mut run = |queue: &Queue| self.run(queue, work, arena.memory(), None, Some(name));
            let launches = queue.record(&mut run)?.launches().count();
            Ok((name, queue.capture(run)?, launches))
        };
        names.into_iter().map(part).collect()
    }

    /// Restarts each sequence from its prompt. All of a prompt but its last token is prefilled, so
    /// the first step gives the first new token.
    pub fn begin(&mut self, prompts: &[Vec<i32>]) -> Result<()> {
        let earlier = prompts.iter().map(|prompt| &prompt[..prompt.len() - 1]).collect_vec();
        self.prefill(&earlier, None, |_| Ok(()))?;
        self.rewind(prompts)
    }

    /// Discards the generated tokens, and keeps the prefilled prompts.
    pub fn rewind(&self, prompts: &[Vec<i32>]) -> Result<()> {
        let (last, lengths): (Vec<_>, Vec<_>) =
            prompts.iter().map(|all| (all[all.len() - 1], all.len() as i32)).unzip();
        self.state.next.write(&last)?;
        self.state.cache.lengths.write(&lengths)
    }

    /// Restarts the only sequence with these tokens, and calls `each` with the logits after each of
    /// them.
    pub fn score(
        &mut self,
        tokens: &[i32],
        mut each: impl FnMut(Tensor) -> Result<()>,
    ) -> Result<()> {
        let logits =
            self.device().zeros(self.state.logits.dtype(), &[CHUNK, self.weights.config.vocab])?;
        self.prefill(&[tokens], Some(&logits), |rows| {
            (0..rows).try_for_each(|row| each(logits.select(0, row)?))
        })
    }

    /// Prefills in chunks, and calls `done` with each chunk's number of tokens.
    fn prefill(
        &mut self,
        prompts: &[&[i32]],
        logits: Option<&Tensor>,
        mut done: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let (mut lengths, queue) = (vec![0; prompts.len()], self.queue.clone());
        loop {
            let (mut tokens, mut starts) = (Vec::new(), vec![0]);
            for (prompt, length) in prompts.iter().zip(&mut lengths) {
                let more = prompt[*length as usize..].iter().take(CHUNK - tokens.len());
                *length += more.len() as i32;
                tokens.extend(more);
                starts.push(tokens.len() as i32);
            }
            if tokens.is_empty() {
                return Ok(());
            }
            self.state.chunk.narrow(0, 0, tokens.len())?.write::<i32>(&tokens)?;
            self.state.starts.write(&starts)?;
            self.state.cache.lengths.write(&lengths)?;
            let has_logits = logits.is_some();
            let arena = match self.prefill.take().filter(|last| last.has_logits == has_logits) {
                Some(last) => last.arena,
                None => self.prepare(Work::Prefill { tokens: CHUNK, logits }, None, false)?,
            };
            let rows = logits.map(|logits| logits.narrow(0, 0, tokens.len())).transpose()?;
            self.run(
                &queue,
                Work::Prefill { tokens: tokens.len(), logits: rows.as_ref() },
                arena.memory(),
                None,
                None,
            )?;
            self.prefill = Some(PrefillMemory { has_logits, arena });
            done(tokens.len())?;
        }
    }

    /// The tokens that have been drawn at these positions of a sequence.
    pub fn drawn(&self, sequence: usize, positions: std::ops::Range<usize>) -> Result<Vec<i32>> {
        self.state
            .history
            .select(0, sequence)?
            .narrow(0, positions.start, positions.len())?
            .to_vec()
    }

    /// What the last step drew each sequence's token from.
    pub fn logits(&self) -> &Tensor {
        &self.state.logits
    }

    /// The bytes that a step reads when its sequences have `tokens` tokens: the cache, and the
    /// matrices other than the embedding table. It counts the expected number of distinct experts
    /// under uniform routing.
    pub fn bytes_a_step(&self, tokens: usize) -> f64 {
        let (Weights { layers, config, .. }, batch) = (&self.weights, self.state.next.len());
        let bytes = |tensor: &Tensor| tensor.size_in_bytes() as f64;
        let layers = layers.iter().zip(&config.layers).map(|(layer, mlp)| {
            let unchosen = mlp
                .routing
                .map_or(0.0, |of| (1.0 - of.top_k as f64 / of.experts as f64).powf(batch as f64));
            let attention =
                layer.qkv.iter().chain([&layer.out]).map(|w| bytes(&w.data)).sum::<f64>();
            attention
                + layer.router.as_ref().map_or(0.0, bytes)
                + (1.0 - unchosen) * (bytes(&layer.gate_up.data) + bytes(&layer.down.data))
        });
        let cached = bytes(&self.state.cache.pages) * tokens as f64
            / (self.state.cache.table.shape()[1] * PAGE) as f64;
        layers.sum::<f64>() + bytes(&self.weights.head().data) + cached
    }
}
