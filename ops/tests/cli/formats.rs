//! A file of each stored format and version, which every later release must open whole.

use crate::Shell;

pub const RESULTS: &str = include_str!("../data/results-1.json");
const TUNING: &str = include_str!("../data/tuning-1.json");

#[test]
fn results_of_format_1_open() {
    let shell = Shell::new();
    shell.write("old.json", RESULTS);
    let report = shell.ops("report old.json --baseline old.json").exits(0).stdout;
    for words in ["router/m=2,k=64,n=5", "handwritten µs", "3 cases: 3 ok", "Regressions: 0 of 3"]
    {
        assert!(report.contains(words), "wanted `{words}` in: {report}");
    }
}

#[test]
fn tuning_of_format_1_opens() {
    let shell = Shell::new();
    shell.write("old.json", TUNING);
    shell.ops("tuning merge old.json").exits(0);
    let exported = shell.ops("tuning export /dev/stdout").exits(0).json();
    assert_eq!(exported, serde_json::from_str::<serde_json::Value>(TUNING).unwrap());
}
