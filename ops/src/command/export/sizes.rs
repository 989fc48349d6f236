//! The sizes that an export serves. A size is *open* if it has no upper end, as in `rows=1..`.

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Args, launcher::Parameters};
use crate::{
    command::options::is_setting,
    harness::{Job, Operator, Value, unknown},
};

/// What a size with no upper end is planned for, unless `--typical` says.
const TYPICAL: usize = 64;

/// The name and the least value of a word such as `rows=1..`.
fn open_size(word: &str) -> Option<(&str, usize)> {
    let (name, range) = word.split_once('=').filter(|_| is_setting(word))?;
    Some((name, range.trim().strip_suffix("..")?.parse().ok()?))
}

impl Args {
    /// The cases to plan, the cases to check, and the launcher's size and scalar arguments.
    pub(super) fn cases(&self) -> anyhow::Result<(Vec<Job>, Vec<Job>, Parameters)> {
        let open: IndexMap<_, _> =
            self.cases.words.iter().filter_map(|word| open_size(word)).collect();
        let mut typical = IndexMap::new();
        for word in &self.typical {
            let given = word
                .split_once('=')
                .filter(|given| open.contains_key(given.0) && !given.1.contains([',', '.']));
            typical.extend([given.with_context(|| {
                format!("--typical {word} should give one value to a size such as rows=1..")
            })?]);
        }
        let jobs_with = |values: &dyn Fn(&str, usize) -> String| {
            let close = |word: &String| {
                open_size(word)
                    .map_or(word.clone(), |(name, least)| format!("{name}={}", values(name, least)))
            };
            let mut cases = self.cases.clone();
            cases.words = cases.words.iter().map(close).collect();
            cases.jobs()
        };
        let jobs = jobs_with(&|name, least| {
            typical.get(name).map_or(least.max(TYPICAL).to_string(), |&text| text.into())
        })?;
        // The least size, an odd one and an aligned one reach every kernel except those for 64-bit offsets.
        let samples = |_: &str, least: usize| {
            [least, least.max(37) | 1, least.max(48).next_multiple_of(16)].iter().join(",")
        };
        let checks = if open.is_empty() { jobs.clone() } else { jobs_with(&samples)? };
        let parameters = parameters(&jobs, &open, &self.scalars)?;
        Ok((jobs, checks, parameters))
    }
}

/// The sizes in which the cases differ or that are `open`, and the scalars that are arguments.
fn parameters(
    jobs: &[Job],
    open: &IndexMap<&str, usize>,
    asked: &[String],
) -> anyhow::Result<Parameters> {
    let names = jobs.iter().map(|job| job.operator.signature().name);
    ensure!(names.dedup().count() == 1, "export one operator at a time");
    let tensors = jobs.iter().map(|job| job.problem.layouts().map(|l| l.0).collect_vec());
    ensure!(tensors.dedup().count() == 1, "these cases differ in their optional tensors");
    let (signature, mut parameters) = (jobs[0].operator.signature(), Parameters::default());
    let scalars =
        || signature.params.iter().filter(|param| param.is_scalar()).map(|param| param.name());
    if let Some(name) = asked.iter().find(|name| !scalars().contains(&&***name)) {
        bail!(unknown("scalar", name, scalars()));
    }
    check_open(jobs[0].operator, open.keys().copied())?;
    for param in &signature.params {
        let name = param.name();
        let differs = !jobs.iter().map(|job| job.problem.params[name]).all_equal();
        if param.is_scalar() && (param.is_dynamic() || asked.iter().any(|asked| asked == name)) {
            parameters.scalars.push(name);
        } else if differs || open.contains_key(name) {
            ensure!(
                matches!(jobs[0].problem.params[name], Value::Size(_)),
                "these cases differ in `{name}`; an export varies only in sizes, so give it one value"
            );
            parameters.sizes.insert(name, open.get(name).copied());
        }
    }
    Ok(parameters)
}

/// Refuses an open size that the operator is specialised for.
pub fn check_open<'a>(
    operator: &dyn Operator,
    mut sizes: impl Iterator<Item = &'a str>,
) -> anyhow::Result<()> {
    let signature = operator.signature();
    match sizes.find(|name| {
        !signature.param(name).is_some_and(|param| param.is_dynamic() && !param.is_scalar())
    }) {
        Some(name) => bail!(
            "{} is planned for its `{name}`, so give that an upper end, as in {name}=1..32",
            signature.name
        ),
        None => Ok(()),
    }
}
