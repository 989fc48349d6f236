//! `ops list`: the operators and the suites.

use itertools::Itertools;
use kdsl_cases::CaseFile;

use crate::{
    command::{catalogue, console, selection, table::Table},
    harness::{Operator, Selection},
};

pub const EXAMPLES: &str = "\
Examples:
  ops list
  for op in $(ops list --names); do ops check $op; done";

#[derive(clap::Args)]
pub struct Args {
    /// Print only the operators' names, one a line
    #[arg(long)]
    names: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.names {
        return console::print(catalogue().names().map(|name| format!("{name}\n")).join(""));
    }
    let suites = catalogue()
        .suite_names()
        .filter_map(|name| Some((name, catalogue().suite(name)?)))
        .collect_vec();
    let count = |file: &CaseFile| {
        file.cases
            .iter()
            .map(|case| case.sweep.values().map(|v| v.len() as u64).product::<u64>())
            .sum()
    };
    let mut table = Table::default();
    table.text("suite", suites.iter().map(|(name, _)| Some((*name).into())));
    table.counts("cases", suites.iter().map(|(_, file)| Some(count(file))));
    table.text("holds", suites.iter().map(|(_, file)| file.description.clone()));
    console::print(format!(
        "{}\n{table}\nA default comes first after `=`. `?` marks a tensor that with=NAME adds and without=NAME drops.\n\
         `~` marks a shape that may be other than shown, as a quantised weight's is; `check --json` gives a case's own.\n",
        catalogue().operators.iter().map(|&operator| describe(operator, &suites)).join("\n")
    ))
}

fn describe(operator: &dyn Operator, suites: &[(&str, CaseFile)]) -> String {
    let signature = operator.signature();
    // An operator of the user's own may have no case until it is given a shape.
    let jobs = Selection { targets: vec![signature.name.into()], ..selection() }.jobs();
    let jobs = jobs.unwrap_or_default();
    let mark = |port| if jobs.iter().any(|job| job.problem.adjusts(port)) { "~" } else { "" };
    let ports = |sides| {
        signature
            .tensors
            .iter()
            .filter(|port| [port.is_input(), port.is_output()] == sides)
            .map(|port| format!("{port}{}", mark(port)))
            .unique()
            .join(", ")
    };
    let serves =
        |file: &CaseFile| file.cases.iter().any(|case| case.op.as_deref() == Some(signature.name));
    let lines = [
        ("onnx", signature.onnx.unwrap_or_default().to_owned()),
        ("inputs", ports([true, false])),
        ("state", ports([true, true])),
        ("outputs", ports([false, true])),
        ("parameters", signature.params.iter().join(" ")),
        ("tunables", signature.tunable_names().join(" ")),
        ("backward", signature.backward.map_or("", |named| named().signature().name).into()),
        ("rivals", operator.rivals().iter().map(|rival| rival.name()).join(" ")),
        ("suites", suites.iter().filter(|(_, file)| serves(file)).map(|(name, _)| name).join(" ")),
    ];
    let mut lines = lines
        .iter()
        .filter(|line| !line.1.is_empty())
        .map(|(label, text)| format!("  {label:<11} {text}\n"));
    format!("{}: {}\n{}", signature.name, signature.summary, lines.join(""))
}
