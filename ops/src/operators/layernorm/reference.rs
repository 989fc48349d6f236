//! LayerNorm and its gradients in f64.

use itertools::{Itertools, izip};

use crate::{
    op::{Expect, HostTensor, HostTensors},
    operators::common::exact::{EPSILON, mean, rms},
};

/// The relative error allowed for a row's reductions and the arithmetic after them.
const SLACK: f64 = 32.0 * EPSILON;

/// A row, standardised.
pub struct Row {
    pub normed: Vec<f64>,
    scale: f64,
    /// The row's RMS over its standard deviation: how much subtracting the mean magnifies errors.
    size: f64,
}

impl Row {
    pub fn new(x: &[f64], epsilon: f64) -> Self {
        let centre = mean(x.iter().copied());
        let scale = (mean(x.iter().map(|x| (x - centre).powi(2))) + epsilon).sqrt().recip();
        Self {
            normed: x.iter().map(|x| (x - centre) * scale).collect(),
            scale,
            size: rms(x) * scale,
        }
    }

    /// The row's gradient, from that of `normed`.
    pub fn backward(&self, pulled: &[f64]) -> Vec<f64> {
        let centre = mean(pulled.iter().copied());
        let along = mean(izip!(pulled, &self.normed).map(|(pulled, normed)| pulled * normed));
        izip!(pulled, &self.normed)
            .map(|(pulled, normed)| (pulled - centre - normed * along) * self.scale)
            .collect()
    }

    /// What an element of `normed` may be off by.
    fn slack(&self, normed: f64) -> f64 {
        SLACK * self.size * (1.0 + normed.abs())
    }
}

pub(super) fn outputs(inputs: &HostTensors, epsilon: f64) -> Vec<Expect<'_>> {
    let gamma = inputs["gamma"].to_f64();
    let (hidden, beta) =
        (gamma.len(), inputs.get("beta").map_or(vec![0.0; gamma.len()], HostTensor::to_f64));
    let sum = |row| match inputs.get("skip") {
        Some(skip) => {
            izip!(inputs["x"].row(row), skip.row(row)).map(|(x, skip)| x + skip).collect()
        }
        None => inputs["x"].row(row),
    };
    let y = move |row, want: &mut [f64], bound: &mut [f64]| {
        let row = Row::new(&sum(row), epsilon);
        for (want, bound, &normed, gamma, beta) in izip!(want, bound, &row.normed, &gamma, &beta) {
            (*want, *bound) = (normed * gamma + beta, row.slack(normed) * gamma.abs());
        }
    };
    let residual = move |row, want: &mut [f64], _: &mut [f64]| want.copy_from_slice(&sum(row));
    vec![Expect::rows("y", hidden, y), Expect::rows("residual", hidden, residual)]
}

pub(super) fn gradients<'a>(inputs: &HostTensors, epsilon: f64, scale: f64) -> Vec<Expect<'a>> {
    let gamma = inputs["gamma"].to_f64();
    let (mut dx, mut of_dx) = (Vec::new(), Vec::new());
    let [mut dgamma, mut of_dgamma, mut dbeta, mut of_dbeta] =
        [(); 4].map(|()| vec![0.0; gamma.len()]);
    for at in 0..inputs["dy"].rows() {
        let (row, dy) = (Row::new(&inputs["residual"].row(at), epsilon), inputs["dy"].row(at));
        let passed = inputs.get("dresidual").map_or(vec![0.0; gamma.len()], |of| of.row(at));
        let pulled = izip!(&dy, &gamma).map(|(dy, gamma)| dy * gamma).collect_vec();
        let (own, usual) = (row.backward(&pulled), rms(&pulled));
        for (h, &normed) in row.normed.iter().enumerate() {
            dx.push(own[h] + passed[h]);
            of_dx.push((SLACK + row.slack(normed)) * (pulled[h].abs() + 2.0 * usual) * row.scale);
            dgamma[h] += scale * dy[h] * normed;
            of_dgamma[h] += (scale * dy[h]).abs() * row.slack(normed);
            dbeta[h] += scale * dy[h];
            of_dbeta[h] += (scale * dy[h]).abs() * SLACK;
        }
    }
    vec![
        Expect::bounded("dx", dx.clone(), of_dx.clone()),
        Expect::bounded("dskip", dx, of_dx),
        Expect::bounded("dgamma", dgamma, of_dgamma),
        Expect::bounded("dbeta", dbeta, of_dbeta),
    ]
}
