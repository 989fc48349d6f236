//! The table of a document's results, and the notes below it.

use std::fmt::Write;

use itertools::Itertools;
use serde_json::Value;

use super::{ladder, serve};
use crate::command::{
    results::{
        ARITHMETIC, COPY, Document, EMPTY, KDSL, NOISY, Ratio, Record, SpeedUp, Status,
        USER_KERNEL, is_floor, is_handwritten,
    },
    table::{Table, figure, printable, printable_lines},
};

/// Each type of metric, with its unit and the amount in one.
const RATES: [(&str, &str, f64); 3] =
    [("bandwidth", "GB/s", 1e9), ("gflops", "GFLOP/s", 1e9), ("tokens", "tokens/s", 1.0)];

const COUNTERS: [(&str, &str); 7] = [
    ("launches", "launches"),
    ("global_load_bytes", "bytes loaded"),
    ("global_load_sectors", "sectors"),
    ("global_store_bytes", "bytes stored"),
    ("shared_bank_conflicts", "bank conflicts"),
    ("warp_instructions", "warp instructions"),
    ("longest_warp_instructions", "longest warp"),
];

/// A document as a terminal shows it.
pub fn text(document: &Document) -> String {
    let mut text = format!("{}\n", printable(&document.device.to_string()));
    for table in tables(&document.results) {
        let _ = write!(text, "\n{table}");
    }
    let _ = writeln!(text, "\n{}", notes(&document.results).join("\n"));
    text
}

/// The results' tables. A timed ladder has its own, as has a model.
pub fn tables(records: &[Record]) -> Vec<Table> {
    let (rungs, rest): (Vec<_>, Vec<_>) = records.iter().partition(|r| ladder::is_rung(r));
    let (models, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|r| serve::is_timed(r));
    let tables = [
        table(&rest),
        ladder::table(&rungs),
        ladder::launches(&rungs),
        serve::table(&models),
        serve::operators(&models),
    ];
    tables.into_iter().filter(|table| !table.columns.is_empty()).collect()
}

/// Every contender that has a timing, kdsl first and the floors last.
pub fn contenders<'a>(records: &[&'a Record]) -> Vec<&'a str> {
    let names = records.iter().flat_map(|record| record.timings.keys()).map(String::as_str);
    names.unique().sorted_by_key(|&name| (is_floor(name), name != KDSL)).collect()
}

fn table(records: &[&Record]) -> Table {
    if records.iter().all(|record| record.timings.is_empty()) {
        return untimed_table(records);
    }
    let (each, mut table) = (|| records.iter(), Table::default());
    table.text("case", each().map(|record| Some(case(record))));
    if each().any(|record| record.status != Status::Ok) {
        table.text("status", each().map(|record| Some(record.status.name().into())));
    }
    add_timings(&mut table, records);
    table.text("config", each().map(|record| Some(config(record))));
    table
}

fn case(record: &Record) -> String {
    format!("{}{}", record.case, if record.primary { " *" } else { "" })
}

fn config(record: &Record) -> String {
    record.config() + if record.tuned { " (tuned)" } else { "" }
}

/// One kernel's check of one case.
struct Checked<'a> {
    case: Option<String>,
    /// Named only where a case has rivals.
    kernel: Option<&'a str>,
    status: Status,
    error_over_bound: Option<f64>,
    counters: Option<&'a Value>,
    config: String,
}

/// The row of kdsl, and on the simulator one for each rival.
fn checked(record: &Record) -> Vec<Checked<'_>> {
    let rivals = record.rivals.iter().filter(|_| record.counters.is_some());
    let rivals = rivals.map(|(name, rival)| Checked {
        case: None,
        kernel: Some(name.as_str()),
        status: rival.status,
        error_over_bound: rival.error_over_bound,
        counters: rival.counters.as_ref(),
        config: rival.config(),
    });
    let rivals = rivals.collect_vec();
    let ours = Checked {
        case: Some(case(record)),
        kernel: (!rivals.is_empty()).then_some(KDSL),
        // Rivals run only once kdsl has passed, though a wrong one then fails the case.
        status: if rivals.is_empty() { record.status } else { Status::Ok },
        error_over_bound: record.error_over_bound,
        counters: record.counters.as_ref(),
        config: config(record),
    };
    std::iter::once(ours).chain(rivals).collect()
}

fn untimed_table(records: &[&Record]) -> Table {
    let rows = records.iter().flat_map(|record| checked(record)).collect_vec();
    let (each, mut table) = (|| rows.iter(), Table::default());
    table.text("case", each().map(|row| row.case.clone()));
    table.text("kernel", each().map(|row| row.kernel.map(String::from)));
    table.text("status", each().map(|row| Some(row.status.name().into())));
    table.figures("error/bound", each().map(|row| row.error_over_bound));
    for (key, heading) in COUNTERS {
        table.counts(heading, each().map(|row| row.counters?.get(key)?.as_u64()));
    }
    table.text("config", each().map(|row| Some(row.config.clone())));
    table
}

fn add_timings(table: &mut Table, records: &[&Record]) {
    let each = || records.iter();
    table.figures("kdsl µs", each().map(|record| record.median(KDSL)));
    for (kind, unit, amount) in RATES {
        table.figures(unit, each().map(|record| Some(rate(record, kind)? / amount)));
    }
    table.figures("prepare µs", each().map(|record| record.timings.get(KDSL)?.prepare_us));
    let tuning = || each().map(|record| record.extra.get("tuning"));
    table.counts("candidates", tuning().map(|t| Some(t?["candidates"].as_array()?.len() as u64)));
    table.ratios("over untuned", tuning().map(|tuning| tuning?["gain"].as_f64().map(Ratio::from)));
    add_rivals(table, records);
    let verdict =
        |record: &Record| Some(record.rivals.get(USER_KERNEL)?.verdict?.words().to_owned());
    table.text("kdsl against yours", each().map(|record| verdict(record)));
    for (floor, heading) in [(COPY, "of copy"), (ARITHMETIC, "of peak")] {
        table.figures(&format!("{floor} µs"), each().map(|record| record.median(floor)));
        let binding = each().map(|record| record.limit.as_ref().filter(|l| l.floor == floor));
        table.ratios(heading, binding.map(|limit| Some(limit?.share)));
    }
}

/// Each rival's time, and kdsl's speed as a multiple of that rival's. Where several are
/// handwritten, the speed-up over each case's best comes first.
pub(super) fn add_rivals(table: &mut Table, records: &[&Record]) {
    let rivals = contenders(records).into_iter().filter(|&name| name != KDSL && !is_floor(name));
    if rivals.clone().filter(|name| is_handwritten(name)).count() > 1 {
        let best = || records.iter().map(|record| record.speed_up.as_ref());
        table.text("best handwritten", best().map(|best| Some(best?.over.clone())));
        table.ratios("speed-up", best().map(|best| Some(best?.by)));
    }
    for name in rivals {
        table.figures(&format!("{name} µs"), records.iter().map(|record| record.median(name)));
        table.ratios("speed-up", records.iter().map(|record| record.ratio(name)));
    }
}

/// The rate of the first metric of this type.
pub(super) fn rate(record: &Record, kind: &str) -> Option<f64> {
    let mut metrics = record.metrics.iter();
    metrics.find(|(name, metric)| metric.r#type.as_ref().unwrap_or(name) == kind)?.1.per_second
}

/// Warnings about the figures: rivals that didn't run, and noise.
pub fn caveats(records: &[Record]) -> Vec<String> {
    let rivals = records.iter().flat_map(|record| &record.rivals);
    let absent =
        rivals.filter(|(_, rival)| matches!(rival.status, Status::Skipped | Status::Error));
    let absent = absent.filter_map(|(name, rival)| {
        Some(format!(
            "`{}` was not raced: {}",
            printable(name),
            printable_lines(rival.error.as_ref()?)
        ))
    });
    let noisy = records.iter().filter(|record| record.noisy).count();
    let noise = (noisy > 0).then(|| {
        format!(
            "In {noisy} of {} cases the times vary so much that a ratio, marked ~, is uncertain by \
             over {:.0}%. Try an idle machine, or more --time.",
            records.len(),
            100.0 * NOISY
        )
    });
    absent.unique().chain(noise).collect()
}

/// One line for each error. Neighbours with the very same one share their line.
fn errors(records: &[Record]) -> Vec<String> {
    let failed = records.iter().filter_map(|record| Some((record, record.error.as_ref()?)));
    let runs = failed.dedup_by_with_count(|a, b| (a.0.status, a.1) == (b.0.status, b.1));
    let lines = runs.map(|(count, (first, error))| {
        let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        let (case, status) = (printable(&first.case), first.status.name());
        format!("{case}{others}: {status}: {}", printable_lines(error))
    });
    lines.collect()
}

/// What went wrong, how the times were taken, and how many cases passed.
pub fn notes(records: &[Record]) -> Vec<String> {
    let mut notes = [errors(records), caveats(records)].concat();
    notes.extend(SpeedUp::mean(records).map(|mean| {
        format!("Over each case's best handwritten kernel, by geometric mean: {mean}.")
    }));
    let modes = records.iter().filter_map(|record| {
        let launches = if record.dependent == Some(true) { "dependent" } else { "plain" };
        Some(format!("{} cache and {launches} launches", printable(record.cache.as_ref()?)))
    });
    notes.extend(modes.unique().map(|mode| format!("Medians, with a {mode}.")));
    let empty =
        records.iter().filter_map(|r| r.median(EMPTY)).sorted_by(f64::total_cmp).collect_vec();
    if let Some(&median) = empty.get(empty.len() / 2) {
        notes.push(format!(
            "An empty launch takes {} µs. The copy moves as many bytes as the case.",
            figure(median)
        ));
    }
    if records.iter().any(|record| record.timings.contains_key(ARITHMETIC)) {
        notes.push(
            "The arithmetic floor touches no memory. \
             `of copy` and `of peak` compare kdsl with the slower floor."
                .into(),
        );
    }
    if let Some(most) = records.iter().filter_map(|record| record.allocations).max() {
        notes.push(format!("Heap allocations in a call of kdsl: at most {most}."));
    }
    if records.iter().any(|record| record.primary) {
        notes.push("* marks a headline case.".into());
    }
    notes.extend(ladder::diagnosis(records));
    let counts = records.iter().counts_by(|record| record.status);
    let statuses = [Status::Ok, Status::Failed, Status::Error, Status::Skipped];
    let counts = statuses.iter().filter_map(|s| Some(format!("{} {}", counts.get(s)?, s.name())));
    let plural = if records.len() == 1 { "" } else { "s" };
    notes.push(match records.len() {
        0 => "No case ran.".into(),
        count => format!("{count} case{plural}: {}.", counts.format(", ")),
    });
    notes
}
