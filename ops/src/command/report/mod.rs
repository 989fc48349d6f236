//! `ops report`: tables, comparisons and pages from saved results.

mod baseline;
mod chart;
mod html;
mod ladder;
mod serve;
mod tables;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use anyhow::ensure;
use itertools::Itertools;
use kdsl_runtime::support;

pub use self::{
    html::page,
    tables::{caveats, text},
};
use crate::command::{
    console, files,
    results::{Document, Record, Status, is_floor},
};

pub const EXAMPLES: &str = "\
Examples:
  ops report new.json --baseline old.json
  ops report kdsl.json onnxruntime.json --html report.html";

#[derive(clap::Args)]
pub struct Args {
    /// Files saved from `--json`, or written by the scripts in peers/
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// An earlier run; exit 1 if kdsl is now slower beyond the noise, or no longer passes
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Also write the results as one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<bool> {
    if let Some(page) = &args.html {
        files::check_output(page, args.files.iter().chain(&args.baseline).cloned())?;
    }
    let saved: Vec<_> = args.files.iter().map(|path| Document::read(path)).try_collect()?;
    let baseline = args.baseline.as_deref().map(Document::read).transpose()?;
    let changes = baseline.iter().cartesian_product(&saved);
    let changes = changes.flat_map(|(then, now)| baseline::changes(then, now)).collect_vec();
    if let Some(path) = &args.baseline {
        ensure!(
            !changes.is_empty(),
            "{} has no case in common with this run on this kind of device",
            path.display()
        );
    }
    let regressions = changes.iter().filter(|change| change.is_regression()).count();
    let comparison = baseline.as_ref().map(|_| baseline::table(&changes));

    let mut documents = Vec::new();
    for (path, document) in args.files.iter().zip(&saved) {
        merge(&mut documents, document.clone(), path);
    }
    documents.iter_mut().flat_map(|document| &mut document.results).for_each(Record::summarise);
    if documents.len() < saved.len() {
        log::info!("note: times from different files come from different runs");
    }
    console::print(documents.iter().map(text).join("\n"))?;
    if let Some(table) = &comparison {
        console::print(format!(
            "\n{table}\nRegressions: {regressions} of {} cases.\n",
            changes.len()
        ))?;
    }
    if let Some(path) = &args.html {
        support::save(path, page(&documents, comparison.as_ref()).as_bytes())?;
    }
    Ok(regressions == 0)
}

/// Puts a file's timings beside those of the same cases on the same kind of device. A contender
/// whose name is taken gets the file's name added to its own.
fn merge(documents: &mut Vec<Document>, new: Document, path: &Path) {
    let Some(document) = documents.iter_mut().find(|d| d.device.kind == new.device.kind) else {
        return documents.push(new);
    };
    if document.device.threads != new.device.threads {
        log::warn!(
            "{} ran on {}, and an earlier file on {}",
            path.display(),
            new.device,
            document.device
        );
    }
    let rows: HashMap<_, _> = document.results.iter().map(|r| r.case.clone()).zip(0..).collect();
    for record in new.results {
        let row = rows.get(&record.case).map(|&row: &usize| &mut document.results[row]);
        match row
            .filter(|row| row.is_like(&record) && [row.status, record.status] == [Status::Ok; 2])
        {
            None => document.results.push(record),
            Some(row) => {
                for (name, timing) in record.timings {
                    if !row.timings.contains_key(&name) {
                        row.timings.insert(name, timing);
                    } else if !is_floor(&name) {
                        row.timings.insert(format!("{name} ({})", path.display()), timing);
                    }
                }
            }
        }
    }
}
