//! The router, as the harness sees it.

use kdsl::Target;
use kdsl_runtime::BlasKind;

use super::{Problem, dispatch, reference, rival};
use crate::{
    Result, Tunables,
    handwritten::cublas::Cublas,
    harness::{self, Distribution, Expect, Fill, HostTensors, MetricKind, Operator},
    harness::{Param, Plan, Port, Rival, Signature, Tensors},
};

pub(crate) struct Router;

static SIGNATURE: Signature = Signature {
    name: "router",
    onnx: None,
    summary: "A mixture-of-experts router's logits, in f32",
    params: &[
        Param::rows("m"),
        Param::size("k"),
        Param::size("n"),
        Param::dtype("x_dtype").or("bf16"),
        Param::dtype("w_dtype").or("f32"),
        Param::flag("batch_invariant").or("false"),
    ],
    tensors: &[
        Port::input("x", "x_dtype", &["m", "k"]),
        Port::input("weight", "w_dtype", &["n", "k"]),
        Port::input("bias", "f32", &["n"]).optional().any_float(),
        Port::output("logits", "f32", &["m", "n"]),
    ],
    refuses: &[],
};

impl From<&harness::Problem> for Problem {
    fn from(problem: &harness::Problem) -> Self {
        let [m, k, n] = problem.sizes(["m", "k", "n"]);
        Self {
            m,
            k,
            n,
            x_dtype: problem.dtype("x_dtype"),
            w_dtype: problem.dtype("w_dtype"),
            bias: problem.layout("bias").map(|bias| bias.dtype),
            batch_invariant: problem.flag("batch_invariant"),
        }
    }
}

impl Operator for Router {
    fn signature(&self) -> &'static Signature {
        &SIGNATURE
    }

    fn tunables(&self) -> &'static [&'static str] {
        dispatch::TUNABLES
    }

    fn plan(
        &self,
        problem: &harness::Problem,
        target: Target,
        pinned: &Tunables,
    ) -> Result<Box<dyn Plan>> {
        Ok(Box::new(super::Router::new(target, &problem.into(), pinned)?))
    }

    fn candidates(&self, problem: &harness::Problem, target: Target) -> Vec<Tunables> {
        dispatch::candidates(&problem.into(), target)
    }

    fn reference<'a>(
        &self,
        problem: &'a harness::Problem,
        inputs: &'a HostTensors,
    ) -> Vec<Expect<'a>> {
        let (want, bound) = reference::logits(&problem.into(), inputs);
        vec![Expect::bounded("logits", want, bound)]
    }

    fn rivals(&self) -> &'static [&'static dyn Rival] {
        &[&rival::Handwritten, &Cublas(BlasKind::Cublas), &Cublas(BlasKind::CublasLt)]
    }

    fn validate(&self, problem: &harness::Problem) -> Result<()> {
        Problem::from(problem).validate()
    }

    /// Logits have unit variance, as a trained router's roughly do.
    fn fill(&self, problem: &harness::Problem, input: &str) -> Fill {
        Fill::Random(Distribution::normal(match input {
            "weight" => (problem.size("k") as f64).sqrt().recip(),
            "bias" => 0.25,
            _ => 1.0,
        }))
    }

    fn work(&self, problem: &harness::Problem) -> Vec<(MetricKind, f64)> {
        let [m, k, n] = problem.sizes(["m", "k", "n"]).map(|size| size as f64);
        vec![(MetricKind::Gflops, 2.0 * m * k * n)]
    }
}

impl Plan for super::Router {
    fn tunables(&self) -> Tunables {
        self.tunables().clone()
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes()
    }

    fn launch(&self, queue: &kdsl_runtime::Queue, t: &Tensors) -> Result<()> {
        self.launch(queue, &t["x"], &t["weight"], t.get("bias"), &t["logits"], &t.workspace)
    }
}
