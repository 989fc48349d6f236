//! cuBLAS and cuBLASLt as rivals, for the operators that are x·weightᵀ + bias.

use kdsl::{DType, Role, Target};
use kdsl_runtime::{Blas, BlasKind, Device, Queue, Tensor};

use super::{Kernel, Launch};
use crate::{
    Error, Result, Tunables,
    harness::{Buffer, Plan, Problem, Rival, Tensors, Value, Workspace},
};

const THREADS: usize = 256;

pub(crate) struct Cublas(BlasKind);

impl Cublas {
    pub const BOTH: [Self; 2] = [Self(BlasKind::Cublas), Self(BlasKind::CublasLt)];
}

impl Rival for Cublas {
    fn name(&self) -> &'static str {
        if self.0 == BlasKind::CublasLt { "cublaslt" } else { "cublas" }
    }

    fn plan(
        &self,
        problem: &Problem,
        device: &Device,
        _: &Tunables,
    ) -> Result<Option<Box<dyn Plan>>> {
        let (&output, y) = problem.outputs.first().expect("an output");
        let [x, weight] = ["x", "weight"].map(|name| problem.inputs[name].dtype);
        let takes_bias = |dtype| self.0 == BlasKind::CublasLt && dtype == y.dtype;
        let serves = device.info().kind == "cuda"
            && y.elements() > 0
            && !super::is_fused(problem)
            && weight.is_float()
            && (x == weight || y.dtype == DType::F32)
            && problem.layout("bias").is_none_or(|bias| takes_bias(bias.dtype))
            && problem.params.get("activation").is_none_or(|&value| value == Value::Choice("none"));
        if !serves {
            return Ok(None);
        }
        let blas = Blas::shared(device, self.0)?;
        let operands = Operands::new(problem, device.target())?;
        Ok(Some(Box::new(Gemm { blas, operands, output })))
    }
}

/// `x` and `weight` in one type, as cuBLAS needs. If their types differ, both are converted to f32:
/// `x` on every launch, as a real caller must, and `weight` once.
struct Operands {
    x: Operand,
    weight: Operand,
    workspace_bytes: usize,
}

struct Operand {
    name: &'static str,
    /// The launch that converts it to f32, and the result's place in the workspace.
    widened: Option<(Launch, Buffer<1>)>,
}

impl Operands {
    fn new(problem: &Problem, target: Target) -> Result<Self> {
        let mixed = problem.inputs["x"].dtype != problem.inputs["weight"].dtype;
        let mut arena = Workspace::default();
        let mut operand = |name: &'static str| {
            let layout = &problem.inputs[name];
            if !mixed || layout.dtype == DType::F32 {
                return Ok::<_, Error>(Operand { name, widened: None });
            }
            let (start, elements) = (arena.bytes(), layout.elements());
            let place = arena.scratch(DType::F32, [elements]);
            let vec = if elements.is_multiple_of(4) { 4 } else { 1 };
            let kernel = Kernel::new(problem, target)
                .define("T", layout.dtype)
                .sizes([("ELEMENTS", elements), ("VEC", vec), ("START", start / 4)])
                .tensor(Role::In, name, layout.dtype, &[elements])
                .workspace(arena.bytes());
            let blocks = elements.div_ceil(vec * THREADS);
            // SAFETY: each thread moves elements of its own, and the workspace has room for all.
            let launch =
                unsafe { kernel.launch(include_str!("widen.cu"), "widen", blocks, THREADS) }?;
            Ok(Operand { name, widened: Some((launch, place)) })
        };
        let (x, weight) = (operand("x")?, operand("weight")?);
        Ok(Self { x, weight, workspace_bytes: arena.bytes() })
    }
}

impl Operand {
    /// Says whether there was anything to widen.
    fn widen(&self, queue: &Queue, tensors: &Tensors) -> Result<bool> {
        self.widened.iter().try_for_each(|(launch, _)| launch.run(queue, tensors))?;
        Ok(self.widened.is_some())
    }

    fn tensor(&self, tensors: &Tensors) -> Result<Tensor> {
        let given = &tensors[self.name];
        match self.widened {
            Some((_, place)) => place.of(&tensors.workspace)?.reshape(given.shape()),
            None => Ok(given.clone()),
        }
    }
}

struct Gemm {
    blas: Blas,
    operands: Operands,
    output: &'static str,
}

impl Plan for Gemm {
    fn tunables(&self) -> Tunables {
        Tunables::new()
    }

    fn workspace_bytes(&self) -> usize {
        self.operands.workspace_bytes
    }

    fn prepare(&self, queue: &Queue, tensors: &Tensors) -> Result<bool> {
        self.operands.weight.widen(queue, tensors)
    }

    fn launch(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
        let Operands { x, weight, .. } = &self.operands;
        x.widen(queue, tensors)?;
        let (x, weight) = (x.tensor(tensors)?, weight.tensor(tensors)?);
        let matrix = |of: &Tensor, width: usize| of.reshape(&[of.len() / width, width]);
        let [n, k] = [0, 1].map(|axis| weight.shape()[axis]);
        let (x, y) = (matrix(&x, k)?, matrix(&tensors[self.output], n)?);
        self.blas.gemm(queue, &x, &weight, tensors.get("bias"), &y)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{harness::Request, operators::common::exact::testing::sim, operators::router};

    #[test]
    fn operands_of_two_types_are_both_widened() {
        let request = Request::of(&router::Forward::new(3, 351, 4).w_dtype(DType::F16));
        let (problem, device) = (request.resolve().unwrap(), sim());
        let operands = Operands::new(&problem, device.target()).unwrap();
        let inputs =
            problem.inputs.values().map(|of| device.random(of.dtype, &of.shape, 1).unwrap());
        let tensors = Tensors {
            names: problem.inputs.keys().copied().collect(),
            all: inputs.collect(),
            workspace: device.zeros(DType::U8, &[operands.workspace_bytes]).unwrap(),
        };
        let both = [operands.x, operands.weight];
        assert!(both.iter().all(|operand| operand.widen(&device.queue(), &tensors).unwrap()));
        for operand in both {
            let widened = operand.tensor(&tensors).unwrap();
            assert_eq!(widened.dtype(), DType::F32);
            assert_eq!(widened.to_f64().unwrap(), tensors[operand.name].to_f64().unwrap());
        }
    }
}
