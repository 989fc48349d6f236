//! Configs with one key wrong: each is read, or refused with an error, and none panics.

use std::io::Write;

use itertools::iproduct;
use serde_json::json;

use super::*;
use crate::files::TensorFile;

fn wrong_values() -> Vec<Value> {
    let all =
        json!([null, true, "", "linear", -1, 0, 1, 3, 0.5, 1e39, 1025, u64::MAX, [], [0], {}]);
    all.as_array().unwrap().clone()
}

fn with(sound: &Value, key: &str, value: &Value) -> Map<String, Value> {
    let mut config = sound.as_object().unwrap().clone();
    config.insert(key.into(), value.clone());
    config
}

/// Gives each key each wrong value. Whatever is accepted must have sizes that a decoder can use.
fn spoil_each_key(sound: &Value, read: impl Fn(&Map<String, Value>) -> anyhow::Result<Config>) {
    read(sound.as_object().unwrap()).unwrap();
    let mut refused = 0;
    for (key, value) in iproduct!(sound.as_object().unwrap().keys(), &wrong_values()) {
        let Ok(config) = read(&with(sound, key, value)) else {
            refused += 1;
            continue;
        };
        let Config { vocab, hidden, heads, kv_heads, head_dim, layers, frequencies, .. } = config;
        let sizes = [vocab, hidden, heads, kv_heads, head_dim, layers.len(), layers[0].width];
        assert!(sizes.iter().all(|size| (1..=MAX_SIZE).contains(size)), "{key} = {value}");
        assert!(heads % kv_heads == 0 && 2 * frequencies.len() == head_dim, "{key} = {value}");
    }
    assert!(refused > 100, "only {refused} were refused");
}

fn transformers(family: &str) -> Value {
    json!({
        "model_type": family, "vocab_size": 99, "hidden_size": 64, "intermediate_size": 32,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16,
        "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8,
        "decoder_sparse_step": 1, "mlp_only_layers": [1], "max_position_embeddings": 64,
        "sliding_window": 32, "rope_theta": 100, "rms_norm_eps": 1e-5, "logits_scaling": 2,
        "eos_token_id": [1, 2], "torch_dtype": "float16", "hidden_act": "silu",
        "rope_scaling": { "rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                          "high_freq_factor": 4, "original_max_position_embeddings": 32 },
    })
}

#[test]
fn a_config_json_with_any_key_wrong_is_read_or_refused() {
    for family in ["llama", "qwen3", "mixtral", "qwen3_moe", "granitemoe"] {
        spoil_each_key(&transformers(family), Config::from_transformers);
    }
}

#[test]
fn gguf_metadata_with_any_key_wrong_is_read_or_refused() {
    // Only the embedding table's header is read from the file, so safetensors will do.
    let header = r#"{"token_embd.weight":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}"#;
    let mut file = tempfile::Builder::new().suffix(".safetensors").tempfile().unwrap();
    let length = (header.len() as u64).to_le_bytes();
    file.write_all(&[&length[..], header.as_bytes(), &[0; 8]].concat()).unwrap();
    let tensors = TensorFile::open(file.path()).unwrap();
    let sound = json!({
        "general.architecture": "llama", "llama.embedding_length": 64, "llama.block_count": 2,
        "llama.attention.head_count": 4, "llama.attention.head_count_kv": 2,
        "llama.attention.key_length": 16, "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.feed_forward_length": 32, "llama.context_length": 64, "llama.vocab_size": 2,
        "llama.expert_count": 4, "llama.expert_used_count": 2, "llama.logit_scale": 2,
        "llama.rope.freq_base": 100, "llama.rope.scaling.type": "linear",
        "llama.rope.scaling.factor": 2, "tokenizer.ggml.eos_token_id": 1,
    });
    spoil_each_key(&sound, |metadata| Config::from_gguf(metadata, &tensors));
}

#[test]
fn each_limit_is_refused_by_name() {
    for (key, value, cause) in [
        ("vocab_size", json!(MAX_SIZE + 1), "`vocab_size` is 4194305, but should be from 1"),
        ("num_hidden_layers", json!(1025), "`num_hidden_layers` is 1025, past the limit of 1024"),
        ("head_dim", json!(258), "its heads have 258 channels"),
        ("head_dim", json!(15), "its heads have 15 channels"),
        ("rope_theta", json!(-1), "its RoPE frequencies are not finite"),
        ("logits_scaling", json!(0), "its logits are divided by 0"),
    ] {
        let config = with(&transformers("granitemoe"), key, &value);
        let error = Config::from_transformers(&config).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
