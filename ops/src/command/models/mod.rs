//! The commands that run a whole model.

pub mod bench;
pub mod cases;
pub mod generate;
pub mod perplexity;
pub mod train;

use anyhow::{Context, bail, ensure};
use kdsl::DType;
use kdsl_runtime::Device;

use super::{allocator, console, options::Variant};
use crate::{
    harness::{FLOATS, Settings, unknown},
    serve::{Checkpoint, Engine, Room, Sampling, Weights},
};

/// The largest text file that is read. A larger corpus is given to `train` as tokens.
const MAX_TEXT_BYTES: u64 = 1 << 28;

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
    variant: &Variant,
) -> anyhow::Result<Engine> {
    let weights = Weights::find(checkpoint, device)?;
    room.check(&weights, device)?;
    Engine::new(weights, device, room, variant.tuning_on(device)?)
}

/// An engine with its weights. With `sampling`, its kernels are compiled while those are read.
fn load(
    checkpoint: &Checkpoint,
    device: &Device,
    room: Room,
    variant: &Variant,
    sampling: Option<Sampling>,
) -> anyhow::Result<Engine> {
    let mut unloaded = without_weights(checkpoint, device, room, variant)?;
    let recordings = sampling.map(|sampling| unloaded.rehearse(sampling)).transpose()?;
    allocator::release_freed();
    let bar = console::progress("loading", unloaded.weights.bytes);
    let weights = std::thread::scope(|scope| {
        let compiler = scope.spawn(|| device.warm_up(recordings.iter().flatten()));
        let weights = unloaded.weights.load(checkpoint, device, &|bytes| bar.inc(bytes as u64))?;
        bar.set_prefix("compiling");
        compiler.join().expect("compiling doesn't panic")?;
        anyhow::Ok(weights)
    })?;
    Engine::new(weights, device, room, variant.tuning_on(device)?)
}
