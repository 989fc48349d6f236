//! The part of a reduction that lies within a warp.
//!
//! One sum over 32 lanes takes 5 shuffles. Several take fewer together, as a reduce-scatter in
//! which partners swap halves of what they hold: 4 sums take 2 + 1 shuffles to leave one with each
//! of 4 lanes, and 3 more to finish it. Both ways pair lanes in the same order, so they give the
//! same bits.

use itertools::Itertools;

use crate::{
    build::{Builder, Result},
    ir::{AxisId, Binary, Digit, Function, Kind, Op, ValueId, VarId},
};

#[derive(Clone, Copy)]
enum Step {
    /// A reduce-scatter of the kept axis at this position across these lanes.
    Scatter(usize, Digit),
    /// An all-reduce across these lanes.
    Butterfly(Digit),
}

pub(super) struct Shuffles {
    op: Binary,
    steps: Vec<Step>,
    /// Whether each lane must end with every result.
    replicated: bool,
}

impl Shuffles {
    /// The cheapest way to combine a tile over `kept` across `digits`.
    pub fn plan(
        f: &Function,
        op: Binary,
        kept: &[AxisId],
        digits: Vec<Digit>,
        replicated: bool,
    ) -> Self {
        let digits = digits.into_iter().sorted().coalesce(Digit::join).collect_vec();
        let butterflies = digits.iter().copied().map(Step::Butterfly).collect();
        let apart = Self { op, steps: butterflies, replicated };
        // Some axes can't be scattered. The origin of an `aligned_to` axis is a tile in the old
        // layout, and the registers of an interleaved axis aren't its outermost factor.
        let stays = |&axis: &AxisId| f.axes[axis].shifted || f.axes[axis].interleave > 1;
        if op != Binary::Add || kept.iter().any(stays) {
            return apart;
        }
        let registers = kept.iter().map(|&axis| f.axes[axis].registers()).collect_vec();
        let together = Self { op, steps: scatters(registers.clone(), &digits), replicated };
        // A shuffle that swaps halves needs two selects beside it.
        let pays = 4 * together.count(registers.clone()) <= 3 * apart.count(registers);
        if pays { together } else { apart }
    }

    /// The shuffles for each element of a vector, given the registers along each kept axis.
    fn count(&self, mut registers: Vec<usize>) -> usize {
        let mut count = 0;
        for &step in &self.steps {
            let held = registers.iter().product::<usize>();
            match step {
                Step::Butterfly(lanes) => count += held * lanes.size.ilog2() as usize,
                Step::Scatter(at, lanes) => {
                    count += if self.replicated { held } else { 0 };
                    for _ in 0..lanes.size.ilog2() {
                        registers[at] = registers[at].div_ceil(2);
                        count += registers.iter().product::<usize>();
                    }
                }
            }
        }
        count
    }

    /// Combines `var`, and gives the variable with the results. `kept` become its layouts.
    pub fn build(&self, b: &mut Builder, mut var: VarId, kept: &mut [AxisId]) -> Result<VarId> {
        let (name, mut scattered) = (b.f.vars[var].name, Vec::new());
        let replace =
            |b: &mut Builder, var: VarId, [old, new]: [AxisId; 2], op: &dyn Fn(ValueId) -> Op| {
                let value = b.read(var);
                let axes =
                    b.f.vars[var].axes.iter().map(|&axis| if axis == old { new } else { axis });
                let moved = b.def_over(op(value), b.dtype(value), axes.collect());
                let var = b.declare(&[], moved.into())?;
                b.f.vars[var].name = name;
                Ok(var)
            };
        for &step in &self.steps {
            match step {
                Step::Butterfly(digit) => b.push(Kind::Shuffle { var, op: self.op, digit }),
                Step::Scatter(at, lanes) => {
                    let along = kept[at];
                    kept[at] = b.derive(along, |axis| axis.digits.insert(0, lanes));
                    let scatter = |value| Op::ScatterSums { value, along, lanes };
                    var = replace(b, var, [along, kept[at]], &scatter)?;
                    scattered.push((at, along, lanes));
                }
            }
        }
        for (at, whole, lanes) in scattered.into_iter().rev().filter(|_| self.replicated) {
            let along = std::mem::replace(&mut kept[at], whole);
            var = replace(b, var, [along, whole], &|value| Op::Gather { value, along, lanes })?;
        }
        Ok(var)
    }
}

/// Assigns the lanes, the nearest first, to the axes that still have several registers to scatter.
fn scatters(mut registers: Vec<usize>, digits: &[Digit]) -> Vec<Step> {
    let mut steps = Vec::new();
    for mut left in digits.iter().copied() {
        while left.size > 1 {
            // An axis that halves evenly wastes no lane.
            let several = registers.iter().enumerate().filter(|axis| *axis.1 > 1);
            let Some((at, &count)) = several.min_by_key(|axis| !axis.1.is_power_of_two()) else {
                steps.push(Step::Butterfly(left));
                break;
            };
            let lanes = Digit { size: count.next_power_of_two().min(left.size), ..left };
            steps.push(Step::Scatter(at, lanes));
            registers[at] = count.div_ceil(lanes.size);
            left = Digit { stride: lanes.reach(), size: left.size / lanes.size };
        }
    }
    steps
}
