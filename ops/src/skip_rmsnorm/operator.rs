//! Skip-RMSNorm, as the harness sees it.

use kdsl::Target;
use kdsl_runtime::Queue;

use super::{
    Problem, Tensors, check_attributes, check_skip, reference::Reference, rival, schedule,
};
use crate::{
    Result, Tunables,
    harness::{self, Distribution, Expect, Fill, HostTensors, Layout, Operator},
    harness::{Param, Plan, Port, Rival, Signature},
    validate,
};

pub(crate) struct SkipRmsnorm;

const NO_STATISTICS: &str = "it gives only `output` and `residual`";

static SIGNATURE: Signature = Signature {
    name: "skip-rmsnorm",
    onnx: Some("com.microsoft.SkipSimplifiedLayerNormalization"),
    summary: "A residual add and RMSNorm, in one pass",
    params: &[
        Param::rows("rows"),
        Param::size("hidden"),
        Param::dtype("dtype").or("f32"),
        Param::float("epsilon").or("1e-12"),
    ],
    tensors: &[
        Port::input("input", "dtype", &["...rows", "hidden"]),
        Port::input("skip", "dtype", &["...rows", "hidden"]),
        Port::input("gamma", "dtype", &["hidden"]),
        Port::input("bias", "dtype", &["hidden"]).optional().any_float(),
        Port::output("output", "dtype", &["...rows", "hidden"]),
        Port::output("residual", "dtype", &["...rows", "hidden"]).usual(),
    ],
    refuses: &[
        ("beta", "RMSNorm has no shift, which is SkipLayerNormalization's"),
        ("mean", NO_STATISTICS),
        ("inv_std_var", NO_STATISTICS),
    ],
};

impl From<&harness::Problem> for Problem {
    fn from(problem: &harness::Problem) -> Self {
        let [rows, hidden] = problem.sizes(["rows", "hidden"]);
        Self {
            rows,
            hidden,
            skip_rows: problem.inputs["skip"].elements() / hidden,
            dtype: problem.dtype("dtype"),
            bias: problem.layout("bias").map(|bias| bias.dtype),
            residual: problem.has("residual"),
            epsilon: problem.float("epsilon") as f32,
        }
    }
}

impl Operator for SkipRmsnorm {
    fn signature(&self) -> &'static Signature {
        &SIGNATURE
    }

    fn tunables(&self) -> &'static [&'static str] {
        &schedule::TUNABLES
    }

    fn plan(
        &self,
        problem: &harness::Problem,
        target: Target,
        pinned: &Tunables,
    ) -> Result<Box<dyn Plan>> {
        let Problem { hidden, dtype, epsilon, .. } = problem.into();
        Ok(Box::new(super::SkipRmsnorm::new(target, hidden, dtype, epsilon, pinned)?))
    }

    fn candidates(&self, problem: &harness::Problem, target: Target) -> Vec<Tunables> {
        schedule::candidates(target, problem.size("hidden"), problem.dtype("dtype"))
    }

    fn reference<'a>(
        &self,
        problem: &'a harness::Problem,
        inputs: &'a HostTensors,
    ) -> Vec<Expect<'a>> {
        let problem = Problem::from(problem);
        let reference = Reference::new(problem, inputs);
        let residual = problem.residual.then(|| {
            let reference = reference.clone();
            Expect::rows("residual", problem.hidden, move |row, want, bound| {
                reference.residual(row, want, bound);
            })
        });
        let output = Expect::rows("output", problem.hidden, move |row, want, bound| {
            reference.output(row, want, bound);
        });
        [output].into_iter().chain(residual).collect()
    }

    fn rivals(&self) -> &'static [&'static dyn Rival] {
        &[&rival::Handwritten]
    }

    fn validate(&self, problem: &harness::Problem) -> Result<()> {
        let Problem { hidden, dtype, epsilon, bias, .. } = problem.into();
        check_attributes(hidden, dtype, epsilon)?;
        validate::floats([("bias", bias)])
    }

    fn adjust(
        &self,
        problem: &harness::Problem,
        tensor: &str,
        given: Option<&Layout>,
        layout: &mut Layout,
    ) -> Result<()> {
        if let ("skip", Some(skip)) = (tensor, given) {
            check_skip(&problem.inputs["input"].shape, &skip.shape)?;
            layout.shape.clone_from(&skip.shape);
        }
        Ok(())
    }

    fn fill(&self, _: &harness::Problem, input: &str) -> Fill {
        Fill::Random(match input {
            "gamma" => Distribution::Uniform { scale: 0.5, offset: 1.0 },
            "bias" => Distribution::normal(0.25),
            _ => Distribution::normal(1.0),
        })
    }
}

impl Plan for super::SkipRmsnorm {
    fn tunables(&self) -> Tunables {
        self.tunables.clone()
    }

    fn launch(&self, queue: &Queue, named: &harness::Tensors) -> Result<()> {
        let [input, skip, gamma, output] =
            ["input", "skip", "gamma", "output"].map(|name| &named[name]);
        let (bias, residual) = (named.get("bias"), named.get("residual"));
        self.launch(queue, Tensors { input, skip, gamma, bias, output, residual })
    }
}
