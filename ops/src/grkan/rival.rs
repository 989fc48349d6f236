//! Configures the handwritten GR-KAN kernels of `rival.cu`.

use kdsl::{Role, Target};
use kdsl_runtime::Device;

use super::Shape;
use crate::{
    Result, Tunables,
    handwritten::{Kernel, Launches, combinations, require},
    harness::{Plan, Problem, Rival},
};

/// One block adds up all blocks' sums, so a longer tensor gets longer blocks.
const MOST_BLOCKS: usize = 2048;

pub(super) struct Handwritten;

impl Rival for Handwritten {
    fn name(&self) -> &'static str {
        "handwritten"
    }

    fn plan(
        &self,
        problem: &Problem,
        device: &Device,
        pinned: &Tunables,
    ) -> Result<Option<Box<dyn Plan>>> {
        let (shape @ Shape { rows, d, groups, dtype }, backward) =
            (problem.into(), problem.has("dy"));
        if !device.target().is_cuda() || rows == 0 {
            return Ok(None);
        }
        let [threads, held] = [("threads", 128), ("held", 3)]
            .map(|(name, default)| pinned.count(name).unwrap_or(default));
        require(threads.is_multiple_of(32) && held <= 8, "whole warps, and at most 8 packs held")?;
        let widest = 16 / dtype.size();
        let vec = if shape.channels().is_multiple_of(widest) { widest } else { 1 };
        let fewest = if backward { rows.div_ceil(MOST_BLOCKS.div_ceil(groups)) } else { 1 };
        let chunk = fewest.next_multiple_of((threads * held * vec / shape.channels()).max(1));
        require(chunk * shape.channels() < 1 << 30, "a block of under 2^30 elements")?;
        let blocks = rows.div_ceil(chunk) * groups;

        let kernel = Kernel::new(problem, device.target())
            .define("T", dtype)
            .flag("HAS_DX", problem.has("dx"))
            .sizes([("ROWS", rows), ("D", d), ("GROUPS", groups), ("CHUNK", chunk)])
            .sizes([("THREADS", threads), ("HELD", held), ("VEC", vec)])
            .tensors(Role::In, &["x", "a", "b"]);
        let (kernel, entry) = match backward {
            false => (kernel.tensors(Role::Out, &["y"]), "grkan"),
            true => {
                let kernel = kernel.tensors(Role::In, &["dy"]);
                let kernel = kernel.tensors(Role::Out, &["dx", "da", "db"]);
                (kernel.workspace(4 + 40 * blocks), "grkan_backward")
            }
        };
        // SAFETY: each pack has one thread, and each block its own ten sums of the workspace, which
        // the last block reads after the others have fenced and counted themselves.
        let launch = unsafe { kernel.launch(include_str!("rival.cu"), entry, blocks, threads) }?;
        let tunables = Tunables::new().with("threads", threads).with("held", held);
        Ok(Some(Box::new(Launches::one(launch, tunables))))
    }

    fn candidates(&self, _: &Problem, _: Target) -> Vec<Tunables> {
        combinations(&[("threads", &[64, 128, 256, 512]), ("held", &[1, 2, 3, 4])])
    }
}
