//! Keeps what a GPU rounds to f16 for its tensor cores within that type's range.
//!
//! On a long sequence a probability is subnormal in f16. A score's gradient, ds = p·(dout·v −
//! dout·out), overflows f16 with a loss scale and underflows without one. So each is multiplied by
//! a power of two, folded into an operation that it needs anyway, and the sums are scaled back.
//! bf16 has the range of f32, and needs none of this.

use kdsl::prelude::*;

/// The most blocks of [`attention_peaks`] for one head, since each reader loads all their results.
const MAX_PARTS: usize = 16;
/// The positions in one iteration of its loop.
const ROWS: usize = 64;

/// Probabilities are multiplied by 2 to this power.
#[derive(Clone, Copy)]
pub(super) struct Lift(pub Option<f32>);

impl Lift {
    pub fn of(dtype: DType) -> Self {
        Self((dtype == DType::F16).then_some(15.0))
    }

    /// The base-2 exponent of a lifted probability, from the plain one's.
    pub fn exponent(self, plain: Tile) -> Tile {
        self.0.map_or(plain, |lift| plain + lift)
    }

    /// What to take off a plain exponent in place of `amount`, to get a lifted one.
    pub fn subtrahend(self, amount: Tile) -> Tile {
        self.0.map_or(amount, |lift| amount - lift)
    }

    pub fn undo(self, sum: Tile) -> Tile {
        self.0.map_or(sum, |lift| sum * (-lift).exp2())
    }
}

/// The power of two that brings every dout·v − dout·out of a group of heads within ±1, so that ds fits f16
/// as its lifted probability does.
#[derive(Clone, Copy)]
pub(super) struct Gain(Option<Tile>);

impl Gain {
    /// Each of the two terms is at most ‖dout‖·‖v‖, for the longest rows of each.
    #[helper]
    pub fn of(peaks: Option<In<4>>, b: Axis, h: Tile) -> Self {
        let Some(peaks) = peaks else { return Self(None) };
        let part = peaks.axis(3);
        let [of_v, of_dout] = [0, 1].map(|which| peaks.load((b, h, which, part)).max(part));
        // The floor is the square of f16's smallest number, so it changes only a product of zeros.
        let reach = (of_v * of_dout).sqrt().maximum(2f32.powi(-48));
        let leading = (reach.bitcast(DType::U32) & 0x7f80_0000u32).bitcast(DType::F32);
        let gain = 0.25 / leading;
        Self(Some(gain))
    }

    pub fn apply(self, product: Tile) -> Tile {
        self.0.map_or(product, |gain| product * gain)
    }

    pub fn undo(self, sum: Tile) -> Tile {
        self.0.map_or(sum, |gain| sum / gain)
    }
}

/// The last dimension of `peaks`.
pub(super) fn parts(seq: usize) -> usize {
    seq.div_ceil(ROWS).min(MAX_PARTS)
}

/// `peaks[b, h, 0, part]` is the largest ‖v‖² in a run of positions, and `[b, h, 1, part]` the
/// largest ‖dout‖² of the heads that share `v`'s head `h`.
#[kernel]
pub(super) fn attention_peaks(v: In<4>, dout: In<4>, peaks: Out<4>) {
    let [row, lane] = threads([32, 8]);
    let (b, h, part) = (v.axis(0).blocks(1), v.axis(1).blocks(1), peaks.axis(3).blocks(1));
    let d = v.axis(3).over(lane).vector(8);
    for (which, x) in [v, dout].into_iter().enumerate() {
        let (run, group) = (x.dim(2).div_ceil(peaks.dim(3)), x.dim(1) / v.dim(1));
        let mut peak = Var::zeros(());
        for member in axis(group).steps(1) {
            for i in axis(run).over(row).steps(ROWS) {
                let x = x.load((b, h * group + member, part * run + i, d)).f32();
                peak.set(peak.get().maximum((x * x).sum(d).max(i)));
            }
        }
        peaks.store((b, h, which, part), peak.get());
    }
}
