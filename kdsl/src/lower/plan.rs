//! Decides which tiles get storage.
//!
//! A tile that has no name and one use becomes part of its user's expression. The others are
//! stored: in a scalar if only their own nest reads them, or else in an array.

use itertools::Itertools;

use super::fusion::Nest;
use crate::ir::{Arena, AxisId, Binary, BufferId, Function, Kind, Op, Read, Stmt, ValueId, VarId};

/// How deeply expressions nest before a part gets a line of its own.
const MAX_DEPTH: usize = 7;

pub struct Plan {
    pub inlined: Arena<ValueId, bool>,
    /// The tiles that must be opaque to the CUDA compiler; see `overflow.rs`.
    pub opaque: Arena<ValueId, bool>,
    /// The tiles that are operand B of an `mma`.
    pub operand_b: Arena<ValueId, bool>,
    /// For a variable that always equals another, that other, whose storage it shares.
    pub aliases: Arena<VarId, Option<VarId>>,
    /// The variables that a CPU's microkernel adds its results to. In registers, they would make
    /// the C compiler spill the microkernel's own accumulators.
    pub in_memory: Arena<VarId, bool>,
    pub read_once: Arena<BufferId, bool>,
    /// The statements that a stored tile is read in.
    readers: Arena<ValueId, Vec<*const Stmt>>,
}

/// A statement in program order.
struct Position<'a> {
    stmt: &'a Stmt,
    parent: Option<usize>,
    /// The position after its body.
    end: usize,
}

#[derive(Clone, Copy)]
struct Use {
    /// The statement whose code does the reading.
    at: usize,
    read: Read,
    depth: usize,
}

fn flatten<'a>(body: &'a [Stmt], parent: Option<usize>, all: &mut Vec<Position<'a>>) {
    for stmt in body {
        let at = all.len();
        all.push(Position { stmt, parent, end: 0 });
        stmt.kind.body().into_iter().for_each(|inner| flatten(inner, Some(at), all));
        all[at].end = all.len();
    }
}

/// The axes that a thread loops over for a tile: its registers, and on a GPU its vector.
pub fn shape(f: &Function, axes: &[AxisId]) -> Vec<AxisId> {
    let loops =
        |id: &AxisId| f.axes[*id].registers() > 1 || (f.is_cuda() && f.axes[*id].vector > 1);
    axes.iter().copied().filter(loops).collect()
}

/// The axes that a statement's own code loops over.
pub fn nest_shape(f: &Function, kind: &Kind) -> Vec<AxisId> {
    let mut axes = match kind {
        Kind::Def(value) | Kind::Print(_, value) => f.values[*value].axes.clone(),
        Kind::Store(access, _) | Kind::Prefetch(access) => access.axes.clone(),
        Kind::TmaStore(store) => store.to.axes.clone(),
        _ => kind.target().map_or(Vec::new(), |var| f.vars[var].axes.clone()),
    };
    if let Kind::Update { value, .. } = kind {
        // In `acc += a * b` the loops over a's axes are outside, so b is what stays in registers.
        let (kept, folded): (Vec<_>, Vec<_>) =
            f.values[*value].axes.iter().partition(|axis| axes.contains(axis));
        axes = kept.into_iter().chain(axes).chain(folded).unique().collect();
    }
    if let Kind::First { along, .. } = kind {
        axes.push(*along);
    }
    axes.sort_by_key(|&axis| f.is_cuda() && f.axes[axis].vector > 1);
    shape(f, &axes)
}

pub fn same_axes(a: &[AxisId], b: &[AxisId]) -> bool {
    a.len() == b.len() && a.iter().all(|axis| b.contains(axis))
}

/// Whether the statement combines several of a thread's elements into one of the variable's.
pub fn folds(f: &Function, kind: &Kind) -> bool {
    let is_longer = |var: VarId| nest_shape(f, kind).len() > shape(f, &f.vars[var].axes).len();
    matches!(kind, Kind::Products(_)) || kind.target().is_some_and(is_longer)
}

struct Planner<'a> {
    f: &'a Function,
    all: Vec<Position<'a>>,
    var_writes: Arena<VarId, Vec<usize>>,
    buffer_writes: Vec<(usize, BufferId)>,
    syncs: Vec<usize>,
}

impl Planner<'_> {
    /// The last position at which a use may run, and whether it is in a body below `def`.
    fn horizon(&self, def: usize, at: usize) -> (usize, bool) {
        let mut outer = at;
        while self.all[outer].parent != self.all[def].parent {
            outer = self.all[outer].parent.expect("the verifier saw that uses are in scope");
        }
        if outer == at { (at, false) } else { (self.all[outer].end, true) }
    }

    /// The variable that `var`, declared at position `at`, can share storage with: `var` is a copy
    /// of it in the same layout, and neither changes afterwards.
    fn copied(&self, at: usize, var: VarId, value: ValueId) -> Option<VarId> {
        let (f, &Op::Get(source)) = (self.f, &self.f.values[value].op) else { return None };
        let mut before =
            self.all[..at].iter().rev().take_while(|at| matches!(at.stmt.kind, Kind::Def(_)));
        let same = f.is_cuda()
            && self.var_writes[var].len() == 1
            && self.var_writes[source].last() < Some(&at)
            && before.any(|at| at.stmt.kind == Kind::Def(value))
            && shape(f, &f.vars[var].axes) == shape(f, &f.vars[source].axes);
        same.then_some(source)
    }

    /// Whether the one use is as the index of a load that has no mask to repeat it.
    fn is_clamped_row(&self, uses: &[Use]) -> bool {
        let [user] = uses else { return false };
        let load = self.f.tensor_load(&self.all[user.at].stmt.kind);
        load.is_some_and(|access| access.clamped.is_some())
    }

    fn inlines(&self, def: usize, id: ValueId, uses: &[Use]) -> bool {
        let (f, value) = (self.f, &self.f.values[id]);
        let last = uses.iter().map(|user| self.horizon(def, user.at).0).max().unwrap_or(def);
        let only_use = match *uses {
            [Use { at, read: Read::Operand, depth }]
                if value.name.is_none() && depth < MAX_DEPTH =>
            {
                (!self.horizon(def, at).1).then_some(&self.all[at].stmt.kind)
            }
            _ => None,
        };
        let linear = |side: ValueId| matches!(f.values[side].op, Op::Affine(_));
        match &value.op {
            Op::Const(_) | Op::Affine(_) | Op::Scalar(_) | Op::Valid(_) => true,
            Op::Get(var) => {
                let writes = &self.var_writes[*var];
                let next = writes.get(writes.partition_point(|&at| at < def));
                next.is_none_or(|&at| {
                    at > last || (at == last && !folds(f, &self.all[at].stmt.kind))
                })
            }
            // A GPU's global loads stay where they were written, so that they are in flight together.
            Op::Load(access) => {
                let from = self.buffer_writes.partition_point(|write| write.0 < def);
                let mut between =
                    self.buffer_writes[from..].iter().take_while(|write| write.0 <= last);
                let is_expression = if f.is_cuda() {
                    let next_sync = self.syncs.get(self.syncs.partition_point(|&at| at < def));
                    f.buffers[access.buffer].shared().is_some()
                        && f.vector_axis(&access.axes).is_none()
                        && next_sync.is_none_or(|&at| at > last)
                } else {
                    super::cpu::moves_whole_vectors(f, access)
                };
                only_use.is_some()
                    && is_expression
                    && !between.any(|write| f.may_alias(write.1, access.buffer))
            }
            // The whole warp takes part in a shuffle, so it can't move under a user's condition.
            Op::ScatterSums { .. } | Op::Gather { .. } | Op::Exchange(_) => false,
            Op::Cast(_) | Op::Bitcast(_) => only_use.is_some(),
            Op::Binary(Binary::Min, ..) if self.is_clamped_row(uses) => true,
            Op::Binary(_, a, b) if linear(*a) && linear(*b) => only_use.is_some(),
            // It would be computed again for each tile.
            _ if matches!(only_use, Some(Kind::Products(_))) => false,
            _ => {
                only_use.is_some_and(|user| same_axes(&shape(f, &value.axes), &nest_shape(f, user)))
            }
        }
    }
}

impl Plan {
    pub fn new(f: &Function) -> Self {
        let (var_writes, buffer_writes) = (f.vars.table(Vec::new()), Vec::new());
        let mut planner =
            Planner { f, all: Vec::new(), var_writes, buffer_writes, syncs: Vec::new() };
        flatten(&f.body, None, &mut planner.all);
        for (at, Position { stmt, .. }) in planner.all.iter().enumerate() {
            stmt.kind.target().into_iter().for_each(|var| planner.var_writes[var].push(at));
            let syncs = matches!(stmt.kind, Kind::Sync(_) | Kind::LastBlock { .. });
            planner.syncs.extend(syncs.then_some(at));
            let written = f.accesses(&stmt.kind).into_iter().filter(|access| access.1);
            planner.buffer_writes.extend(written.map(|access| (at, access.0.buffer)));
        }
        let (inlined, operand_b) = (f.values.table(false), f.values.table(false));
        let (opaque, readers) = (super::overflow::opaque(f), f.values.table(Vec::new()));
        let read_once = super::hints::read_once(f);
        let (aliases, in_memory) = (f.vars.table(None), f.vars.table(false));
        let mut plan = Self { inlined, opaque, operand_b, aliases, in_memory, read_once, readers };
        let mut uses = f.values.table(Vec::<Use>::new());
        // Backwards, so that a tile's uses are known, wherever they end up, before it is reached.
        for (at, Position { stmt, .. }) in planner.all.iter().enumerate().rev() {
            let mut users = vec![Use { at, read: Read::Operand, depth: 0 }];
            if let Kind::Mma { b, .. } = stmt.kind {
                plan.operand_b[b] = true;
            }
            if let Kind::Products(products) = stmt.kind {
                plan.in_memory[products.var] = true;
            }
            if let Kind::Declare(var, value) = stmt.kind {
                plan.aliases[var] = planner.copied(at, var, value);
            }
            if let Kind::Def(id) = stmt.kind {
                let own = std::mem::take(&mut uses[id]);
                // An inlined read of a variable must have an address, which an opaque value lacks.
                let needs_copy = plan.opaque[id] && matches!(f.values[id].op, Op::Get(_));
                plan.inlined[id] = !needs_copy && planner.inlines(at, id, &own);
                plan.readers[id] = own.iter().map(|user| planner.all[user.at].stmt as _).collect();
                if plan.inlined[id] {
                    users = own;
                }
            }
            for (value, read) in f.reads(&stmt.kind) {
                let deeper = |user: &Use| Use { read, depth: user.depth + 1, ..*user };
                uses[value].extend(users.iter().map(deeper));
            }
        }
        plan
    }

    /// Whether only the statements of `nest` read this tile.
    pub fn stays_in(&self, value: ValueId, nest: &Nest<'_>) -> bool {
        let span = nest.stmts.first().zip(nest.stmts.last());
        span.is_some_and(|(&first, &last)| {
            self.readers[value].iter().all(|reader| (first as *const Stmt..=last).contains(reader))
        })
    }
}
