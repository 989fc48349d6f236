//! Checks of launches that follow one another with no wait between.
//!
//! A plan can be right when it runs alone and wrong in an engine: if it leaves a counter set, if
//! it depends on something that a graph doesn't replay, or if a dependent launch waits too late.

use itertools::Itertools;
use kdsl::{DType, Role};
use kdsl_runtime::{Grid, Handwritten, Language, Launch, Queue, RawArg, Tensor};

use super::Trial;
use crate::harness::{Failure, Plan, Result, TensorRole, Tensors};

/// Few enough blocks to leave the next launch most of the card.
const FEED_GRID: Grid = Grid::new(8, 128);

impl Trial<'_> {
    /// Runs `plan` on each set of prepared tensors in turn, on a GPU as one graph, and judges all.
    pub fn check_replay(&self, plan: &dyn Plan, sets: &[&Tensors]) -> Result<(), Failure> {
        // A set may come twice, and its state would then take two steps.
        let is_state = |name: &str| {
            self.judge.slots.iter().any(|of| of.name == name && of.role == TensorRole::State)
        };
        let own_state =
            |name: &str, of: &Tensor| if is_state(name) { of.duplicate() } else { Ok(of.clone()) };
        let has_state = self.tensors.names.iter().any(|name| is_state(name));
        let copies: Vec<_> =
            sets.iter().filter(|_| has_state).map(|set| set.replaced(own_state)).try_collect()?;
        let sets = if has_state { copies.iter().collect() } else { sets.to_vec() };

        let distinct = || sets.iter().unique_by(|&&set| std::ptr::from_ref(set));
        let launches = |queue: &Queue| sets.iter().try_for_each(|set| plan.launch(queue, set));
        let graph = (!plan.is_eager()).then(|| self.queue.capture(launches)).transpose()?;
        distinct().try_for_each(|set| self.judge.reset(&set.all))?;
        graph.map_or_else(|| launches(&self.queue), |graph| graph.launch(&self.queue))?;
        self.queue.synchronize()?;
        distinct().try_for_each(|set| self.judge(set).map(drop))
    }

    /// On a dependent queue, judges `plan` with other launches in flight beside its own.
    pub fn check_dependent(&self, plan: &dyn Plan, tensors: &Tensors) -> Result<(), Failure> {
        if !self.queue.options().dependent || plan.is_eager() {
            return Ok(());
        }
        let recording = self.queue.record(|queue| plan.launch(queue, tensors))?;
        // The simulator checks every launch's wait, whatever came before. There, only the step from
        // a plan's last launch back to its first is left to try.
        let is_sim = self.queue.device().is_some_and(|device| device.is_sim());
        if !is_sim {
            let weights = recording.launches().flat_map(Launch::tensors);
            let weights =
                weights.filter(|arg| arg.1 == Role::Weights).map(|arg| arg.2).collect_vec();
            self.check_fed(plan, tensors, &weights)
                .map_err(|failure| failure.when("behind a launch that writes its inputs"))?;
        }
        if !is_sim || recording.launches().count() > 1 {
            self.check_replay(plan, &[tensors, tensors])
                .map_err(|failure| failure.when("launched twice with no wait"))?;
        }
        Ok(())
    }

    /// Runs `plan` behind a launch that is slow to write its activations and poison its outputs.
    /// What it reads too early is poison, and what it writes too early is lost.
    fn check_fed(
        &self,
        plan: &dyn Plan,
        tensors: &Tensors,
        weights: &[&Tensor],
    ) -> Result<(), Failure> {
        self.judge.reset(&tensors.all)?;
        let fed = tensors.duplicate()?;
        let is_weights =
            |name: &str| weights.iter().any(|view| view.shares_storage(&tensors[name]));
        let mut copies = Vec::new();
        for name in self.judge.slots.iter().map(|slot| slot.name).filter(|name| !is_weights(name)) {
            let (to, from) = (&fed[name], &tensors[name]);
            to.poison()?;
            copies.push([to.address(), from.address(), to.size_in_bytes() as u64]);
        }
        let bytes: &[u8] = bytemuck::cast_slice(&copies);
        let table = self.queue.zeros(DType::U8, &[bytes.len()])?;
        table.write_bytes(bytes)?;
        let feed = Handwritten::new(Language::Cuda, include_str!("feed.cu"), "feed");
        let args = [RawArg::In("copies", &table), RawArg::I32(copies.len() as i32)];
        let launches = |queue: &Queue| -> Result<()> {
            // SAFETY: each row of the table is two whole allocations of one size, and those
            // outlive the graph.
            unsafe { queue.launch_raw(&feed, FEED_GRID, &args) }?;
            plan.launch(queue, &fed)
        };
        // Launches from the host come too far apart to overlap, so these run as a graph.
        self.queue.capture(launches)?.launch(&self.queue)?;
        self.queue.synchronize()?;
        self.judge(&fed).map(drop)
    }
}
