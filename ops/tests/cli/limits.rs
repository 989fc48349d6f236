//! Each limit of the command, and each option with a parser of its own, refuses by name.

use std::fs::File;

use serde_json::json;

use crate::{SMALL, Shell};

#[test]
fn an_option_that_cannot_be_read_or_is_past_its_limit() {
    let (shell, export) = (Shell::new(), "export skip-rmsnorm rows=1.. --target c --out out");
    for (line, words) in [
        ("check router block=1048577".into(), "from 1 to 1048576"),
        ("check router k=2080374785".into(), "to 2080374784"),
        (format!("check {SMALL} --repeat 0"), "--repeat"),
        (format!("bench {SMALL} --time 600001"), "1..=600000"),
        (format!("tune {SMALL} --effort nan"), "--effort"),
        (format!("{export} --typical rows=1,2"), "should give one value"),
        (format!("{export} --typical hidden=8"), "should give one value"),
        (format!("{export} --typical rows=many"), "`rows` is `many`"),
        (format!("{export} --scalar rows"), "unknown scalar `rows`"),
    ] {
        shell.ops(&line).refuses(words);
    }
}

/// A file of zeros, one byte past the limit, that takes no room on the disk.
fn oversized(shell: &Shell, name: &str, mebibytes: u64) {
    File::create(shell.path(name)).unwrap().set_len((mebibytes << 20) + 1).unwrap();
}

#[test]
fn a_file_that_is_past_its_limit() {
    let shell = Shell::new();
    oversized(&shell, "big.json", 32);
    oversized(&shell, "big.index.json", 256);
    shell.save("many.json", &json!({ "format": 1, "results": vec![0; 100_001] }));
    shell.write("deep.json", format!("{{\"a\": {}", "[".repeat(200)));
    shell.write("long", 100_000_001u64.to_le_bytes());
    let header = json!({ "x": { "dtype": "U8", "shape": vec![1; 9], "data_offsets": [0, 1] } });
    let header = header.to_string();
    shell.write("wide", [&header.len().to_le_bytes(), header.as_bytes(), &[0]].concat());
    for (line, words) in [
        ("report big.json", "limit of 32 MiB"),
        ("launch big.json", "limit of 32 MiB"),
        ("check router --model big.json", "limit of 32 MiB"),
        ("check router --model deep.json", "recursion limit"),
        ("report many.json", "limit of 100000"),
        ("run router --in big.index.json --out out", "limit of 256 MiB"),
        ("run router --in long --out out", "limit of 100 MB"),
        ("run router --in wide --out out", "has 9 dimensions; the limit is"),
    ] {
        shell.ops(line).refuses(words);
    }
}

#[test]
#[cfg(feature = "models")]
fn a_model_command_that_is_past_its_limit() {
    let shell = Shell::new();
    oversized(&shell, "big.txt", 256);
    shell.save("config.json", &json!({ "model_type": "gpt2", "n_layer": 1025 }));
    for (line, words) in [
        ("bench serve --model . batch=1048577", "from 1 to 1048576"),
        ("bench serve --model . --swap router --device cpu", "as in router=handwritten"),
        ("generate . --tokens 1 --top-p 1.5", "from 0 to 1"),
        ("perplexity . --data big.txt", "limit of 256 MiB"),
        ("train . --data big.txt", "past the limit of 1024"),
    ] {
        shell.ops_after("export KDSL_OFFLINE=1", line).refuses(words);
    }
}
