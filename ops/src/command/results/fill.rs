//! Filling a document in from jobs, devices and failures.

use kdsl_runtime::{Counters, Device, TuningStore};
use serde_json::{Map, Value, json};

use super::{
    DeviceRecord, Document, FORMAT, FaultRecord, KDSL, MetricRecord, Record, SpeedUp, Status,
    TensorRecord, Timing,
};
use crate::{
    Error, Tunables,
    harness::{Failure, Job, MetricKind},
};

impl Document {
    /// These results, with the device and what it has compiled so far.
    pub fn on(device: &Device, results: Vec<Record>) -> Self {
        let info = device.info();
        Self {
            format: FORMAT,
            device: DeviceRecord {
                kind: info.kind.into(),
                name: info.name.clone(),
                arch: Some(info.target.to_string()),
                compiler: device.compiler().ok(),
                threads: (!info.target.is_cuda()).then_some(info.processors),
            },
            compiles: device.cache().compiles(),
            fingerprint: None,
            speed_up: SpeedUp::mean(&results),
            results,
        }
    }

    /// With the fingerprint of the stored tuning, if there is any.
    pub fn with_fingerprint(self, store: &TuningStore) -> Self {
        Self { fingerprint: (!store.winners().is_empty()).then(|| store.fingerprint()), ..self }
    }
}

impl Record {
    /// What is known of a job before it runs.
    pub fn of(job: &Job) -> Self {
        let params = job.problem.params.iter().map(|(&name, value)| (name.into(), json!(value)));
        let tensors = job.problem.layouts().map(|(name, layout)| {
            (
                name.into(),
                TensorRecord { dtype: layout.dtype.to_string(), shape: layout.shape.clone() },
            )
        });
        let metrics = job
            .metrics
            .iter()
            .map(|work| (work.name.clone(), MetricRecord::new(work.kind, work.amount)));
        let mut record = Self {
            case: job.name.clone(),
            op: job.operator.signature().name.into(),
            params: params.collect(),
            primary: job.is_primary,
            tensors: tensors.collect(),
            metrics: metrics.collect(),
            ..Self::default()
        };
        record.chose(&job.pinned, false);
        record
    }

    /// Replaces the tunables.
    pub fn chose(&mut self, tunables: &Tunables, is_tuned: bool) {
        self.params.retain(|name, _| !self.tunables.contains(name));
        self.params.extend(self::tunables(tunables));
        self.tunables = tunables.iter().map(|(name, _)| name.into()).collect();
        self.tuned = is_tuned;
    }

    /// Says why it didn't pass.
    pub fn fail(&mut self, failure: &Failure) {
        self.error = Some(failure.to_string());
        self.status = Status::Failed;
        match failure {
            Failure::Wrong { error_over_bound, .. } => {
                self.error_over_bound = Some(*error_over_bound)
            }
            Failure::Error(Error::Faults(faults)) => self.faults.extend(
                faults
                    .iter()
                    .map(|f| FaultRecord { kind: f.kind.into(), message: f.message.clone() }),
            ),
            Failure::Error(_) => self.status = Status::Error,
        }
    }

    /// Says that a kernel faulted on the GPU. The first report of that is the fullest.
    pub fn fault(&mut self, fault: &Error) {
        let fault = fault.to_string();
        let (what, _call) = fault.split_once(" (").unwrap_or((&fault, ""));
        let first = self.error.take().filter(|error| error.contains(what));
        (self.status, self.error) = (Status::Failed, first.or(Some(fault.clone())));
    }

    /// Turns each metric's amount into kdsl's rate.
    pub fn add_rates(&mut self) {
        let seconds = self.median(KDSL).map(|median| median / 1e6);
        for metric in self.metrics.values_mut() {
            metric.per_second =
                metric.amount.zip(seconds).map(|(amount, seconds)| amount / seconds);
        }
    }
}

impl MetricRecord {
    /// An amount of work that has not been timed yet.
    pub fn new(kind: MetricKind, amount: f64) -> Self {
        Self { r#type: Some(kind.name().into()), amount: Some(amount), per_second: None }
    }
}

impl From<kdsl_runtime::Timing> for Timing {
    fn from(timing: kdsl_runtime::Timing) -> Self {
        let [median_us, p10_us, p90_us] =
            [timing.median_us, timing.p10_us, timing.p90_us].map(Some);
        Self { median_us, p10_us, p90_us, samples: Some(timing.samples), prepare_us: None }
    }
}

/// Tunables, as JSON.
pub fn tunables(tunables: &Tunables) -> Map<String, Value> {
    tunables.iter().map(|(name, value)| (name.into(), json!(value))).collect()
}

/// What the simulator has counted since the last call, as JSON. Other devices count nothing.
pub fn take_counters(device: &Device) -> Option<Value> {
    device.take_counters().map(|(launches, counted)| counters(launches, &counted))
}

/// The simulator's counts over this many launches, as JSON.
pub fn counters(launches: u64, counters: &Counters) -> Value {
    json!({
        "global_load_sectors": counters.global_load_sectors,
        "global_load_bytes": counters.global_load_bytes,
        "global_store_sectors": counters.global_store_sectors,
        "global_store_bytes": counters.global_store_bytes,
        "shared_bank_conflicts": counters.shared_bank_conflicts,
        "warp_instructions": counters.warp_instructions,
        "longest_warp_instructions": counters.longest_warp_instructions,
        "thread_instructions": counters.thread_instructions,
        "tensor_multiply_adds": counters.tensor_multiply_adds,
        "launches": launches,
    })
}
