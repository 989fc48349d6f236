//! Hyper-connections in the DSL. A block takes a token, and each of its threads holds that token's
//! three small maps.

use std::array::from_fn;

use kdsl::prelude::*;

use super::ROUNDS;

/// A token `t`, its channels `h`, and three axes over its streams: `i` for an output stream, `j`
/// for an input stream, and `s` for the sum in z·φ.
#[derive(Clone, Copy)]
struct Token {
    t: Axis,
    h: Axis,
    step: usize,
    i: Axis,
    j: Axis,
    s: Axis,
}

/// A tile for each map: pre(j), post(i) and res(i, j).
type Maps = [Tile; 3];

impl Token {
    fn of(x: In<3>, block: usize) -> Self {
        let [lane] = threads([block]);
        let (t, h) = (x.axis(0).blocks(1), x.axis(2).over(lane).vector(4));
        let step = if target().is_cuda() { 4 * block } else { 256 };
        Self { t, h, step, i: x.axis(1), j: x.axis(1), s: x.axis(1) }
    }

    /// Where a map lies in a `[streams + 2, streams]`.
    fn place(self, map: usize) -> (Tile, Axis) {
        [(full(0), self.j), (full(1), self.i), (self.i + 2, self.j)][map]
    }

    fn load(self, maps: In<3>) -> Maps {
        from_fn(|map| maps.load((self.t, self.place(map).0, self.place(map).1)))
    }

    fn store(self, maps: Out<3>, values: Maps) {
        for (map, value) in values.into_iter().enumerate() {
            maps.store((self.t, self.place(map).0, self.place(map).1), value);
        }
    }

    fn phi(self, phi: In<4>, map: usize, h: Axis) -> Tile {
        phi.load((self.place(map).0, self.place(map).1, self.s, h))
    }

    /// The sum of a map's elements.
    fn total(self, map: usize, values: Tile) -> Tile {
        match map {
            0 => values.sum(self.j),
            1 => values.sum(self.i),
            _ => values.sum((self.i, self.j)),
        }
    }

    /// z·φ, and the 1/RMS that turns x into z.
    #[helper]
    fn project(self, x: In<3>, phi: In<4>, epsilon: Scalar<f32>) -> (Maps, Tile) {
        let Self { t, h, i, j, s, .. } = self;
        let mut squares = Var::zeros((t, h.rest()));
        let mut sums = [
            Var::zeros((t, j, h.rest())),
            Var::zeros((t, i, h.rest())),
            Var::zeros((t, i, j, h.rest())),
        ];
        for h in h.steps(self.step) {
            let x = x.load((t, s, h)).f32();
            squares += (x * x).partial((s, h));
            for (map, sum) in sums.iter_mut().enumerate() {
                *sum += (x * self.phi(phi, map, h)).partial((s, h));
            }
        }
        let scale = (squares.get().sum(h.rest()) / (x.dim(1) * x.dim(2)) as f32 + epsilon).rsqrt();
        (sums.map(|sum| sum.get().sum(h.rest()) * scale), scale)
    }

    /// α·values + b.
    fn affine(self, values: Maps, alpha: In<1>, bias: In<2>) -> Maps {
        from_fn(|map| values[map] * alpha.load(map) + bias.load(self.place(map)))
    }

    /// Sinkhorn iterations on exp(`logits`). `keep` gets each round's number, and the matrix after
    /// normalising the columns and after normalising the rows.
    #[helper]
    fn sinkhorn(self, logits: Tile, keep: impl Fn(Tile, [Tile; 2])) -> Tile {
        let Self { t, i, j, .. } = self;
        let mut matrix = Var::full((t, i, j), (logits - logits.max(i)).exp());
        for round in axis(ROUNDS).steps(1) {
            let columns = matrix.get() / matrix.get().sum(i);
            let rows = columns / columns.sum(j).maximum(f32::MIN_POSITIVE);
            keep(round.start(), [columns, rows]);
            matrix.set(rows);
        }
        matrix.get()
    }

    /// The gradient of those logits. It is carried as the gradient of the matrix's logarithm, from
    /// which each normalisation subtracts the normalised matrix times the gradient's sum.
    #[helper]
    fn sinkhorn_backward(self, logits: Tile, dmatrix: Tile) -> Tile {
        let (Self { t, i, j, .. }, rounds) = (self, axis(ROUNDS));
        let history = [(); 2].map(|()| View::zeros((rounds, t, i, j)));
        let keep = |round, halves: [Tile; 2]| {
            (0..2).for_each(|half| history[half].at(rounds, round).store(halves[half]))
        };
        let mut dlog = Var::full((t, i, j), dmatrix * self.sinkhorn(logits, keep));
        for round in axis(ROUNDS).steps(1) {
            let [columns, rows] =
                history.map(|kept| kept.at(rounds, ROUNDS - 1 - round.start()).load());
            let dcolumns = dlog.get() - rows * dlog.get().sum(j);
            dlog.set(dcolumns - columns * dcolumns.sum(i));
        }
        dlog.get()
    }
}

#[kernel]
pub fn hyper_read(
    x: In<3>,
    phi: Weights<4>,
    alpha: Weights<1>,
    bias: Weights<2>,
    y: Out<2>,
    maps: Out<3>,
    epsilon: Scalar<f32>,
    constrained: bool,
    block: usize,
) {
    let token @ Token { t, h, j, step, .. } = Token::of(x, block);
    let (raw, _) = token.project(x, phi, epsilon);
    let [pre, post, res] = match constrained {
        true => {
            let [pre, post, res] = token.affine(raw, alpha, bias);
            [pre.sigmoid(), 2.0 * post.sigmoid(), token.sinkhorn(res, |_, _| ())]
        }
        false => token.affine(raw.map(Tile::tanh), alpha, bias),
    };
    token.store(maps, [pre, post, res]);
    for h in h.steps(step) {
        y.store((t, h), (pre * x.load((t, j, h))).sum(j));
    }
}

/// Writes `dx`, and each token's contribution to the parameters' gradients. Its contribution to φ's
/// is the outer product of its `of_phi` and its `x`.
#[kernel]
pub fn hyper_read_backward(
    x: In<3>,
    phi: Weights<4>,
    alpha: Weights<1>,
    bias: Weights<2>,
    dy: In<2>,
    dmaps: In<3>,
    start: Option<In<3>>,
    #[in_place(start)] dx: Out<3>,
    of_phi: Out<3>,
    of_alpha: Out<2>,
    of_bias: Out<3>,
    epsilon: Scalar<f32>,
    constrained: bool,
    block: usize,
) {
    let token @ Token { t, h, j, s, step, .. } = Token::of(x, block);
    let (raw, scale) = token.project(x, phi, epsilon);
    let mut through_y = Var::zeros((t, j, h.rest()));
    for h in h.steps(step) {
        through_y += (dy.load((t, h)).f32() * x.load((t, j, h))).partial(h);
    }
    let [dpre, dpost, dres] = token.load(dmaps);
    let dpre = dpre + through_y.get().sum(h.rest());

    let inner = if constrained { raw } else { raw.map(Tile::tanh) };
    let [pre, post, res] = token.affine(inner, alpha, bias);
    let slope = |logit: Tile| logit.sigmoid() * (-logit).sigmoid();
    let (pre, daffine) = match constrained {
        true => (
            pre.sigmoid(),
            [dpre * slope(pre), 2.0 * dpost * slope(post), token.sinkhorn_backward(res, dres)],
        ),
        false => (pre, [dpre, dpost, dres]),
    };
    let draw: Maps = from_fn(|map| {
        let dinner = daffine[map] * alpha.load(map) * scale;
        if constrained { dinner } else { dinner * (1.0 - inner[map] * inner[map]) }
    });
    token.store(of_phi, draw);
    token.store(of_bias, daffine);
    (0..3).for_each(|map| of_alpha.store((t, map), token.total(map, daffine[map] * inner[map])));

    let over_maps = |term: &dyn Fn(usize) -> Tile| {
        let [pre, post, res] = from_fn(|map| token.total(map, draw[map] * term(map)));
        pre + post + res
    };
    let along = over_maps(&|map| raw[map]) * scale / (x.dim(1) * x.dim(2)) as f32;
    let pre = select(j.index().eq(s), pre, 0.0).sum(j);
    for h in h.steps(step) {
        let own = pre * dy.load((t, h)) + over_maps(&|map| token.phi(phi, map, h))
            - along * x.load((t, s, h));
        dx.store((t, s, h), start.map_or(own, |start| own + start.load((t, s, h))));
    }
}

#[kernel]
pub fn hyper_write(x: In<3>, maps: In<3>, branch: In<2>, y: Out<3>, block: usize) {
    let token @ Token { t, h, i, j, step, .. } = Token::of(x, block);
    let [_, post, res] = token.load(maps);
    for h in h.steps(step) {
        y.store((t, i, h), (res * x.load((t, j, h))).sum(j) + post * branch.load((t, h)));
    }
}

#[kernel]
pub fn hyper_write_backward(
    x: In<3>,
    maps: In<3>,
    branch: In<2>,
    dy: In<3>,
    dx: Out<3>,
    dmaps: Out<3>,
    dbranch: Out<2>,
    block: usize,
) {
    let token @ Token { t, h, i, j, step, .. } = Token::of(x, block);
    let [_, post, res] = token.load(maps);
    let (mut dpost, mut dres) = (Var::zeros((t, i, h.rest())), Var::zeros((t, i, j, h.rest())));
    for h in h.steps(step) {
        let dy = dy.load((t, i, h)).f32();
        dx.store((t, j, h), (res * dy).sum(i));
        dbranch.store((t, h), (post * dy).sum(i));
        dpost += (dy * branch.load((t, h))).partial(h);
        dres += (dy * x.load((t, j, h))).partial(h);
    }
    token.store(dmaps, [full(0.0), dpost.get().sum(h.rest()), dres.get().sum(h.rest())]);
}
