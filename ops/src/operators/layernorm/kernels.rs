//! LayerNorm and its gradients in the DSL.

use kdsl::prelude::*;

/// (x − mean) / deviation, and 1 / deviation.
#[helper]
fn standardise(x: Tile, h: Axis, hidden: usize, epsilon: Scalar<f32>) -> (Tile, Tile) {
    let centred = x - x.sum(h) / hidden as f32;
    let scale = ((centred * centred).sum(h) / hidden as f32 + epsilon).rsqrt();
    (centred * scale, scale)
}

/// Keeps each row in the registers of `lanes` threads, so that every tensor moves once.
#[kernel]
pub fn layernorm(
    x: In<2>,
    skip: Option<In<2>>,
    gamma: Weights<1>,
    beta: Option<Weights<1>>,
    #[in_place(x)] y: Out<2>,
    #[in_place(skip)] residual: Option<Out<2>>,
    epsilon: Scalar<f32>,
    rows: usize,
    lanes: usize,
) {
    let [team, lane] = threads([rows, lanes]);
    let (row, h) = (x.axis(0).blocks(rows).over(team), x.axis(1).over(lane).vector(4));
    let own = x.load((row, h)).f32();
    let sum = skip.map_or(own, |skip| own + skip.load((row, h)));
    residual.inspect(|residual| residual.store((row, h), sum));
    let scaled = standardise(sum, h, x.dim(1), epsilon).0 * gamma.load(h);
    y.store((row, h), beta.map_or(scaled, |beta| scaled + beta.load(h)));
}

/// A block takes consecutive rows, and writes its partial sums to its row of `of_gamma` and of
/// `of_beta`. Those have a row for each block.
#[kernel]
pub fn layernorm_backward(
    residual: In<2>,
    gamma: Weights<1>,
    dy: In<2>,
    dresidual: Option<In<2>>,
    #[in_place(dy)] dx: Out<2>,
    #[in_place(dresidual)] dskip: Option<Out<2>>,
    of_gamma: Out<2>,
    of_beta: Option<Out<2>>,
    epsilon: Scalar<f32>,
    lanes: usize,
) {
    let [lane] = threads([lanes]);
    let (part, h) = (of_gamma.axis(0).blocks(1), dy.axis(1).over(lane).vector(4));
    let (rows, hidden) = (dy.axis(0), dy.dim(1));
    let share = (rows.extent() - 1) / of_gamma.dim(0) + 1;
    let (mut dgamma, mut dbeta) = (Var::zeros((part, h)), Var::zeros((part, h)));
    let weight = gamma.load(h).f32();
    for row in rows.range(part.start() * share, (part.start() + 1) * share).steps(1) {
        let (normed, scale) = standardise(residual.load((row, h)).f32(), h, hidden, epsilon);
        let dy = dy.load((row, h)).f32();
        let pulled = dy * weight;
        let (mean, along) =
            (pulled.sum(h) / hidden as f32, (pulled * normed).sum(h) / hidden as f32);
        let own = (pulled - mean - normed * along) * scale;
        let dsum = dresidual.map_or(own, |dresidual| own + dresidual.load((row, h)));
        dx.store((row, h), dsum);
        dskip.inspect(|dskip| dskip.store((row, h), dsum));
        dgamma += (dy * normed).sum(row);
        dbeta += dy.sum(row);
    }
    of_gamma.store((part, h), dgamma.get());
    of_beta.inspect(|of_beta| of_beta.store((part, h), dbeta.get()));
}
