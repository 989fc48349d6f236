//! Sampling with no sort, in one pass over the logits if it is greedy and in three to five if not.
//!
//! A token's *key* is how far its score (logit / temperature) lies below the best, in 24-bit fixed
//! point. A radix select finds the last key that top-k or top-p keeps: one histogram of the upper
//! twelve bits, and one of the lower twelve within the chosen bin. They count in integers, so the
//! result doesn't depend on the order of the atomics.

use kdsl::prelude::*;

const BITS: usize = 12;
const BINS: usize = 1 << BITS;
/// The key of a token that is never drawn: 32 below the best, or NaN.
const NEVER: usize = BINS * BINS;
const KEY_SIZE: f32 = 32.0 / NEVER as f32;

/// A row of logits, with the score of its best.
#[derive(Clone, Copy)]
struct Row {
    logits: In<2>,
    b: Axis,
    all: Axis,
    step: usize,
    top: Tile,
    per_key: Tile,
    bin: Axis,
}

#[kernel]
pub fn sample(
    logits: In<2>,
    positions: Out<1>,
    history: Option<Out<2>>,
    tokens: Out<1>,
    temperature: Scalar<f32>,
    top_k: Scalar<i32>,
    top_p: Scalar<f32>,
    seed: Scalar<i32>,
    block: usize,
) {
    let [lane] = threads([block]);
    let (b, all) = (logits.axis(0).blocks(1), logits.axis(1).over(lane).vector(4));
    let (step, position) = ((8 * block).max(512), positions.load(b));
    let (mut top, mut token) = (Var::full(b, f32::NEG_INFINITY), Var::full(b, 0));
    for v in all.steps(step) {
        let (best, at) = logits.load((b, v)).f32().argmax(v);
        token.set(select(best.gt(top.get()), at, token.get()));
        top.set(top.get().maximum(best));
    }
    when(full(temperature).gt(0.0), || {
        let per_key = (1.0 / (temperature * KEY_SIZE)).minimum(f32::MAX);
        let row = Row {
            logits,
            b,
            all,
            step,
            top: top.get(),
            per_key,
            bin: axis(BINS).over(lane).vector(4),
        };
        let (counts, masses) = row.histogram();
        let (mut last, mut total) = (Var::full(b, NEVER - 1), Var::full(b, masses.sum(row.bin)));
        let mut keep = |(key, mass): (Tile, Tile), total: &mut Var| {
            total.set(select(key.lt(last.get()), mass, total.get()));
            last.set(last.get().minimum(key));
        };
        when(full(top_k).gt(0), || {
            keep(row.cut(Some(counts), masses, full(top_k).f32()), &mut total)
        });
        when(full(top_p).lt(1.0), || keep(row.cut(None, masses, top_p * total.get()), &mut total));
        let goal = random_uniform((seed, 0), (b, position)) * total.get();
        token.set(row.draw(last.get(), goal, token.get()));
    });
    tokens.store(b, token.get());
    history.inspect(|history| history.store((b, position), token.get()));
    positions.store(b, position + 1);
}

/// A key's probability, as a share of the best token's.
fn mass(key: Tile) -> Tile {
    (key.f32() * -KEY_SIZE).exp()
}

impl Row {
    #[helper]
    fn keys(self, v: Axis) -> Tile {
        let logit = self.logits.load((self.b, v)).f32();
        // Avoids ∞ − ∞ when the best logit is infinite.
        let below = select(logit.eq(self.top), 0.0, self.top - logit);
        (below * self.per_key).minimum(NEVER as f32).i32()
    }

    /// The number of tokens in each coarse bin, and their mass.
    #[helper]
    fn histogram(self) -> (Tile, Tile) {
        let (counts, deficits) = (View::full(self.bin, 0), View::full(self.bin, 0));
        // A token's mass is under 1/128 below that of its bin's first key. Those deficits are
        // summed in fixed point, and must fit an `i32`.
        let unit = 128.0 * ((1 << 30) / self.all.len()).min(1 << 16) as f32;
        for v in self.all.steps(self.step) {
            let key = self.keys(v);
            let within = (key & (BINS - 1)).f32() * KEY_SIZE;
            counts.at(self.bin, key >> BITS).atomic_add(1);
            deficits
                .at(self.bin, key >> BITS)
                .atomic_add(((within - 0.5 * within * within) * unit).round().i32());
        }
        let counts = counts.load().f32();
        (counts, mass(self.bin * BINS) * (counts - deficits.load().f32() / unit))
    }

    /// The first key up to which the `counts`, or without them the masses, reach `goal`; and the mass
    /// up to that key.
    #[helper]
    fn cut(self, counts: Option<Tile>, masses: Tile, goal: Tile) -> (Tile, Tile) {
        let bin = self.bin;
        let reaching = |weights: Tile, goal: Tile| {
            select(weights.cumsum(bin).ge(goal), bin, BINS - 1).min(bin)
        };
        let before = |weights: Tile, end: Tile| select(bin.index().lt(end), weights, 0.0).sum(bin);
        let weights = counts.unwrap_or(masses);
        let coarse = reaching(weights, goal);
        let within = View::full(bin, 0);
        for v in self.all.steps(self.step) {
            within.at(bin, self.keys(v) - coarse * BINS).atomic_add(1);
        }
        let fine_counts = within.load().f32();
        let fine_masses = fine_counts * mass(coarse * BINS + bin);
        let fine =
            reaching(counts.map_or(fine_masses, |_| fine_counts), goal - before(weights, coarse));
        (coarse * BINS + fine, before(masses, coarse) + before(fine_masses, fine + 1))
    }

    /// The first token at which the mass of those with keys up to `last` reaches `goal`. Should
    /// rounding leave it short, that is `best`.
    #[helper]
    fn draw(self, last: Tile, goal: Tile, best: Tile) -> Tile {
        let (mut left, mut token) = (Var::full(self.b, goal), Var::full(self.b, best));
        for v in self.all.steps(self.step) {
            let key = self.keys(v);
            let masses = select(key.le(last), mass(key), 0.0);
            let (wanted, here) = (left.get(), masses.sum(v));
            when(here.ge(wanted), || {
                let reaches = masses.cumsum(v).ge(wanted) & key.le(last);
                let first = select(reaches, v, i32::MAX).min(v);
                token.set(select(first.eq(i32::MAX), best, first));
            });
            left.set(wanted - here);
            last_trip_if(here.ge(wanted));
        }
        token.get()
    }
}
