//! The commands that run no case.

use crate::{SMALL, Shell};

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
    assert!(shell.ops("cache").exits(0).stdout.contains(": 3 kernels"));
    for place in ["--arch generic", "--arch sm_80 --device sim"] {
        let line = format!("check {SMALL} {place} --json");
        let served = shell.ops_after("export CC=absent KDSL_NVRTC=absent", &line).exits(0).json();
        assert_eq!(served["compiles"]["built"], 0);
    }
    assert!(shell.ops("cache clear").exits(0).stdout.contains(": 0 kernels"));
}

#[test]
fn list_doctor_and_completions_describe_the_product() {
    let shell = Shell::new();
    for (line, words) in [
        ("list", "tokens_per_group"),
        ("list", "deepseek-v3"),
        ("list", "weight1 [4*width, width], "),
        ("list", "frequencies [head_dim]~, q_norm? [head_dim], "),
        ("doctor", "cpu works"),
        ("completions zsh", "--baseline"),
    ] {
        assert!(shell.ops(line).exits(0).stdout.contains(words), "{line}");
    }
}

#[test]
fn every_command_has_examples() {
    let shell = Shell::new();
    let help = shell.ops("--help").exits(0).stdout;
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = commands.filter(|&command| command != "help").collect();
    assert!(commands.contains(&"bench") && commands.contains(&"completions"));
    for command in commands {
        let help = shell.ops(&format!("{command} --help")).exits(0).stdout;
        let (_, examples) = help.split_once("Examples:").expect(command);
        assert!(examples.contains(&format!("ops {command}")), "{command}");
    }
}

#[test]
fn check_says_that_it_checked_the_c_only_if_it_did() {
    let shell = Shell::new();
    shell.write("broken", "#!/bin/sh\n[ \"$1\" = --version ]");
    let says_so = |setup: &str, case: &str, code: i32| {
        let setup = format!("export CUDA_VISIBLE_DEVICES=; {setup}");
        shell
            .ops_after(&setup, &format!("check {case}"))
            .exits(code)
            .stderr
            .contains("That checked the C.")
    };
    assert!(!says_so("chmod +x broken; export CC=./broken", "router m=1 k=8 n=2", 1));
    assert!(!says_so("", "router m=0 k=8 n=2", 0));
    assert!(says_so("", "router m=1 k=8 n=2", 0));
}
