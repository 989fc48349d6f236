//! `ops tuning`: the stored winners, and moving them between machines.

use std::path::PathBuf;

use anyhow::ensure;
use kdsl_runtime::TuningStore;

use crate::command::{console, files, table::Table};

pub const EXAMPLES: &str = "\
Examples:
  ops tuning export h100.json                     on the machine that tuned
  ops tuning merge h100.json                      on another
  KDSL_TUNING=h100.json ops tuning fingerprint    the same on every rank that uses this file";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the winners (the default)
    Show,
    /// Write the winners to a file, to ship, merge or pin
    Export {
        /// The file to write
        file: PathBuf,
    },
    /// Import exported files, whose winners replace those of the same device and shape
    Merge {
        /// Files written by `ops tuning export`
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Print a hash of the winners; processes with the same hash give bit-identical results on one architecture
    Fingerprint,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let store = TuningStore::from_env()?;
    match args.action.unwrap_or(Action::Show) {
        Action::Show => console::print(describe(&store))?,
        Action::Fingerprint => console::print(store.fingerprint() + "\n")?,
        Action::Export { file } => {
            files::check_output(&file, [])?;
            let is_loss = store.winners().is_empty() && file.is_file();
            ensure!(!is_loss, "there are no winners to export, so {} is kept", file.display());
            store.export(&file)?;
            log::info!("{}: {} winners written", file.display(), store.winners().len());
        }
        Action::Merge { files } => {
            files::check_store(&store, files.clone())?;
            // A bad file stops the merge before anything has changed.
            files.iter().try_for_each(|file| TuningStore::pinned(file).map(drop))?;
            for file in files {
                log::info!("{}: {} winners merged", file.display(), store.merge(&file)?);
            }
        }
    }
    Ok(())
}

fn describe(store: &TuningStore) -> String {
    let winners = store.winners();
    let mut table = Table::default();
    table.text("device", winners.iter().map(|(key, _)| Some(key.device.clone())));
    table.text("kernel", winners.iter().map(|(key, _)| Some(key.kernel.clone())));
    table.figures("µs", winners.iter().map(|(_, winner)| winner.median_us));
    table.text("config", winners.iter().map(|(_, winner)| Some(winner.config.to_string())));
    table.text("shape", winners.iter().map(|(key, _)| Some(key.shape.clone())));
    let table = if winners.is_empty() { String::new() } else { format!("{table}\n") };
    format!("{table}{}\n", summary(store))
}

/// The count, the place and the fingerprint.
pub fn summary(store: &TuningStore) -> String {
    let place = store.path().map_or("memory".into(), |path| path.display().to_string());
    let pinned = if store.is_pinned() { ", pinned" } else { "" };
    format!(
        "{} winners in {place}{pinned}, fingerprint {}",
        store.winners().len(),
        store.fingerprint()
    )
}
