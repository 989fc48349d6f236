//! What skip-RMSNorm's forward and backward passes share: the residual sum, in a kernel and in f64,
//! and the inputs that check it.

use itertools::izip;
use kdsl::prelude::*;

use super::exact::EPSILON;
use crate::op::{Formula, HostTensor, HostTensors, Values};

/// What a norm does before and after normalising.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Form {
    pub prologue: Formula,
    pub epilogue: Formula,
    /// Whether `skip` may have fewer rows than `input`, and is then broadcast by wrapping around.
    pub repeat_skip: bool,
}

impl Form {
    /// `prologue(input) + skip + bias`.
    #[helper]
    pub fn add(
        self,
        [input, skip]: [In<2>; 2],
        bias: Option<Weights<1>>,
        operand: [Option<In<2>>; 4],
        (row, h): (Axis, Axis),
    ) -> Tile {
        let input = || self.prologue.apply(input.load((row, h)), operand, (row, h));
        let skip = || match self.repeat_skip {
            true => skip.load((row % skip.axis(0).extent(), h)),
            false => skip.load((row, h)),
        };
        match bias {
            Some(bias) => input() + skip() + bias.load(h),
            None => input() + skip(),
        }
    }
}

/// The same in f64, as a function that fills a row's values and their bounds.
pub fn sum(
    prologue: Formula,
    inputs: &HostTensors,
) -> impl Fn(usize, &mut [f64], &mut [f64]) + Sync {
    let prologue = prologue.reference(inputs);
    move |row, want, bound| {
        want.copy_from_slice(&inputs["input"].row(row));
        bound.fill(0.0);
        prologue(row, want, bound);
        let terms = ["skip", "bias"].into_iter().filter_map(|name| inputs.get(name));
        let terms: Vec<_> = terms.map(|term| term.row(row % term.rows())).collect();
        for (at, (want, bound)) in izip!(want, bound).enumerate() {
            let size = terms.iter().fold(want.abs(), |size, term| size + term[at].abs());
            *want = terms.iter().fold(*want, |sum, term| sum + term[at]);
            *bound += 128.0 * EPSILON * size;
        }
    }
}

/// Normal values, except for two rows in which epsilon matters: the residual sum is about √epsilon
/// in one, and zero in the other. To get that, this tensor cancels `share` of the bias in both.
pub fn quiet(rows: usize, epsilon: f32, share: f64) -> Values {
    Values::normal(1.0).amended(move |drawn, tensor| {
        let bias =
            drawn.get("bias").map_or(vec![0.0; drawn["gamma"].shape()[0]], HostTensor::to_f64);
        // A smaller sum would keep few bits in f16, or when added to the bias in f32.
        let least = bias.iter().fold(1e-6f64, |least, bias| least.max(bias.abs() / 1024.0));
        let small = f64::from(epsilon).sqrt().max(least).min(1.0);
        // With no epsilon, a row of zeros normalises to NaN. The first and last rows stay normal if
        // there are enough rows.
        let count = if epsilon == 0.0 { 0 } else { drawn["skip"].rows().min(rows) };
        let rows = [0..0, 0..1, 0..1, 1..2, 1..3][count.min(4)].clone();
        let scale = |row| if row == rows.start { small } else { 0.0 };
        tensor.edited(rows.clone(), |row, at, value| scale(row) * value - share * bias[at])
    })
}
