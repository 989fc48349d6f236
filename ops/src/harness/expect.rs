//! What an operator's outputs must be.

use kdsl_runtime::{Tensor, compare, compare_with};
use rayon::prelude::*;

use super::{Failure, HostTensor, HostTensors, Tensors};

type Judge<'a> = dyn Fn(&[&'static str], &Tensors) -> Result<f64, Failure> + Sync + 'a;

/// One demand on the outputs. It is worked out once, and judges kdsl and every rival. A demand on
/// an optional output that is not in use is met.
pub struct Expect<'a>(Box<Judge<'a>>);

impl<'a> Expect<'a> {
    /// Each element is within its bound of its wanted value, plus one unit in the last place.
    pub fn bounded(output: &'static str, want: Vec<f64>, bound: Vec<f64>) -> Self {
        Self::of(output, move |got| Ok(compare(output, got, &want, &bound)?.into_result()?))
    }

    /// The same, with `(wanted, bound)` for a row-major index. It holds no copy of the output, and
    /// so suits a large one whose elements are cheap.
    pub fn each(output: &'static str, element: impl Fn(usize) -> (f64, f64) + Sync + 'a) -> Self {
        Self::of(output, move |got| Ok(compare_with(output, got, &element)?.into_result()?))
    }

    /// The same, with `fill(row, wanted, bound)` called once for each row, in parallel.
    pub fn rows(
        output: &'static str,
        row_len: usize,
        fill: impl Fn(usize, &mut [f64], &mut [f64]) + Sync + 'a,
    ) -> Self {
        let reference = std::sync::OnceLock::new();
        Self::of(output, move |got| {
            let (want, bound) = reference.get_or_init(|| {
                let (mut want, mut bound) = (vec![0.0; got.len()], vec![0.0; got.len()]);
                let rows =
                    want.par_chunks_mut(row_len.max(1)).zip(bound.par_chunks_mut(row_len.max(1)));
                rows.enumerate().for_each(|(row, (want, bound))| fill(row, want, bound));
                (want, bound)
            });
            Ok(compare(output, got, want, bound)?.into_result()?)
        })
    }

    /// ‖got − want‖ ≤ tolerance·‖want‖, for the long chains of a training step.
    pub fn in_norm(output: &'static str, want: Vec<f64>, tolerance: f64) -> Self {
        Self::of(output, move |got| {
            let got = got.to_f64()?;
            let error = norm(itertools::zip_eq(&got, &want).map(|(got, want)| got - want));
            let share = if error == 0.0 { 0.0 } else { error / norm(want.iter().copied()) };
            if share <= tolerance {
                return Ok(share / tolerance);
            }
            let message =
                format!("`{output}` is off by {share:.2e} of its norm, past {tolerance:e}");
            Err(Failure::Wrong { message, error_over_bound: share / tolerance })
        })
    }

    /// Any other demand. `judge` gives the error over its bound, or says what is wrong.
    pub fn custom(judge: impl Fn(&HostTensors) -> Result<f64, String> + Sync + 'a) -> Self {
        Self(Box::new(move |outputs, tensors| {
            let outputs =
                outputs.iter().map(|&name| Ok((name, HostTensor::download(&tensors[name])?)));
            let (message, error_over_bound) = match judge(&outputs.collect::<crate::Result<_>>()?) {
                Ok(ratio) if ratio <= 1.0 => return Ok(ratio),
                Ok(ratio) => (format!("an error is {ratio:.3} times its bound"), ratio),
                Err(message) => (message, f64::INFINITY),
            };
            Err(Failure::Wrong { message, error_over_bound })
        }))
    }

    fn of(
        output: &'static str,
        judge: impl Fn(&Tensor) -> Result<f64, Failure> + Sync + 'a,
    ) -> Self {
        Self(Box::new(move |_, tensors| tensors.get(output).map_or(Ok(0.0), &judge)))
    }

    /// The worst error over its bound, if the demand is met.
    pub(crate) fn judge(
        &self,
        outputs: &[&'static str],
        tensors: &Tensors,
    ) -> Result<f64, Failure> {
        (self.0)(outputs, tensors)
    }
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}
