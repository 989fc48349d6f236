//! Whatever sizes, tunables, workspaces and queues an operator is given, it plans or it refuses.
#![allow(deprecated, reason = "the first typed API leads to the same checks and kernels")]

use itertools::{Itertools, iproduct};
use kdsl::{
    DType::{F32, I32, U8},
    Isa, MAX_DIM, Target,
};
use kdsl_ops::{
    Result, Tunables, attention, gated_rel_pos_bias as gated, grkan,
    harness::{Job, Plan, Tensors},
    linear, router, router_topk, skip_rmsnorm,
};
use kdsl_runtime::{Recording, Tensor};
use kdsl_tests::{cpu, is_sweep, job, jobs, plan, sim};
use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_pcg::Pcg64;

const TARGETS: [Target; 3] = [Target::Cuda(80), Target::Cuda(90), Target::Cpu(Isa::Avx2)];

/// A `?` stands for a size.
const CASES: [&str; 13] = [
    "router m=? k=? n=?",
    "router-topk m=? k=? n=? top_k=1",
    "skip-rmsnorm rows=? hidden=?",
    "gated-rel-pos-bias batch=? seq=? num_heads=? head_size=? d=?",
    "linear m=? k=? n=?",
    "linear m=? k=? n=? dtype=f16",
    "linear m=? k=? n=? w_dtype=q8_0",
    "attention batch=? heads=? seq=? head_dim=?",
    "attention-backward batch=? heads=? seq=? head_dim=?",
    "grkan rows=? d=?",
    "grkan-backward rows=? d=?",
    "ladder rung=linear batch=? seq=? width=?",
    "ladder rung=grkan-mlp batch=? seq=? width=?",
];

fn usual(case: &str) -> Job {
    job(&case.replace('?', "32"))
}

fn rehearse(job: &Job, target: Target, plan: &dyn Plan) -> Result<Recording> {
    Recording::of(target, |queue| job.rehearse(plan, queue))
}

#[test]
fn extreme_sizes_and_tunables_never_panic() {
    let sizes = [0, 1, 2, 32, 32, 96, 1 << 20, MAX_DIM];
    let counts = [0, 1, 3, 16, 200, 1 << 20, usize::MAX];
    let (mut rng, devices, mut recorded) = (Pcg64::seed_from_u64(1), [cpu(), sim(90)], 0);
    let rounds = if is_sweep() { 10 } else { 4 };
    for (case, target, _) in iproduct!(CASES, TARGETS, 0..rounds) {
        let mut fill = |word: &str| word.replace('?', &sizes.choose(&mut rng).unwrap().to_string());
        let Ok(jobs) = jobs(&case.split(' ').map(&mut fill).join(" ")) else { continue };
        let job @ Job { operator, problem, .. } = &jobs[0];
        // Mistakes are laid over a candidate, so that every schedule gets its share.
        let mut spoil = |candidates: Vec<Tunables>| {
            let mut pinned = candidates.choose(&mut rng).cloned().unwrap_or_default();
            let own = pinned.clone();
            for name in own
                .iter()
                .map(|pin| pin.0)
                .chain(operator.signature().tunable_names().map(|name| name as &str))
            {
                if rng.random_ratio(1, 8) {
                    pinned.set(name, *counts.choose(&mut rng).unwrap());
                }
            }
            println!("{} on {target}, with {pinned}", job.name);
            pinned
        };
        let pinned = spoil(operator.candidates(problem, target));
        let planned = operator.plan(problem, target, &pinned);
        recorded += usize::from(planned.and_then(|plan| rehearse(job, target, &*plan)).is_ok());
        if let Some(rival) = operator.rivals().first() {
            let device = &devices[usize::from(target.is_cuda())];
            if let Ok(Some(plan)) =
                rival.plan(problem, device, &spoil(rival.candidates(problem, target)))
            {
                rehearse(job, device.target(), &*plan).ok();
            }
        }
    }
    assert!(recorded > CASES.len() * rounds / 2, "only {recorded} got as far as the compiler");
}

#[test]
fn a_size_past_any_kernel_is_refused_by_name() {
    fn refusal<T: Send + Sync>(plan: Result<T>) -> String {
        plan.err().unwrap().to_string()
    }
    let (target, open, huge) = (TARGETS[0], &Tunables::new(), usize::MAX);
    let (tokens, top) = (router::Shape::new(huge, 8, 8), router_topk::Routing::top(1));
    let norm = skip_rmsnorm::Shape::new(huge, F32, 0.0);
    let bias = gated::Shape::new([1, huge, 1, 1], 2, F32);
    let layer = linear::Layer::new(8, 8, F32, linear::Format::Dense(F32));
    let rational = grkan::Shape::new(huge, 8, 8, F32);
    let heads = attention::Shape::new([1, 1, huge, 8], F32);
    for (message, name) in [
        (refusal(router::Router::new(target, tokens, open)), "m"),
        (refusal(router_topk::RouterTopk::new(target, tokens, top, open)), "m"),
        (refusal(skip_rmsnorm::SkipRmsnorm::new(target, norm, open)), "hidden"),
        (refusal(gated::GatedRelPosBias::new(target, bias, open)), "seq"),
        (refusal(linear::Linear::new(target, layer, huge, open)), "m"),
        (refusal(grkan::Grkan::new(target, rational, open)), "rows"),
        (refusal(grkan::GrkanBackward::new(target, rational, open)), "rows"),
        (refusal(attention::Attention::new(target, heads, open)), "seq"),
        (refusal(attention::AttentionBackward::new(target, heads, open)), "seq"),
    ] {
        assert_eq!(message, format!("`{name}` is {huge}, past the limit of {MAX_DIM}"));
    }
}

#[test]
fn sizes_that_do_not_suit_each_other_are_refused_by_name() {
    for (case, words) in [
        ("router-topk m=1 k=8 n=8 top_k=9", "only 8 experts"),
        ("router-topk m=1 k=8 n=8 top_k=3 groups=4", "only 2 experts are eligible"),
        ("router-topk m=1 k=8 n=8 top_k=1 groups=3", "should divide the 8 experts"),
        ("router-topk m=1 k=8 n=8 top_k=1 top_groups=2", "`groups` is only 1"),
        ("skip-rmsnorm rows=1 hidden=8 epsilon=-1", "`epsilon` is -1"),
        ("gated-rel-pos-bias batch=1 seq=1 num_heads=1 head_size=4 d=3", "should be even"),
        ("linear m=1 k=100 n=1 w_dtype=q4_k", "whole blocks of 256"),
        ("grkan rows=1 d=10 groups=4", "`groups` is 4, but should divide the 10 channels"),
        ("ladder width=100", "`groups` is 8"),
        ("ladder heads=5", "`heads` is 5"),
    ] {
        let message = jobs(case).err().unwrap().to_string();
        assert!(message.contains(words), "{case}: {message}");
    }
}

#[test]
fn a_tile_that_the_hardware_can_not_take_is_refused_by_its_tunable() {
    for (case, words) in [
        (
            "linear m=33 k=64 n=8 dtype=f16 block_m=24",
            "`block_m` is 24, but should be a multiple of 16",
        ),
        ("linear m=33 k=64 n=8 block_k=1", "`block_k` is 1, but should be a multiple of 4"),
        ("router m=8 k=64 n=8 tile_n=12", "`tile_n` is 12, but should be a multiple of 8"),
    ] {
        let job = job(case);
        let error = job.operator.plan(&job.problem, TARGETS[0], &job.pinned).err().unwrap();
        assert!(error.is_limit() && error.to_string() == words, "{case}: {error}");
    }
}

#[test]
fn a_plan_refuses_a_queue_of_another_target() {
    for case in CASES.iter().filter(|case| !case.starts_with("ladder")) {
        let job = usual(case);
        let error = rehearse(&job, TARGETS[0], &*plan(&job, TARGETS[1])).unwrap_err();
        assert_eq!(error.to_string(), "the plan is for sm_90, and the queue for sm_80", "{case}");
    }
}

#[test]
fn a_short_misaligned_or_strided_workspace_is_refused() -> Result<()> {
    for case in [
        "router m=2 k=64 n=8 split=2 schedule=split-k",
        "router-topk m=2 k=64 n=8 top_k=1",
        "linear m=8 k=2048 n=8",
        "grkan-backward rows=8 d=8",
    ] {
        let (job, target) = (job(case), TARGETS[0]);
        let plan = plan(&job, target);
        let (mut tensors, bytes) =
            (Tensors::phantoms(&job.problem, &*plan)?, plan.workspace_bytes());
        let room = Tensor::phantom(U8, &[2 * bytes])?;
        let strided = Tensor::phantom(I32, &[bytes, 2])?.select(1, 0)?;
        for workspace in [room.narrow(0, 0, bytes - 1)?, room.narrow(0, 4, bytes)?, strided] {
            tensors.workspace = workspace;
            let error = Recording::of(target, |queue| plan.launch(queue, &tensors)).unwrap_err();
            assert!(error.to_string().starts_with("`workspace` is"), "{case}: {error}");
        }
    }
    Ok(())
}
