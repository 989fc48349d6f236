//! The command on `cuda`, with the stand-in for the driver. No time of its is a measurement.

use serde_json::json;

use crate::{Ran, SMALL, Shell, column, launch, rival};

/// Compiling for the generation before the card's gives the driver PTX, which the stand-in runs.
pub fn on_card(shell: &Shell, line: &str, environment: &[(&str, &str)]) -> Ran {
    let mut command = shell.command(&format!("{line} --arch sm_90"));
    Ran::from(
        kdsl_stand_in::install(&mut command)
            .unwrap()
            .envs(environment.iter().copied())
            .output()
            .unwrap(),
    )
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
    let shell = Shell::sharing_kernels();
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
        on_card(&Shell::sharing_kernels(), line, &[("STAND_IN_FAIL", "cuMemAlloc_v2:2")])
            .exits(1)
            .json();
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
        on_card(
            &Shell::sharing_kernels(),
            &format!("check {SMALL} --device cuda"),
            &[(variable, value)],
        )
        .refuses(words);
    }
}

#[test]
fn bench_races_cublas_and_the_stored_winner_on_the_best_device() {
    let shell = Shell::sharing_kernels();
    on_card(&shell, &format!("tune {SMALL} --time 1 --effort 0"), &[]).exits(0);
    let ran = on_card(&shell, &format!("bench {SMALL} --time 1 --require-rivals"), &[]).exits(0);
    assert!(ran.stdout.starts_with("cuda: ") && ran.stderr.is_empty(), "{}", ran.stderr);
    for words in ["cublas µs", "cublaslt µs", "arithmetic µs", "(tuned)"] {
        assert!(ran.stdout.contains(words), "wanted `{words}` in: {}", ran.stdout);
    }
}

#[test]
fn a_missing_cublas_is_said_and_can_be_made_a_failure() {
    let (shell, absent) = (Shell::sharing_kernels(), [("KDSL_CUBLAS", "absent")]);
    let bench = format!("bench {SMALL} --time 1 --warm");
    let ran = on_card(&shell, &format!("{bench} --json"), &absent).exits(0);
    assert_eq!(column(&ran.json(), "/rivals/cublaslt/status"), ["skipped"]);
    assert!(ran.stderr.contains("`cublas` was not raced: KDSL_CUBLAS is absent"), "{}", ran.stderr);
    let ran = on_card(&shell, &format!("{bench} --require-rivals"), &absent).exits(1);
    assert!(ran.stdout.contains("`cublas` is required"), "{}", ran.stdout);
    let doctor = shell.ops_after("export KDSL_CUBLAS=absent", "doctor").exits(0).stdout;
    assert!(doctor.contains("cuBLAS      missing: "), "{doctor}");
}

#[test]
fn a_fault_is_named_and_stops_the_other_cases() {
    let shell = rival::shell("mine.cu", json!("n"), |manifest| manifest["grid"][0] = 2.into());
    let document = on_card(&shell, &format!("{} --json", rival::BENCH), &[]).exits(1).json();
    assert_eq!(column(&document, "/status"), ["failed", "error"]);
    let errors = column(&document, "/error");
    let [fault, rest] = [0, 1].map(|at| errors[at].as_str().unwrap());
    assert!(fault.contains("`rival` is not timed: `mine` faulted on the GPU"), "{fault}");
    assert!(rest.starts_with("not run, because of the fault in router/m=1"), "{rest}");
}

#[test]
fn a_dependent_check_has_a_predecessor_that_writes_the_inputs() {
    // It waits before its store, but has read `x` by then.
    let shell = rival::shell("mine.cu", json!("n"), |manifest| manifest["dependent"] = true.into());
    let wait = "asm volatile(\"griddepcontrol.wait;\" : \"+f\"(sum) :: \"memory\");\n  y[";
    shell.write("mine.cu", rival::CUDA.replace("y[", wait));
    let line = rival::BENCH.replace("m=1,2", "m=1");
    let ran = on_card(&shell, &format!("{line} --dependent --warm"), &[]).exits(1);
    assert!(ran.stderr.contains("early-access") && ran.stdout.contains("`rival` is not timed"));
    assert!(ran.stdout.contains("`feed`"), "{}", ran.stdout);
}
