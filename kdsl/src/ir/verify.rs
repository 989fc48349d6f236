//! Checks what every pass must preserve. A failure here is the compiler's fault, not the user's.

use super::{
    Access, Affine, Arena, AxisId, Exchange, Function, Kind, Lanes, Op, Products, Stmt, Sync,
    TmaStore, ValueId, VarId, WARP, contains,
};
use crate::{DType, Error};

const LAYOUT: &str = "a tile is used in another layout than its own";

pub fn verify(f: &Function, after: &str) -> Result<(), Error> {
    let mut verifier = Verifier { f, values: f.values.table(false), vars: f.vars.table(false) };
    let both = verifier.block(&f.producer, false).and_then(|()| verifier.block(&f.body, false));
    both.map_err(|fault| Error::Bug(format!("after {after}: {fault}")))
}

struct Verifier<'a> {
    f: &'a Function,
    /// What is in scope.
    values: Arena<ValueId, bool>,
    vars: Arena<VarId, bool>,
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

fn within(some: &[AxisId], all: &[AxisId]) -> bool {
    some.iter().all(|axis| all.contains(axis))
}

impl Verifier<'_> {
    fn block(&mut self, body: &[Stmt], is_loop: bool) -> Result<(), String> {
        let is_exit = |stmt: &&Stmt| matches!(stmt.kind, Kind::LastTripIf(..));
        let mut before_exits = body.iter().rev().skip_while(|stmt| is_loop && is_exit(stmt));
        require(!before_exits.any(|stmt| is_exit(&stmt)), "an exit isn't at the end of a loop")?;
        for stmt in body {
            self.stmt(&stmt.kind).map_err(|rule| format!("{}: {rule}", stmt.at))?;
            let is_loop = matches!(stmt.kind, Kind::Loop(..));
            stmt.kind.body().map_or(Ok(()), |inner| self.block(inner, is_loop))?;
        }
        for stmt in body {
            match stmt.kind {
                Kind::Def(value) => self.values[value] = false,
                Kind::Declare(var, _) => self.vars[var] = false,
                _ => {}
            }
        }
        Ok(())
    }

    fn stmt(&mut self, kind: &Kind) -> Result<(), String> {
        let f = self.f;
        let defined = f.reads(kind).iter().all(|read| self.values[read.0]);
        require(defined, "a tile is read outside its scope")?;
        f.accesses(kind).iter().try_for_each(|access| self.access(access.0))?;
        if let Kind::Declare(var, _) = *kind {
            self.vars[var] = true;
        }
        require(kind.target().is_none_or(|var| self.vars[var]), "a variable is out of scope")?;
        match *kind {
            Kind::Def(value) => {
                require(!std::mem::replace(&mut self.values[value], true), "defined twice")?;
                self.value(value)
            }
            Kind::Declare(var, value) | Kind::Update { var, op: None, value } => {
                require(!f.loses_elements(value, &f.vars[var].axes), "an axis is lost")?;
                require(f.values[value].dtype == f.vars[var].dtype, "a variable changes type")?;
                self.takes(var, &f.values[value].axes)
            }
            Kind::Update { var, value, .. } => self.takes(var, &f.values[value].axes),
            Kind::First { var, ref conditions, index, along } => {
                let axes = conditions.iter().chain([&index]).flat_map(|&id| &f.values[id].axes);
                let mut unfolded =
                    axes.filter(|&&id| id != along && !f.vars[var].axes.contains(&id));
                require(unfolded.all(|&id| f.words(&[id], DType::I32) == 1), "an axis is lost")
            }
            Kind::Wgmma(ref product) => {
                let mut buffers = product.matrices().map(|it| f.buffers[it.start.buffer].shared());
                require(buffers.all(|it| it.is_some_and(|it| it.panel.is_some())), LAYOUT)?;
                require(product.vars().all(|var| self.vars[var]), "a variable is out of scope")
            }
            Kind::AwaitWgmma { ref vars, .. } => {
                require(vars.iter().all(|&var| self.vars[var]), "a variable is out of scope")
            }
            Kind::Store(ref access, value)
            | Kind::TmaStore(TmaStore { to: ref access, value, .. }) => {
                require(within(&f.values[value].axes, &access.axes), "an axis is not stored")?;
                require(f.values[value].dtype == f.buffers[access.buffer].dtype, "a store converts")
            }
            Kind::Copy { ref to, ref from } => {
                require(within(&to.axes, &from.axes) && within(&from.axes, &to.axes), LAYOUT)
            }
            Kind::Mma { var, a, b, column, k, .. } => {
                let axes = &f.vars[var].axes;
                let operands = [(a, [k, k]), (b, [k, column])];
                let fit = |(tile, own): &(ValueId, [AxisId; 2])| {
                    within(&f.values[*tile].axes, &[axes, &own[..]].concat())
                };
                require(operands.iter().all(fit), LAYOUT)
            }
            Kind::Products(Products { var, factors, k, lanes }) => {
                let column = if let Lanes::Transposed(column) = lanes { column } else { k[0] };
                let axes = [&f.vars[var].axes[..], &k, &[column]].concat();
                require(factors.iter().all(|&id| within(&f.values[id].axes, &axes)), LAYOUT)?;
                let are_floats = factors.iter().all(|&id| f.values[id].dtype == DType::F32);
                require(are_floats && !f.is_cuda(), "products are of a CPU's f32")
            }
            Kind::Atomic { ref to, value, old, .. } => {
                let old = old.map_or(&[][..], |var| &f.vars[var].axes);
                require(within(&f.values[value].axes, &to.axes) && within(old, &to.axes), LAYOUT)?;
                require(to.masked, "an atomic is made for invalid elements")?;
                require(f.values[value].dtype == f.buffers[to.buffer].dtype, "an atomic converts")
            }
            Kind::Loop(id, _) => self.index(&f.loops[id].len, &[]),
            Kind::LastTripIf(ref a, ref b) => self.index(a, &[]).and(self.index(b, &[])),
            Kind::LastBlock { ref blocks, .. } => self.index(blocks, &[]),
            Kind::IfLess(ref a, ref b, ref body) => {
                let axes = [a, b].map(|side| f.axes_of(side)).concat();
                let mut digits = axes.iter().flat_map(|&axis| &f.axes[axis].digits);
                let waits =
                    |kind: &Kind| matches!(kind, Kind::Sync(sync) if *sync != Sync::IssueLoads);
                require(
                    digits.all(|digit| digit.stride.is_multiple_of(WARP)),
                    "a condition parts a warp",
                )?;
                let whole_block =
                    axes.is_empty() || !body.iter().any(|stmt| contains(stmt, &waits));
                require(whole_block, "only some warps reach a barrier")
            }
            _ => Ok(()),
        }
    }

    /// A tile that is assigned to a variable may lack one of its axes, or have extra ones to fold,
    /// but must not have another layout of one.
    fn takes(&self, var: VarId, axes: &[AxisId]) -> Result<(), String> {
        let (f, own) = (self.f, &self.f.vars[var].axes);
        let folded = axes.iter().filter(|axis| !own.contains(axis));
        let mut lacked = own.iter().filter(|axis| !axes.contains(axis));
        let twin =
            |axis: &AxisId| folded.clone().any(|other| f.axes[*other].root == f.axes[*axis].root);
        require(!lacked.any(twin), LAYOUT)
    }

    /// Each thread has only its own elements of the tiles in an index, so those may have no axes
    /// but `axes`.
    fn index(&self, index: &Affine, axes: &[AxisId]) -> Result<(), String> {
        let f = self.f;
        require(
            f.axes_of(index).iter().all(|axis| axes.contains(axis) || f.axes[*axis].is_unit()),
            LAYOUT,
        )
    }

    fn access(&self, access: &Access) -> Result<(), String> {
        let rank = self.f.buffers[access.buffer].dims.len();
        require(access.index.len() == rank, "an access has the wrong number of indices")?;
        let ends = access.axes.iter().filter_map(|&axis| self.f.axes[axis].end.as_ref());
        (access.index.iter().chain(&access.peer).chain(ends))
            .try_for_each(|index| self.index(index, &access.axes))
    }

    fn value(&self, id: ValueId) -> Result<(), String> {
        let (f, value) = (self.f, &self.f.values[id]);
        require(f.idle_digits(&value.axes).is_some(), "two axes share a digit")?;
        let vector = f.vector_axis(&value.axes);
        require(vector.is_none_or(|v| value.axes.last() == Some(&v)), "the vector is not last")?;
        let dtype = |operand: ValueId| f.values[operand].dtype;
        let typed = match value.op {
            Op::Reduce { .. } | Op::Dot { .. } | Op::AcrossLanes(..) => return Ok(()),
            Op::ScatterSums { value: from, along, .. } | Op::Gather { value: from, along, .. } => {
                return require(
                    within(&f.values[from].axes, &[&value.axes[..], &[along]].concat()),
                    LAYOUT,
                );
            }
            Op::Exchange(Exchange { value: source, from, .. }) => {
                let axes = [&value.axes[..], &[from]].concat();
                require(within(&f.values[source].axes, &axes), LAYOUT)?;
                dtype(source) == value.dtype && value.dtype.size() == 4
            }
            Op::Affine(ref affine) => return self.index(affine, &value.axes),
            Op::Get(var) => {
                require(within(&f.vars[var].axes, &value.axes), LAYOUT)?;
                self.vars[var] && f.vars[var].dtype == value.dtype
            }
            Op::Unary(_, a) => dtype(a) == value.dtype,
            Op::Binary(op, a, b) => {
                dtype(a) == dtype(b)
                    && value.dtype == if op.compares() { DType::Bool } else { dtype(a) }
            }
            Op::Select(c, a, b) => [c, a, b].map(dtype) == [DType::Bool, value.dtype, value.dtype],
            Op::Bitcast(a) => dtype(a).size() == value.dtype.size(),
            Op::Load(ref access) => {
                let held = |axis: &AxisId| value.axes.contains(axis) || f.axes[*axis].is_unit();
                require(access.axes.iter().all(held), LAYOUT)?;
                f.buffers[access.buffer].dtype == value.dtype
            }
            _ => true,
        };
        require(typed, "an operation is ill-typed")?;
        let operands = f.operands(&value.op, &mut Vec::new());
        require(operands.iter().all(|&a| within(&f.values[a].axes, &value.axes)), "an axis is lost")
    }
}
