//! `ops bench ladder`.

use super::{Shell, column};

/// The tests of the ladders' results use these sizes too, and so share their kernels.
const SIZES: &str = "batch=3 seq=45 width=48";
const MODEL_SIZES: &str = "batch=3 seq=13 layers=2 width=40 heads=5 vocab=77";

#[test]
fn a_small_ladder_is_timed_launch_by_launch_and_diagnosed() {
    let shell = Shell::sharing_kernels();
    let document = shell.json(&format!("bench ladder {SIZES} --device cpu --time 1"));
    let samples = column(&document, "/timings/kdsl/samples");
    assert!(samples.len() == 6 && samples.iter().all(|count| count.as_u64() >= Some(50)));
    let launches = document["results"][4]["launches"].as_array().unwrap().iter();
    let writes: Vec<_> = launches.map(|launch| launch["writes"].as_str().unwrap()).collect();
    let hidden = "f16[135, 192]";
    assert_eq!(writes, [hidden, "y", "loss", "dbias2", "dweight2", hidden, "dbias1", "dweight1"]);

    shell.save("ladder.json", &document);
    let text = shell.ops("report ladder.json --html ladder.html").exits(0).stdout;
    let page = std::fs::read_to_string(shell.path("ladder.html")).unwrap();
    for words in ["tokens/s", "% of the rung", "da1, db1", "The costliest rung", "Self-attention"] {
        assert!(text.contains(words) && page.contains(words), "wanted `{words}` in: {text}");
    }
}

#[test]
fn rungs_that_run_out_of_memory_leave_the_rest_to_run() {
    let line = "bench ladder batch=1000000 seq=100000 --device cpu --time 1 --json";
    let document = Shell::new().ops(line).exits(1).json();
    assert_eq!(column(&document, "/status"), ["ok", "error", "error", "error", "error", "error"]);
    assert!(document["results"][5]["error"].as_str().unwrap().contains("of memory is needed"));
}

#[test]
#[ignore = "slow, so only CI runs it"]
fn a_small_model_ladder_is_timed_and_diagnosed() {
    let (shell, sizes) = (Shell::sharing_kernels(), format!("{MODEL_SIZES} --device cpu --time 1"));
    let document = shell.json(&format!(
        "bench model-ladder rung=data,data-transfer,kan-checkpoint,kan-step {sizes}"
    ));
    assert!(
        column(&document, "/metrics/tokens/per_second")
            .iter()
            .all(|rate| rate.as_f64() > Some(0.0))
    );
    let [peaks, allocations] =
        ["/peak_bytes", "/allocations"].map(|field| column(&document, field));
    assert!(
        peaks[3].as_u64() > peaks[2].as_u64() && allocations[2..] == [0, 0],
        "{peaks:?} {allocations:?}"
    );
    shell.save("ladder.json", &document);
    let text = shell.ops("report ladder.json").exits(0).stdout;
    for words in
        ["× the rung before", "peak MiB", "costliest kernel", "For each token a whole step"]
    {
        assert!(text.contains(words), "wanted `{words}` in: {text}");
    }

    let eager = shell.json(&format!("bench model-ladder rung=kan-step fuse=false {sizes}"));
    assert!(eager["results"][0]["timings"]["kdsl"]["samples"].as_u64() >= Some(9));
}

#[test]
fn tuning_a_rung_tunes_its_operators_and_then_uses_them() {
    let (shell, rung) =
        (Shell::sharing_kernels(), format!("ladder rung=gelu-mlp {SIZES} --device cpu"));
    let document = shell.json(&format!("tune {rung} --time 1 --effort 0"));
    assert_eq!(
        column(&document, "/op"),
        ["linear", "linear", "linear-backward", "linear-backward", "ladder"]
    );
    assert_eq!(column(&document, "/tuned"), [true; 5]);
    assert_eq!(column(&shell.json(&format!("check {rung}")), "/tuned"), [true]);
}

#[test]
fn models_that_run_out_of_memory_leave_the_rest_to_run() {
    let line = "bench model-ladder layers=1000 width=16384 --device cpu --time 1 --json";
    let statuses = column(&Shell::new().ops(line).exits(1).json(), "/status");
    assert_eq!(statuses, [["ok"; 2].as_slice(), &["error"; 8]].concat());
}
