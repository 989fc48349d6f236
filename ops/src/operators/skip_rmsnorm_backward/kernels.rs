//! Skip-RMSNorm's gradients in the DSL.

use itertools::izip;
use kdsl::prelude::*;

use crate::{
    harness::Along,
    op::{Formula, Slot},
    operators::common::norm::Form,
};

/// A block takes consecutive rows, and writes its partial sums to its row of `of_gamma` and of
/// `of_bias`. Those have a row for each block, however many rows `input` has. A formula's tensor
/// that is not indexed by row gets partial sums in `doperand` in the same way.
#[kernel]
pub fn skip_rmsnorm_backward(
    input: In<2>,
    skip: In<2>,
    gamma: Weights<1>,
    bias: Option<Weights<1>>,
    operand: [Option<In<2>>; 4],
    doutput: In<2>,
    dresidual: Option<In<2>>,
    #[in_place(doutput)] dinput: Out<2>,
    #[in_place(dresidual)] dskip: Option<Out<2>>,
    doperand: [Option<Out<2>>; 4],
    of_gamma: Out<2>,
    of_bias: Option<Out<2>>,
    epsilon: Scalar<f32>,
    lanes: usize,
    vector: usize,
    form: Form,
) {
    let [lane] = threads([lanes]);
    let (part, h) = (of_gamma.axis(0).blocks(1), input.axis(1).over(lane).vector(vector));
    let (rows, over_hidden) = (input.axis(0), (input.dim(1) as f32).recip());
    let share = (rows.extent() - 1) / of_gamma.dim(0) + 1;
    let (mut dgamma, mut dbias) = (Var::zeros((part, h)), Var::zeros((part, h)));
    let mut sums = Slot::ALL.map(|_| Var::zeros((part, h)));
    let along = |slot| form.prologue.along(slot).or(form.epilogue.along(slot));
    let weight = gamma.load(h).f32();
    for row in rows.range(part.start() * share, (part.start() + 1) * share).steps(1) {
        let sum = form.add([input, skip], bias, operand, (row, h));
        let scale = ((sum * sum * over_hidden).sum(h) + epsilon).rsqrt();
        let (normed, doutput) = (sum * scale, doutput.load((row, h)).f32());
        let chain = |formula: Formula, by: Formula, x: Tile, gradient: Tile| match formula == by {
            true => gradient,
            false => gradient * formula.derivative(by).apply(x, operand, (row, h)),
        };
        let dy = chain(form.epilogue, Formula::X, normed * weight, doutput);
        let mean = (dy * weight * normed).sum(h) * over_hidden;
        let dsum = (dy * weight - normed * mean) * scale;
        let dsum = dresidual.map_or(dsum, |dresidual| dsum + dresidual.load((row, h)));
        for (slot, out, total) in izip!(Slot::ALL, doperand, &mut sums) {
            let Some((out, along)) = out.zip(along(slot)) else { continue };
            let gradient = match form.prologue.along(slot) {
                Some(_) => chain(form.prologue, slot.along(along), input.load((row, h)), dsum),
                None => chain(form.epilogue, slot.along(along), normed * weight, doutput),
            };
            match along {
                Along::Both => out.store((row, h), gradient),
                Along::Rows => out.store((row, 0), gradient.sum(h)),
                Along::Columns | Along::Neither => *total += gradient.sum(row),
            }
        }
        dinput.store((row, h), chain(form.prologue, Formula::X, input.load((row, h)), dsum));
        dskip.inspect(|dskip| dskip.store((row, h), dsum));
        dgamma += (dy * normed).sum(row);
        dbias += dsum.sum(row);
    }
    of_gamma.store((part, h), dgamma.get());
    of_bias.inspect(|of_bias| of_bias.store((part, h), dbias.get()));
    for (slot, out, total) in izip!(Slot::ALL, doperand, sums) {
        match out.zip(along(slot)) {
            Some((out, Along::Columns)) => out.store((part, h), total.get()),
            Some((out, Along::Neither)) => out.store((part, 0), total.get().sum(h)),
            _ => {}
        }
    }
}
