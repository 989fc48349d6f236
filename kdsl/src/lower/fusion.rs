//! Loop fusion: which consecutive statements can share a loop nest.

use super::plan::{Plan, folds, nest_shape, same_axes};
use crate::ir::{Access, AxisId, Function, Kind, Op, Stmt, VarId};

/// Each statement of a nest is compared with all before it, so a nest has at most this many.
const MAX_FUSED: usize = 256;

#[derive(Default)]
struct Effects<'a> {
    read: Vec<VarId>,
    folded: Vec<VarId>,
    accesses: Vec<(&'a Access, bool)>,
}

/// What may share a nest. On a GPU memory moves by whole vectors, and arithmetic by elements.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Class {
    #[default]
    Arithmetic,
    Load,
    Store,
}

/// Consecutive statements that one loop nest runs, an element at a time.
#[derive(Default)]
pub struct Nest<'a> {
    pub stmts: Vec<&'a Stmt>,
    pub shape: Vec<AxisId>,
    pub class: Class,
    effects: Effects<'a>,
}

impl<'a> Nest<'a> {
    pub fn of(f: &'a Function, plan: &Plan, stmt: &'a Stmt) -> Self {
        let class = match stmt.kind {
            Kind::Def(value) if f.is_cuda() && matches!(f.values[value].op, Op::Load(_)) => {
                Class::Load
            }
            Kind::Store(ref to, _) if f.is_cuda() && f.vector_axis(&to.axes).is_some() => {
                Class::Store
            }
            _ => Class::Arithmetic,
        };
        let mut effects = Effects::default();
        plan.touched(f, &stmt.kind, &mut effects);
        match stmt.kind.target() {
            Some(var) if folds(f, &stmt.kind) => effects.folded.push(var),
            var => effects.read.extend(var),
        }
        Self { stmts: vec![stmt], shape: nest_shape(f, &stmt.kind), class, effects }
    }

    /// Appends `next`, or gives it back if the two can't share a loop nest.
    pub fn fuse(&mut self, f: &Function, next: Self) -> Option<Self> {
        let (a, b) = (&self.effects, &next.effects);
        let unfinished =
            |x: &Effects<'_>, y: &Effects<'_>| x.folded.iter().any(|var| y.read.contains(var));
        let clash = |&(x, x_writes): &(&Access, bool), &(y, y_writes): &(&Access, bool)| {
            let plain =
                |access: &Access| access.trusted.count_ones() as usize == access.index.len();
            let same_element = x.index == y.index
                && plain(x)
                && plain(y)
                && f.buffers[x.buffer].dtype == f.buffers[y.buffer].dtype;
            (x_writes || y_writes) && f.may_alias(x.buffer, y.buffer) && !same_element
        };
        let fuses = !self.shape.is_empty()
            && self.stmts.len() < MAX_FUSED
            && same_axes(&self.shape, &next.shape)
            && self.class == next.class
            && self.class != Class::Store
            && !unfinished(a, b)
            && !unfinished(b, a)
            && !a.accesses.iter().any(|x| b.accesses.iter().any(|y| clash(x, y)));
        if !fuses {
            return Some(next);
        }
        self.stmts.extend(next.stmts);
        self.effects.read.extend(next.effects.read);
        self.effects.folded.extend(next.effects.folded);
        self.effects.accesses.extend(next.effects.accesses);
        None
    }
}

impl Plan {
    /// The variables and the memory that a statement's code reads or writes.
    fn touched<'a>(&self, f: &'a Function, kind: &'a Kind, into: &mut Effects<'a>) {
        // A prefetch sees no values, so it may pass any store.
        if !matches!(kind, Kind::Prefetch(_)) {
            into.accesses.extend(f.accesses(kind));
        }
        if let Kind::Def(value) = *kind
            && let Op::Get(var) = f.values[value].op
        {
            into.read.push(var);
        }
        let mut pending: Vec<_> = f.reads(kind).into_iter().map(|read| read.0).collect();
        while let Some(value) = pending.pop() {
            match &f.values[value].op {
                _ if !self.inlined[value] => continue,
                Op::Get(var) => into.read.push(*var),
                Op::Load(access) => into.accesses.push((access, false)),
                _ => {}
            }
            pending.extend(f.reads(&Kind::Def(value)).into_iter().map(|read| read.0));
        }
    }
}
