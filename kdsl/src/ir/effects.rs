//! What a kernel needs of each output's earlier contents, for the tools that run it.

use std::collections::HashSet;

use super::{Function, Home, Kind, Op, Read, Stmt, ValueId};

/// How a kernel uses one parameter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Effect {
    /// It is loaded before any store to it, as a running total is.
    pub is_read_first: bool,
    /// It is the counter of a `last_block`.
    pub is_counter: bool,
    /// Which elements are stored depends on data or on a run-time scalar, as in a KV cache.
    pub is_scattered: bool,
    /// It is loaded after a store to it, as the parts that a last block adds up are.
    pub is_read_back: bool,
    is_stored: bool,
}

impl Function {
    /// One for each parameter.
    pub fn effects(&self) -> Vec<Effect> {
        let mut effects = vec![Effect::default(); self.params.len()];
        self.note_effects(&self.body, false, &mut HashSet::new(), &mut effects);
        effects
    }

    /// `from_data` collects the tiles that depend on data, and not on shapes alone. `is_guarded`
    /// says that such a tile decides whether `body` runs.
    fn note_effects(
        &self,
        body: &[Stmt],
        is_guarded: bool,
        from_data: &mut HashSet<ValueId>,
        effects: &mut [Effect],
    ) {
        for Stmt { kind, .. } in body {
            let mut reads = self.reads(kind);
            reads.retain(|(value, _)| from_data.contains(value));
            let is_placed_by_data = is_guarded || reads.iter().any(|read| read.1 == Read::Stored);
            if let Kind::Def(value) = *kind
                && (!reads.is_empty()
                    || matches!(self.values[value].op, Op::Load(_) | Op::Scalar(_) | Op::Get(_)))
            {
                from_data.insert(value);
            }
            for (access, is_store) in self.accesses(kind) {
                let Home::Param(param) = self.buffers[access.buffer].home else { continue };
                let effect = &mut effects[param];
                match kind {
                    Kind::Prefetch(_) => {}
                    Kind::LastBlock { .. } => effect.is_counter = true,
                    _ if is_store => {
                        effect.is_stored = true;
                        effect.is_scattered |= is_placed_by_data;
                    }
                    _ if effect.is_stored => effect.is_read_back = true,
                    _ => effect.is_read_first = true,
                }
            }
            if let Some(inner) = kind.body() {
                self.note_effects(inner, is_placed_by_data, from_data, effects);
            }
        }
    }
}
