//! The ladder's own tables, and which rung and kernel cost the most.

use itertools::Itertools;

use super::tables::{add_rivals, rate};
use crate::command::{
    results::{ARITHMETIC, KDSL, LaunchTime, Record, Status},
    table::{Table, figure, printable},
};

/// The most launches of a rung that are listed one by one.
const MOST_LISTED: usize = 20;
/// How many kernels are shown for a rung with more.
const MOST_KERNELS: usize = 6;

/// Rungs that differ in one thing, and what to call each.
const COMPARISONS: [[&str; 4]; 7] = [
    ["The GR-KAN MLP", "grkan-mlp", "gelu-mlp", "the GELU MLP"],
    ["Self-attention", "self-attention", "gelu-mlp", "the GELU MLP"],
    ["The model with GR-KAN", "kan-plain", "gpt2", "GPT-2"],
    ["With hyper-connections it", "kan", "kan-plain", "with residual adds"],
    ["With checkpoints it", "kan-checkpoint", "kan", "without"],
    ["With constrained hyper-connections it", "kan-mhc", "kan", "with plain ones"],
    ["For each token a whole step", "kan-step", "kan-checkpoint", "the two passes alone"],
];

/// Whether this is a timed rung, or one that should have been.
pub fn is_rung(record: &Record) -> bool {
    ["ladder", "model-ladder"].contains(&&*record.op)
        && (!record.timings.is_empty() || record.cache.is_some())
}

pub fn table(rungs: &[&Record]) -> Table {
    let each = || rungs.iter();
    let mut table = Table::default();
    table.text("rung", each().map(|rung| Some(rung.case.clone())));
    table.text("status", each().map(|r| (r.status != Status::Ok).then(|| r.status.name().into())));
    table.figures("kdsl ms", each().map(|rung| Some(rung.median(KDSL)? / 1e3)));
    table.figures("tokens/s", each().map(|rung| rate(rung, "tokens")));
    let steps = each().tuple_windows().map(|(a, b)| slowdown(b, a));
    table.figures("× the rung before", std::iter::once(None).chain(steps));
    table
        .figures("peak MiB", each().map(|rung| Some(rung.peak_bytes? as f64 / f64::from(1 << 20))));
    let binding = each().map(|rung| rung.limit.as_ref().filter(|limit| limit.floor == ARITHMETIC));
    table.ratios("of the arithmetic peak", binding.map(|limit| Some(limit?.share)));
    table.text(
        "costliest kernel",
        each().map(|rung| {
            costliest(rung).map(|(kernel, percent)| format!("{kernel} ({percent:.0}%)"))
        }),
    );
    add_rivals(&mut table, rungs);
    table
}

/// A rung's time for a token, over another's.
fn slowdown(rung: &Record, other: &Record) -> Option<f64> {
    let per_token = |of: &Record| {
        Some(
            of.median(KDSL)?
                / of.metrics.get("tokens").and_then(|tokens| tokens.amount).unwrap_or(1.0),
        )
    };
    Some(per_token(rung)? / per_token(other)?)
}

/// Each rung's launches in order, with their shares of its time. A whole model has only its costliest kernels.
pub fn launches(rungs: &[&Record]) -> Table {
    let shown = |rung: &Record| match rung.launches.len() {
        ..=MOST_LISTED => rung.launches.clone(),
        _ => by_kernel(rung).into_iter().take(MOST_KERNELS).collect(),
    };
    let rows = rungs.iter().flat_map(|&rung| {
        shown(rung).into_iter().enumerate().map(move |(at, share)| (rung, at, share))
    });
    let (rows, mut table) = (rows.collect_vec(), Table::default());
    let each = || rows.iter();
    table.text("rung", each().map(|(rung, at, _)| (*at == 0).then(|| rung.case.clone())));
    table.text("launch", each().map(|(.., launch)| Some(launch.kernel.clone())));
    table.text("writes", each().map(|(.., launch)| Some(launch.writes.clone())));
    table.counts("times", each().map(|(.., launch)| Some(launch.count? as u64)));
    table.figures("ms alone", each().map(|(.., launch)| Some(launch.median_us / 1e3)));
    table.figures("% of the rung", each().map(|(rung, _, launch)| Some(percent(rung, launch))));
    table
}

fn percent(rung: &Record, share: &LaunchTime) -> f64 {
    100.0 * share.median_us / rung.launches.iter().map(|launch| launch.median_us).sum::<f64>()
}

/// A rung's launches by kernel, costliest first.
fn by_kernel(rung: &Record) -> Vec<LaunchTime> {
    let groups = rung.launches.iter().into_group_map_by(|launch| &launch.kernel).into_iter();
    let totals = groups.map(|(kernel, own)| LaunchTime {
        kernel: kernel.clone(),
        writes: String::new(),
        count: Some(
            own.iter().map(|launch| launch.count.unwrap_or(1)).fold(0, usize::saturating_add),
        ),
        median_us: own.iter().map(|launch| launch.median_us).sum(),
    });
    totals
        .sorted_by(|a, b| b.median_us.total_cmp(&a.median_us).then(a.kernel.cmp(&b.kernel)))
        .collect()
}

fn costliest(rung: &Record) -> Option<(String, f64)> {
    by_kernel(rung).first().map(|share| (share.kernel.clone(), percent(rung, share)))
}

/// The costliest rung and kernel, and how the training rungs compare.
pub fn diagnosis(records: &[Record]) -> Vec<String> {
    let timed = || records.iter().filter(|r| is_rung(r)).filter_map(|r| Some((r, r.median(KDSL)?)));
    let Some((worst, time)) = timed().max_by(|a, b| a.1.total_cmp(&b.1)) else { return Vec::new() };
    let kernel = costliest(worst).map(|(kernel, percent)| {
        format!(", and its costliest kernel is {kernel} ({percent:.0}% of the time)")
    });
    let (rung, ms, kernel) = (&worst.case, figure(time / 1e3), kernel.unwrap_or_default());
    let mut lines = vec![printable(&format!("The costliest rung is {rung} at {ms} ms{kernel}."))];
    let named = |name: &str| {
        timed()
            .map(|timed| timed.0)
            .find(|rung| rung.params.get("rung").is_some_and(|own| own == name))
    };
    for [subject, name, other, object] in COMPARISONS {
        if let Some(ratio) =
            named(name).zip(named(other)).and_then(|(rung, other)| slowdown(rung, other))
        {
            lines.push(format!("{subject} takes {ratio:.2} times as long as {object}."));
        }
    }
    lines
}
