//! The simulator on the compiler's own output.

use kdsl::prelude::*;
use kdsl_runtime::{Error, Handwritten, Language, RawArg};

/// The line of the kernel's reduction.
const SUM_LINE: u32 = line!() + 7;

#[kernel]
fn normalise(x: In<2>, y: Out<2>) {
    let [lane] = threads([128]);
    let (row, column) = (x.axis(0).blocks(1), x.axis(1).over(lane));
    let x = x.load((row, column));
    let total = x.sum(column);
    y.store((row, column), x / total);
}

#[test]
fn removing_a_barrier_from_an_emitted_kernel_is_a_race_on_the_line_of_its_reduction() {
    let device = super::open().unwrap();
    let queue = device.queue();
    let (x, y) = (
        device.random(DType::F32, &[2, 128], 0).unwrap(),
        device.poisoned(DType::F32, &[2, 128]).unwrap(),
    );
    let recording = queue.record(|queue| queue.launch(Normalise {}.bind(&x, &y))).unwrap();
    let launch = recording.launches().next().unwrap();
    let program = launch.program().unwrap();
    let run = |source: &str| {
        let kernel = Handwritten::from_file(Language::Cuda, source, &program.entry, "emitted.cu");
        // SAFETY: any launch is safe on the simulator.
        unsafe {
            queue.launch_raw(&kernel, launch.grid(), &[RawArg::In("x", &x), RawArg::Out("y", &y)])
        }
    };
    run(&program.source).unwrap();

    let Err(Error::Faults(faults)) = run(&program.source.replace("__syncthreads();", "")) else {
        panic!("no fault without the barrier:\n{}", program.source);
    };
    let lines = faults[0].message.split(" at emitted.cu:").skip(1);
    let lines = lines.map(|rest| rest.split(' ').next().unwrap().parse().unwrap());
    let origins: Vec<_> =
        lines.map(|line| program.origin(line).map(|at| (at.file(), at.line()))).collect();
    assert_eq!(
        (faults[0].kind, origins),
        ("race", vec![Some((file!(), SUM_LINE)); 2]),
        "{}",
        faults[0]
    );
}
