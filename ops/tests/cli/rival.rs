//! `bench --rival`, with a router of the user's own.

use serde_json::{Value, json};

use crate::{Shell, column};

pub const CUDA: &str = r#"extern "C" __global__ void mine(const float *x, const float *w, float *y, int n) {
  float sum = 0;
  for (int i = 0; i < K; i++) sum += x[blockIdx.x * K + i] * w[threadIdx.x * K + i];
  y[blockIdx.x * n + threadIdx.x] = sum;
}"#;

const C: &str = "#include <stdint.h>
void mine(const uint64_t *args, int first, int end, void *scratch) {
  const float *x = (const float *)args[0], *w = (const float *)args[1];
  int n = (int)args[3];
  for (int row = first; row < end; row++)
    for (int e = 0; e < n; e++) {
      float sum = 0;
      for (int i = 0; i < K; i++) sum += x[row * K + i] * w[e * K + i];
      ((float *)args[2])[row * n + e] = sum;
    }
}";

pub const BENCH: &str = "bench router m=1,2 k=16 n=4 x_dtype=f32 --time 1 --rival mine.json";

pub fn shell(source: &str, block: Value, change: impl FnOnce(&mut Value)) -> Shell {
    let shell = Shell::sharing_kernels();
    let mut manifest = json!({
        "source": source, "entry": "mine", "defines": { "K": "k" }, "grid": ["m"], "block": [block],
        "args": [{ "tensor": "x" }, { "tensor": "weight" }, { "tensor": "logits" }, { "i32": "n" }],
    });
    change(&mut manifest);
    shell.save("mine.json", &manifest);
    shell.write("mine.cu", CUDA);
    shell.write("mine.c", C);
    shell
}

#[test]
fn a_right_kernel_is_timed_and_gets_a_verdict() {
    let document = shell("mine.c", json!(1), |_| {}).json(&format!("{BENCH} --device cpu"));
    assert!(column(&document, "/timings/rival/median_us").iter().all(Value::is_f64));
    assert!(column(&document, "/rivals/rival/verdict").iter().all(Value::is_string));
}

#[test]
fn a_wrong_kernel_fails_and_is_not_timed() {
    let shell = shell("mine.c", json!(1), |manifest| manifest["defines"]["K"] = "k - 1".into());
    let document = shell.ops(&format!("{BENCH} --device cpu --json")).exits(1).json();
    let result = &document["results"][0];
    assert!(result["timings"]["rival"].is_null() && result["timings"]["kdsl"].is_object());
    assert!(result["error"].as_str().unwrap().contains("logits[0, 0] is"));
}

#[test]
fn the_simulator_names_the_line_of_a_fault() {
    let shell = shell("mine.cu", json!("n"), |manifest| manifest["grid"][0] = 2.into());
    let document = shell.ops(&format!("{BENCH} --device sim --json")).exits(1).json();
    assert_eq!(column(&document, "/status"), ["failed", "ok"]);
    let fault = &document["results"][0]["faults"][0];
    assert_eq!(fault["kind"], "out-of-bounds");
    assert!(fault["message"].as_str().unwrap().contains("mine.cu:3"), "{fault}");
}

#[test]
fn on_the_simulator_each_rival_has_a_row() {
    let shell = shell("mine.cu", json!("n"), |manifest| manifest["grid"][0] = 2.into());
    let text = shell.ops(&format!("{BENCH} --device sim")).exits(1).stdout;
    let statuses = |kernel: &str| {
        let rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let status = |row: Vec<&str>| {
            let at = row.iter().take(2).position(|&cell| cell == kernel)?;
            Some(row[at + 1].to_owned())
        };
        rows.filter_map(status).collect::<Vec<_>>()
    };
    assert_eq!(statuses("kdsl"), ["ok", "ok"], "{text}");
    assert_eq!(statuses("rival"), ["failed", "ok"], "{text}");
}

#[test]
fn a_bad_manifest_is_refused() {
    for (key, value, words) in [
        ("grid", json!(["tokens"]), "there is no `tokens`; the names are m, k, n"),
        ("args", json!([{ "tensor": "w" }]), "choose from x, weight, logits"),
        ("defines", json!({ "K\nint": 1 }), "names and numbers"),
        ("source", json!("mine.cu"), "runs on `cuda` or `sim`"),
        ("outputs", json!({ "logits": { "shape": [9, 4], "dtype": "f32" } }), "no case"),
    ] {
        let shell = shell("mine.c", json!(1), |manifest| manifest[key] = value);
        shell.ops(&format!("{BENCH} --device cpu")).refuses(words);
    }
}

/// The error of the first case, in which this edit of the C must cost the rival its time.
fn fails_with(old: &str, new: &str, change: impl FnOnce(&mut Value)) -> String {
    let shell = shell("mine.c", json!(1), change);
    shell.write("mine.c", C.replace(old, new));
    let document = shell.ops(&format!("{BENCH} --device cpu --json")).exits(1).json();
    let result = &document["results"][0];
    assert!(
        result["timings"]["rival"].is_null() && result["timings"]["kdsl"].is_object(),
        "{result}"
    );
    result["error"].as_str().unwrap().into()
}

#[test]
fn a_kernel_that_overwrites_an_input_fails() {
    let error =
        fails_with("= sum;", "= sum;\n if (e == n - 1) ((float *)x)[row * K + 3] = 7;", |_| {});
    assert!(error.contains("element 3 of the input `x` was overwritten"), "{error}");
}

#[test]
fn a_kernel_that_leaves_its_counter_set_fails_after_timing() {
    let error =
        fails_with("int n =", "if (((int *)args[4])[first]++) return;\n int n =", |manifest| {
            manifest["outputs"] = json!({ "counter": { "shape": [2], "dtype": "i32" } });
            manifest["args"].as_array_mut().unwrap().push(json!({ "tensor": "counter" }));
        });
    assert!(error.contains("after timing, ") && error.contains("NaN"), "{error}");
}
