//! Checkpoints of several files, slices of their tensors, and outputs that would replace them.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use super::{WEIGHT, X};
use crate::{Ran, Shell};

const INDEX: &str = "model/model.safetensors.index.json";
const SHARDS: [&str; 3] =
    ["m-00001-of-00003.gguf", "m-00002-of-00003.gguf", "m-00003-of-00003.gguf"];

impl Shell {
    /// `x`, and a model whose first shard has `gate` and whose second has two `experts`.
    fn with_sharded_model() -> Self {
        let shell = Self::sharing_kernels();
        fs::create_dir(shell.path("model")).unwrap();
        shell.tensors("x", &[X]);
        shell.tensors("model/one", &[("gate", WEIGHT.1, WEIGHT.2), ("gate[0]", &[1, 3], &[9.; 3])]);
        shell.tensors("model/two", &[("experts", &[2, 1, 3], WEIGHT.2)]);
        let map = json!({ "gate": "one", "gate[0]": "one", "experts": "two" });
        shell.save(INDEX, &json!({ "metadata": {}, "weight_map": map }));
        shell
    }

    /// `x` of 32 ones, and three shards. Shard s has `w{s}`, two Q4_0 experts of one row whose
    /// weights are all s + 1, and all twice that.
    fn with_split_model() -> Self {
        let shell = Self::sharing_kernels();
        shell.tensors("x", &[("x", &[1, 32], &[1.; 32])]);
        for (index, name) in SHARDS.into_iter().enumerate() {
            shell.write(name, gguf_shard(index as u8));
        }
        shell
    }

    fn linear(&self, weight: &str) -> Ran {
        self.ops(&format!("run linear --in x weight={weight} exact=true --out out --device cpu"))
    }

    #[track_caller]
    fn gives(&self, weight: &str, y: &[f32]) {
        self.linear(weight).exits(0);
        assert_eq!(self.output("y").1, y, "{weight}");
    }
}

fn gguf_shard(index: u8) -> Vec<u8> {
    let (word, long) = (|n: u32| n.to_le_bytes().to_vec(), |n: u64| n.to_le_bytes().to_vec());
    let text = |text: &str| [long(text.len() as u64), text.into()].concat();
    let short = |key, value: u8| [text(key), word(2), vec![value, 0]].concat();
    let start = [b"GGUF".to_vec(), word(3), long(1), long(2)];
    let tensor =
        [text(&format!("w{index}")), word(3), long(32), long(1), long(2), word(2), long(0)];
    let mut bytes =
        [start.concat(), short("split.no", index), short("split.count", 3), tensor.concat()]
            .concat();
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    for scale in [half::f16::ONE, half::f16::from_f32(2.0)] {
        bytes.extend(scale.to_le_bytes().into_iter().chain([(9 + index) * 0x11; 16]));
    }
    bytes
}

#[test]
fn a_tensor_comes_from_an_index_or_a_folder_and_needs_only_its_own_shard() {
    let shell = Shell::with_sharded_model();
    shell.gives(&format!("{INDEX}:gate"), &[4., 4.5, 3., -0.5]);
    shell.gives("model:experts[0]", &[4., 3.]);
    shell.gives("model/:experts[1]", &[4.5, -0.5]);
    // A tensor's own name wins over a slice.
    shell.gives("model:gate[0]", &[54., 27.]);
    fs::remove_file(shell.path("model/two")).unwrap();
    shell.gives("model:gate", &[4., 4.5, 3., -0.5]);
    shell.linear("model:experts[0]").refuses("lists `experts`, but its shard model/two is missing");
}

#[test]
fn a_bad_index_or_slice_names_its_cause() {
    let shell = Shell::with_sharded_model();
    for (weight, words) in [
        ("model:experts[2]", "`experts` in model/two has 2 slices, numbered from 0, and [2] is"),
        ("model:experts[-1]", "[-1] is none of them"),
        ("model:experts[]", "[] is none of them"),
        ("model:experts[0][0][0][0]", "has no dimension to take [0] of"),
        ("model:expert[0]", "has no tensor `expert`; it has experts,"),
        ("model:experts", "`weight` is f32[2, 1, 3], but should be [n, k]"),
    ] {
        shell.linear(weight).refuses(words);
    }
    for (index, words) in [
        ("", "it is not JSON"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (r#"{"hidden_size": 64}"#, "it has no `weight_map`"),
        (r#"{"weight_map": {"gate": 1}}"#, "the shard of `gate` is 1,"),
        (r#"{"weight_map": {"gate": "../x"}}"#, "which is no file in its folder"),
        (r#"{"weight_map": {"gate": "two"}}"#, "lists `gate`: model/two has no tensor `gate`"),
    ] {
        shell.write(INDEX, index);
        shell.linear("model:gate").refuses(words);
    }
}

#[test]
fn any_shard_of_a_split_gguf_gives_any_quantised_expert() {
    let shell = Shell::with_split_model();
    shell.gives(&format!("{}:w0[0]", SHARDS[2]), &[32.]);
    shell.gives(&format!("{}:w2[1]", SHARDS[0]), &[192.]);
    shell.gives(".:w1[1]", &[128.]);
    shell.linear(".:w1[0][0][0]").refuses("has no dimension to take [0] of");

    fs::rename(shell.path(SHARDS[1]), shell.path("renamed")).unwrap();
    let missing = format!("the shard {} is missing", SHARDS[1]);
    shell.gives(&format!("{}:w2[0]", SHARDS[0]), &[96.]);
    shell.linear(&format!("{}:w1[0]", SHARDS[0])).refuses(&missing);
    // The missing shard might have had an optional input.
    shell.ops(&format!("run linear --in x {} --out out", SHARDS[0])).refuses(&missing);
    shell.linear("renamed:w1[0]").refuses("only if its name ends in -00002-of-00003.gguf");
    shell.write(SHARDS[1], gguf_shard(2));
    shell.linear(".:w0[0]").refuses("is named as shard 2 of 3, but its header says 3 of 3");
}

#[test]
fn no_output_replaces_an_input_by_any_path() {
    let shell = Shell::with_sharded_model();
    let config = json!({ "model_type": "mixtral", "hidden_size": 3, "num_local_experts": 2 });
    shell.save("model/config.json", &config);
    symlink("model/one", shell.path("soft")).unwrap();
    symlink("model", shell.path("alias")).unwrap();
    fs::hard_link(shell.path("model/one"), shell.path("hard")).unwrap();
    let run =
        |out| shell.ops(&format!("run router --model model --in x weight=model:gate --out {out}"));
    for out in
        ["x", "soft", "hard", "alias/one", "model/../x", "model/two", INDEX, "model/config.json"]
    {
        let before = fs::read(shell.path(out)).unwrap();
        run(out).refuses(&format!("the output {out} would replace the input"));
        assert_eq!(fs::read(shell.path(out)).unwrap(), before);
    }
    run("x/.").refuses("would replace the input x");
    run("model/new").exits(0);

    let line = format!("run linear --in x weight={}:w0[0] --out {}", SHARDS[0], SHARDS[2]);
    Shell::with_split_model().ops(&line).refuses("would replace the input");
}
