//! The `--json` document, which `ops report` also reads.

mod fill;
mod ratios;

use std::path::Path;

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use kdsl_cases::MAX_CASES;
use kdsl_runtime::Compiles;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Map, Value};

pub use self::{
    fill::{counters, take_counters, tunables},
    ratios::{Limit, NOISY, Ratio, SpeedUp, is_handwritten},
};

/// The version of the document.
pub const FORMAT: u32 = 1;

/// The key of kdsl's own kernels in `timings`.
pub const KDSL: &str = "kdsl";
/// The key of the kernel that `--rival` names.
pub const USER_KERNEL: &str = "rival";
/// The key of a copy that moves as many bytes as the case.
pub const COPY: &str = "copy";
/// The key of a launch that reads as many bytes as a model's step.
pub const READ: &str = "read";
/// The key of a launch that does the case's arithmetic, and touches no memory.
pub const ARITHMETIC: &str = "arithmetic";
/// The key of a launch that does nothing.
pub const EMPTY: &str = "empty";

/// Whether a key of `timings` is a *floor*: a lower bound on the time, and not a rival.
pub fn is_floor(contender: &str) -> bool {
    [COPY, READ, ARITHMETIC, EMPTY].contains(&contender)
}

/// What one command found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Document {
    pub format: u32,
    #[serde(default)]
    pub device: DeviceRecord,
    #[serde(default)]
    pub compiles: Compiles,
    /// A hash of the stored winners, whether or not a case used them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The geometric mean of the results' own. A reader works it out again.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    pub speed_up: Option<Ratio>,
    pub results: Vec<Record>,
}

/// Where it ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceRecord {
    pub kind: String,
    pub name: String,
    pub arch: Option<String>,
    pub compiler: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<usize>,
}

/// One case's result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub case: String,
    pub op: String,
    /// The operator's parameters, then the tunables that were chosen.
    pub params: Map<String, Value>,
    /// Which of `params` are tunables.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tunables: Vec<String>,
    /// Whether the tunables came from stored tuning.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tuned: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub primary: bool,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub tensors: IndexMap<String, TensorRecord>,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_over_bound: Option<f64>,
    /// `cold` or `warm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<String>,
    /// Whether launches were dependent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dependent: Option<bool>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub timings: IndexMap<String, Timing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed_up: Option<SpeedUp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// Whether the timings vary too much for some ratio of them to mean anything.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub noisy: bool,
    /// Heap allocations in one steady call of kdsl's plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocations: Option<u64>,
    /// The size of a rung's tensors and its workspace together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<usize>,
    /// Each of a plan's several launches, timed alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<LaunchTime>,
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub rivals: IndexMap<String, RivalRecord>,
    pub metrics: IndexMap<String, MetricRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Value>,
    pub faults: Vec<FaultRecord>,
    /// Whatever one command adds, such as `explanation` or `tuning`.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

/// How a case ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    /// A wrong result or a fault.
    Failed,
    /// It couldn't run.
    Error,
    /// A point of a sweep that the device can't take, or a rival that isn't installed.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorRecord {
    pub dtype: String,
    pub shape: Vec<usize>,
}

/// Microseconds a call.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    pub median_us: Option<f64>,
    pub p10_us: Option<f64>,
    pub p90_us: Option<f64>,
    /// How many timed batches those rest on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples: Option<usize>,
    /// The one-off preparation, such as repacking weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare_us: Option<f64>,
}

/// One of a plan's launches, timed alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchTime {
    pub kernel: String,
    /// The outputs that it writes, or else the layout of its result in the workspace.
    #[serde(default)]
    pub writes: String,
    /// The launches that take this time together, if several do. For `serve`, `kernel` is an operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    pub median_us: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RivalRecord {
    pub params: Map<String, Value>,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_over_bound: Option<f64>,
    /// How kdsl compares with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MetricRecord {
    /// `bandwidth`, `gflops` or `tokens`.
    pub r#type: Option<String>,
    pub amount: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_second: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FaultRecord {
    pub kind: String,
    pub message: String,
}

/// How one timing compares with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Faster,
    Slower,
    WithinNoise,
}

impl Document {
    /// Reads a saved document.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        #[derive(Deserialize)]
        struct Outline {
            results: Vec<IgnoredAny>,
        }
        let (text, path) = (kdsl_cases::read_text(path)?, path.display());
        let not_results = || format!("{path} is not the output of `ops … --json`");
        let Header { format } = serde_json::from_str(&text).with_context(not_results)?;
        ensure!(format == FORMAT, "{path} has format {format}, and this version reads {FORMAT}");
        let Outline { results } = serde_json::from_str(&text).with_context(not_results)?;
        ensure!(
            results.len() <= MAX_CASES,
            "{path} has more results than the limit of {MAX_CASES}"
        );
        serde_json::from_str(&text).with_context(not_results)
    }

    /// Whether every case passed or was skipped.
    pub fn passed(&self) -> bool {
        self.results.iter().all(|record| matches!(record.status, Status::Ok | Status::Skipped))
    }
}

impl std::fmt::Display for DeviceRecord {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let threads = self.threads.map(|n| format!("{n} thread{}", if n == 1 { "" } else { "s" }));
        let details =
            [Some(&self.name), self.arch.as_ref(), threads.as_ref(), self.compiler.as_ref()];
        write!(f, "{}: {}", self.kind, itertools::join(details.into_iter().flatten(), ", "))
    }
}

impl Record {
    /// A contender's median, if it has a usable one.
    pub fn median(&self, contender: &str) -> Option<f64> {
        self.timings.get(contender)?.median()
    }

    /// The tunables, as `name=value`s.
    pub fn config(&self) -> String {
        spell(self.tunables.iter().filter_map(|name| self.params.get_key_value(name)))
    }

    /// Whether two results of one case can be compared: nothing that both state differs.
    pub fn is_like(&self, other: &Self) -> bool {
        let same_tensors =
            self.tensors.is_empty() || other.tensors.is_empty() || self.tensors == other.tensors;
        same_tensors
            && self.cache.as_ref().zip(other.cache.as_ref()).is_none_or(|(a, b)| a == b)
            && self.dependent.zip(other.dependent).is_none_or(|(a, b)| a == b)
    }
}

impl RivalRecord {
    /// Its tunables, as `name=value`s.
    pub fn config(&self) -> String {
        spell(self.params.iter())
    }
}

fn spell<'a>(tunables: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    let words = tunables.map(|(name, value)| match value {
        Value::String(word) => format!("{name}={word}"),
        number => format!("{name}={number}"),
    });
    itertools::join(words, " ")
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Error => "error",
            Self::Skipped => "skipped",
        }
    }
}

impl Timing {
    /// Summarises microseconds.
    pub fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let at = |share: f64| {
            samples.get(((samples.len().max(1) - 1) as f64 * share).round() as usize).copied()
        };
        Self {
            median_us: at(0.5),
            p10_us: at(0.1),
            p90_us: at(0.9),
            samples: Some(samples.len()),
            prepare_us: None,
        }
    }

    pub fn median(&self) -> Option<f64> {
        self.median_us.filter(|&median| median > 0.0)
    }

    /// Half the distance from the 10th percentile to the 90th.
    fn spread(&self) -> f64 {
        self.p10_us.zip(self.p90_us).map_or(0.0, |(low, high)| (high - low).abs() / 2.0)
    }

    /// A difference counts once it is more than the two spreads together, and more than `least`,
    /// a share of the other's median.
    pub fn against(&self, other: &Self, least: f64) -> Option<Verdict> {
        let (mine, theirs) = (self.median()?, other.median()?);
        let noise = f64::max(self.spread() + other.spread(), least * theirs);
        Some(match mine - theirs {
            gap if gap > noise => Verdict::Slower,
            gap if gap < -noise => Verdict::Faster,
            _ => Verdict::WithinNoise,
        })
    }
}

impl Verdict {
    pub fn words(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::WithinNoise => "within the noise",
        }
    }
}
