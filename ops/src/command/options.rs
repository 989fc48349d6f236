//! The arguments that several commands share.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use kdsl::{Options, Target};
use kdsl_cases::Preset;
use kdsl_runtime::{Device, DeviceKind, DeviceOptions, Nvrtc, Queue, TuningStore, host_isa};

use crate::{
    command::catalogue,
    harness::{Job, Operator, Selection, Settings, Tuning},
    model::ModelConfig,
};

/// What CUDA is compiled for when no card says.
pub const DEFAULT_GPU: Target = Target::Cuda(90);

/// Many cases.
#[derive(Clone, clap::Args)]
pub struct Cases {
    /// Operators, built-in suites, `all`, `serve` or case files; then NAME=VALUE, where a value may be a
    /// sweep such as 1,2,4 or 1..32
    #[arg(required = true, value_name = "TARGET|NAME=VALUE")]
    pub words: Vec<String>,
    /// Keep the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Keep the cases of this preset: smoke, model or stress
    #[arg(long, value_name = "NAME")]
    preset: Option<Preset>,
    /// Keep only this operator's cases; a case that names no operator runs on this one
    #[arg(long)]
    op: Option<String>,
    #[command(flatten)]
    pub model: Model,
}

impl Cases {
    pub fn selection(&self) -> anyhow::Result<Selection> {
        let (settings, targets): (Vec<_>, Vec<_>) = self.words.iter().partition(|w| is_setting(w));
        ensure!(
            !targets.is_empty(),
            "name an operator, a suite or a case file; `ops list` shows them"
        );
        let mut selection = Selection {
            catalogue: catalogue().clone(),
            targets: targets.into_iter().cloned().collect(),
            settings: Settings::parse(settings.into_iter().map(String::as_str))?,
            filter: self.filter.clone(),
            preset: self.preset,
            op: self.op.clone(),
        };
        if self.model.model.is_some() {
            selection.settings =
                self.model.merge(selection.settings.clone(), &selection.operators()?)?.0;
        }
        Ok(selection)
    }

    /// Whether the target is a whole model.
    #[cfg(feature = "models")]
    pub fn names_a_model(&self) -> bool {
        self.words.iter().any(|word| word == "serve")
            && catalogue().operator("serve").is_err()
            && !Path::new("serve").is_file()
    }

    /// Those of a model's jobs that `--op` and `--filter` keep.
    #[cfg(feature = "models")]
    pub fn filtered(&self, mut jobs: Vec<Job>) -> anyhow::Result<Vec<Job>> {
        jobs.retain(|job| {
            self.op.as_ref().is_none_or(|op| job.operator.signature().name == op)
                && self.filter.as_ref().is_none_or(|text| job.name.contains(text))
        });
        ensure!(!jobs.is_empty(), "--op and --filter leave none of the model's cases");
        Ok(jobs)
    }

    pub fn jobs(&self) -> anyhow::Result<Vec<Job>> {
        Ok(self.selection()?.jobs()?)
    }

    /// The case files and the model's config.
    pub fn paths(&self) -> Vec<PathBuf> {
        let is_built_in = |word: &str| {
            word == "all"
                || catalogue().operator(word).is_ok()
                || catalogue().suite_names().any(|name| name == word)
        };
        let files = self.words.iter().filter(|word| !is_setting(word) && !is_built_in(word));
        files.map(PathBuf::from).chain(self.model.path()).collect()
    }
}

/// `NAME=VALUE`, and not a file that happens to have `=` in its name.
pub fn is_setting(word: &str) -> bool {
    let is_name = |name: &str| !name.contains(std::path::is_separator);
    word.split_once('=').is_some_and(|(name, _)| is_name(name)) && !Path::new(word).is_file()
}

/// One case.
#[derive(clap::Args)]
pub struct OneCase {
    /// The operator
    pub op: String,
    /// Dimensions, dtypes, attributes and tunables
    #[arg(value_name = "NAME=VALUE")]
    pub settings: Vec<String>,
    #[command(flatten)]
    pub model: Model,
}

impl OneCase {
    /// The operator, its settings (the user's override the model's), and the inputs that the model needs.
    pub fn parse(&self) -> anyhow::Result<(&'static dyn Operator, Settings, Vec<&'static str>)> {
        let operator = catalogue().operator(&self.op)?;
        let settings = Settings::parse(self.settings.iter().map(String::as_str))?;
        settings.check_names(&[operator])?;
        if let Some(name) = settings.sweep() {
            bail!("`{name}` takes one value here; sweeps are for check, bench and tune");
        }
        let (settings, needed) = self.model.merge(settings, &[operator])?;
        Ok((operator, settings, needed))
    }

    /// The case. Dimensions left out are those of the default suite's first.
    pub fn job(&self) -> anyhow::Result<Job> {
        let selection = Selection {
            targets: vec![self.op.clone()],
            settings: self.parse()?.1,
            ..crate::command::selection()
        };
        Ok(selection.jobs()?.swap_remove(0))
    }
}

#[derive(Clone, clap::Args)]
pub struct Model {
    /// A Hugging Face config.json or its folder, which sets a router's parameters; for `serve`, a whole model
    #[arg(long, value_name = "FILE")]
    pub model: Option<PathBuf>,
}

impl Model {
    /// The config, which may be named by its folder.
    pub fn path(&self) -> Option<PathBuf> {
        self.model.as_ref().map(|at| if at.is_dir() { at.join("config.json") } else { at.clone() })
    }

    /// The user's settings over the model's, and the optional inputs that the model needs.
    fn merge(
        &self,
        user: Settings,
        operators: &[&'static dyn Operator],
    ) -> anyhow::Result<(Settings, Vec<&'static str>)> {
        let Some(path) = &self.model else { return Ok((user, Vec::new())) };
        let names = || operators.iter().map(|operator| operator.signature().name);
        if let Some(other) = names().find(|name| !name.starts_with("router")) {
            bail!("--model sets the parameters of router and router-topk, and none of {other}");
        }
        let (config, top_k) = (ModelConfig::read(path)?, names().any(|name| name == "router-topk"));
        let read = config.settings(top_k, |name| user.values().any(|given| given.0 == name))?;
        log::info!("{}: {config}", path.display());
        let read: Vec<_> = read.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let settings = user.over(Settings::parse(read.iter().map(String::as_str))?);
        Ok((settings, config.required_inputs(top_k)))
    }
}

/// Where to run.
#[derive(clap::Args)]
pub struct DeviceArgs {
    /// auto, cuda, cuda:N, cpu or sim; auto is cuda where there is a GPU, and otherwise cpu
    #[arg(long = "device", value_name = "DEVICE", default_value = "auto")]
    pub kind: DeviceKind,
    /// What to compile for: sm_80 to sm_121, avx2, avx512 or generic [default: the device's own;
    /// sm_90 on sim]
    #[arg(long)]
    pub arch: Option<Target>,
    /// The number of threads on cpu [default: every core]
    #[arg(long, value_name = "N")]
    pub threads: Option<usize>,
}

impl DeviceArgs {
    /// Opens the device, and installs NVRTC if it needs that.
    pub fn open(&self) -> anyhow::Result<Device> {
        let mut options = DeviceOptions::new(self.kind);
        (options.target, options.threads) = (self.arch, self.threads);
        let device = Device::open(&options)?;
        // A shipped cache may have every kernel, and then no NVRTC is needed.
        if device.target().is_cuda()
            && let Err(error) = nvrtc(device.target())
        {
            log::warn!("{error}");
        }
        Ok(device)
    }
}

/// The language of generated source.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Cuda,
    Ptx,
    C,
}

impl Language {
    /// The architecture that was asked for, if it goes with this language, or else the usual one.
    pub fn target(self, arch: Option<Target>) -> anyhow::Result<Target> {
        let is_c = self == Self::C;
        let target = arch.unwrap_or(if is_c { Target::Cpu(host_isa()) } else { DEFAULT_GPU });
        let languages = if target.is_cuda() { "cuda or ptx" } else { "c" };
        ensure!(is_c != target.is_cuda(), "--arch {target} goes with --target {languages}");
        Ok(target)
    }
}

/// Finds an NVRTC that compiles for `target`, or installs one and says so.
pub fn nvrtc(target: Target) -> crate::Result<&'static Nvrtc> {
    Nvrtc::find_or_install_for(target, |notice| log::info!("{notice}"))
}

/// Which variant of a kernel to build.
#[derive(clap::Args)]
pub struct Variant {
    /// Use programmatic dependent launch (sm_90 and later)
    #[arg(long)]
    dependent: bool,
    /// Ignore stored tuning
    #[arg(long)]
    pub no_tuned: bool,
}

impl Variant {
    pub fn options(&self, target: Target) -> Options {
        if self.dependent && !target.has_clusters() {
            log::warn!("--dependent means nothing on {target}; it takes sm_90 or later");
        }
        Options::from(target).dependent(self.dependent)
    }

    /// A queue of `device` that launches this variant.
    pub fn queue(&self, device: &Device) -> Queue {
        device.queue().dependent(self.options(device.target()).dependent)
    }

    /// The stored winners for this device.
    pub fn tuning_on(&self, device: &Device) -> anyhow::Result<Tuning> {
        self.tuning(device.target(), Some(device))
    }

    /// The stored winners for `device`, or with none for any device of this architecture.
    pub fn tuning(&self, target: Target, device: Option<&Device>) -> anyhow::Result<Tuning> {
        let store = if self.no_tuned { TuningStore::default() } else { TuningStore::from_env()? };
        // A CPU's winners depend on its name and its threads, so the host's is opened. That fails
        // for a GPU's architecture, which needs no device.
        let processor = || DeviceArgs { kind: DeviceKind::Cpu, arch: Some(target), threads: None };
        let device = device.cloned().or_else(|| processor().open().ok());
        Ok(Tuning::new(store, self.options(target), device.as_ref()))
    }
}

/// Whether timed runs find their tensors in the cache.
#[derive(clap::Args)]
pub struct CacheMode {
    /// Time with a cold cache, by rotating through copies of the tensors (the default on cuda)
    #[arg(long, conflicts_with = "warm")]
    cold: bool,
    /// Time with a warm cache, on one copy of the tensors (the default on cpu)
    #[arg(long)]
    warm: bool,
}

impl CacheMode {
    /// How many copies of a job's tensors a cold run rotates through; `None` for a warm run.
    pub fn copies(&self, device: &Device, job: &Job) -> Option<usize> {
        let is_cold = self.cold || (!self.warm && device.target().is_cuda());
        let copies = device.cold_copies(job.problem.bytes()).filter(|_| is_cold);
        if self.cold && copies.is_none() {
            log::warn!("some cases are too small to overflow the cache, and are timed warm");
        }
        copies
    }
}
