//! The `wgmma`s that a warpgroup has in flight, and the checks on their registers; and
//! `setmaxnreg`.
//!
//! Each warp computes its 16 rows of a `wgmma` when it comes to it. The four share one event, so a
//! wait in any of them ends the reads of all, as CUTLASS's pipelines assume.

use std::collections::VecDeque;

use super::warp::State;
use super::{Outcome, Turn};
use crate::check::order::NodeId;
use crate::code::{OperandA, Pc, RegisterUse, Slot, Warpgroup, Wgmma};
use crate::lanes::ALL;
use crate::{Fault, FaultKind};

pub(super) const WARPS: usize = 4;

/// What the four warps share.
#[derive(Default)]
pub(super) struct Group {
    /// The completion of each `wgmma`, which implies that of the earlier ones.
    events: Vec<NodeId>,
    issued: [usize; WARPS],
}

/// The last use of a register.
#[derive(Clone, Copy, Default)]
struct RegisterTag {
    /// It is in flight until this many `wgmma`s are complete.
    until: usize,
    pc: Pc,
    /// The columns of the `wgmma` that accumulates in it, or 0 if it holds part of A.
    columns: usize,
    /// Whether no `mov` has copied it. If one has, `ptxas` may mean the copy, so it may be
    /// overwritten.
    is_only_copy: bool,
    /// How many `wgmma.fence`s the warp must have executed before a `wgmma` may use it.
    fences_needed: u64,
}

/// One warp's `wgmma`s.
#[derive(Default)]
pub(super) struct WgmmaState {
    /// How many had been issued at each commit that no wait has covered.
    groups: VecDeque<usize>,
    complete: usize,
    fences: u64,
    /// Whether there has been a fence since the last commit or wait.
    is_fenced: bool,
    tags: Vec<RegisterTag>,
    /// What `setmaxnreg` last left each thread.
    registers: Option<u32>,
}

impl WgmmaState {
    fn tag(&mut self, slot: Slot) -> &mut RegisterTag {
        if self.tags.len() <= slot as usize {
            self.tags.resize(slot as usize + 1, RegisterTag::default());
        }
        &mut self.tags[slot as usize]
    }

    fn in_flight(&mut self, slot: Slot) -> Option<RegisterTag> {
        Some(*self.tag(slot)).filter(|tag| tag.until > self.complete)
    }
}

const WAIT: &str = "`wgmma.commit_group`, then a `wgmma.wait_group` that covers it,";

impl Turn<'_, '_> {
    /// Says whether the warp goes on. If not, it will try again when other warps have run.
    pub(super) fn warpgroup(&mut self, op: &Warpgroup) -> Outcome<bool> {
        let first = self.warp.index() / WARPS * WARPS;
        if first + WARPS > self.machine.job.geometry.block_warps() as usize {
            let summary =
                "a warpgroup instruction needs four warps, and the block ends before the fourth";
            return Err(self.fault(FaultKind::Barrier, summary.into(), "executes it", ALL, None));
        }
        let own = self.warp.index() % WARPS;
        let issued = self.group().issued[own];
        let wgmmas = &mut self.warp.wgmmas;
        match *op {
            Warpgroup::Fence => (wgmmas.fences, wgmmas.is_fenced) = (wgmmas.fences + 1, true),
            Warpgroup::Commit => {
                wgmmas.is_fenced = false;
                wgmmas.groups.push_back(issued);
                self.machine.host_memory.charge(2 * size_of::<usize>())?;
            }
            Warpgroup::Multiply(ref wgmma) => {
                self.claim_registers(wgmma, issued + 1);
                let event = self.event_of_wgmma(issued);
                self.group().issued[own] += 1;
                self.machine.note_change();
                self.wgmma(wgmma, event)?;
            }
            Warpgroup::Wait(groups) => return Ok(self.wait_for_wgmmas(groups as usize)),
            Warpgroup::SetRegisters { count, increases } => {
                return self.set_registers(count, increases);
            }
        }
        Ok(true)
    }

    fn group(&mut self) -> &mut Group {
        &mut self.blocks[self.warp.rank()].warpgroups[self.warp.index() / WARPS]
    }

    fn event_of_wgmma(&mut self, index: usize) -> NodeId {
        if self.group().events.len() == index {
            let previous = self.group().events.last().copied().unwrap_or(0);
            let event = self.machine.order.event(self.cluster.serial, previous);
            self.group().events.push(event);
        }
        self.group().events[index]
    }

    fn wait_for_wgmmas(&mut self, pending: usize) -> bool {
        let Some(last) = self.warp.wgmmas.groups.len().checked_sub(pending + 1) else {
            return true;
        };
        let count = self.warp.wgmmas.groups[last];
        if self.group().issued.iter().any(|&issued| issued < count) {
            return self.wait(ALL, State::Polling);
        }
        if let Some(&event) = self.group().events[..count].last() {
            self.warp.learn(&mut self.machine.order, ALL, event, false);
        }
        self.warp.wgmmas.groups.drain(..=last);
        self.warp.wgmmas.complete = count;
        true
    }

    /// Checks that a `wgmma` may use its registers, and holds them until `until` `wgmma`s are
    /// complete.
    fn claim_registers(&mut self, wgmma: &Wgmma, until: usize) {
        let factors = if let OperandA::Registers(a) = &wgmma.a { &a[..] } else { &[] };
        let factors = factors.iter().map(|reg| (reg.low, 0));
        let (wgmmas, pc) = (&mut self.warp.wgmmas, self.pc);
        let (mut unfenced, mut busy) = (wgmmas.fences == 0, None);
        for (slot, columns) in factors.chain(wgmma.d.iter().map(|reg| (reg.low, wgmma.columns))) {
            // Compilers sink arithmetic past the fence, so one anywhere in the group will do.
            unfenced |= wgmmas.tag(slot).fences_needed > wgmmas.fences && !wgmmas.is_fenced;
            // `wgmma`s of one shape may chain their accumulators. Another shape needs a fence, and
            // a register is never A to one and an accumulator to another.
            let clashes = |tag: &RegisterTag| {
                let one_is_a = tag.columns == 0 || columns == 0;
                tag.columns != columns && (one_is_a || !wgmmas.is_fenced)
            };
            let tag = wgmmas.tags[slot as usize];
            if busy.is_none() && tag.until > wgmmas.complete && clashes(&tag) {
                busy = Some(tag);
            }
            *wgmmas.tag(slot) =
                RegisterTag { until, pc, columns, is_only_copy: true, fences_needed: 0 };
        }
        if let Some(tag) = busy {
            self.report_registers(
                "a `wgmma` uses the registers of another in flight",
                Some(tag),
                WAIT,
            );
        }
        if unfenced {
            let summary = "nothing orders a `wgmma` after the earlier uses of its registers";
            self.report_registers(summary, None, "`wgmma.fence` before it");
        }
    }

    pub(super) fn use_registers(&mut self, RegisterUse { reads, writes, is_move }: &RegisterUse) {
        let wgmmas = &mut self.warp.wgmmas;
        if *is_move
            && let Some(tag) =
                reads.iter().map(|&slot| *wgmmas.tag(slot)).max_by_key(|tag| tag.until)
        {
            reads.iter().for_each(|&slot| wgmmas.tag(slot).is_only_copy = false);
            writes
                .iter()
                .for_each(|&slot| *wgmmas.tag(slot) = RegisterTag { is_only_copy: false, ..tag });
            return;
        }
        let read =
            reads.iter().find_map(|&slot| wgmmas.in_flight(slot).filter(|tag| tag.columns > 0));
        let written =
            writes.iter().find_map(|&slot| wgmmas.in_flight(slot).filter(|tag| tag.is_only_copy));
        let fresh = RegisterTag { fences_needed: wgmmas.fences + 1, ..RegisterTag::default() };
        writes.iter().for_each(|&slot| *wgmmas.tag(slot) = fresh);
        if read.is_some() {
            self.report_registers("the accumulators of a `wgmma` in flight are read", read, WAIT);
        } else if written.is_some() {
            self.report_registers("a register of a `wgmma` in flight is written", written, WAIT);
        }
    }

    #[cold]
    fn report_registers(&mut self, summary: &str, wgmma: Option<RegisterTag>, remedy: &str) {
        // One missing wait would otherwise be reported for each accumulator.
        let key = wgmma.map_or(self.pc, |tag| tag.pc);
        if self.machine.findings.wants_race(key, key) {
            let mut accesses = vec![self.access("uses them", ALL, self.pc)];
            accesses.extend(wgmma.map(|tag| self.access("issues the `wgmma`", ALL, tag.pc)));
            let fault = Fault::new(FaultKind::Race, summary, None, accesses).advising(remedy);
            self.machine.add_race(key, key, fault);
        }
    }

    /// An increase waits until other warps of the block have given up as many registers.
    fn set_registers(&mut self, count: u32, increases: bool) -> Outcome<bool> {
        let Some(budget) = self.machine.job.kernel.register_budget else { return Ok(true) };
        let own = self.warp.wgmmas.registers;
        let held = own.unwrap_or(budget.count);
        if (own.is_some() || budget.is_exact) && count != held && increases != (count > held) {
            let verb = if increases { "inc" } else { "dec" };
            let summary =
                format!("`setmaxnreg.{verb}` takes a thread from {held} registers to {count}");
            return Err(self.fault(FaultKind::Trap, summary, "executes it", ALL, None));
        }
        let spare = &mut self.blocks[self.warp.rank()].spare_registers;
        let Some(left) = (*spare + held).checked_sub(count) else {
            return Ok(self.wait(ALL, State::Polling));
        };
        (*spare, self.warp.wgmmas.registers) = (left, Some(count));
        self.machine.note_change();
        Ok(true)
    }
}
