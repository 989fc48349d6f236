//! Whole models in f64, with no rounding between layers, and how near a device must come to them.

mod graph;
mod layers;

use itertools::izip;

pub use self::graph::{Gradient, Graph, Node};
use crate::{
    op::{DType, Expect},
    operators::common::exact::rms,
};

/// Relative tolerances for a model's result: for the norm of the errors, and for each element.
/// Errors come from every earlier layer, so an element's scales with its row's RMS as well as its
/// own magnitude.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub in_norm: f64,
    pub each: f64,
}

impl Tolerance {
    fn bounds(self, want: &[f64], row_len: usize) -> impl Iterator<Item = f64> {
        let overall = rms(want);
        want.chunks(row_len).flat_map(move |row| {
            let usual = rms(row).max(overall);
            row.iter().map(move |want| self.each * (want.abs() + usual))
        })
    }

    pub fn expect<'a>(self, name: &'static str, want: Vec<f64>, row_len: usize) -> Expect<'a> {
        let (bound, spread) = (
            self.bounds(&want, row_len).collect(),
            want.iter().map(|want| self.in_norm * want).collect(),
        );
        Expect::in_norm(name, want, bound, spread)
    }

    /// The worst error over its bound, of an element or in norm. Each element is also allowed this `slack`.
    pub fn ratio(self, got: &[f64], want: &[f64], slack: f64, row_len: usize) -> f64 {
        let (mut worst, mut squares) = (0f64, 0.0);
        for (got, want, bound) in izip!(got, want, self.bounds(want, row_len)) {
            let error = (got - want).abs() - slack;
            if error.is_nan() {
                return f64::INFINITY;
            } else if error > 0.0 {
                (worst, squares) = (worst.max(error / bound), squares + error * error);
            }
        }
        worst.max((squares / want.len() as f64).sqrt() / (self.in_norm * rms(want)))
    }

    /// For a few layers in this type.
    pub fn of(dtype: DType) -> Self {
        match dtype {
            DType::F32 => Self { in_norm: 1e-4, each: 1e-4 },
            DType::F16 => Self { in_norm: 1e-2, each: 1e-2 },
            _ => Self { in_norm: 1e-2, each: 8e-2 },
        }
    }
}
