//! Tiny random models, as transformers saves them and as llama.cpp converts them.

use std::{collections::BTreeMap, fs};

use half::f16;
use itertools::Itertools;
use kdsl::DType;
use kdsl_cases::Distribution;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};

use crate::Shell;

pub const VOCAB: usize = 261;
pub const HIDDEN: usize = 64;
pub const HEADS: usize = 4;
pub const KV_HEADS: usize = 2;
pub const HEAD_DIM: usize = 24;
pub const WIDTH: usize = 32;
pub const EXPERTS: usize = 5;
pub const TOP_K: usize = 2;
pub const LAYERS: usize = 2;

pub struct Tiny {
    pub config: Value,
    /// By the names that transformers gives Qwen3's, whatever the family.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Tiny {
    /// With the switches that `more` sets.
    pub fn new(family: &str, more: Value) -> Self {
        let mut config = json!({
            "model_type": family, "vocab_size": VOCAB, "hidden_size": HIDDEN, "intermediate_size": WIDTH,
            "moe_intermediate_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS, "head_dim": HEAD_DIM, "num_local_experts": EXPERTS,
            "num_experts_per_tok": TOP_K, "rms_norm_eps": 0.02, "rope_theta": 700.0,
            "max_position_embeddings": 600,
        });
        config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let mut model = Self { config, tensors: BTreeMap::new() };
        model.add("model.embed_tokens", &[VOCAB, HIDDEN], false);
        model.add("model.norm", &[HIDDEN], false);
        if !model.is("tie_word_embeddings") {
            model.add("lm_head", &[VOCAB, HIDDEN], false);
        }
        (0..LAYERS).for_each(|layer| model.add_layer(layer));
        model
    }

    pub fn is(&self, key: &str) -> bool {
        self.config[key] == true
    }

    pub fn family(&self) -> &str {
        self.config["model_type"].as_str().unwrap()
    }

    fn add(&mut self, name: &str, shape: &[usize], is_biased: bool) {
        let mut draw = |name: String, shape: &[usize], scale: f64, offset: f64| {
            let mut values = vec![0f32; shape.iter().product()];
            let seed = self.tensors.len() as u64;
            Distribution::Uniform { scale, offset }.fill(
                seed,
                DType::F32,
                bytemuck::cast_slice_mut(&mut values),
            );
            self.tensors.insert(name, (shape.into(), values));
        };
        let (scale, offset) = if shape.len() == 1 { (0.5, 1.0) } else { (0.3, 0.0) };
        draw(format!("{name}.weight"), shape, scale, offset);
        if is_biased {
            draw(format!("{name}.bias"), &shape[..1], 0.5, 0.0);
        }
    }

    fn add_layer(&mut self, layer: usize) {
        let name = |rest: &str| format!("model.layers.{layer}.{rest}");
        for norm in ["input_layernorm", "post_attention_layernorm"] {
            self.add(&name(norm), &[HIDDEN], false);
        }
        for (which, heads) in [("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)] {
            self.add(
                &name(&format!("self_attn.{which}_proj")),
                &[heads * HEAD_DIM, HIDDEN],
                self.is("attention_bias"),
            );
            if which != "v" && self.family().starts_with("qwen3") {
                self.add(&name(&format!("self_attn.{which}_norm")), &[HEAD_DIM], false);
            }
        }
        self.add(&name("self_attn.o_proj"), &[HIDDEN, HEADS * HEAD_DIM], self.is("attention_bias"));
        let is_dense = matches!(self.family(), "llama" | "qwen3")
            || self.config["mlp_only_layers"] == json!([layer]);
        let mlps = if is_dense {
            vec!["mlp".into()]
        } else {
            (0..EXPERTS).map(|e| format!("mlp.experts.{e}")).collect_vec()
        };
        for (mlp, which) in mlps.iter().cartesian_product(["gate", "up", "down"]) {
            let shape = if which == "down" { [HIDDEN, WIDTH] } else { [WIDTH, HIDDEN] };
            self.add(&name(&format!("{mlp}.{which}_proj")), &shape, self.is("mlp_bias"));
        }
        if !is_dense {
            self.add(&name("mlp.gate"), &[EXPERTS, HIDDEN], false);
        }
    }

    /// The experts' matrices of these kinds, one expert after another.
    fn stack(&self, layer: usize, kinds: &[&str]) -> (Vec<usize>, Vec<f32>) {
        let of = |(e, kind)| {
            &self.tensors[&format!("model.layers.{layer}.mlp.experts.{e}.{kind}_proj.weight")]
        };
        let all = (0..EXPERTS).cartesian_product(kinds).map(of).collect_vec();
        (
            vec![EXPERTS, kinds.len() * all[0].0[0], all[0].0[1]],
            all.iter().flat_map(|one| one.1.clone()).collect(),
        )
    }

    /// Saves it in a folder, with its family's names.
    pub fn save(&self, shell: &Shell, folder: &str) {
        let renames: &[_] = match self.family() {
            "mixtral" => &[
                ("mlp.", "block_sparse_moe."),
                ("gate_proj", "w1"),
                ("up_proj", "w3"),
                ("down_proj", "w2"),
            ],
            "granitemoe" => &[("mlp.gate.", "block_sparse_moe.router.layer.")],
            _ => &[],
        };
        let renamed = |name: &str| {
            renames.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new))
        };
        let mut tensors: BTreeMap<_, _> =
            self.tensors.iter().map(|(name, tensor)| (renamed(name), tensor.clone())).collect();
        if self.family() == "granitemoe" {
            tensors.retain(|name, _| !name.contains("experts"));
            for (layer, (name, kinds)) in (0..LAYERS)
                .cartesian_product([("input", &["gate", "up"][..]), ("output", &["down"])])
            {
                tensors.insert(
                    format!("model.layers.{layer}.block_sparse_moe.{name}_linear.weight"),
                    self.stack(layer, kinds),
                );
            }
        }
        let views = tensors.iter().map(|(name, (shape, values))| {
            (
                name,
                TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap(),
            )
        });
        fs::create_dir_all(shell.path(folder)).unwrap();
        shell.write(
            &format!("{folder}/model.safetensors"),
            safetensors::serialize(views, None).unwrap(),
        );
        shell.save(&format!("{folder}/config.json"), &self.config);
    }

    /// Saves a Mixtral as GGUF, with its matrices in Q8_0 and a vocabulary of bytes. Its own weights
    /// become what the file holds.
    pub fn save_gguf(&mut self, shell: &Shell, path: &str, more: &[(&str, u32)]) {
        let is_quantised = |name: &str, shape: &[usize]| {
            shape.len() > 1 && !name.contains("gate.") && !name.contains("gate_inp")
        };
        for (_, (_, values)) in
            self.tensors.iter_mut().filter(|(name, tensor)| is_quantised(name, &tensor.0))
        {
            values.iter_mut().for_each(|value| *value = (*value / STEP).round() * STEP);
        }
        let own = |name: &str| self.tensors[&format!("{name}.weight")].clone();
        let mut tensors = [
            ("token_embd", "model.embed_tokens"),
            ("output_norm", "model.norm"),
            ("output", "lm_head"),
        ]
        .map(|(name, from)| (name.to_owned(), own(from)))
        .to_vec();
        for layer in 0..LAYERS {
            let from = |name: &str| own(&format!("model.layers.{layer}.{name}"));
            let plain = [
                ("attn_norm", "input_layernorm"),
                ("ffn_norm", "post_attention_layernorm"),
                ("attn_v", "self_attn.v_proj"),
                ("attn_output", "self_attn.o_proj"),
                ("ffn_gate_inp", "mlp.gate"),
            ];
            let all = plain.map(|(name, own)| (name.to_owned(), from(own))).into_iter();
            let all = all.chain(["q", "k"].map(|which| {
                (format!("attn_{which}"), paired(from(&format!("self_attn.{which}_proj"))))
            }));
            let all = all.chain(
                ["gate", "up", "down"]
                    .map(|kind| (format!("ffn_{kind}_exps"), self.stack(layer, &[kind]))),
            );
            tensors.extend(all.map(|(name, tensor)| (format!("blk.{layer}.{name}"), tensor)));
        }
        let (mut list, mut data) = (Vec::new(), Vec::new());
        for (name, (shape, values)) in &tensors {
            let is_quantised = is_quantised(name, shape);
            list.extend([text(&format!("{name}.weight")), word(shape.len() as u32)].concat());
            list.extend(shape.iter().rev().flat_map(|&dim| long(dim)));
            list.extend([word(if is_quantised { 8 } else { 0 }), long(data.len())].concat());
            for block in values.chunks(32) {
                match is_quantised {
                    true => data.extend(
                        f16::from_f32(STEP)
                            .to_le_bytes()
                            .into_iter()
                            .chain(block.iter().map(|value| (value / STEP) as i8 as u8)),
                    ),
                    false => data.extend(bytemuck::cast_slice(block)),
                }
            }
            data.resize(data.len().next_multiple_of(32), 0);
        }
        let keys = metadata(more);
        let mut file =
            [b"GGUF".to_vec(), word(3), long(tensors.len()), long(keys.len()), keys.concat(), list]
                .concat();
        file.resize(file.len().next_multiple_of(32), 0);
        shell.write(path, [file, data].concat());
    }
}

/// The scale of every block of Q8_0.
const STEP: f32 = 1.0 / 256.0;

/// Makes neighbours of the rows that are half a head apart.
fn paired((shape, values): (Vec<usize>, Vec<f32>)) -> (Vec<usize>, Vec<f32>) {
    let from = |row: usize| row / HEAD_DIM * HEAD_DIM + row % HEAD_DIM / 2 + row % 2 * HEAD_DIM / 2;
    let rows =
        (0..shape[0]).flat_map(|row| &values[from(row) * HIDDEN..][..HIDDEN]).copied().collect();
    (shape, rows)
}

fn word(word: u32) -> Vec<u8> {
    word.to_le_bytes().into()
}

fn long(long: usize) -> Vec<u8> {
    (long as u64).to_le_bytes().into()
}

fn text(text: &str) -> Vec<u8> {
    [long(text.len()), text.into()].concat()
}

/// GPT-2's characters for the bytes, and five merged words, of which `ab` is token 256.
pub fn words() -> Vec<String> {
    let bytes = ('!'..='~').chain('¡'..='¬').chain('®'..='Ń').map(String::from);
    bytes.chain(MERGES.map(|merge| merge.replace(' ', ""))).collect()
}

/// The `tokenizer.json` of those words.
pub fn tokenizer() -> Value {
    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": true,
    });
    let vocab: BTreeMap<_, usize> = words().into_iter().zip(0..).collect();
    json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": bytes, "decoder": bytes,
        "model": { "type": "BPE", "vocab": vocab, "merges": MERGES },
    })
}

const MERGES: [&str; 5] = ["a b", "c d", "e f", "g h", "i j"];

fn metadata(more: &[(&str, u32)]) -> Vec<Vec<u8>> {
    let sizes = [
        ("block_count", LAYERS),
        ("context_length", 600),
        ("embedding_length", HIDDEN),
        ("feed_forward_length", WIDTH),
        ("attention.head_count", HEADS),
        ("attention.head_count_kv", KV_HEADS),
        ("attention.key_length", HEAD_DIM),
        ("expert_count", EXPERTS),
        ("expert_used_count", TOP_K),
    ];
    let sizes = sizes.map(|(key, size)| (format!("llama.{key}"), size as u32)).into_iter();
    let sizes = sizes
        .chain(more.iter().map(|&(key, size)| (key.into(), size)))
        .map(|(key, size)| [text(&key), word(4), word(size)].concat());
    let floats =
        [("llama.rope.freq_base", 700f32), ("llama.attention.layer_norm_rms_epsilon", 0.02)]
            .map(|(key, float)| [text(key), word(6), word(float.to_bits())].concat());
    let texts = [
        ("general.architecture", "llama"),
        ("tokenizer.ggml.model", "gpt2"),
        ("tokenizer.ggml.pre", "gpt-2"),
    ]
    .map(|(key, value)| [text(key), word(8), text(value)].concat());
    let lists = [
        ("tokenizer.ggml.tokens", words()),
        ("tokenizer.ggml.merges", MERGES.map(String::from).into()),
    ]
    .map(|(key, all)| {
        [
            text(key),
            word(9),
            word(8),
            long(all.len()),
            all.iter().flat_map(|one| text(one)).collect(),
        ]
        .concat()
    });
    sizes.chain(floats).chain(texts).chain(lists).collect()
}
