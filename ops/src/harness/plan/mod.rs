//! An operator that is ready to launch.

mod binding;
mod choices;
mod knob;
mod rules;
mod workspace;

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

use self::rules::Rules;
pub(crate) use self::workspace::LINE;
pub use self::{
    choices::Choices,
    knob::{Knob, Schedule},
    workspace::{Buffer, Workspace, check_workspace},
};
use crate::harness::{Error, Op, Result, Tunables};

/// An operator with its tunables settled for one target. It serves any device of that target, and
/// is `Send + Sync`.
#[derive(Clone, Debug)]
pub struct Planned<O: Op> {
    op: O,
    cut: O::Cut,
    target: Target,
    tunables: Tunables,
    workspace: Workspace,
    rules: Rules,
}

impl<O: Op> Planned<O> {
    /// Checks the parameters, and chooses whatever `pinned` leaves open. Nothing is compiled yet.
    pub fn new(op: O, target: Target, pinned: &Tunables) -> Result<Self> {
        O::signature().check(&|name| op.value(name))?;
        op.validate()?;
        let (choices, mut workspace) = (Choices::new(target, pinned), Workspace::default());
        let cut = op.cut(&O::knobs(&choices), &mut workspace)?;
        let rules = Rules::new(&op, |name| op.packed_bytes(&cut, name))?;
        Ok(Self { op, cut, target, tunables: choices.chosen(), workspace, rules })
    }

    /// The parameters.
    pub fn op(&self) -> &O {
        &self.op
    }

    /// What it is planned for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// For changing a scalar with no check.
    pub(crate) fn op_mut(&mut self) -> &mut O {
        &mut self.op
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// The size of the [workspace](crate#workspaces).
    pub fn workspace_bytes(&self) -> usize {
        self.workspace.bytes()
    }

    /// The size of the input of this name once it is [packed](Self::pack); 0 if launches take it as
    /// it is.
    pub fn packed_bytes(&self, name: &str) -> usize {
        if self.rules.packs(name) { self.op.packed_bytes(&self.cut, name) } else { 0 }
    }

    /// Rearranges the input of this name into `packed`, `u8` of [`packed_bytes`](Self::packed_bytes),
    /// which launches take in its place. The layout depends on the target, so it is not for
    /// storing. It waits for the queue.
    pub fn pack(&self, queue: &Queue, name: &str, input: &Tensor, packed: &Tensor) -> Result<()> {
        self.check_target(queue)?;
        self.rules.check_unpacked(name, input)?;
        if (packed.dtype(), packed.shape()) != (DType::U8, &[self.packed_bytes(name)]) {
            return Err(binding::not_packed("packed", packed, self.packed_bytes(name)));
        }
        self.op.pack(&self.cut, queue, name, input, packed)?;
        // A dependent launch reads its weights without waiting for the launch before it.
        queue.synchronize()
    }

    /// Takes the `f32` and `i32` parameters of `op`, such as a learning rate, for later launches.
    /// Its others must be the plan's. Nothing is compiled again.
    pub fn set_scalars(&mut self, op: O) -> Result<()> {
        for param in &O::signature().params {
            match (self.op.value(param.name), op.value(param.name)) {
                (_, Some(scalar)) if param.is_scalar() => param.check_number(scalar)?,
                (Some(own), Some(new)) if own != new => {
                    let name = param.name;
                    return Err(Error::Invalid(format!(
                        "`{name}` is {new}, but the plan is for {own}"
                    )));
                }
                _ => {}
            }
        }
        op.validate().map(|()| self.op = op)
    }

    /// Checks the tensors, and launches. The first launch compiles, and later ones allocate nothing.
    #[inline]
    pub fn launch(&self, queue: &Queue, args: O::Args<'_>) -> Result<()> {
        self.launch_as(&self.op, true, queue, args)
    }

    /// The same with the scalars of `op`. Without `may_specialise`, every dynamic size is left to
    /// the launch, whatever its value.
    pub(crate) fn launch_as(
        &self,
        op: &O,
        may_specialise: bool,
        queue: &Queue,
        args: O::Args<'_>,
    ) -> Result<()> {
        self.check_target(queue)?;
        let mut views = O::views(&args);
        let views = views.as_mut();
        let workspace = O::tensor(&args, views.len());
        let is_as_planned = self.rules.bind(views, workspace, self.workspace.bytes())?;
        if !(may_specialise && op.specialises(is_as_planned)) {
            self.rules.make_dynamic(views);
        }
        let tensor = |at: usize| views.get(at).map_or(workspace, |view| view.as_deref());
        op.launch(&self.cut, queue, O::args(tensor))
    }

    /// Its buffers, for an operator that launches this one to [`nest`](Workspace::nest).
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// Kernels for another target would lay their memory out differently.
    #[inline]
    fn check_target(&self, queue: &Queue) -> Result<()> {
        let (planned, given) = (self.target, queue.target());
        if planned != given {
            return Err(Error::Invalid(format!(
                "the plan is for {planned}, and the queue for {given}"
            )));
        }
        Ok(())
    }
}
