//! The group-rational activation and its gradients. Tensors are [rows, groups, channels a group].

use std::array::from_fn;

use kdsl::prelude::*;

use crate::operators::common::sums::add_rows;

/// How threads cover a block, which is some rows of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub block: usize,
    /// Threads along a row.
    pub lanes: usize,
    pub vector: usize,
    /// Channels in one iteration of the inner loop.
    pub step: usize,
    pub rows_per_block: usize,
}

/// One group's coefficients, with `b` as |b|.
struct Rational {
    a: [Tile; 6],
    b: [Tile; 4],
}

impl Rational {
    #[helper]
    fn load(a: In<1>, b: In<2>, group: Axis) -> Self {
        let coeff_a = from_fn(|i| a.load(i));
        let coeff_b = from_fn(|j| b.load((group, j)).abs());
        Self { a: coeff_a, b: coeff_b }
    }

    /// P(x) / Q(x) and 1 / Q(x), given |x| too.
    #[helper]
    fn at(&self, x: Tile, size: Tile) -> (Tile, Tile) {
        let (p, q) = (horner(&self.a, x), horner(&self.b, size) * size + 1.0);
        let over_q = reciprocal(q);
        (p * over_q, over_q)
    }
}

/// 1 / q for a positive q, within a few units in the last place.
#[helper]
fn reciprocal(q: Tile) -> Tile {
    if !target().is_cuda() {
        return 1.0 / q;
    }
    // A GPU's IEEE division has a branch, which keeps the work on neighbouring elements from
    // overlapping.
    let root = q.rsqrt();
    root * root
}

/// Σ cᵢ·xⁱ.
fn horner(c: &[Tile], x: Tile) -> Tile {
    c.iter().rev().copied().reduce(|sum, c| sum * x + c).expect("a polynomial has a term")
}

/// The sign, which is +1 at zero so that a coefficient can leave it.
fn sign(x: Tile) -> Tile {
    select(x.lt(0.0), -1.0, 1.0)
}

/// One tile whose element `i` along `along` is `tiles[i]`.
fn stack(tiles: &[Tile], along: Axis) -> Tile {
    let rest = tiles.iter().enumerate().skip(1);
    rest.fold(tiles[0], |so_far, (i, &tile)| select(along.index().eq(i), tile, so_far))
}

#[kernel]
pub(crate) fn grkan(x: In<3>, a: In<1>, b: In<2>, #[in_place(x)] y: Out<3>, tiling: Tiling) {
    let [row, lane] = threads([tiling.block / tiling.lanes, tiling.lanes]);
    let (r, g) = (x.axis(0).blocks(tiling.rows_per_block), x.axis(1).blocks(1));
    let rational = Rational::load(a, b, g);
    for r in r.steps(row.len()).over(row) {
        for c in x.axis(2).steps(tiling.step).over(lane).vector(tiling.vector) {
            let x = x.load((r, g, c)).f32();
            let size = x.abs();
            y.store((r, g, c), rational.at(x, size).0);
        }
    }
}

/// Each thread accumulates the ten coefficient gradients, and each block reduces those into a row
/// of `parts_a` and `parts_b`. The last block to finish adds the rows in index order, and
/// multiplies by `scale`.
#[kernel]
pub(crate) fn grkan_backward(
    x: In<3>,
    a: In<1>,
    b: In<2>,
    dy: In<3>,
    #[in_place(dy)] dx: Option<Out<3>>,
    da: Out<1>,
    db: Out<1>,
    parts_a: Out<2>,
    parts_b: Out<2>,
    arrived: Out<1>,
    scale: Scalar<f32>,
    tiling: Tiling,
) {
    let [row, lane] = threads([tiling.block / tiling.lanes, tiling.lanes]);
    let (part, g) = (parts_b.axis(0).blocks(1), x.axis(1).blocks(1));
    let r = axis(tiling.rows_per_block).over(row);
    let c = x.axis(2).over(lane).vector(tiling.vector);
    let rational = Rational::load(a, b, g);
    let a_slope: [_; 5] = from_fn(|i| rational.a[i + 1] * (i + 1) as f32);
    let b_slope: [_; 4] = from_fn(|j| rational.b[j] * (j + 1) as f32);
    let mut sum: [_; 10] = from_fn(|_| Var::zeros((r.rest(), c.rest())));

    for r in r.steps(row.len()) {
        for c in c.steps(tiling.step) {
            // Past the last row `dy` loads as 0, and so adds nothing.
            let at = (part * tiling.rows_per_block + r, g, c);
            let (x, dy) = (x.load(at).f32(), dy.load(at).f32());
            let size = x.abs();
            let (y, over_q) = rational.at(x, size);
            let weight = dy * over_q;
            if let Some(dx) = dx {
                let (p_slope, q_slope) = (horner(&a_slope, x), sign(x) * horner(&b_slope, size));
                dx.store(at, weight * (p_slope - y * q_slope));
            }
            let (mut a_term, mut b_term) = (weight, -weight * y);
            for sum in &mut sum[..6] {
                *sum += a_term.partial((r, c));
                a_term = a_term * x;
            }
            for sum in &mut sum[6..] {
                b_term = b_term * size;
                *sum += b_term.partial((r, c));
            }
        }
    }

    let (i, j, sums) = (axis(6), axis(4), sum.each_ref().map(Var::get));
    let block_a = stack(&sums[..6], i).sum((r.rest(), c.rest()));
    let block_b = stack(&sums[6..], j).sum((r.rest(), c.rest()));
    parts_a.store((part * x.dim(1) + g, i), block_a);
    parts_b.store((part, g * 4 + j), block_b * sign(b.load((g, j))));
    last_block((part, g), arrived, 0, || {
        add_rows(*parts_a, da, scale, tiling.block);
        add_rows(*parts_b, db, scale, tiling.block);
    });
}

/// Zeroes a coefficient gradient, for an empty batch.
#[kernel]
pub(crate) fn clear(gradient: Out<1>) {
    let [lane] = threads([32]);
    gradient.store(gradient.axis(0).blocks(32).over(lane), 0.0);
}
