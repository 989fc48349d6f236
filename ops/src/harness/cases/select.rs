//! From targets, settings and filters to a list of jobs.

use std::{collections::HashSet, path::Path, sync::Arc};

use itertools::Itertools;
use kdsl_cases::{Case, CaseFile, CaseTensor, Preset};

use super::{Job, Layout, Request, Settings, settings::check_count};
use crate::harness::{Catalogue, Error, Operator, Result, Tunables, unknown};

/// Which cases to run.
#[derive(Clone, Default)]
pub struct Selection {
    /// The operators and the suites to choose from.
    pub catalogue: Catalogue,
    /// Operators, built-in suites, `all`, or paths of case files.
    pub targets: Vec<String>,
    /// Parameters and tunables, which override the cases' own.
    pub settings: Settings,
    /// Keeps the cases whose names contain this.
    pub filter: Option<String>,
    /// Keeps the cases of this preset.
    pub preset: Option<Preset>,
    /// The operator of cases that name none. Cases that name another are left out.
    pub op: Option<String>,
}

/// A target's cases.
struct Source {
    origin: String,
    file: CaseFile,
    /// The values of tunables that the file asks `tune` to try.
    space: Settings,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// An operator's default suite. For a new shape it supplies only the dimensions that are left out.
    Operator,
    Suite,
    File,
}

impl Selection {
    /// The jobs, in order. There is at least one.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        self.expand(false)
    }

    /// The same, but a sweep of an operator's tunable makes no further jobs for that operator: it
    /// is the values to try, in [`Job::space`].
    pub fn jobs_to_tune(&self) -> Result<Vec<Job>> {
        self.expand(true)
    }

    fn expand(&self, is_search: bool) -> Result<Vec<Job>> {
        let named = self.op.as_deref().map(|name| self.catalogue.operator(name)).transpose()?;
        let sources: Vec<_> = self
            .targets
            .iter()
            .map(|target| sources(&self.catalogue, target))
            .flatten_ok()
            .try_collect()?;
        let mut cases = Vec::new();
        for source in &sources {
            source.file.warnings.iter().for_each(|warning| log::warn!("{warning}"));
            for case in &source.file.cases {
                let operator = operator_of(&self.catalogue, case, named)
                    .map_err(|e| source.locate(case, e))?;
                cases.push((source, case, operator));
            }
        }
        let operators = cases.iter().map(|case| case.2).unique_by(|op| op.signature().name);
        self.settings.check_names(&operators.collect_vec())?;

        let (mut jobs, mut seen, mut points) = (Vec::new(), HashSet::new(), 0);
        for &(source, case, operator) in &cases {
            let is_other = named.is_some_and(|op| op.signature().name != operator.signature().name);
            if is_other || self.preset.is_some_and(|preset| case.preset != Some(preset)) {
                continue;
            }
            let mut user = self.settings.known_to(operator);
            let offered =
                if is_search { user.split_off_space(operator)? } else { Settings::default() };
            let space = Arc::new(offered.over(source.space.clone()));
            let expansion = Expansion::new(source, case, operator, user);
            if !seen.insert(expansion.identity()) && !matches!(source.kind, Kind::File) {
                continue;
            }
            for point in expansion.settings.points()? {
                points += 1;
                check_count(points)?;
                let job = Job { space: space.clone(), ..expansion.job(&point)? };
                let is_new = seen.insert(format!("{} {:?} {}", job.name, job.problem, job.pinned));
                let is_kept = self.filter.as_ref().is_none_or(|text| job.name.contains(text));
                if is_kept && (is_new || matches!(source.kind, Kind::File)) {
                    jobs.push(job);
                }
            }
        }
        if jobs.is_empty() {
            return Err(self.nothing_left(cases.iter().map(|case| case.1)));
        }
        let left = jobs.iter().map(|job| job.operator).unique_by(|op| op.signature().name);
        self.settings.warn_of_mixed_names(&left.collect_vec());
        Ok(jobs)
    }

    /// The operators that the targets' cases are for.
    pub fn operators(&self) -> Result<Vec<&'static dyn Operator>> {
        let jobs = Self { settings: Settings::default(), filter: None, ..self.clone() }.jobs()?;
        Ok(jobs.iter().map(|job| job.operator).unique_by(|op| op.signature().name).collect())
    }

    fn nothing_left<'a>(&self, cases: impl Iterator<Item = &'a Case>) -> Error {
        let filter = self.filter.iter().map(|text| format!("--filter {text}"));
        let preset = self.preset.iter().map(|preset| format!("--preset {preset}"));
        let op = self.op.iter().map(|op| format!("--op {op}"));
        let names = cases.take(8).map(|case| match case.preset {
            Some(preset) => format!("{} ({preset})", case.name),
            None => case.name.clone(),
        });
        Error::Invalid(format!(
            "no case is left by {}; the first cases are {}",
            filter.chain(preset).chain(op).format(" "),
            names.format(", ")
        ))
    }
}

fn sources(catalogue: &Catalogue, target: &str) -> Result<Vec<Source>> {
    let source = |file: CaseFile, kind| {
        let space = Settings(file.tunable_space.clone());
        Source { origin: target.into(), file, space, kind }
    };
    if target == "all" {
        return catalogue.names().map(|name| sources(catalogue, name)).flatten_ok().collect();
    }
    if let Ok(operator) = catalogue.operator(target) {
        let file =
            catalogue.suite(operator.signature().name).expect("every operator has a default suite");
        return Ok(vec![source(file, Kind::Operator)]);
    }
    if let Some(file) = catalogue.suite(target) {
        return Ok(vec![source(file, Kind::Suite)]);
    }
    let path = Path::new(target);
    // The commands that take a whole model deal with `serve` before they come here.
    let serve = cfg!(feature = "models").then_some("serve");
    if serve == Some(target) && !path.is_file() {
        return Err(Error::Invalid("`serve` is a target of only bench, check and tune".into()));
    }
    if serve.is_some() && is_model(path) {
        return Err(Error::Invalid(format!(
            "{target} is a model, and not a case file; bench, check and tune take one as in \
             `ops bench serve --model {target}`"
        )));
    }
    if !(path.exists() || target.ends_with(".json") || target.contains(std::path::is_separator)) {
        let names = catalogue.names().chain(catalogue.suite_names()).chain(["all"]).chain(serve);
        return Err(unknown("operator, suite or file", target, names));
    }
    let file = CaseFile::read(path).map_err(|error| Error::Invalid(error.to_string()))?;
    Ok(vec![source(file, Kind::File)])
}

fn is_model(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gguf" || extension == "safetensors")
        || path.join("config.json").is_file()
}

/// The operator that a case names, else `named`, else the only one that its inputs fit.
fn operator_of(
    catalogue: &Catalogue,
    case: &Case,
    named: Option<&'static dyn Operator>,
) -> Result<&'static dyn Operator> {
    match (&case.op, named) {
        (Some(name), _) => return catalogue.operator(name).map_err(|error| within("`op`", error)),
        (None, Some(operator)) => return Ok(operator),
        (None, None) => {}
    }
    let fits = |operator: &&&'static dyn Operator| {
        let signature = operator.signature();
        let has = |name: &String| signature.tensors.iter().any(|port| port.name == name);
        let refuses = |name: &String| signature.refuses.iter().any(|refused| refused.0 == name);
        let mut required = signature
            .tensors
            .iter()
            .filter(|p| !p.is_optional && p.is_input() && !p.is_of_formula());
        case.inputs.keys().chain(case.outputs.keys()).all(|name| has(name) || refuses(name))
            && required.all(|port| case.inputs.contains_key(port.name))
    };
    catalogue.operators.iter().filter(fits).copied().exactly_one().map_err(|fitting| {
        let fitting = fitting.map(|op| op.signature().name).join(" and ");
        Error::Invalid(format!(
            "the inputs [{}] fit {}; name the operator with \"op\" or --op",
            case.inputs.keys().format(", "),
            if fitting.is_empty() { "no operator" } else { &fitting }
        ))
    })
}

impl Source {
    /// Names the file and the case in an error.
    fn locate(&self, case: &Case, error: Error) -> Error {
        within(&format!("{}: case `{}`", self.origin, case.name), error)
    }
}

fn within(place: &str, error: Error) -> Error {
    Error::Invalid(format!("{place}: {error}"))
}

/// One case with the user's settings laid over it.
struct Expansion<'a> {
    source: &'a Source,
    case: &'a Case,
    operator: &'static dyn Operator,
    /// The case's sweeps and the user's settings.
    settings: Settings,
    /// Whether the user changed a dimension that the case fixes, so that its name no longer fits.
    is_reshaped: bool,
    /// Whether only the dimensions that the user left out come from the case, and none of its other settings.
    is_fresh: bool,
    is_swept: bool,
}

impl<'a> Expansion<'a> {
    fn new(
        source: &'a Source,
        case: &'a Case,
        operator: &'static dyn Operator,
        user: Settings,
    ) -> Self {
        let shape = Request::new(operator).missing().collect_vec();
        let is_set = |name: &str| user.0.contains_key(name);
        let is_reshaped = shape.iter().any(|&name| is_set(name) && !case.sweep.contains_key(name));
        let is_fresh = is_reshaped && matches!(source.kind, Kind::Operator);
        let mut own = Settings(case.sweep.clone());
        if is_fresh {
            own.0.extend(case.attrs.iter().map(|(name, text)| (name.clone(), vec![text.clone()])));
            own.0.retain(|name, _| shape.contains(&name.as_str()));
        }
        let is_swept = user.sweep().is_some();
        // A file's sweep of `with` stays a sweep, which `Settings::over` would not keep.
        own.0.extend(user.0);
        Self { source, case, operator, settings: own, is_reshaped, is_fresh, is_swept }
    }

    /// Equal for two cases that expand to the same jobs.
    fn identity(&self) -> String {
        let case = (!self.is_fresh).then_some(&self.case.name);
        format!("{} {case:?} {:?}", self.operator.signature().name, self.settings)
    }

    fn job(&self, point: &[(&str, &str)]) -> Result<Job> {
        let locate = |error| match self.source.kind {
            Kind::Operator if self.is_fresh => error,
            _ => self.source.locate(self.case, error),
        };
        let (mut request, mut pinned) = match self.is_fresh {
            true => (Request::new(self.operator), Tunables::new()),
            false => self.start().map_err(locate)?,
        };
        let own_pins = pinned.clone();
        let listed = match self.case.inputs.is_empty() && self.case.outputs.is_empty() {
            true => None,
            false => Some(request.resolve().map_err(locate)?),
        };
        if let Some(listed) = listed.as_ref().filter(|_| point.iter().any(|p| request.takes(p.0))) {
            request = Request::like(self.operator, listed);
        }
        for &(name, text) in point {
            Job::set(self.operator, &mut request, &mut pinned, name, text).map_err(|error| {
                let is_own = self.case.sweep.get(name) == self.settings.0.get(name);
                if is_own { locate(within("`sweep`", error)) } else { error }
            })?;
        }
        let problem = request.resolve().map_err(locate)?;
        let keeps_shapes = match listed {
            Some(listed) => listed.layouts().eq(problem.layouts()),
            None => !point.iter().any(|setting| request.takes(setting.0)),
        };
        let mut job = Job::new(self.operator, problem, pinned);
        job.own_pins = own_pins;
        job.is_swept = self.is_swept;
        if !self.is_reshaped {
            job.name = self.name(point);
            job.is_primary = self.case.primary;
        }
        if keeps_shapes && !self.case.metrics.is_empty() {
            job.metrics = self.case.metrics.iter().map(Into::into).collect();
        }
        job.listed = self.case.inputs.clone();
        Ok(job)
    }

    /// The case's own parameters, tensors and tunables.
    fn start(&self) -> Result<(Request, Tunables)> {
        let (mut request, mut pinned) = (Request::new(self.operator), Tunables::new());
        for (name, text) in &self.case.attrs {
            if request.takes(name) {
                request.set(name, text).map_err(|e| within(&format!("`attrs.{name}`"), e))?;
            } else if let Err(error) = request.set(name, text) {
                log::warn!("{}", self.source.locate(self.case, within("`attrs`", error)));
            }
        }
        for (name, text) in &self.case.tunables {
            Job::pin(self.operator, &mut pinned, name, text)
                .map_err(|error| within("`tunables`", error))?;
        }
        for (name, tensor) in &self.case.inputs {
            request.input(name, layout(tensor)).map_err(|error| within("`inputs`", error))?;
        }
        for (name, tensor) in &self.case.outputs {
            request.output(name, layout(tensor)).map_err(|error| within("`outputs`", error))?;
        }
        Ok((request, pinned))
    }

    fn states_dtype(&self) -> bool {
        !self.case.inputs.is_empty() || self.case.attrs.keys().any(|name| name.ends_with("dtype"))
    }

    /// The case's name, where it lies in each sweep, and any dtype that overrides the case's own.
    fn name(&self, point: &[(&str, &str)]) -> String {
        let varies =
            |name: &str| self.case.sweep.contains_key(name) || self.settings.0[name].len() > 1;
        let swept = point
            .iter()
            .filter(|(name, _)| varies(name) || (name.ends_with("dtype") && self.states_dtype()));
        let swept = swept.map(|(name, text)| format!("{name}={text}")).join(",");
        [&self.case.name, &swept].into_iter().filter(|part| !part.is_empty()).join("/")
    }
}

fn layout(tensor: &CaseTensor) -> Layout {
    Layout { dtype: tensor.dtype, shape: tensor.shape.clone() }
}
