//! The router and fused routing, through their library API.

mod logits;
mod source;
mod topk;

use kdsl::{DType, Target};
use kdsl_ops::{
    Tunables,
    router::{Problem, Router},
};
use kdsl_runtime::{Device, Nvrtc, Queue, Result, Tensor};

fn sim(sm: u32) -> Device {
    Nvrtc::find_or_install(|notice| eprintln!("{notice}")).unwrap();
    Device::sim(Target::Cuda(sm)).unwrap()
}

/// Each device with each of its schedules: the processor, the simulator with and without clusters,
/// and a GPU where there is one.
fn schedules() -> Vec<(Device, Tunables)> {
    let of = |schedule: &str| Tunables::new().with("schedule", schedule);
    let on_gpu =
        [of("stripes"), of("split-k").with("split", 3), of("tensor-core").with("split", 2)];
    let mut all = vec![(Device::cpu().unwrap(), of("panels").with("chunk", 64))];
    for device in [sim(80), sim(90)].into_iter().chain(Device::cuda(0)) {
        all.extend(on_gpu.iter().map(|pinned| (device.clone(), pinned.clone())));
    }
    all
}

/// The logits of a launch, which has poisoned outputs and a new workspace.
fn logits(
    queue: &Queue,
    router: &Router,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let device = x.device().unwrap();
    let logits = device.poisoned(DType::F32, &[x.shape()[0], weight.shape()[0]])?;
    let workspace = device.zeros(DType::U8, &[router.workspace_bytes()])?;
    router.launch(queue, x, weight, bias, &logits, &workspace)?;
    Ok(logits)
}

/// A launch on tensors with no memory.
fn rehearse(queue: &Queue, problem: &Problem, pinned: &Tunables) -> Result<()> {
    let (router, &Problem { m, k, n, .. }) =
        (Router::new(queue.target(), problem, pinned)?, problem);
    let (x, weight) =
        (Tensor::phantom(problem.x_dtype, &[m, k])?, Tensor::phantom(problem.w_dtype, &[n, k])?);
    let (logits, workspace) = (
        Tensor::phantom(DType::F32, &[m, n])?,
        Tensor::phantom(DType::U8, &[router.workspace_bytes()])?,
    );
    router.launch(queue, &x, &weight, None, &logits, &workspace)
}
