//! Configures the handwritten CUDA GEMVs of `rival.cu`. On a CPU the rivals are OpenBLAS and ggml,
//! in `peers/`.

use kdsl::{Role, Target};
use kdsl_runtime::Device;

use super::{Activation, Format, Problem, Quant};
use crate::{
    Result, Tunables,
    handwritten::{Kernel, Launches, combinations, pack_length, require},
    harness::{self, Plan, Rival},
};

/// Beyond this many tokens a GEMV is no rival to tensor cores.
const MAX_TOKENS: usize = 8;
/// The activations that fit shared memory, at a byte and a half each.
const MAX_ROUNDED: usize = 32 << 10;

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
        let layer @ Problem { m, k, n, dtype, activation, .. } = problem.into();
        if !device.target().is_cuda() || !(1..=MAX_TOKENS).contains(&m) {
            return Ok(None);
        }
        let kernel = Kernel::new(problem, device.target());
        // The weights that a lane takes in a step, and the steps that it holds.
        let (kernel, unit, held) = match layer.weight {
            Format::Dense(w_dtype) => {
                let vec = pack_length(k, 16 / w_dtype.size());
                (kernel.flag("Q4_K", false).define("W", w_dtype).define("VEC", vec), vec, 8)
            }
            Format::Blocks(Quant::Q4K) if !layer.exact && m * k <= MAX_ROUNDED => {
                (kernel.flag("Q4_K", true), 32, 4)
            }
            Format::Blocks(_) => return Ok(None),
        };
        let rows = pinned.count("rows").unwrap_or(if n >= 4096 { 2 } else { 1 });
        let warps = pinned.count("warps").unwrap_or(if n >= 2048 { 8 } else { 4 });
        require(m * rows <= 32, "at most 32 sums a warp")?;
        let steps = (k / unit).div_ceil(32);
        let kernel = kernel
            .define("T", dtype)
            .optional_type("bias")
            .flag("GELU", activation == Activation::Gelu)
            .flag("GELU_TANH", activation == Activation::GeluTanh)
            .sizes([("M", m), ("K", k), ("N", n), ("ROWS", rows), ("WARPS", warps)])
            .define("HELD", steps.div_ceil(steps.div_ceil(held)))
            .tensors(Role::In, &["x"])
            .tensors(Role::Weights, &["weight", "bias"])
            .tensors(Role::Out, &["y"]);
        let blocks = n.div_ceil(rows * warps);
        // SAFETY: the kernel clamps its loads to these sizes, and each output has one writer.
        let launch =
            unsafe { kernel.launch(include_str!("rival.cu"), "gemv", blocks, 32 * warps) }?;
        Ok(Some(Box::new(Launches::one(
            launch,
            Tunables::new().with("rows", rows).with("warps", warps),
        ))))
    }

    fn candidates(&self, _: &harness::Problem, _: Target) -> Vec<Tunables> {
        combinations(&[("rows", &[1, 2, 4]), ("warps", &[2, 4, 8])])
    }
}
