//! A case file, once read.

use std::{fmt, str::FromStr};

use indexmap::IndexMap;
use kdsl::DType;
use serde::Deserialize;

use crate::{Distribution, Error};

/// A case file or a built-in suite. Values are kept as text, for the operator to read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CaseFile {
    /// What the cases are for.
    pub description: Option<String>,
    /// Values for a tuner to try, by kdsl's names for the tunables.
    pub tunable_space: IndexMap<String, Vec<String>>,
    /// The cases, in order.
    pub cases: Vec<Case>,
    /// One message for each unknown key, up to 100.
    pub warnings: Vec<String>,
}

/// One case, or one for each point of its [`sweep`](Self::sweep).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Case {
    /// Its name.
    pub name: String,
    /// An operator's name or ONNX name: the case's own, else the file's.
    pub op: Option<String>,
    /// The group that `--preset` selects it by.
    pub preset: Option<Preset>,
    /// Where the shape comes from.
    pub notes: Option<String>,
    /// Whether it is a headline case.
    pub primary: bool,
    /// The operator's parameters: the file's, then the case's own.
    pub attrs: IndexMap<String, String>,
    /// Parameters that take each of several values.
    pub sweep: IndexMap<String, Vec<String>>,
    /// Pinned tunables, by kdsl's names: `WORKGROUP_SIZE` is `block`.
    pub tunables: IndexMap<String, String>,
    /// The inputs by their plain names: `queryLayerT` is `query_layer`. If there are none,
    /// the shapes follow from `attrs`.
    pub inputs: IndexMap<String, CaseTensor>,
    /// The outputs by their plain names.
    pub outputs: IndexMap<String, CaseTensor>,
    /// Amounts of work, for a benchmark to report as rates.
    pub metrics: Vec<Metric>,
}

/// A tensor of a case.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CaseTensor {
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
    /// Its element type.
    pub dtype: DType,
    /// Its values, where the file says.
    pub distribution: Option<Distribution>,
    /// The seed of its values, where the file says.
    pub seed: Option<u64>,
}

/// An amount of work, which a benchmark divides by the time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// Its `name`, else its `type`.
    pub name: String,
    /// What it counts.
    pub kind: MetricKind,
    /// The value of its expression.
    pub amount: f64,
}

/// What a metric counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MetricKind {
    /// Bytes.
    Bandwidth,
    /// Floating-point operations.
    Gflops,
    /// Tokens.
    Tokens,
}

impl MetricKind {
    /// Its name in a file.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bandwidth => "bandwidth",
            Self::Gflops => "gflops",
            Self::Tokens => "tokens",
        }
    }
}

/// A group of cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Preset {
    /// Small and quick.
    Smoke,
    /// A real model's shape.
    Model,
    /// An awkward shape.
    Stress,
}

impl FromStr for Preset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(serde_json::Value::from(name)).map_err(Error::new)
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
