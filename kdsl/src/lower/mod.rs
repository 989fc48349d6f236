//! From what a block does to tiles, to what a thread does to its share of them.
//!
//! A thread's share is an array with a dimension for each axis of which it holds several
//! registers. Loops with constant bounds walk it, so the C compiler keeps it in registers. A
//! vector is one more dimension on a GPU, and the elements' type on a CPU.

mod cpu;
mod dot4;
mod gpu;
mod indices;
mod names;
mod plan;
mod runs;
mod streaming;
mod sweep;
mod tensor_cores;
mod values;

use std::collections::BTreeMap;

pub use names::identifier;

use self::{
    indices::Global,
    names::Names,
    plan::{Class, Nest, Plan, shape},
};
use crate::{
    DType, Error, Location, Slot,
    ir::{self, Affine, Arena, AxisId, Binary, Function, LoopId, Op, Sync, ValueId, VarId, walk},
    thread::{Expr, Kind, Node, Parameter, Routine, Stmt, Storage, Type},
};

/// A CPU unrolls a nest of at most this many trips, and keeps an array of at most this many bytes
/// off the scratch memory.
const CPU_UNROLL: usize = 64;
const CPU_STACK_BYTES: usize = 4096;

/// Where a tile or a variable is stored.
#[derive(Clone)]
struct Place {
    name: String,
    ty: Type,
    /// The axes that index it.
    shape: Vec<AxisId>,
}

struct Lower<'a> {
    f: &'a Function,
    plan: &'a Plan,
    names: Names,
    at: Option<Location>,
    /// The statements of the innermost open body.
    out: Vec<Stmt>,
    /// What is declared once at the top, when first needed.
    prologue: Vec<(Global, String, Stmt)>,
    params: BTreeMap<Slot, Parameter>,
    tensor_names: Vec<String>,
    values: Arena<ValueId, Option<Place>>,
    vars: Arena<VarId, Option<Place>>,
    steps: Arena<LoopId, Expr>,
    /// The register of each axis that the open loops have chosen, and any forced local index.
    registers: Vec<(AxisId, Expr)>,
    locals: Vec<(AxisId, Expr)>,
    /// The element of the vector; on a CPU, `None` stands for them all.
    lane: Option<Expr>,
    /// The loop of which only full trips are being lowered.
    full: Option<LoopId>,
    /// The axis of which only unmasked vectors are being lowered.
    interior: Option<AxisId>,
    /// The shifted axis whose index has a name here, that name, and whether it was used.
    named_index: Option<(AxisId, Expr, bool)>,
    /// On a GPU, the shifted axis and the name of the test that no edge reaches its register.
    inside: Option<(AxisId, Expr)>,
    /// Whether the nest's stores stream here, if they ever may.
    streaming: Option<bool>,
    has_streamed: bool,
    in_last_block: bool,
    /// A CPU's scratch memory in use here, and the most so far.
    scratch: usize,
    shared_bytes: usize,
}

pub fn lower(f: &Function) -> Result<Routine, Error> {
    let mut names = Names::default();
    let places = f.buffers.iter().filter_map(|(_, buffer)| Some(buffer.shared()?.place.end));
    let shared_bytes = places.max().unwrap_or(0);
    let mut lower = Lower {
        f,
        plan: &Plan::new(f),
        tensor_names: f.params.iter().map(|param| names.global(param.name)).collect(),
        names,
        at: None,
        out: Vec::new(),
        prologue: Vec::new(),
        params: BTreeMap::new(),
        values: f.values.table(None),
        vars: f.vars.table(None),
        steps: f.loops.table(0.into()),
        registers: Vec::new(),
        locals: Vec::new(),
        lane: None,
        full: None,
        interior: None,
        named_index: None,
        inside: None,
        streaming: None,
        has_streamed: false,
        in_last_block: false,
        scratch: shared_bytes,
        shared_bytes,
    };
    lower.block(&f.body);
    let (bytes, most) = (lower.shared_bytes, f.options.target.max_shared_bytes());
    if bytes > most {
        return Err(Error::limit(format!(
            "a block's tiles take {bytes} bytes, and the limit is {most}; cut an axis with \
             `blocks` or `steps`"
        )));
    }
    lower.prologue.sort_by_key(|global| global.0);
    Ok(Routine {
        options: f.options,
        threads: f.threads,
        cluster: f.cluster,
        params: lower.params.into_values().collect(),
        shared_bytes: bytes,
        streams: lower.has_streamed,
        body: lower.prologue.into_iter().map(|global| global.2).chain(lower.out).collect(),
    })
}

impl<'a> Lower<'a> {
    fn emit(&mut self, kind: Kind) {
        self.out.push(Stmt { kind, at: self.at });
    }

    fn call(&mut self, name: impl Into<String>, args: impl Into<Vec<Expr>>) {
        self.emit(Kind::Do(Expr::call(name, args, DType::Bool)));
    }

    /// The statements that `lower` emits, in a scope of their own.
    fn scope(&mut self, lower: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = (std::mem::take(&mut self.out), self.names.mark(), self.scratch, self.at);
        lower(self);
        self.names.release(outer.1);
        (self.scratch, self.at) = (outer.2, outer.3);
        std::mem::replace(&mut self.out, outer.0)
    }

    fn when(&mut self, condition: Expr, lower: impl FnOnce(&mut Self)) {
        if condition.is_true() {
            return lower(self);
        }
        let body = self.scope(lower);
        self.emit(Kind::If(condition, body, Vec::new()));
    }

    /// A loop over `range`, or just its body if that runs once.
    fn repeat(
        &mut self,
        name: &str,
        range: [Expr; 2],
        step: usize,
        unroll: bool,
        lower: impl FnOnce(&mut Self, Expr),
    ) {
        if let [Some(start), Some(end)] = range.each_ref().map(Expr::as_int)
            && (1..=step as i64).contains(&(end - start))
        {
            return lower(self, Expr::int(start));
        }
        let (mark, ty) = (self.names.mark(), self.index_type().into());
        let name = self.names.local(name);
        let body = self.scope(|this| lower(this, Expr::name(&name, ty)));
        self.names.release(mark);
        self.emit(Kind::For { name, ty, range, step, unroll, body });
    }

    /// Lowers something for each of a thread's registers of these axes.
    fn each_register(&mut self, axes: &[AxisId], lower: &mut dyn FnMut(&mut Self)) {
        let Some((&id, inner)) = axes.split_first() else { return lower(self) };
        let (f, axis) = (self.f, &self.f.axes[id]);
        let trips = axes.iter().map(|&id| f.axes[id].registers()).fold(1, usize::saturating_mul);
        let range = [0.into(), axis.registers().into()];
        self.repeat(
            axis.name.unwrap_or("i"),
            range,
            1,
            f.is_cuda() || trips <= CPU_UNROLL,
            |this, register| {
                this.registers.push((id, register));
                this.each_register(inner, lower);
                this.registers.pop();
            },
        );
    }

    /// Lowers something for each run of `step` of the next `len` elements of the vector.
    fn each_lane(&mut self, len: usize, step: usize, lower: impl FnOnce(&mut Self)) {
        let first = self.lane.clone().unwrap_or_else(|| 0.into());
        let name = if self.names.is_visible("v") { "e" } else { "v" };
        self.repeat(name, [0.into(), len.into()], step, self.f.is_cuda(), |this, lane| {
            this.at_lane(first + lane, lower);
        });
    }

    fn at_lane<T>(&mut self, lane: Expr, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.lane.replace(lane);
        let result = lower(self);
        self.lane = outer;
        result
    }

    fn vector_len(&self, axes: &[AxisId]) -> usize {
        self.f.vector_axis(axes).map_or(1, |axis| self.f.axes[axis].vector)
    }

    fn block(&mut self, body: &'a [ir::Stmt]) {
        let (mut pending, mut constants) = (Nest::default(), Vec::new());
        for stmt in body {
            let arithmetic = match stmt.kind {
                ir::Kind::Def(value) if self.plan.inlined[value] => continue,
                // It reads nothing, so it can go ahead of the pending nest and leave that whole.
                ir::Kind::Declare(var, value) if self.is_constant(value) => {
                    constants.push((stmt, var, value));
                    continue;
                }
                ir::Kind::Def(value) => self.matrices(value).is_none(),
                ir::Kind::Store(..) | ir::Kind::Prefetch(_) => true,
                ir::Kind::Declare(..) | ir::Kind::Update { .. } | ir::Kind::Shuffle { .. } => true,
                _ => false,
            };
            let next = if arithmetic { Nest::of(self.f, self.plan, stmt) } else { Nest::default() };
            if let Some(next) = pending.fuse(self.f, next) {
                self.nest(&std::mem::replace(&mut pending, next));
            }
            for (stmt, var, value) in constants.drain(..) {
                self.declare_constant(stmt, var, value);
            }
            if !arithmetic {
                self.at = Some(stmt.at);
                self.statement(&stmt.kind);
            }
        }
        self.nest(&pending);
    }

    fn is_constant(&self, value: ValueId) -> bool {
        matches!(self.f.values[value].op, Op::Const(_))
            || self.f.affine(value).as_constant().is_some()
    }

    fn declare_constant(&mut self, stmt: &'a ir::Stmt, var: VarId, value: ValueId) {
        let zero = matches!(self.f.values[value].op, Op::Const(0))
            || self.f.affine(value) == Affine::default();
        self.at = Some(stmt.at);
        if !self.declare_var(var, zero) {
            let axes = shape(self.f, &self.f.vars[var].axes);
            self.each_register(&axes, &mut |this| {
                let lanes = if this.f.is_cuda() {
                    this.vector_len(&axes)
                } else {
                    return this.update(var, None, value);
                };
                this.each_lane(lanes, 1, |this| this.update(var, None, value));
            });
        }
    }

    /// Returns whether the declaration itself made it zero.
    fn declare_var(&mut self, id: VarId, zero: bool) -> bool {
        let var = &self.f.vars[id];
        let (place, zeroed) = self.allocate(var.name.unwrap_or("acc"), var.dtype, &var.axes, zero);
        self.vars[id] = Some(place);
        zeroed
    }

    fn allocate_value(&mut self, id: ValueId) {
        let (value, name) = (&self.f.values[id], self.value_name(id));
        let zero = matches!(&value.op, Op::Load(access) if self.skips_elements(access));
        self.values[id] = Some(self.allocate(&name, value.dtype, &value.axes, zero).0);
    }

    fn matrices(&self, id: ValueId) -> Option<(&'a ir::Access, ir::Matrices)> {
        let Op::Load(access) = &self.f.values[id].op else { return None };
        Some((access, self.f.as_matrices(access)?))
    }

    fn tile_type(&self, dtype: DType, axes: &[AxisId]) -> Type {
        Type { dtype, vector: !self.f.is_cuda() && self.vector_len(axes) > 1 }
    }

    /// Declares a thread's share of a tile, and returns it with whether it is zeroed.
    fn allocate(&mut self, name: &str, dtype: DType, axes: &[AxisId], zero: bool) -> (Place, bool) {
        let (f, ty, shape) = (self.f, self.tile_type(dtype, axes), shape(self.f, axes));
        let lanes = self.vector_len(axes);
        let registers = shape.iter().map(|&axis| f.axes[axis].registers());
        let dims: Vec<_> =
            registers.chain(f.is_cuda().then_some(lanes)).filter(|&len| len > 1).collect();
        let bytes = dims.iter().copied().fold(4 * lanes, usize::saturating_mul);
        let storage = if !f.is_cuda() && bytes > CPU_STACK_BYTES {
            let start = self.scratch;
            self.scratch = start.saturating_add(bytes).saturating_add(63) & !63;
            self.shared_bytes = self.shared_bytes.max(self.scratch);
            Storage::Shared(start)
        } else if zero {
            Storage::ZeroedRegisters
        } else {
            Storage::Registers
        };
        let name = self.tile_name(name);
        self.emit(Kind::Declare { name: name.clone(), ty, dims, storage });
        (Place { name, ty, shape }, storage == Storage::ZeroedRegisters)
    }

    fn nest(&mut self, nest: &Nest<'a>) {
        for stmt in &nest.stmts {
            self.at = Some(stmt.at);
            match stmt.kind {
                ir::Kind::Def(id)
                    if !nest.shape.is_empty()
                        && (nest.class == Class::Load || !self.plan.stays_in(id, nest)) =>
                {
                    self.allocate_value(id);
                }
                ir::Kind::Def(id) => self.values[id] = None,
                ir::Kind::Declare(var, _) => _ = self.declare_var(var, false),
                _ => {}
            }
        }
        self.by_size(nest, |this| match this.long_axis(nest) {
            Some((axis, outer)) => this.each_register(outer, &mut |this| this.sweep(nest, axis)),
            None => this.each_register(&nest.shape, &mut |this| this.elements(nest)),
        });
    }

    /// A nest's statements, at the registers that its loops have chosen.
    fn elements(&mut self, nest: &Nest<'a>) {
        // What it defines for these registers alone ends with them, as it may be lowered again.
        let unstored = nest.stmts.iter().filter_map(|stmt| match stmt.kind {
            ir::Kind::Def(id) if !nest.shape.is_empty() && self.values[id].is_none() => Some(id),
            _ => None,
        });
        let unstored: Vec<_> = unstored.collect();
        let all = |this: &mut Self| nest.stmts.iter().for_each(|stmt| this.element(stmt));
        self.naming_index(nest.shape.last().copied(), |this| {
            if this.f.is_cuda() && nest.class == Class::Arithmetic {
                return this.each_lane(this.vector_len(&nest.shape), 1, all);
            }
            if let Some(&axis) = nest.shape.last().filter(|_| this.f.is_cuda()) {
                this.name_inside(axis);
            }
            all(this);
            this.inside = None;
        });
        unstored.into_iter().for_each(|id| self.values[id] = None);
    }

    /// One statement of a nest, at the registers that its loops have chosen.
    fn element(&mut self, stmt: &'a ir::Stmt) {
        self.at = Some(stmt.at);
        match stmt.kind {
            ir::Kind::Def(id) => match &self.f.values[id].op {
                Op::Load(access) if self.f.is_cuda() => self.gpu_load(id, access),
                Op::Load(access) if !cpu::moves_whole_vectors(self.f, access) => {
                    self.gather(id, access)
                }
                _ => self.define(id),
            },
            ir::Kind::Declare(var, value) => self.update(var, None, value),
            ir::Kind::Update { var, op, value } => self.update(var, op, value),
            ir::Kind::Shuffle { var, op, digit } => self.shuffle(var, op, digit),
            ir::Kind::Store(ref access, value) if self.f.is_cuda() => self.gpu_store(access, value),
            ir::Kind::Store(ref access, value) => self.cpu_store(access, value),
            ir::Kind::Prefetch(ref access) => self.prefetch(access),
            _ => unreachable!("only arithmetic joins a nest"),
        }
    }

    fn statement(&mut self, kind: &'a ir::Kind) {
        match kind {
            ir::Kind::Loop(id, body) => self.steps(*id, body),
            ir::Kind::IfLess(a, b, body) => {
                let condition = self.affine(a).binary(Binary::Lt, self.affine(b));
                self.when(condition, |this| this.block(body));
            }
            ir::Kind::LastBlock { counter, blocks, body, .. } => {
                let args = [self.pointer(counter), self.affine(blocks) * self.f.cluster];
                let inside = self.all(&self.f.guards(counter, None));
                if self.f.buffers.iter().any(|(_, buffer)| buffer.streams_from.is_some()) {
                    self.call("finish_streaming", []);
                }
                self.in_last_block = true;
                self.when(inside.and(Expr::call("is_last_block", args, DType::Bool)), |this| {
                    this.block(body)
                });
                self.in_last_block = false;
            }
            &ir::Kind::Def(id) => {
                let (access, matrices) = self.matrices(id).expect("other tiles join a nest");
                self.allocate_value(id);
                self.load_matrices(id, access, matrices);
            }
            ir::Kind::Copy { to, from } => self.copy(to, from),
            ir::Kind::Print(label, value) => self.print(label, *value),
            &ir::Kind::Mma { var, a, b, m, n, column, k } => {
                self.mma(var, [a, b], [m, n, column, k])
            }
            ir::Kind::Sync(Sync::Block) => self.call("__syncthreads", []),
            ir::Kind::Sync(Sync::Cluster) => self.call("sync_cluster", []),
            ir::Kind::Sync(Sync::Commit) => self.call("commit_copies", []),
            ir::Kind::Sync(Sync::AwaitGroups(left)) => {
                self.call(format!("await_all_but<{left}>"), [])
            }
            ir::Kind::Sync(Sync::AwaitCopies) => self.call("await_copies", []),
            ir::Kind::Sync(Sync::AwaitPredecessor) => self.call("await_predecessor", []),
            _ => unreachable!("arithmetic joins a nest"),
        }
    }

    fn steps(&mut self, id: LoopId, body: &'a [ir::Stmt]) {
        let this = &self.f.loops[id];
        let (name, len) = (format!("{}0", this.name.unwrap_or("i")), self.affine(&this.len));
        let trips = |lower: &mut Self, range: [Expr; 2]| {
            lower.repeat(&name, range, this.step, false, |lower, step| {
                lower.steps[id] = step;
                lower.block(body);
            });
        };
        let mut innermost = true;
        walk(body, &mut |stmt| innermost &= !matches!(stmt.kind, ir::Kind::Loop(..)));
        let masked =
            self.f.axes.iter().any(|(_, axis)| axis.ragged_in == Some(id) && axis.end.is_some());
        let short = self.f.range(&this.len).high < this.step as i64;
        if self.f.is_cuda() || !innermost || !masked || short {
            return trips(self, [0.into(), len]);
        }
        // A CPU has no free predicates, so the ragged last trip gets code of its own.
        let natural = if self.f.range(&this.len).low < 0 {
            len.clone().binary(Binary::Max, 0.into())
        } else {
            len.clone()
        };
        let whole = natural / this.step * this.step;
        self.full = Some(id);
        trips(self, [0.into(), whole.clone()]);
        self.full = None;
        trips(self, [whole, len]);
    }

    fn print(&mut self, label: &str, id: ValueId) {
        let (f, value) = (self.f, &self.f.values[id]);
        let spec = match value.dtype {
            DType::F32 => "%g",
            DType::U32 => "%u",
            _ => "%d",
        };
        let format = format!("%s[{}] = {spec}\n", vec!["%d"; value.axes.len()].join(", "));
        let valid: Vec<_> = value.axes.iter().flat_map(|&axis| f.validity(axis, None)).collect();
        self.each_register(&value.axes, &mut |this| {
            this.each_lane(this.vector_len(&value.axes), 1, |this| {
                let condition = this.elected(&value.axes, true).and(this.all(&valid));
                let mut args = [&format, label]
                    .map(|text| Expr::new(Node::Text(text.into()), DType::U8))
                    .to_vec();
                for &axis in &value.axes {
                    args.push(this.affine(&ir::Atom::Index(axis).into()).cast(DType::I32));
                }
                args.push(this.value(id));
                this.when(condition, |this| this.call("print", args));
            });
        });
    }
}
