//! Estimates a thread's register pressure.

use crate::ir::{Arena, Function, Kind, Op, Stmt, Sync, ValueId, VarId, walk};

/// The live range of each tile and variable, by positions in program order.
///
/// A variable occupies all its registers while it is live. A tile occupies none if it can be
/// computed element by element where it is used, which a barrier, a wait or the head of a loop in
/// between prevents.
pub struct Liveness<'a> {
    f: &'a Function,
    /// Whether each load from a tensor counts as live from where it is issued.
    pinned: bool,
    position: usize,
    /// The position of the latest barrier or loop.
    boundary: usize,
    /// The first and the last position of each open loop, the outermost first.
    loops: Vec<(usize, usize)>,
    values: Arena<ValueId, Span>,
    vars: Arena<VarId, Span>,
    defs: Vec<ValueId>,
    /// The copies that are too narrow to be asynchronous, with the registers that they pass through.
    copies: Vec<(Span, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Span {
    first: usize,
    last: usize,
    /// Whether the whole tile is held in registers.
    whole: bool,
}

impl<'a> Liveness<'a> {
    /// The most registers that a thread's tiles fill at once.
    pub fn peak(f: &'a Function, pinned: bool) -> usize {
        Self::profile(f, pinned).into_iter().max().unwrap_or(0)
    }

    /// The registers that they fill at each position.
    pub fn profile(f: &'a Function, pinned: bool) -> Vec<usize> {
        let (values, vars) = (f.values.table(Span::default()), f.vars.table(Span::default()));
        let (loops, defs, copies) = Default::default();
        let mut this =
            Self { f, pinned, position: 0, boundary: 0, loops, values, vars, defs, copies };
        this.block(&f.body);
        this.keep_operands();
        let values = this.values.iter().map(|(id, span)| {
            let (value, load) = (&f.values[id], f.tensor_load(&Kind::Def(id)));
            (*span, load.map_or_else(|| f.words(&value.axes, value.dtype), |at| f.load_words(at)))
        });
        let vars =
            this.vars.iter().map(|(id, span)| (*span, f.words(&f.vars[id].axes, f.vars[id].dtype)));
        let mut changes = vec![0isize; this.position + 2];
        for (span, words) in values.chain(vars).chain(this.copies).filter(|tile| tile.0.whole) {
            changes[span.first] += words as isize;
            changes[span.last.max(span.first)] -= words as isize;
        }
        let live = changes.into_iter().scan(0, |live, change| {
            *live += change;
            Some(*live as usize)
        });
        live.collect()
    }

    fn block(&mut self, body: &[Stmt]) {
        for stmt in body {
            self.position += 1;
            let here = Span { first: self.position, last: self.position, whole: true };
            for (value, _) in self.f.reads(&stmt.kind) {
                self.values[value] = self.used(self.values[value]);
            }
            match stmt.kind {
                Kind::Def(id) => {
                    self.values[id] = Span {
                        whole: self.pinned && self.f.tensor_load(&stmt.kind).is_some(),
                        ..here
                    };
                    self.defs.push(id);
                }
                Kind::Declare(var, _) => self.vars[var] = here,
                Kind::Copy { ref from, .. } => {
                    let (words, dtype) =
                        (self.f.load_words(from), self.f.buffers[from.buffer].dtype);
                    let is_narrow = words > self.f.words(&from.axes, dtype);
                    self.copies
                        .extend(is_narrow.then_some((Span { last: here.last + 1, ..here }, words)));
                }
                Kind::AwaitWgmma { ref vars, .. } => {
                    vars.iter().for_each(|&var| self.vars[var] = self.used(self.vars[var]));
                }
                Kind::Sync(Sync::IssueLoads) => {}
                Kind::Sync(_) | Kind::LastBlock { .. } => self.boundary = self.position,
                Kind::Loop(..) => {
                    let mut len = 0;
                    walk(std::slice::from_ref(stmt), &mut |_| len += 1);
                    self.loops.push((self.position, self.position + len));
                    self.boundary = self.position;
                }
                _ => {}
            }
            stmt.kind
                .target()
                .into_iter()
                .for_each(|var| self.vars[var] = self.used(self.vars[var]));
            stmt.kind.body().into_iter().for_each(|inner| self.block(inner));
            if matches!(stmt.kind, Kind::Loop(..)) {
                self.loops.pop();
            }
        }
    }

    /// Extends a live range to a use here, and on to the end of any loop that began after its
    /// start.
    fn used(&self, span: Span) -> Span {
        let outlived = self.loops.iter().find(|this| this.0 > span.first);
        let last = outlived.map_or(self.position, |this| this.1).max(span.last);
        Span { last, whole: span.whole || self.boundary > span.first, ..span }
    }

    /// A tile that is made where it is used needs its operands until then.
    fn keep_operands(&mut self) {
        for &id in self.defs.iter().rev() {
            let (span, op) = (&mut self.values[id], &self.f.values[id].op);
            span.whole &= !matches!(op, Op::Const(_) | Op::Affine(_) | Op::Valid(_) | Op::Get(_));
            let last = if span.whole { span.first } else { span.last };
            if let Op::Get(var) = *op {
                self.vars[var].last = self.vars[var].last.max(last);
            }
            for (operand, _) in self.f.reads(&Kind::Def(id)) {
                self.values[operand].last = self.values[operand].last.max(last);
            }
        }
    }
}
