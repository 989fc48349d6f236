//! Skip-RMSNorm's gradients in f64.

use indexmap::IndexMap;
use itertools::{Itertools, izip};

use super::Backward;
use crate::{
    harness::Along,
    op::{Formula, HostTensors, Slot},
    operators::common::{
        exact::{EPSILON, mean},
        norm,
    },
};

/// Values, and their bounds.
type Bounded = [Vec<f64>; 2];

/// Each output, by name.
pub(super) fn gradients(op: &Backward, inputs: &HostTensors) -> IndexMap<&'static str, Bounded> {
    let (gamma, rows) = (inputs["gamma"].to_f64(), inputs["input"].rows());
    let zeros = || [(); 2].map(|()| vec![0.0; gamma.len()]);
    // The gradient of `by`, from a formula's argument and the gradient of its result.
    let chain = |formula: Formula, by: Formula| {
        let slope = formula.derivative(by).reference(inputs);
        move |row, x: &Bounded, gradient: &Bounded| {
            let [mut want, mut bound] = x.clone();
            slope(row, &mut want, &mut bound);
            for (want, bound, d, slack) in izip!(&mut want, &mut bound, &gradient[0], &gradient[1])
            {
                let rounding = if formula == by { 0.0 } else { EPSILON * (*want * d).abs() };
                (*want, *bound) =
                    (*want * d, *bound * (d.abs() + slack) + want.abs() * slack + rounding);
            }
            [want, bound]
        }
    };
    let [to_input, to_norm] = [op.prologue, op.epilogue].map(|formula| chain(formula, Formula::X));
    let slots =
        izip!(Slot::ALL, ["da", "db", "dc", "dd"]).cartesian_product([op.prologue, op.epilogue]);
    let to_operands = slots.filter_map(|((slot, name), formula)| {
        let along = formula.along(slot)?;
        Some((name, along, formula == op.prologue, chain(formula, slot.along(along))))
    });
    let (to_operands, add) = (to_operands.collect_vec(), norm::sum(op.prologue, inputs));

    let mut all = IndexMap::<_, Bounded>::new();
    for row in 0..rows {
        let mut keep = |name, along, terms: &Bounded| {
            for (all, terms) in izip!(all.entry(name).or_default(), terms) {
                gather(all, along, row, terms);
            }
        };
        let [mut sum, mut slack] = zeros();
        add(row, &mut sum, &mut slack);
        let normed = Normed::new(&sum, &slack, op.epsilon.into());
        let scaled = normed
            .values
            .each_ref()
            .map(|of| izip!(of, &gamma).map(|(of, gamma)| of * gamma).collect_vec());
        let scaled = [scaled[0].clone(), scaled[1].iter().map(|bound| bound.abs()).collect()];
        let [input, doutput] =
            ["input", "doutput"].map(|name| [inputs[name].row(row), vec![0.0; gamma.len()]]);
        let dy = to_norm(row, &scaled, &doutput);
        let passed = inputs.get("dresidual").map_or(vec![0.0; gamma.len()], |of| of.row(row));
        let (dsum, dgamma) = normed.backward(&dy, &gamma, &passed);
        keep("dinput", Along::Both, &to_input(row, &input, &dsum));
        keep("dskip", Along::Both, &dsum);
        keep("dgamma", Along::Columns, &dgamma);
        keep("dbias", Along::Columns, &dsum);
        for (name, along, is_before, chain) in &to_operands {
            let (x, gradient) = if *is_before { (&input, &dsum) } else { (&scaled, &doutput) };
            let [want, mut bound] = chain(row, x, gradient);
            // The sum's own roundings.
            izip!(&mut bound, &want)
                .for_each(|(bound, want)| *bound += 32.0 * EPSILON * want.abs());
            keep(name, *along, &[want, bound]);
        }
    }
    all
}

/// Adds a row's terms to the elements of a tensor that they belong to.
fn gather(all: &mut Vec<f64>, along: Along, row: usize, terms: &[f64]) {
    for (column, term) in terms.iter().enumerate() {
        let at = along.index(row, column, terms.len());
        all.resize(all.len().max(at + 1), 0.0);
        all[at] += term;
    }
}

/// A row over its root mean square.
struct Normed {
    values: Bounded,
    scale: f64,
    /// The relative error of `scale` that the sums' errors may cause.
    relative: f64,
}

impl Normed {
    fn new(sum: &[f64], slack: &[f64], epsilon: f64) -> Self {
        let scale = (mean(sum.iter().map(|sum| sum * sum)) + epsilon).sqrt().recip();
        let moved = mean(izip!(sum, slack).map(|(sum, slack)| sum.abs() * slack));
        let values = [sum, slack].map(|of| of.iter().map(|of| of * scale).collect());
        Self { values, scale, relative: moved * scale * scale + 8.0 * EPSILON }
    }

    /// The sum's gradient, and the row's terms of `dgamma`.
    fn backward(&self, dy: &Bounded, gamma: &[f64], passed: &[f64]) -> (Bounded, Bounded) {
        let Self { values: [normed, slack], scale, relative } = self;
        let pulled =
            izip!(&dy[0], &dy[1], gamma).map(|(dy, of, gamma)| (dy * gamma, of * gamma.abs()));
        let pulled = pulled.collect_vec();
        let along = mean(izip!(&pulled, normed).map(|(pulled, normed)| pulled.0 * normed));
        let reach = izip!(&pulled, normed, slack)
            .map(|((pulled, of), normed, slack)| pulled.abs() * slack + of * normed.abs());
        let along_slack = mean(reach);
        let (mut dsum, mut dgamma) = (Bounded::default(), Bounded::default());
        for (at, (pulled, of_pulled)) in pulled.into_iter().enumerate() {
            let (normed, slack) = (normed[at], slack[at]);
            let own = relative * (pulled.abs() + 3.0 * (normed * along).abs()) + of_pulled;
            dsum[0].push((pulled - normed * along) * scale + passed[at]);
            let bound = (own + slack * along.abs() + normed.abs() * along_slack) * scale;
            dsum[1].push(bound + 2.0 * EPSILON * passed[at].abs());
            dgamma[0].push(dy[0][at] * normed);
            dgamma[1].push(
                dy[0][at].abs() * (slack + relative * normed.abs()) + dy[1][at] * normed.abs(),
            );
        }
        (dsum, dgamma)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operators::{
        common::exact::testing::{assert_close, tensor},
        skip_rmsnorm::{Forward, reference::output},
    };

    #[test]
    fn agrees_with_finite_differences() {
        let values = [
            [1.0, -2.0, 0.5, 3.0],
            [0.25, 1.0, -1.5, 2.0],
            [2.0, -1.0, 0.5, 1.5],
            [0.5, -1.0, 2.0, 0.25],
        ];
        let (doutput, step) = ([1.0, -3.0, 2.0, 0.5], 1.0 / 1024.0);
        let inputs = |[input, skip, rest, more]: [[f32; 4]; 4]| {
            let matrices = [("input", input), ("skip", skip), ("doutput", doutput)];
            let vectors =
                [("gamma", &rest[..2]), ("bias", &rest[2..]), ("a", &more[..2]), ("b", &more[2..])];
            let matrices = matrices.map(|(name, of)| (name, tensor(&[2, 2], &of))).into_iter();
            matrices
                .chain(vectors.map(|(name, of)| (name, tensor(&[2], of))))
                .collect::<HostTensors>()
        };
        let [prologue, epilogue] =
            ["tanh(x) * a[i]", "silu(x + b[j])"].map(|text| text.parse().unwrap());
        let forward = Forward::new(2, 2).epsilon(0.5).prologue(prologue).epilogue(epilogue);
        let loss = |(tensor, at): (usize, usize), shift: f32| {
            let (mut moved, mut y) = (values, [0.0; 4]);
            moved[tensor][at] += shift;
            for (row, y) in y.chunks_mut(2).enumerate() {
                output(forward, &inputs(moved))(row, y, &mut [0.0; 2]);
            }
            izip!(y, doutput).map(|(y, dy)| y * f64::from(dy)).sum::<f64>()
        };
        let backward = Backward::new(2, 2).epsilon(0.5).prologue(prologue).epilogue(epilogue);
        let all = gradients(&backward, &inputs(values));
        let wanted =
            ["dinput", "dskip", "dgamma", "dbias", "da", "db"].map(|name| &all[name][0][..]);
        let slopes = (0..4).cartesian_product(0..4);
        let slopes = slopes.map(|at| (loss(at, step) - loss(at, -step)) / f64::from(2.0 * step));
        assert_close(&slopes.collect_vec(), &wanted.concat(), 1e-5);
    }
}
