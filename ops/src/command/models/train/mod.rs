//! `ops train`: some steps of AdamW on a GPT-2.

mod gpt2;
mod trainer;

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, ensure};
use kdsl::DType;
use serde_json::{Map, Value, json};

use self::{gpt2::Gpt2, trainer::Trainer};
use crate::{
    command::{
        allocator, console, interrupt,
        options::{DeviceArgs, Variant},
        results::{Document, KDSL, MetricRecord, Record, Timing},
    },
    harness::{MetricKind, Param, Parameter},
    operators::adamw,
    serve::Vocabulary,
    training::{Corpus, Goal, Pass},
};

pub const EXAMPLES: &str = "\
Examples:
  ops train openai-community/gpt2 --data book.txt --steps 100 --out tuned
  ops train tuned --data tokens.bin batch=8 seq=1024 lr=3e-5 checkpoint=true

Ctrl-C ends it early, and still saves the steps so far.";

#[derive(clap::Args)]
pub struct Args {
    /// A Hugging Face folder, or a name on the hub
    model: PathBuf,
    /// batch=2, seq=256, lr=1e-4, weight_decay=0.01, clip=1.0, checkpoint=false, and dtype=f32, f16 or bf16 for the products [default: f32 on cpu, else f16]
    #[arg(value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// Text, or a .bin of little-endian u16 tokens
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// How many steps to make
    #[arg(long, default_value_t = 10, value_name = "N")]
    steps: u32,
    /// Save the model in this folder, which must not have one yet
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    variant: Variant,
    /// Print one JSON document in place of each step's loss
    #[arg(long)]
    json: bool,
}

/// The `NAME=VALUE`s.
#[derive(serde::Serialize)]
struct Settings {
    batch: usize,
    seq: usize,
    lr: f32,
    weight_decay: f32,
    clip: f32,
    checkpoint: bool,
    #[serde(skip)]
    dtype: Option<DType>,
}

impl Settings {
    fn parse(words: &[String]) -> anyhow::Result<Self> {
        let given = super::settings(
            words,
            &["batch", "seq", "lr", "weight_decay", "clip", "dtype", "checkpoint"],
        )?;
        given.check_no_sweep()?;
        fn get<T: Parameter>(
            given: &crate::harness::Settings,
            name: &'static str,
        ) -> anyhow::Result<Option<T>> {
            let text = given.values().find(|setting| setting.0 == name);
            let value = text.map(|(_, text)| Param::of::<T>(name).parse(text)).transpose()?;
            let number = value.and_then(|value| value.number()).unwrap_or(0.0);
            ensure!(number >= 0.0, "`{name}` is {number}, but should be at least 0");
            Ok(value.map(T::read))
        }
        Ok(Self {
            batch: get(&given, "batch")?.unwrap_or(2),
            seq: get(&given, "seq")?.unwrap_or(256),
            lr: get(&given, "lr")?.unwrap_or(1e-4),
            weight_decay: get(&given, "weight_decay")?.unwrap_or(0.01),
            clip: get(&given, "clip")?.unwrap_or(1.0),
            checkpoint: get(&given, "checkpoint")?.unwrap_or(false),
            dtype: get(&given, "dtype")?,
        })
    }
}

fn read_corpus(path: &Path, model: &Gpt2) -> anyhow::Result<Corpus> {
    let name = path.display().to_string();
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin")) {
        return Ok(Corpus::of_file(
            name.clone(),
            File::open(path).with_context(|| format!("can't read {name}"))?,
        )?);
    }
    let text = kdsl_cases::read_text_up_to(path, super::MAX_TEXT_BYTES)?;
    let vocabulary = Vocabulary::from_file(&model.folder.join("tokenizer.json"))
        .context("the model has no vocabulary to use, and so takes only a .bin of tokens")?;
    // Python's newline translation, so that a text has the same tokens wherever it was saved.
    Ok(Corpus::of_tokens(name, vocabulary.encode_bare(&text.replace("\r\n", "\n"))?))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let settings @ Settings { batch, seq, checkpoint, .. } = Settings::parse(&args.settings)?;
    let gpt2 = Gpt2::open(&args.model)?;
    let (model, corpus) = (gpt2.model, read_corpus(&args.data, &gpt2)?);
    ensure!(
        seq <= model.positions,
        "`seq` is {seq}, past the model's context of {} (`n_positions`)",
        model.positions
    );
    corpus.check(batch * seq, model.vocab)?;
    allocator::release_freed();

    let device = args.device.open()?;
    let dtype =
        settings.dtype.unwrap_or(if device.target().is_cuda() { DType::F16 } else { DType::F32 });
    let optimiser = adamw::Step::new(model.count())
        .lr(settings.lr)
        .weight_decay(settings.weight_decay)
        .clip(settings.clip);
    let goal = Goal::Step { optimiser, has_scaler: dtype == DType::F16 };
    let (queue, tuning) = (args.variant.queue(&device), args.variant.tuning_on(&device)?);
    let trainer = Trainer::new(
        &model,
        Pass { batch, seq, dtype, fuse: true, checkpoint, goal },
        queue,
        &tuning,
    )?;
    args.out.iter().try_for_each(|out| gpt2::prepare_folder(out))?;
    let parameters = trainer.get("parameters").expect("every trainer has them").clone();
    let bar = console::progress("loading", model.count());
    gpt2.load(&parameters, |elements| bar.inc(elements as u64))?;
    allocator::release_freed();
    bar.set_prefix("compiling");
    trainer.compile()?;
    drop(bar);

    // Whatever ends the steps, those that were made are saved.
    let (mut losses, mut times) = (Vec::new(), Vec::new());
    let outcome = train(&trainer, &corpus, &args, &mut losses, &mut times);
    let mut record = Record {
        case: "train".into(),
        op: "train".into(),
        peak_bytes: Some(trainer.bytes()),
        ..Record::default()
    };
    let made = trainer.get("steps").expect("every trainer has them").to_vec::<i32>()?[0] as usize;
    let scale = trainer
        .get("scaler")
        .map(|scaler| scaler.to_vec::<f32>())
        .transpose()?
        .map(|scaler| scaler[0]);
    drop(trainer);
    if let Some(out) = &args.out {
        gpt2::prepare_folder(out)?;
        gpt2.save(parameters, out)?;
        log::info!("Saved the model after {} steps in {}.", losses.len(), out.display());
    }
    outcome?;

    let skipped = losses.len() - made;
    match scale {
        _ if skipped == 0 => {}
        Some(scale) => log::info!(
            "{skipped} of the steps overflowed and were skipped. The loss scale is now {scale}."
        ),
        None => {
            log::warn!("{skipped} of the steps were skipped, since their gradients were not finite")
        }
    }
    let tokens = MetricRecord::new(MetricKind::Tokens, (batch * seq) as f64);
    record.metrics.insert("tokens".into(), tokens);
    if !device.is_sim() && !times.is_empty() {
        record.timings.insert(KDSL.into(), Timing::of(times));
        record.add_rates();
    }
    let rate =
        record.metrics["tokens"].per_second.map(|rate| format!(" at {rate:.1} tokens a second"));
    log::info!("{} steps{}; on {device}", losses.len(), rate.unwrap_or_default());
    if !args.json {
        return Ok(());
    }
    // By way of text, an f32 keeps its shortest spelling.
    record.params = serde_json::from_str::<Map<String, Value>>(&serde_json::to_string(&settings)?)?;
    record.params.insert("dtype".into(), dtype.name().into());
    let extra = [
        ("losses", json!(losses)),
        ("skipped_steps", json!(skipped)),
        ("loss_scale", json!(scale)),
    ];
    record.extra.extend(extra.map(|(key, value)| (key.into(), value)));
    console::print_json(&Document::on(&device, vec![record]))
}

/// Runs the steps. It appends each one's loss, and for each group queued together the mean microseconds a step.
fn train(
    trainer: &Trainer,
    corpus: &Corpus,
    args: &Args,
    losses: &mut Vec<f32>,
    times: &mut Vec<f64>,
) -> anyhow::Result<()> {
    interrupt::catch()?;
    while losses.len() < args.steps as usize && !interrupt::is_requested() {
        let (first, start) = (losses.len(), Instant::now());
        losses.extend(trainer.steps(corpus, first, args.steps as usize - first)?);
        times.push(start.elapsed().as_secs_f64() * 1e6 / (losses.len() - first) as f64);
        for (step, loss) in losses.iter().enumerate().skip(first) {
            let line = format!("step {}: loss {loss:.4}", step + 1);
            if args.json { log::info!("{line}") } else { console::print(line + "\n")? }
        }
    }
    Ok(())
}
