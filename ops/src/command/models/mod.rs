//! The commands that run a whole model.

pub mod bench;
pub mod cases;
pub mod generate;
pub mod perplexity;
pub mod train;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use kdsl::DType;
use kdsl_runtime::Device;

use super::{allocator, console, options::is_setting, results::Record};
use crate::{
    harness::{FLOATS, Settings, Tuning, unknown},
    serve::{Checkpoint, Engine, Room, Sampling, Weights},
};

/// The largest text file that is read. A larger corpus is given to `train` as tokens.
const MAX_TEXT_BYTES: u64 = 1 << 28;

/// The model that a command runs, and the type that it runs in.
#[derive(clap::Args)]
struct ModelArgs {
    /// A Hugging Face folder, a name on the hub, or a GGUF file
    #[arg(required_unless_present = "model_option")]
    model: Option<PathBuf>,
    /// dtype=f32, f16 or bf16, for the activations and the KV cache [default: f32 on cpu, else the checkpoint's]
    #[arg(value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Another way to give MODEL, as for bench, check and tune
    #[arg(long = "model", value_name = "MODEL")]
    model_option: Option<PathBuf>,
}

impl ModelArgs {
    fn parse(&self) -> anyhow::Result<(&Path, Option<DType>)> {
        let mut words = self.settings.clone();
        // With --model, the first positional argument is a setting like the rest.
        if let (Some(first), Some(_)) = (&self.model, &self.model_option) {
            let first = first.to_string_lossy();
            ensure!(is_setting(&first), "both `{first}` and --model name a model; give only one");
            words.insert(0, first.into());
        }
        let model = self.model_option.as_ref().or(self.model.as_ref());
        Ok((model.expect("clap requires one of them"), only_dtype(&words)?))
    }
}

/// How many of the distinct cases that an engine has run use stored tuning.
#[derive(Clone, Copy)]
struct TunedCases {
    tuned: usize,
    all: usize,
}

impl TunedCases {
    fn of(engine: &Engine) -> Self {
        Self { tuned: engine.plans.tuned_count(), all: engine.plans.jobs().count() }
    }

    fn add_to(self, record: &mut Record) {
        record.tuned = self.tuned > 0;
        record.extra.insert("cases".into(), self.all.into());
        record.extra.insert("tuned_cases".into(), self.tuned.into());
    }
}

impl std::fmt::Display for TunedCases {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "tuned: {} of {} cases", self.tuned, self.all)
    }
}

/// Parses `NAME=VALUE` arguments, and refuses any name but these.
fn settings(words: &[String], names: &[&str]) -> anyhow::Result<Settings> {
    let settings = Settings::parse(words.iter().map(String::as_str))?;
    if let Some((name, _)) = settings.values().find(|setting| !names.contains(&setting.0)) {
        bail!(unknown("setting", name, names.iter().copied()));
    }
    Ok(settings)
}

fn dtype(text: &str) -> anyhow::Result<DType> {
    let dtype = text.parse().ok().filter(|dtype: &DType| FLOATS.contains(&dtype.name()));
    dtype
        .with_context(|| format!("`dtype` is `{text}`, but should be one of {}", FLOATS.join(", ")))
}

/// The one setting of a command that has no sweeps.
fn only_dtype(words: &[String]) -> anyhow::Result<Option<DType>> {
    let settings = settings(words, &["dtype"])?;
    settings.check_no_sweep()?;
    settings.values().next().map(|(_, text)| dtype(text)).transpose()
}

/// Refuses a token that the model doesn't have.
fn check_tokens(
    tokens: impl IntoIterator<Item = u32>,
    checkpoint: &Checkpoint,
) -> anyhow::Result<Vec<i32>> {
    let vocab = checkpoint.config.vocab;
    let check = |token: u32| {
        ensure!(
            (token as usize) < vocab,
            "the token {token} is past the vocabulary, which has {vocab}"
        );
        Ok(token as i32)
    };
    tokens.into_iter().map(check).collect()
}

/// Checks that the model and the request fit, and gives an engine that can record but has no weights.
fn without_weights(
    checkpoint: &Checkpoint,
    device: &Device,
    room: Room,
    tuning: &Arc<Tuning>,
) -> anyhow::Result<Engine> {
    let weights = Weights::find(checkpoint, device)?;
    room.check(&weights, device)?;
    Engine::new(weights, device, room, tuning.clone())
}

/// An engine with its weights. With `sampling`, its kernels are compiled while those are read.
fn load(
    checkpoint: &Checkpoint,
    device: &Device,
    room: Room,
    tuning: &Arc<Tuning>,
    sampling: Option<Sampling>,
) -> anyhow::Result<Engine> {
    let mut unloaded = without_weights(checkpoint, device, room, tuning)?;
    let recordings = sampling.map(|sampling| unloaded.rehearse(sampling)).transpose()?;
    allocator::release_freed();
    // Only a terminal shows the progress bar.
    if !io::stderr().is_terminal() {
        log::info!("Loading the weights, and compiling the kernels that aren't in the cache.");
    }
    let bar = console::progress("loading", unloaded.weights.bytes);
    let weights = std::thread::scope(|scope| {
        let compiler = scope.spawn(|| device.warm_up(recordings.iter().flatten()));
        let weights = unloaded.weights.load(checkpoint, device, &|bytes| bar.inc(bytes as u64))?;
        bar.set_prefix("compiling");
        compiler.join().expect("compiling doesn't panic")?;
        anyhow::Ok(weights)
    })?;
    Engine::new(weights, device, room, tuning.clone())
}
