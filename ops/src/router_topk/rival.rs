//! The handwritten router, followed by the handwritten top-k of `rival.cu` or `rival.c`.

use kdsl::{Role, Target};
use kdsl_runtime::Device;

use super::{Problem, Score};
use crate::{
    Result, Tunables,
    handwritten::Kernel,
    harness::{self, Plan, Rival},
    router,
};

/// The most experts whose scores fit a CUDA block's shared memory.
const MAX_SCORES: usize = 12 << 10;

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
        let Problem { router: router::Problem { m, n, .. }, routing, valid_rows, .. } =
            problem.into();
        let kernel = Kernel::new(problem, device.target())
            .optional_type("score_bias")
            .flag("HAS_VALID_ROWS", valid_rows)
            .sizes([("N", n), ("TOP_K", routing.top_k)])
            .sizes([("GROUPS", routing.groups), ("TOP_GROUPS", routing.top_groups)])
            .flag("SIGMOID", routing.score == Score::Sigmoid)
            .flag("SOFTMAX", routing.score == Score::Softmax)
            .flag("SQRT_SOFTPLUS", routing.score == Score::SqrtSoftplus)
            .flag("RENORMALIZE", routing.renormalize)
            .tensors(Role::In, &["logits"])
            .tensors(Role::Weights, &["score_bias"])
            .tensors(Role::In, &["valid_rows"])
            .tensors(Role::Out, &["ids", "weights"])
            .int(m)
            .float(routing.scale);
        let top_k = if !device.target().is_cuda() {
            const ROWS: usize = 4;
            let kernel = kernel.define("ROWS", ROWS);
            // SAFETY: a block reads and writes its own tokens' rows, with the scratch it asks for.
            unsafe { kernel.launch(include_str!("rival.c"), "top_k", m.div_ceil(ROWS), 1) }?
                .scratch(3 * n.next_multiple_of(16))
        } else if n <= MAX_SCORES {
            // A few tokens are quickest on a multiprocessor each.
            let warps = if m > 128 && 4 * n <= MAX_SCORES { 4 } else { 1 };
            let kernel = kernel.define("WARPS", warps);
            // SAFETY: a warp reads and writes its own token's rows.
            unsafe {
                kernel.launch(include_str!("rival.cu"), "top_k", m.div_ceil(warps), 32 * warps)
            }?
        } else {
            return Ok(None);
        };
        let mut plan = router::rival::launches(problem, device, pinned)?;
        plan.launches.push(top_k);
        Ok(Some(Box::new(plan)))
    }

    fn candidates(&self, problem: &harness::Problem, target: Target) -> Vec<Tunables> {
        router::rival::Handwritten.candidates(problem, target)
    }
}
