//! Check, bench, tune, explain, emit and export for one kernel of the user's own.

mod export;
mod roles;
mod tune;

use std::sync::Arc;

use itertools::Itertools;
use kdsl::{Arg, Call, Kernel, Options, Param, Role, Target};

use crate::{
    Card, Contender, Explanation, Queue, Recording, Result, Tensor, TensorRole, Timer, Timing,
    check::support::{Bytes, Expect, Judge, Slot},
    error::ensure,
    explain,
};

/// The `(wanted, bound)` of each row-major index of an output.
type Reference<'a> = Box<dyn Fn(usize) -> (f64, f64) + Sync + 'a>;

/// One call of a kernel, and what its outputs should be. Everything runs on scratch copies, so
/// the caller's tensors are never written.
///
/// Each output has a [`TensorRole`], which is inferred unless [`role`](Self::role) sets it:
///
/// - The counter of a `last_block` is a `Counter`.
/// - An output is `State` if the kernel loads it before storing to it, or scatters to only some of
///   its elements.
/// - Any other is an `Output`, and is poisoned before a check.
pub struct Workbench<'a, K, const N: usize> {
    queue: Queue,
    call: Call<K, &'a Tensor, N>,
    /// `None` for an output that is ignored.
    references: Vec<(&'a str, Option<Reference<'a>>)>,
    roles: Vec<(&'a str, TensorRole)>,
    /// The scalars that an export takes as arguments.
    arguments: Vec<&'a str>,
}

impl<'a, K: Kernel, const N: usize> Workbench<'a, K, N> {
    /// A workbench for this call on this queue's device.
    pub fn new(queue: &Queue, call: Call<K, &'a Tensor, N>) -> Self {
        let (references, roles, arguments) = Default::default();
        Self { queue: queue.clone(), call, references, roles, arguments }
    }

    /// Says what an output should hold: `reference` gives `(wanted, bound)` in f64 for each
    /// row-major index, as for [`compare_with`](crate::compare_with).
    pub fn expect(
        mut self,
        output: &'a str,
        reference: impl Fn(usize) -> (f64, f64) + Sync + 'a,
    ) -> Self {
        self.references.push((output, Some(Box::new(reference))));
        self
    }

    /// Leaves an output unchecked, such as partial sums. Every other needs
    /// [`expect`](Self::expect), unless its [`role`](Self::role) is counter or scratch.
    pub fn ignore(mut self, output: &'a str) -> Self {
        self.references.push((output, None));
        self
    }

    /// Sets an output's role, in place of the inferred one.
    pub fn role(mut self, output: &'a str, role: TensorRole) -> Self {
        self.roles.push((output, role));
        self
    }

    /// The kernel, with the constexprs that are in use.
    pub fn kernel(&self) -> &K {
        &self.call.kernel
    }

    /// The CUDA or C that the kernel becomes. It needs no compiler and no such device.
    pub fn source(&self, target: Target) -> Result<String> {
        Ok(self.record(target.into())?.launches().map(|launch| launch.source()).join("\n"))
    }

    /// Runs the kernel, and returns its worst error as a share of the bound. A wrong element is a
    /// [`Mismatch`](crate::Error::Mismatch), and on the simulator a fault is
    /// [`Faults`](crate::Error::Faults). It refuses a call in which most of an output overflows its
    /// type, which would show nothing.
    pub fn check(&self) -> Result<f64> {
        let judge = self.judge()?;
        Ok(judge.judge(&self.run(&judge)?)?)
    }

    /// Checks the kernel, then times it with warm caches.
    pub fn bench(&self) -> Result<Timing> {
        Ok(self.race(&[])?[0])
    }

    /// Checks the kernel, then times it interleaved with `rivals`. Its own timing comes first.
    pub fn race(&self, rivals: &[Contender<'_>]) -> Result<Vec<Timing>> {
        let judge = self.judge()?;
        let copies = self.run(&judge)?;
        judge.judge(&copies)?;
        let own = |queue: &Queue, _| self.launch(queue, self.call.clone(), &copies);
        Timer::new(&self.queue).run(&[&[&own as Contender<'_>], rivals].concat())
    }

    /// The kernel's resources, traffic and roofline on this card. It needs NVRTC, but no GPU.
    pub fn explain(&self, card: &Card) -> Result<Explanation> {
        let options = self.options(card.target);
        explain(&self.record(options)?, self.queue.require_device()?.cache(), card, None)
    }

    /// The call's tensors, in the order of the parameters.
    fn tensors(&self) -> impl Iterator<Item = (&'static Param, &'a Tensor)> + Clone {
        let args = K::PARAMS.iter().zip(&self.call.args);
        args.filter_map(|(param, arg)| Some((param, *arg.tensor()?)))
    }

    fn outputs(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.tensors().filter(|(param, _)| param.role == Role::Out).map(|(param, _)| param.name)
    }

    fn copies(&self) -> Result<Vec<Tensor>> {
        Tensor::duplicate_all(&self.tensors().map(|(_, tensor)| tensor.clone()).collect_vec())
    }

    /// Runs the kernel once, and gives the copies that it ran on.
    fn run(&self, judge: &Judge) -> Result<Vec<Tensor>> {
        let copies = self.copies()?;
        judge.reset(&copies)?;
        self.launch(&self.queue, self.call.clone(), &copies).map(|()| copies)
    }

    /// The queue's options, for another target.
    fn options(&self, target: Target) -> Options {
        Options::from(target).dependent(self.queue.options().dependent)
    }

    fn record(&self, options: Options) -> Result<Recording> {
        Recording::of(options, |queue| queue.launch(self.call.clone()))
    }

    /// Launches `call` with these tensors in the place of its own.
    fn launch(&self, queue: &Queue, call: Call<K, &Tensor, N>, tensors: &[Tensor]) -> Result<()> {
        let mut tensors = tensors.iter();
        let mut args: [Arg<&Tensor>; N] = call.args;
        for arg in &mut args {
            *arg = arg.map(|_| tensors.next().expect("each tensor has a copy"));
        }
        queue.launch(Call { kernel: call.kernel, args })
    }

    fn judge(&self) -> Result<Judge<'_>> {
        self.check_references()?;
        let demands = self.references.iter().filter_map(|(name, reference)| {
            let name = self.outputs().find(|known| known == name)?;
            Some(Expect::each(name, reference.as_ref()?).allow_non_finite())
        });
        let demands = demands.collect_vec();
        // A kernel that wrote nothing would pass on state that is already right.
        let shows_a_write = |name: &str, tensor: &Tensor| {
            let mut own = demands.iter().filter(|demand| demand.outputs() == [name]).peekable();
            own.peek().is_none() || own.any(|demand| demand.judge(|_| Some(tensor)).is_err())
        };
        let slots = self.slots(&self.roles(shows_a_write)?)?;
        Ok(Judge { slots, demands })
    }

    fn slots(&self, roles: &[TensorRole]) -> Result<Vec<Slot>> {
        let slots = self.tensors().zip(roles).map(|((param, tensor), &role)| {
            let start = match role {
                TensorRole::Input | TensorRole::State => Some(tensor.to_bytes()?),
                TensorRole::Counter => Some(vec![0; tensor.size_in_bytes()]),
                TensorRole::Output | TensorRole::Scratch => None,
            };
            // An input that the kernel overwrites in place needs its values back before each run.
            let is_overwritten = role == TensorRole::Input
                && self
                    .tensors()
                    .any(|other| other.0.role == Role::Out && other.1.may_overlap(tensor));
            let role = if is_overwritten { TensorRole::State } else { role };
            Ok(Slot { name: param.name, role, start: start.map(|bytes| Arc::new(bytes) as Bytes) })
        });
        slots.collect()
    }

    /// Refuses references that name no output or leave one out, before anything is compiled.
    fn check_references(&self) -> Result<()> {
        self.references.iter().try_for_each(|reference| self.check_output(reference.0))?;
        ensure!(
            self.references.iter().any(|(_, reference)| reference.is_some()),
            Invalid,
            "call `expect` for an output first: {}",
            self.outputs().join(", ")
        );
        for name in self.outputs() {
            ensure!(
                self.references.iter().any(|reference| reference.0 == name)
                    || self.declared(name).is_some_and(roles::is_workspace),
                Invalid,
                "nothing checks `{name}`; call `expect` or `ignore` for it"
            );
        }
        Ok(())
    }

    fn check_output(&self, name: &str) -> Result<()> {
        ensure!(
            self.outputs().any(|known| known == name),
            Invalid,
            "`{}` has no output `{name}`; its outputs are {}",
            K::NAME,
            self.outputs().join(", ")
        );
        Ok(())
    }
}
