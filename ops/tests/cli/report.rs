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

/// The table and the page for cases with these timings.
fn shown(timings: &[Value]) -> (String, String) {
    let shell = Shell::new();
    shell.save("r.json", &document((1..).zip(timings).map(|(m, t)| result("a", m, t.clone()))));
    let text = shell.ops("report r.json --html page.html").exits(0).stdout;
    let lines =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n");
    (lines.collect(), std::fs::read_to_string(shell.path("page.html")).unwrap())
}

#[test]
fn the_headline_is_against_each_cases_best_handwritten_rival() {
    let case = |plain, mma| {
        json!({ "kdsl": timing(1., 0.), "handwritten": timing(plain, 0.),
                "handwritten-mma": timing(mma, 0.), "cublas": timing(0.5, 0.) })
    };
    let (text, page) = shown(&[case(2., 32.), case(32., 8.)]);
    assert!(text.contains("a/m=1 1.00 handwritten 2.00× 2.00 2.00× 32.0 32.00×"), "{text}");
    assert!(text.contains("a/m=2 1.00 handwritten-mma 8.00× 32.0 32.00× 8.00 8.00×"), "{text}");
    assert!(text.contains("geometric mean 4.00× 8.00× 16.00× 0.50×"), "{text}");
    assert!(page.contains("best handwritten kernel, by geometric mean: 4.00×"));
}

#[test]
fn a_ratio_of_unsteady_times_is_marked() {
    let case = |spread| json!({ "kdsl": timing(10., 1.), "handwritten": timing(20., spread) });
    let (text, page) = shown(&[case(1.), case(3.)]);
    assert!(text.contains("20.0 2.00×\na/m=2 10.0 20.0 ~2.00×\ngeometric mean ~2.00×"), "{text}");
    assert!(text.contains("In 1 of 2 cases the times vary"), "{text}");
    assert!(page.contains("<td class=\"number noisy\">~2.00×"));
    assert!(!shown(&[case(1.)]).0.contains('~'));
}

#[test]
fn the_share_is_of_the_slower_floor() {
    let case = |arithmetic| json!({ "kdsl": timing(10., 0.), "copy": timing(4., 0.), "arithmetic": timing(arithmetic, 0.) });
    let (text, _) = shown(&[case(1.), case(9.)]);
    assert!(text.contains("of copy arithmetic µs of peak\n"), "{text}");
    assert!(text.contains("a/m=1 10.0 4.00 0.40× 1.00\na/m=2 10.0 4.00 9.00 0.90×\n"), "{text}");
}

#[test]
fn bench_writes_its_ratios_into_the_document() {
    let document =
        Shell::sharing_kernels().json(&format!("bench {} --device cpu --time 1", crate::SMALL));
    let result = &document["results"][0];
    let [kdsl, handwritten, copy, arithmetic] = ["kdsl", "handwritten", "copy", "arithmetic"]
        .map(|name| result["timings"][name]["median_us"].as_f64().unwrap());
    let is = |value: &Value, wanted: f64| (value.as_f64().unwrap() / wanted - 1.0).abs() < 1e-9;
    let (speed_up, limit) = (&result["speed_up"], &result["limit"]);
    assert!(speed_up["over"] == "handwritten" && is(&speed_up["ratio"], handwritten / kdsl));
    assert!(is(&document["speed_up"]["ratio"], handwritten / kdsl));
    assert!(is(&limit["ratio"], copy.max(arithmetic) / kdsl), "{result}");
    assert_eq!(result["noisy"] == true, speed_up["noisy"] == true || limit["noisy"] == true);
}
