//! `ops bench ladder`.

use super::{Shell, column};

#[test]
fn a_small_ladder_is_timed_launch_by_launch_and_diagnosed() {
    let shell = Shell::new();
    let document = shell.json("bench ladder batch=1 seq=8 width=16 --device cpu --time 1");
    let samples = column(&document, "/timings/kdsl/samples");
    assert!(samples.len() == 6 && samples.iter().all(|count| count.as_u64() >= Some(50)));
    let launches = document["results"][4]["launches"].as_array().unwrap().iter();
    let writes: Vec<_> = launches.map(|launch| launch["writes"].as_str().unwrap()).collect();
    let hidden = "f16[8, 64]";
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
