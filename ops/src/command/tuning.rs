//! `ops tuning`: the stored winners, and moving them between machines.

use std::path::PathBuf;

use anyhow::ensure;
use itertools::Itertools;
use kdsl_runtime::TuningStore;

use crate::command::{console, files, table::Table};

pub const EXAMPLES: &str = "\
Examples:
  ops tuning export h100.json                     on the machine that tuned
  ops tuning merge h100.json                      on another
  KDSL_TUNING=h100.json ops tuning fingerprint    the same on every rank that uses this file

A stored or merged winner is used only on a device of the same name, and for cpu with the same
--threads. The winners of a file that KDSL_TUNING pins are used on any device of their architecture.";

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
    #[command(visible_alias = "import")]
    Merge {
        /// Files written by `ops tuning export`
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Print a hash of the winners; processes of one architecture with the same hash give bit-identical
    /// results, if they pin the file or their devices have the same name and threads
    Fingerprint,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let store = TuningStore::from_env()?;
    match args.action.unwrap_or(Action::Show) {
        Action::Show => console::print(describe(&store))?,
        Action::Fingerprint => console::print(store.fingerprint() + "\n")?,
        Action::Export { file } => {
            files::check_output(&file, [])?;
            if store.winners().is_empty() {
                let none = format!("there are no winners to export in {}", place(&store));
                ensure!(!file.is_file(), "{none}, so {} is kept", file.display());
                log::warn!("{none}");
            }
            store.export(&file)?;
            log::info!("{}: {} winners written", file.display(), store.winners().len());
        }
        Action::Merge { files } => {
            ensure!(!store.is_pinned(), "KDSL_TUNING pins a tuning file; unset it to merge");
            files::check_store(&store, files.clone())?;
            // A bad file stops the merge before anything has changed.
            let contents: Vec<_> = files.iter().map(TuningStore::pinned).try_collect()?;
            for (file, content) in files.iter().zip(&contents) {
                let count = store.merge(file)?;
                log::info!("{}: {count} winners merged{}", file.display(), by_device(content));
            }
        }
    }
    Ok(())
}

/// A further line for each device, with the number of its winners.
fn by_device(store: &TuningStore) -> String {
    let devices = store.winners().into_iter().map(|(key, _)| key.device).dedup_with_count();
    devices.map(|(count, device)| format!("\n  {count} for `{device}`")).join("")
}

fn place(store: &TuningStore) -> String {
    store.path().map_or("memory".into(), |path| path.display().to_string())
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
    let place = place(store);
    let pinned = if store.is_pinned() { ", pinned" } else { "" };
    format!(
        "{} winners in {place}{pinned}, fingerprint {}",
        store.winners().len(),
        store.fingerprint()
    )
}
