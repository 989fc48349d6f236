//! Each mistake gets one clear message and exit 2.

use serde_json::json;

use crate::{Ran, SMALL, Shell};

#[test]
fn mistakes_on_the_command_line_are_named() {
    let shell = Shell::new();
    for (line, words) in [
        ("check routr", "`routr`; choose from router, "),
        ("emit routr", "unknown operator `routr`"),
        ("check m=4", "name an operator"),
        ("check router blok=128", "`blok`; choose from m, k, n, "),
        ("check router m=four", "`m` is `four`, but should be a whole number"),
        ("check router m=-1", "from 0 to"),
        ("check router m=1 m=2", "set twice"),
        ("check router k=0", "`k` is `0`"),
        ("check router m=8..1", "backwards"),
        ("check router m=1..1000 k=1..1000", "limit of 100000"),
        ("check router x_dtype=f64", "one of f32, f16, bf16"),
        ("check router block=0", "`block` is `0`"),
        ("check router m=1 schedule=quick", "quick"),
        ("check router with=gamma", "choose from bias"),
        ("check router --filter nothing", "no case is left by --filter nothing"),
        ("check router --preset stress", "no case is left by --preset stress"),
        ("check router --device gpu", "auto, cuda, cuda:N, cpu and sim"),
        ("check router --device cuda:99", ""),
        ("check router --device cpu --arch sm_90", "can't run code for sm_90"),
        ("check router --device cpu --threads 0", "from 1 to"),
        ("check router m=1000000000 k=1000000 n=8", "the limit here is"),
        ("check missing.json", "missing.json"),
        ("check skip-rmsnorm epsilon=nan", "finite"),
        ("check router-topk m=1 k=8 n=4 top_k=5", "top_k"),
        ("check skip-rmsnorm --model config.json", "none of skip-rmsnorm"),
        ("emit router m=1,2", "one value"),
        ("emit router --arch sm_75", "sm_80"),
        ("emit router --target c --arch sm_90", "cuda or ptx"),
        ("emit router block=2048", "1024"),
        ("explain router --arch avx2", "for GPUs"),
        ("tune router --device sim", "can't tune"),
    ] {
        println!("ops {line}");
        shell.ops(line).refuses(words);
    }
}

#[test]
fn missing_compilers_are_named() {
    let shell = Shell::new();
    for (device, variable) in [("cpu", "CC"), ("sim", "KDSL_NVRTC")] {
        let mut command = shell.command(&format!("check {SMALL} --device {device}"));
        Ran::from(command.env(variable, shell.path("absent")).output().unwrap()).refuses(variable);
    }
}

#[test]
fn a_bad_case_file_names_the_case_and_the_key() {
    let shell = Shell::new();
    let tensor = |shape: &[usize]| json!({ "shape": shape, "dtype": "f32" });
    let x = tensor(&[2, 8]);
    for (case, words) in [
        (json!({ "op": "softmax" }), "`op`: unknown operator `softmax`"),
        (json!({ "op": "router", "attrs": { "m": 1, "k": 8 } }), "router needs a value for `n`"),
        (json!({ "op": "router", "attrs": { "m": 1.5 } }), "`attrs.m`: `m` is `1.5`"),
        (json!({ "op": "router", "inputs": { "x": x } }), "router needs the tensor `weight`"),
        (json!({ "inputs": { "x": x, "weight": x } }), "the inputs [x, weight] fit router and "),
        (
            json!({ "op": "router", "inputs": { "x": x, "weight": tensor(&[3, 9]) } }),
            "`weight` is f32[3, 9], but should be f32[3, 8] (k = 8 from `x`)",
        ),
        (
            json!({ "op": "gated-rel-pos-bias", "inputs": { "tokenOffsetT": x } }),
            "`inputs`: gated-rel-pos-bias refuses `token_offset`",
        ),
    ] {
        shell.save("f.json", &json!({ "cases": [case] }));
        shell.ops("check f.json").refuses(&format!("f.json: case `case-1`: {words}"));
    }
}

#[test]
fn a_model_without_a_known_router_is_refused() {
    let shell = Shell::new();
    shell.save("dense.json", &json!({ "model_type": "llama", "hidden_size": 64 }));
    shell.ops("check router --model dense.json").refuses("dense");
    shell.save("new.json", &json!({ "model_type": "novel", "hidden_size": 64, "num_experts": 8 }));
    shell.ops("check router-topk --model new.json").refuses("score=");
}
