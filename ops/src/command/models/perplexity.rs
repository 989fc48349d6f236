//! `ops perplexity`: how well a model predicts a text, by llama.cpp's method.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;

use super::{ModelArgs, TunedCases};
use crate::{
    command::{
        console,
        options::{DeviceArgs, Variant},
        results::{Document, Record},
    },
    serve::{Checkpoint, Room},
};

pub const EXAMPLES: &str = "\
Examples:
  ops perplexity model.gguf --data book.txt --chunks 8";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The text to score
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// The length of a chunk in tokens; the second half of each is scored
    #[arg(long, default_value_t = 512, value_name = "N", value_parser = clap::value_parser!(u32).range(4..))]
    context: u32,
    /// The most chunks to score [default: all that the text has]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    chunks: Option<u32>,
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    variant: Variant,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let ((model, dtype), context) = (args.model.parse()?, args.context as usize);
    let text = kdsl_cases::read_text_up_to(&args.data, super::MAX_TEXT_BYTES)?;
    let checkpoint = Checkpoint::open(model, false)?;
    let vocabulary = checkpoint.vocabulary()?;
    let tokens = super::check_tokens(
        vocabulary.encode(text.strip_suffix('\n').unwrap_or(&text), false)?,
        &checkpoint,
    )?;
    // A model that has a BOS token gets it in place of each chunk's first token.
    let first = super::check_tokens(vocabulary.encode("", false)?, &checkpoint)?.first().copied();
    let chunks = (tokens.len() / context).min(args.chunks.map_or(usize::MAX, |most| most as usize));
    ensure!(
        chunks > 0,
        "{} has {} tokens, and a chunk takes {context}",
        args.data.display(),
        tokens.len()
    );

    let (device, room) = (args.device.open()?, Room { batch: 1, tokens: context, dtype });
    let tuning = args.variant.tuning_on(&device)?.into();
    let mut engine = super::load(&checkpoint, &device, room, &tuning, None)?;
    let (bar, mut total_loss, mut scored) = (console::progress("scoring", chunks), 0.0, 0usize);
    for chunk in tokens.chunks(context).take(chunks) {
        let (chunk, mut position) = ([&[first.unwrap_or(chunk[0])], &chunk[1..]].concat(), 0);
        engine.score(&chunk[..context - 1], |logits| {
            position += 1;
            if position > context / 2 {
                let logits = logits.to_f64()?;
                let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                total_loss += logits.iter().map(|logit| (logit - top).exp()).sum::<f64>().ln()
                    + top
                    - logits[chunk[position] as usize];
                scored += 1;
            }
            Ok(())
        })?;
        bar.inc(1);
    }
    drop(bar);
    let perplexity = (total_loss / scored as f64).exp();
    let tuned = TunedCases::of(&engine);
    log::info!("{tuned}");
    if !args.json {
        return console::print(format!("perplexity {perplexity:.4}, over {scored} tokens\n"));
    }
    let mut record =
        Record { case: "perplexity".into(), op: "perplexity".into(), ..Record::default() };
    record.extra.extend([
        ("perplexity".into(), json!(perplexity)),
        ("tokens_scored".into(), json!(scored)),
    ]);
    tuned.add_to(&mut record);
    console::print_json(&Document::on(&device, vec![record]).with_fingerprint(engine.plans.store()))
}
