//! `check` and `bench`: which cases run, and what is said of them.

use serde_json::{Value, json};

use crate::{SMALL, Shell, column};

#[test]
fn a_check_has_the_documented_shape() {
    let shell = Shell::new();
    let document = shell.json(&format!("check {SMALL} --device cpu --threads 2 --repeat 2"));
    assert_eq!(document["format"], 1);
    assert_eq!(
        (&document["device"]["kind"], &document["device"]["threads"]),
        (&json!("cpu"), &json!(2))
    );
    assert_eq!(document["compiles"], json!({ "built": 1, "from_disk": 0 }));
    assert_eq!(column(&document, "/case"), ["router/m=3,k=64,n=5"]);
    let result = &document["results"][0];
    assert_eq!(
        [&result["op"], &result["status"], &result["params"]["x_dtype"]],
        ["router", "ok", "bf16"]
    );
    assert!(result["params"]["schedule"].is_string() && result["timings"].is_null());
    assert!((0.0..1.0).contains(&result["error_over_bound"].as_f64().unwrap()));
    assert_eq!(
        result["metrics"]["bandwidth"]["amount"],
        f64::from(2 * 3 * 64 + 4 * 5 * 64 + 4 * 3 * 5)
    );

    let again = shell.json(&format!("check {SMALL} --device cpu"));
    assert_eq!(again["compiles"], json!({ "built": 0, "from_disk": 1 }));
    assert_eq!(again["results"][0]["error_over_bound"], result["error_over_bound"]);
    let reseeded = shell.json(&format!("check {SMALL} --device cpu --seed 1"));
    assert_ne!(reseeded["results"][0]["error_over_bound"], result["error_over_bound"]);
}

#[test]
fn a_bench_times_the_rival_and_the_floors() {
    let shell = Shell::sharing_kernels();
    let document = shell.json(&format!("bench {SMALL} --device cpu --time 1 --html page.html"));
    let result = &document["results"][0];
    for contender in ["kdsl", "handwritten", "copy", "empty"] {
        let [low, median, high] = ["p10_us", "median_us", "p90_us"]
            .map(|key| result["timings"][contender][key].as_f64().unwrap());
        assert!(0.0 < low && low <= median && median <= high, "{contender}");
    }
    assert_eq!((&result["cache"], &result["allocations"]), (&json!("warm"), &json!(0)));
    let number = |pointer| result.pointer(pointer).and_then(Value::as_f64).unwrap();
    let bytes = number("/metrics/bandwidth/per_second") * number("/timings/kdsl/median_us") / 1e6;
    assert!((bytes / number("/metrics/bandwidth/amount") - 1.0).abs() < 1e-9);
    assert!(std::fs::read_to_string(shell.path("page.html")).unwrap().contains("<svg"));
}

#[test]
fn the_simulator_counts_and_never_times() {
    let document = Shell::new().json(&format!("bench {SMALL} --device sim"));
    let result = &document["results"][0];
    assert!(result["timings"].is_null() && result["cache"].is_null());
    assert!(result["counters"]["global_load_bytes"].as_u64() >= Some(2 * 3 * 64 + 4 * 5 * 64));
    assert_eq!(result["rivals"]["handwritten"]["counters"]["global_store_bytes"], 4 * 3 * 5);
}

#[test]
fn a_point_that_the_device_cannot_take_is_skipped() {
    let document = Shell::new().json(&format!("check {SMALL} block=128,2048 --device sim"));
    assert_eq!(column(&document, "/status"), ["ok", "skipped"]);
    assert_eq!(column(&document, "/params/block"), [128, 2048]);
    assert!(document["results"][1]["error"].as_str().unwrap().contains("1024"));
}

#[test]
fn one_case_without_memory_leaves_the_rest_to_run() {
    let shell = Shell::new();
    let case = |name, m: u64| json!({ "name": name, "attrs": { "m": m, "k": 4096, "n": 5 } });
    shell.save(
        "f.json",
        &json!({ "op": "router", "cases": [case("huge", 1 << 30), case("small", 1)] }),
    );
    let document = shell.ops("check f.json --device cpu --json").exits(1).json();
    assert_eq!(column(&document, "/status"), ["error", "ok"]);
}

#[test]
fn a_case_file_brings_its_own_tensors_and_metrics() {
    let shell = Shell::new();
    let tensor = |shape: &[usize]| json!({ "shape": shape, "dtype": "float16", "dist": "normal" });
    let case = json!({
        "name": "broadcast", "colour": "red", "attrs": { "epsilon": 1e-5 }, "tunables": { "UNROLL": 2 },
        "inputs": { "inputT": tensor(&[2, 3, 7]), "skipT": tensor(&[3, 7]), "gammaT": tensor(&[7]) },
        "outputs": { "outputT": tensor(&[2, 3, 7]) },
        "bench": { "metrics": [{ "type": "gflops", "name": "sums", "value": "2 * numel(shapes.inputT)" }] },
    });
    shell.save("f.json", &json!({ "cases": [case] }));
    let ran = shell.ops("check f.json --device cpu --json").exits(0);
    assert!(ran.stderr.contains("`colour`") && ran.stderr.contains("`unroll`"), "{}", ran.stderr);
    let result = &ran.json()["results"][0];
    assert_eq!((&result["op"], &result["params"]["rows"]), (&json!("skip-rmsnorm"), &json!(6)));
    assert_eq!(result["metrics"], json!({ "sums": { "type": "gflops", "amount": 84.0 } }));
    assert!(result["tensors"]["residual"].is_null());
}

#[test]
fn a_model_sets_the_parameters_and_the_user_overrides_them() {
    let shell = Shell::new();
    let config = json!({ "model_type": "mixtral", "hidden_size": 64, "num_local_experts": 8, "num_experts_per_tok": 2 });
    shell.save("config.json", &config);
    let ran =
        shell.ops("check router-topk --model config.json m=2 top_k=3 --device cpu --json").exits(0);
    assert!(ran.stderr.contains("mixtral: k=64 n=8 top_k=2"), "{}", ran.stderr);
    let name = "router-topk/m=2,k=64,n=8,top_k=3,score=softmax,without=score_bias";
    assert_eq!(column(&ran.json(), "/case"), [name]);
}

#[test]
fn a_name_that_only_an_operator_left_out_has_is_a_warning() {
    let line = "check mixtral --op router m=1 k=8 n=4 top_k=3 --device cpu";
    let warned = Shell::new().ops(line).exits(0).stderr;
    assert!(warned.contains("`top_k` means nothing to router"), "{warned}");
}

#[test]
fn a_tunable_that_cannot_work_is_named_and_its_sweep_goes_on() {
    let (shell, case) = (Shell::new(), "linear m=1 k=64 n=8 --device sim");
    shell
        .ops(&format!("check {case} warps=33"))
        .refuses("`warps=33` can't work in linear on sm_90");
    let swept = shell.json(&format!("check {case} warps=33,3"));
    assert_eq!(column(&swept, "/status"), ["skipped", "ok"]);
}
