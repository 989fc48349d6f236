//! What a user is told while running and tuning a model.

use std::fs;

use serde_json::json;

use crate::{Shell, column, models::tiny::Tiny};

/// A shell with a dense model in `m`.
fn with_model() -> Shell {
    let shell = Shell::sharing_kernels();
    Tiny::new("llama", json!({})).save(&shell, "m");
    shell
}

#[test]
fn a_run_says_which_winners_it_used_and_why_not_others() {
    let shell = with_model();
    let tune = "tune serve --model m --op embedding --device cpu --time 1 --effort 0";
    let tuned = shell.json(&format!("{tune} --threads 1"));
    // One case of the prefill, and one of a decode step.
    assert_eq!(column(&tuned, "/op"), ["embedding"; 2]);
    shell.ops("tuning export shipped.json").exits(0);
    let imported = shell.ops("tuning import shipped.json").exits(0).stderr;
    let device = format!(" for `{}, ", tuned["device"]["name"].as_str().unwrap());
    assert!(imported.contains(&device) && imported.contains("threads=1`"), "{imported}");

    let generate = "generate --model m dtype=f32 --tokens 1,2,3 --max-tokens 2";
    let bench = "bench serve --model m prompt=3 tokens=2 --time 1";
    for (command, setup, threads, count, warnings) in [
        (generate, "", 1, 2, 0),
        (generate, "", 2, 0, 1),
        (generate, "export KDSL_TUNING=shipped.json", 2, 2, 0),
        (bench, "", 1, 2, 0),
    ] {
        let line = format!("{command} --device cpu --threads {threads} --json");
        let ran = shell.ops_after(setup, &line).exits(0);
        let (document, stderr) = (ran.json(), &ran.stderr);
        assert_eq!(document["fingerprint"], tuned["fingerprint"]);
        assert_eq!(column(&document, "/tuned_cases"), [count], "{line}");
        let cases = document["results"][0]["cases"].as_u64().unwrap();
        let said = format!("tuned: {count} of {cases} cases");
        assert!(cases > 2 && stderr.contains(&said), "{stderr}");
        assert_eq!(stderr.matches("KDSL_TUNING").count(), warnings, "{stderr}");
    }
    let retuned = shell.ops(&format!("{tune} --threads 2")).exits(0).stderr;
    assert!(!retuned.contains("KDSL_TUNING"), "{retuned}");
}

#[test]
#[ignore = "slow, so only CI runs it"]
fn a_batchs_texts_have_headers_and_an_empty_one_is_explained() {
    let (shell, mut model) = (Shell::sharing_kernels(), Tiny::new("mixtral", json!({})));
    model.save_gguf(&shell, "m.gguf", &[]);
    let line = "generate m.gguf --prompt abc --prompt d --max-tokens 1 --device cpu";
    let first = shell.json(line)["results"][0]["tokens"][0].as_u64().unwrap();
    model.save_gguf(&shell, "m.gguf", &[("tokenizer.ggml.eos_token_id", first as u32)]);
    let ran = shell.ops(line).exits(0);
    assert!(ran.stdout.starts_with("==> prompt 1 <==\n\n==> prompt 2 <==\n"), "{}", ran.stdout);
    for words in ["compiling", "ended the text at once after prompt 1", "no chat template"] {
        assert!(ran.stderr.contains(words), "{}", ran.stderr);
    }
}

#[test]
fn a_models_cases_spell_floats_as_its_config_does() {
    let checked = with_model().json("check serve --model m --op rope --device cpu");
    assert_eq!(column(&checked, "/params/epsilon"), [0.02; 2]);
    for name in column(&checked, "/case") {
        assert!(name.as_str().unwrap().split(',').any(|word| word == "epsilon=0.02"), "{name}");
    }
}

#[test]
fn a_mistake_is_named_with_what_to_do() {
    let shell = with_model();
    shell.write("m.gguf", "GGUF");
    shell.write("results.json", include_str!("../data/results-1.json"));
    shell.write("pinned.json", include_str!("../data/tuning-1.json"));
    for (setup, line, words) in [
        ("", "bench serv", "all, serve"),
        ("", "cache warm serve", "only bench, check and tune"),
        ("", "bench m.gguf", "`ops bench serve --model m.gguf`"),
        ("", "check m", "m is a model"),
        ("", "generate m --model m --tokens 1", "give only one"),
        ("", "generate models/gone.gguf --tokens 1", "models/gone.gguf: no such file"),
        (
            "",
            "bench serve --model m --swap router=handwritten --device cpu",
            "no router-topk to swap",
        ),
        ("", "tuning merge results.json", "results.json is not a tuning file"),
        ("export KDSL_TUNING=gone.json", "tuning", "KDSL_TUNING: can't read gone.json"),
        ("export KDSL_TUNING=pinned.json", "tuning merge pinned.json", "unset it to merge"),
    ] {
        shell.ops_after(setup, line).refuses(words);
    }
    let exported = shell.ops("tuning export empty.json").exits(0).stderr;
    let warning = exported.lines().find(|line| line.starts_with("warning: there are no winners"));
    assert!(warning.is_some_and(|line| line.ends_with("tuning.json")), "{exported}");
    assert!(fs::exists(shell.path("empty.json")).unwrap());
}
