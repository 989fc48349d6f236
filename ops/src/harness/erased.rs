//! Any [`Op`] as an [`Operator`], and its plans and rivals likewise.

use std::{marker::PhantomData, ops::Range, sync::Arc};

use kdsl::Target;
use kdsl_runtime::{Device, Queue, Tensor};
use smallvec::SmallVec;

use super::{
    Choices, Expect, HostTensors, Job, MetricKind, Op, Operator, PACKED, Params, Part, Plan,
    Planned, Problem, Result, Rival, Signature, Tensors, Tunables, Values, Workspace,
};

/// Launches a rival on an operator's tensors, as the case gives them.
type Launch<O> = for<'a> fn(&O, &Queue, <O as super::Declared>::Args<'a>) -> Result<()>;

/// The kernels and libraries that a benchmark checks against an operator's reference, and times beside it.
pub struct Rivals<O> {
    all: Vec<Box<dyn Rival>>,
    op: PhantomData<O>,
}

impl<O: Op> Rivals<O> {
    /// Adds a rival for the parameters and targets where `serves` is true. Its tensors are contiguous,
    /// and it has no workspace. Speed-ups are quoted against the fastest rival whose name starts with `handwritten`.
    pub fn add(&mut self, name: &'static str, serves: fn(&O, Target) -> bool, launch: Launch<O>) {
        self.push(Function { name, serves, launch });
    }

    pub(crate) fn push(&mut self, rival: impl Rival + 'static) {
        self.all.push(Box::new(rival));
    }
}

/// The [`Operator`] of an [`Op`]. `#[operator]` keeps one in a static.
pub struct Erased<O>(Rivals<O>);

impl<O: Op> Default for Erased<O> {
    fn default() -> Self {
        let mut rivals = Rivals { all: Vec::new(), op: PhantomData };
        O::rivals(&mut rivals);
        Self(rivals)
    }
}

fn read<O: Op>(params: &Params) -> O {
    O::read(&|name| params[name])
}

impl Problem {
    /// Its parameters, as the operator that they are for.
    pub fn op<O: Op>(&self) -> O {
        read(&self.params)
    }
}

impl<O: Op> Operator for Erased<O> {
    fn signature(&self) -> &'static Signature {
        O::signature()
    }

    fn plan(&self, problem: &Problem, target: Target, pinned: &Tunables) -> Result<Box<dyn Plan>> {
        let planned = Planned::<O>::new(problem.op(), target, pinned)?;
        Ok(erase(planned, problem))
    }

    fn part(&self, problem: &Problem, target: Target, pinned: &Tunables) -> Result<Arc<dyn Part>> {
        Ok(Arc::new(Planned::<O>::new(problem.op(), target, pinned)?))
    }

    fn parts(&self, problem: &Problem) -> Result<Vec<Job>> {
        problem.op::<O>().parts()
    }

    fn candidates(&self, problem: &Problem, target: Target) -> Vec<Tunables> {
        let knobs = O::knobs(&Choices::new(target, &Tunables::new()));
        [O::signature().candidates(target), problem.op::<O>().candidates(&knobs)].concat()
    }

    fn reference<'a>(&self, problem: &Problem, inputs: &'a HostTensors) -> Vec<Expect<'a>> {
        problem.op::<O>().reference(inputs)
    }

    fn rivals(&self) -> Vec<&dyn Rival> {
        self.0.all.iter().map(|rival| &**rival).collect()
    }

    fn validate(&self, params: &Params) -> Result<()> {
        O::signature().check(&|name| params.get(name).copied())?;
        read::<O>(params).validate()
    }

    fn adjust(&self, params: &Params, tensor: &str, shape: &mut [usize]) -> Result<()> {
        read::<O>(params).adjust(tensor, shape)
    }

    fn values(&self, problem: &Problem, input: &str) -> Values {
        problem.op::<O>().values(input)
    }

    fn working_bytes(&self, problem: &Problem) -> usize {
        problem.op::<O>().working_bytes()
    }

    fn least_samples(&self) -> usize {
        O::LEAST_SAMPLES
    }

    fn work(&self, problem: &Problem) -> Vec<(MetricKind, f64)> {
        let op: O = problem.op();
        let each_once =
            problem.inputs.values().chain(problem.outputs.values()).map(|of| of.bytes() as f64);
        let moved = Some(op.bytes_moved().unwrap_or(each_once.fold(0.0, |sum, bytes| sum + bytes)));
        let kinds = [MetricKind::Bandwidth, MetricKind::Gflops, MetricKind::Tokens];
        let amounts = kinds.into_iter().zip([moved, op.flops(), op.tokens()]);
        amounts.filter_map(|(kind, amount)| Some((kind, amount?))).collect()
    }
}

impl<O: Op> Part for Planned<O> {
    fn workspace(&self) -> &Workspace {
        self.workspace()
    }

    fn launch(&self, queue: &Queue, tensors: &[Option<Tensor>]) -> Result<()> {
        self.launch(queue, O::args(|at| tensors[at].as_ref()))
    }
}

/// A plan, for the tensors of this problem.
pub(super) fn erase<O: Op>(planned: Planned<O>, problem: &Problem) -> Box<dyn Plan> {
    let (mut packed, mut end) = (Vec::new(), 0);
    for (field, name) in O::signature().fields().enumerate() {
        let bytes = end..end + planned.packed_bytes(name);
        end = bytes.end.next_multiple_of(PACKED_ALIGNMENT);
        packed.extend((!bytes.is_empty()).then_some(Packed { field, name, bytes }));
    }
    Box::new(Own { planned, places: Places::new::<O>(problem), packed })
}

const PACKED_ALIGNMENT: usize = 128;

/// An input, and the part of [`PACKED`] that stands in for it.
struct Packed {
    field: usize,
    name: &'static str,
    bytes: Range<usize>,
}

impl Packed {
    fn of(&self, tensors: &Tensors) -> Result<Tensor> {
        tensors[PACKED].narrow(0, self.bytes.start, self.bytes.len())
    }
}

/// Where each declared tensor is among a problem's.
struct Places(Vec<Option<usize>>);

impl Places {
    fn new<O: Op>(problem: &Problem) -> Self {
        let place = |name| problem.layouts().position(|layout| layout.0 == name);
        Self(O::signature().fields().map(place).collect())
    }

    #[inline]
    fn args<'a, O: Op>(&self, tensors: &'a Tensors) -> O::Args<'a> {
        O::args(|field| {
            self.0.get(field).map_or(Some(&tensors.workspace), |&at| tensors.all.get(at?))
        })
    }
}

/// An operator's own plan.
struct Own<O: Op> {
    planned: Planned<O>,
    places: Places,
    packed: Vec<Packed>,
}

impl<O: Op> Own<O> {
    /// Calls `launch` with the arguments, in which each packed input has its stand-in.
    #[inline]
    fn with_args(
        &self,
        tensors: &Tensors,
        launch: impl FnOnce(O::Args<'_>) -> Result<()>,
    ) -> Result<()> {
        let args = self.places.args::<O>(tensors);
        if self.packed.is_empty() {
            return launch(args);
        }
        let parts = self.packed.iter().map(|input| Ok((input.field, input.of(tensors)?)));
        let parts = parts.collect::<Result<SmallVec<[_; 4]>>>()?;
        let part = |field| parts.iter().find(|part| part.0 == field).map(|part| &part.1);
        launch(O::args(|field| part(field).or(O::tensor(&args, field))))
    }
}

impl<O: Op> Plan for Own<O> {
    fn tunables(&self) -> Tunables {
        self.planned.tunables().clone()
    }

    fn workspace_bytes(&self) -> usize {
        self.planned.workspace_bytes()
    }

    fn zeroed_bytes(&self) -> usize {
        self.planned.workspace().zeroed_bytes()
    }

    fn scratch(&self) -> &[Range<usize>] {
        self.planned.workspace().scratch_ranges()
    }

    fn packed_bytes(&self) -> usize {
        self.packed.last().map_or(0, |last| last.bytes.end)
    }

    fn is_eager(&self) -> bool {
        self.planned.op().is_eager()
    }

    fn prepare(&self, queue: &Queue, tensors: &Tensors) -> Result<bool> {
        for input in &self.packed {
            self.planned.pack(queue, input.name, &tensors[input.name], &input.of(tensors)?)?;
        }
        Ok(!self.packed.is_empty())
    }

    fn launch(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
        self.with_args(tensors, |args| self.planned.launch(queue, args))
    }

    fn launch_with(
        &self,
        params: &Params,
        any_size: bool,
        queue: &Queue,
        tensors: &Tensors,
    ) -> Result<()> {
        let is_scalar =
            |name: &str| O::signature().param(name).is_some_and(|param| param.is_scalar());
        let op = O::read(&|name| {
            self.planned.op().value(name).filter(|_| !is_scalar(name)).unwrap_or(params[name])
        });
        self.with_args(tensors, |args| self.planned.launch_as(&op, !any_size, queue, args))
    }
}

/// A rival that is one function.
struct Function<O: Op> {
    name: &'static str,
    serves: fn(&O, Target) -> bool,
    launch: Launch<O>,
}

impl<O: Op> Rival for Function<O> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(
        &self,
        problem: &Problem,
        device: &Device,
        _: &Tunables,
    ) -> Result<Option<Box<dyn Plan>>> {
        let call =
            Call::<O> { op: problem.op(), places: Places::new::<O>(problem), launch: self.launch };
        Ok((self.serves)(&call.op, device.target()).then(|| Box::new(call) as _))
    }
}

struct Call<O: Op> {
    op: O,
    places: Places,
    launch: Launch<O>,
}

impl<O: Op> Plan for Call<O> {
    fn tunables(&self) -> Tunables {
        Tunables::new()
    }

    fn launch(&self, queue: &Queue, tensors: &Tensors) -> Result<()> {
        (self.launch)(&self.op, queue, self.places.args::<O>(tensors))
    }
}
