//! The statements that join no nest: loops, conditions, barriers and tensor-core steps.

use super::Lower;
use crate::{
    DType,
    ir::{self, Binary, LoopId, Op, Sync, ValueId, walk},
    thread::{Expr, Node},
};

impl<'a> Lower<'a> {
    pub(super) fn statement(&mut self, kind: &'a ir::Kind) {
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

    pub(super) fn matrices(&self, id: ValueId) -> Option<(&'a ir::Access, ir::Matrices)> {
        let Op::Load(access) = &self.f.values[id].op else { return None };
        Some((access, self.f.as_matrices(access)?))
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
        let short = self.f.range(&this.len).high < this.step as i64;
        if self.f.is_cuda() || !innermost || !this.ragged || short {
            return trips(self, [0.into(), len]);
        }
        // A CPU has no free predicates, so the ragged last trip gets code of its own.
        let negative = self.f.range(&this.len).low < 0;
        let natural =
            if negative { len.clone().binary(Binary::Max, 0.into()) } else { len.clone() };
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
