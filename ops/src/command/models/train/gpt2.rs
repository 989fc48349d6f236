//! A GPT-2 as transformers stores it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::{Tensor, support};
use serde_json::{Map, Value, json};

use crate::{
    files::{self, Stored, TensorFile},
    harness::{FLOATS, HostTensor, Layout},
    operators::linear::Activation,
    serve::{Keys, hub, read_json},
    training::{Mlp, Parameter, Transformer, check_heads},
};

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
/// The prefix of the tensors of a `GPT2LMHeadModel`. The original checkpoints lack it.
const PREFIX: &str = "transformer.";
/// A slow tokenizer's files, which are carried over too.
const OLD_TOKENIZER: [&str; 4] =
    ["vocab.json", "merges.txt", "special_tokens_map.json", "added_tokens.json"];

pub struct Gpt2 {
    pub model: Transformer,
    pub folder: PathBuf,
    config: Map<String, Value>,
    /// Each parameter, and where it is stored.
    stored: Vec<(Parameter, Stored)>,
}

fn read_config(path: &Path) -> anyhow::Result<(Transformer, Map<String, Value>)> {
    let config = read_json(path)?;
    Ok((architecture(Keys(&config, "")).with_context(|| path.display().to_string())?, config))
}

/// The defaults are those of transformers.
fn architecture(keys: Keys) -> anyhow::Result<Transformer> {
    let family: String = keys.need("model_type")?;
    ensure!(family == "gpt2", "`model_type` is {family}, but only a gpt2 can be trained");
    for (key, usual) in [
        ("scale_attn_weights", true),
        ("tie_word_embeddings", true),
        ("scale_attn_by_inverse_layer_idx", false),
        ("add_cross_attention", false),
    ] {
        keys.refuse(key, &[usual.into()])?;
    }
    keys.refuse("pruned_heads", &[json!({})])?;
    let activation = match &*keys.or("activation_function", String::from("gelu_new"))? {
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Activation::GeluTanh,
        "gelu" => Activation::Gelu,
        other => bail!("`activation_function` is {other}, which is not supported"),
    };
    // transformers takes either name.
    let size = |key, alias, default| keys.size(alias, Some(keys.size(key, Some(default))?));
    let (width, heads) =
        (size("n_embd", "hidden_size", 768)?, size("n_head", "num_attention_heads", 12)?);
    let layers = size("n_layer", "num_hidden_layers", 12)?;
    ensure!(layers <= 1024, "`n_layer` is {layers}, past the limit of 1024");
    check_heads(width, heads)?;
    Ok(Transformer {
        vocab: keys.size("vocab_size", Some(50257))?,
        positions: size("n_positions", "max_position_embeddings", 1024)?,
        layers,
        width,
        heads,
        inner: keys.size("n_inner", Some(4 * width))?,
        epsilon: keys.or("layer_norm_epsilon", 1e-5)?,
        mlp: Mlp::Plain(activation),
        is_encoder: false,
        streams: None,
    })
}

/// Whether a file has it as [inputs, outputs].
fn is_transposed(parameter: &Parameter) -> bool {
    parameter.name.starts_with("h.") && parameter.shape.len() == 2
}

fn stored_shape(parameter: &Parameter) -> Vec<usize> {
    let dims = parameter.shape.iter().copied();
    if is_transposed(parameter) { dims.rev().collect() } else { dims.collect() }
}

fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| matrix[column..].iter().step_by(columns).copied()).collect()
}

impl Gpt2 {
    /// Finds and checks every tensor, and reads none yet.
    pub fn open(name: &Path) -> anyhow::Result<Self> {
        let mut folder = hub::locate(name, |config| read_config(config).map(drop))?;
        if folder.is_file() {
            folder = std::path::absolute(&folder)?.with_file_name("");
        }
        let ((model, config), file) =
            (read_config(&folder.join(CONFIG))?, TensorFile::open_whole(&folder)?);
        let prefix = if file.has("wte.weight") { "" } else { PREFIX };
        let find = |parameter: Parameter| {
            let (name, shape) = (format!("{prefix}{}", parameter.name), stored_shape(&parameter));
            let stored = file.find(&name)?;
            let Layout { dtype, shape: found } = &stored.layout;
            ensure!(
                FLOATS.contains(&dtype.name()),
                "`{name}` has the type {dtype}, which can't be trained"
            );
            ensure!(
                *found == shape,
                "`{name}` is {found:?}, but the model's config makes it {shape:?}"
            );
            Ok((parameter, stored))
        };
        let stored: Vec<_> = model.parameters().into_iter().map(find).try_collect()?;
        // Old files keep the causal mask as a tensor.
        let is_known = |name: &str| {
            ["attn.bias", "attn.masked_bias", "lm_head.weight"]
                .iter()
                .any(|end| name.ends_with(end))
                || stored.iter().any(|own| name.strip_prefix(prefix) == Some(&own.0.name))
        };
        if let Some(name) = file.names().find(|name| !is_known(name)) {
            log::warn!(
                "the config has no place for some tensors, such as `{name}`, and they are left out"
            );
        }
        Ok(Self { model, folder, config, stored })
    }

    /// Reads the weights into the flat `parameters`, a few rows at a time.
    pub fn load(&self, parameters: &Tensor, progress: impl Fn(usize)) -> anyhow::Result<()> {
        for (parameter, stored) in &self.stored {
            let columns = stored.layout.shape[stored.layout.shape.len() - 1];
            let rows = parameter.elements.len() / columns;
            let step =
                if is_transposed(parameter) { rows } else { (1usize << 20).div_ceil(columns) };
            for first in (0..rows).step_by(step) {
                let read = stored.rows(first..rows.min(first + step)).read()?;
                let values = read.to_f64().into_iter().map(|value| value as f32).collect_vec();
                let values =
                    if is_transposed(parameter) { transposed(&values, columns) } else { values };
                parameters
                    .narrow(0, parameter.elements.start + first * columns, values.len())?
                    .write(&values)?;
                progress(values.len());
            }
        }
        Ok(())
    }

    /// Writes a folder that transformers loads. The config comes last, so that a folder with one is whole.
    pub fn save(&self, parameters: Tensor, out: &Path) -> anyhow::Result<()> {
        let download = |(parameter, _): &(Parameter, Stored)| {
            let values = parameters
                .narrow(0, parameter.elements.start, parameter.elements.len())?
                .to_vec::<f32>()?;
            let values = if is_transposed(parameter) {
                transposed(&values, parameter.shape[1])
            } else {
                values
            };
            let layout = Layout { dtype: DType::F32, shape: stored_shape(parameter) };
            anyhow::Ok((
                format!("{PREFIX}{}", parameter.name),
                HostTensor::new(layout, bytemuck::cast_slice(&values).into()),
            ))
        };
        let tensors: Vec<_> = self.stored.iter().map(download).try_collect()?;
        drop(parameters);
        files::save(&out.join(WEIGHTS), tensors.iter().map(|(name, tensor)| (&**name, tensor)))?;
        for name in hub::BESIDE.into_iter().chain(OLD_TOKENIZER) {
            let (from, to) = (self.folder.join(name), out.join(name));
            if from.exists() && !to.exists() {
                support::save(
                    &to,
                    &fs::read(&from).with_context(|| format!("can't read {}", from.display()))?,
                )?;
            }
        }
        let mut config = self.config.clone();
        config.remove("torch_dtype");
        config.extend([
            ("dtype".into(), "float32".into()),
            ("architectures".into(), json!(["GPT2LMHeadModel"])),
        ]);
        Ok(support::save(
            &out.join(CONFIG),
            (serde_json::to_string_pretty(&config)? + "\n").as_bytes(),
        )?)
    }
}

/// Makes the folder, and fails if it has a model already or can't be written.
pub fn prepare_folder(out: &Path) -> anyhow::Result<()> {
    let failed = || format!("can't write to the folder {}", out.display());
    fs::create_dir_all(out).with_context(failed)?;
    for entry in out.read_dir().with_context(failed)? {
        let name = entry.with_context(failed)?.file_name().to_string_lossy().into_owned();
        let is_model = [CONFIG, ".safetensors", ".index.json", ".gguf", "pytorch_model.bin"]
            .iter()
            .any(|end| name.ends_with(end));
        ensure!(
            !is_model,
            "{} has a model already ({name}); name a new folder for --out",
            out.display()
        );
    }
    tempfile::tempfile_in(out).map(drop).with_context(failed)
}
