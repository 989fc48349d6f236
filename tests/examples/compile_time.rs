//! How the compiler's time grows with a kernel's length.
//!
//! `cargo run --release -p kdsl-tests --example compile_time`

use std::time::Instant;

use itertools::iproduct;
use kdsl::{Error, Isa, Target};
use kdsl_tests::Work;

/// The best of five runs, in milliseconds.
fn time(work: Work, len: usize, target: Target) -> Result<f64, Error> {
    (0..5).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work.compile(len, target).map(|_| best.min(start.elapsed().as_secs_f64() * 1e3))
    })
}

fn main() -> Result<(), Error> {
    for (work, target) in iproduct!(Work::ALL, [Target::Cuda(90), Target::Cpu(Isa::Avx2)]) {
        let (short, long) = (time(work, 100, target)?, time(work, 1000, target)?);
        let name = format!("{work:?} on {target}");
        println!("{name:<20} 100: {short:6.2} ms  1000: {long:6.2} ms  {:4.1} times", long / short);
    }
    Ok(())
}
