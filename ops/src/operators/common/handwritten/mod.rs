//! What the rivals share. A rival is a handwritten or library kernel that `ops bench` times beside
//! kdsl's.

pub(crate) mod cublas;
mod kernel;

use kdsl::Target;
use kdsl_runtime::{Device, Queue};

pub(crate) use self::kernel::{Kernel, Launch};
use crate::{
    Error, Result, Tunables,
    harness::{Choices, Formula, Parameter, Plan, Problem, Rival, Tensors},
};

const STORES: [&str; 2] = ["cached", "streaming"];

/// An operator's handwritten kernels.
pub(crate) struct Handwritten {
    /// Must begin with `handwritten`: reports quote the speed-up against the fastest such rival.
    pub name: &'static str,
    pub launches: Configure,
    pub candidates: fn(&Problem, Target) -> Vec<Tunables>,
}

/// Gives the launches that solve a problem, in order, or none if no kernel serves it here.
type Configure = fn(&Problem, &Device, &Choices) -> Result<Vec<Launch>>;

impl Rival for Handwritten {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(
        &self,
        problem: &Problem,
        device: &Device,
        pinned: &Tunables,
    ) -> Result<Option<Box<dyn Plan>>> {
        if is_fused(problem) {
            return Ok(None);
        }
        let choices = Choices::new(device.target(), pinned);
        let launches = (self.launches)(problem, device, &choices)?;
        if launches.is_empty() {
            return Ok(None);
        }
        Ok(Some(Box::new(Launches { launches, tunables: choices.chosen() })))
    }

    fn candidates(&self, problem: &Problem, target: Target) -> Vec<Tunables> {
        (self.candidates)(problem, target)
    }
}

/// Whether the problem has a prologue, an epilogue or the output `saved`. No rival supports those.
fn is_fused(problem: &Problem) -> bool {
    let is_set = |name| problem.params.get(name).is_some_and(|&value| value != Formula::X.value());
    is_set("prologue") || is_set("epilogue") || problem.has("saved")
}

struct Launches {
    launches: Vec<Launch>,
    tunables: Tunables,
}

impl Plan for Launches {
    fn tunables(&self) -> Tunables {
        self.tunables.clone()
    }

    fn workspace_bytes(&self) -> usize {
        self.launches.iter().map(Launch::workspace_bytes).max().unwrap_or(0)
    }

    fn launch(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
        self.launches.iter().try_for_each(|launch| launch.run(queue, tensors))
    }
}

/// Refuses a configuration unless it `fits`.
pub(crate) fn require(fits: bool, what: &str) -> Result<()> {
    fits.then_some(()).ok_or_else(|| Error::Limit(format!("the handwritten kernel needs {what}")))
}

/// Settles a CPU kernel's tunable `stores`, and says whether it is `streaming` (non-temporal).
pub(crate) fn streams(problem: &Problem, device: &Device, choices: &Choices) -> Result<bool> {
    // Other processes share the last-level cache, so count on only a quarter of it.
    let large = problem.bytes() > device.info().cache_bytes / 4;
    Ok(STORES[choices.word("stores", &STORES, large.into())?] == "streaming")
}

/// Both values of that tunable.
pub(crate) fn each_kind_of_store() -> Vec<Tunables> {
    STORES.map(|word| Tunables::new().with("stores", word)).into()
}

/// Every combination of these values.
pub(crate) fn combinations(space: &[(&str, &[usize])]) -> Vec<Tunables> {
    Tunables::new().product(space)
}
