//! Skip-RMSNorm in the DSL.

use kdsl::prelude::*;

use crate::operators::common::norm::Form;

/// Holds each row in the registers of `lanes` threads in each block of a cluster, so that every
/// tensor is read or written once. A CPU holds it in cache, and uses non-temporal stores for
/// outputs of `stream_bytes` or more.
#[kernel]
pub fn skip_rmsnorm(
    input: In<2>,
    skip: In<2>,
    gamma: Weights<1>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    #[in_place(input)] output: Out<2>,
    #[in_place(skip)] residual: Option<Out<2>>,
    epsilon: Scalar<f32>,
    rows: usize,
    lanes: usize,
    cluster: usize,
    stream_bytes: usize,
    form: Form,
) {
    let [team, lane] = threads([rows, lanes]);
    let row = input.axis(0).blocks(rows).over(team);
    let h = input.axis(1).aligned_to(input.view((row, 0))).cluster(cluster);
    let h = h.over(lane).vector(16 / input.dtype().size());
    let x = form.add([input, skip], bias, operand, (row, h));
    if let Some(residual) = residual {
        residual.streaming(stream_bytes).store((row, h), x);
    }
    let scale = normaliser((x * x).partial(h), h, input, epsilon);
    output
        .streaming(stream_bytes)
        .store((row, h), form.epilogue.apply(x * scale * gamma.load(h), operand, (row, h)));
    if residual.is_none() {
        // Prefetch the next rows while storing, so that a CPU's reads and writes overlap.
        input.view((row + rows, h)).prefetch();
        skip.view((row + rows, h)).prefetch();
    }
}

/// Reads a row of any length twice, `step` elements at a time: to sum its squares, and to normalise
/// it.
#[kernel]
pub fn skip_rmsnorm_two_pass(
    input: In<2>,
    skip: In<2>,
    gamma: Weights<1>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    #[in_place(input)] output: Out<2>,
    #[in_place(skip)] residual: Option<Out<2>>,
    epsilon: Scalar<f32>,
    lanes: usize,
    step: usize,
    form: Form,
) {
    let ([lane], word) = (threads([lanes]), 16 / input.dtype().size());
    let row = input.axis(0).blocks(1);
    let h = input.axis(1).aligned_to(input.view((row, 0))).over(lane).vector(word);
    let mut squares = Var::zeros((row, h.rest()));
    for h in h.steps(step) {
        let x = form.add([input, skip], bias, operand, (row, h));
        squares += (x * x).partial(h);
    }
    let scale = normaliser(squares.get(), h, input, epsilon);
    for h in h.steps(step) {
        let x = form.add([input, skip], bias, operand, (row, h));
        if let Some(residual) = residual {
            residual.store((row, h), x);
        }
        output.store((row, h), form.epilogue.apply(x * scale * gamma.load(h), operand, (row, h)));
    }
}

/// 1 / √(mean square + epsilon), from each thread's or vector lane's sum of `squares`. The mean may
/// fit f32 where the sum would overflow, so they are scaled first, by a power of two to stay exact.
#[helper]
fn normaliser(squares: Tile, h: Axis, input: In<2>, epsilon: Scalar<f32>) -> Tile {
    let (hidden, padded) = (input.dim(1), input.dim(1).next_power_of_two());
    let total = (squares * (padded as f32).recip()).sum(h.rest());
    let mean = if hidden == padded { total } else { total / (hidden as f32 / padded as f32) };
    (mean + epsilon).rsqrt()
}
