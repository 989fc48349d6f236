use kdsl_ops::harness::{Failure, HostTensor, Inputs, Trial};
use kdsl_runtime::{Isa, Target};

use super::{check, cpu, gpus, job, jobs, plan, record};

#[test]
fn every_rung_on_the_cpu() {
    let sizes = ["batch=3 seq=45 width=48", "batch=1 seq=7 width=10 groups=5 heads=2 dtype=f32"];
    check(&cpu(), &sizes.map(|sizes| format!("ladder {sizes}")));
}

#[test]
fn every_rung_on_a_gpu() {
    let ragged = "ladder rung=grkan-mlp batch=1 seq=7 width=10 groups=5 dtype=f32";
    check(&gpus(), &[ragged.into(), "ladder batch=3 seq=45 width=32".into()]);
}

/// Unscaled, the gradient of the hidden layer would be about 1e-8 here, which is 0 in f16.
#[test]
fn tiny_gradients_survive_f16() {
    let job = job("ladder rung=gelu-mlp batch=3 seq=45 width=48");
    let mut inputs = Inputs::new(0).generate(&job).unwrap();
    for name in ["weight2", "bias2"] {
        let small = inputs[name].to_f64().into_iter().map(|w| half::f16::from_f64(w / 100.0));
        let bytes = small.flat_map(half::f16::to_le_bytes).collect();
        inputs[name] = HostTensor::new(inputs[name].layout().clone(), bytes);
    }
    super::check_on(&cpu()[0], &job, &inputs, false);
}

#[test]
fn a_wrong_gradient_fails_its_rung() {
    let (job, device) = (job("ladder rung=grkan-mlp batch=3 seq=45 width=48"), &cpu()[0]);
    let inputs = Inputs::new(0).generate(&job).unwrap();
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

#[test]
fn sizes_that_do_not_divide_are_refused_by_name() {
    for (words, name) in [("width=100", "`groups` is 8"), ("heads=5", "`heads` is 5")] {
        let message = jobs(&format!("ladder {words}")).err().unwrap().to_string();
        assert!(message.contains(name), "{message}");
    }
}
