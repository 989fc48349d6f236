//! The cases of the target `serve`: the model's own for `bench`, and its operators' for `check` and `tune`.

use std::path::Path;

use anyhow::Context;
use itertools::Itertools;

use crate::{
    command::{options::Cases, session},
    harness::Job,
    serve::{Checkpoint, Room, Sampling},
};

pub const GREEDY: Sampling = Sampling { temperature: 0.0, top_k: 0, top_p: 1.0, seed: 0 };
/// The limit of `batch`, `prompt`, `tokens` and `layers`.
const MAX_COUNT: usize = 1 << 20;

/// One point of the sweep.
pub struct Case {
    pub name: String,
    pub room: Room,
    pub prompt: usize,
    pub tokens: usize,
    layers: Option<usize>,
}

/// The model, and each point of the sweep.
pub fn parse(given: &Cases) -> anyhow::Result<(&Path, Vec<Case>)> {
    let model = given.model.model.as_deref();
    let model =
        model.context("`serve` needs --model, with a folder, a name on the hub or a GGUF file")?;
    let words = given.words.iter().filter(|&word| word != "serve").cloned().collect_vec();
    let settings = super::settings(&words, &["batch", "prompt", "tokens", "layers", "dtype"])?;
    let path = std::path::absolute(model)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let cases = settings.points()?.iter().map(|point| Case::new(&name, point)).try_collect()?;
    Ok((model, cases))
}

impl Case {
    fn new(model: &str, point: &[(&str, &str)]) -> anyhow::Result<Self> {
        let text = |name| point.iter().find(|setting| setting.0 == name).map(|setting| setting.1);
        let count = |name| text(name).map(|text| parse_count(name, text)).transpose();
        let batch = count("batch")?.unwrap_or(1);
        let prompt = count("prompt")?.unwrap_or(256);
        let tokens = count("tokens")?.unwrap_or(64);
        let dtype = text("dtype").map(super::dtype).transpose()?;
        let others = ["layers", "dtype"]
            .into_iter()
            .filter_map(|name| Some(format!(",{name}={}", text(name)?)))
            .join("");
        Ok(Self {
            name: format!("serve/{model},batch={batch},prompt={prompt},tokens={tokens}{others}"),
            room: Room { batch, tokens: prompt + tokens, dtype },
            prompt,
            tokens,
            layers: count("layers")?,
        })
    }

    /// The model, with only this case's layers.
    pub fn open(&self, model: &Path) -> anyhow::Result<Checkpoint> {
        let mut checkpoint = Checkpoint::open(model, true)?;
        if let Some(layers) = self.layers {
            checkpoint.cut(layers)?;
        }
        Ok(checkpoint)
    }
}

fn parse_count(name: &str, text: &str) -> anyhow::Result<usize> {
    text.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count)).with_context(|| {
        format!("`{name}` is `{text}`, but should be a whole number from 1 to {MAX_COUNT}")
    })
}

/// The distinct cases of the operators that the model runs.
pub fn jobs(given: &Cases, session: &session::Args) -> anyhow::Result<Vec<Job>> {
    let ((model, cases), device, mut jobs) = (parse(given)?, session.device.open()?, Vec::new());
    let tuning = session.variant.tuning_on(&device)?.into();
    for case in &cases {
        let mut engine = super::without_weights(&case.open(model)?, &device, case.room, &tuning)?;
        engine.rehearse(GREEDY)?;
        jobs.extend(engine.plans.jobs().cloned());
    }
    Ok(jobs.into_iter().unique_by(|job| job.name.clone()).collect())
}
