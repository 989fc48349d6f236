//! Shuffles, votes and the other warp-level primitives, at which the lanes of a mask wait for each
//! other.
//!
//! The lanes need not be at the same instruction, only at ones of the same kind.

use multiversion::multiversion;
use smallvec::SmallVec;

use super::registers::Registers;
use super::warp::State;
use super::{Outcome, Turn};
use crate::FaultKind;
use crate::address::join;
use crate::check::order::Knowledge;
use crate::code::{Collective, Exchange, Op, Reduction, Reg, STAGE, Shuffle, Vote};
use crate::lanes::{self, ALL, Lanes, Row};

/// An instruction, and the lanes that are at it.
type Part<'a> = (&'a Collective, Lanes);

/// What each lane gets.
#[derive(Default)]
struct Results {
    values: Row,
    predicates: Lanes,
    /// The lanes whose value is wholly undefined.
    undefined: Lanes,
    /// The undefined bits of the others, if there are any.
    unknown: Option<Row>,
}

impl Turn<'_, '_> {
    /// Executes the instruction if all its members are here, and otherwise waits for them.
    pub(super) fn collective(&mut self, op: &Collective, lanes: Lanes) -> Outcome<bool> {
        self.require_defined(op.members, lanes, "a mask of lanes")?;
        let masks = self.warp.registers.row(op.members.low);
        let members = masks[lanes::first(lanes)];
        if members & self.warp.alive == lanes
            && lanes & !lanes::matching(masks, |mask| mask == members) == 0
        {
            self.exchange(&[(op, lanes)], lanes);
            return Ok(true);
        }
        if let Some(lane) = lanes::each(lanes).find(|&lane| !lanes::has(masks[lane], lane)) {
            let summary = format!("lane {lane} is not in its own mask, {:#010x}", masks[lane]);
            return Err(self.fault(FaultKind::Barrier, summary, "synchronises", 1 << lane, None));
        }
        Ok(self.wait(lanes, State::Gathering))
    }

    /// Executes each instruction for which all the lanes have now gathered.
    pub(super) fn finish_collectives(&mut self) -> Outcome {
        let code = &self.machine.job.kernel.code;
        let mut waiting =
            self.warp.paths_in(State::Gathering).fold(0, |all, path| all | path.lanes);
        while waiting != 0 {
            let lane = lanes::first(waiting);
            let path = self.warp.paths.iter().copied().find(|path| lanes::has(path.lanes, lane));
            let Some(path) = path else { break };
            let mut group = path.lanes;
            match &code[path.pc as usize].op {
                Op::Collective(op) => {
                    let members = self.warp.registers.row(op.members.low)[lane];
                    let parts = self.warp.paths_in(State::Gathering).filter_map(|path| {
                        let Op::Collective(other) = &code[path.pc as usize].op else { return None };
                        let agreeing =
                            lanes::matching(self.warp.registers.row(other.members.low), |mask| {
                                mask == members
                            });
                        (other.kind == op.kind).then_some((&**other, path.lanes & agreeing))
                    });
                    let parts: SmallVec<[Part<'_>; 2]> = parts.collect();
                    group = parts.iter().fold(0, |all, part| all | part.1);
                    if group == members & self.warp.alive {
                        self.exchange(&parts, group);
                        self.warp.resume(State::Gathering, group, 1);
                    }
                }
                Op::Matrix(matrix) if group == self.warp.alive => {
                    self.pc = path.pc;
                    self.matrix(matrix, group)?;
                    self.warp.resume(State::Gathering, group, 1);
                }
                _ => {}
            }
            waiting &= !group;
        }
        Ok(())
    }

    fn exchange(&mut self, parts: &[Part<'_>], group: Lanes) {
        let kind = parts[0].0.kind;
        if kind == Exchange::Sync {
            return self.sync_lanes(group);
        }
        let registers = &mut self.warp.registers;
        let operands = match parts {
            [(only, _)] => only.operands,
            _ => std::array::from_fn(|index| {
                let staged = Reg::at(STAGE + 2 * index as u32, 64);
                for &(op, lanes) in parts {
                    registers.copy(staged.low, op.operands[index].low, lanes);
                    registers.copy(staged.high, op.operands[index].high, lanes);
                }
                staged
            }),
        };
        let results = match kind {
            Exchange::Shuffle(mode) => shuffle(registers, mode, operands, group),
            _ => combine(registers, kind, operands[0], group),
        };
        let origin = (results.undefined != 0 || results.unknown.is_some())
            .then(|| registers.origin(&operands, group));
        for &(op, lanes) in parts {
            if let Some(result) = op.result {
                registers.write(result.low, &results.values, lanes);
                if let Some(origin) = origin {
                    registers.taint(
                        result.low,
                        &results.unknown.unwrap_or_default(),
                        lanes,
                        origin,
                    );
                    registers.taint(
                        result.low,
                        &[!0; lanes::WARP],
                        lanes & results.undefined,
                        origin,
                    );
                }
            }
            if let Some(predicate) = op.predicate {
                let row = lanes::row_of(|lane| {
                    u32::from(lanes::has(results.predicates, lane)).wrapping_neg()
                });
                registers.write(predicate.low, &row, lanes);
                if let (Exchange::MatchAll, Some(origin)) = (kind, origin) {
                    registers.taint(predicate.low, &[!0; lanes::WARP], lanes, origin);
                }
            }
        }
    }

    /// `__syncwarp`, the only one of these that orders memory.
    fn sync_lanes(&mut self, group: Lanes) {
        let (lane_group, order) = (self.lane_group(group), &mut self.machine.order);
        let (time, whole) = (order.tick(), group == self.warp.alive);
        let mut knowledge =
            self.warp.pool_knowledge(order, if whole { ALL } else { group }, Knowledge::default());
        if whole {
            self.warp.sync_time = time;
        } else {
            knowledge.known = order.snapshot(lane_group, [knowledge.known, 0]);
        }
        self.warp.set_knowledge(group, knowledge);
        self.warp.past_grid_wait |= if self.warp.past_grid_wait & group == 0 { 0 } else { group };
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn shuffle(
    registers: &Registers,
    mode: Shuffle,
    [value, by, bounds]: [Reg; 3],
    group: Lanes,
) -> Results {
    let (offsets, limits) = (registers.row(by.low), registers.row(bounds.low));
    // Each lane's source, or -1 where that is out of range.
    let sources: Row = lanes::row_of(|lane| {
        let (own, offset) = (lane as i32, offsets[lane] as i32 & 31);
        let (clamp, segment) = (limits[lane] as i32 & 31, (limits[lane] >> 8) as i32 & 31);
        let bound = own & segment | clamp & !segment;
        let source = match mode {
            Shuffle::Up => own.wrapping_sub(offset),
            Shuffle::Down => own.wrapping_add(offset),
            Shuffle::Butterfly => own ^ offset,
            Shuffle::Index => own & segment | offset & !segment,
        };
        let in_range = if mode == Shuffle::Up { source >= bound } else { source <= bound };
        if in_range { source as u32 } else { !0 }
    });
    let predicates = lanes::matching(&sources, |source| source != !0);
    let sources: Row =
        lanes::row_of(|lane| if sources[lane] == !0 { lane as u32 } else { sources[lane] });
    let gather = |row: &Row| lanes::row_of(|lane| row[sources[lane] as usize % lanes::WARP]);
    // A lane that takes no part has no value to give.
    let absent = if group == ALL {
        0
    } else {
        lanes::matching(&sources, |source| !lanes::has(group, source as usize))
    };
    let bad_operands = registers.undefined_in(by, 0x1f) | registers.undefined_in(bounds, 0x1f1f);
    Results {
        values: gather(registers.row(value.low)),
        predicates,
        undefined: group & (absent | bad_operands),
        unknown: (registers.undefined(value) & group != 0)
            .then(|| gather(&registers.unknown_row(value.low))),
    }
}

/// The exchanges whose result depends on the whole group's operands.
fn combine(registers: &Registers, kind: Exchange, operand: Reg, group: Lanes) -> Results {
    let (low, high, tainted) = (
        registers.row(operand.low),
        registers.row(operand.high),
        registers.undefined(operand) & group,
    );
    let alike = |lane: usize| {
        group
            & lanes::matching(low, |word| word == low[lane])
            & lanes::matching(high, |word| word == high[lane])
    };
    let (yes, leader) =
        (group & lanes::matching(low, |predicate| predicate != 0), lanes::first(group));
    let all_if = |condition: bool| u32::from(condition).wrapping_neg();
    let mut results = Results { undefined: group & all_if(tainted != 0), ..Results::default() };
    let value = match kind {
        Exchange::Vote(Vote::Ballot) => {
            (results.undefined, results.unknown) =
                (0, (tainted != 0).then_some([tainted; lanes::WARP]));
            yes
        }
        // One defined vote can settle either of these.
        Exchange::Vote(Vote::All) => {
            results.undefined &= all_if(yes | tainted == group);
            all_if(yes == group)
        }
        Exchange::Vote(Vote::Any) => {
            results.undefined &= all_if(yes & !tainted == 0);
            all_if(yes != 0)
        }
        Exchange::Vote(Vote::Uniform) => all_if(yes == 0 || yes == group),
        Exchange::MatchAny => return Results { values: lanes::row_of(alike), ..results },
        Exchange::MatchAll => {
            results.predicates = all_if(alike(leader) == group);
            group & results.predicates
        }
        Exchange::Reduce(reduction, ty) => {
            let numbers = lanes::each(group).map(|lane| ty.integer(join(low[lane], 0)));
            let reduce: fn(i128, i128) -> i128 = match reduction {
                Reduction::Add => |a, b| a + b,
                Reduction::Min => i128::min,
                Reduction::Max => i128::max,
                Reduction::And => |a, b| a & b,
                Reduction::Or => |a, b| a | b,
                Reduction::Xor => |a, b| a ^ b,
            };
            numbers.reduce(reduce).unwrap_or_default() as u32
        }
        Exchange::Elect | Exchange::Sync | Exchange::Shuffle(_) => {
            results.predicates = 1 << leader;
            leader as u32
        }
    };
    Results { values: [value; lanes::WARP], ..results }
}
