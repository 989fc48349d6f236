//! The module cache when disks and processes fail.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::Stdio,
    time::SystemTime,
};

use kdsl_runtime::*;

use super::{
    add, assert_passed, cache::compiles, child, child_folder, message, nvrtc, open, try_add,
};

/// Every file in the cache's folders of kernels.
pub(super) fn entries(cache: &Path) -> Vec<PathBuf> {
    let list = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    list(cache.join("kernels")).flat_map(list).collect()
}

fn run(dir: &Path, addends: impl IntoIterator<Item = usize>) -> (u64, u64) {
    let device = open(DeviceKind::Cpu, Cache::at(dir));
    addends.into_iter().for_each(|addend| try_add(&device, addend).unwrap());
    compiles(device.cache())
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    run(dir.path(), [1]);
    run(other.path(), [2]);
    let entry = entries(dir.path()).remove(0);
    let good = fs::read(&entry).unwrap();
    let flipped = |index: usize| {
        let mut bytes = good.clone();
        bytes[index] ^= 1;
        bytes
    };
    let misnamed = fs::read(&entries(other.path())[0]).unwrap();
    let truncated = good[..good.len() - 1].to_vec();
    for damaged in
        [Vec::new(), truncated, flipped(0), flipped(14), flipped(good.len() / 2), misnamed]
    {
        fs::write(&entry, damaged).unwrap();
        assert_eq!([run(dir.path(), [1]), run(dir.path(), [1])], [(1, 0), (0, 1)]);
    }
}

#[test]
fn a_loaded_kernel_outlives_its_entry() {
    let dir = tempfile::tempdir().unwrap();
    run(dir.path(), [1]);
    let device = open(DeviceKind::Cpu, Cache::at(dir.path()));
    try_add(&device, 1).unwrap();
    fs::write(&entries(dir.path())[0], "").unwrap();
    try_add(&device, 1).unwrap();
}

#[test]
fn racing_processes_leave_a_sound_cache() {
    if let Some(folder) = child_folder() {
        run(&folder, 0..4);
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let racers = [(); 4].map(|()| child(dir.path(), "").stdout(Stdio::piped()).spawn().unwrap());
    racers.into_iter().for_each(|racer| assert_passed(&racer.wait_with_output().unwrap()));
    assert_eq!(run(dir.path(), 0..4), (0, 4));
    assert_eq!(entries(dir.path()).len(), 4);
}

/// Builds a cubin of several kilobytes. NVRTC needs no file for that, unlike `cc`.
fn build_cubin(cache: &Cache, warm: bool) -> Result<()> {
    let (x, target) = (Tensor::phantom(DType::F32, &[3])?, Target::Cuda(90));
    let recording = Recording::of(target, |queue| add(queue, 1, &x, &x))?;
    if warm {
        return cache.warm([&recording]);
    }
    assert!(cache.binary(recording.launches().next().unwrap(), target)?.starts_with(b"\x7fELF"));
    Ok(())
}

#[test]
fn a_writer_killed_halfway_leaves_no_entry() {
    if let Some(folder) = child_folder() {
        return build_cubin(&Cache::at(folder), false).unwrap();
    }
    nvrtc();
    let dir = tempfile::tempdir().unwrap();
    // The system kills a process at the write that passes this limit on a file's size.
    let output = child(dir.path(), "ulimit -c 0; ulimit -f 1").output().unwrap();
    assert_eq!(output.status.code(), None);
    let partial = entries(dir.path()).remove(0);
    let cache = Cache::at(dir.path());
    assert_eq!(cache.usage().entries, 0);

    File::open(&partial).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    build_cubin(&cache, false).unwrap();
    assert_eq!(compiles(&cache), (1, 0));
    assert!(!partial.exists());
}

#[test]
fn a_full_disk_costs_a_compile_and_loses_no_tuning() {
    let key = |shape: usize| TuningKey::new(&Device::cpu().unwrap(), "add", shape.to_string());
    let winner = || Winner::new(Tunables::new().with("block", 1), "v", 1.0);
    let Some(folder) = child_folder() else {
        nvrtc();
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("tuning.json");
        (0..9).for_each(|shape| TuningStore::open(&path).insert(key(shape), winner()).unwrap());
        // With its signal ignored, the limit on a file's size fails a write as a full disk does.
        assert_passed(&child(dir.path(), "trap '' XFSZ; ulimit -f 1").output().unwrap());
        assert_eq!(entries(dir.path()), [""; 0].map(PathBuf::from));
        return assert_eq!(TuningStore::pinned(path).unwrap().winners().len(), 9);
    };
    let cache = Cache::at(&folder);
    build_cubin(&cache, false).unwrap();
    assert!(message(build_cubin(&cache, true)).contains("can't write to the kernel cache"));
    let store = TuningStore::open(folder.join("tuning.json"));
    assert!(message(store.insert(key(9), winner())).contains("can't write"));
}

#[test]
fn a_folder_that_cannot_be_written_costs_a_compile() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("a file");
    fs::write(&file, "mine").unwrap();
    assert_eq!([run(&file, [1]), run(&file, [1])], [(1, 0), (1, 0)]);
    try_add(&open(DeviceKind::Cpu, Cache::at(dir.path()).read_only()), 1).unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}

#[test]
fn killing_a_tuner_keeps_the_winners_that_had_finished() {
    let Some(folder) = child_folder() else {
        let dir = tempfile::tempdir().unwrap();
        let mut tuner = child(dir.path(), "").stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(tuner.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "20 saved"));
        tuner.kill().unwrap();
        tuner.wait().unwrap();
        return assert!(
            TuningStore::pinned(dir.path().join("t.json")).unwrap().winners().len() >= 20
        );
    };
    let (device, store) = (Device::cpu().unwrap(), TuningStore::open(folder.join("t.json")));
    for count in 1..1000 {
        let key = TuningKey::new(&device, "add", count.to_string());
        store.insert(key, Winner::new(Tunables::new(), "v", 1.0)).unwrap();
        println!("{count} saved");
    }
}

#[test]
fn offline_nothing_is_downloaded() {
    let Some(folder) = child_folder() else {
        let dir = tempfile::tempdir().unwrap();
        let mut child = child(dir.path(), "");
        child.env_clear().env("KDSL_TEST_CHILD", dir.path()).env("HOME", dir.path());
        return assert_passed(&child.env("KDSL_OFFLINE", "1").output().unwrap());
    };
    // A machine with a CUDA toolkit has nothing to download.
    if let Err(error) = Nvrtc::find_or_install(|notice| panic!("{notice}")) {
        assert!(error.to_string().contains("KDSL_OFFLINE forbids"), "{error}");
    }
    assert!(!folder.join(".cache/kdsl-nvrtc").exists());
}
