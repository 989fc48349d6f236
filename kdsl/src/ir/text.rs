//! The tile IR as text.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{
    Access, Affine, Atom, Axis, Exchange, Function, Home, Kind, Name, Op, Products, Stmt, Stride,
};
use crate::DType;

impl Display for Atom {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(axis) => write!(out, "{axis}"),
            Self::Local(axis) => write!(out, "local({axis})"),
            Self::Block(cut) => write!(out, "{cut}"),
            Self::Blocks(cut) => write!(out, "count({cut})"),
            Self::Step(id) => write!(out, "{id}"),
            Self::Rank => write!(out, "rank"),
            Self::Dim { param, axis } => write!(out, "dim({param}, {axis})"),
            Self::Value(value) => write!(out, "{value}"),
        }
    }
}

impl Display for Affine {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let terms = self.terms.iter().map(|(atom, coefficient)| match coefficient {
            1 => atom.to_string(),
            _ => format!("{coefficient}·{atom}"),
        });
        let constant = self.constant != 0 || self.terms.is_empty();
        write!(out, "{}", terms.chain(constant.then(|| self.constant.to_string())).format(" + "))
    }
}

impl Display for Access {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}[{}]", self.buffer, self.index.iter().format(", "))?;
        self.peer.as_ref().map_or(Ok(()), |peer| write!(out, " of block {peer}"))
    }
}

impl Display for Axis {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let span = self.span.map_or("?".into(), |span| span.to_string());
        write!(out, "{span} of {} from {}", Affine::from(self.extent), self.origin)?;
        self.end.iter().try_for_each(|end| write!(out, " until {end}"))?;
        self.digits.iter().try_for_each(|d| write!(out, " over {}×{}", d.size, d.stride))?;
        if self.interleave > 1 {
            write!(out, " interleave {}", self.interleave)?;
        }
        if self.vector > 1 {
            write!(out, " vector {}", self.vector)?;
        }
        write!(out, "{}", comment(self.name))
    }
}

fn comment(name: Name) -> String {
    name.map(|name| format!("  // {name}")).unwrap_or_default()
}

impl Display for Function {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "threads {}, cluster {}", self.threads, self.cluster)?;
        for (id, (cut, _)) in self.grid.iter() {
            writeln!(out, "{id} = {} of {}", cut.piece, Affine::from(cut.extent))?;
        }
        for (id, buffer) in self.buffers.iter() {
            let home = match &buffer.home {
                Home::Param(param) => format!("param {param}"),
                Home::Shared(shared) => format!("shared {:?}", shared.place),
            };
            let dims = buffer.dims.iter().map(|&dim| Affine::from(dim)).format(", ");
            let strides = buffer.strides.iter().map(|stride| match stride {
                Stride::Static(n) => n.to_string(),
                Stride::Dynamic { .. } => "?".into(),
            });
            let (dtype, name) = (buffer.dtype, comment(buffer.name));
            writeln!(out, "{id} = {home}: {dtype}[{dims}] by [{}]{name}", strides.format(", "))?;
        }
        self.axes.iter().try_for_each(|(id, axis)| writeln!(out, "{id} = {axis}"))?;
        for (id, ring) in self.rings.iter() {
            writeln!(out, "{id} = {} slots of {}", ring.slots, ring.buffers.iter().format(", "))?;
        }
        if !self.producer.is_empty() {
            writeln!(out, "producer")?;
            self.write_block(out, &self.producer, 2)?;
        }
        self.write_block(out, &self.body, 0)
    }
}

impl Function {
    fn write_block(&self, out: &mut Formatter<'_>, body: &[Stmt], indent: usize) -> fmt::Result {
        body.iter().try_for_each(|stmt| {
            writeln!(out, "{:indent$}{}", "", self.stmt_text(&stmt.kind))?;
            stmt.kind.body().map_or(Ok(()), |inner| self.write_block(out, inner, indent + 2))
        })
    }

    fn stmt_text(&self, kind: &Kind) -> String {
        match kind {
            Kind::Def(id) => {
                let value = &self.values[*id];
                let (axes, op) = (value.axes.iter().format(", "), op_text(&value.op, value.dtype));
                format!("{id}: {}[{axes}] = {op}{}", value.dtype, comment(value.name))
            }
            Kind::Declare(id, value) => {
                let var = &self.vars[*id];
                let axes = var.axes.iter().format(", ");
                format!("{id}: {}[{axes}] = {value}{}", var.dtype, comment(var.name))
            }
            Kind::Update { var, op: None, value } => format!("{var} = {value}"),
            Kind::Update { var, op: Some(op), value } => format!("{var} {op:?}= {value}"),
            Kind::Store(access, value) => format!("{access} = {value}"),
            Kind::Copy { to, from } => format!("copy {to} = {from}"),
            Kind::Loop(id, _) => {
                let this = &self.loops[*id];
                let by = this.stride.clone().unwrap_or(this.step.into());
                format!("for {id} below {} by {by} in {} stages", this.len, this.stages)
            }
            Kind::LastTripIf(a, b) => format!("break if {a} < {b}"),
            Kind::Atomic { op, to, value, old } => {
                let old = old.map_or(String::new(), |var| format!(", with the old in {var}"));
                format!("atomic {to} {op:?}= {value}{old}")
            }
            Kind::LastBlock { counter, blocks, .. } => format!("if last of {blocks} at {counter}"),
            Kind::Prefetch(access) => format!("prefetch {access}"),
            Kind::Print(label, value) => format!("print {label:?} {value}"),
            Kind::IfLess(a, b, _) => format!("if {a} < {b}"),
            Kind::Shuffle { var, op, digit } => {
                format!("{var} {op:?}= across {}×{}", digit.size, digit.stride)
            }
            Kind::First { var, conditions, index, along } => {
                format!("{var} = first {index} along {along} if {}", conditions.iter().format(", "))
            }
            Kind::Mma { var, a, b, k, .. } => format!("{var} Add= mma {a}, {b} along {k}"),
            Kind::Products(Products { var, factors: [a, b], k, lanes }) => {
                format!("{var} Add= products {a}, {b} along {}, with lanes {lanes:?}", k[0])
            }
            Kind::TmaLoad(load) => format!("tma load {} from {}", load.to, load.from),
            Kind::TmaStore(store) => format!("tma store {} = {}", store.to, store.value),
            Kind::Wgmma(product) => {
                let left = product.vars().skip(1).map(|var| var.to_string());
                let operands = left.chain(product.matrices().map(|it| it.start.to_string()));
                let sign = if product.accumulates { "Add=" } else { "=" };
                format!("start {} {sign} wgmma {}", product.var, operands.format(", "))
            }
            Kind::AwaitWgmma { left, vars } => {
                format!("await all but {left} products, for [{}]", vars.iter().format(", "))
            }
            Kind::Sync(sync) => format!("sync {sync:?}"),
        }
    }
}

fn op_text(op: &Op, dtype: DType) -> String {
    match op {
        Op::Const(bits) if dtype == DType::F32 => format!("{:?}", f32::from_bits(*bits)),
        Op::Const(bits) => bits.to_string(),
        Op::Affine(affine) => affine.to_string(),
        Op::Scalar(param) => format!("param {param}"),
        Op::Valid(axis) => format!("valid {axis}"),
        Op::Unary(op, a) => format!("{op:?} {a}"),
        Op::Binary(op, a, b) => format!("{op:?} {a}, {b}"),
        Op::Select(c, a, b) => format!("select {c}, {a}, {b}"),
        Op::Cast(a) => format!("cast {a}"),
        Op::Bitcast(a) => format!("bitcast {a}"),
        Op::Dot4(a, b, scale) => format!("dot4 {}", [a, b].into_iter().chain(scale).format(", ")),
        Op::Load(access) => access.to_string(),
        Op::Get(var) => var.to_string(),
        Op::Reduce { op, value, over, partial } => {
            let how = if *partial { "partial" } else { "reduce" };
            format!("{how} {op:?} {value} along {}", over.iter().format(", "))
        }
        Op::Dot { a, b, k } => format!("dot {a}, {b} along {k}"),
        Op::Exchange(Exchange { value, from, source, .. }) => {
            format!("exchange {value} along {from} by {source:?}")
        }
        Op::AcrossLanes(op, a) => format!("{op:?} {a} across lanes"),
        Op::ScatterSums { value, along, lanes } => {
            format!("scatter sums of {value} along {along} to {}×{}", lanes.size, lanes.stride)
        }
        Op::Gather { value, along, lanes } => {
            format!("gather {value} along {along} from {}×{}", lanes.size, lanes.stride)
        }
    }
}
