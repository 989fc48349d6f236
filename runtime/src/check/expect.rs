//! What a plan's outputs must be.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use itertools::izip;
use rayon::prelude::*;

use super::compare_with;
use crate::{Comparison, Error, Result, Tensor};

/// Why a plan didn't pass.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Failure {
    /// It ran, and an output is wrong.
    #[error("{message}")]
    Wrong { message: String, error_over_bound: f64, comparison: Option<Box<Comparison>> },
    /// It faulted, or couldn't run.
    #[error(transparent)]
    Error(Error),
}

impl Failure {
    /// An output is wrong by this many times its bound.
    pub fn wrong(message: String, error_over_bound: f64) -> Self {
        Self::Wrong { message, error_over_bound, comparison: None }
    }

    /// Says in which circumstances an output was wrong.
    pub fn when(mut self, circumstances: &str) -> Self {
        if let Self::Wrong { message, .. } = &mut self {
            *message = format!("{circumstances}, {message}");
        }
        self
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Mismatch(comparison) => Self::Wrong {
                message: comparison.to_string(),
                error_over_bound: comparison.error_over_bound,
                comparison: Some(comparison),
            },
            _ => Self::Error(error),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Wrong { comparison: Some(comparison), .. } => Self::Mismatch(comparison),
            Failure::Wrong { message, .. } => Self::Invalid(message),
            Failure::Error(error) => error,
        }
    }
}

/// Takes the outputs (`None` for one that isn't in use) and whether the reference may be
/// non-finite. Returns the worst error over its bound.
type Test<'a> = dyn Fn(&[Option<&Tensor>], bool) -> Result<f64, Failure> + Sync + 'a;

/// One check of an operator's outputs or state against a reference in f64. It applies to the
/// operator's kernels and to every rival. A check of an optional output that is not in use passes.
///
/// A float may be off by its bound plus one unit in the last place of its type.
pub struct Expect<'a> {
    outputs: Vec<&'static str>,
    allows_non_finite: bool,
    test: Box<Test<'a>>,
}

impl<'a> Expect<'a> {
    /// `element` gives `(wanted, bound)` for each row-major index.
    pub fn each(output: &'static str, element: impl Fn(usize) -> (f64, f64) + Sync + 'a) -> Self {
        Self::of(output, move |got, lenient| each(output, got, lenient, &element))
    }

    /// The same, with every wanted value and every bound listed.
    pub fn bounded(output: &'static str, want: Vec<f64>, bound: Vec<f64>) -> Self {
        Self::of(output, move |got, lenient| each_listed(output, got, lenient, [&want, &bound]))
    }

    /// The same, with `fill(row, wanted, bound)` called once for each row, in parallel.
    pub fn rows(
        output: &'static str,
        row_len: usize,
        fill: impl Fn(usize, &mut [f64], &mut [f64]) + Sync + 'a,
    ) -> Self {
        let reference = OnceLock::new();
        Self::of(output, move |got, lenient| {
            let (want, bound) = reference.get_or_init(|| {
                let (mut want, mut bound) = (vec![0.0; got.len()], vec![0.0; got.len()]);
                let rows =
                    want.par_chunks_mut(row_len.max(1)).zip(bound.par_chunks_mut(row_len.max(1)));
                rows.enumerate().for_each(|(row, (want, bound))| fill(row, want, bound));
                (want, bound)
            });
            each_listed(output, got, lenient, [want, bound])
        })
    }

    /// As [`bounded`](Self::bounded), and also ‖got − want‖ ≤ ‖spread‖ over the finite elements,
    /// where `spread` is each element's typical error. An elementwise bound must allow for the
    /// worst of millions of elements, so alone it would pass a small error in all of them.
    pub fn in_norm(
        output: &'static str,
        want: Vec<f64>,
        bound: Vec<f64>,
        spread: Vec<f64>,
    ) -> Self {
        Self::of(output, move |got, lenient| {
            let worst = each_listed(output, got, lenient, [&want, &bound])?;
            if spread.len() != got.len() {
                let sizes = format!("the reference has {} spreads", spread.len());
                return Err(Error::Invalid(format!("`{output}` is {got}, but {sizes}")).into());
            }
            let got = got.to_f64()?;
            let errors =
                izip!(&got, &want, &spread).map(|(got, want, spread)| (got - want, spread));
            let (error, allowed) = errors
                .filter(|(error, spread)| error.is_finite() && spread.is_finite())
                .fold((0.0, 0.0), |sums, (e, s)| (sums.0 + e * e, sums.1 + s * s));
            let ratio = if error == 0.0 { 0.0 } else { f64::sqrt(error / allowed) };
            if ratio <= 1.0 {
                return Ok(worst.max(ratio));
            }
            let message = format!("the error of `{output}` is {ratio:.3} times its bound in norm");
            Err(Failure::wrong(message, ratio))
        })
    }

    /// Any other check. `judge` is given each output's values, which are empty for an output that
    /// is not in use. It returns the error over its bound, or says what is wrong.
    pub fn custom<const N: usize>(
        outputs: [&'static str; N],
        judge: impl Fn([Vec<f64>; N]) -> Result<f64, String> + Sync + 'a,
    ) -> Self {
        let test = move |tensors: &[Option<&Tensor>], _| {
            let mut values = [const { Vec::new() }; N];
            for (values, tensor) in values.iter_mut().zip(tensors) {
                *values = tensor.map(Tensor::to_f64).transpose()?.unwrap_or_default();
            }
            match judge(values) {
                Ok(ratio) if ratio <= 1.0 => Ok(ratio),
                Ok(ratio) => {
                    Err(Failure::wrong(format!("an error is {ratio:.3} times its bound"), ratio))
                }
                Err(message) => Err(Failure::wrong(message, f64::INFINITY)),
            }
        };
        Self { outputs: outputs.into(), allows_non_finite: false, test: Box::new(test) }
    }

    /// Lets most wanted values be infinite or NaN, as those of a mask are. Otherwise such a case
    /// fails, since its inputs are too large to tell a right kernel from a wrong one.
    pub fn allow_non_finite(self) -> Self {
        Self { allows_non_finite: true, ..self }
    }

    /// The outputs that it judges.
    #[doc(hidden)]
    pub fn outputs(&self) -> &[&'static str] {
        &self.outputs
    }

    /// The worst error over its bound, if the check passes.
    #[doc(hidden)]
    pub fn judge<'t>(&self, find: impl Fn(&str) -> Option<&'t Tensor>) -> Result<f64, Failure> {
        let tensors: Vec<_> = self.outputs.iter().map(|name| find(name)).collect();
        (self.test)(&tensors, self.allows_non_finite)
    }

    fn of(
        output: &'static str,
        test: impl Fn(&Tensor, bool) -> Result<f64, Failure> + Sync + 'a,
    ) -> Self {
        let test = move |tensors: &[Option<&Tensor>], lenient| {
            tensors[0].map_or(Ok(0.0), |got| test(got, lenient))
        };
        Self { outputs: vec![output], allows_non_finite: false, test: Box::new(test) }
    }
}

fn each_listed(
    name: &str,
    got: &Tensor,
    allows_non_finite: bool,
    [want, bound]: [&[f64]; 2],
) -> Result<f64, Failure> {
    if [want.len(), bound.len()] != [got.len(); 2] {
        let (values, bounds) = (want.len(), bound.len());
        let sizes = format!("the reference has {values} values and {bounds} bounds");
        return Err(Error::Invalid(format!("`{name}` is {got}, but {sizes}")).into());
    }
    each(name, got, allows_non_finite, |at| (want[at], bound[at]))
}

/// An output that mostly overflows fails even if it is correct, since a wrong one would pass too.
fn each(
    name: &str,
    got: &Tensor,
    allows_non_finite: bool,
    element: impl Fn(usize) -> (f64, f64) + Sync,
) -> Result<f64, Failure> {
    let not_finite = AtomicUsize::new(0);
    let comparison = compare_with(name, got, |at| {
        let (want, bound) = element(at);
        if !want.is_finite() && !allows_non_finite {
            not_finite.fetch_add(1, Ordering::Relaxed);
        }
        (want, bound)
    })?;
    let (lost, elements) = (not_finite.into_inner() + comparison.overflows, comparison.elements);
    let worst = comparison.into_result()?;
    if 2 * lost <= elements {
        return Ok(worst);
    }
    let message = format!(
        "{lost} of the {elements} elements of `{name}` overflow {} or are NaN, so the case can't \
         tell a right kernel from a wrong one; give it smaller inputs",
        got.dtype()
    );
    Err(Failure::wrong(message, f64::INFINITY))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn a_check_in_norm_needs_a_spread_for_every_element() {
        let y = Device::cpu().unwrap().upload(&[2], &[1f32, 2.5]).unwrap();
        let expect = Expect::in_norm("y", vec![1.0, 2.0], vec![1.0; 2], vec![0.1]);
        let error = expect.judge(|_| Some(&y)).unwrap_err().to_string();
        assert!(error.ends_with("the reference has 1 spreads"), "{error}");
    }
}
