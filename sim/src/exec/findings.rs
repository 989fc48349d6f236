//! Describes faults, and decides which of them to report.

use rustc_hash::{FxHashMap, FxHashSet};

use super::advice::{SYNC_BLOCK, SYNC_WARP};
use super::registers::Origin;
use super::stage::staged;
use super::{Job, Machine, Outcome, Stop, Turn};
use crate::check::{BLOCK_SHIFT, ThreadId};
use crate::code::{Pc, Reg};
use crate::lanes::{self, Lanes};
use crate::special::unflatten;
use crate::{Access, Fault, FaultKind, Place, SourceLine, Space};

const MAX_RACES: usize = 8;
/// Once a warp has been abandoned, others may spin on it for ever. They get this many more steps.
const GRACE_STEPS: u64 = 4_000_000;

#[derive(Default)]
pub(super) struct Findings {
    races: Vec<Fault>,
    racing: FxHashSet<(Pc, Pc)>,
    /// For a pair that has so far raced only within a warp, its place in `races`.
    within_warp: FxHashMap<(Pc, Pc), usize>,
    pub suppressed: Vec<Fault>,
    /// The first use of an undefined value.
    undefined: Option<Fault>,
    /// A cluster, and the load behind the first undefined value that it put in shared or local
    /// memory.
    first_copied: Option<(u32, Origin)>,
    fatal: Option<Fault>,
}

impl Findings {
    pub fn has_race(&self) -> bool {
        !self.races.is_empty()
    }

    /// Whether a race between these instructions is new, and there is room to report it.
    pub fn wants_race(&self, a: Pc, b: Pc) -> bool {
        self.races.len() < MAX_RACES && !self.racing.contains(&(a.min(b), a.max(b)))
    }

    /// Notes that a pair races between warps too, so that `__syncwarp()` would not be enough.
    pub fn widen_race(&mut self, a: Pc, b: Pc) {
        if let Some(index) = self.within_warp.remove(&(a.min(b), a.max(b)))
            && needs_only_sync_warp(&self.races[index])
        {
            self.races[index] = self.races[index].clone().advising(SYNC_BLOCK);
        }
    }

    /// Whether a warp may have been abandoned part of the way through.
    pub fn has_undefined(&self) -> bool {
        self.undefined.is_some()
    }

    /// The faults, causes first, without those that are likely to be mere consequences.
    pub fn into_faults(self) -> Vec<Fault> {
        let Self { mut races, undefined, fatal, .. } = self;
        // A read that races with the first write finds nothing there yet.
        if races.is_empty() {
            let divergent =
                |fault: &Fault| fault.kind == FaultKind::Barrier && fault.summary == DIVERGENT;
            return fatal.clone().filter(divergent).or(undefined).or(fatal).into_iter().collect();
        }
        // Stores that collide in global memory can't explain undefined shared or local memory.
        let is_unexplained = |fault: &Fault| {
            matches!(space(fault), Some(Space::Shared | Space::Local))
                && races
                    .iter()
                    .all(|race| race.summary == TWO_WRITES && space(race) == Some(Space::Global))
        };
        let unexplained = undefined.clone().filter(is_unexplained);
        races.extend(unexplained);
        match fatal {
            Some(fault) if fault.summary == DIVERGENT => races.insert(0, fault),
            Some(fault) if undefined.is_none() => races.push(fault),
            _ => {}
        }
        races
    }
}

fn space(fault: &Fault) -> Option<Space> {
    fault.place.as_ref().map(|place| place.space)
}

fn needs_only_sync_warp(race: &Fault) -> bool {
    race.advice.as_ref().is_some_and(|advice| advice.starts_with(SYNC_WARP))
}

/// Whether two races are on one variable, between the same lines of the kernel's own body. Which
/// access came first, and whether it was a read or a write, doesn't change what would order them.
fn is_same_in_source(a: &Fault, b: &Fault) -> bool {
    let is_same = |(a, b): (&Access, &Access)| {
        a.site.source.last() == b.site.source.last() && !a.site.source.is_empty()
    };
    let is_plain = |race: &Fault| race.summary == TWO_WRITES || race.summary == READ_AND_WRITE;
    let [a_name, b_name] = [a, b].map(|race| race.place.as_ref().map(|place| &place.name));
    (a.summary == b.summary || is_plain(a) && is_plain(b))
        && a_name == b_name
        && (a.accesses.iter().zip(&b.accesses).all(is_same)
            || a.accesses.iter().rev().zip(&b.accesses).all(is_same))
}

pub(super) const TWO_WRITES: &str = "nothing orders two writes";
pub(super) const READ_AND_WRITE: &str = "nothing orders a read and a write";

/// Lanes that skip a barrier run ahead, so this fault explains the others found before it.
pub(super) const DIVERGENT: &str = "lanes of one warp wait at different barriers";

impl Job<'_> {
    /// Names a thread of the `cluster`th cluster to run.
    pub(super) fn access(
        &self,
        action: &'static str,
        cluster: u32,
        thread: ThreadId,
        pc: Pc,
    ) -> Access {
        Access {
            action,
            block: self.geometry.block(cluster, thread >> BLOCK_SHIFT),
            thread: unflatten((thread % (1 << BLOCK_SHIFT)).into(), self.launch.block),
            site: self.lines.site(self.kernel.positions[pc as usize]),
        }
    }
}

impl Machine<'_> {
    /// Records a race between two instructions, as suppressed if the launch lists it.
    pub(super) fn add_race(&mut self, a: Pc, b: Pc, fault: Fault) {
        let findings = &mut self.findings;
        findings.racing.insert((a.min(b), a.max(b)));
        let sites = [fault.accesses.first(), fault.accesses.last()];
        let is_at = |lines: [&SourceLine; 2]| {
            sites
                .iter()
                .zip(lines)
                .all(|(access, line)| access.is_some_and(|one| one.site.is_at(line)))
        };
        let is_known =
            self.job.launch.suppressed.iter().any(|[a, b]| is_at([a, b]) || is_at([b, a]));
        if is_known {
            findings.suppressed.push(fault);
            return;
        }
        // Unrolling and inlining make many pairs of instructions from one pair of source lines.
        let is_in_warp = needs_only_sync_warp(&fault);
        let repeated = findings.races.iter().position(|known| {
            is_same_in_source(known, &fault)
                && (known.advice == fault.advice || is_in_warp || needs_only_sync_warp(known))
        });
        if is_in_warp {
            let index = repeated.unwrap_or(findings.races.len());
            findings.within_warp.insert((a.min(b), a.max(b)), index);
        }
        match repeated.map(|index| &mut findings.races[index]) {
            None => findings.races.push(fault),
            Some(known) if needs_only_sync_warp(known) && !is_in_warp => *known = fault,
            Some(_) => {}
        }
    }

    pub(super) fn fail(&mut self, fault: Fault) -> Stop {
        self.findings.fatal = Some(fault);
        Stop::Launch
    }
}

impl Turn<'_, '_> {
    /// Names the first of `lanes`, at the instruction `pc`.
    pub(super) fn access(&self, action: &'static str, lanes: Lanes, pc: Pc) -> Access {
        self.machine.job.access(action, self.cluster.serial, self.thread(lanes::first(lanes)), pc)
    }

    /// Ends the launch with a fault of the first of `lanes` at this instruction.
    #[cold]
    pub(super) fn fault(
        &mut self,
        kind: FaultKind,
        summary: String,
        action: &'static str,
        lanes: Lanes,
        place: Option<Place>,
    ) -> Stop {
        let accesses = vec![self.access(action, lanes, self.pc)];
        self.machine.fail(Fault::new(kind, summary, place, accesses))
    }

    /// Abandons the warp if `reg` has undefined bits. `what` names the use, such as "an address".
    #[inline]
    pub(super) fn require_defined(&mut self, reg: Reg, lanes: Lanes, what: &str) -> Outcome {
        let undefined = self.warp.registers.undefined(reg) & lanes;
        if undefined == 0 {
            return Ok(());
        }
        self.undefined_use(
            &[reg],
            undefined,
            &format!("{what} depends on an undefined value"),
            "uses it",
            None,
        );
        Err(self.abandon())
    }

    pub(super) fn abandon(&mut self) -> Stop {
        let machine = &mut *self.machine;
        machine.deadline = machine.deadline.min(machine.counters.warp_instructions + GRACE_STEPS);
        Stop::Warp
    }

    /// Notes that `lanes` store the stage's undefined bits to shared or local memory.
    #[cold]
    pub(super) fn undefined_copy(&mut self, width: u32, lanes: Lanes) {
        let (first, serial) = (&mut self.machine.findings.first_copied, self.cluster.serial);
        if first.is_none_or(|(cluster, _)| cluster != serial) {
            let origin = staged(width).find_map(|word| self.warp.registers.origin(&[word], lanes));
            *first = origin.map(|origin| (serial, origin));
        }
    }

    /// Records a use of undefined bits of `regs`, if it is the first. `target` is where they were
    /// stored.
    #[cold]
    pub(super) fn undefined_use(
        &mut self,
        regs: &[Reg],
        lanes: Lanes,
        summary: &str,
        action: &'static str,
        target: Option<u64>,
    ) {
        if self.machine.findings.undefined.is_some() {
            return;
        }
        let mut accesses = vec![self.access(action, lanes, self.pc)];
        let (mut summary, mut place) =
            (summary.to_owned(), target.and_then(|address| self.place(address)));
        let (job, serial, mut advice) = (self.machine.job, self.cluster.serial, None);
        if let Some(origin) = self.warp.registers.origin(regs, lanes) {
            accesses.push(job.access("loads it", serial, origin.thread, origin.pc));
            if let Some(target) = place {
                summary += &format!(", to {target}");
            }
            summary += "; its last load read undefined bytes";
            place = self.place(origin.address);
            // Those bytes may have been written, with a value that was itself undefined.
            if let Some((cluster, first)) = self.machine.findings.first_copied
                && cluster == serial
                && first.address != origin.address
                && place.as_ref().is_some_and(|place| place.space != Space::Global)
                && let Some(source) = self.place(first.address)
            {
                accesses.push(job.access(
                    "loads other undefined bytes",
                    serial,
                    first.thread,
                    first.pc,
                ));
                advice = Some(format!(
                    "those, at {source}, are the first that the block copied, and may be the source"
                ));
            }
        }
        let fault = Fault::new(FaultKind::Uninitialized, summary, place, accesses);
        self.machine.findings.undefined = Some(Fault { advice, ..fault });
    }
}
