//! The three devices behind one interface.

use std::{fmt, num::NonZero, str::FromStr, sync::Arc, thread};

use kdsl::Target;

use crate::{
    Cache, Counters, DeviceInfo, Error, Handwritten, MissPolicy, Result,
    backend::{Backend, Cpu, Cuda, Module, Sim},
    driver::device_count,
    error::ensure,
    host_isa,
    modules::{Loaded, Modules, Traced},
};

const MAX_THREADS: usize = 1024;

/// Which device to open. Reads and prints as `auto`, `cuda`, `cuda:N`, `cpu` or `sim`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The first GPU if there is one, and otherwise the CPU.
    #[default]
    Auto,
    /// The NVIDIA GPU of this number.
    Cuda(usize),
    /// The CPU, running emitted C on a thread pool.
    Cpu,
    /// The simulator, which checks and counts what the emitted CUDA does.
    Sim,
}

/// How to open a device. Start from [`DeviceOptions::new`] and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// Which device.
    pub kind: DeviceKind,
    /// What to compile for. By default that is the card's or the host's own architecture, and
    /// `sm_90` on the simulator. With `Auto`, a CPU target selects `cpu`.
    pub target: Option<Target>,
    /// The size of the `cpu` pool, the caller included. By default, every core.
    pub threads: Option<usize>,
    /// The disk cache. By default, [`Cache::from_env`].
    pub cache: Option<Cache>,
}

impl DeviceOptions {
    /// The defaults for this kind of device.
    pub fn new(kind: DeviceKind) -> Self {
        Self { kind, ..Self::default() }
    }
}

/// A GPU, the CPU or the simulator, with its loaded kernels. Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    backend: Backend,
    info: DeviceInfo,
    modules: Arc<Modules>,
}

impl Device {
    /// The first GPU if there is one, and otherwise the CPU.
    pub fn auto() -> Result<Self> {
        Self::open(&DeviceOptions::new(DeviceKind::Auto))
    }

    /// The GPU of this number, through its primary context, which other CUDA libraries share.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::open(&DeviceOptions::new(DeviceKind::Cuda(ordinal)))
    }

    /// The CPU, with a thread for each core.
    pub fn cpu() -> Result<Self> {
        Self::open(&DeviceOptions::new(DeviceKind::Cpu))
    }

    /// The simulator of a GPU of this architecture.
    pub fn sim(target: Target) -> Result<Self> {
        Self::open(&DeviceOptions { target: Some(target), ..DeviceOptions::new(DeviceKind::Sim) })
    }

    /// Opens a device. Only [`DeviceKind::Auto`] falls back to another.
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        // `Target::Cuda` can hold any number. Parsing its name refuses an unknown architecture.
        options.target.map(|target| target.to_string().parse::<Target>()).transpose()?;
        let kind = match (options.kind, options.target) {
            (DeviceKind::Auto, Some(Target::Cpu(_))) => DeviceKind::Cpu,
            (DeviceKind::Auto, _) if Self::cuda_count().is_ok() => DeviceKind::Cuda(0),
            (DeviceKind::Auto, _) => DeviceKind::Cpu,
            (kind, _) => kind,
        };
        let (backend, info) = match (kind, options.target) {
            (DeviceKind::Cpu, None) => Cpu::open(host_isa(), pool_size(options)?)?,
            (DeviceKind::Cpu, Some(Target::Cpu(isa))) => Cpu::open(isa, pool_size(options)?)?,
            (DeviceKind::Sim, None) => Sim::open(Target::Cuda(90)),
            (DeviceKind::Sim, Some(target @ Target::Cuda(_))) => Sim::open(target),
            (DeviceKind::Cuda(ordinal), None) => Cuda::open(ordinal, None)?,
            (DeviceKind::Cuda(ordinal), Some(Target::Cuda(sm))) => Cuda::open(ordinal, Some(sm))?,
            (kind, target) => {
                let target = target.map_or_else(String::new, |target| target.to_string());
                let devices = if kind == DeviceKind::Cpu { "`cuda` or `sim`" } else { "`cpu`" };
                return Err(Error::Invalid(format!(
                    "the device `{kind}` can't run code for {target}; use {devices}"
                )));
            }
        };
        let cache = options.cache.clone().unwrap_or_else(Cache::from_env);
        Ok(Self(Arc::new(Inner { backend, info, modules: Arc::new(Modules::new(cache)) })))
    }

    /// How many GPUs there are. With none, the error says what is missing.
    pub fn cuda_count() -> Result<usize> {
        device_count()
    }

    /// A device for one worker thread among several. A simulator runs one launch at a time, so it
    /// returns a new simulator, with its own memory and counters but the same loaded kernels. Any
    /// other device is parallel already, and returns a clone of itself.
    pub fn fork(&self) -> Self {
        if !self.is_sim() {
            return self.clone();
        }
        let (backend, info) = Sim::open(self.target());
        Self(Arc::new(Inner { backend, info, modules: self.0.modules.clone() }))
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// What kernels are compiled for.
    pub fn target(&self) -> Target {
        self.0.info.target
    }

    /// Whether this is the simulator, which counts and never times.
    pub fn is_sim(&self) -> bool {
        matches!(self.0.backend, Backend::Sim(_))
    }

    /// The name and version of the compiler that builds this device's kernels, or why there is
    /// none.
    pub fn compiler(&self) -> Result<String> {
        self.backend().artifact(self.target()).compiler()
    }

    /// The disk cache.
    pub fn cache(&self) -> &Cache {
        self.0.modules.cache()
    }

    /// Sets what a launch does when its kernel isn't loaded. [`warm_up`](Self::warm_up) always
    /// loads.
    pub fn set_miss_policy(&self, policy: MissPolicy) {
        self.0.modules.set_policy(policy);
    }

    /// Waits for every launch of every queue. Once a kernel has faulted on a GPU this fails for
    /// good, with the names of the kernels that may have been running.
    pub fn synchronize(&self) -> Result<()> {
        self.backend().synchronize()
    }

    /// Fails, without allocating, if the device has no room for `bytes` of new tensors.
    pub fn check_memory(&self, bytes: usize) -> Result<()> {
        self.backend().check_memory(bytes)
    }

    /// On the simulator, how many launches have run since the last call, and their counters.
    pub fn take_counters(&self) -> Option<(u64, Counters)> {
        match self.backend() {
            Backend::Sim(sim) => Some(sim.take_counters()),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn backend(&self) -> &Backend {
        &self.0.backend
    }

    #[inline]
    pub(crate) fn modules(&self) -> &Modules {
        &self.0.modules
    }

    /// Loads a DSL kernel, unless it is loaded.
    pub(crate) fn load(&self, traced: &Arc<Traced>) -> Result<&Loaded> {
        self.modules().load(self.backend(), self.target(), traced)
    }

    /// Loads any source, unless it is loaded.
    pub(crate) fn load_source(&self, code: &Handwritten) -> Result<Arc<Module>> {
        self.modules().load_source(self.backend(), self.target(), code)
    }
}

fn pool_size(options: &DeviceOptions) -> Result<usize> {
    let cores = || thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    let threads = options.threads.unwrap_or_else(cores);
    ensure!(
        (1..=MAX_THREADS).contains(&threads),
        Invalid,
        "a pool has from 1 to {MAX_THREADS} threads, not {threads}"
    );
    Ok(threads)
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().fmt(f)
    }
}

/// Shows the kind, name and architecture, as in `cuda (NVIDIA H100, sm_90)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeviceInfo { kind, name, target, .. } = self.info();
        write!(f, "{kind} ({name}, {target})")
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Cuda(ordinal) => f.pad(&format!("cuda:{ordinal}")),
            Self::Cpu => f.pad("cpu"),
            Self::Sim => f.pad("sim"),
        }
    }
}

impl FromStr for DeviceKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok())) {
            ("auto", _) => Ok(Self::Auto),
            ("cuda", _) => Ok(Self::Cuda(0)),
            ("cpu", _) => Ok(Self::Cpu),
            ("sim", _) => Ok(Self::Sim),
            (_, Some(ordinal)) => Ok(Self::Cuda(ordinal)),
            _ => Err(Error::Invalid(format!(
                "unknown device `{text}`; the devices are auto, cuda, cuda:N, cpu and sim"
            ))),
        }
    }
}
