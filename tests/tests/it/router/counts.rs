//! What can be known of the router's speed with no GPU.

use itertools::{Itertools, iproduct};
use kdsl::{Options, Target};
use kdsl_ops::harness::{Job, Plan, Trial};
use kdsl_runtime::{Cache, Card, Device, explain};
use kdsl_tests::{inputs, is_sweep, job, jobs, nvrtc, plan, ptx, record, sampled, sim};
use rayon::prelude::*;

const H100: Target = Target::Cuda(90);

fn positions(ptx: &str, opcode: &str) -> Vec<usize> {
    ptx.lines().positions(|line| line.contains(opcode)).collect()
}

#[test]
fn each_model_takes_one_wave_with_no_spill_and_no_bank_conflict() {
    // An odd step alternates between the two launches.
    take_one_wave(&["router"], vec![(8, false), (31, true)], if is_sweep() { 1 } else { 5 });
}

#[test]
#[ignore = "compiles over a thousand kernels"]
fn every_router_takes_one_wave_at_every_size() {
    take_one_wave(&["router", "router-topk"], iproduct!(8..=32, [false, true]).collect(), 1);
}

/// Checks every `step`th of the models' routers. A launch is its tokens, and whether it is dependent.
fn take_one_wave(operators: &[&str], launches: Vec<(usize, bool)>, step: usize) {
    nvrtc();
    let of_suite = |(suite, (m, dependent))| {
        let jobs = jobs(&format!("{suite} m={m}")).into_iter().flatten();
        jobs.map(move |job| (job, dependent))
    };
    let cases = iproduct!(kdsl_cases::suite_names(), launches)
        .flat_map(of_suite)
        .filter(|(job, _)| operators.contains(&job.operator.signature().name))
        .unique_by(|(job, dependent)| (format!("{:?}", job.problem), *dependent))
        .collect_vec();
    assert!(cases.len() > 20);
    let cases = cases.into_iter().step_by(step).collect_vec();
    cases.into_par_iter().for_each(|(job, dependent)| {
        let n = job.problem.size("n");
        let recording = record(&job, Options::from(H100).dependent(dependent));
        let explained = explain(&recording, &Cache::from_env(), &Card::for_target(H100), None);
        let launch = explained.unwrap().launches.remove(0);
        let flaws = (launch.resources.unwrap().spill_bytes, launch.counters.shared_bank_conflicts);
        assert_eq!(flaws, (0, 0), "{}: {launch}", job.name);
        assert!(launch.waves.unwrap() <= 1.0, "{}: {launch}", job.name);
        assert!(n < 128 || launch.grid.block_count() >= 96, "{}: {launch}", job.name);
    });
}

#[test]
fn weights_precede_the_wait_and_every_load_precedes_the_first_use() {
    let ptx = ptx(&job("router m=32 k=6144 n=256"), Options::from(H100).dependent(true));
    let (loads, wait) = (positions(&ptx, "ld.global"), positions(&ptx, "griddepcontrol.wait")[0]);
    let early = loads.iter().filter(|&&at| at < wait).copied().collect_vec();
    assert_eq!((early.len(), loads.len()), (16, 32));
    assert_eq!(early, positions(&ptx, "evict_first"));
    assert!(loads[31] < positions(&ptx, "pmevent")[0]);
    assert!(["prmt", "sub.f32", "mma.sync"].iter().all(|op| loads[31] < positions(&ptx, op)[0]));
    assert!(!ptx.contains(".nc") && !ptx.contains("cvt.rn.bf16"));
}

#[test]
fn a_plain_launch_loads_its_inputs_as_read_only() {
    let ptx = ptx(&job("router m=32 k=6144 n=256 with=bias"), H100);
    assert_eq!(positions(&ptx, "ld.global"), positions(&ptx, "ld.global.nc"));
}

#[test]
fn a_cluster_sends_wide_pieces_past_one_fence() {
    let ptx = ptx(&job("router m=32 k=6144 n=256"), H100);
    let count = |opcode| positions(&ptx, opcode).len();
    assert_eq!(count("barrier.cluster.arrive") - count("barrier.cluster.arrive.relaxed"), 1);
    assert_eq!([count("mapa"), count("\tst.v4"), count("fence") + count("membar")], [1, 1, 0]);
}

#[test]
fn four_sums_share_six_shuffles() {
    assert_eq!(positions(&ptx(&job("router m=4 k=6144 n=128"), H100), "shfl").len(), 6);
}

fn longest_warp(device: &Device, job: &Job, plan: &dyn Plan) -> u64 {
    let (queue, inputs) = (device.queue(), inputs(job));
    let trial = Trial::new(&queue, job.operator, &job.problem, &inputs).unwrap();
    let tensors = trial.tensors.prepared(&queue, plan).unwrap();
    device.take_counters();
    trial.run(plan, &tensors).unwrap();
    trial.judge(&tensors).unwrap();
    device.take_counters().unwrap().1.longest_warp_instructions
}

#[test]
fn no_warp_of_fused_routing_runs_longer_than_either_rivals_two_launches() {
    let cases = [
        "m=8 k=6144 n=128 top_k=4",
        "m=1 k=6144 n=256 top_k=8",
        "m=32 k=6144 n=256 top_k=8",
        "m=32 k=4096 n=8 top_k=2 score=softmax without=score_bias",
    ];
    sampled(1, cases).into_par_iter().for_each(|case| {
        let (device, job) = (sim(90), job(&format!("router-topk {case}")));
        let fused = longest_warp(&device, &job, &*plan(&job, H100));
        assert_eq!(job.operator.rivals().len(), 2);
        for rival in job.operator.rivals() {
            let plan = rival.plan(&job.problem, &device, &job.pinned).unwrap().unwrap();
            let apart = longest_warp(&device, &job, &*plan);
            assert!(fused <= apart, "{case}: {fused}, and {} {apart}", rival.name());
        }
    });
}
