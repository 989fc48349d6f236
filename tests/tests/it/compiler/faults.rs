//! The simulator's faults lead back to the line of Rust.

use kdsl::prelude::*;
use kdsl_runtime::{Error, Fault, Handwritten, Language, RawArg, Result};

use super::sim;

fn faults(result: Result<()>) -> Vec<Fault> {
    match result {
        Err(Error::Faults(faults)) => faults,
        other => panic!("the simulator found no fault: {other:?}"),
    }
}

/// The number of this file's first line that has `text`.
fn line_of(text: &str) -> u32 {
    (1..).zip(include_str!("faults.rs").lines()).find(|line| line.1.contains(text)).unwrap().0
}

#[kernel]
fn centre(x: In<1>, y: Out<1>) {
    let [lane] = threads([128]);
    let i = x.axis(0).over(lane);
    let values = x.load(i);
    let most = values.max(i);
    y.store(i, values - most);
}

#[test]
fn an_emitted_kernel_races_without_its_barrier() {
    let device = sim();
    let x = device.random(DType::F32, &[128], 0).unwrap();
    let (y, queue) = (device.poisoned(DType::F32, &[128]).unwrap(), device.queue());
    let recording = queue.record(|queue| queue.launch(Centre.bind(&x, &y))).unwrap();
    let launch = recording.launches().next().unwrap();
    let run = |source: &str| {
        let kernel = Handwritten::from_file(Language::Cuda, source, launch.entry(), "centre.cu");
        let args = [RawArg::In("x", &x), RawArg::Out("y", &y)];
        // SAFETY: the simulator checks every access.
        unsafe { queue.launch_raw(&kernel, launch.grid(), &args) }
    };
    run(launch.source()).unwrap();
    assert_eq!(launch.source().matches("__syncthreads();").count(), 1);

    let faults = faults(run(&launch.source().replace("__syncthreads();", "")));
    let race = faults.iter().find(|fault| fault.kind == "race").expect("a race");
    let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    let lines: Vec<usize> = race.message.split("centre.cu:").skip(1).filter_map(number).collect();
    assert!(lines.len() == 2 && lines[0] != lines[1], "{race}");
    for line in lines {
        assert!(launch.source().lines().nth(line - 1).unwrap().contains("parts["), "{race}");
        assert_eq!(
            launch.program().unwrap().origin(line).unwrap().line(),
            line_of("values.max(i)")
        );
    }
}

#[kernel]
fn scatter(ids: In<1>, y: Out<1>) {
    let i = ids.axis(0).blocks(1);
    y.store(ids.load(i), i);
}

#[test]
fn a_fault_in_a_kernel_names_its_line_of_rust() {
    let (device, line) = (sim(), format!("{}:{}", file!(), line_of("y.store(ids.load(i), i)")));
    let y = device.zeros(DType::I32, &[4]).unwrap();
    let twice = device.upload(&[3], &[2, 0, 2]).unwrap();
    let unwritten = device.poisoned(DType::I32, &[3]).unwrap();
    for (ids, kind) in [(twice, "race"), (unwritten, "uninitialized")] {
        let faults = faults(device.queue().launch(Scatter.bind(&ids, &y)));
        assert!(faults[0].kind == kind && faults[0].message.contains(&line), "{}", faults[0]);
    }
}
