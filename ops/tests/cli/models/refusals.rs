//! What is refused before any work.

use std::fs;

use serde_json::{Value, json};

use super::tiny::Tiny;
use crate::Shell;

#[track_caller]
fn refuses(shell: &Shell, line: &str, cause: &str) {
    shell
        .ops_after("export KDSL_OFFLINE=1 HF_HOME=hub", &format!("{line} --device cpu"))
        .refuses(cause);
    assert!(!shell.path("cache/kernels").exists(), "`{line}` compiled a kernel");
}

#[test]
fn a_config_that_asks_for_too_much() {
    let (shell, model) = (Shell::new(), Tiny::new("mixtral", json!({})));
    model.save(&shell, "m");
    for (key, value, cause) in [
        ("model_type", json!("gemma"), "unknown `model_type` `gemma`; choose from llama"),
        ("hidden_act", json!("relu2"), "`hidden_act` is relu2"),
        ("rope_scaling", json!({ "type": "yarn" }), "`rope_scaling` has the type yarn"),
        (
            "rope_parameters",
            json!({ "rope_type": "llama3" }),
            "`rope_parameters.factor` is missing",
        ),
        ("quantization_config", json!({ "bits": 4 }), "`quantization_config` is"),
        ("partial_rotary_factor", json!(0.5), "`partial_rotary_factor` is 0.5"),
        ("layer_types", json!(["sliding_attention"]), "`layer_types` has sliding_attention"),
        ("sliding_window", json!(16), "its `sliding_window` is 16"),
        ("hidden_size", json!("64"), "can't read `hidden_size`"),
        ("num_attention_heads", json!(0), "`num_attention_heads` is 0"),
        ("num_key_value_heads", json!(3), "don't divide"),
        ("num_experts_per_tok", json!(9), "chooses 9 of only 5"),
        ("vocab_size", Value::Null, "`vocab_size` is missing"),
        ("num_hidden_layers", json!(3), "no tensor `model.layers.2.self_attn.q_proj.weight`"),
        (
            "intermediate_size",
            json!(33),
            "w1.weight` is [32, 64], but the model's config makes it [33, 64]",
        ),
    ] {
        let mut config = model.config.clone();
        config[key] = value;
        shell.save("m/config.json", &config);
        refuses(&shell, "generate m --tokens 1,2", cause);
    }
}

#[test]
fn a_request_that_the_model_or_the_machine_cannot_meet() {
    let (shell, mut model) = (Shell::new(), Tiny::new("mixtral", json!({})));
    model.save(&shell, "m");
    model.save_gguf(&shell, "sliding.gguf", &[("llama.attention.sliding_window", 128)]);
    model.save_gguf(&shell, "short.gguf", &[("llama.block_count", 1)]);
    model.save_gguf(&shell, "m.gguf", &[]);
    let whole = fs::read(shell.path("m.gguf")).unwrap();
    shell.write("cut.gguf", &whole[..whole.len() - 99]);
    fs::create_dir(shell.path("huge")).unwrap();
    let huge = json!({ "model_type": "llama", "vocab_size": 99, "hidden_size": 65536, "intermediate_size": 1 << 20,
                       "num_hidden_layers": 999, "num_attention_heads": 512 });
    shell.save("huge/config.json", &huge);
    for (line, cause) in [
        ("generate m --tokens 5,261", "the token 261 is past the vocabulary, which has 261"),
        ("generate m --tokens 5,x", "`x` is not a token's number"),
        ("generate m --tokens ,", "a prompt is empty"),
        ("generate m --tokens 1,2 --max-tokens 600", "601 tokens are past the model's context"),
        ("generate m --prompt hi", "tokenizer.json"),
        ("generate m --tokens 1 dtype=i8", "`dtype` is `i8`"),
        ("generate m --tokens 1 batch=2", "unknown setting `batch`"),
        ("generate m --tokens 1 --temperature -1", "--temperature is -1"),
        ("generate m --tokens 1 --logits m/model.safetensors", "model.safetensors"),
        ("generate huge --tokens 1", "has no safetensors or GGUF file"),
        ("generate nobody/nothing --tokens 1", "KDSL_OFFLINE forbids"),
        ("generate gone.gguf --tokens 1", "gone.gguf: no such file or folder"),
        ("generate cut.gguf --tokens 1", "is truncated"),
        ("generate sliding.gguf --tokens 1", "`llama.attention.sliding_window` is 128"),
        ("generate short.gguf --tokens 1", "has the tensor `blk.1."),
        ("perplexity m.gguf --data m/config.json --context 599", "and a chunk takes 599"),
        ("bench serve", "needs --model"),
        ("bench serve --model huge", "the model's weights take"),
        ("bench serve --model m layers=3", "should be from 1 to 2"),
        ("bench serve --model m --swap router=fastest", "unknown router-topk rival `fastest`"),
        ("bench router --swap router=handwritten", "--swap is for `serve`"),
    ] {
        refuses(&shell, line, cause);
    }
}
