//! The module cache when all goes well.

use std::{fs, os::unix::fs::PermissionsExt, sync::Barrier, thread};

use kdsl_runtime::*;

use super::{
    add, assert_passed, child, child_folder, faults::entries, message, nvrtc, open, try_add,
};

/// Kernels built, and kernels read from disk.
pub(super) fn compiles(cache: &Cache) -> (u64, u64) {
    (cache.compiles().built, cache.compiles().from_disk)
}

fn recording(target: Target, addend: usize) -> Recording {
    let x = Tensor::phantom(DType::F32, &[3]).unwrap();
    Recording::of(target, |queue| add(queue, addend, &x, &x)).unwrap()
}

#[test]
fn a_kernel_is_built_once_and_an_edit_misses() {
    let dir = tempfile::tempdir().unwrap();
    for (addends, expected) in [([1, 1, 1], (1, 0)), ([1, 2, 1], (1, 1))] {
        let device = open(DeviceKind::Cpu, Cache::at(dir.path()));
        addends.into_iter().for_each(|addend| try_add(&device, addend).unwrap());
        assert_eq!(compiles(device.cache()), expected);
    }
}

#[test]
fn threads_share_one_compile() {
    let (device, start) = (open(DeviceKind::Cpu, Cache::disabled()), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                try_add(&device, 1).unwrap();
            });
        }
    });
    assert_eq!(compiles(device.cache()), (1, 0));
}

#[test]
fn after_warm_up_a_miss_can_be_an_error() {
    let device = open(DeviceKind::Cpu, Cache::disabled());
    device.set_miss_policy(MissPolicy::Deny);
    device.warm_up(&[1, 2, 2].map(|addend| recording(device.target(), addend))).unwrap();
    try_add(&device, 1).unwrap();
    try_add(&device, 2).unwrap();
    assert!(matches!(try_add(&device, 3), Err(Error::Miss(_))));
    assert_eq!(compiles(device.cache()), (2, 0));
    assert!(message(device.warm_up([&recording(Target::Cuda(90), 1)])).contains("for sm_90"));
}

#[test]
fn the_least_recently_used_kernel_is_evicted_and_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let run = |limit, addend| {
        let device = open(DeviceKind::Cpu, Cache::at(dir.path()).with_limit(limit));
        try_add(&device, addend).unwrap();
        // File times are only as fine as the kernel's tick.
        thread::sleep(std::time::Duration::from_millis(12));
        compiles(device.cache())
    };
    run(u64::MAX, 1);
    let notes = entries(dir.path())[0].with_file_name("notes.txt");
    fs::write(&notes, "mine").unwrap();
    let cache = Cache::at(dir.path());
    let limit = cache.usage().bytes * 7 / 2;
    for addend in [2, 3, 1, 4] {
        run(limit, addend);
        assert!(cache.usage().bytes <= limit);
    }
    assert_eq!([run(limit, 1), run(limit, 4), run(limit, 2)], [(0, 1), (0, 1), (1, 0)]);
    assert_eq!(cache.clear().unwrap().entries, 3);
    assert_eq!(entries(dir.path()), [notes]);
}

#[test]
fn the_cache_is_private_and_trusts_nothing_that_others_can_write() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().join("cache");
    let run = || {
        let device = open(DeviceKind::Cpu, Cache::at(&root));
        try_add(&device, 1).unwrap();
        compiles(device.cache())
    };
    run();
    let entry = entries(&root).remove(0);
    for path in entry.ancestors().take(4) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    fs::set_permissions(&entry, fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!([run(), run()], [(1, 0), (0, 1)]);
}

#[test]
fn another_compilers_kernel_serves_only_from_a_shipped_cache() {
    let dir = tempfile::tempdir().unwrap();
    let run = |cache| {
        let device = open(DeviceKind::Cpu, cache);
        try_add(&device, 1).unwrap();
        compiles(device.cache())
    };
    run(Cache::at(dir.path()));
    let kernels = dir.path().join("kernels");
    fs::rename(entries(dir.path())[0].parent().unwrap(), kernels.join("0123456789abcdef")).unwrap();

    assert_eq!(run(Cache::at(dir.path()).read_only()), (0, 1));
    fs::set_permissions(&kernels, fs::Permissions::from_mode(0o555)).unwrap();
    assert_eq!(run(Cache::at(dir.path())), (0, 1));
    fs::set_permissions(&kernels, fs::Permissions::from_mode(0o700)).unwrap();
    assert_eq!(run(Cache::at(dir.path())), (1, 0));
}

#[test]
fn a_cache_warmed_with_no_gpu_serves_with_no_compiler() {
    let [sm_80, sm_90, cpu] = [Target::Cuda(80), Target::Cuda(90), Target::Cpu(host_isa())]
        .map(|target| recording(target, 1));
    let Some(folder) = child_folder() else {
        nvrtc();
        let dir = tempfile::tempdir().unwrap();
        Cache::at(dir.path()).warm([&sm_90, &cpu]).unwrap();
        let mut child = child(dir.path(), "");
        child.env("KDSL_NVRTC", dir.path()).env("CC", "/nonexistent/cc");
        return assert_passed(&child.output().unwrap());
    };
    let cache = Cache::at(folder).read_only();
    let cubin = |recording: &Recording| {
        cache.binary(recording.launches().next().unwrap(), recording.options().target)
    };
    assert!(cubin(&sm_90).unwrap().starts_with(b"\x7fELF"));
    assert!(message(cubin(&sm_80)).contains("has no libnvrtc.so.13"));
    let device = open(DeviceKind::Cpu, cache.clone());
    try_add(&device, 1).unwrap();
    assert!(message(try_add(&device, 2)).contains("needs a C compiler"));
    assert_eq!(compiles(&cache), (0, 2));
}
