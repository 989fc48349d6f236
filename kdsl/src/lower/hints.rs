//! What a GPU's loads tell its caches.

use super::Lower;
use crate::{
    ir::{Access, Arena, Atom, BufferId, Function, Kind, LoopId, RANK, Stmt},
    thread::{Expr, Hints, Intrinsic},
};

/// Whether loads may take the non-coherent path, for data that can't change during the launch.
///
/// Never in a dependent launch, since `ptxas` moves such loads across the wait, in either
/// direction.
fn is_constant(f: &Function, buffer: BufferId) -> bool {
    f.is_cuda() && !f.options.dependent && f.is_read_only(buffer)
}

/// The buffers of which a launch loads each element once: weights with one load, whose index
/// changes with every block and every iteration around it.
pub fn read_once(f: &Function) -> Arena<BufferId, bool> {
    fn survey<'a>(
        f: &'a Function,
        body: &'a [Stmt],
        loops: &[LoopId],
        loads: &mut Arena<BufferId, Vec<bool>>,
    ) {
        let blocks = f.real_cuts() | if f.cluster > 1 { RANK } else { 0 };
        for stmt in body {
            for (access, _) in f.accesses(&stmt.kind) {
                let moves = |&id: &LoopId| {
                    access.index.iter().any(|at| f.localize(at).coefficient(Atom::Step(id)) != 0)
                };
                let once = blocks & !f.cuts_of_access(access) == 0 && loops.iter().all(moves);
                loads[access.buffer].push(once);
            }
            match &stmt.kind {
                Kind::Loop(id, inner) => survey(f, inner, &[loops, &[*id]].concat(), loads),
                kind => kind.body().into_iter().for_each(|inner| survey(f, inner, loops, loads)),
            }
        }
    }
    let (mut loads, mut once) = (f.buffers.table(Vec::new()), f.buffers.table(false));
    survey(f, &f.body, &[], &mut loads);
    for (id, buffer) in f.buffers.iter() {
        once[id] = buffer.read_once || (f.is_weights(id) && loads[id] == [true]);
    }
    once
}

impl Lower<'_> {
    /// Loads one element, by the non-coherent path where that is allowed. The elements of an
    /// unaligned vector don't use it: `ptxas` would issue them all at once, and spill.
    pub(super) fn read_element(&mut self, access: &Access) -> Expr {
        let from = self.pointer(access);
        let ty = from.ty;
        if is_constant(self.f, access.buffer) && self.f.vector_axis(&access.axes).is_none() {
            Expr::call(Intrinsic::ReadOnly, [from], ty)
        } else {
            from.deref(false)
        }
    }

    pub(super) fn hints(&self, access: &Access) -> Hints {
        let buffer = access.buffer;
        Hints { read_only: is_constant(self.f, buffer), once: self.plan.read_once[buffer] }
    }
}
