//! The indices that a pipelined loop's copies need in order to start early. Loop-invariant ones are
//! hoisted, and the rest are computed again for the iteration that is being fetched.

use std::collections::{HashMap, HashSet};

use crate::{
    Error,
    build::{Result, is_repeatable},
    ir::{Affine, Atom, AxisId, BufferId, Function, Kind, LoopId, Op, Stmt, ValueId},
};

/// How a tile varies across the loop's iterations.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Variation {
    /// The same in every iteration.
    Fixed,
    /// A function of the loop's counter.
    Predictable,
    /// It depends on what earlier iterations have done.
    Unknown,
}

pub struct Indices {
    /// To run once, before the loop.
    pub fixed: Vec<Stmt>,
    /// To repeat for each iteration, in this order.
    pub changing: Vec<ValueId>,
}

struct Survey<'a> {
    f: &'a Function,
    id: LoopId,
    /// The tiles of the loop's body. All others are fixed.
    values: HashMap<ValueId, Variation>,
    /// The shared memory through which an index moves to the layout of its copy.
    carriers: HashMap<BufferId, Variation>,
}

/// Takes what `copies` need out of `body`, and out of `relayouts`, which gives them their layouts.
pub fn extract(
    f: &Function,
    id: LoopId,
    copies: &[Stmt],
    body: &mut Vec<Stmt>,
    relayouts: Vec<Stmt>,
) -> Result<Indices> {
    let mut survey = Survey { f, id, values: HashMap::new(), carriers: HashMap::new() };
    body.iter().filter(|stmt| matches!(stmt.kind, Kind::Def(_))).for_each(|def| survey.note(def));
    relayouts.iter().for_each(|stmt| survey.note(stmt));
    let mut needed = HashSet::new();
    for copy in copies {
        let Kind::Copy { from, .. } = &copy.kind else { continue };
        let reads = f.index_reads(from);
        let is_known = reads.iter().all(|&read| survey.value(read) != Variation::Unknown);
        if !f.is_read_only(from.buffer) || !is_known {
            let message = "with `stages` this copy starts trips ahead, so its tensor must be \
                           read-only, and its indices must come from the loop's axis, read-only \
                           tensors and tiles from before the loop, not from a `Var` or a reduction \
                           within it";
            return Err(Error::Invalid { message: message.into(), at: Some(copy.at) });
        }
        needed.extend(reads);
    }
    let carried = relayouts.iter().filter(|stmt| matches!(stmt.kind, Kind::Store(..)));
    needed.extend(carried.flat_map(|stmt| f.reads(&stmt.kind)).map(|read| read.0));
    let mut changing = Vec::new();
    for stmt in body.iter().chain(&relayouts).rev() {
        if let Kind::Def(value) = stmt.kind
            && needed.contains(&value)
        {
            needed.extend(f.reads(&stmt.kind).into_iter().map(|read| read.0));
            changing.extend((survey.value(value) == Variation::Predictable).then_some(value));
        }
    }
    changing.reverse();
    let is_fixed = |stmt: &Stmt| matches!(stmt.kind, Kind::Def(id) if needed.contains(&id) && survey.value(id) == Variation::Fixed);
    let mut fixed: Vec<_> = body.extract_if(.., |stmt| is_fixed(stmt)).collect();
    fixed.extend(
        relayouts.into_iter().filter(|stmt| is_fixed(stmt) || matches!(stmt.kind, Kind::Store(..))),
    );
    Ok(Indices { fixed, changing })
}

impl Survey<'_> {
    fn value(&self, id: ValueId) -> Variation {
        self.values.get(&id).copied().unwrap_or(Variation::Fixed)
    }

    fn affine(&self, affine: &Affine) -> Variation {
        let of_atom = |atom| match atom {
            Atom::Step(id) if id == self.id => Variation::Predictable,
            Atom::Value(value) => self.value(value),
            _ => Variation::Fixed,
        };
        self.f.localize(affine).atoms().map(of_atom).fold(Variation::Fixed, Variation::max)
    }

    fn axis(&self, id: AxisId) -> Variation {
        let axis = &self.f.axes[id];
        axis.end.iter().map(|end| self.affine(end)).fold(self.affine(&axis.origin), Variation::max)
    }

    fn note(&mut self, stmt: &Stmt) {
        let f = self.f;
        let (Kind::Def(id) | Kind::Store(_, id)) = stmt.kind else { return };
        let accesses = f.accesses(&stmt.kind).into_iter().map(|access| access.0);
        let indices = accesses.clone().flat_map(|access| &access.index).map(|at| self.affine(at));
        let axes = accesses.flat_map(|access| &access.axes).chain(&f.values[id].axes);
        let reads = f.reads(&stmt.kind).into_iter().map(|read| self.value(read.0));
        let inputs = indices.chain(axes.map(|&axis| self.axis(axis))).chain(reads);
        let inputs = inputs.fold(Variation::Fixed, Variation::max);
        let once = if inputs == Variation::Fixed { inputs } else { Variation::Unknown };
        let across = match (&stmt.kind, &f.values[id].op) {
            (Kind::Store(to, _), _) => {
                self.carriers.insert(to.buffer, once);
                return;
            }
            (_, Op::Load(from)) if let Some(&held) = self.carriers.get(&from.buffer) => {
                held.max(once)
            }
            (_, Op::Affine(affine)) => inputs.max(self.affine(affine)),
            (_, op) if is_repeatable(f, op) => inputs,
            _ => Variation::Unknown,
        };
        self.values.insert(id, across);
    }
}
