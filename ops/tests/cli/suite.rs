//! `scripts/gpu-suite`, on the stand-in for the driver.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use itertools::Itertools;

use crate::{Ran, Shell};

/// Stands in for `ops`, and logs its arguments. One race and one search are real, on a small
/// shape, and other work passes at once.
const OPS: &str = r#"#!/bin/sh
echo "$*" >>"$LOG"
case "$*" in
    "bench router --no-tuned"*) exec "$REAL" "$@" m=1 k=64 n=5 --arch sm_90 --time 1 --warm ;;
    "tune router "*) exec "$REAL" tune router m=1 k=64 n=5 --arch sm_90 --time 1 --warm --effort 0 --json ;;
    check* | bench* | tune* | export*) ;;
    *) exec "$REAL" "$@" ;;
esac"#;

fn folder() -> Shell {
    let shell = Shell::new();
    executable(&shell, "ops", OPS);
    executable(&shell, "compute-sanitizer", "#!/bin/sh\necho \"sanitizer $*\" >>\"$LOG\"");
    shell
}

fn executable(shell: &Shell, name: &str, script: &str) {
    shell.write(name, script);
    fs::set_permissions(shell.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// How the script ended, and the commands that it ran.
fn suite(shell: &Shell, settings: &str) -> (Ran, String) {
    shell.write("log", "");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/gpu-suite");
    let line = format!("PATH=$PWD:$PATH CORPUS=absent FUZZ= {settings} \"$0\" out ./ops");
    let mut command = Command::new("sh");
    command.args(["-c", &line, script]).current_dir(&shell.0);
    command.env("REAL", env!("CARGO_BIN_EXE_ops")).env("LOG", shell.path("log"));
    let ran = kdsl_stand_in::install(&mut command).unwrap().output().unwrap().into();
    (ran, fs::read_to_string(shell.path("log")).unwrap())
}

#[test]
#[ignore = "slow, so only CI runs it"]
fn it_stops_at_its_budget_resumes_and_leaves_five_files() {
    let shell = folder();
    let (ran, first) = suite(&shell, "BUDGET=60");
    assert!(ran.exits(1).stdout.contains("Out of time"));
    assert!(first.contains("check router --repeat") && !first.contains("bench router"), "{first}");

    let (ran, rest) = suite(&shell, "BUDGET=9999");
    ran.exits(0);
    assert!(!rest.contains("check router --repeat"), "{rest}");
    for command in ["check router-topk --repeat", "check ladder --dependent", "--tool racecheck"] {
        assert!(rest.contains(command), "wanted `{command}` in: {rest}");
    }
    let files = fs::read_dir(shell.path("out")).unwrap().map(|file| file.unwrap().file_name());
    let wanted = ["report.html", "report.txt", "results.tar.gz", "summary.txt", "tuning.json"];
    assert_eq!(files.sorted().collect_vec(), wanted);
    let read = |name| fs::read_to_string(shell.path("out").join(name)).unwrap();
    let summary = read("summary.txt");
    for words in ["check-router ", "bench-router: Over each case", "skipped: it needs a corpus"] {
        assert!(summary.contains(words), "wanted `{words}` in: {summary}");
    }
    assert!(read("report.txt").contains("cublaslt µs"));
}

#[test]
fn a_missing_baseline_or_tool_fails_a_stage_that_was_asked_for() {
    let shell = folder();
    let said = suite(&shell, "STAGES=router KDSL_CUBLAS=absent").0.exits(1).stdout;
    assert!(said.contains("FAILED: see bench-router.log"), "{said}");
    assert!(said.contains("`cublas` was not raced"), "{said}");
    assert!(suite(&shell, "STAGES=conformance").0.exits(1).stdout.contains("FAILED: it needs"));
    suite(&shell, "STAGES=all").0.refuses("choose from router tune");
}

#[test]
fn the_wgmma_schedules_are_run_on_sm_90_alone() {
    let shell = folder();
    assert!(suite(&shell, "STAGES=hopper").0.exits(1).stdout.contains("it needs a GPU of sm_90"));
    let on_hopper = OPS.replace(
        "    check* |",
        "    check*n=8*--json) echo '\"arch\": \"sm_90\"' ;;\n    check* |",
    );
    executable(&shell, "ops", &on_hopper);
    let (ran, log) = suite(&shell, "STAGES=hopper,hopper-bench BUDGET=9999");
    ran.exits(0);
    for command in
        ["check experts m=1000", "bench linear m=8192 k=8192 n=8192 dtype=f16 schedule=wgmma"]
    {
        assert!(log.contains(command), "wanted `{command}` in: {log}");
    }
}

#[test]
fn random_kernels_pass_only_if_a_test_ran_on_the_gpu() {
    let shell = folder();
    for (passed, code) in [(1, 0), (0, 1)] {
        let log = "echo \"$KDSL_FUZZ $KDSL_FUZZ_DEVICE $1\" >>\"$LOG\"";
        executable(
            &shell,
            "it",
            &format!("#!/bin/sh\n{log}\necho 'test result: ok. {passed} passed'"),
        );
        let (ran, log) = suite(&shell, "STAGES=fuzz FUZZ=it");
        ran.exits(code);
        assert!(log.contains("0..50 cuda random_kernels"), "{log}");
    }
}
