//! The ladder's rungs.

use kdsl_ops::harness::{Failure, Trial};
use kdsl_runtime::{Isa, Target};
use kdsl_tests::{check, check_with, cpu, gpus, inputs, job, jobs, plan, record, sampled, set};

#[test]
fn every_rung_on_the_cpu() {
    let sizes = ["batch=3 seq=45 width=48", "batch=1 seq=7 width=10 groups=5 heads=2 dtype=f32"];
    check([&cpu()], "ladder", &sampled(1, sizes));
}

#[test]
fn every_rung_on_a_gpu() {
    let ragged = "rung=grkan-mlp batch=1 seq=7 width=10 groups=5 dtype=f32";
    check(&gpus(), "ladder", &sampled(1, ["batch=3 seq=45 width=32 dependent", ragged]));
}

/// Unscaled, the gradient of the hidden layer would be about 1e-8 here, which is 0 in f16.
#[test]
fn tiny_gradients_survive_f16() {
    check_with(&cpu(), "ladder rung=gelu-mlp batch=3 seq=45 width=48", |inputs| {
        for name in ["weight2", "bias2"] {
            set(inputs, name, inputs[name].to_f64().into_iter().map(|w| w / 100.0));
        }
    });
}

#[test]
fn a_wrong_gradient_fails_its_rung() {
    let (job, device) = (job("ladder rung=grkan-mlp batch=3 seq=45 width=48"), cpu());
    let inputs = inputs(&job);
    let trial = Trial::new(&device.queue(), job.operator, &job.problem, &inputs).unwrap();
    for &name in job.problem.outputs.keys().filter(|&&name| name != "y") {
        trial.check(&*plan(&job, device.target())).unwrap();
        let values = trial.tensors[name].to_vec::<f32>().unwrap();
        trial.tensors[name].write(&values.iter().map(|v| 1.02 * v).collect::<Vec<_>>()).unwrap();
        let failure = trial.judge(&trial.tensors).unwrap_err();
        assert!(matches!(failure, Failure::Wrong { message, .. } if message.contains(name)));
    }
}

#[test]
fn each_rung_has_its_launches() {
    let mut listing = String::new();
    for target in [Target::Cuda(90), Target::Cpu(Isa::Avx2)] {
        for job in jobs("ladder").unwrap() {
            let recording = record(&job, target);
            let entries: Vec<_> = recording.launches().map(|launch| launch.entry()).collect();
            listing += &format!("{target} {}: {}\n", job.name, entries.join(" "));
        }
    }
    insta::assert_snapshot!(listing.replace("_kernel", ""));
}
