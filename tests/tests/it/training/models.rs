//! The ladder's upper rungs, on small odd models.

use kdsl::Target;
use kdsl_ops::harness::{Failure, Trial};
use kdsl_tests::{check, cpu, gpus, inputs, is_sweep, job, outputs, plan, record, sampled};

/// The tests of mutants and of the command use these sizes too, and so share their kernels.
const SMALL: &str = "batch=3 seq=13 layers=2 width=40 heads=5 vocab=77";

#[test]
fn every_rung_on_the_cpu() {
    let cases = ["fuse=true", "rung=kan-step fuse=false", "rung=tiny,gpt2 fuse=false"];
    check([&cpu()], &format!("model-ladder {SMALL}"), &sampled(2, cases));
}

#[test]
fn rungs_on_a_gpu() {
    // The last rung has most of the others' kernels.
    let rungs = if is_sweep() { "" } else { " rung=kan-step" };
    check(&gpus(), "model-ladder", &[&format!("{SMALL}{rungs} dependent")]);
}

#[test]
fn f32_comes_within_its_own_bound() {
    let cases = [
        // The model that the tests of `ops train` use.
        "rung=gpt2 batch=2 seq=5 layers=1 width=8 heads=2 vocab=264",
        "rung=kan-mhc batch=1 seq=5 layers=1 width=9 groups=3 vocab=11 streams=3",
    ];
    check([&cpu()], "model-ladder dtype=f32", &sampled(1, cases));
}

#[test]
fn checkpoints_change_no_bit_and_save_memory() {
    let [plain, redone] =
        ["kan", "kan-checkpoint"].map(|rung| job(&format!("model-ladder rung={rung} {SMALL}")));
    let [a, b] = [&plain, &redone].map(|job| outputs(&cpu(), job, &inputs(&plain)));
    assert!(a["gradients"].bytes() == b["gradients"].bytes());

    let bytes = |rung: &str, layers: usize| {
        let job = job(&format!("model-ladder rung={rung} layers={layers} dtype=f32"));
        plan(&job, Target::Cuda(90)).workspace_bytes()
    };
    // A checkpoint keeps only each layer's two streams.
    assert!(bytes("kan-checkpoint", 6) - bytes("kan-checkpoint", 2) <= 4 * (512 * 2 * 768 * 4));
    assert!(bytes("kan", 6) - bytes("kan", 2) > 4 * (512 * 16 * 768 * 4));
}

#[test]
fn a_training_rung_computes_its_logits_once() {
    let recording = record(&job(&format!("model-ladder rung=gpt2 {SMALL}")), Target::Cuda(90));
    let chunks = recording.launches().filter(|launch| launch.entry().starts_with("softmax_loss"));
    assert_eq!(chunks.count(), 2);
}

#[test]
fn a_wrong_gradient_is_named_by_its_parameter() {
    let (job, device) = (job(&format!("model-ladder rung=gpt2 {SMALL}")), cpu());
    let inputs = inputs(&job);
    let trial = Trial::new(&device.queue(), job.operator, &job.problem, &inputs).unwrap();
    let count = trial.tensors["gradients"].len();
    for (name, start, len) in [("`wpe.weight`", 77 * 40, 13 * 40), ("`ln_f.bias`", count - 40, 40)]
    {
        trial.check(&*plan(&job, device.target())).unwrap();
        let part = trial.tensors["gradients"].narrow(0, start, len).unwrap();
        part.write(&part.to_vec::<f32>().unwrap().iter().map(|own| 1.02 * own).collect::<Vec<_>>())
            .unwrap();
        let failure = trial.judge(&trial.tensors).unwrap_err();
        assert!(
            matches!(&failure, Failure::Wrong { message, .. } if message.contains(name)),
            "{failure}"
        );
    }
}
