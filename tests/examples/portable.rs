//! Times two GPU kernels on the processor, against the operators' own schedules.
//!
//! `cargo run --release -p kdsl-tests --example portable`

use std::time::Duration;

use kdsl::{
    DType::{BF16, F16, F32, U8},
    prelude::*,
};
use kdsl_ops::{
    Tunables,
    linear::{self, Format},
    router,
};
use kdsl_runtime::{Contender, Device, Queue, Result, Timer};

/// A router written for a GPU: groups of threads share the tokens, and each group stripes k.
#[kernel]
fn router(
    x: In<2>,
    w: Weights<2>,
    logits: Out<2>,
    block: usize,
    tokens_per_group: usize,
    elems_per_block: usize,
) {
    let [group, lane] = threads([x.dim(0).div_ceil(tokens_per_group), block]);
    let m = x.axis(0).over(group);
    let n = w.axis(0).blocks(elems_per_block);
    let k = x.axis(1).over(lane).vector(8);
    logits.store((m, n), (x.load((m, k)) * w.load((n, k))).sum(k));
}

/// The language page's.
#[kernel]
fn matmul(x: In<2>, w: Weights<2>, y: Out<2>) {
    let [warp_m, warp_n, row, col] = threads([2, 2, 8, 4]);
    let m = x.axis(0).blocks(64).over(warp_m).over(row);
    let n = w.axis(0).blocks(64).over(warp_n).over(col).vector(2);
    let mut sums = Var::zeros((m, n));
    for k in x.axis(1).steps(32).stages(3).over(col).vector(2) {
        let (x, w) = (x.view((m, k)).stage(), w.view((n, k)).stage());
        sums += dot(x.load(), w, k);
    }
    y.store((m, n), sums.get());
}

fn compare(queue: &Queue, what: String, plans: [Contender<'_>; 2]) -> Result<()> {
    let timer = Timer::new(queue).budget(Duration::from_millis(300));
    let times = timer.run(&plans)?;
    let [shipped, portable] = [times[0].median_us, times[1].median_us];
    println!("{what:<36} {portable:>9.1} µs against {shipped:>9.1}: {:.2}", shipped / portable);
    Ok(())
}

fn main() -> Result<()> {
    let device = Device::cpu()?;
    let (queue, pinned) = (device.queue(), Tunables::new());
    println!("{device}");
    for (m, k, n) in [8, 16, 32].into_iter().flat_map(|m| [(m, 6144, 128), (m, 7168, 256)]) {
        let (x, w) = (device.random(BF16, &[m, k], 1)?, device.random(F32, &[n, k], 2)?);
        let shipped = router::Forward::new(m, k, n).plan(device.target(), &pinned)?;
        let (y, room) =
            (device.zeros(F32, &[m, n])?, device.zeros(U8, &[shipped.workspace_bytes()])?);
        let kernel = Router { block: 128, tokens_per_group: m, elems_per_block: 4 };
        let shipped = |queue: &Queue, _| {
            shipped.launch(queue, router::ForwardArgs::new(&x, &w, &y).workspace(&room))
        };
        let portable = |queue: &Queue, _| queue.launch(kernel.clone().bind(&x, &w, &y));
        compare(&queue, format!("router {m} × {k} × {n}"), [&shipped, &portable])?;
    }
    let shapes = [(200, 1280, 900), (333, 777, 555), (512, 768, 3072), (1024, 1024, 1024)];
    for ((m, k, n), dtype) in shapes.into_iter().flat_map(|shape| [(shape, F16), (shape, F32)]) {
        let (x, w) = (device.random(dtype, &[m, k], 1)?, device.random(dtype, &[n, k], 2)?);
        let shipped = linear::Forward::new(m, k, n, Format::Dense(dtype))
            .dtype(dtype)
            .plan(device.target(), &pinned)?;
        let (y, room) =
            (device.zeros(dtype, &[m, n])?, device.zeros(U8, &[shipped.workspace_bytes()])?);
        let shipped = |queue: &Queue, _| {
            shipped.launch(queue, linear::ForwardArgs::new(&x, &w, &y).workspace(&room))
        };
        let portable = |queue: &Queue, _| queue.launch(Matmul.bind(&x, &w, &y));
        compare(&queue, format!("{dtype} matmul {m} × {k} × {n}"), [&shipped, &portable])?;
    }
    Ok(())
}
