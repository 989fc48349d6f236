//! What each statement reads and writes.

use super::{
    Access, Affine, Atom, AxisId, Function, Kind, Op, Products, Stmt, TmaLoad, TmaStore, ValueId,
    VarId, Wgmma,
};

/// How a statement reads a tile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    /// Once, element by element.
    Operand,
    /// As a whole array, or in an index or a mask, which may evaluate it more than once.
    Stored,
}

/// Visits each statement, before those inside it.
pub fn walk<'a>(body: &'a [Stmt], visit: &mut impl FnMut(&'a Stmt)) {
    for stmt in body {
        visit(stmt);
        if let Some(inner) = stmt.kind.body() {
            walk(inner, visit);
        }
    }
}

/// Whether `test` holds for this statement, or for one inside it.
pub fn contains(stmt: &Stmt, test: &impl Fn(&Kind) -> bool) -> bool {
    test(&stmt.kind) || stmt.kind.body().into_iter().flatten().any(|inner| contains(inner, test))
}

impl Kind {
    /// The variable that this statement changes.
    pub fn target(&self) -> Option<VarId> {
        match *self {
            Self::Declare(var, _)
            | Self::Update { var, .. }
            | Self::Shuffle { var, .. }
            | Self::First { var, .. }
            | Self::Products(Products { var, .. })
            | Self::Wgmma(Wgmma { var, .. })
            | Self::Mma { var, .. } => Some(var),
            Self::Atomic { old, .. } => old,
            _ => None,
        }
    }
}

impl Function {
    /// The memory that this statement itself touches, and whether it writes it.
    pub fn accesses<'a>(&'a self, kind: &'a Kind) -> Vec<(&'a Access, bool)> {
        match kind {
            Kind::Def(value) => match &self.values[*value].op {
                Op::Load(access) | Op::Dot { b: access, .. } => vec![(access, false)],
                _ => Vec::new(),
            },
            Kind::Store(access, _) | Kind::LastBlock { counter: access, .. } => {
                vec![(access, true)]
            }
            Kind::Prefetch(access) | Kind::TmaLoad(TmaLoad { from: access, .. }) => {
                vec![(access, false)]
            }
            Kind::TmaStore(store) => vec![(&store.to, true)],
            Kind::Wgmma(product) => product.matrices().map(|it| (&it.start, false)).collect(),
            Kind::Atomic { to, .. } => vec![(to, false), (to, true)],
            Kind::Copy { to, from } => vec![(to, true), (from, false)],
            _ => Vec::new(),
        }
    }

    /// The access of a statement that loads from a tensor into registers.
    pub fn tensor_load<'a>(&'a self, kind: &Kind) -> Option<&'a Access> {
        let Kind::Def(value) = *kind else { return None };
        let Op::Load(access) = &self.values[value].op else { return None };
        self.buffers[access.buffer].shared().is_none().then_some(access)
    }

    /// The tiles that this statement itself reads.
    pub fn reads(&self, kind: &Kind) -> Vec<(ValueId, Read)> {
        let mut stored = Vec::new();
        for (access, _) in self.accesses(kind) {
            stored.extend(self.index_reads(access));
        }
        let operands = match kind {
            Kind::Def(value) => self.operands(&self.values[*value].op, &mut stored),
            Kind::Declare(_, value) | Kind::Update { value, .. } | Kind::Store(_, value) => {
                vec![*value]
            }
            Kind::TmaStore(TmaStore { value, .. }) => vec![*value],
            Kind::TmaLoad(_) | Kind::Wgmma(_) | Kind::AwaitWgmma { .. } => Vec::new(),
            Kind::First { conditions, index, .. } => [&conditions[..], &[*index]].concat(),
            Kind::Print(_, value) => {
                self.values[*value].axes.iter().for_each(|&a| self.axis_reads(a, &mut stored));
                stored.push(*value);
                Vec::new()
            }
            Kind::Atomic { value, .. } => {
                stored.push(*value);
                Vec::new()
            }
            Kind::Products(Products { factors, k, var, .. }) => {
                let axes = k.iter().chain(&self.vars[*var].axes);
                axes.for_each(|&axis| self.axis_reads(axis, &mut stored));
                factors.to_vec()
            }
            Kind::Mma { a, b, .. } => {
                stored.extend([a, b]);
                Vec::new()
            }
            Kind::Loop(id, _) => {
                self.atoms_read(&self.loops[*id].len, &mut stored);
                Vec::new()
            }
            Kind::LastBlock { blocks, .. } => {
                self.atoms_read(blocks, &mut stored);
                Vec::new()
            }
            Kind::IfLess(a, b, _) | Kind::LastTripIf(a, b) => {
                [a, b].into_iter().for_each(|side| self.atoms_read(side, &mut stored));
                Vec::new()
            }
            Kind::Copy { .. } | Kind::Prefetch(_) | Kind::Shuffle { .. } | Kind::Sync(_) => {
                Vec::new()
            }
        };
        let operands = operands.into_iter().map(|value| (value, Read::Operand));
        operands.chain(stored.into_iter().map(|value| (value, Read::Stored))).collect()
    }

    /// The tiles in an access's indices and masks.
    pub fn index_reads(&self, access: &Access) -> Vec<ValueId> {
        let mut stored = Vec::new();
        let indices = access.index.iter().chain(&access.peer);
        indices.for_each(|index| self.atoms_read(index, &mut stored));
        access.axes.iter().for_each(|&axis| self.axis_reads(axis, &mut stored));
        stored
    }

    /// An operation's operands. The tiles within its indices and masks go to `stored`.
    pub fn operands(&self, op: &Op, stored: &mut Vec<ValueId>) -> Vec<ValueId> {
        match op {
            Op::Affine(affine) => self.atoms_read(affine, stored),
            Op::Valid(axis) | Op::Dot { k: axis, .. } => self.axis_reads(*axis, stored),
            Op::Reduce { over, .. } => over.iter().for_each(|&axis| self.axis_reads(axis, stored)),
            Op::Exchange(exchange) => {
                stored.push(exchange.value);
                // A round trip through shared memory needs the bounds of the pieces.
                if self.exchange_lanes(*exchange).is_none() {
                    let axes = self.values[exchange.value].axes.iter().chain([&exchange.to]);
                    axes.for_each(|&axis| self.axis_reads(axis, stored));
                }
            }
            Op::ScatterSums { value, .. } | Op::Gather { value, .. } => stored.push(*value),
            _ => {}
        }
        match *op {
            Op::Unary(_, a) | Op::Cast(a) | Op::Bitcast(a) | Op::AcrossLanes(_, a) => vec![a],
            Op::Reduce { value: a, .. } | Op::Dot { a, .. } => vec![a],
            Op::Binary(_, a, b) | Op::Dot4(a, b, None) => vec![a, b],
            Op::Select(a, b, c) | Op::Dot4(a, b, Some(c)) => vec![a, b, c],
            _ => Vec::new(),
        }
    }

    fn atoms_read(&self, affine: &Affine, stored: &mut Vec<ValueId>) {
        for atom in self.localize(affine).atoms() {
            if let Atom::Value(value) = atom {
                stored.push(value);
            }
        }
    }

    fn axis_reads(&self, axis: AxisId, stored: &mut Vec<ValueId>) {
        let axis = &self.axes[axis];
        axis.end.iter().chain([&axis.origin]).for_each(|bound| self.atoms_read(bound, stored));
    }
}
