//! Text to tokens and back, by a `tokenizer.json` or by a GGUF file's own vocabulary.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{anyhow, bail};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Tokenizer};

use super::config::Keys;

/// GGUF's types of token that are matched whole in a text. The first two are special.
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

/// The pre-tokenizer regex of Llama 3 and Qwen, before and after the rule for digits, in which they
/// differ.
const WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+";
const OTHERS: &str = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// Chat models end a turn with these, whatever their file calls the end of a text.
const ENDINGS: [&str; 5] =
    ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>"];

pub struct Vocabulary {
    tokenizer: Tokenizer,
    /// The token that begins each text, where the tokenizer doesn't add it.
    bos: Option<u32>,
    pub stops: Vec<u32>,
}

/// A `tokenizer.json`'s model. It borrows the words, which are most of a vocabulary's memory.
#[derive(Serialize)]
struct Bpe<'a> {
    r#type: &'static str,
    vocab: HashMap<&'a str, usize>,
    merges: Vec<(&'a str, &'a str)>,
    ignore_merges: bool,
    byte_fallback: bool,
}

impl Vocabulary {
    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        let text = kdsl_cases::read_text_up_to(path, 1 << 28)?;
        let tokenizer =
            tokenizers::from_str(&text).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        Ok(Self { tokenizer, bos: None, stops: Vec::new() })
    }

    pub fn from_gguf(metadata: Map<String, Value>) -> anyhow::Result<Self> {
        let keys = Keys(&metadata, "tokenizer.ggml.");
        let texts = |key: &str| {
            let list = metadata.get(&format!("tokenizer.ggml.{key}")).and_then(Value::as_array);
            list.into_iter().flatten().map(|text| text.as_str().unwrap_or_default())
        };
        let (words, kinds) =
            (texts("tokens").collect_vec(), keys.or("token_type", Vec::<i32>::new())?);
        let vocab: HashMap<_, _> =
            words.iter().enumerate().rev().map(|(id, &word)| (word, id)).collect();
        let (model, pre): (String, _) =
            (keys.need("model")?, keys.or("pre", String::from("default"))?);
        let is_llama3 = matches!(&*pre, "llama3" | "llama-v3" | "llama-bpe" | "falcon3");
        let (mut steps, merges) = match &*model {
            "gpt2" => (
                byte_level(&pre, is_llama3)?,
                texts("merges").filter_map(|merge| merge.split_once(' ')).collect(),
            ),
            "llama" => (
                sentence_piece(keys.or("add_space_prefix", true)?),
                merges_by_score(&words, &vocab, &keys.need::<Vec<f32>>("scores")?),
            ),
            _ => bail!("`tokenizer.ggml.model` is {model}, which is not supported"),
        };
        let added = words
            .iter()
            .zip(&kinds)
            .enumerate()
            .filter(|(_, (_, kind))| matches!(**kind, UNKNOWN | CONTROL | USER_DEFINED));
        let added = added.map(|(id, (word, &kind))| {
            json!({ "id": id, "content": word, "special": kind != USER_DEFINED, "normalized": false,
                    "single_word": false, "lstrip": false, "rstrip": false })
        });
        steps["added_tokens"] = added.collect();
        steps["version"] = "1.0".into();
        let is_control = |&id: &usize| kinds.get(id) == Some(&CONTROL);
        let stops = ENDINGS
            .iter()
            .filter_map(|word| vocab.get(word).copied().filter(is_control))
            .map(|id| id as u32)
            .collect();
        let adds_bos = keys.or("add_bos_token", is_llama3 || model == "llama")?;
        let bos = keys.get("bos_token_id")?.filter(|_| adds_bos);

        #[derive(Serialize)]
        struct File<'a> {
            #[serde(flatten)]
            steps: Value,
            model: Bpe<'a>,
        }
        let model = Bpe {
            r#type: "BPE",
            vocab,
            merges,
            ignore_merges: is_llama3,
            byte_fallback: model == "llama",
        };
        let text = serde_json::to_string(&File { steps, model })?;
        drop(metadata);
        Ok(Self {
            tokenizer: tokenizers::from_str(&text).map_err(|error| anyhow!("{error}"))?,
            bos,
            stops,
        })
    }

    /// With `parses_special`, the name of a special token in the text stands for that token.
    pub fn encode(&self, text: &str, parses_special: bool) -> anyhow::Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        options.encode_special_tokens = !parses_special;
        Ok(self.bos.into_iter().chain(self.ids(text, &options)?).collect())
    }

    /// Encodes a text with no BOS or EOS added. The name of a special token in it stands for that
    /// token.
    pub fn encode_bare(&self, text: &str) -> anyhow::Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        options.add_special_tokens = false;
        self.ids(text, &options)
    }

    fn ids(&self, text: &str, options: &EncodeOptions) -> anyhow::Result<Vec<u32>> {
        let encoded =
            self.tokenizer.encode(text, options).wait().map_err(|error| anyhow!("{error}"))?;
        Ok(encoded.iter().flat_map(|one| one.ids().iter().copied()).collect())
    }

    /// Gives the text that each further token adds to `prompt`, once its characters are whole.
    pub fn stream(&self, prompt: Vec<u32>) -> DecodeStream {
        self.tokenizer.decode_stream(prompt, DecodeOptions::default())
    }
}

/// The pre-tokenizer and decoder of a byte-level BPE, for the rule that llama.cpp calls `pre`.
fn byte_level(pre: &str, is_llama3: bool) -> anyhow::Result<Value> {
    let split = |pattern: &str| json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false });
    let bytes = |use_regex| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": use_regex });
    let steps = match pre {
        "gpt-2" | "phi-2" => vec![bytes(true)],
        "smollm" | "refact" | "starcoder" => {
            vec![json!({ "type": "Digits", "individual_digits": true }), bytes(true)]
        }
        "qwen2" | "deepseek-r1-qwen" => {
            vec![split(&format!(r"{WORDS}|\p{{N}}|{OTHERS}")), bytes(false)]
        }
        _ if is_llama3 => vec![split(&format!(r"{WORDS}|\p{{N}}{{1,3}}|{OTHERS}")), bytes(false)],
        _ => bail!("`tokenizer.ggml.pre` is {pre}, which is not supported"),
    };
    Ok(
        json!({ "pre_tokenizer": { "type": "Sequence", "pretokenizers": steps }, "decoder": bytes(true) }),
    )
}

/// The normaliser and decoder of SentencePiece, which writes a space as `▁`.
fn sentence_piece(adds_space: bool) -> Value {
    let replace = |old: &str, new: &str| json!({ "type": "Replace", "pattern": { "String": old }, "content": new });
    let before = adds_space
        .then(|| json!({ "type": "Prepend", "prepend": "▁" }))
        .into_iter()
        .chain([replace(" ", "▁")]);
    let strip =
        json!({ "type": "Strip", "content": " ", "start": usize::from(adds_space), "stop": 0 });
    let after =
        [replace("▁", " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" }), strip];
    json!({ "normalizer": { "type": "Sequence", "normalizers": before.collect_vec() },
            "decoder": { "type": "Sequence", "decoders": after } })
}

/// BPE merges equivalent to SentencePiece, which joins the neighbours that make the best-scoring
/// word.
fn merges_by_score<'a>(
    words: &[&'a str],
    vocab: &HashMap<&str, usize>,
    scores: &[f32],
) -> Vec<(&'a str, &'a str)> {
    let best_first = words.iter().zip(scores).sorted_by(|a, b| b.1.total_cmp(a.1));
    // Testing the lengths first keeps the time for a huge word from being quadratic.
    let lengths: HashSet<_> = words.iter().map(|word| word.len()).collect();
    let is_word = |text: &str| lengths.contains(&text.len()) && vocab.contains_key(text);
    let halves = best_first
        .flat_map(|(word, _)| word.char_indices().skip(1).map(|(at, _)| word.split_at(at)));
    halves.filter(|(left, right)| is_word(left) && is_word(right)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vocabulary(keys: Value) -> anyhow::Result<Vocabulary> {
        let keys = keys.as_object().unwrap().iter();
        Vocabulary::from_gguf(
            keys.map(|(key, value)| (format!("tokenizer.ggml.{key}"), value.clone())).collect(),
        )
    }

    fn decoded(vocabulary: &Vocabulary, ids: &[u32]) -> String {
        let mut stream = vocabulary.stream(Vec::new());
        ids.iter().filter_map(|&id| stream.step(&[id]).unwrap()).collect()
    }

    #[test]
    fn each_rule_cuts_digits_in_its_own_way() {
        // GPT-2's characters for the 256 bytes, in which 1 is token 16.
        let bytes = ('!'..='~').chain('¡'..='¬').chain('®'..='Ń').map(String::from);
        let tokens = bytes.chain(["11", "1111", "<|im_end|>"].map(String::from)).collect_vec();
        let kinds = [vec![1; 258], vec![CONTROL]].concat();
        let of = |pre| {
            vocabulary(json!({ "model": "gpt2", "pre": pre, "tokens": tokens, "token_type": kinds,
                               "merges": ["1 1", "11 11"], "bos_token_id": 0 }))
        };
        for (pre, ids) in [
            ("gpt-2", &[257][..]),
            ("smollm", &[16; 4]),
            ("qwen2", &[16; 4]),
            ("llama-bpe", &[0, 256, 16, 16]),
        ] {
            assert_eq!(of(pre).unwrap().encode("1111", true).unwrap(), ids, "{pre}");
        }
        let qwen = of("qwen2").unwrap();
        assert_eq!(
            (qwen.encode("<|im_end|>", true).unwrap(), &qwen.stops),
            (vec![258], &vec![258])
        );
        assert_eq!(
            decoded(&qwen, &qwen.encode("é <|im_end|>\n日", false).unwrap()),
            "é <|im_end|>\n日"
        );
        assert!(of("tekken").err().unwrap().to_string().contains("`tokenizer.ggml.pre` is tekken"));
    }

    #[test]
    fn a_huge_word_does_not_take_quadratic_time() {
        let huge = "a".repeat(1 << 20);
        let words = ["a", "aa", &huge];
        let vocab = words.into_iter().zip(0..).collect();
        assert_eq!(merges_by_score(&words, &vocab, &[0.0; 3]), [("a", "a")]);
    }

    #[test]
    fn a_damaged_vocabulary_is_read_or_refused() {
        let bytes = ('!'..='~').chain('¡'..='¬').chain('®'..='Ń').map(String::from);
        let byte_level = json!({ "model": "gpt2", "pre": "gpt-2", "merges": ["1 1"],
            "tokens": bytes.chain(["11".into()]).collect_vec(), "token_type": [1],
            "bos_token_id": 0, "add_bos_token": true });
        let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
        let words = ["<s>", "▁", "1", "11"].map(String::from).into_iter();
        let sentence_piece = json!({ "model": "llama", "tokens": words.chain(bytes).collect_vec(),
            "scores": [0, -1, -2, -3], "token_type": [CONTROL], "add_space_prefix": true });
        let wrong = json!([null, -1, "", [], [""], ["a", "a"], ["a b"], [3, 3, 3], [[]]]);
        for sound in [byte_level, sentence_piece] {
            assert!(vocabulary(sound.clone()).is_ok());
            let keys = sound.as_object().unwrap().keys();
            for (key, value) in keys.cartesian_product(wrong.as_array().unwrap()) {
                let mut damaged = sound.clone();
                damaged[key] = value.clone();
                println!("{key} = {value}");
                let read = vocabulary(damaged);
                assert!(key != "add_bos_token" || read.is_err() != value.is_null());
                read.and_then(|vocabulary| vocabulary.encode("11 é", true)).ok();
            }
        }
    }

    #[test]
    fn sentence_piece_merges_by_score_and_falls_back_on_bytes() {
        let words = ["<s>", "▁", "a", "b", "ab", "▁a"].map(String::from).into_iter();
        let tokens = words.chain((0..256).map(|byte| format!("<0x{byte:02X}>"))).collect_vec();
        let scores = [vec![0., -5., -5., -5., -1., -2.], vec![0.; 256]].concat();
        let keys = json!({ "model": "llama", "tokens": tokens, "scores": scores, "token_type": [CONTROL], "bos_token_id": 0 });
        let vocabulary = vocabulary(keys).unwrap();
        let ids = vocabulary.encode("ab aé", true).unwrap();
        assert_eq!(ids, [0, 1, 4, 5, 6 + 0xc3, 6 + 0xa9]);
        assert_eq!(decoded(&vocabulary, &ids), "ab aé");
    }
}
