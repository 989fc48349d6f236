//! The command on `cuda`, with the stand-in for the driver. No time of its is a measurement.

use serde_json::json;

use crate::{Ran, SMALL, Shell, launch};

/// Compiling for the generation before the card's gives the driver PTX, which the stand-in runs.
fn on_card(shell: &Shell, line: &str, environment: &[(&str, &str)]) -> Ran {
    let mut command = shell.command(&format!("{line} --arch sm_90"));
    kdsl_stand_in::install(&mut command)
        .unwrap()
        .envs(environment.iter().copied())
        .output()
        .unwrap()
        .into()
}

#[test]
fn launch_picks_the_card() {
    let ran =
        on_card(&launch::folder(launch::RIGHT, json!({})), "launch add.json --json", &[]).exits(0);
    assert_eq!((&ran.json()["device"]["kind"], &*ran.stderr), (&json!("cuda"), ""));
    let ran =
        on_card(&launch::folder("y[t] = x[t + 1];", json!({})), "launch add.json", &[]).exits(1);
    assert!(ran.stdout.contains("CUDA_ERROR_ILLEGAL_ADDRESS"), "{}", ran.stdout);
}

#[test]
fn check_and_bench_break_no_rule_of_the_driver() {
    let shell = Shell::new();
    for line in ["check --repeat 2", "check --dependent", "bench --time 1"] {
        let ran = on_card(&shell, &format!("{line} {SMALL} --device cuda --json"), &[]).exits(0);
        assert!(!ran.stderr.contains("stand-in:"), "{}", ran.stderr);
        let timed = ran.json()["results"][0]["timings"]["handwritten"]["median_us"].is_number();
        assert_eq!(timed, line.starts_with("bench"));
    }
}

#[test]
fn a_case_that_runs_out_of_memory_leaves_the_others_to_run() {
    let line = "check router m=1,2 k=64 n=5 --device cuda --json";
    let document =
        on_card(&Shell::new(), line, &[("STAND_IN_FAIL", "cuMemAlloc_v2:2")]).exits(1).json();
    let mut statuses = crate::column(&document, "/status");
    statuses.sort_by_key(ToString::to_string);
    assert_eq!(statuses, ["error", "ok"]);
}

#[test]
fn an_old_driver_an_old_card_and_no_card_are_named() {
    for (variable, value, words) in [
        ("STAND_IN_VERSION", "11080", "supports CUDA 11.8"),
        ("STAND_IN_CARDS", "75", "needs sm_80"),
        ("STAND_IN_CARDS", "", "no usable GPU"),
    ] {
        on_card(&Shell::new(), &format!("check {SMALL} --device cuda"), &[(variable, value)])
            .refuses(words);
    }
}
