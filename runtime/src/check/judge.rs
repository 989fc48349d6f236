//! Setting tensors up for a run by their roles, and judging them after it.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    TensorRole,
    expect::{Expect, Failure},
};
use crate::{Result, Tensor};

/// A tensor's elements in row-major order, such as a mapped file's.
pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// One tensor of a plan.
pub struct Slot {
    /// Its name in the [`Expect`]s.
    pub name: &'static str,
    /// What the plan does with it.
    pub role: TensorRole,
    /// What it holds before each run; `None` if it is poisoned instead.
    pub start: Option<Bytes>,
}

/// A plan's tensors, and the checks of its results. Each method takes a tensor for each slot, in
/// order, and ignores any further ones.
#[allow(missing_docs)]
pub struct Judge<'a> {
    pub slots: Vec<Slot>,
    pub demands: Vec<Expect<'a>>,
}

impl Judge<'_> {
    /// Undoes whatever an earlier run wrote, so that no plan passes on another's results.
    pub fn reset(&self, tensors: &[Tensor]) -> Result<()> {
        let written =
            self.slots.iter().zip(tensors).filter(|pair| pair.0.role != TensorRole::Input);
        // Poison goes first: an output that is written in place is also state.
        written.sorted_by_key(|pair| pair.0.start.is_some()).try_for_each(|(slot, tensor)| {
            slot.bytes().map_or_else(|| tensor.poison(), |bytes| tensor.write_bytes(bytes))
        })
    }

    /// Fails if an input or a counter has changed, and restores it for the next plan.
    pub fn restore_inputs(&self, tensors: &[Tensor]) -> Result<(), Failure> {
        let mut outcome = Ok(());
        for (slot @ Slot { name, role, .. }, tensor) in self.slots.iter().zip(tensors) {
            let (TensorRole::Input | TensorRole::Counter, Some(bytes)) = (role, slot.bytes())
            else {
                continue;
            };
            let Some(element) = first_difference(tensor, bytes)? else { continue };
            tensor.write_bytes(bytes)?;
            let message = match role {
                TensorRole::Input => {
                    format!("element {element} of the input `{name}` was overwritten")
                }
                _ => format!("element {element} of the counter `{name}` was not left at 0"),
            };
            outcome = outcome.and(Err(Failure::wrong(message, f64::INFINITY)));
        }
        outcome
    }

    /// The worst error over its bound of the tensors as they stand. The inputs must be unchanged.
    pub fn judge(&self, tensors: &[Tensor]) -> Result<f64, Failure> {
        self.restore_inputs(tensors)?;
        let find = |name: &str| Some(&tensors[self.slots.iter().position(|s| s.name == name)?]);
        self.demands.iter().map(|demand| demand.judge(find)).fold_ok(0.0, f64::max)
    }

    /// Checks determinism. The plan has run once; this calls `run` until it has run `runs` times,
    /// and fails if an output ever differs in any bit from the first run's.
    pub fn repeat(
        &self,
        tensors: &[Tensor],
        runs: u32,
        run: impl Fn() -> Result<()>,
    ) -> Result<(), Failure> {
        if runs < 2 {
            return Ok(());
        }
        let is_result = |slot: &Slot| matches!(slot.role, TensorRole::Output | TensorRole::State);
        let results = self.slots.iter().zip(tensors).filter(|pair| is_result(pair.0));
        let first: Vec<_> = results.clone().map(|pair| pair.1.to_bytes()).try_collect()?;
        for count in 2..=runs {
            run()?;
            for ((Slot { name, .. }, tensor), first) in results.clone().zip(&first) {
                if let Some(element) = first_difference(tensor, first)? {
                    let message = format!(
                        "element {element} of `{name}` has other bits in run {count} than in run 1"
                    );
                    return Err(Failure::wrong(message, f64::INFINITY));
                }
            }
        }
        self.restore_inputs(tensors)
    }
}

impl Slot {
    fn bytes(&self) -> Option<&[u8]> {
        self.start.as_ref().map(|start| (**start).as_ref())
    }
}

/// The first element of a tensor that doesn't have these bytes.
fn first_difference(tensor: &Tensor, wanted: &[u8]) -> Result<Option<usize>> {
    let got = tensor.to_bytes()?;
    // Comparing whole slices is far quicker than searching them.
    let byte = (got != wanted).then(|| got.iter().zip(wanted).take_while(|(a, b)| a == b).count());
    Ok(byte.map(|byte| byte / tensor.dtype().size()))
}
