//! The reference semantics of a traced kernel, against which the tests check the compiler. Not part
//! of the API.
//!
//! It runs the tile IR as traced, block by block and element by element. It knows nothing of
//! digits, vectors, proofs about indices, the passes or lowering. The blocks of a cluster run in
//! lockstep.

mod memory;
mod number;

use std::collections::HashMap;

use itertools::Itertools;
pub use memory::Memory;
pub use number::Number;

use crate::{
    Arg, Error, Kernel, Options, Size, TensorSpec,
    ir::{
        Access, Affine, Arena, Atom, AxisId, Binary, BufferId, CutId, Exchange, Function, Home,
        Kind, LoopId, Op, Source, Stmt, ValueId, VarId,
    },
    lang,
};

/// The blocks that share a grid-stride loop. No result may depend on it.
const STRIDED_BLOCKS: usize = 2;

/// Runs `kernel` as it is traced for `options`. Each tensor argument names one of `memories`.
///
/// # Panics
/// If the trace reaches outside a tensor through an index that it says needs no check.
pub fn interpret<K: Kernel>(
    kernel: &K,
    args: &[Arg<(TensorSpec, usize)>],
    options: Options,
    memories: &mut [Memory],
) -> Result<(), Error> {
    let specs = args.iter().map(|arg| arg.map(|tensor| tensor.0)).collect_vec();
    let f = &lang::trace(kernel, &specs, options)?;
    let mut machine = Machine {
        f,
        args,
        memories,
        shared: HashMap::new(),
        values: f.values.table(Vec::new()),
        vars: f.vars.table(Vec::new()),
        origins: f.grid.table(0),
        steps: f.loops.table(0),
        locals: f.axes.table(0),
        rank: 0,
    };
    let starts = |(id, _)| (0..machine.count(id)).map(move |at| (id, at * f.grid[id].0.piece));
    for block in f.grid.iter().map(starts).multi_cartesian_product().collect_vec() {
        block.into_iter().for_each(|(id, start)| machine.origins[id] = start as i64);
        machine.run(&f.body);
    }
    Ok(())
}

struct Machine<'a> {
    f: &'a Function,
    args: &'a [Arg<(TensorSpec, usize)>],
    memories: &'a mut [Memory],
    /// By rank.
    shared: HashMap<(usize, BufferId), Memory>,
    /// Each tile's elements, by rank and then row-major over the pieces of its axes.
    values: Arena<ValueId, Vec<Number>>,
    vars: Arena<VarId, Vec<Number>>,
    origins: Arena<CutId, i64>,
    steps: Arena<LoopId, i64>,
    /// The current element: its position in each axis's piece, and its block's in the cluster.
    locals: Arena<AxisId, i64>,
    rank: usize,
}

impl Machine<'_> {
    fn run(&mut self, body: &[Stmt]) {
        let f = self.f;
        for stmt in body {
            match &stmt.kind {
                &Kind::Def(id) => {
                    self.values[id] = self.tile(&f.values[id].axes, |m| m.element(id))
                }
                &Kind::Declare(var, value) | &Kind::Update { var, op: None, value } => {
                    self.vars[var] = self.tile(&f.vars[var].axes, |m| m.value(value));
                }
                &Kind::Update { var, op: Some(op), value } => {
                    let update =
                        |m: &mut Self| m.var(var).binary(op, m.value(value), f.vars[var].dtype);
                    self.vars[var] = self.tile(&f.vars[var].axes, update);
                }
                Kind::Store(to, value) => _ = self.tile(&to.axes, |m| m.store(to, m.value(*value))),
                Kind::Copy { to, from } => _ = self.tile(&to.axes, |m| m.store(to, m.load(from))),
                Kind::Loop(id, body) => {
                    let lens = self.tile(&[], |m| m.affine(&f.loops[*id].len));
                    let len = lens.into_iter().max().flatten().expect("a loop's length is defined");
                    let stride = f.loops[*id].stride.as_ref().and_then(|by| self.affine(by));
                    for step in (0..len).step_by(stride.map_or(f.loops[*id].step, |by| by as usize))
                    {
                        self.steps[*id] = step;
                        self.run(body);
                        let exits = |stmt: &Stmt| matches!(&stmt.kind, Kind::LastTripIf(a, b) if self.is_less(a, b));
                        if body.iter().any(exits) {
                            break;
                        }
                    }
                }
                &Kind::Atomic { op, ref to, value, old } => {
                    let found = self.tile(&to.axes, |m| {
                        let found = m.load(to);
                        m.store(to, found.binary(op, m.value(value), f.values[value].dtype));
                        found
                    });
                    self.vars[old.expect("only a pass drops it")] = found;
                }
                Kind::LastBlock { counter, cuts, body, .. } => {
                    let along = f.grid.iter().filter(|(id, _)| cuts & id.bit() != 0);
                    let blocks: usize = along.map(|(id, _)| self.count(id)).product();
                    let arrived = (self.load(counter).value + 1.0) % blocks as f64;
                    self.tile(&[], |m| m.store(counter, Number::exact(arrived)));
                    self.run(if arrived == 0.0 { body } else { &[] });
                }
                Kind::IfLess(a, b, body) => self.run(if self.is_less(a, b) { body } else { &[] }),
                Kind::Print(..) | Kind::Prefetch(_) | Kind::LastTripIf(..) => {}
                kind => unreachable!("a trace has no {kind:?}"),
            }
        }
    }

    fn is_less(&self, a: &Affine, b: &Affine) -> bool {
        self.affine(a).zip(self.affine(b)).map(|(a, b)| a < b).expect("a condition is defined")
    }

    fn size(&self, size: Size) -> usize {
        match size {
            Size::Static(n) => n,
            Size::Dim { param, axis } => self.memories[self.tensor(param)].shape[axis],
        }
    }

    fn tensor(&self, param: usize) -> usize {
        self.args[param].tensor().expect("this parameter is a tensor").1
    }

    fn count(&self, id: CutId) -> usize {
        let pieces = self.size(self.f.grid[id].0.extent).div_ceil(self.f.grid[id].0.piece);
        if self.f.strided == Some(id) { pieces.min(STRIDED_BLOCKS) } else { pieces }
    }

    fn span(&self, axis: AxisId) -> i64 {
        self.f.axes[axis].span.expect("a tile's axes have spans") as i64
    }

    /// Visits each element of the pieces of `axes`.
    fn each(&mut self, axes: &[AxisId], visit: &mut dyn FnMut(&mut Self)) {
        let Some((&axis, inner)) = axes.split_first() else { return visit(self) };
        let outer = self.locals[axis];
        for local in 0..self.span(axis) {
            self.locals[axis] = local;
            self.each(inner, visit);
        }
        self.locals[axis] = outer;
    }

    /// Each element's result, in each block of the cluster.
    fn tile<T>(&mut self, axes: &[AxisId], mut element: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let (mut all, outer) = (Vec::new(), self.rank);
        for rank in 0..self.f.cluster {
            self.rank = rank;
            self.each(axes, &mut |m| all.push(element(m)));
        }
        self.rank = outer;
        all
    }

    fn position(&self, axes: &[AxisId]) -> usize {
        axes.iter()
            .fold(self.rank, |at, &axis| at * self.span(axis) as usize + self.locals[axis] as usize)
    }

    fn value(&self, id: ValueId) -> Number {
        self.values[id][self.position(&self.f.values[id].axes)]
    }

    fn var(&self, id: VarId) -> Number {
        self.vars[id][self.position(&self.f.vars[id].axes)]
    }

    fn affine(&self, affine: &Affine) -> Option<i64> {
        affine.terms.iter().try_fold(affine.constant, |sum, &(atom, coefficient)| {
            let term = match atom {
                Atom::Index(axis) => self.index(axis)?,
                Atom::Local(axis) => self.locals[axis],
                Atom::Block(cut) => self.origins[cut],
                Atom::Blocks(cut) => self.count(cut) as i64,
                Atom::Step(id) => self.steps[id],
                Atom::Rank => self.rank as i64,
                Atom::Dim { param, axis } => self.size(Size::Dim { param, axis }) as i64,
                Atom::Value(value) => self.value(value).integer()?,
            };
            sum.checked_add(term.checked_mul(coefficient)?)
        })
    }

    fn index(&self, axis: AxisId) -> Option<i64> {
        Some(self.affine(&self.f.axes[axis].origin)? + self.locals[axis])
    }

    fn is_valid(&self, axes: &[AxisId]) -> bool {
        axes.iter().all(|&axis| {
            let end = self.f.axes[axis].end.as_ref().map_or(Some(i64::MAX), |end| self.affine(end));
            self.index(axis).zip(end).is_some_and(|(index, end)| (0..end).contains(&index))
        })
    }

    fn element(&mut self, id: ValueId) -> Number {
        let (f, dtype) = (self.f, self.f.values[id].dtype);
        let of = |value: ValueId| f.values[value].dtype;
        match f.values[id].op {
            Op::Const(bits) => Number::from_bits(bits.into(), dtype),
            Op::Affine(ref affine) => self.affine(affine).map_or(Number::ANY, Number::signed),
            Op::Scalar(param) => match self.args[param] {
                Arg::F32(x) => Number::exact(x),
                Arg::I32(n) => Number::exact(n),
                _ => unreachable!("the trace saw a scalar here"),
            },
            Op::Unary(op, a) => self.value(a).unary(op, dtype),
            Op::Binary(op, a, b) => self.value(a).binary(op, self.value(b), of(a)),
            Op::Select(c, a, b) => self.value(c).select(self.value(a), self.value(b)),
            Op::Cast(a) => self.value(a).cast(of(a), dtype),
            Op::Bitcast(a) => self.value(a).bitcast(of(a), dtype),
            Op::Dot4(a, b, scale) => {
                let scale = scale.map_or(Number::exact(1), |scale| self.value(scale));
                self.value(a).dot4(self.value(b), scale, of(a)).unwrap_or(Number::ANY)
            }
            Op::Load(ref access) => self.load(access),
            Op::Get(var) => self.var(var),
            Op::Reduce { op, value, ref over, partial } => {
                self.reduce(id, op, value, over, partial)
            }
            Op::Dot { a, ref b, k } => {
                let product = |m: &Self| m.value(a).binary(Binary::Mul, m.load(b), dtype);
                Number::reduce(Binary::Add, &self.terms(&[k], false, product), dtype)
            }
            Op::Exchange(Exchange { value, from, to, source }) => {
                let (own, outer) = (self.locals[to], self.locals[from]);
                self.locals[from] = match source {
                    Source::Bits(bits) => own & !(bits.cleared as i64) ^ bits.flipped as i64,
                    Source::Member { parity } => 2 * own + parity as i64,
                    Source::Pair => own / 2,
                };
                let inside = self.locals[from] < self.span(from);
                let element = if inside { self.value(value) } else { Number::ANY };
                self.locals[from] = outer;
                element
            }
            ref op => unreachable!("a trace has no {op:?}"),
        }
    }

    /// `term` at each valid element of `over`, in this block or in the whole cluster.
    fn terms(&mut self, over: &[AxisId], all: bool, term: impl Fn(&Self) -> Number) -> Vec<Number> {
        let own = self.rank;
        let counts = |m: &Self| (all || m.rank == own) && m.is_valid(over);
        self.tile(over, |m| counts(m).then(|| term(m))).into_iter().flatten().collect()
    }

    /// A partial sum is all put in the first element of the axes that it leaves, since only the
    /// total along them is promised.
    fn reduce(
        &mut self,
        id: ValueId,
        op: Binary,
        value: ValueId,
        over: &[AxisId],
        partial: bool,
    ) -> Number {
        let (f, had) = (self.f, &self.f.values[value].axes);
        let mut moved = Vec::new();
        for &new in f.values[id].axes.iter().filter(|new| !had.contains(new)) {
            if partial && self.locals[new] > 0 {
                return Number::exact(0);
            }
            let kept = had.iter().copied().filter(|axis| !over.contains(axis)).collect_vec();
            let Ok(Some(old)) = f.source_of(new, &kept).map(|at| at.map(|at| kept[at])) else {
                continue;
            };
            match self.index(new).zip(self.affine(&f.axes[old].origin)).map(|(at, from)| at - from)
            {
                Some(local) if (0..self.span(old)).contains(&local) => moved.push((old, local)),
                _ => return Number::ANY,
            }
        }
        moved.iter().for_each(|&(old, local)| self.locals[old] = local);
        let crosses = !partial && over.iter().any(|&axis| f.axes[axis].cluster);
        let terms = self.terms(over, crosses, |m| m.value(value));
        moved.iter().for_each(|&(old, _)| self.locals[old] = 0);
        Number::reduce(op, &terms, f.values[id].dtype)
    }

    /// The element's row-major position, or else what a load of it gives.
    fn locate(&self, access: &Access) -> Result<usize, Number> {
        if !self.is_valid(&access.axes) {
            return Err(Number::ANY);
        }
        let dims = self.f.buffers[access.buffer].dims.iter().map(|&dim| self.size(dim));
        access.index.iter().zip(dims).enumerate().try_fold(0, |at, (position, (index, dim))| {
            let index = self.affine(index).and_then(|index| i32::try_from(index).ok());
            let index = usize::try_from(index.ok_or(Number::ANY)?).ok().filter(|&at| at < dim);
            assert!(index.is_some() || !access.is_trusted(position), "{access:?} is outside");
            Ok(at * dim + index.ok_or(Number::exact(0))?)
        })
    }

    fn load(&self, access: &Access) -> Number {
        let buffer = &self.f.buffers[access.buffer];
        let memory = match buffer.home {
            Home::Param(param) => Some(&self.memories[self.tensor(param)]),
            Home::Shared(_) => self.shared.get(&(self.rank, access.buffer)),
        };
        let read = |at| memory.map_or(Number::ANY, |memory| memory.read(at, buffer.dtype));
        self.locate(access).map_or_else(|outside| outside, read)
    }

    fn store(&mut self, access: &Access, number: Number) {
        let (buffer, Ok(at)) = (&self.f.buffers[access.buffer], self.locate(access)) else {
            return;
        };
        let len = buffer.dims.iter().map(|&dim| self.size(dim)).product();
        let memory = match buffer.home {
            Home::Param(param) => &mut self.memories[self.tensor(param)],
            Home::Shared(_) => (self.shared.entry((self.rank, access.buffer)))
                .or_insert_with(|| Memory::undefined(buffer.dtype, len)),
        };
        memory.write(at, buffer.dtype, number);
    }
}
