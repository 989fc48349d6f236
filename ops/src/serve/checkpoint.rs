//! A model's files, and where each of its tensors lies in them.

use std::{
    cell::RefCell,
    collections::HashSet,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use kdsl::DType;
use serde_json::{Map, Value};

use super::{
    config::Config,
    hub,
    names::{self, Name, Projection, Stacking},
    vocabulary::Vocabulary,
};
use crate::{
    files::{Stored, TensorFile},
    harness::{Choice, Distribution, HostTensor, Layout},
    model::finite,
    operators::linear::Format,
};

pub struct Checkpoint {
    pub config: Config,
    path: PathBuf,
    /// `None` gives random weights.
    file: Option<TensorFile>,
    is_gguf: bool,
    is_truncated: bool,
    used: RefCell<HashSet<String>>,
}

/// Rows of a weight that have been found and checked, and not yet read.
#[derive(Clone)]
pub struct Rows {
    pub name: String,
    pub format: Format,
    pub n: usize,
    pub k: usize,
    stored: Option<Stored>,
}

impl Rows {
    pub fn read(&self, rows: Range<usize>) -> anyhow::Result<HostTensor> {
        let (Format::Dense(dtype), None) = (self.format, &self.stored) else {
            return self.stored.as_ref().context("random weights are dense")?.rows(rows).read();
        };
        let layout = Layout { dtype, shape: vec![rows.len(), self.k] };
        let (scale, offset) = if self.name.contains("norm") {
            (0.1, 1.0)
        } else {
            ((self.k as f64).sqrt().recip(), 0.0)
        };
        let seed = self
            .name
            .bytes()
            .fold(rows.start as u64, |seed, byte| seed.wrapping_mul(257) ^ u64::from(byte));
        let mut bytes = vec![0; layout.bytes()];
        Distribution::Uniform { scale, offset }.fill(seed, dtype, &mut bytes);
        Ok(HostTensor::new(layout, bytes))
    }
}

pub fn read_json(path: &Path) -> anyhow::Result<Map<String, Value>> {
    serde_json::from_str(&finite(&kdsl_cases::read_text(path)?))
        .with_context(|| format!("{} is not a JSON object", path.display()))
}

fn read_config(path: &Path) -> anyhow::Result<Config> {
    Config::from_transformers(&read_json(path)?).with_context(|| path.display().to_string())
}

impl Checkpoint {
    /// Opens a folder, a GGUF file or a model on the hub. With `allows_random`, a folder with only
    /// a config gets random weights.
    pub fn open(model: &Path, allows_random: bool) -> anyhow::Result<Self> {
        let mut path = hub::locate(model, |config| read_config(config).map(drop))?;
        if path.file_name().is_some_and(|name| name == "config.json") {
            path = std::path::absolute(&path)?.with_file_name("");
        }
        let is_weights = |entry: std::fs::DirEntry| {
            [".safetensors", ".index.json", ".gguf", ".bin"]
                .iter()
                .any(|end| entry.file_name().to_string_lossy().ends_with(end))
        };
        let is_config_only = allows_random
            && path.read_dir().is_ok_and(|entries| !entries.flatten().any(is_weights));
        let file = (!is_config_only).then(|| TensorFile::open_whole(&path)).transpose()?;
        let is_setting = |key: &str| !key.starts_with("tokenizer.") || key.ends_with("_id");
        let metadata = file.as_ref().map(|file| file.metadata(is_setting)).transpose()?.flatten();
        let config = match metadata.as_ref().zip(file.as_ref()) {
            Some((metadata, file)) => {
                Config::from_gguf(metadata, file).with_context(|| path.display().to_string())?
            }
            None => {
                if path.is_file() {
                    path = std::path::absolute(&path)?.with_file_name("");
                }
                let (mut config, generation) =
                    (read_config(&path.join("config.json"))?, path.join("generation_config.json"));
                if generation.exists() {
                    config.stops.extend(Config::stops(&read_json(&generation)?)?);
                }
                config
            }
        };
        if is_config_only {
            log::info!("{} has no weights, so they are random.", path.display());
        }
        Ok(Self {
            config,
            path,
            file,
            is_gguf: metadata.is_some(),
            is_truncated: false,
            used: RefCell::default(),
        })
    }

    /// Keeps the first `layers`.
    pub fn cut(&mut self, layers: usize) -> anyhow::Result<()> {
        let all = self.config.layers.len();
        ensure!((1..=all).contains(&layers), "`layers` is {layers}, but should be from 1 to {all}");
        self.config.layers.truncate(layers);
        self.is_truncated = true;
        Ok(())
    }

    pub fn vocabulary(&self) -> anyhow::Result<Vocabulary> {
        let is_vocabulary = |key: &str| key.starts_with("tokenizer.ggml.");
        let metadata = self.file.as_ref().map(|file| file.metadata(is_vocabulary)).transpose()?;
        let read = match metadata.flatten() {
            Some(metadata) => Vocabulary::from_gguf(metadata),
            None => Vocabulary::from_file(&self.path.join("tokenizer.json")),
        };
        read.with_context(|| {
            format!(
                "{} has no usable vocabulary, so give its prompts as --tokens",
                self.path.display()
            )
        })
    }

    /// All of its files.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let beside = ["config.json", "generation_config.json", "tokenizer.json"]
            .map(|name| self.path.join(name));
        self.file.iter().flat_map(TensorFile::paths).chain(beside)
    }

    /// A module's full name in this file, without `.weight` or `.bias`.
    pub fn name(&self, layer: Option<usize>, name: Name) -> String {
        let own = if self.is_gguf { name.gguf } else { name.transformers };
        layer.map_or(own.into(), |layer| self.in_layer(layer, own))
    }

    fn in_layer(&self, layer: usize, name: &str) -> String {
        format!("{}.{layer}.{name}", if self.is_gguf { "blk" } else { "model.layers" })
    }

    pub fn has(&self, name: &str) -> bool {
        self.file.as_ref().is_some_and(|file| file.has(name))
    }

    /// A whole tensor of this shape.
    pub fn whole(&self, name: String, shape: &[usize]) -> anyhow::Result<Rows> {
        self.rows(name, shape, 0..shape[..shape.len() - 1].iter().product())
    }

    /// These rows of a tensor, with its leading dimensions flattened. It must have this shape.
    fn rows(&self, name: String, shape: &[usize], rows: Range<usize>) -> anyhow::Result<Rows> {
        let (n, k) = (rows.len(), shape[shape.len() - 1]);
        let Some(file) = &self.file else {
            return Ok(Rows { name, format: Format::Dense(self.config.dtype), n, k, stored: None });
        };
        let stored = file.find(&name)?;
        let (word, mut found) = (
            stored.block_format.unwrap_or(stored.layout.dtype.name()),
            stored.layout.shape.clone(),
        );
        let format = Format::ALL
            .iter()
            .find(|known| known.0 == word && (shape.len() > 1 || stored.layout.dtype != DType::U8));
        let Some(&(_, format)) = format else {
            bail!("`{name}` has the type {word}, which is not supported")
        };
        if let Some((quant, row)) = format.quant().zip(found.last_mut()) {
            *row = *row / quant.block_bytes() * quant.block_weights();
        }
        ensure!(found == shape, "`{name}` is {found:?}, but the model's config makes it {shape:?}");
        self.used.borrow_mut().insert(name.clone());
        Ok(Rows { name, format, n, k, stored: Some(stored.rows(rows)) })
    }

    /// The position of the first of these tensors of a layer that the file has. If it has none that
    /// is 0, so that the error gives the usual name.
    fn first_present<'a>(&self, layer: usize, mut names: impl Iterator<Item = &'a str>) -> usize {
        names.position(|name| self.has(&self.in_layer(layer, name))).unwrap_or(0)
    }

    pub fn router(&self, layer: usize, experts: usize) -> anyhow::Result<Rows> {
        let names = names::router(&self.config, self.is_gguf);
        let name = names[self.first_present(layer, names.iter().copied())];
        self.whole(self.in_layer(layer, name), &[experts, self.config.hidden])
    }

    /// One matrix of one of a layer's `experts`, which may be part of a larger tensor.
    pub fn expert(
        &self,
        layer: usize,
        [expert, experts]: [usize; 2],
        projection: Projection,
        width: usize,
    ) -> anyhow::Result<Rows> {
        let names = projection.expert_names(&self.config, self.is_gguf, expert);
        let (name, stacking) = &names[self.first_present(layer, names.iter().map(|of| &*of.0))];
        let name = self.in_layer(layer, name);
        let [n, k] = projection.shape(self.config.hidden, width);
        let (per_expert, within) = match stacking {
            Stacking::Alone => return self.whole(name, &[n, k]),
            Stacking::Experts => (1, 0),
            Stacking::FusedGateUp => (2, usize::from(projection == Projection::Up)),
        };
        let first = (expert * per_expert + within) * n;
        self.rows(name, &[experts, per_expert * n, k], first..first + n)
    }

    /// Call this once all weights have been found. An unused tensor is an error in GGUF, where it
    /// is how a file asks for a feature. In safetensors it is a warning.
    pub fn check_unused(&self) -> anyhow::Result<()> {
        let (used, names) = (self.used.borrow(), self.file.iter().flat_map(TensorFile::names));
        let is_implied = |name: &str| {
            ["rope_freqs.weight", "inv_freq", "lm_head.weight"]
                .iter()
                .any(|end| name.ends_with(end))
        };
        let unused = names
            .filter(|&name| !self.is_truncated && !used.contains(name) && !is_implied(name))
            .collect_vec();
        let Some(first) = unused.first() else { return Ok(()) };
        ensure!(
            !self.is_gguf,
            "{} has the tensor `{first}`, which is not supported",
            self.path.display()
        );
        log::warn!(
            "the model doesn't use {} of the checkpoint's tensors, such as `{first}`",
            unused.len()
        );
        Ok(())
    }
}
