use serde_json::json;

use super::*;

fn parse(config: &Value) -> Result<ModelConfig> {
    ModelConfig::parse(&config.to_string())
}

#[track_caller]
fn reads(mut config: Value, want: &str) {
    config["hidden_size"] = 64.into();
    let read = parse(&config).unwrap();
    read.routing().unwrap();
    assert_eq!(read.to_string().split_once(" k=64 ").unwrap().1, want);
}

#[track_caller]
fn refuses(result: Result<impl fmt::Debug>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn sigmoid_families_follow_their_own_keys() {
    reads(
        json!({"model_type": "deepseek_v3", "n_routed_experts": 160, "num_experts_per_tok": 6,
               "n_group": 5, "topk_group": 3, "norm_topk_prob": false, "routed_scaling_factor": 16}),
        "n=160 top_k=6 score=sigmoid groups=5 top_groups=3 renormalize=false scale=16",
    );
    reads(
        json!({"model_type": "nemotron_h", "n_routed_experts": 128, "num_experts_per_tok": 6,
               "n_groups": 8, "routed_scaling_factor": 2.5}),
        "n=128 top_k=6 score=sigmoid groups=1 top_groups=1 renormalize=true scale=2.5",
    );
    reads(
        json!({"model_type": "kimi_linear", "num_experts": 896, "num_experts_per_token": 16,
               "num_expert_group": 4, "topk_group": 2, "moe_renormalize": false,
               "moe_router_activation_func": "softmax", "routed_scaling_factor": 1.0}),
        "n=896 top_k=16 score=softmax groups=4 top_groups=2 renormalize=false scale=1",
    );
    reads(
        json!({"model_type": "minimax_m2", "num_local_experts": 256, "num_experts_per_tok": 8,
               "routed_scaling_factor": 3.0, "use_routing_bias": false}),
        "n=256 top_k=8 score=sigmoid groups=1 top_groups=1 renormalize=true scale=1 without=score_bias",
    );
    reads(
        json!({"model_type": "hy_v3", "num_experts": 192, "num_experts_per_tok": 8,
               "moe_router_use_sigmoid": true, "route_norm": false, "router_scaling_factor": 2.826}),
        "n=192 top_k=8 score=sigmoid groups=1 top_groups=1 renormalize=false scale=2.826",
    );
    reads(
        json!({"model_type": "step3p5", "moe_num_experts": 288, "moe_top_k": 8,
               "num_local_experts": 128, "moe_router_scaling_factor": 3.0}),
        "n=288 top_k=8 score=sigmoid groups=1 top_groups=1 renormalize=true scale=3",
    );
}

#[test]
fn softmax_families_follow_their_code() {
    reads(
        json!({"model_type": "longcat_flash", "n_routed_experts": 512, "zero_expert_num": 256,
               "moe_topk": 12, "routed_scaling_factor": 6.0}),
        "n=768 top_k=12 score=softmax groups=1 top_groups=1 renormalize=false scale=6",
    );
    reads(
        json!({"model_type": "gpt_oss", "num_local_experts": 128, "num_experts_per_tok": 4}),
        "n=128 top_k=4 score=softmax groups=1 top_groups=1 renormalize=true scale=1 with=bias without=score_bias",
    );
    reads(
        json!({"model_type": "qwen3_moe", "num_experts": 128, "num_experts_per_tok": 8}),
        "n=128 top_k=8 score=softmax groups=1 top_groups=1 renormalize=false scale=1 without=score_bias",
    );
}

#[test]
fn an_absent_key_has_its_default_but_a_null_one_is_off() {
    let mut config =
        json!({"model_type": "deepseek_v3", "n_routed_experts": 256, "num_experts_per_tok": 8});
    let tail = "renormalize=true scale=2.5";
    reads(config.clone(), &format!("n=256 top_k=8 score=sigmoid groups=8 top_groups=4 {tail}"));
    (config["n_group"], config["topk_group"]) = (Value::Null, Value::Null);
    reads(config, &format!("n=256 top_k=8 score=sigmoid groups=1 top_groups=1 {tail}"));
}

#[test]
fn the_text_config_wins_and_may_take_its_type_from_outside() {
    let text = json!({"hidden_size": 6144, "num_local_experts": 128, "num_experts_per_tok": 4});
    let mut config = json!({"model_type": "minimax_m3_vl", "hidden_size": 1, "text_config": text});
    let read = parse(&config).unwrap();
    assert_eq!((read.k, read.routing().unwrap().scale), (6144, 2.0));
    assert_eq!(read.required_inputs(true), ["score_bias"]);
    assert!(read.required_inputs(false).is_empty());
    config["text_config"]["model_type"] = "mixtral".into();
    assert_eq!(parse(&config).unwrap().routing().unwrap().score, Score::Softmax);
}

#[test]
fn an_unknown_model_gives_its_sizes_and_asks_for_the_rest() {
    let config = json!({"model_type": "novel", "hidden_size": 5120, "num_experts": 160,
                        "num_experts_per_tok": 6, "scoring_func": "softmax"});
    let read = parse(&config).unwrap();
    assert_eq!(
        read.settings(false, |_| false).unwrap(),
        [("k", "5120".into()), ("n", "160".into())]
    );
    refuses(read.routing(), "k=5120 n=160 top_k=6");
    refuses(
        read.settings(true, |name| name == "score"),
        "Add renormalize=true|false scale=NUMBER,",
    );
    assert!(read.settings(true, |name| ["score", "renormalize", "scale"].contains(&name)).is_ok());
}

#[test]
fn other_kinds_of_routing_are_refused_whatever_is_given() {
    for (model_type, why) in [("phimoe", "SparseMixer"), ("deepseek_v4", "hash layers")] {
        let config = json!({"model_type": model_type, "hidden_size": 64, "num_local_experts": 16});
        let read = parse(&config).unwrap();
        refuses(read.settings(true, |_| true), why);
        assert!(read.settings(false, |_| false).is_ok());
    }
}

#[test]
fn a_bad_config_names_its_cause() {
    refuses(parse(&json!({"model_type": "llama", "hidden_size": 4096})), "(llama) is dense");
    refuses(parse(&json!({"hidden_size": 64, "num_experts": null})), "is dense");
    refuses(parse(&json!({"num_experts": 8})), "`hidden_size` is missing");
    refuses(parse(&json!({"hidden_size": 64, "num_experts": -8})), "`num_experts` is -8, but");
    refuses(parse(&json!([1])), "not a JSON config");
    let config = json!({"model_type": "kimi_k2", "hidden_size": 64, "n_routed_experts": 8,
                        "scoring_func": "relu"});
    refuses(parse(&config), "`scoring_func` is \"relu\"");
    refuses(ModelConfig::read("no/such/config.json"), "no/such/config.json");
}

#[test]
fn a_config_reads_the_same_however_it_was_saved() {
    let text = "{\r\n\"model_type\": \"mixtral\", \"hidden_size\": 64.0, \"num_local_experts\": 8,\r\n\
                \"time_step_limit\": [NaN, -Infinity, Infinity]}";
    let marked = format!("\u{feff}{text}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    for bytes in [text.as_bytes(), marked.as_bytes(), &utf16] {
        std::fs::write(folder.path().join("config.json"), bytes).unwrap();
        let read = ModelConfig::read(folder.path()).unwrap();
        assert_eq!((read.k, read.n), (64, 8));
    }
}
