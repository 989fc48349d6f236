//! Runs a model's operators: plans each distinct one once, and gives it its memory.

use std::{any::Any, sync::Arc};

use itertools::Itertools;
use kdsl::DType;
use kdsl_runtime::{Device, Queue, Tensor, TuningStore};

use crate::harness::{
    Author, Job, LINE, Op, Plan, Planned, Request, Result, Rival, Tensors, Tunables, Tuning, Value,
    liveness::Placement,
};

/// A rival to run in place of an operator, in each case that it supports.
#[derive(Clone, Copy)]
pub struct Swap {
    pub operator: &'static str,
    pub rival: &'static dyn Rival,
}

/// The distinct operators that passes have run.
pub struct Plans {
    device: Device,
    tuning: Arc<Tuning>,
    all: Vec<CachedPlan>,
}

struct CachedPlan {
    /// Its case, as `ops check` and `ops tune` take it.
    job: Job,
    plan: Box<dyn Any>,
    /// Whether its tunables are a stored winner's.
    is_tuned: bool,
    /// A workspace with counters must stay zeroed between launches, so it is not in the shared
    /// arena.
    workspace: Option<Tensor>,
    /// Each rival that has been asked, and its plan if it serves.
    rivals: Vec<(&'static str, Option<Swapped>)>,
}

type Swapped = (Box<dyn Plan>, Tensor);

/// A pass that was recorded on phantoms.
#[derive(Default)]
pub struct Recorded {
    pub buffers: Vec<Tensor>,
    /// The tensors that each operator was given, in turn.
    pub calls: Vec<Vec<Tensor>>,
}

impl Recorded {
    /// A buffer is live from the first operator call that uses it through the last. So it survives
    /// all of a call's launches, and no operator's output overlaps its input.
    pub fn by_liveness(&self) -> Placement {
        let life = |buffer: &Tensor| {
            let has_it = |tensors: &Vec<Tensor>| tensors.iter().any(|of| of.shares_storage(buffer));
            let uses = self.calls.iter().positions(has_it).minmax().into_option();
            (buffer.size_in_bytes(), uses.map_or(0..0, |(first, last)| first..last + 1))
        };
        Placement::new(&self.buffers.iter().map(life).collect_vec())
    }

    /// With no overlap, so that each buffer keeps its values.
    pub fn without_reuse(&self) -> Placement {
        Placement::new(
            &self.buffers.iter().map(|buffer| (buffer.size_in_bytes(), 0..1)).collect_vec(),
        )
    }
}

/// Where a pass's buffers come from.
pub enum Memory<'a> {
    /// Each is a phantom of its own, for a recording.
    Phantoms(&'a mut Recorded),
    /// Each has its place in a workspace.
    Placed { workspace: &'a Tensor, offsets: std::slice::Iter<'a, usize> },
}

/// One allocation for all of a pass's buffers, and their places in it.
pub struct Arena {
    workspace: Tensor,
    layout: Placement,
}

impl Arena {
    pub fn new(device: &Device, layout: Placement) -> Result<Self> {
        Ok(Self { workspace: zeros(device, layout.bytes)?, layout })
    }

    pub fn memory(&self) -> Memory<'_> {
        Memory::Placed { workspace: &self.workspace, offsets: self.layout.offsets.iter() }
    }
}

/// One run through a model.
pub struct Pass<'a> {
    pub queue: &'a Queue,
    pub plans: &'a mut Plans,
    pub memory: Memory<'a>,
    pub swap: Option<Swap>,
    /// Leaves out every operator but this one.
    pub only: Option<&'a str>,
}

impl Plans {
    pub fn new(device: &Device, tuning: Arc<Tuning>) -> Self {
        Self { device: device.clone(), tuning, all: Vec::new() }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.all.iter().map(|known| &known.job)
    }

    /// How many of the [`jobs`](Self::jobs) use stored tuning.
    pub fn tuned_count(&self) -> usize {
        self.all.iter().filter(|known| known.is_tuned).count()
    }

    pub fn store(&self) -> &TuningStore {
        self.tuning.store()
    }

    /// The cases in which a rival has taken its operator's place, with its plans.
    pub fn swapped(&self, swap: Swap) -> impl Iterator<Item = (&Job, &dyn Plan)> {
        let own = self
            .all
            .iter()
            .filter(move |known| known.job.operator.signature().name == swap.operator);
        own.filter_map(move |known| {
            let (_, plan) = known.rivals.iter().find(|rival| rival.0 == swap.rival.name())?;
            Some((&known.job, &*plan.as_ref()?.0))
        })
    }

    /// The index of this operator's plan. A new plan takes its tunables from `ops tune`'s results,
    /// or else from `usual`.
    fn find<O: Op>(&mut self, op: O, args: &O::Args<'_>, usual: &Tunables) -> Result<usize> {
        let is_it = |known: &CachedPlan| {
            known.plan.downcast_ref::<Planned<O>>().is_some_and(|plan| *plan.op() == op)
        };
        if let Some(at) = self.all.iter().position(is_it) {
            return Ok(at);
        }
        let (job, target) = (job(&op, args)?, self.device.target());
        let tuned =
            self.tuning.choose(&job, Author::Kdsl(target))?.filter(|chosen| chosen.is_tuned);
        let is_tuned = tuned.is_some();
        // Pinning all that was chosen gives every number of rows the same kernels.
        let pins = tuned.map_or_else(
            || Planned::new(op, target, usual).map(|plan| plan.tunables().clone()),
            |chosen| Ok(chosen.plan.tunables()),
        )?;
        let plan = Planned::new(op, target, &pins)?;
        let workspace = (plan.workspace().zeroed_bytes() > 0)
            .then(|| zeros(&self.device, plan.workspace_bytes()));
        self.all.push(CachedPlan {
            job,
            plan: Box::new(plan),
            is_tuned,
            workspace: workspace.transpose()?,
            rivals: Vec::new(),
        });
        Ok(self.all.len() - 1)
    }
}

fn zeros(device: &Device, bytes: usize) -> Result<Tensor> {
    device.zeros(DType::U8, &[bytes.div_ceil(LINE), LINE])
}

/// The case of an operator with these tensors, at the sizes that it is planned for.
fn job<O: Op>(op: &O, args: &O::Args<'_>) -> Result<Job> {
    let field = |name: &str| O::signature().fields().position(|field| field == name);
    let mut request = Request::of(op);
    // Widening an f32 would put `9.999999747378752e-6` in the case's name, where a user types `1e-5`.
    for name in O::signature().params.iter().map(|param| param.name()) {
        if let Some(Value::Float(float)) = op.value(name) {
            request.set(name, &(float as f32).to_string())?;
        }
    }
    request.with_tensors(|name| O::tensor(args, field(name)?))
}

impl Pass<'_> {
    /// A tensor that lasts from its first use in this pass to its last.
    pub fn buffer(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        match &mut self.memory {
            Memory::Phantoms(all) => {
                Tensor::phantom(dtype, shape).inspect(|new| all.buffers.push(new.clone()))
            }
            Memory::Placed { workspace, offsets } => workspace.carve(
                *offsets.next().expect("each pass takes the same buffers"),
                dtype,
                shape,
            ),
        }
    }

    pub fn run<O: Op>(&mut self, op: O, args: O::Args<'_>) -> Result<()> {
        self.run_with(op, args, &Tunables::new())
    }

    /// `usual` stands in for the operator's own defaults.
    pub fn run_with<O: Op>(&mut self, op: O, args: O::Args<'_>, usual: &Tunables) -> Result<()> {
        let (at, signature) = (self.plans.find(op, &args, usual)?, O::signature());
        let plan = |known: &'_ CachedPlan| {
            known.plan.downcast_ref::<Planned<O>>().map(Planned::workspace_bytes)
        };
        let bytes = plan(&self.plans.all[at]).unwrap_or(0);
        let workspace = match self.plans.all[at].workspace.clone() {
            Some(own) => own,
            None => self.buffer(DType::U8, &[bytes / LINE, LINE])?,
        };
        let fields = signature.fields().count();
        let tensor = |at| if at < fields { O::tensor(&args, at) } else { Some(&workspace) };
        if let Memory::Phantoms(recorded) = &mut self.memory {
            recorded.calls.push((0..=fields).filter_map(tensor).cloned().collect());
        }
        if self.only.is_some_and(|only| only != signature.name) {
            return Ok(());
        }
        let Plans { device, tuning, all } = &mut *self.plans;
        let known = &mut all[at];
        if let Some(swap) = self.swap.filter(|swap| swap.operator == signature.name)
            && let Some((rival, workspace)) = known.rival::<O>(swap.rival, device, tuning)?
        {
            let given = signature
                .fields()
                .enumerate()
                .filter_map(|(at, name)| Some((name, O::tensor(&args, at)?.clone())));
            let (names, all) = given.unzip();
            return rival.launch(self.queue, &Tensors { names, all, workspace: workspace.clone() });
        }
        let plan = known.plan.downcast_ref::<Planned<O>>().expect("it was found by its type");
        plan.launch(self.queue, O::args(tensor))
    }
}

impl CachedPlan {
    /// The rival's plan for this case, if it has one. A rival takes unpacked weights, so it can't
    /// replace an operator whose weights are packed.
    fn rival<O: Op>(
        &mut self,
        rival: &'static dyn Rival,
        device: &Device,
        tuning: &Tuning,
    ) -> Result<Option<&Swapped>> {
        if self.rivals.iter().all(|known| known.0 != rival.name()) {
            let own = self.plan.downcast_ref::<Planned<O>>();
            let is_packed = O::signature()
                .fields()
                .any(|name| own.is_some_and(|own| own.packed_bytes(name) > 0));
            let chosen = tuning.choose(&self.job, Author::Rival(rival, device))?;
            let plan = chosen
                .map(|chosen| chosen.plan)
                .filter(|plan| !is_packed && plan.packed_bytes() == 0);
            let with_workspace = |plan: Box<dyn Plan>| {
                device.zeros(DType::U8, &[plan.workspace_bytes()]).map(|own| (plan, own))
            };
            self.rivals.push((rival.name(), plan.map(with_workspace).transpose()?));
        }
        Ok(self
            .rivals
            .iter()
            .find(|known| known.0 == rival.name())
            .and_then(|known| known.1.as_ref()))
    }
}
