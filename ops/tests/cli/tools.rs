//! The commands that run no case.

use std::process::Stdio;

use crate::{Ran, SMALL, Shell};

#[test]
fn emit_prints_each_language() {
    let shell = Shell::new();
    for (options, mark) in [
        ("", "__global__"),
        ("--target c", "void *scratch"),
        ("--target ptx --arch sm_80", ".target sm_80"),
    ] {
        let source = shell.ops(&format!("emit {SMALL} {options}")).exits(0).stdout;
        assert!(source.contains(mark), "{source}");
    }
}

#[test]
fn explain_counts_what_the_simulator_does() {
    let shell = Shell::new();
    let explained = &shell.json(&format!("explain {SMALL}"))["results"][0];
    let checked = &shell.json(&format!("check {SMALL} --device sim"))["results"][0];
    assert_eq!(explained["counters"], checked["counters"]);
    assert_eq!(explained["params"], checked["params"]);
    assert!(
        explained["resources"]["registers"].as_u64() > Some(0) && explained["timings"].is_null()
    );
}

#[test]
fn a_warmed_cache_serves_with_no_compile() {
    let shell = Shell::new();
    shell.ops(&format!("cache warm {SMALL} --arch generic")).exits(0);
    shell.ops(&format!("cache warm {SMALL} --arch sm_80")).exits(0);
    assert!(shell.ops("cache").exits(0).stdout.contains(": 2 kernels"));
    assert_eq!(shell.json(&format!("check {SMALL} --arch generic"))["compiles"]["built"], 0);
    assert!(shell.ops("cache clear").exits(0).stdout.contains(": 0 kernels"));
}

#[test]
fn list_doctor_and_completions_describe_the_product() {
    let shell = Shell::new();
    for (line, words) in [
        ("list", "tokens_per_group"),
        ("list", "deepseek-v3"),
        ("doctor", "cpu works"),
        ("completions zsh", "--baseline"),
        ("bench --help", "Examples:"),
    ] {
        assert!(shell.ops(line).exits(0).stdout.contains(words), "{line}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let shell = Shell::new();
    for line in ["list", "completions bash", &format!("check {SMALL} --json")] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = shell.command(line);
        command.stdout(Stdio::from(writer.try_clone().unwrap())).stderr(writer);
        Ran::from(command.output().unwrap()).exits(0);
    }
}
