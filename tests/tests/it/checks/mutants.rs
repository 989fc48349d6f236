//! Every operator's check must fail its own kernel's results, once they are spoiled.
//!
//! A mutant is the right kernel with an output changed, an input changed or an attribute ignored.
//! By default each operator gets each kind of mutant once, in the first case where it changes the
//! results. `KDSL_SWEEP=1` tries every mutant in every case, and `KDSL_MUTANT_BYTES` then raises the
//! size of the cases that take part.

use std::collections::BTreeSet;

use itertools::Itertools;
use kdsl::DType;
use kdsl_ops::harness::{Failure, HostTensors, Job, Request, Trial, Value};
use kdsl_runtime::Device;
use kdsl_tests::{cpu, inputs, is_sweep, jobs, outputs};

/// The most bytes of tensors in a case that is small enough.
const SMALL: usize = 600_000;

/// Small cases with the attributes and types that the default suites have only in large ones, if
/// at all.
const MORE_CASES: [&str; 11] = [
    "router m=1,9 k=6144 n=8 with=bias",
    "router-topk m=32 k=64 n=64 top_k=8 groups=8 top_groups=4 scale=2.5 with=bias,valid_rows",
    "skip-rmsnorm rows=1,9 hidden=2304 epsilon=1e-5 dtype=f16,bf16 with=bias",
    "skip-rmsnorm rows=1 hidden=2304",
    "linear m=9 k=4096 n=16 dtype=bf16 with=bias",
    "linear m=9 k=512 n=16 activation=gelu",
    "linear m=1 k=4096 n=64 w_dtype=q4_k exact=false,true",
    "attention-backward batch=1 heads=1 seq=1024 head_dim=128 dtype=bf16 causal=false",
    "grkan-backward rows=512 d=192",
    "ladder batch=3 seq=45 width=48",
    "model-ladder rung=tiny-forward,kan-step batch=3 seq=13 layers=2 width=40 heads=5 vocab=77",
];

/// A way to spoil a tensor.
#[derive(Clone, Copy, Debug)]
enum Edit {
    Zeroed,
    Scaled(f64),
    WithoutLastColumn,
    FirstRowForAll,
}

impl Edit {
    /// A copy of `tensors`, in which `name` is spoiled.
    fn apply(self, tensors: &HostTensors, name: &str) -> HostTensors {
        let (mut spoiled, tensor) = (tensors.clone(), &tensors[name]);
        let width = *tensor.layout().shape.last().unwrap();
        let first = tensor.read(0..width.min(tensor.layout().elements()));
        spoiled[name] = tensor.edited(0..tensor.rows(), |_, column, value| match self {
            Self::Zeroed => 0.0,
            Self::Scaled(factor) => factor * value,
            Self::WithoutLastColumn if column == width - 1 => 0.0,
            Self::WithoutLastColumn => value,
            Self::FirstRowForAll => first[column],
        });
        spoiled
    }
}

enum Change {
    Output(&'static str, Edit),
    Input(&'static str, Edit),
    /// Another job's kernel runs on the same tensors.
    Attribute(Box<Job>),
}

struct Mutant {
    name: String,
    change: Change,
}

impl Mutant {
    /// Its name, without the value of a parameter that it sets.
    fn kind(&self) -> &str {
        let setting = self.name.split_once('=').filter(|(param, _)| *param != "without");
        setting.map_or(&self.name, |(param, _)| param)
    }
}

fn spoiled_outputs(job: &Job) -> Vec<Mutant> {
    // A training step rounds between its layers, so its f32 outputs are no better than its type.
    let is_rounded = job.problem.has("loss") && job.problem.dtype("dtype") != DType::F32
        // So do quantised experts.
        || job.problem.layout("gate_up").is_some_and(|weight| weight.dtype == DType::U8);
    let mut mutants = Vec::new();
    for (&name, layout) in &job.problem.outputs {
        let mut add = |what: &str, edit| {
            mutants.push(Mutant {
                name: format!("`{name}` {what}"),
                change: Change::Output(name, edit),
            });
        };
        add("zeroed", Edit::Zeroed);
        add("without its last column", Edit::WithoutLastColumn);
        if layout.dtype.is_float() {
            let factor = if layout.dtype == DType::F32 && !is_rounded { 1.001 } else { 1.03 };
            add("scaled", Edit::Scaled(factor));
        }
    }
    mutants
}

/// Kernels that stop a column short of a matrix's edge, or never leave its first row.
fn misread_inputs(job: &Job) -> Vec<Mutant> {
    let matrices = job.problem.inputs.iter().filter(|(_, layout)| {
        layout.shape.len() > 1 && (layout.dtype.is_float() || layout.dtype == DType::I8)
    });
    let edits = [
        ("read without its last column", Edit::WithoutLastColumn),
        ("read with its first row for all", Edit::FirstRowForAll),
    ];
    let mutant = |((&name, _), (what, edit))| Mutant {
        name: format!("`{name}` {what}"),
        change: Change::Input(name, edit),
    };
    matrices.cartesian_product(edits).map(mutant).collect()
}

/// Each optional input left out, and each parameter at the other values that leave the tensors alone.
fn ignored_attributes(job: &Job) -> Vec<Mutant> {
    let (signature, problem) = (job.operator.signature(), &job.problem);
    let params = signature.params.iter().flat_map(|param| {
        let others = match problem.params[param.name()] {
            Value::Size(..=1) => vec![],
            Value::Size(size) => vec!["1".into(), (2 * size).to_string()],
            Value::Float(_) | Value::Int(_) => vec!["0".into(), "1".into()],
            Value::Flag(flag) => vec![(!flag).to_string()],
            Value::Choice(_) if param.words().is_empty() => vec!["x".into()],
            Value::Choice(_) => param.words().iter().map(|&word| word.into()).collect(),
        };
        others.into_iter().map(|text: String| (param.name(), text))
    });
    let optional = signature.tensors.iter().filter(|port| port.is_optional() && !port.is_output());
    let mutant = |(name, text): (&str, String)| {
        let mut request = Request::like(job.operator, problem);
        request.set(name, &text).ok()?;
        let other = request.resolve().ok().filter(|other| other != problem)?;
        let fits = other.layouts().all(|(name, layout)| problem.layout(name) == Some(layout));
        (fits && other.outputs == problem.outputs).then(|| Mutant {
            name: format!("{name}={text}"),
            change: Change::Attribute(Job::new(job.operator, other, job.pinned.clone()).into()),
        })
    };
    params.chain(optional.map(|port| ("without", port.name().into()))).filter_map(mutant).collect()
}

/// Whether a mutant's results are right too, though their bits may differ.
fn is_also_right(job: &Job, mutant: &str) -> bool {
    let problem = &job.problem;
    // With one position dq and dk are 0, and a kernel gives only the noise of its roundings.
    let is_noise = problem.has("dq") && problem.size("seq") == 1;
    // Where a rung uses these at all, they belong to its tensors.
    let is_unused = |name: &&str| problem.params.contains_key("rung") && mutant.starts_with(name);
    mutant.starts_with("batch_invariant=")
        || mutant == "exact=true"
        || mutant == "fuse=false"
        // These are only the types of tensors, and the case lacks those.
        || ["skip_dtype=", "residual_dtype="].iter().any(|name| mutant.starts_with(name))
        // Scalings whose scales have the same shape are the same.
        || mutant.contains("_scaling=")
        || ["dtype=", "groups=", "streams="].iter().any(is_unused)
        || is_noise && !["`dv`", "`dout`"].iter().any(|name| mutant.starts_with(name))
        || problem.outputs.is_empty()
}

/// What is wrong with the check of one operator, whose cases these are.
fn flaws(device: &Device, cases: &[&Job]) -> Vec<String> {
    let mut flaws = Vec::new();
    // A kind of mutant may change no bit in one case, but then it must take effect in another.
    let (mut tried, mut effective) = (BTreeSet::new(), BTreeSet::new());
    for &job in cases {
        let is_due = |mutant: &Mutant, effective: &BTreeSet<String>| {
            !is_also_right(job, &mutant.name) && (is_sweep() || !effective.contains(mutant.kind()))
        };
        let mutants = [spoiled_outputs, misread_inputs, ignored_attributes].map(|list| list(job));
        let mutants = mutants.into_iter().flatten().collect_vec();
        if !is_sweep() && !mutants.iter().any(|mutant| is_due(mutant, &effective)) {
            continue;
        }
        let inputs = inputs(job);
        let trial = Trial::new(&device.queue(), job.operator, &job.problem, &inputs).unwrap();
        let judge = |outputs: &HostTensors| {
            for (name, output) in outputs.iter() {
                trial.tensors[name].write_bytes(output.bytes()).unwrap();
            }
            trial.judge(&trial.tensors)
        };
        let right = outputs(device, job, &inputs);
        judge(&right).unwrap_or_else(|failure| panic!("{}: {failure}", job.name));
        for mutant in mutants {
            if !is_due(&mutant, &effective) {
                continue;
            }
            let wrong = match &mutant.change {
                Change::Output(name, edit) => edit.apply(&right, name),
                Change::Input(name, edit) => outputs(device, job, &edit.apply(&inputs, name)),
                Change::Attribute(other) => outputs(device, other, &inputs),
            };
            tried.insert(mutant.kind().to_owned());
            // A number such as epsilon must matter in every case.
            let must_matter =
                matches!(job.problem.params.get(mutant.kind()), Some(Value::Float(_)));
            if must_matter
                || wrong.values().zip(right.values()).any(|(a, b)| a.bytes() != b.bytes())
            {
                effective.insert(mutant.kind().to_owned());
                if !matches!(judge(&wrong), Err(Failure::Wrong { .. })) {
                    flaws.push(format!("{} passes in {}", mutant.name, job.name));
                }
            }
        }
    }
    flaws.extend(tried.difference(&effective).map(|kind| format!("no case shows {kind}")));
    flaws
}

#[test]
fn no_mutant_of_any_operator_passes() {
    let limit = std::env::var("KDSL_MUTANT_BYTES").map_or(SMALL, |text| text.parse().unwrap());
    let small = jobs("all").unwrap().into_iter().filter(|job| job.problem.bytes() <= limit);
    let cases = small.chain(MORE_CASES.iter().flat_map(|case| jobs(case).unwrap())).collect_vec();
    assert_none_passes(&cases);
    for operator in kdsl_ops::catalogue().operators {
        let name = operator.signature().name;
        let has_it = |job: &Job| job.operator.signature().name == name;
        assert!(cases.iter().any(has_it), "{name} needs a small case");
    }
}

pub fn assert_none_passes(cases: &[Job]) {
    let device = cpu();
    let by_operator = cases.iter().into_group_map_by(|job| job.operator.signature().name);
    let of_operator = |(name, cases): (&str, Vec<&Job>)| {
        flaws(&device.fork(), &cases).iter().map(|flaw| format!("{name}: {flaw}")).collect_vec()
    };
    let flaws = by_operator.into_iter().flat_map(of_operator).sorted().collect_vec();
    assert!(flaws.is_empty(), "{}", flaws.join("\n"));
}
