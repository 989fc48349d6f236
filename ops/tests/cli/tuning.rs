//! `ops tune`, and what becomes of its winners.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use kdsl_ops::stored_tunables;
use kdsl_runtime::{Device, TuningStore};
use serde_json::json;

use crate::{Ran, SMALL, Shell, column};

const QUICK: &str = "--device cpu --time 1 --effort 0";

#[test]
fn winners_are_used_shipped_and_pinned() {
    let (here, there) = (Shell::sharing_kernels(), Shell::sharing_kernels());
    let check = format!("check {SMALL} --device cpu");
    let tuned = here.json(&format!("tune {SMALL} {QUICK}"));
    let checked = here.json(&check);
    assert_eq!(column(&checked, "/params"), column(&tuned, "/params"));
    assert_eq!(column(&checked, "/tuned"), [true]);
    assert!(here.json(&format!("{check} --no-tuned"))["results"][0]["tuned"].is_null());

    let exported = here.ops(&format!("export {SMALL} --target c --out out")).exits(0);
    assert!(exported.stderr.contains("serves 1 of 1 sizes"), "{}", exported.stderr);

    let file = there.path("shipped.json");
    here.ops(&format!("tuning export {}", file.display())).exits(0);
    let (store, queue) = (TuningStore::pinned(&file).unwrap(), Device::cpu().unwrap().queue());
    let stored = stored_tunables(&store, &queue, SMALL).unwrap().unwrap();
    assert!(stored.iter().all(|(name, value)| tuned["results"][0]["params"][name] == json!(value)));
    assert_eq!(stored_tunables(&store, &queue, "router m=4 k=64 n=5").unwrap(), None);

    let pinned =
        |line: &str| Ran::from(there.command(line).env("KDSL_TUNING", &file).output().unwrap());
    assert_eq!(
        pinned(&format!("{check} --json")).exits(0).json()["fingerprint"],
        checked["fingerprint"]
    );
    // A pinned winner serves a pool of any size, and an unpinned one only its own.
    let crowded =
        format!("{check} --threads {} --json", tuned["device"]["threads"].as_u64().unwrap() + 1);
    assert_eq!(column(&pinned(&crowded).exits(0).json(), "/tuned"), [true]);
    assert!(here.ops(&crowded).exits(0).json()["results"][0]["tuned"].is_null());
    pinned(&format!("tune {SMALL} {QUICK}")).refuses("pins");
    assert!(there.json(&check)["fingerprint"].is_null());
    there.ops("tuning merge shipped.json").exits(0);
    assert_eq!(there.ops("tuning fingerprint").exits(0).stdout.trim(), checked["fingerprint"]);
    assert_eq!(column(&there.json(&check), "/tuned"), [true]);
}

#[test]
fn an_interrupt_keeps_the_cases_that_had_finished() {
    let shell = Shell::sharing_kernels();
    let mut command =
        shell.command("tune router m=1..6 k=64 n=5 --device cpu --time 100 --effort 0 --json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while !shell.path("cache/tuning.json").exists() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(5));
    }
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let document = Ran::from(child.wait_with_output().unwrap()).exits(130).json();
    let statuses = column(&document, "/status");
    assert!(statuses.len() < 6 && statuses.iter().all(|status| status == "ok"), "{statuses:?}");
    assert_eq!(column(&shell.json("check router m=1 k=64 n=5 --device cpu"), "/tuned"), [true]);
}

#[test]
fn a_tuning_file_may_give_its_whole_numbers_a_point() {
    let shell = Shell::sharing_kernels();
    let mut file: serde_json::Value =
        serde_json::from_str(include_str!("../data/tuning-1.json")).unwrap();
    file["format"] = json!(1.0);
    for winner in file["winners"].as_array_mut().unwrap() {
        let values = winner["config"].as_object_mut().unwrap().values_mut();
        values.filter(|value| value.is_number()).for_each(|value| *value = json!(value.as_f64()));
    }
    shell.save("points.json", &file);
    shell.ops("tuning merge points.json").exits(0);
    assert_eq!(shell.ops("tuning fingerprint").exits(0).stdout.trim(), file["fingerprint"]);
}

#[test]
fn a_sweep_makes_cases_of_a_dimension_and_candidates_of_a_tunable() {
    let shell = Shell::sharing_kernels();
    let norms = shell.json(&format!("tune skip-rmsnorm rows=2..5 hidden=16 {QUICK}"));
    assert_eq!(column(&norms, "/params/rows"), [2, 3, 4, 5]);

    let both = "skip-rmsnorm linear hidden=16 m=1 k=8 n=8 rows=5,7 --json";
    let ran = shell.ops(&format!("tune {both} {QUICK}")).exits(0);
    assert_eq!(column(&ran.json(), "/op"), ["skip-rmsnorm", "skip-rmsnorm", "linear"]);
    let offered = column(&ran.json(), "/tuning/candidates")[2].to_string();
    assert!(offered.contains(r#""rows":5"#) && offered.contains(r#""rows":7"#), "{offered}");
    let warning = "`rows` sets a parameter of skip-rmsnorm and a tunable of linear";
    assert!(ran.stderr.contains(warning) && !ran.stderr.contains("nothing"), "{}", ran.stderr);
    shell.ops(&format!("tune linear m=1 k=8 n=8 rows=0,1 {QUICK}")).refuses("`rows` is `0`");
}
