//! `ops generate`, `ops perplexity` and the target `serve`, on tiny random models.

mod reference;
mod refusals;
pub mod tiny;
mod train;

use std::fs;

use itertools::{Itertools, izip};
use safetensors::SafeTensors;
use serde_json::{Value, json};

use self::tiny::{LAYERS, Tiny, VOCAB, tokenizer, words};
use crate::{
    Shell, column,
    sweep::{covering, is_sweep, sampled},
};

fn numbers(list: &Value) -> Vec<usize> {
    serde_json::from_value(list.clone()).unwrap()
}

fn prompt(len: usize) -> Vec<usize> {
    (0..len).map(|at| (at * at * 7 + at + len) % VOCAB).collect()
}

/// Each row's largest distance from the reference's logits, as a share of their spread.
fn errors(shell: &Shell, model: &Tiny, lens: &[usize], rest: &str) -> Vec<f64> {
    let prompts =
        lens.iter().map(|&len| format!("--tokens {}", prompt(len).iter().join(","))).join(" ");
    let document = shell.json(&format!("generate {rest} {prompts} --max-tokens 3 --logits logits"));
    let file = fs::read(shell.path("logits")).unwrap();
    let file = SafeTensors::deserialize(&file).unwrap();
    let logits = file.tensor("logits").unwrap();
    assert_eq!(logits.shape(), [lens.len(), 3, VOCAB]);
    let logits: Vec<f32> = bytemuck::pod_collect_to_vec(logits.data());
    let mut errors = Vec::new();
    for (&len, tokens, rows) in izip!(lens, column(&document, "/tokens"), logits.chunks(3 * VOCAB))
    {
        let wanted = model.logits(&[prompt(len), numbers(&tokens)].concat());
        for (row, wanted, token) in izip!(rows.chunks(VOCAB), &wanted[len - 1..], numbers(&tokens))
        {
            assert!(row.iter().all(|&logit| logit <= row[token]), "{rest} is not greedy");
            let mean = wanted.iter().sum::<f64>() / VOCAB as f64;
            let spread = (wanted.iter().map(|logit| (logit - mean).powi(2)).sum::<f64>()
                / VOCAB as f64)
                .sqrt();
            errors.push(
                izip!(row, wanted)
                    .map(|(&got, wanted)| (f64::from(got) - wanted).abs() / spread)
                    .fold(0.0, f64::max),
            );
        }
    }
    errors
}

fn granite() -> Tiny {
    let multipliers = json!({ "embedding_multiplier": 1.7, "residual_multiplier": 0.6, "attention_multiplier": 0.3, "logits_scaling": 2.5 });
    Tiny::new("granitemoe", multipliers)
}

#[test]
fn every_family_gives_the_references_logits() {
    let scaling = json!({ "rope_type": "llama3", "factor": 6.0, "low_freq_factor": 1.5, "high_freq_factor": 5.0,
                          "original_max_position_embeddings": 96 });
    let shell = Shell::sharing_kernels();
    let models = [
        Tiny::new(
            "llama",
            json!({ "attention_bias": true, "mlp_bias": true, "rope_scaling": scaling }),
        ),
        Tiny::new("qwen3", json!({ "tie_word_embeddings": true })),
        Tiny::new("mixtral", json!({})),
        Tiny::new("qwen3_moe", json!({ "mlp_only_layers": [0] })),
        granite(),
    ];
    for (device, model) in covering(["cpu", "sim"], &models) {
        let family = model.family();
        model.save(&shell, family);
        let errors = errors(&shell, model, &[35, 1, 6], &format!("{family} --device {device}"));
        assert!(errors.iter().all(|&error| error < 2e-3), "{family} on {device}: {errors:?}");
    }
    // A prompt that takes two passes, beside one that shares its second.
    let errors = errors(&shell, &granite(), &[530, 1, 9], "granitemoe --device cpu");
    assert!(errors.iter().all(|&error| error < 2e-3), "{errors:?}");
}

#[test]
fn sixteen_bit_activations_stay_near_the_reference() {
    let (shell, model) = (Shell::sharing_kernels(), Tiny::new("qwen3", json!({})));
    model.save(&shell, "m");
    let cases = [("dtype=f16 --device sim", 0.03), ("dtype=bf16 --device cpu", 0.25)];
    for (rest, bound) in sampled(1, cases) {
        let errors = errors(&shell, &model, &[19, 2], &format!("m {rest}"));
        assert!(errors.iter().all(|&error| 1e-4 < error && error < bound), "{rest}: {errors:?}");
    }
}

/// Rounding may change a token's experts, so it is the median that must be near.
#[test]
fn a_quantised_gguf_file_is_near_its_reference_and_has_its_own_vocabulary() {
    let (shell, mut model) = (Shell::sharing_kernels(), Tiny::new("mixtral", json!({})));
    model.save_gguf(&shell, "m.gguf", &[]);
    // The text prompts below have the first lengths, and so need no other kernels.
    for (device, lens) in covering(["cpu", "sim"], [[2, 1], [20, 3]]) {
        let errors = errors(&shell, &model, &lens, &format!("m.gguf --device {device}"));
        assert!(
            errors.iter().copied().sorted_by(f64::total_cmp).nth(3).unwrap() < 0.2,
            "{device}: {errors:?}"
        );
    }
    let line = "generate m.gguf --prompt abc --prompt d --max-tokens 9 --device cpu";
    let document = shell.json(line);
    assert_eq!(column(&document, "/prompt"), [json!([256, 66]), json!([67])]);

    let drawn = numbers(&document["results"][0]["tokens"]);
    model.save_gguf(&shell, "m.gguf", &[("tokenizer.ggml.eos_token_id", drawn[2] as u32)]);
    let end = drawn.iter().position(|&token| token == drawn[2]).unwrap();
    assert_eq!(numbers(&shell.json(line)["results"][0]["tokens"]), drawn[..=end]);
    let unstopped =
        shell.json("generate m.gguf --tokens 256,66 --tokens 67 --max-tokens 9 --device cpu");
    assert_eq!(numbers(&unstopped["results"][0]["tokens"]), drawn);
}

#[test]
fn text_is_streamed_sampled_and_scored() {
    let (shell, model) = (Shell::sharing_kernels(), Tiny::new("llama", json!({})));
    model.save(&shell, "m");
    shell.save("m/tokenizer.json", &tokenizer());

    let line = |seed: u32| {
        format!(
            "generate m --prompt ab --max-tokens 40 --temperature 1.5 --top-p 0.9 --seed {seed} --device cpu"
        )
    };
    let [first, again, other] = [1, 1, 2].map(|seed| shell.json(&line(seed))["results"][0].clone());
    assert!(first["tokens"] == again["tokens"] && first["tokens"] != other["tokens"]);
    let ran = shell.ops(&line(1)).exits(0);
    let letters = |text: &str| text.matches(|c: char| c.is_ascii_uppercase()).join("");
    let spelled = numbers(&first["tokens"]).iter().map(|&token| words()[token].clone()).join("");
    assert_eq!(letters(first["text"].as_str().unwrap()), letters(&spelled));
    assert!(!letters(&spelled).is_empty() && letters(&ran.stdout) == letters(&spelled));
    assert!(ran.stderr.contains("decode: 39 tokens at"), "{}", ran.stderr);

    let tokens = prompt(33).iter().map(|token| token % 26 + 32).collect_vec();
    shell.write("text", tokens.iter().map(|&token| words()[token].clone()).join("") + "\n");
    let surprises = tokens.chunks_exact(16).flat_map(|chunk| {
        let logits = model.logits(chunk);
        (8..15).map(move |at| -reference::softmax(&logits[at])[chunk[at + 1]].ln())
    });
    let scored = &shell.json("perplexity m --data text --context 16 --device cpu")["results"][0];
    assert_eq!(scored["tokens_scored"], 14);
    assert!(
        (scored["perplexity"].as_f64().unwrap().ln() - surprises.sum::<f64>() / 14.0).abs() < 1e-4
    );
}

#[test]
fn a_step_allocates_nothing_and_has_at_most_ten_launches_a_layer() {
    let shell = Shell::sharing_kernels();
    fs::create_dir(shell.path("bare")).unwrap();
    shell.save("bare/config.json", &granite().config);
    // These sizes, and those on the simulator, need much the same kernels as the tests above.
    let bare = "serve --model bare batch=3 prompt=14 tokens=3 layers=1 --device cpu";
    let timed = shell.json(&format!("bench {bare} --swap router=handwritten"));
    let timed = &timed["results"][0];
    assert_eq!((&timed["allocations"], &timed["params"]["layers"]), (&json!(0), &json!(1)));
    for figure in [
        "/metrics/prefill/per_second",
        "/metrics/decode/per_second",
        "/timings/kdsl/median_us",
        "/timings/handwritten/median_us",
    ] {
        assert!(
            timed.pointer(figure).and_then(Value::as_f64).is_some_and(|figure| figure > 0.0),
            "{figure}"
        );
    }
    let operators =
        timed["launches"].as_array().unwrap().iter().map(|share| share["kernel"].as_str().unwrap());
    assert_eq!(
        operators.sorted().join(" "),
        "embedding experts linear paged-attention rope router-topk sample skip-rmsnorm"
    );

    Tiny::new("mixtral", json!({})).save_gguf(&shell, "m.gguf", &[]);
    for batch in sampled(1, [2, 1, 8]) {
        let line =
            format!("bench serve --model m.gguf batch={batch} prompt=12 tokens=3 --device sim");
        let counted = shell.json(&line);
        // Beside the layers there are the embedding, the last norm, the head and the draw.
        assert_eq!(column(&counted, "/counters/launches"), [9 * LAYERS + 4]);
        assert_eq!(column(&counted, "/dependent"), [true]);
    }
    let line = if is_sweep() { "serve --model bare --device cpu" } else { bare };
    let checked = shell.json(&format!("check {line}"));
    assert_eq!(column(&checked, "/op").iter().unique().count(), 8);
    let line = format!("{bare} --filter embedding");
    shell.json(&format!("tune {line} --time 1"));
    assert!(column(&shell.json(&format!("check {line}")), "/tuned").iter().all(|is| is == true));
}
