//! Runs a warp until all its lanes wait or have exited.

use super::warp::{Path, State};
use super::{Outcome, Turn};
use crate::FaultKind;
use crate::check::order::{LaneGroup, MAX_NODES, MAX_TIME};
use crate::code::{Guard, Op, Pc, Reg};
use crate::lanes::{self, Lanes};

impl Turn<'_, '_> {
    pub(super) fn run(&mut self) -> Outcome {
        let code = &self.machine.job.kernel.code;
        // A kernel with no loop can fill the graph too, given enough blocks.
        self.check_order(self.warp.alive)?;
        loop {
            self.finish_collectives()?;
            let ready =
                self.warp.paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
            let Some((first, _)) = ready.min_by_key(|(_, path)| code[path.pc as usize].topo_index)
            else {
                return Ok(());
            };
            let path = self.warp.paths.swap_remove(first);
            let next = self
                .warp
                .paths_in(State::Ready)
                .map(|other| code[other.pc as usize].topo_index)
                .min();
            self.run_path(path, next.unwrap_or(u32::MAX))?;
        }
    }

    /// Runs a path until it diverges, waits, or catches up with the path at topological index
    /// `limit`.
    fn run_path(&mut self, Path { mut pc, lanes, .. }: Path, limit: u32) -> Outcome {
        let code = &self.machine.job.kernel.code[..];
        let threads = u64::from(lanes.count_ones());
        loop {
            let instruction = &code[pc as usize];
            if instruction.topo_index >= limit {
                self.warp.park(pc, lanes, State::Ready);
                return Ok(());
            }
            self.pc = pc;
            if instruction.counted {
                self.machine.counters.warp_instructions += 1;
                self.machine.counters.thread_instructions += threads;
            }
            let active = match instruction.guard {
                None => lanes,
                Some(guard) => self.guarded(guard, lanes)?,
            };
            let goes_on = match &instruction.op {
                _ if active == 0 => true,
                Op::Compute(op) => {
                    self.warp.registers.compute(op, active, active == self.warp.alive);
                    true
                }
                &Op::Branch(target) => {
                    let state = self.jump(target, active)?;
                    if active == lanes && state == State::Ready {
                        pc = target;
                        continue;
                    }
                    self.warp.park(target, active, state);
                    false
                }
                op => self.execute(op, active)?,
            };
            pc += 1;
            if !goes_on {
                self.warp.park(pc, lanes & !active, State::Ready);
                return Ok(());
            }
        }
    }

    /// Says whether the lanes go on to the next instruction. If not, they have been parked or have
    /// exited.
    fn execute(&mut self, op: &Op, lanes: Lanes) -> Outcome<bool> {
        match op {
            Op::Load(load) => self.load(load, lanes)?,
            Op::Store(store) => self.store(store, lanes)?,
            Op::Atomic(atomic) => self.atomic(atomic, lanes)?,
            Op::AsyncCopy(copy) => self.async_copy(copy, lanes)?,
            Op::AsyncCommit => self.warp.copies.commit(lanes),
            Op::AsyncWait(groups) => self.async_wait(*groups, lanes),
            Op::Mbarrier(op) => return self.mbarrier(op, lanes),
            Op::BulkCopy(copy) => self.bulk_copy(copy, lanes)?,
            Op::BulkCommit => self.warp.bulk.commit(lanes),
            &Op::BulkWait { groups, only_reads } => self.bulk_wait(groups, only_reads, lanes),
            Op::CopyMap(addresses) => self.copy_map(**addresses, lanes)?,
            Op::Warpgroup(op) => return self.warpgroup(op),
            Op::UseRegisters(uses) => self.use_registers(uses),
            Op::ProxyFence(fence) => self.proxy_fence(*fence, lanes)?,
            &Op::RequireAligned { values, to } => self.require_matrix_aligned(values, to, lanes)?,
            Op::Fence(strong) => self.fence(*strong, lanes),
            Op::ClusterArrive { release } => self.cluster_arrive(*release, lanes)?,
            Op::WaitForPredecessor => self.warp.past_grid_wait |= lanes,
            Op::ActiveMask(result) => self.broadcast(*result, lanes.into(), lanes),
            Op::Clock(result) => {
                self.broadcast(*result, self.machine.counters.warp_instructions, lanes)
            }
            Op::Compute(_) | Op::Branch(_) | Op::Nothing => {}
            Op::Collective(collective) => return self.collective(collective, lanes),
            Op::Matrix(matrix) => return self.matrix(matrix, lanes),
            Op::Call(call) => {
                self.warp.watch.forget();
                return self.call(call, lanes);
            }
            Op::Barrier(_) => return Ok(self.wait(lanes, State::AtBarrier)),
            Op::ClusterWait => return Ok(self.wait(lanes, State::AtCluster)),
            Op::BranchTable { index, targets } => {
                return self.branch_table(*index, targets, lanes).map(|()| false);
            }
            Op::Return => {
                self.warp.watch.forget();
                self.return_from_call(lanes);
                return Ok(false);
            }
            Op::Exit => {
                self.warp.alive &= !lanes;
                return Ok(false);
            }
            Op::Trap => {
                return Err(self.fault(
                    FaultKind::Trap,
                    "the kernel trapped".into(),
                    "traps",
                    lanes,
                    None,
                ));
            }
        }
        Ok(true)
    }

    /// Leaves lanes waiting at this instruction. They don't go on, so it gives `false`.
    pub(super) fn wait(&mut self, lanes: Lanes, state: State) -> bool {
        self.warp.park(self.pc, lanes, state);
        false
    }

    fn broadcast(&mut self, result: Reg, value: u64, lanes: Lanes) {
        lanes::each(lanes).for_each(|lane| self.warp.registers.set(result, lane, value, 0));
    }

    #[inline]
    fn guarded(&mut self, guard: Guard, lanes: Lanes) -> Outcome<Lanes> {
        self.require_defined(Reg::word(guard.slot), lanes, "a branch or a guard")?;
        let set = lanes::matching(self.warp.registers.row(guard.slot), |predicate| predicate != 0);
        Ok(lanes & if guard.negated { !set } else { set })
    }

    /// The state in which lanes reach a branch's target. A backward branch also checks the step
    /// limit, and looks for endless loops and spin-waits.
    #[inline]
    fn jump(&mut self, target: Pc, lanes: Lanes) -> Outcome<State> {
        let code = &self.machine.job.kernel.code;
        if code[target as usize].topo_index > code[self.pc as usize].topo_index {
            return Ok(State::Ready);
        }
        self.check_deadline(lanes)?;
        if self.machine.counters.warp_instructions > self.machine.loop_detector.from {
            self.watch_loop(target, lanes)?;
        }
        Ok(if self.warp.spin.iterate(self.machine.strong_writes) {
            State::Yielded
        } else {
            State::Ready
        })
    }

    #[inline]
    pub(super) fn check_deadline(&mut self, lanes: Lanes) -> Outcome {
        if self.machine.counters.warp_instructions <= self.machine.deadline {
            return self.check_order(lanes);
        }
        let limit = self.machine.job.launch.step_limit;
        let summary = format!("no block ended within the limit of {limit} steps");
        Err(self.fault(FaultKind::Timeout, summary, "still loops", lanes, None))
    }

    #[inline]
    fn check_order(&mut self, lanes: Lanes) -> Outcome {
        if !self.machine.order.exhausted() {
            return Ok(());
        }
        let summary = format!(
            "the launch is past the race check's limit of {MAX_NODES} fences and releases, or of \
             {MAX_TIME} barriers and atomics"
        );
        Err(self.fault(FaultKind::Timeout, summary, "still runs", lanes, None))
    }

    fn branch_table(&mut self, index: Reg, targets: &[Pc], lanes: Lanes) -> Outcome {
        self.require_defined(index, lanes, "a branch")?;
        for lane in lanes::each(lanes) {
            let index = self.warp.registers.get(index, lane);
            let Some(&target) = targets.get(index as usize) else {
                let summary = format!("a branch to entry {index} of a table of {}", targets.len());
                return Err(self.fault(
                    FaultKind::OutOfBounds,
                    summary,
                    "branches",
                    1 << lane,
                    None,
                ));
            };
            let state = self.jump(target, 1 << lane)?;
            self.warp.park(target, 1 << lane, state);
        }
        Ok(())
    }

    pub(super) fn lane_group(&self, lanes: Lanes) -> LaneGroup {
        self.cluster.lane_group(&self.blocks[self.warp.rank()], self.warp, lanes)
    }
}
