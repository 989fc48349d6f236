//! What is in flight in a warpgroup, and which registers that puts out of reach.
//!
//! Each warp computes its 16 rows of a `wgmma` when it comes to it. The four share one event, so a
//! wait in any of them ends the reads of all, as CUTLASS's pipelines assume.

use std::collections::VecDeque;

use super::warp::State;
use super::{Outcome, Turn};
use crate::check::order::NodeId;
use crate::code::{Factor, Pc, RegisterUse, Slot, Warpgroup, Wgmma};
use crate::lanes::ALL;
use crate::{Fault, FaultKind};

pub(super) const WARPS: usize = 4;

/// What the four warps share.
#[derive(Default)]
pub(super) struct Group {
    /// The completion of each product, which implies that of the earlier ones.
    events: Vec<NodeId>,
    issued: [usize; WARPS],
}

/// The last use of a register.
#[derive(Clone, Copy, Default)]
struct Tag {
    /// It is in flight until this many products are complete.
    until: usize,
    pc: Pc,
    /// The columns of the product that accumulates in it, or 0 if that only reads it.
    columns: usize,
    /// Whether the product's value lives only here, and so must not be overwritten.
    is_sole: bool,
    /// How many fences must have been executed before a product may use it.
    fences_needed: u64,
}

/// One warp's products.
#[derive(Default)]
pub(super) struct Products {
    /// How many had been issued at each commit that no wait has covered.
    groups: VecDeque<usize>,
    complete: usize,
    fences: u64,
    /// Whether there has been a fence since the last commit or wait.
    is_fenced: bool,
    tags: Vec<Tag>,
    /// What `setmaxnreg` last left each thread.
    registers: Option<u32>,
}

impl Products {
    fn tag(&mut self, slot: Slot) -> &mut Tag {
        if self.tags.len() <= slot as usize {
            self.tags.resize(slot as usize + 1, Tag::default());
        }
        &mut self.tags[slot as usize]
    }

    fn in_flight(&mut self, slot: Slot) -> Option<Tag> {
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
        let products = &mut self.warp.products;
        match *op {
            Warpgroup::Fence => (products.fences, products.is_fenced) = (products.fences + 1, true),
            Warpgroup::Commit => {
                products.is_fenced = false;
                products.groups.push_back(issued);
                self.machine.room.take(2 * size_of::<usize>())?;
            }
            Warpgroup::Multiply(ref product) => {
                self.claim_registers(product, issued + 1);
                let event = self.event_of_product(issued);
                self.group().issued[own] += 1;
                self.machine.note_change();
                self.wgmma(product, event)?;
            }
            Warpgroup::Wait(groups) => return Ok(self.await_products(groups as usize)),
            Warpgroup::SetRegisters { count, increases } => {
                return self.set_registers(count, increases);
            }
        }
        Ok(true)
    }

    fn group(&mut self) -> &mut Group {
        &mut self.blocks[self.warp.rank()].warpgroups[self.warp.index() / WARPS]
    }

    fn event_of_product(&mut self, index: usize) -> NodeId {
        if self.group().events.len() == index {
            let previous = self.group().events.last().copied().unwrap_or(0);
            let event = self.machine.order.event(self.cluster.serial, previous);
            self.group().events.push(event);
        }
        self.group().events[index]
    }

    fn await_products(&mut self, pending: usize) -> bool {
        let Some(last) = self.warp.products.groups.len().checked_sub(pending + 1) else {
            return true;
        };
        let count = self.warp.products.groups[last];
        if self.group().issued.iter().any(|&issued| issued < count) {
            return self.wait(ALL, State::Polling);
        }
        if let Some(&event) = self.group().events[..count].last() {
            self.warp.learn(&mut self.machine.order, ALL, event, false);
        }
        self.warp.products.groups.drain(..=last);
        self.warp.products.complete = count;
        true
    }

    /// Checks that a product may use its registers, which are then its own until `until`.
    fn claim_registers(&mut self, product: &Wgmma, until: usize) {
        let factors = if let Factor::Registers(a) = &product.a { &a[..] } else { &[] };
        let factors = factors.iter().map(|reg| (reg.low, 0));
        let (products, pc) = (&mut self.warp.products, self.pc);
        let (mut unfenced, mut busy) = (products.fences == 0, None);
        for (slot, columns) in factors.chain(product.d.iter().map(|reg| (reg.low, product.columns)))
        {
            // Compilers sink arithmetic past the fence, so one anywhere in the group will do.
            unfenced |= products.tag(slot).fences_needed > products.fences && !products.is_fenced;
            // `wgmma`s of one shape may chain their accumulators. Another shape needs a fence, and
            // a register is never A to one and an accumulator to another.
            let clashes = |tag: &Tag| {
                let one_is_a = tag.columns == 0 || columns == 0;
                tag.columns != columns && (one_is_a || !products.is_fenced)
            };
            let tag = products.tags[slot as usize];
            if busy.is_none() && tag.until > products.complete && clashes(&tag) {
                busy = Some(tag);
            }
            *products.tag(slot) = Tag { until, pc, columns, is_sole: true, fences_needed: 0 };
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
        let products = &mut self.warp.products;
        if *is_move
            && let Some(tag) =
                reads.iter().map(|&slot| *products.tag(slot)).max_by_key(|tag| tag.until)
        {
            reads.iter().for_each(|&slot| products.tag(slot).is_sole = false);
            writes.iter().for_each(|&slot| *products.tag(slot) = Tag { is_sole: false, ..tag });
            return;
        }
        let read =
            reads.iter().find_map(|&slot| products.in_flight(slot).filter(|tag| tag.columns > 0));
        let written =
            writes.iter().find_map(|&slot| products.in_flight(slot).filter(|tag| tag.is_sole));
        let fresh = Tag { fences_needed: products.fences + 1, ..Tag::default() };
        writes.iter().for_each(|&slot| *products.tag(slot) = fresh);
        if read.is_some() {
            self.report_registers("the accumulators of a `wgmma` in flight are read", read, WAIT);
        } else if written.is_some() {
            self.report_registers("a register of a `wgmma` in flight is written", written, WAIT);
        }
    }

    #[cold]
    fn report_registers(&mut self, summary: &str, product: Option<Tag>, remedy: &str) {
        // One missing wait would otherwise be reported for each accumulator.
        let key = product.map_or(self.pc, |tag| tag.pc);
        if self.machine.findings.wants_race(key, key) {
            let mut accesses = vec![self.access("uses them", ALL, self.pc)];
            accesses.extend(product.map(|tag| self.access("issues the `wgmma`", ALL, tag.pc)));
            let fault = Fault::new(FaultKind::Race, summary, None, accesses).advising(remedy);
            self.machine.add_race(key, key, fault);
        }
    }

    /// An increase waits until other warps of the block have given up as many registers.
    fn set_registers(&mut self, count: u32, increases: bool) -> Outcome<bool> {
        let Some(budget) = self.machine.job.kernel.register_budget else { return Ok(true) };
        let own = self.warp.products.registers;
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
        (*spare, self.warp.products.registers) = (left, Some(count));
        self.machine.note_change();
        Ok(true)
    }
}
