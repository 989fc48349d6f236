//! From JSON to a [`CaseFile`].

use std::path::Path;

use heck::ToSnakeCase;
use indexmap::IndexMap;
use kdsl::DType;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::{
    Case, CaseFile, CaseTensor, Distribution, Error, MAX_CASES, Metric, MetricKind, Preset,
    expression::{self, Value},
    json::{self, MAX_VALUES},
    read_text,
    sweep::too_many_cases,
    sweep_values,
};

/// The version of the format that this crate reads.
const FORMAT: u64 = 1;

/// The longest name or value. They are copied for each case, so their length multiplies.
const MAX_WORD: usize = 200;

/// The most parameters or tunables that a case or a file may set.
const MAX_SETTINGS: usize = 64;

const MAX_DIMENSIONS: usize = 32;

type Object = IndexMap<String, Json>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with `cases`")]
struct RawFile {
    description: Option<String>,
    op: Option<String>,
    #[serde(default)]
    attrs: Object,
    #[serde(default)]
    tunable_space: Object,
    cases: Vec<Json>,
    format: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct RawCase {
    name: Option<String>,
    op: Option<String>,
    preset: Option<Preset>,
    provenance: Provenance,
    vars: Object,
    attrs: Object,
    sweep: Object,
    tunables: Object,
    inputs: IndexMap<String, RawTensor>,
    outputs: IndexMap<String, RawTensor>,
    bench: Bench,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object with `notes`")]
struct Provenance {
    notes: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with `primary` or `metrics`")]
struct Bench {
    primary: bool,
    metrics: Vec<RawMetric>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `type` and `value`")]
struct RawMetric {
    r#type: MetricKind,
    name: Option<String>,
    value: Json,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `shape` and `dtype`")]
struct RawTensor {
    shape: Vec<usize>,
    dtype: DType,
    dist: Option<Dist>,
    seed: Option<u64>,
    scale: Option<f64>,
    offset: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Dist {
    Normal,
    Uniform,
    Empty,
}

impl CaseFile {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&path.display().to_string(), &read_text(path)?)
    }

    /// Reads a file's text. Errors and warnings begin with `origin`.
    pub fn parse(origin: &str, text: &str) -> Result<Self, Error> {
        parse_file(origin, text).map_err(|error| error.within(origin))
    }
}

fn parse_file(origin: &str, text: &str) -> Result<CaseFile, Error> {
    let mut warnings = Vec::new();
    let raw: RawFile = json::decode(json::parse(text)?, origin, &mut warnings)?;
    if let Some(format) = raw.format.filter(|&format| format != FORMAT) {
        return Err(Error::new(format!("`format` is {format}, and this version reads {FORMAT}")));
    }
    if raw.cases.is_empty() {
        return Err(Error::new("`cases` is empty"));
    }
    let op = op_name(raw.op)?;
    let shared = settings("attrs", &raw.attrs, str::to_owned, word)?;
    if shared.len() * raw.cases.len() > MAX_VALUES {
        let message = format!("copied to each case, it is past the limit of {MAX_VALUES} values");
        return Err(Error::new(message).within("`attrs`"));
    }
    let (mut cases, mut points) = (Vec::new(), 0usize);
    for (index, json) in raw.cases.into_iter().enumerate() {
        let fallback = format!("case-{}", index + 1);
        let place = format!("case `{:.MAX_WORD$}`", json["name"].as_str().unwrap_or(&fallback));
        let case = json::decode(json, format_args!("{origin}: {place}"), &mut warnings)
            .and_then(|case: RawCase| case.finish(fallback, op.as_deref(), &shared))
            .map_err(|error| error.within(&place))?;
        let count = case.sweep.values().map(Vec::len).fold(1, usize::saturating_mul);
        points = points.saturating_add(count);
        if points > MAX_CASES {
            return Err(too_many_cases().within(place));
        }
        cases.push(case);
    }
    let tunable_space = settings("tunableSpace", &raw.tunable_space, tunable_name, words)?;
    Ok(CaseFile { description: raw.description, tunable_space, cases, warnings })
}

impl RawCase {
    fn finish(
        self,
        fallback_name: String,
        op: Option<&str>,
        shared: &IndexMap<String, String>,
    ) -> Result<Case, Error> {
        let name = self.name.filter(|name| !name.is_empty()).unwrap_or(fallback_name);
        let mut attrs = shared.clone();
        attrs.extend(settings("attrs", &self.attrs, str::to_owned, word)?);
        if let Some((key, _)) = self.inputs.iter().find(|(_, t)| t.dist == Some(Dist::Empty)) {
            return Err(Error::new(format!("`inputs.{key}.dist`: only an output can be `empty`")));
        }
        let mut case = Case {
            name: word(&name.into()).map_err(|error| error.within("`name`"))?,
            attrs,
            sweep: settings("sweep", &self.sweep, str::to_owned, words)?,
            tunables: settings("tunables", &self.tunables, tunable_name, word)?,
            inputs: settings("inputs", &self.inputs, tensor_name, RawTensor::finish)?,
            outputs: settings("outputs", &self.outputs, tensor_name, RawTensor::finish)?,
            metrics: Vec::new(),
            op: op_name(self.op)?.or(op.map(str::to_owned)),
            preset: self.preset,
            notes: self.provenance.notes,
            primary: self.bench.primary,
        };
        case.metrics = metrics(self.bench.metrics, &case, &self.vars)?;
        Ok(case)
    }
}

fn op_name(op: Option<String>) -> Result<Option<String>, Error> {
    op.map(|op| word(&op.into()).map_err(|error| error.within("`op`"))).transpose()
}

fn metrics(written: Vec<RawMetric>, case: &Case, vars: &Object) -> Result<Vec<Metric>, Error> {
    let mut metrics = IndexMap::new();
    for (index, raw) in written.into_iter().enumerate() {
        let place = format!("`bench.metrics[{index}]");
        let text = raw.value.as_str().map_or_else(|| raw.value.to_string(), str::to_owned);
        let amount = expression::evaluate(&text, &|group, name| look_up(case, vars, group, name))
            .map_err(|error| error.within(format_args!("{place}.value`")))?;
        let name = raw.name.unwrap_or_else(|| raw.r#type.name().into());
        let name =
            word(&name.into()).map_err(|error| error.within(format_args!("{place}.name`")))?;
        let metric = Metric { name: name.clone(), kind: raw.r#type, amount };
        if let Some(Metric { name, .. }) = metrics.insert(name, metric) {
            return Err(Error::new(format!("{place}.name`: two metrics are called `{name}`")));
        }
    }
    Ok(metrics.into_values().collect())
}

/// What `group.name` stands for in an expression.
fn look_up<'a>(
    case: &'a Case,
    vars: &'a Object,
    group: &str,
    name: &str,
) -> Result<Value<'a>, Error> {
    let unknown = |known: Vec<&String>| {
        Error::new(format!("there is no {group}.{name}; the {group} are {known:?}"))
    };
    match group {
        "args" => match (vars.get(name), case.attrs.get(name)) {
            (Some(Json::String(text)), _) => Ok(Value::Text(text)),
            (Some(json), _) => json
                .as_f64()
                .map(Value::Number)
                .ok_or_else(|| Error::new(format!("args.{name} is neither a number nor a text"))),
            (None, Some(text)) => Ok(text.parse().map_or(Value::Text(text), Value::Number)),
            (None, None) => Err(unknown(vars.keys().chain(case.attrs.keys()).collect())),
        },
        "shapes" => {
            let name = tensor_name(name);
            let found = case.inputs.get(&name).or(case.outputs.get(&name));
            found
                .map(|tensor| Value::Shape(&tensor.shape))
                .ok_or_else(|| unknown(case.inputs.keys().chain(case.outputs.keys()).collect()))
        }
        _ => Err(Error::new(format!("`{group}` should be `args` or `shapes`"))),
    }
}

impl RawTensor {
    fn finish(&self) -> Result<CaseTensor, Error> {
        if self.shape.len() > MAX_DIMENSIONS {
            return Err(Error::new(format!("it is past the limit of {MAX_DIMENSIONS} dimensions")));
        }
        let (scale, offset) = (self.scale.unwrap_or(1.0), self.offset.unwrap_or(0.0));
        let distribution = match self.dist {
            Some(Dist::Uniform) => Some(Distribution::Uniform { scale, offset }),
            Some(Dist::Empty) => None,
            None if self.scale.or(self.offset).is_none() => None,
            Some(Dist::Normal) | None => Some(Distribution::Normal { scale, offset }),
        };
        let shape = self.shape.clone();
        Ok(CaseTensor { shape, dtype: self.dtype, distribution, seed: self.seed })
    }
}

/// Converts the keys and values of the object at `key`.
fn settings<R, T>(
    key: &str,
    object: &IndexMap<String, R>,
    rename: fn(&str) -> String,
    convert: fn(&R) -> Result<T, Error>,
) -> Result<IndexMap<String, T>, Error> {
    if object.len() > MAX_SETTINGS {
        return Err(Error::new(format!("`{key}` is past the limit of {MAX_SETTINGS} keys")));
    }
    let mut converted = IndexMap::new();
    for (name, raw) in object {
        let within = |error: Error| error.within(format_args!("`{key}.{name:.MAX_WORD$}`"));
        let name = rename(&word(&name.as_str().into()).map_err(within)?);
        if converted.insert(name.clone(), convert(raw).map_err(within)?).is_some() {
            return Err(within(Error::new(format!("`{name}` is given twice"))));
        }
    }
    Ok(converted)
}

/// A single value, as it would be typed after `NAME=`.
fn word(json: &Json) -> Result<String, Error> {
    match json {
        Json::String(text) if text.len() > MAX_WORD => {
            Err(Error::new(format!("it is past the limit of {MAX_WORD} bytes")))
        }
        Json::String(text) => Ok(text.clone()),
        Json::Number(_) | Json::Bool(_) => Ok(json.to_string()),
        _ => Err(Error::new("expected a number, a text, true or false")),
    }
}

/// A list of values, or a sweep as it would be typed.
fn words(json: &Json) -> Result<Vec<String>, Error> {
    match json {
        Json::Array(items) if items.is_empty() => Err(Error::new("the list is empty")),
        Json::Array(items) => items.iter().map(word).collect(),
        _ => sweep_values(&word(json)?),
    }
}

fn tunable_name(key: &str) -> String {
    if key == "WORKGROUP_SIZE" { "block".into() } else { key.to_lowercase() }
}

/// `queryLayerT` is `query_layer`, and `ecoAT` is `eco_a`.
fn tensor_name(key: &str) -> String {
    key.strip_suffix('T').unwrap_or(key).to_snake_case()
}

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
