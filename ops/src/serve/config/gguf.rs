//! A GGUF file's metadata, as llama.cpp reads it.

use anyhow::ensure;
use kdsl::DType;
use serde_json::{Map, Value, json};

use super::{Config, Keys, Mlp, Routing, frequencies};
use crate::{files::TensorFile, harness::unknown, operators::experts::Gate};

/// Mixtral is a `llama` that has experts.
const ARCHITECTURES: [&str; 4] = ["llama", "qwen3", "qwen3moe", "granitemoe"];

impl Config {
    pub fn from_gguf(metadata: &Map<String, Value>, file: &TensorFile) -> anyhow::Result<Self> {
        let family: String = Keys(metadata, "general.").need("architecture")?;
        ensure!(
            ARCHITECTURES.contains(&&*family),
            unknown("`general.architecture`", &family, ARCHITECTURES)
        );
        let (prefix, is_qwen) = (format!("{family}."), family.starts_with("qwen3"));
        let keys = Keys(metadata, &prefix);
        let (hidden, heads) =
            (keys.size("embedding_length", None)?, keys.size("attention.head_count", None)?);
        let head_dim = keys.size("attention.key_length", Some(hidden / heads))?;
        keys.refuse("attention.value_length", &[json!(head_dim)])?;
        keys.refuse("rope.dimension_count", &[json!(head_dim)])?;
        keys.refuse("rope.scaling.type", &[json!("none"), json!("linear")])?;
        keys.refuse("attention.sliding_window", &[json!(0)])?;

        let mut frequencies = frequencies(keys.or("rope.freq_base", 1e4)?, head_dim);
        if keys.or("rope.scaling.type", String::new())? == "linear" {
            let factor = keys.or("rope.scaling.factor", 1f32)?;
            frequencies.iter_mut().for_each(|each| *each /= factor);
        }
        if file.has("rope_freqs.weight") {
            let divisors = file.tensor("rope_freqs.weight")?;
            ensure!(
                divisors.shape() == [head_dim / 2],
                "`rope_freqs.weight` is {divisors:?}, but a head has {} pairs",
                head_dim / 2
            );
            frequencies.iter_mut().zip(divisors.to_f64()).for_each(|(each, by)| *each /= by as f32);
        }
        let routing = match keys.or("expert_count", 0usize)? {
            0 => None,
            _ => Some(Routing {
                experts: keys.size("expert_count", None)?,
                top_k: keys.size("expert_used_count", None)?,
                renormalize: true,
            }),
        };
        let width = keys.size(
            if family == "qwen3moe" { "expert_feed_forward_length" } else { "feed_forward_length" },
            None,
        )?;
        // 0 stands for a scale that the model doesn't have.
        let scale = |key| keys.get::<f32>(key).map(|scale| scale.filter(|&scale| scale != 0.0));
        let table = file.find("token_embd.weight")?;
        let stops = ["eos", "eot", "eom"]
            .map(|name| Keys(metadata, "tokenizer.ggml.").get(&format!("{name}_token_id")));
        Self {
            vocab: keys.size("vocab_size", table.layout.shape.first().copied())?,
            hidden,
            heads,
            kv_heads: keys.size("attention.head_count_kv", Some(heads))?,
            head_dim,
            context: keys.need("context_length")?,
            context_key: keys.name("context_length"),
            layers: vec![Mlp { width, routing }; keys.layers("block_count")?],
            activation: Gate::Silu,
            epsilon: keys.need("attention.layer_norm_rms_epsilon")?,
            frequencies,
            // The converter reorders the rows of q and k, so that pairs are neighbours.
            interleaved: !is_qwen,
            normalises_heads: is_qwen,
            attention_bias: None,
            mlp_bias: None,
            is_tied: None,
            embedding_scale: scale("embedding_scale")?.unwrap_or(1.0),
            residual_scale: scale("residual_scale")?.unwrap_or(1.0),
            score_scale: scale("attention.scale")?,
            logit_divisor: scale("logit_scale")?.unwrap_or(1.0),
            dtype: if table.block_format.is_some() { DType::BF16 } else { table.layout.dtype },
            stops: stops.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>()?,
            family,
        }
        .checked()
    }
}
