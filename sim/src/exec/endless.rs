//! Proves that a loop is endless, long before the step limit would end it.
//!
//! This is Brent's cycle detection. Once a cluster has run for long, each warp saves its registers
//! at a backward branch, after twice as many iterations each time. If it comes back there with
//! memory unchanged, and the same values in every register that controls the loop, it will do so
//! until another warp changes something.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::locate::Piece;
use super::warp::{Path, Warp};
use super::{Machine, Outcome, Turn};
use crate::code::{Kernel, Op, Pc, STAGE, Slot};
use crate::lanes::{self, Lanes, Row};
use crate::{Fault, FaultKind};

/// Warps are watched once this many instructions have passed without a cluster ending.
pub(super) const WATCH_AFTER: u64 = 300_000;

/// The topological indices of the first and last instructions of a loop, inner loops included.
type Extent = (u32, u32);

/// What a launch knows of its loops.
#[derive(Default)]
pub(super) struct LoopDetector {
    /// The count of warp instructions from which it watches.
    pub from: u64,
    /// Whether a warp has saved its registers since memory last changed.
    is_watching: bool,
    /// How many changes have ended a watch. Registers saved in an earlier period prove nothing.
    period: u64,
    loops: FxHashMap<Extent, Rc<Loop>>,
}

impl LoopDetector {
    pub fn is_watching(&self) -> bool {
        self.is_watching
    }

    /// Notes that something has changed which a thread could see.
    pub fn note_change(&mut self) {
        self.period += u64::from(std::mem::take(&mut self.is_watching));
    }

    /// Whether a warp is known to repeat itself.
    pub fn is_repeating(&self, warp: &Warp) -> bool {
        warp.watch.saved.as_ref().is_some_and(|saved| saved.period == self.period && saved.repeats)
    }
}

struct Loop {
    /// The slots that feed a branch, an address, a store or anything else but arithmetic. A counter
    /// that nothing uses isn't among them.
    controlling: Vec<Slot>,
    /// Whether it has an instruction that waits for other threads, or looks for what they do.
    may_wait: bool,
}

impl Loop {
    fn new(kernel: &Kernel, (first, last): Extent) -> Self {
        let is_inside = |pc: Pc| (first..=last).contains(&kernel.code[pc as usize].topo_index);
        let inputs = kernel.inputs.iter().filter(|&&(pc, _)| is_inside(pc));
        let mut wanted: Vec<_> = inputs.map(|&(_, slot)| slot).collect();
        let (mut sources, mut may_wait) = (FxHashMap::<_, Vec<_>>::default(), false);
        for (_, instruction) in (0..).zip(&kernel.code).filter(|&(pc, _)| is_inside(pc)) {
            wanted.extend(instruction.guard.map(|guard| guard.slot));
            match &instruction.op {
                Op::Compute(op) => {
                    for result in op.result.slots() {
                        sources
                            .entry(result)
                            .or_default()
                            .extend(op.operands.iter().flat_map(|reg| reg.slots()));
                    }
                }
                Op::Load(load) => may_wait |= load.strong.is_some(),
                Op::Atomic(_) | Op::Mbarrier(_) | Op::Barrier(_) | Op::ClusterWait => {
                    may_wait = true
                }
                _ => {}
            }
        }
        let mut controlling = FxHashSet::default();
        while let Some(slot) = wanted.pop() {
            controlling.insert(slot);
            wanted.extend(sources.remove(&slot).into_iter().flatten());
        }
        Self { controlling: controlling.into_iter().collect(), may_wait }
    }
}

/// A warp's state at a backward branch.
struct Saved {
    period: u64,
    /// The branch, and the lanes that took it.
    at: (Pc, Lanes),
    others: Vec<Path>,
    rows: Vec<Row>,
    /// All that has run since lies within these.
    extent: Extent,
    /// The slot that differed last time, and most likely will again.
    last_changed: Slot,
    repeats: bool,
}

#[derive(Default)]
pub(super) struct Watch {
    iterations: u64,
    saved: Option<Box<Saved>>,
}

impl Watch {
    /// Drops the saved state at a call or a return, since stacks aren't compared.
    pub fn forget(&mut self) {
        self.saved = None;
    }
}

pub(super) const ENDLESS: &str = "a loop changes nothing that could end it";

impl Turn<'_, '_> {
    /// `lanes` are about to branch back to `target`.
    #[inline(never)]
    pub(super) fn watch_loop(&mut self, target: Pc, lanes: Lanes) -> Outcome {
        let Machine { job, loop_detector, .. } = &mut *self.machine;
        let Warp { watch, paths, registers, .. } = &mut *self.warp;
        let [first, last] = [target, self.pc].map(|pc| job.kernel.code[pc as usize].topo_index);
        watch.iterations += 1;
        watch.saved.take_if(|saved| saved.period != loop_detector.period);
        if let Some(saved) = watch.saved.as_mut() {
            saved.extent = (saved.extent.0.min(first), saved.extent.1.max(last));
            let differs = |slot: &Slot| saved.rows[*slot as usize] != *registers.row(*slot);
            if saved.repeats {
                return Ok(());
            }
            if saved.at == (self.pc, lanes)
                && !differs(&saved.last_changed)
                && saved.others == *paths
            {
                let known = loop_detector.loops.entry(saved.extent);
                let body =
                    known.or_insert_with(|| Rc::new(Loop::new(job.kernel, saved.extent))).clone();
                match body.controlling.iter().copied().find(differs) {
                    Some(last_changed) => saved.last_changed = last_changed,
                    None if body.may_wait => saved.repeats = true,
                    None => {
                        return Err(self.fault(
                            FaultKind::Timeout,
                            ENDLESS.into(),
                            "loops",
                            lanes,
                            None,
                        ));
                    }
                }
            }
        }
        // Each try is twice as long as the last, so a cycle of any length is found.
        if watch.iterations.is_power_of_two()
            && !watch.saved.as_ref().is_some_and(|one| one.repeats)
        {
            loop_detector.is_watching = true;
            watch.saved = Some(Box::new(Saved {
                period: loop_detector.period,
                at: (self.pc, lanes),
                others: paths.clone(),
                rows: registers.rows.clone(),
                extent: (first, last),
                last_changed: 0,
                repeats: false,
            }));
        }
        Ok(())
    }

    /// Notes a store as a change, unless it writes the bytes that are there already.
    #[cold]
    pub(super) fn watch_store(&mut self, piece: &Piece, len: u32) {
        let (bytes, registers) = self.bytes(piece.target);
        let is_same = lanes::each(piece.lanes).all(|lane| {
            let staged = (STAGE..).flat_map(|slot| registers.row(slot)[lane].to_le_bytes());
            bytes.data[piece.at(lane)..][..len as usize]
                .iter()
                .copied()
                .eq(staged.take(len as usize))
        });
        if !is_same {
            self.machine.loop_detector.note_change();
        }
    }
}

impl Machine<'_> {
    /// Names a thread for each of the first few loops that warps are caught in.
    pub(super) fn endless_loops<'w>(&self, warps: impl Iterator<Item = (u32, &'w Warp)>) -> Fault {
        let mut seen = FxHashSet::default();
        let caught = warps.filter(|(_, warp)| self.loop_detector.is_repeating(warp));
        let accesses = caught.filter_map(|(cluster, warp)| {
            let (pc, lanes) = warp.watch.saved.as_ref()?.at;
            let thread = warp.id + lanes::first(lanes) as u32;
            seen.insert(pc).then(|| self.job.access("loops", cluster, thread, pc))
        });
        let summary = format!("{ENDLESS}, and no thread that could end it is able to run");
        Fault::new(FaultKind::Timeout, summary, None, accesses.take(4).collect())
    }
}
