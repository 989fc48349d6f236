//! Configures the handwritten skip-RMSNorms, `rival.cu` and `rival.c`.

use kdsl::{Role, Target};
use kdsl_runtime::Device;

use super::Problem;
use crate::{
    Result, Tunables,
    handwritten::{Kernel, Launches, combinations, each_kind_of_store, require, stores},
    harness::{self, Plan, Rival},
};

/// About this many elements are worth handing to another CPU thread.
const BLOCK_ELEMENTS: usize = 4096;

pub(super) struct Handwritten;

impl Rival for Handwritten {
    fn name(&self) -> &'static str {
        "handwritten"
    }

    fn plan(
        &self,
        problem: &harness::Problem,
        device: &Device,
        pinned: &Tunables,
    ) -> Result<Option<Box<dyn Plan>>> {
        let norm @ Problem { rows, hidden, skip_rows, .. } = problem.into();
        let kernel = Kernel::new(problem, device.target())
            .define("T", norm.dtype)
            .optional_type("bias")
            .flag("HAS_RESIDUAL", norm.residual)
            .sizes([
                ("HIDDEN", hidden),
                ("SKIP_ROWS", if skip_rows == rows { 0 } else { skip_rows }),
            ])
            .tensors(Role::In, &["input", "skip"])
            .tensors(Role::Weights, &["gamma", "bias"])
            .tensors(Role::Out, &["output", "residual"])
            .int(rows)
            .float(norm.epsilon);
        if device.target().is_cuda() {
            return Ok(Some(Box::new(on_cuda(kernel, &norm, pinned)?)));
        }
        let ((chosen, stream), share) =
            (stores(problem, device, pinned), BLOCK_ELEMENTS.div_ceil(hidden));
        let kernel = kernel.define("ROWS", share).flag("STREAM", stream);
        // SAFETY: a block reads and writes its own rows. The scratch holds a row and one vector.
        let launch = unsafe {
            kernel.launch(include_str!("rival.c"), "skip_rmsnorm", rows.div_ceil(share), 1)
        }?;
        Ok(Some(Box::new(Launches::one(launch.scratch(hidden + 16), chosen))))
    }

    fn candidates(&self, _: &harness::Problem, target: Target) -> Vec<Tunables> {
        match target.is_cuda() {
            true => combinations(&[("lanes", &[16, 32, 64, 128, 256, 512, 1024])]),
            false => each_kind_of_store(),
        }
    }
}

fn on_cuda(kernel: Kernel, problem: &Problem, pinned: &Tunables) -> Result<Launches> {
    let vec = 16 / problem.dtype.size();
    let (packs, odd) = (problem.hidden / vec, !problem.hidden.is_multiple_of(vec));
    let fewest = if odd { 16 } else { 1 };
    // Few rows are bound by latency and take many threads. Many rows need loads in flight.
    let each = if problem.rows < 256 { 1 } else { 4 };
    let lanes = packs.div_ceil(each).max(packs.min(32)).next_power_of_two().clamp(fewest, 1024);
    let lanes = pinned.count("lanes").unwrap_or(lanes);
    require(
        lanes.is_power_of_two() && (fewest..=1024).contains(&lanes),
        "a power of two of lanes",
    )?;

    // 1024 threads have 64 registers each, and a long odd row spills with half of them taken.
    let floats = if lanes == 1024 && odd { 24 } else { 32 };
    let (held, rows) = (packs.div_ceil(lanes).clamp(1, floats / vec), 128usize.div_ceil(lanes));
    let kernel = kernel.sizes([("LANES", lanes), ("ROWS", rows), ("HELD", held)]);
    let blocks = problem.rows.div_ceil(rows);
    // SAFETY: each element of a row has one thread, and rows past the last store nothing.
    let launch =
        unsafe { kernel.launch(include_str!("rival.cu"), "skip_rmsnorm", blocks, lanes * rows) }?;
    Ok(Launches::one(launch, Tunables::new().with("lanes", lanes)))
}
