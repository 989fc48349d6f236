//! A decoder's hyperparameters, from a `config.json` or from a GGUF file's metadata.

mod gguf;
#[cfg(test)]
mod tests;
mod transformers;

use anyhow::{Context, bail, ensure};
use kdsl::DType;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::operators::experts::Gate;

/// Far above any model's, and low enough that products of sizes can't overflow.
const MAX_SIZE: usize = 1 << 22;
const MAX_LAYERS: usize = 1 << 10;

#[derive(Clone, Debug)]
pub struct Config {
    /// The `model_type`, or the GGUF architecture.
    pub family: String,
    pub vocab: usize,
    pub hidden: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    /// The most tokens of a sequence, and the key that gave that.
    pub context: usize,
    pub context_key: String,
    /// Each layer's MLP.
    pub layers: Vec<Mlp>,
    pub activation: Gate,
    pub epsilon: f32,
    /// RoPE's rotation of each pair of a head, in radians per position.
    pub frequencies: Vec<f32>,
    pub interleaved: bool,
    pub normalises_heads: bool,
    /// `None` in these three leaves it to the tensors that the file has, as GGUF does.
    pub attention_bias: Option<bool>,
    pub mlp_bias: Option<bool>,
    /// Whether the head shares the embedding table.
    pub is_tied: Option<bool>,
    /// Factors of the embedding, and of each sublayer's output before it is added to the residual.
    pub embedding_scale: f32,
    pub residual_scale: f32,
    /// The factor of the attention scores, if it is not 1/√head_dim.
    pub score_scale: Option<f32>,
    /// What the logits are divided by.
    pub logit_divisor: f32,
    /// The type that it was trained in, as far as the checkpoint says.
    pub dtype: DType,
    /// The tokens that end a text.
    pub stops: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Mlp {
    pub width: usize,
    pub routing: Option<Routing>,
}

#[derive(Clone, Copy, Debug)]
pub struct Routing {
    pub experts: usize,
    pub top_k: usize,
    pub renormalize: bool,
}

/// The keys of a config, or those of a GGUF file that begin with a prefix.
#[derive(Clone, Copy)]
pub struct Keys<'a>(pub &'a Map<String, Value>, pub &'a str);

impl Keys<'_> {
    fn name(self, key: &str) -> String {
        format!("{}{key}", self.1)
    }

    /// `None` if it is absent or null.
    pub fn get<T: DeserializeOwned>(self, key: &str) -> anyhow::Result<Option<T>> {
        let value = self.0.get(&self.name(key)).filter(|value| !value.is_null());
        value
            .map(T::deserialize)
            .transpose()
            .with_context(|| format!("can't read `{}`", self.name(key)))
    }

    pub fn or<T: DeserializeOwned>(self, key: &str, default: T) -> anyhow::Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn need<T: DeserializeOwned>(self, key: &str) -> anyhow::Result<T> {
        self.get(key)?.with_context(|| format!("`{}` is missing", self.name(key)))
    }

    pub fn size(self, key: &str, default: Option<usize>) -> anyhow::Result<usize> {
        let size = default.map_or_else(|| self.need(key), |default| self.or(key, default))?;
        ensure!(
            (1..=MAX_SIZE).contains(&size),
            "`{}` is {size}, but should be from 1 to {MAX_SIZE}",
            self.name(key)
        );
        Ok(size)
    }

    pub fn layers(self, key: &str) -> anyhow::Result<usize> {
        let layers = self.size(key, None)?;
        ensure!(
            layers <= MAX_LAYERS,
            "`{}` is {layers}, past the limit of {MAX_LAYERS}",
            self.name(key)
        );
        Ok(layers)
    }

    /// Refuses a key for an unsupported feature, unless it is absent or has one of these values.
    pub fn refuse(self, key: &str, harmless: &[Value]) -> anyhow::Result<()> {
        let is_same = |a: &Value, b: &Value| a == b || a.is_number() && a.as_f64() == b.as_f64();
        match self.get::<Value>(key)? {
            Some(value) if !harmless.iter().any(|other| is_same(other, &value)) => {
                bail!("`{}` is {value}, which is not supported", self.name(key))
            }
            _ => Ok(()),
        }
    }
}

/// RoPE's frequencies before any scaling, computed in f32 as the models' own code does.
fn frequencies(base: f32, head_dim: usize) -> Vec<f32> {
    (0..head_dim / 2).map(|pair| base.powf((2 * pair) as f32 / head_dim as f32).recip()).collect()
}

impl Config {
    /// Checks the limits that involve several keys.
    fn checked(self) -> anyhow::Result<Self> {
        let Self { heads, kv_heads, head_dim, .. } = self;
        ensure!(
            heads.is_multiple_of(kv_heads),
            "its {kv_heads} key-value heads don't divide its {heads} heads"
        );
        ensure!(
            head_dim.is_multiple_of(2) && head_dim <= 256,
            "its heads have {head_dim} channels, but should have an even number up to 256"
        );
        ensure!(
            self.frequencies.iter().all(|each| each.is_finite()),
            "its RoPE frequencies are not finite"
        );
        ensure!(self.logit_divisor.is_normal(), "its logits are divided by {}", self.logit_divisor);
        for Routing { experts, top_k, .. } in self.layers.iter().filter_map(|layer| layer.routing) {
            ensure!(top_k <= experts, "it chooses {top_k} of only {experts} experts");
        }
        Ok(self)
    }
}
