//! A `config.json`, with the defaults that transformers gives each family.

use std::f32::consts::TAU;

use anyhow::{bail, ensure};
use kdsl::DType;
use serde_json::{Map, Value, json};

use super::{Config, Keys, Mlp, Routing, frequencies};
use crate::{harness::unknown, operators::experts::Gate};

const FAMILIES: [&str; 5] = ["llama", "qwen3", "mixtral", "qwen3_moe", "granitemoe"];

impl Config {
    pub fn from_transformers(root: &Map<String, Value>) -> anyhow::Result<Self> {
        let keys = Keys(root, "");
        let family: String = keys.need("model_type")?;
        ensure!(FAMILIES.contains(&&*family), unknown("`model_type`", &family, FAMILIES));
        let (is_qwen, is_mixtral) = (family.starts_with("qwen3"), family == "mixtral");
        keys.refuse("quantization_config", &[])?;
        keys.refuse("partial_rotary_factor", &[json!(1)])?;
        keys.refuse("use_sliding_window", &[json!(false)])?;
        for kind in keys.or("layer_types", Vec::<String>::new())? {
            ensure!(kind == "full_attention", "`layer_types` has {kind}, which is not supported");
        }

        let (hidden, heads) =
            (keys.size("hidden_size", None)?, keys.size("num_attention_heads", None)?);
        // In transformers a null means `heads`, and an absent key means the family's default.
        let kv_heads = match &*family {
            _ if root.contains_key("num_key_value_heads") => heads,
            "mixtral" => 8,
            "qwen3_moe" => 4,
            "qwen3" => 32,
            _ => heads,
        };
        let head_dim =
            keys.size("head_dim", Some(if family == "qwen3" { 128 } else { hidden / heads }))?;
        let longest = if is_mixtral {
            131_072
        } else if is_qwen {
            32_768
        } else {
            2048
        };
        // Sliding-window attention equals full attention while a sequence fits the window.
        let window = keys.get::<usize>("sliding_window")?.filter(|_| is_mixtral);
        let positions = keys.or("max_position_embeddings", longest)?;
        let (context, context_key) = match window {
            Some(window) if window < positions => (window, "sliding_window"),
            _ => (positions, "max_position_embeddings"),
        };
        let granite = |key| if family == "granitemoe" { keys.or(key, 1f32) } else { Ok(1.0) };
        let dtype = keys.get::<String>("dtype")?.or(keys.get("torch_dtype")?);
        Self {
            vocab: keys.size("vocab_size", None)?,
            hidden,
            heads,
            kv_heads: keys.size("num_key_value_heads", Some(kv_heads))?,
            head_dim,
            context,
            context_key: context_key.into(),
            layers: layers(keys, &family)?,
            activation: match &*keys.or("hidden_act", String::from("silu"))? {
                "silu" | "swish" => Gate::Silu,
                "gelu" => Gate::Gelu,
                "gelu_new" | "gelu_pytorch_tanh" => Gate::GeluTanh,
                other => bail!("`hidden_act` is {other}, which is not supported"),
            },
            epsilon: keys.or("rms_norm_eps", if is_mixtral { 1e-5 } else { 1e-6 })?,
            frequencies: rope(keys, if is_mixtral { 1e6 } else { 1e4 }, head_dim)?,
            interleaved: false,
            normalises_heads: is_qwen,
            attention_bias: Some(!is_mixtral && keys.or("attention_bias", false)?),
            mlp_bias: Some(family == "llama" && keys.or("mlp_bias", false)?),
            is_tied: Some(keys.or("tie_word_embeddings", false)?),
            embedding_scale: granite("embedding_multiplier")?,
            residual_scale: granite("residual_multiplier")?,
            score_scale: (family == "granitemoe")
                .then(|| granite("attention_multiplier"))
                .transpose()?,
            logit_divisor: granite("logits_scaling")?,
            dtype: match dtype.as_deref() {
                Some("bfloat16") => DType::BF16,
                Some("float16") => DType::F16,
                _ => DType::F32,
            },
            stops: Self::stops(root)?,
            family,
        }
        .checked()
    }

    /// The `eos_token_id` of a config or of a `generation_config.json`: one token, or several.
    pub fn stops(root: &Map<String, Value>) -> anyhow::Result<Vec<u32>> {
        let (keys, key) = (Keys(root, ""), "eos_token_id");
        let one = keys
            .get::<i64>(key)
            .map(|one| one.and_then(|one| one.try_into().ok()).into_iter().collect());
        one.or_else(|_| keys.need(key))
    }
}

fn layers(keys: Keys, family: &str) -> anyhow::Result<Vec<Mlp>> {
    let count = keys.layers("num_hidden_layers")?;
    let dense = || anyhow::Ok(Mlp { width: keys.size("intermediate_size", None)?, routing: None });
    if matches!(family, "llama" | "qwen3") {
        return Ok(vec![dense()?; count]);
    }
    let is_qwen = family == "qwen3_moe";
    let named = if is_qwen && keys.0.contains_key("num_experts") {
        "num_experts"
    } else {
        "num_local_experts"
    };
    let routing = Some(Routing {
        experts: keys.size(named, Some(if is_qwen { 128 } else { 8 }))?,
        top_k: keys.size("num_experts_per_tok", Some(if is_qwen { 8 } else { 2 }))?,
        renormalize: !is_qwen || keys.or("norm_topk_prob", false)?,
    });
    if !is_qwen {
        return Ok(vec![Mlp { routing, ..dense()? }; count]);
    }
    let routed = Mlp { width: keys.size("moe_intermediate_size", Some(768))?, routing };
    let (step, plain) = (
        keys.size("decoder_sparse_step", Some(1))?,
        keys.or("mlp_only_layers", Vec::<usize>::new())?,
    );
    (0..count)
        .map(|at| if (at + 1) % step == 0 && !plain.contains(&at) { Ok(routed) } else { dense() })
        .collect()
}

fn rope(keys: Keys, base: f32, head_dim: usize) -> anyhow::Result<Vec<f32>> {
    let older = keys.get::<Map<String, Value>>("rope_scaling")?;
    let name = if older.is_some() { "rope_scaling" } else { "rope_parameters" };
    let nested =
        keys.or(name, Map::new())?.into_iter().map(|(key, value)| (format!("{name}.{key}"), value));
    let (nested, prefix) = (nested.collect(), format!("{name}."));
    let own = Keys(&nested, &prefix);
    own.refuse("partial_rotary_factor", &[json!(1)])?;
    let plain =
        frequencies(own.or("rope_theta", keys.or("rope_theta", base)?)?, head_dim).into_iter();
    match &*own.or("rope_type", own.or("type", String::from("default"))?)? {
        "default" => Ok(plain.collect()),
        "linear" => own.need("factor").map(|factor: f32| plain.map(|each| each / factor).collect()),
        "llama3" => {
            let [factor, low, high, trained] = [
                "factor",
                "low_freq_factor",
                "high_freq_factor",
                "original_max_position_embeddings",
            ]
            .map(|key| own.need::<f32>(key));
            let (factor, low, high, trained) = (factor?, low?, high?, trained?);
            // High frequencies are kept, low ones are divided by `factor`, and those between are
            // interpolated.
            let scaled = |each: f32| {
                let kept = ((trained * each / TAU - low) / (high - low)).clamp(0.0, 1.0);
                (1.0 - kept) * each / factor + kept * each
            };
            Ok(plain.map(scaled).collect())
        }
        other => bail!("`{name}` has the type {other}, which is not supported"),
    }
}
