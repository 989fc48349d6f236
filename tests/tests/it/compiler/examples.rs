//! The short examples of the language: their suites, their mutants and their CUDA.
#![expect(dead_code, reason = "each example has a `main`")]

#[path = "../../../../ops/examples/conv2d.rs"]
mod conv2d;
#[path = "../../../../ops/examples/gptq.rs"]
mod gptq;
#[path = "../../../../ops/examples/histogram.rs"]
mod histogram;
#[path = "../../../../ops/examples/recurrence.rs"]
mod recurrence;

use itertools::iproduct;
use kdsl::Target;
use kdsl_ops::{
    harness::{Catalogue, Job, Selection},
    op::Declared,
};
use kdsl_tests::{check_plan, cpu, inputs, launch, plan, sim};

fn suites() -> Vec<Job> {
    let operators = vec![
        conv2d::Convolution::erased(),
        gptq::Layer::erased(),
        histogram::Count::erased(),
        recurrence::States::erased(),
    ];
    let catalogue = Catalogue { operators, ..Catalogue::default() };
    Selection { targets: vec!["all".into()], catalogue, ..Selection::default() }.jobs().unwrap()
}

#[test]
fn each_passes_its_suite_and_no_mutant_does() {
    let jobs = suites();
    for (device, job) in iproduct!(&[sim(90), cpu()], &jobs) {
        check_plan(&device.queue(), job, &inputs(job), &*plan(job, device.target()));
    }
    crate::checks::mutants::assert_none_passes(&jobs);
}

#[test]
fn their_cuda() {
    for job in suites().iter().skip(1).step_by(2) {
        let name = job.operator.signature().name;
        insta::assert_snapshot!(name, launch(job, Target::Cuda(90)).source());
    }
}
