//! Issues a GPU's loads from tensors together, ahead of the first use of any, so that their
//! latencies overlap. In a dependent launch the weights go first, and so precede the wait.
//!
//! A load moves up with the arithmetic of its indices. It stays in its own body, behind loops and
//! barriers, behind whatever writes its tensor, and behind any load or variable that it depends on.

use std::collections::HashMap;

use itertools::Itertools;

use super::choose_residency::guaranteed_registers;
use crate::{
    build::Result,
    ir::{BufferId, Function, Kind, Op, Stmt, Sync, ValueId},
};

/// An index that takes more operations than this is left where it is, and its load with it.
const MAX_MOVED: usize = 64;
/// From this many registers of loads on, `ptxas` tends to sink some below the uses of others, so
/// the batch is pinned by `Sync::IssueLoads`.
const PINNED_FROM: usize = 48;

pub fn run(mut f: Function) -> Result<Function> {
    if f.is_cuda() {
        let body = std::mem::take(&mut f.body);
        f.body = block(&f, body);
    }
    Ok(f)
}

/// When a statement runs, among those of its batch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Weights,
    Loads,
    AsWritten,
}

/// The statements since a load that could move no further.
#[derive(Default)]
struct Batch {
    stmts: Vec<(Phase, Stmt)>,
    /// Where in `stmts` each tile is defined.
    defs: HashMap<ValueId, usize>,
    written: Vec<BufferId>,
    /// The registers that its loads fill.
    words: usize,
    /// Whether later loads didn't fit. The batch then isn't pinned, so that `ptxas` is free to
    /// reuse its registers.
    overflows: bool,
}

fn block(f: &Function, body: Vec<Stmt>) -> Vec<Stmt> {
    // A quarter of the registers is left for accumulators and addresses. Once loads have filled the
    // rest, their results may stay live, so the body's later loads aren't hoisted.
    let room = guaranteed_registers(f) * 3 / 4;
    let (mut out, mut batch, mut is_full) = (Vec::new(), Batch::default(), false);
    for mut stmt in body {
        if let Some(inner) = stmt.kind.body_mut() {
            *inner = block(f, std::mem::take(inner));
        }
        let Some(access) = f.tensor_load(&stmt.kind) else {
            if batch.words == 0 || stmt.kind.body().is_some() || matches!(stmt.kind, Kind::Sync(_))
            {
                batch.finish(&mut out);
                out.push(stmt);
            } else {
                batch.push(f, Phase::AsWritten, stmt);
            }
            continue;
        };
        let early = f.options.dependent && f.is_weights(access.buffer);
        let phase = if early { Phase::Weights } else { Phase::Loads };
        let words = f.load_words(access);
        let is_written = batch.written.iter().any(|&other| f.may_alias(other, access.buffer));
        is_full |= batch.words + words > room;
        if is_full {
            batch.overflows = true;
            batch.push(f, Phase::AsWritten, stmt);
            continue;
        }
        match batch.inputs(f, &stmt.kind, phase).filter(|_| !is_written) {
            Some(inputs) => inputs.into_iter().for_each(|at| batch.stmts[at].0 = phase),
            None => batch.finish(&mut out),
        }
        batch.words += words;
        batch.push(f, phase, stmt);
    }
    batch.finish(&mut out);
    out
}

impl Batch {
    fn push(&mut self, f: &Function, phase: Phase, stmt: Stmt) {
        if let Kind::Def(value) = stmt.kind {
            self.defs.insert(value, self.stmts.len());
        }
        for (access, _) in f.accesses(&stmt.kind).into_iter().filter(|access| access.1) {
            if f.buffers[access.buffer].shared().is_none() && !self.written.contains(&access.buffer)
            {
                self.written.push(access.buffer);
            }
        }
        self.stmts.push((phase, stmt));
    }

    /// The statements that must move for a load to run in this phase, or `None` if one of them
    /// can't.
    fn inputs(&self, f: &Function, load: &Kind, phase: Phase) -> Option<Vec<usize>> {
        let (mut inputs, mut pending) = (Vec::new(), f.reads(load));
        while let Some((value, _)) = pending.pop() {
            let Some(&at) = self.defs.get(&value).filter(|at| !inputs.contains(*at)) else {
                continue;
            };
            let moves = matches!(
                f.values[value].op,
                Op::Const(_)
                    | Op::Affine(_)
                    | Op::Unary(..)
                    | Op::Binary(..)
                    | Op::Select(..)
                    | Op::Cast(_)
                    | Op::Bitcast(_)
            );
            if !moves || inputs.len() == MAX_MOVED {
                return None;
            }
            if self.stmts[at].0 > phase {
                inputs.push(at);
                pending.extend(f.reads(&Kind::Def(value)));
            }
        }
        Some(inputs)
    }

    fn finish(&mut self, out: &mut Vec<Stmt>) {
        let Self { mut stmts, words, overflows, .. } = std::mem::take(self);
        if let Some(&(_, Stmt { at, .. })) =
            stmts.first().filter(|_| words >= PINNED_FROM && !overflows)
        {
            stmts.push((Phase::Loads, Stmt { kind: Kind::Sync(Sync::IssueLoads), at }));
        }
        out.extend(stmts.into_iter().sorted_by_key(|stmt| stmt.0).map(|stmt| stmt.1));
    }
}
