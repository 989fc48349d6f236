//! `ops train`, on a tiny random GPT-2.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Command, Stdio},
};

use itertools::{Itertools, izip};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::{Value, json};

use super::tiny::tokenizer;
use crate::{Ran, Shell, driver::on_card};

const VOCAB: usize = 264;
const WIDTH: usize = 8;
const SEQ: usize = 5;
const TRAIN: &str = "train model --data data.bin batch=2 seq=5";

type Tensors = Vec<(String, Vec<usize>, Vec<f32>)>;

/// In the order of the ladder's `parameters`, with matrices as transformers stores them.
fn tensors() -> Tensors {
    let w = WIDTH;
    let layers = [
        ("ln_1", 0, w),
        ("attn.c_attn", w, 3 * w),
        ("attn.c_proj", w, w),
        ("ln_2", 0, w),
        ("mlp.c_fc", w, 4 * w),
        ("mlp.c_proj", 4 * w, w),
    ];
    let layers = layers.map(|(name, k, n)| (format!("h.0.{name}"), k, n)).into_iter().chain([(
        "ln_f".into(),
        0,
        w,
    )]);
    let shapes = layers.flat_map(|(name, k, n)| {
        [
            (format!("{name}.weight"), if k == 0 { vec![n] } else { vec![k, n] }),
            (format!("{name}.bias"), vec![n]),
        ]
    });
    let all = [("wte.weight".into(), vec![VOCAB, w]), ("wpe.weight".into(), vec![SEQ, w])]
        .into_iter()
        .chain(shapes);
    let value =
        |which: usize, at: usize| (((which * 131 + at) * (at + 7) % 101) as f32 - 50.0) / 80.0;
    let filled = all.enumerate().map(|(which, (name, shape))| {
        // Its gradients are then large enough to overflow f16 at the first loss scale.
        let gain = if name == "ln_f.weight" { 6.0 } else { 1.0 };
        let values = (0..shape.iter().product()).map(|at| gain * value(which, at)).collect();
        (name, shape, values)
    });
    filled.collect()
}

fn tokens() -> Vec<u16> {
    (0..21).map(|at| (at * at * 13 + 5) % VOCAB as u16).collect()
}

fn save(shell: &Shell, path: &str, tensors: &[(&str, Dtype, Vec<usize>, &[u8])]) {
    let views = tensors.iter().map(|(name, dtype, shape, bytes)| {
        (*name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    shell.write(path, safetensors::serialize(views, None).unwrap());
}

fn config() -> Value {
    json!({ "model_type": "gpt2", "vocab_size": VOCAB, "n_positions": SEQ, "n_embd": WIDTH, "n_layer": 1, "n_head": 2 })
}

fn folder() -> Shell {
    let (shell, all) = (Shell::sharing_kernels(), tensors());
    fs::create_dir(shell.path("model")).unwrap();
    let views = all.iter().map(|(name, shape, values)| {
        (&**name, Dtype::F32, shape.clone(), bytemuck::cast_slice(values))
    });
    save(&shell, "model/model.safetensors", &views.collect_vec());
    shell.save("model/config.json", &config());
    shell.save("model/tokenizer.json", &tokenizer());
    shell.write("data.bin", bytemuck::cast_slice(&tokens()));
    shell
}

fn read(shell: &Shell, path: &str, name: &str) -> Vec<f32> {
    let file = fs::read(shell.path(path)).unwrap();
    bytemuck::pod_collect_to_vec(
        SafeTensors::deserialize(&file).unwrap().tensor(name).unwrap().data(),
    )
}

fn saved(shell: &Shell, folder: &str) -> Vec<Vec<f32>> {
    tensors()
        .iter()
        .map(|own| {
            read(shell, &format!("{folder}/model.safetensors"), &format!("transformer.{}", own.0))
        })
        .collect()
}

fn losses(document: &Value) -> Vec<f64> {
    serde_json::from_value(document["results"][0]["losses"].clone()).unwrap()
}

/// Each tensor's values, with a layer's matrices transposed.
fn flat(values: impl IntoIterator<Item = Vec<f32>>) -> Vec<f32> {
    let own = |((name, shape, _), values): ((String, Vec<usize>, _), Vec<f32>)| match shape[..] {
        [k, n] if name.starts_with("h.") => {
            (0..n * k).map(|at| values[at % k * n + at / k]).collect()
        }
        _ => values,
    };
    izip!(tensors(), values).flat_map(own).collect()
}

#[test]
fn a_step_follows_the_gradient_that_the_ladder_gives() {
    let shell = folder();
    let (before, ids) = (
        flat(tensors().into_iter().map(|own| own.2)),
        tokens().into_iter().map(i32::from).collect_vec(),
    );
    let given = [
        ("parameters", Dtype::F32, vec![before.len()], bytemuck::cast_slice(&before)),
        ("inputs", Dtype::I32, vec![2, SEQ], bytemuck::cast_slice(&ids[..10])),
        ("targets", Dtype::I32, vec![2, SEQ], bytemuck::cast_slice(&ids[1..11])),
    ];
    save(&shell, "given", &given);
    shell.ops("run model-ladder rung=gpt2 layers=1 width=8 heads=2 vocab=264 dtype=f32 --in given --out rung --device cpu").exits(0);
    let document =
        shell.json(&format!("{TRAIN} lr=0.01 weight_decay=0.5 --steps 1 --out once --device cpu"));
    assert!((losses(&document)[0] - f64::from(read(&shell, "rung", "loss")[0])).abs() < 1e-6);
    // Adam's first step is the sign of the gradient.
    let steps = izip!(before, flat(saved(&shell, "once")), read(&shell, "rung", "gradients"))
        .filter(|each| each.2.abs() > 1e-4);
    let errors = steps
        .map(|(old, new, gradient)| (new - (0.995 * old - 0.01 * gradient.signum())).abs())
        .collect_vec();
    assert!(errors.len() > 1000 && errors.iter().all(|&error| error < 1e-5));

    // It learns, goes on from what it saved, and gives the same bits again, with or without checkpoints.
    let runs = [("a", "--threads 1"), ("b", "checkpoint=true")].map(|(out, more)| {
        let line = format!("train once --data data.bin batch=2 seq=5 lr=0.03 --steps 20 --out {out} --device cpu {more}");
        (losses(&shell.json(&line)), saved(&shell, out))
    });
    assert!(runs[0] == runs[1] && runs[0].0[18] < 0.7 * runs[0].0[0], "{:?}", runs[0].0);

    // A GPU is given its steps in runs, and this is more than one.
    let line = "train once --data data.bin batch=2 seq=5 lr=0.03 dtype=f32 --steps 18 --device cuda --dependent --json";
    let ran = on_card(&shell, line, &[]).exits(0);
    assert!(!ran.stderr.contains("stand-in:"), "{}", ran.stderr);
    let on_gpu = losses(&ran.json());
    assert!(
        on_gpu.len() == 18 && izip!(&on_gpu, &runs[0].0).all(|(a, b)| (a / b - 1.0).abs() < 1e-3),
        "{on_gpu:?}"
    );
}

#[test]
fn in_f16_a_step_that_overflows_changes_no_weight() {
    let (shell, line) =
        (folder(), "train model --data data.bin batch=1 seq=1 dtype=f16 --device sim");
    let result = &shell.json(&format!("{line} --steps 1 --out skipped"))["results"][0];
    assert_eq!((&result["skipped_steps"], &result["loss_scale"]), (&json!(1), &json!(32768.0)));
    assert!(izip!(saved(&shell, "skipped"), tensors()).all(|(saved, own)| saved == own.2));
    let result = &shell.json(&format!("{line} --steps 9 --out later"))["results"][0];
    assert!(
        result["skipped_steps"].as_u64() < Some(9)
            && saved(&shell, "later") != saved(&shell, "skipped")
    );
}

#[test]
fn text_is_tokenised_however_it_was_saved_and_an_interrupt_saves_the_steps_so_far() {
    let shell = folder();
    // `a` is token 64, and a line feed 198.
    shell.write("data.bin", bytemuck::cast_slice(&[256u16, 257, 64, 198].repeat(4)));
    shell.write("text", format!("\u{feff}{}", "abcda\r\n".repeat(4)));
    let [bin, text] = ["data.bin", "text"].map(|data| {
        losses(
            &shell.json(&format!("train model --data {data} batch=2 seq=5 --steps 2 --device cpu")),
        )
    });
    assert_eq!(bin, text);

    let mut command =
        shell.command(&format!("{TRAIN} --steps 4000000000 --out stopped --device cpu"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().starts_with("step 1: loss"));
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let steps = 1 + lines.count();
    Ran::from(child.wait_with_output().unwrap()).exits(130);
    shell.ops(&format!("{TRAIN} --steps {steps} --out whole --device cpu")).exits(0);
    assert!(
        saved(&shell, "stopped") == saved(&shell, "whole")
            && shell.path("stopped/tokenizer.json").exists()
    );
}

#[test]
fn bad_data_and_models_are_refused_before_any_work() {
    let shell = folder();
    let model = fs::read(shell.path("model/model.safetensors")).unwrap();
    let late = [vec![0; 100], vec![8, 1]].concat();
    for (name, bytes, words) in [
        ("a.bin", &[][..], "a.bin is empty"),
        ("a.txt", &[], "a.txt is empty"),
        ("a.bin", &[0; 20], "has 10 tokens, and a batch takes batch·seq + 1 = 11"),
        ("a.bin", &[0; 41], "has 41 bytes, but each of its tokens should be a u16"),
        ("a.bin", &late, "token 50 of a.bin is 264, past the vocabulary, which has 264"),
    ] {
        shell.write(name, bytes);
        shell.ops(&format!("train model --data {name} batch=2 seq=5 --out new")).refuses(words);
    }
    for (more, words) in [
        ("--out model", "model has a model already"),
        ("--out data.bin", "can't write to the folder data.bin"),
        ("lr=-1", "`lr` is -1, but should be at least 0"),
        ("clip=1,2", "`clip` takes one value here"),
        ("dropout=0.1", "unknown setting `dropout`"),
    ] {
        shell.ops(&format!("{TRAIN} --device cpu {more}")).refuses(words);
    }
    shell.ops("train model --data data.bin").refuses("`seq` is 256, past the model's context of 5");
    for (key, value, words) in [
        ("model_type", json!("llama"), "only a gpt2 can be trained"),
        (
            "scale_attn_by_inverse_layer_idx",
            json!(true),
            "`scale_attn_by_inverse_layer_idx` is true, which is not supported",
        ),
        ("activation_function", json!("relu"), "`activation_function` is relu"),
        (
            "n_inner",
            json!(9),
            "`h.0.mlp.c_fc.weight` is [8, 32], but the model's config makes it [8, 9]",
        ),
        ("n_layer", json!(2), "has no tensor `h.1.ln_1.weight`"),
    ] {
        let mut config = config();
        config[key] = value;
        shell.save("model/config.json", &config);
        shell.ops(TRAIN).refuses(words);
    }
    assert!(
        !shell.path("new").exists()
            && fs::read(shell.path("model/model.safetensors")).unwrap() == model
    );
}

#[test]
fn a_model_is_downloaded_once_from_a_mirror_of_the_hub() {
    let (shell, hub) = (folder(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (files, address) = (shell.path("model"), hub.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in hub.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect_vec();
            let (method, path, _) = request[0].split(' ').collect_tuple().unwrap();
            let file = path
                .strip_prefix("/some/gpt2/resolve/main/")
                .and_then(|name| fs::read(files.join(name)).ok());
            // As a mirror does, it names the commit only for a HEAD.
            let (status, body) = match file {
                Some(_) if method == "HEAD" => ("200 OK\r\nx-repo-commit: abc123", Vec::new()),
                Some(bytes) => ("200 OK", bytes),
                None => ("404 Not Found", Vec::new()),
            };
            write!(
                stream,
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    // Too few tokens are refused only once the model has been found and opened.
    let run = |name: &str, offline: &str| {
        let mut command = shell.command(&format!("train {name} --data data.bin batch=9 seq=5"));
        for proxy in ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        command.env("HF_ENDPOINT", format!("http://{address}")).env("HF_HOME", shell.path("hf"));
        Ran::from(
            command.env("KDSL_OFFLINE", offline).env_remove("HF_HUB_OFFLINE").output().unwrap(),
        )
    };
    run("some/gpt2", "1").refuses("KDSL_OFFLINE forbids downloading it");
    run("some/other", "0").refuses("404");
    ["0", "1"].into_iter().for_each(|offline| run("some/gpt2", offline).refuses("has 21 tokens"));
}
