//! `ops generate`: a model continues some prompts.

use std::{
    fmt,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::{Device, support::check_host_memory};
use serde_json::json;
use tokenizers::DecodeStream;

use super::{ModelArgs, TunedCases};
use crate::{
    command::{
        console, interrupt,
        options::{DeviceArgs, Variant},
        results::{self, Document, MetricRecord, Record},
        table::printable_output,
    },
    files,
    harness::{HostTensor, Layout, MetricKind},
    serve::{Checkpoint, Engine, Room, Sampling, Vocabulary},
};

pub const EXAMPLES: &str = "\
Examples:
  ops generate ibm-granite/granite-3.1-1b-a400m-instruct --prompt 'The capital of France is'
  ops generate model.gguf --prompt 'Once' --prompt 'Twice' --temperature 0.8 --top-p 0.95
  ops generate models/tiny --tokens 5,17,3 --max-tokens 4 --logits logits.safetensors --device sim";

/// How many steps are queued on a GPU before the host reads their tokens.
const STEPS_AHEAD: usize = 8;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("input").required(true)))]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// A text to continue as it is, with no chat template; several make a batch
    #[arg(long, group = "input", value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Vec<String>,
    /// A prompt as tokens, such as 5,17,3; it needs no tokenizer, and never stops early
    #[arg(long, group = "input", value_name = "IDS", value_parser = tokens)]
    tokens: Vec<Tokens>,
    /// The most tokens to add to each prompt
    #[arg(long, default_value_t = 64, value_name = "N")]
    max_tokens: u32,
    /// Sample at this temperature [default: 0, which is greedy]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Sample from the K likeliest tokens
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(i32).range(0..))]
    top_k: Option<i32>,
    /// Sample from the fewest tokens whose probabilities add up to P
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// The seed for sampling
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u32,
    /// Save every step's logits as safetensors: `logits` [sequences, generated, vocabulary]
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    variant: Variant,
    /// Print one JSON document in place of the text
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct Tokens(Vec<u32>);

fn tokens(text: &str) -> anyhow::Result<Tokens> {
    let words =
        text.trim().trim_matches(['[', ']']).split([',', ' ']).filter(|word| !word.is_empty());
    Ok(Tokens(
        words
            .map(|word| word.parse().map_err(|_| anyhow!("`{word}` is not a token's number")))
            .try_collect()?,
    ))
}

/// One sequence, as far as the host has read it.
struct Sequence {
    prompt: Vec<i32>,
    tokens: Vec<i32>,
    text: String,
    stream: Option<DecodeStream>,
    has_stopped: bool,
}

impl Sequence {
    /// Takes the tokens drawn since the last time, and gives the text that they add.
    fn extend(&mut self, drawn: Vec<i32>, stops: &[u32]) -> anyhow::Result<&str> {
        let printed = self.text.len();
        for token in drawn {
            if self.has_stopped {
                break;
            }
            self.tokens.push(token);
            self.has_stopped = stops.contains(&token.cast_unsigned());
            self.text += &match &mut self.stream {
                _ if self.has_stopped => String::new(),
                Some(stream) => stream
                    .step(&[token.cast_unsigned()])
                    .map_err(|error| anyhow!("{error}"))?
                    .unwrap_or_default(),
                None => format!("{}{token}", if self.tokens.len() > 1 { "," } else { "" }),
            };
        }
        Ok(&self.text[printed..])
    }
}

impl Args {
    fn sampling(&self) -> anyhow::Result<Sampling> {
        let (temperature, top_p) = (self.temperature.unwrap_or(0.0), self.top_p.unwrap_or(1.0));
        ensure!(
            (0.0..=f32::MAX).contains(&temperature),
            "--temperature is {temperature}, but should be 0 or more"
        );
        ensure!((0.0..=1.0).contains(&top_p), "--top-p is {top_p}, but should be from 0 to 1");
        if self.temperature.is_none() && (self.top_k.is_some() || self.top_p.is_some()) {
            log::warn!(
                "with no --temperature the likeliest token is taken, whatever --top-k and --top-p say"
            );
        }
        Ok(Sampling {
            temperature,
            top_k: self.top_k.unwrap_or(0),
            top_p,
            seed: self.seed.cast_signed(),
        })
    }

    fn sequences(
        &self,
        checkpoint: &Checkpoint,
        vocabulary: Option<&Vocabulary>,
    ) -> anyhow::Result<Vec<Sequence>> {
        let prompts: Vec<_> = match vocabulary {
            Some(vocabulary) => {
                self.prompt.iter().map(|text| vocabulary.encode(text, true)).try_collect()?
            }
            None => self.tokens.iter().map(|tokens| tokens.0.clone()).collect(),
        };
        let sequence = |ids: Vec<u32>| {
            ensure!(
                !ids.is_empty(),
                "a prompt is empty, and the model needs a token to go on from"
            );
            let (prompt, stream) = (
                super::check_tokens(ids.clone(), checkpoint)?,
                vocabulary.map(|of| of.stream(ids)),
            );
            Ok(Sequence {
                prompt,
                tokens: Vec::new(),
                text: String::new(),
                stream,
                has_stopped: false,
            })
        };
        prompts.into_iter().map(sequence).collect()
    }
}

/// The steps made so far, their times and their logits.
#[derive(Default)]
struct Run {
    steps: usize,
    /// The time to the first token.
    prefill: Duration,
    /// The time of all later steps.
    decode: Duration,
    /// Each step's logits, as f32.
    logits: Vec<Vec<u8>>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let ((model, dtype), sampling, most) =
        (args.model.parse()?, args.sampling()?, args.max_tokens as usize);
    let checkpoint = Checkpoint::open(model, false)?;
    let vocabulary = (!args.prompt.is_empty()).then(|| checkpoint.vocabulary()).transpose()?;
    let mut sequences = args.sequences(&checkpoint, vocabulary.as_ref())?;
    let stops = vocabulary.map_or(Vec::new(), |vocabulary| {
        [vocabulary.stops, checkpoint.config.stops.clone()].concat()
    });
    let (batch, vocab) = (sequences.len(), checkpoint.config.vocab);
    if let Some(path) = &args.logits {
        files::check_output(path, checkpoint.paths())?;
        check_host_memory(
            [batch, most, vocab].into_iter().fold(3 * size_of::<f32>(), usize::saturating_mul),
        )?;
    }
    // The last token that is drawn never goes through the model.
    let longest = sequences.iter().map(|sequence| sequence.prompt.len()).max().unwrap_or(0);
    let (room, device) =
        (Room { batch, tokens: longest + most.saturating_sub(1), dtype }, args.device.open()?);
    let tuning = args.variant.tuning_on(&device)?.into();
    let mut engine = super::load(&checkpoint, &device, room, &tuning, Some(sampling))?;
    let run = decode(&mut engine, &mut sequences, &stops, sampling, &args)?;

    if let Some(path) = &args.logits {
        let rows = (0..batch).flat_map(|b| {
            run.logits.iter().flat_map(move |step| &step[4 * b * vocab..][..4 * vocab])
        });
        let layout = Layout { dtype: DType::F32, shape: vec![batch, run.steps, vocab] };
        files::save(path, [("logits", &HostTensor::new(layout, rows.copied().collect()))])?;
    }
    let prompted = sequences.iter().map(|sequence| sequence.prompt.len()).sum();
    let is_timed = run.steps > 0 && !device.is_sim();
    let phases = [
        Phase::new("prefill", prompted, is_timed.then_some(run.prefill)),
        Phase::new("decode", batch * run.steps.saturating_sub(1), is_timed.then_some(run.decode)),
    ];
    if !args.json {
        console::print("\n")?;
        for (at, sequence) in sequences.iter().enumerate().skip(1) {
            console::print(header(at, batch) + &printable_output(&sequence.text) + "\n")?;
        }
    }
    warn_of_empty_texts(&sequences);
    log::info!("{}; {}; on {device}", phases.iter().join("; "), TunedCases::of(&engine));
    if args.json {
        console::print_json(&document(&device, &engine, &sequences, &phases))?;
    }
    Ok(())
}

/// The line above a sequence's text, which only a batch has.
fn header(at: usize, batch: usize) -> String {
    if batch > 1 { format!("==> prompt {} <==\n", at + 1) } else { String::new() }
}

/// A chat model often takes a bare question for a finished text.
fn warn_of_empty_texts(sequences: &[Sequence]) {
    let is_empty = |sequence: &Sequence| sequence.has_stopped && sequence.text.trim().is_empty();
    let numbers = sequences.iter().positions(is_empty).map(|at| at + 1).join(", ");
    if !numbers.is_empty() {
        let after =
            if sequences.len() > 1 { format!(" after prompt {numbers}") } else { String::new() };
        log::warn!(
            "the model ended the text at once{after}. Prompts get no chat template, so write a chat \
             model's own into the prompt"
        );
    }
}

/// The prefill or the decode steps, with their speed.
struct Phase {
    name: &'static str,
    tokens: usize,
    per_second: Option<f64>,
}

impl Phase {
    fn new(name: &'static str, tokens: usize, time: Option<Duration>) -> Self {
        let per_second = time.filter(|_| tokens > 0).map(|time| tokens as f64 / time.as_secs_f64());
        Self { name, tokens, per_second }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} tokens", self.name, self.tokens)?;
        self.per_second.map_or(Ok(()), |rate| write!(f, " at {rate:.1} a second"))
    }
}

/// A result for each sequence. The speeds and the counters are the whole batch's.
fn document(
    device: &Device,
    engine: &Engine,
    sequences: &[Sequence],
    phases: &[Phase],
) -> Document {
    let (counters, dtype) = (results::take_counters(device), engine.logits().dtype());
    let record = |(at, sequence): (usize, &Sequence)| {
        let mut record = Record {
            case: format!("generate/{at}"),
            op: "generate".into(),
            counters: counters.clone(),
            ..Record::default()
        };
        for &Phase { name, tokens, per_second } in phases {
            let metric = MetricRecord::new(MetricKind::Tokens, tokens as f64);
            record.metrics.insert(name.into(), MetricRecord { per_second, ..metric });
        }
        record.params.insert("dtype".into(), dtype.name().into());
        let text = sequence.stream.as_ref().map(|_| &sequence.text);
        let extra = [
            ("prompt", json!(sequence.prompt)),
            ("tokens", json!(sequence.tokens)),
            ("text", json!(text)),
        ];
        record.extra.extend(extra.map(|(key, value)| (key.into(), value)));
        TunedCases::of(engine).add_to(&mut record);
        record
    };
    Document::on(device, sequences.iter().enumerate().map(record).collect())
        .with_fingerprint(engine.plans.store())
}

/// Steps until every sequence has stopped, and prints the first one's text as it comes.
fn decode(
    engine: &mut Engine,
    sequences: &mut [Sequence],
    stops: &[u32],
    sampling: Sampling,
    args: &Args,
) -> anyhow::Result<Run> {
    let (step, queue, mut run) =
        (engine.step(sampling, None)?, engine.queue().clone(), Run::default());
    let device = queue.device().expect("an engine has a device");
    let ahead = if device.info().kind == "cuda" && args.logits.is_none() { STEPS_AHEAD } else { 1 };
    interrupt::catch()?;
    if !args.json {
        console::print(header(0, sequences.len()))?;
    }
    let mut start = Instant::now();
    engine.begin(&sequences.iter().map(|sequence| sequence.prompt.clone()).collect_vec())?;
    while run.steps < args.max_tokens as usize
        && !sequences.iter().all(|of| of.has_stopped)
        && !interrupt::is_requested()
    {
        // The first step goes alone, so that the time to the first token is known.
        let end = if run.steps == 0 { 1 } else { run.steps + ahead };
        let steps = run.steps..end.min(args.max_tokens as usize);
        // On the simulator, only the last step is counted.
        device.take_counters();
        steps.clone().try_for_each(|_| step.launch(&queue))?;
        queue.synchronize()?;
        match run.steps {
            0 => run.prefill = start.elapsed(),
            _ => run.decode += start.elapsed(),
        }
        for (at, sequence) in sequences.iter_mut().enumerate() {
            let first = sequence.prompt.len();
            let text = sequence
                .extend(engine.drawn(at, first + steps.start..first + steps.end)?, stops)?;
            if at == 0 && !args.json {
                console::print(printable_output(text))?;
            }
        }
        if args.logits.is_some() {
            run.logits.push(
                engine
                    .logits()
                    .to_f64()?
                    .into_iter()
                    .flat_map(|logit| (logit as f32).to_le_bytes())
                    .collect(),
            );
        }
        (run.steps, start) = (steps.end, Instant::now());
    }
    Ok(run)
}
