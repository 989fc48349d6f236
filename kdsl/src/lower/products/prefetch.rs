//! Software prefetches for a CPU's matrix products. The hardware prefetcher follows a few long
//! streams, and a product reads many short ones.

use super::{Chunk, Group};
use crate::{
    DType,
    ir::{Access, Atom, AxisId, Kind, Lanes, Op, Products, ValueId, VarId},
    lower::Lower,
    thread::{Expr, Intrinsic, Node},
};

/// A tile of more bytes than this doesn't stay in the L1 cache.
const L1_BYTES: usize = 32 << 10;
/// A piece of a row with at most this many bytes is too short to be seen as a stream.
const SHORT: usize = 256;
const LINE_BYTES: usize = 64;

impl<'a> Lower<'a> {
    pub(super) fn exceeds_l1(&self, axes: &[AxisId]) -> bool {
        4 * self.f.words(axes, DType::F32) > L1_BYTES
    }

    /// The sums that a tile is about to be added to.
    pub(super) fn prefetch_sums(&mut self, var: VarId, [rows, columns]: [&Group; 2]) {
        if let Some(n) = columns.axis.filter(|_| self.exceeds_l1(&self.f.vars[var].axes)) {
            self.registers.push((n, columns.first.clone()));
            self.each_member(rows, |this, _| {
                this.call(Intrinsic::PrefetchNear, [this.var(var).address()])
            });
            self.registers.pop();
        }
    }

    /// A part of the next tile's rows for each step along `k`, where those follow this tile's.
    pub(super) fn prefetch_rows(&mut self, a: ValueId, k: AxisId, rows: &Group, step: &Expr) {
        let (axes, steps) = (&self.f.values[a].axes, self.f.axes[k].span.unwrap_or(1));
        let Some(m) = rows.axis.filter(|&m| axes[..] == [m, k] && self.exceeds_l1(axes)) else {
            return;
        };
        if self.values[a].is_some() && self.f.axes[k].vector > 1 && steps <= super::CHUNK {
            self.registers.push((m, rows.first.clone()));
            let own = self.element_at(a, k, (step.clone() + steps) * rows.len);
            self.registers.pop();
            self.call(Intrinsic::PrefetchNear, [own.address()]);
        }
    }

    /// A cache line of the next panel for each row of a tile, so that packing it waits for no memory.
    pub(super) fn prefetch_panel(
        &mut self,
        products: Products,
        chunk: &Chunk,
        [rows, columns]: [&Group; 2],
    ) {
        let (f, [a, b], k) = (self.f, products.factors, products.k[1]);
        let (n, lanes) = match (products.lanes, columns.axis) {
            (Lanes::Transposed(column), _) => (column, f.lanes()),
            (_, Some(n)) => (n, 1),
            _ => return,
        };
        let Some(access) = self.source(b).filter(|_| self.exceeds_l1(&f.values[a].axes)) else {
            return;
        };
        let pitch =
            |axis| usize::try_from(f.pitch(access, axis)?).ok().filter(|&pitch| pitch < 1 << 20);
        let Some((along_n, along_k)) = pitch(n).zip(pitch(k)) else { return };
        let (width, dtype) = (columns.len * f.lanes(), f.buffers[access.buffer].dtype);
        self.registers
            .extend([(n, columns.first.clone() * lanes), (k, chunk.first.clone() / lanes)]);
        let first = self.pointer(access);
        self.registers.truncate(self.registers.len() - 2);
        self.each_member(rows, |this, member| {
            let row = rows.first.clone() + member;
            let offset = match lanes {
                1 => row * along_k + width * along_n,
                _ => {
                    (row.clone() % width + width) * along_n
                        + row / width * (LINE_BYTES / dtype.size())
                }
            };
            this.call(Intrinsic::Prefetch, [Expr::new(Node::Offset(first, offset), dtype)]);
        });
    }

    /// The load from a tensor that this factor is, or is converted from.
    fn source(&self, mut id: ValueId) -> Option<&'a Access> {
        while let Op::Cast(from) = self.f.values[id].op {
            id = from;
        }
        self.f.tensor_load(&Kind::Def(id))
    }

    /// The current vector of a factor, one iteration of the loop along `k` later, if its rows are
    /// short.
    pub(super) fn prefetch_next_trip(&mut self, b: ValueId, k: AxisId) {
        let (axis, Some(access)) = (&self.f.axes[k], self.source(b)) else { return };
        let (span, dtype) = (axis.span.unwrap_or(1), self.f.buffers[access.buffer].dtype);
        if span * dtype.size() <= SHORT && axis.origin.atoms().any(|at| matches!(at, Atom::Step(_)))
        {
            let next = Expr::new(Node::Offset(self.pointer(access), span.into()), dtype);
            self.call(Intrinsic::Prefetch, [next]);
        }
    }
}
