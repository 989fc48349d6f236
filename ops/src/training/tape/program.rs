//! A tape that is ready to launch: its operators planned, and its buffers placed by liveness.

use std::{ops::Range, sync::Arc};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Call, Primitive, Tape, Work, kernels};
use crate::{
    harness::{Choices, Job, LINE, Part, TensorRole, liveness::Placement},
    op::*,
};

#[derive(Clone, Debug)]
pub struct Program {
    /// Each distinct operator, and its own workspace.
    parts: Vec<(Arc<dyn Part>, Buffer<1>)>,
    steps: Vec<Step>,
    /// Counts the blocks of a mean square.
    arrived: Buffer<1>,
    buffers: Buffer<2>,
}

#[derive(Clone, Debug)]
struct Step {
    launcher: Launcher,
    /// An operator's declared tensors in turn, or a kernel's `x`, `a`, `b` and `y`.
    places: Vec<Option<Place>>,
}

#[derive(Clone, Copy, Debug)]
enum Launcher {
    Part(usize),
    Kernel(Primitive),
}

/// Where a tensor begins. The phantom gives its type, shape and strides.
#[derive(Clone, Debug)]
enum Place {
    /// So many bytes into the buffers.
    Workspace(usize, Tensor),
    /// So many elements into one of the caller's tensors.
    External(&'static str, usize, Tensor),
}

impl Tape {
    /// The distinct cases of its operators.
    pub fn parts(&self) -> Result<Vec<Job>> {
        Ok(launchers(&self.live_calls())?.1)
    }

    /// Plans it. `choices` has the pins of its [`parts`](Self::parts).
    pub fn plan(&self, choices: &Choices, workspace: &mut Workspace) -> Result<Program> {
        let calls = self.live_calls();
        let (launchers, jobs) = launchers(&calls)?;
        let arrived = workspace.counter(DType::I32, [1]);
        let mut parts = Vec::new();
        for (position, job) in jobs.iter().enumerate() {
            let part =
                job.operator.part(&job.problem, choices.target(), &choices.of_part(position))?;
            let own = workspace.nest(part.workspace());
            parts.push((part, own));
        }
        let Placement { offsets, bytes } = self.place(&calls);
        let place = |view: &Tensor| match self.buffers[self.find(view)].name {
            Some(name) => Place::External(name, self.start(view), view.clone()),
            None => Place::Workspace(
                offsets[self.find(view)] + self.start(view) * view.dtype().size(),
                view.clone(),
            ),
        };
        let step = |(call, launcher): (&Call, Launcher)| {
            let names = match launcher {
                Launcher::Part(at) => jobs[at].operator.signature().fields().collect(),
                Launcher::Kernel(_) => vec!["x", "a", "b", "y"],
            };
            Step {
                launcher,
                places: names.into_iter().map(|name| call.get(name).map(place)).collect(),
            }
        };
        let steps = calls.iter().zip(launchers).map(step).collect();
        Ok(Program {
            parts,
            steps,
            arrived,
            buffers: workspace.scratch(DType::U8, [bytes / LINE, LINE]),
        })
    }

    /// Dead-code elimination: keeps only the calls and the optional outputs that affect the
    /// caller's tensors.
    fn live_calls(&self) -> Vec<Call> {
        let mut is_needed = self.buffers.iter().map(|storage| storage.name.is_some()).collect_vec();
        let mut live = Vec::new();
        for mut call in self.calls.iter().rev().cloned() {
            if !call.arguments.is_empty()
                && !call.writes().any(|output| is_needed[self.find(&output.view)])
            {
                continue;
            }
            if let Work::Operator(request) = &call.work {
                let ports = &request.operator().signature().tensors;
                let is_optional =
                    |name| ports.iter().any(|port| port.name() == name && port.is_optional());
                call.arguments.retain(|own| {
                    own.role != TensorRole::Output
                        || !is_optional(own.name)
                        || is_needed[self.find(&own.view)]
                });
            }
            call.reads().for_each(|input| is_needed[self.find(&input.view)] = true);
            live.push(call);
        }
        live.reverse();
        live
    }

    /// A buffer is live from the first call that uses it through the last, so no output overlaps an
    /// input.
    fn place(&self, calls: &[Call]) -> Placement {
        let mut lives: Vec<(usize, Range<usize>)> = vec![(0, 0..0); self.buffers.len()];
        for (at, call) in calls.iter().enumerate() {
            for buffer in call.arguments.iter().map(|argument| self.find(&argument.view)) {
                let ((bytes, life), storage) = (&mut lives[buffer], &self.buffers[buffer]);
                *life = if life.end == 0 { at } else { life.start }..at + 1;
                *bytes = if storage.name.is_none() { storage.whole.size_in_bytes() } else { 0 };
            }
        }
        Placement::new(&lives)
    }
}

/// The launcher of each call, and the distinct operator cases that those refer to.
fn launchers(calls: &[Call]) -> Result<(Vec<Launcher>, Vec<Job>)> {
    let mut jobs: Vec<Job> = Vec::new();
    let launcher = |call: &Call| match &call.work {
        Work::Kernel(kernel) => Ok(Launcher::Kernel(*kernel)),
        Work::Operator(request) => {
            let job = request.clone().with_tensors(|name| call.get(name))?;
            let known = jobs
                .iter()
                .position(|known| known.name == job.name && known.problem == job.problem);
            Ok(Launcher::Part(known.unwrap_or_else(|| {
                jobs.push(job);
                jobs.len() - 1
            })))
        }
    };
    let launchers = calls.iter().map(launcher).collect::<Result<_>>()?;
    Ok((launchers, jobs))
}

impl Program {
    /// Launches it on the tensors of an operator that has the same names for them.
    pub fn launch_as<O: Op>(&self, queue: &Queue, args: O::Args<'_>) -> Result<()> {
        let fields = || O::signature().fields();
        let external = |name: &str| O::tensor(&args, fields().position(|field| field == name)?);
        self.launch(queue, &external, O::tensor(&args, fields().count()))
    }

    /// Allocates nothing, once its kernels are compiled.
    pub fn launch<'a>(
        &self,
        queue: &Queue,
        external: &dyn Fn(&str) -> Option<&'a Tensor>,
        workspace: Option<&Tensor>,
    ) -> Result<()> {
        let buffers = self.buffers.of(workspace)?;
        let tensor = |place: &Place| match place {
            Place::Workspace(offset, like) => buffers
                .carve(*offset, like.dtype(), &[1])?
                .as_strided(like.shape(), like.strides(), 0),
            Place::External(name, start, like) => {
                let whole = external(name).filter(|whole| whole.is_contiguous());
                let whole = whole.ok_or_else(|| {
                    Error::Invalid(format!("`{name}` is needed, and should be contiguous"))
                })?;
                whole.as_strided(like.shape(), like.strides(), *start)
            }
        };
        for Step { launcher, places } in &self.steps {
            let mut tensors = SmallVec::<[Option<Tensor>; 16]>::new();
            for place in places {
                tensors.push(place.as_ref().map(tensor).transpose()?);
            }
            match *launcher {
                Launcher::Part(at) => {
                    tensors.push(Some(self.parts[at].1.of(workspace)?));
                    self.parts[at].0.launch(queue, &tensors)?;
                }
                Launcher::Kernel(kernel) => {
                    self.launch_kernel(kernel, queue, &tensors, workspace)?
                }
            }
        }
        Ok(())
    }

    fn launch_kernel(
        &self,
        kernel: Primitive,
        queue: &Queue,
        tensors: &[Option<Tensor>],
        workspace: Option<&Tensor>,
    ) -> Result<()> {
        let own = |at: usize| tensors[at].as_ref().expect("the tape gave the kernel its tensors");
        let map = |formula| {
            let as_row =
                |at: usize| tensors[at].as_ref().map(|of| of.reshape(&[1, of.len()])).transpose();
            let ([x, y], a, b) =
                ([own(0), own(3)].map(|of| of.reshape(&[1, of.len()])), as_row(1)?, as_row(2)?);
            queue.launch(kernels::Map { formula }.bind(
                &x?,
                [a.as_ref(), b.as_ref(), None, None],
                &y?,
            ))
        };
        match kernel {
            Primitive::Map(formula) => map(formula),
            Primitive::Cast => map(Formula::X),
            Primitive::RepeatStreams => queue.launch(kernels::RepeatStreams.bind(own(0), own(3))),
            Primitive::SumStreams => queue.launch(kernels::SumStreams.bind(own(0), own(3))),
            Primitive::Positions => queue.launch(kernels::Positions.bind(own(3))),
            Primitive::Constant(value) => queue.launch(kernels::Constant.bind(own(3), value)),
            Primitive::MeanSquare => {
                let (x, arrived) = (own(0).reshape(&[own(0).len()])?, self.arrived.of(workspace)?);
                queue.launch(kernels::MeanSquare.bind(
                    &x,
                    own(3),
                    own(1),
                    &arrived,
                    1.0 / x.len() as f32,
                ))
            }
            Primitive::Noop => queue.launch(kernels::Noop.bind()),
        }
    }
}
