//! Kernels that ask for `warpgroups`.

#[expect(dead_code, reason = "the example has a `main`")]
#[path = "../../../../ops/examples/hopper.rs"]
mod example;

use kdsl::{Error, Target, TensorSpec, prelude::*};
use kdsl_runtime::{Card, Workbench};
use kdsl_tests::{cpu, gpus, sampled, sim};

use self::example::{Matmul, check_attention, check_matmul};

#[test]
fn the_short_kernels_run_everywhere() {
    for device in [gpus(), sampled(1, [sim(80), cpu()])].concat() {
        check_matmul(&device, [140, 136, 264]).unwrap();
        check_attention(&device, [2, 140, 32]).unwrap();
    }
}

#[test]
fn transposed_tensors_are_read_in_place() {
    let (device, [m, k, n]) = (sim(90), [72, 136, 264]);
    let [x, w] = [m, n].map(|rows| device.random(DType::BF16, &[k, rows], rows as u64).unwrap());
    let (xs, ws, y) =
        (x.to_f64().unwrap(), w.to_f64().unwrap(), device.zeros(DType::F32, &[m, n]).unwrap());
    let [x, w] = [x, w].map(|it| it.transpose(0, 1).unwrap());
    let sum = |at: usize| ((0..k).map(|k| xs[k * m + at / n] * ws[k * n + at % n]).sum(), 1e-4);
    let bench =
        Workbench::new(&device.queue(), Matmul { stages: 2 }.bind(&x, &w, &y)).expect("y", sum);
    bench.check().unwrap();
    let source = bench.source(device.target()).unwrap();
    assert!(source.contains("wgmma_bf16_n256_tt") && source.contains("tma_multicast"), "{source}");
    let counters = bench.explain(&Card::for_target(device.target())).unwrap().counters;
    assert_eq!(counters.tensor_multiply_adds, 256 * 192 * 512);
}

/// Multiplies `x[m, heads, d]` as if it were `[m, heads * d]`.
#[kernel]
fn merge_heads(x: In<3>, w: Weights<2>, y: Out<2>) {
    let [warp, row, col] = warpgroups(1);
    let (m, n) = (x.axis(0).blocks(64).over(warp).over(row), w.axis(0).over(col).vector(2));
    let (d, mut sums) = (x.dim(2), Var::zeros((m, n)));
    for k in w.axis(1).steps(64).stages(3).over(col).vector(2) {
        sums += dot(x.view((m, k / d, k % d)).stage().load(), w.view((n, k)).stage(), k);
    }
    y.store((m, n), sums.get());
}

#[test]
fn a_quotient_and_a_remainder_are_coordinates_of_a_box() {
    let (device, [m, k, n]) = (sim(90), [70, 3 * 128, 64]);
    let x = device.random(DType::F16, &[m, 3, 128], 1).unwrap();
    let w = device.random(DType::F16, &[n, k], 2).unwrap();
    let (xs, ws, y) =
        (x.to_f64().unwrap(), w.to_f64().unwrap(), device.zeros(DType::F32, &[m, n]).unwrap());
    let sum = |at: usize| ((0..k).map(|i| xs[at / n * k + i] * ws[at % n * k + i]).sum(), 1e-4);
    let bench = Workbench::new(&device.queue(), MergeHeads.bind(&x, &w, &y)).expect("y", sum);
    bench.check().unwrap();
    let source = bench.source(device.target()).unwrap();
    assert!(source.contains("a map of x"), "{source}");
}

#[kernel]
fn too_wide(x: In<2>, y: Out<2>, groups: usize) {
    let [warp, row, col] = warpgroups(groups);
    let (m, n) = (x.axis(0).over(warp).over(row), x.axis(0).over(col).vector(2));
    let k = x.axis(1).over(col).vector(2);
    y.store((m, n), dot(x.view((m, k)).stage().load(), x.view((n, k)).stage(), k));
}

#[test]
fn what_the_registers_cannot_hold_is_a_limit() {
    let refusal = |groups| {
        let [x, y] = [64, 256].map(|columns| TensorSpec::new(DType::F16, &[256, columns]));
        let call = TooWide { groups }.bind(x, y);
        match kdsl::compile(&call.kernel, &call.args, Target::Cuda(90).into()) {
            Err(error @ Error::Limit { .. }) => error.to_string(),
            other => panic!("{other:?}"),
        }
    };
    assert!(refusal(2).contains("tiles hold 256 of a thread's 232 registers"), "{}", refusal(2));
    assert!(refusal(5).contains("5 warpgroups are past the limit of 4"));
}
