//! Dead-code elimination. It also replaces a loop that runs once by its body.

use std::collections::HashMap;

use crate::{
    build::Result,
    ir::{BufferId, Function, Kind, Op, Stmt, ValueId, VarId},
};

/// What a statement produces.
#[derive(PartialEq, Eq, Hash)]
enum Made {
    Output,
    Value(ValueId),
    Var(VarId),
    Shared(BufferId),
}

/// The statements that produce each thing, with the loops and conditions around them.
type Makers<'a> = HashMap<Made, Vec<&'a Kind>>;

pub fn run(mut f: Function) -> Result<Function> {
    let (mut unneeded, mut needed) = (Makers::new(), vec![Made::Output]);
    gather(&f, &f.body, &[], &mut unneeded);
    while let Some(made) = needed.pop() {
        for kind in unneeded.remove(&made).into_iter().flatten() {
            needed.extend(f.reads(kind).iter().map(|read| Made::Value(read.0)));
            let loads = f.accesses(kind).into_iter().filter(|access| !access.1);
            needed.extend(loads.map(|access| Made::Shared(access.0.buffer)));
            if let Kind::Wgmma(product) = kind {
                needed.extend(product.vars().map(Made::Var));
            }
            if let Kind::Def(value) = *kind
                && let Op::Get(var) = f.values[value].op
            {
                needed.push(Made::Var(var));
            }
        }
    }
    f.body = sweep(&f, &f.body, &unneeded);
    Ok(f)
}

fn made_by(f: &Function, kind: &Kind) -> Made {
    match kind {
        Kind::Def(value) => Made::Value(*value),
        Kind::Store(to, _) | Kind::Copy { to, .. } if f.buffers[to.buffer].shared().is_some() => {
            Made::Shared(to.buffer)
        }
        // Once it has a ring, its readers are in the consumers' body, so it counts as an output.
        Kind::TmaLoad(load) if f.ring_of(load.to).is_none() => Made::Shared(load.to),
        Kind::Atomic { .. } => Made::Output,
        _ => kind.target().map_or(Made::Output, Made::Var),
    }
}

fn gather<'a>(f: &Function, body: &'a [Stmt], around: &[&'a Kind], makers: &mut Makers<'a>) {
    for Stmt { kind, .. } in body {
        let nest = [around, &[kind]].concat();
        match kind.body() {
            Some(inner) => gather(f, inner, &nest, makers),
            None => makers.entry(made_by(f, kind)).or_default().extend(nest),
        }
    }
}

fn sweep(f: &Function, body: &[Stmt], unneeded: &Makers<'_>) -> Vec<Stmt> {
    let mut kept = Vec::new();
    for mut stmt in body.iter().cloned() {
        stmt.kind.body_mut().into_iter().for_each(|inner| *inner = sweep(f, inner, unneeded));
        if let Kind::Atomic { old, .. } = &mut stmt.kind {
            old.take_if(|var| unneeded.contains_key(&Made::Var(*var)));
        }
        match stmt.kind {
            Kind::Loop(id, inner) if f.loops[id].runs_once() => kept.extend(inner),
            ref kind if kind.body().is_some_and(Vec::is_empty) => {}
            ref kind if unneeded.contains_key(&made_by(f, kind)) => {}
            _ => kept.push(stmt),
        }
    }
    kept
}
