//! The tuning store.

use std::{fs, path::Path, process::Stdio};

use kdsl_runtime::{Device, Target, Tunables, TuningKey, TuningStore, Winner};

use super::{assert_passed, child, child_folder, message};

fn key(shape: &str) -> TuningKey {
    TuningKey::new(&Device::sim(Target::Cuda(90)).unwrap(), "router", shape)
}

fn insert(store: &TuningStore, shape: &str, block: usize) -> kdsl_runtime::Result<()> {
    let config = Tunables::new().with("block", block).with("schedule", "gemv");
    store.insert(key(shape), Winner::new(config, "v1", 1.5))
}

fn block(store: &TuningStore, shape: &str) -> Option<usize> {
    Some(store.lookup(&key(shape), |_| Ok("v1".into()))?.count("block").unwrap())
}

/// The text of a new store with one winner.
fn seed(path: &Path) -> String {
    insert(&TuningStore::open(path), "m=1", 128).unwrap();
    fs::read_to_string(path).unwrap()
}

#[test]
fn a_winner_serves_its_own_device_shape_and_version() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("new/tuning.json");
    seed(&path);
    let store = TuningStore::open(path);
    assert_eq!([block(&store, "m=1"), block(&store, "m=2")], [Some(128), None]);
    assert_eq!(store.lookup(&key("m=1"), |_| Ok("v2".into())), None);
    let elsewhere = TuningKey::new(&Device::cpu().unwrap(), "router", "m=1");
    assert_eq!(store.lookup(&elsewhere, |_| Ok("v1".into())), None);
}

#[test]
fn winners_are_exported_merged_and_pinned() {
    let dir = tempfile::tempdir().unwrap();
    let shipped = dir.path().join("shipped.json");
    let (ours, theirs) = (TuningStore::open(dir.path().join("ours.json")), TuningStore::default());
    insert(&ours, "m=1", 128).unwrap();
    insert(&theirs, "m=1", 256).unwrap();
    assert_ne!(ours.fingerprint(), theirs.fingerprint());
    insert(&ours, "m=2", 64).unwrap();
    theirs.export(&shipped).unwrap();
    assert_eq!(ours.merge(&shipped).unwrap(), 1);
    assert_eq!([block(&ours, "m=1"), block(&ours, "m=2")], [Some(256), Some(64)]);

    let pinned = TuningStore::pinned(&shipped).unwrap();
    assert_eq!(pinned.fingerprint(), theirs.fingerprint());
    assert!(message(insert(&pinned, "m=3", 32)).contains("is pinned"));
    assert!(message(TuningStore::pinned(dir.path().join("typo.json"))).contains("typo.json"));
}

#[test]
fn a_damaged_file_is_neither_trusted_nor_lost() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("tuning.json");
    let good = seed(&path);
    let flipped = good.replace(": 128", ": 129");
    let damages =
        ["", &good[..good.len() / 2], &flipped, &flipped.replace("fingerprint", "fingerprinu")];
    for (number, damaged) in (1..).zip(damages) {
        fs::write(&path, damaged).unwrap();
        assert!(message(TuningStore::pinned(&path)).contains("is damaged"));
        assert!(message(TuningStore::default().merge(&path)).contains("is damaged"));
        let store = TuningStore::open(&path);
        assert_eq!(block(&store, "m=1"), None);
        insert(&store, "m=2", 64).unwrap();
        let kept = dir.path().join(format!("tuning.json.damaged-{number}"));
        assert_eq!(fs::read_to_string(kept).unwrap(), damaged);
        assert_eq!(block(&TuningStore::pinned(&path).unwrap(), "m=2"), Some(64));
    }
}

#[test]
fn a_file_saved_by_an_editor_is_read() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("tuning.json");
    let good = seed(&path);
    fs::write(&path, format!("\u{feff}{}", good.replace('\n', "\r\n"))).unwrap();
    assert_eq!(block(&TuningStore::pinned(&path).unwrap(), "m=1"), Some(128));
    let edited: String = good.lines().filter(|line| !line.contains("fingerprint")).collect();
    fs::write(&path, edited.replace(": 128", ": 512")).unwrap();
    assert_eq!(block(&TuningStore::pinned(&path).unwrap(), "m=1"), Some(512));
}

#[test]
fn a_newer_format_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let (path, newer) = (dir.path().join("tuning.json"), r#"{"format": 2, "other": []}"#);
    fs::write(&path, newer).unwrap();
    assert!(message(insert(&TuningStore::open(&path), "m=1", 128)).contains("has format 2"));
    assert_eq!(fs::read_to_string(path).unwrap(), newer);
}

#[test]
fn racing_processes_lose_no_winner() {
    if let Some(folder) = child_folder() {
        let store = TuningStore::open(folder.join("tuning.json"));
        return (0..10)
            .for_each(|m| insert(&store, &format!("{} {m}", std::process::id()), 1).unwrap());
    }
    let dir = tempfile::tempdir().unwrap();
    let racers = [(); 4].map(|()| child(dir.path(), "").stdout(Stdio::piped()).spawn().unwrap());
    racers.into_iter().for_each(|racer| assert_passed(&racer.wait_with_output().unwrap()));
    assert_eq!(TuningStore::pinned(dir.path().join("tuning.json")).unwrap().winners().len(), 40);
}
