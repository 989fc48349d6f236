//! What `ops launch` says about the slips that a first manifest or kernel tends to have.

use serde_json::{Value, json};

use crate::launch::{RIGHT, folder};

const ON_SIM: &str = "launch add.json --device sim";

/// The report of a kernel that fails, which must have all these words.
#[track_caller]
fn fails(body: &str, changes: Value, words: &[&str]) -> String {
    let said = folder(body, changes).ops(ON_SIM).exits(1).stdout;
    assert!(words.iter().all(|words| said.contains(words)), "wanted {words:?} in: {said}");
    said
}

#[test]
fn a_slip_in_a_manifest_is_named() {
    let (x, y) = (json!({ "tensor": "x" }), json!({ "tensor": "y" }));
    for (changes, words) in [
        (json!({ "args": [x, y, 5] }), "`args[2]` needs a type"),
        (json!({ "args": [{ "struct": [null] }] }), "`args[0].struct[0]` needs a type"),
        (json!({ "args": [x, y, { "i64": 5 }] }), "argument 2 of `add`, counting from 0,"),
        (json!({ "args": [x, y] }), "[8, 8, 4]"),
        (json!({ "expect": "y.safetensors" }), r#"such as {"file": "y.safetensors"}"#),
        (json!({ "grid": 4 }), "`grid`: "),
        (json!({ "include": "." }), "`include`: "),
        (json!({ "options": ["-I.."] }), "put folders in `include`"),
        (json!({ "options": ["-O3"] }), "remove it"),
        (json!({ "defines": { "T": "float" } }), "-DT=float in `options`"),
    ] {
        folder(RIGHT, changes).ops(ON_SIM).refuses(words);
    }
    folder(RIGHT, json!({})).ops("launch add.cu").refuses("give a JSON manifest");
}

#[test]
fn a_failure_shows_the_tensors_types() {
    let outputs = json!({ "outputs": { "y": { "shape": [2, 2], "dtype": "float64" } } });
    fails(RIGHT, outputs, &["`y` is f64, but the expected tensor is i64", "`x` is i64"]);
}

#[test]
fn an_unwritten_element_is_a_warning() {
    let ran = folder("if (t < 3) y[t] = 1;", json!({ "expect": null })).ops(ON_SIM).exits(0);
    assert!(ran.stderr.contains("1 of 4 elements of `y` was never written"), "{}", ran.stderr);
}

#[test]
fn dynamic_shared_memory_needs_its_size() {
    let body = "extern __shared__ int s[]; s[t] = t; __syncthreads(); y[t] = s[3 - t];";
    fails(body, json!({}), &["set its `shared_bytes`"]);
}

#[test]
fn blocks_that_overlap_are_told_to_check_the_bound() {
    let body = "__shared__ int s[4]; if (t < 2) s[t] = t; __syncthreads();
        if (t <= 2) y[2 * blockIdx.x + t] = s[t];";
    let changes = json!({
        "grid": [2], "outputs": { "y": { "shape": [5], "dtype": "int64" } }, "expect": null,
    });
    fails(body, changes, &["check the index and its bound", "uninitialized: "]);
}

#[test]
fn a_copied_undefined_value_is_traced_to_its_first_load() {
    let body = "__shared__ int s[8]; s[t] = t; __syncthreads();
        if (t == 1) s[t] += s[by]; __syncthreads();
        y[t] = s[3 - t];";
    fails(body, json!({}), &["at byte 4 of shared `s`", "those, at byte 20 of shared `s`"]);
}

#[test]
fn the_reads_and_writes_of_one_line_make_one_race() {
    let body = "__shared__ int s[64]; s[t] = t; __syncthreads();
        s[t] += s[(t + by) % 64]; s[(t + 1) % 64] = t + by;
        __syncthreads(); if (t < 4) y[t] = s[t];";
    let said = fails(body, json!({ "block": [64] }), &["`__syncthreads()` between them"]);
    assert_eq!(said.matches("race: ").count(), 1, "{said}");
}
