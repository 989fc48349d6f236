//! Drops what no output depends on, and the loop around a body that runs once.

use crate::{
    build::Result,
    ir::{Arena, BufferId, Function, Kind, Loop, Op, Stmt, ValueId, VarId},
};

struct Live {
    values: Arena<ValueId, bool>,
    vars: Arena<VarId, bool>,
    buffers: Arena<BufferId, bool>,
    grew: bool,
}

pub fn run(mut f: Function) -> Result<Function> {
    let (values, vars, buffers) =
        (f.values.table(false), f.vars.table(false), f.buffers.table(false));
    let mut live = Live { values, vars, buffers, grew: true };
    // A loop can carry a use back to an earlier statement, through a variable.
    while std::mem::take(&mut live.grew) {
        live.mark(&f, &f.body);
    }
    let mut body = std::mem::take(&mut f.body);
    live.sweep(&f, &mut body);
    f.body = body;
    Ok(f)
}

impl Live {
    fn needs(&self, f: &Function, kind: &Kind) -> bool {
        match kind {
            Kind::Def(value) => self.values[*value],
            Kind::Store(to, _) | Kind::Copy { to, .. } => {
                f.buffers[to.buffer].shared().is_none() || self.buffers[to.buffer]
            }
            _ => match (kind.target(), kind.body()) {
                (Some(var), _) => self.vars[var],
                (_, Some(body)) => body.iter().any(|stmt| self.needs(f, &stmt.kind)),
                _ => true,
            },
        }
    }

    fn mark(&mut self, f: &Function, body: &[Stmt]) {
        for Stmt { kind, .. } in body.iter().rev() {
            kind.body().into_iter().for_each(|inner| self.mark(f, inner));
            if !self.needs(f, kind) {
                continue;
            }
            f.reads(kind).iter().for_each(|read| self.values[read.0] = true);
            for (access, writes) in f.accesses(kind) {
                self.buffers[access.buffer] |= !writes;
            }
            if let Kind::Def(value) = *kind
                && let Op::Get(var) = f.values[value].op
            {
                self.grew |= !std::mem::replace(&mut self.vars[var], true);
            }
        }
    }

    fn sweep(&self, f: &Function, body: &mut Vec<Stmt>) {
        let runs_once = |this: &Loop| {
            this.len.as_constant().is_some_and(|len| (1..=this.step as i64).contains(&len))
        };
        for mut stmt in std::mem::take(body).into_iter().filter(|stmt| self.needs(f, &stmt.kind)) {
            stmt.kind.body_mut().into_iter().for_each(|inner| self.sweep(f, inner));
            match stmt.kind {
                Kind::Loop(id, inner) if runs_once(&f.loops[id]) => body.extend(inner),
                _ => body.push(stmt),
            }
        }
    }
}
