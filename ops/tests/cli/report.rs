//! `ops report`, on made-up timings.

use serde_json::{Value, json};

use crate::Shell;

fn timing(median: f64, spread: f64) -> Value {
    json!({ "median_us": median, "p10_us": median - spread, "p90_us": median + spread })
}

fn document(results: impl IntoIterator<Item = Value>) -> Value {
    json!({ "format": 1, "device": { "kind": "cpu", "name": "test" }, "results": Vec::from_iter(results) })
}

fn result(case: &str, m: u32, timings: Value) -> Value {
    json!({ "case": format!("{case}/m={m}"), "op": "router", "params": { "m": m }, "status": "ok", "timings": timings })
}

#[test]
fn a_peers_file_joins_the_table() {
    let shell = Shell::new();
    let timed = |name: &str, times: [f64; 2]| {
        document(
            [1, 2].map(|m| result("a", m, json!({ name: { "median_us": times[m as usize - 1] } }))),
        )
    };
    shell.save("ours.json", &timed("kdsl", [10., 20.]));
    shell.save("peer.json", &timed("torch", [20., 160.]));
    let text = shell.ops("report ours.json peer.json").exits(0).stdout;
    let row = |start| {
        text.lines()
            .find(|line| line.starts_with(start))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
    };
    assert_eq!(row("a/m=2"), ["a/m=2", "20.0", "160", "8.00×"]);
    assert_eq!(row("geometric"), ["geometric", "mean", "4.00×"]);
}

#[test]
fn only_a_change_beyond_the_noise_is_a_regression() {
    let shell = Shell::new();
    let run =
        |median, spread| document([result("a", 1, json!({ "kdsl": timing(median, spread) }))]);
    shell.save("old.json", &run(100., 1.));
    let mut broken = run(100., 1.);
    broken["results"][0]["status"] = "failed".into();
    for (new, code) in [
        (run(104., 1.), 0),
        (run(120., 30.), 0),
        (run(50., 1.), 0),
        (run(120., 1.), 1),
        (broken, 1),
    ] {
        shell.save("new.json", &new);
        shell.ops("report new.json --baseline old.json").exits(code);
    }
    shell.save("other.json", &document([result("b", 1, json!({}))]));
    shell.ops("report other.json --baseline old.json").refuses("no case in common");
}

#[test]
fn names_stay_text_on_a_self_contained_page() {
    let shell = Shell::new();
    let name = "</svg><script>alert(1)</script>";
    let results = [(name, 1), (name, 2), (&name[6..], 1)];
    shell.save(
        "r.json",
        &document(results.map(|(case, m)| result(case, m, json!({ name: timing(5., 1.) })))),
    );
    shell.ops("report r.json --html page.html").exits(0);
    let page = std::fs::read_to_string(shell.path("page.html")).unwrap();
    assert!(
        page.contains("&lt;script&gt;") && page.contains("<polyline") && page.contains("<rect")
    );
    assert!(!page.contains("<script") && !page.contains("http") && !page.contains("NaN"));
}

#[test]
fn a_ladder_ends_with_a_diagnosis() {
    let shell = Shell::new();
    let rung = |rung: &str, median| {
        let launches = [("gemm", 1), ("gelu", 1), ("gemm", 2)]
            .map(|(k, us)| json!({ "kernel": k, "median_us": us }));
        json!({ "case": format!("ladder/{rung}"), "op": "ladder", "params": { "rung": rung },
                "timings": { "kdsl": timing(median, 0.) }, "launches": launches })
    };
    shell.save("r.json", &document([rung("grkan-mlp", 3000.), rung("gelu-mlp", 2000.)]));
    let text = shell.ops("report r.json").exits(0).stdout;
    assert!(
        text.contains("ladder/grkan-mlp at 3.00 ms, and its costliest kernel is gemm (75%"),
        "{text}"
    );
    assert!(text.contains("The GR-KAN MLP takes 1.50 times as long"), "{text}");
}

#[test]
fn other_files_are_refused() {
    let shell = Shell::new();
    shell.save("future.json", &json!({ "format": 2, "results": {} }));
    shell.ops("report future.json").refuses("format 2");
    shell.write("table.txt", "case  status\n");
    shell.ops("report table.txt").refuses("not the output of");
}
