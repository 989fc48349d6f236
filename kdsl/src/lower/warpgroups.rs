//! `wgmma`, in steps of 64 rows for each warpgroup and 32 bytes along k.
//!
//! An operand in shared memory is given by a descriptor, whose low bits are its address in units of
//! 16 bytes. So each step's descriptor is the first one's plus a constant.

use super::Lower;
use crate::{
    DType,
    ir::{Binary, OperandA, SharedMatrix, VarId, WARP_ROWS, WARPGROUP, Wgmma},
    thread::{Expr, Hopper, Intrinsic, Kind},
};

const DEPTH_BYTES: usize = 32;
const DESCRIPTOR_UNIT: usize = 16;
const GROUP_ROWS: usize = 4 * WARP_ROWS;

impl Lower<'_> {
    fn whole_arrays(&self, vars: impl IntoIterator<Item = VarId>) -> Vec<Expr> {
        let place = |var| self.vars[var].as_ref().expect("a variable is declared before its uses");
        vars.into_iter().map(place).map(|place| Expr::name(&place.name, place.ty)).collect()
    }

    pub(super) fn await_products(&mut self, left: usize, vars: &[VarId]) {
        self.call(
            Intrinsic::Hopper(Hopper::AwaitWgmma(left)),
            self.whole_arrays(vars.iter().copied()),
        );
    }

    /// The offset, in units of `unit` elements, of the element at `own` (a row of A or a column of
    /// B) and `k`. It must be in the first row of the swizzle's repeating pattern, which isn't
    /// permuted.
    fn offset_of(&self, matrix: &SharedMatrix, [own, k]: [Expr; 2], unit: usize) -> Expr {
        let buffer = &self.f.buffers[matrix.start.buffer];
        let ([rows, columns], panel) =
            buffer.matrix().zip(buffer.possible_panel()).expect("it has panels");
        let (row, column) = if matrix.transposed { (k, own) } else { (own, k) };
        let across = match (columns == panel, matrix.transposed) {
            (true, _) => column / unit,
            (_, true) => column * rows / unit,
            _ => column.clone() / panel * (rows * panel / unit) + column % panel / unit,
        };
        row * (panel / unit) + across
    }

    /// Declares the descriptor of the matrix from `own` on. Only the slot's part of it changes
    /// between iterations.
    fn describe(&mut self, matrix: &SharedMatrix, own: Expr) -> Expr {
        let (id, buffer) = (matrix.start.buffer, &self.f.buffers[matrix.start.buffer]);
        let ([rows, columns], panel) =
            buffer.matrix().zip(buffer.possible_panel()).expect("it has panels");
        let slot = match (&matrix.start.index[..], self.f.ring_of(id)) {
            ([slot, _, _], _) => self.affine(slot),
            (_, ring) => ring.map_or(0.into(), |ring| self.slot(ring)),
        };
        let start = self.base(id).offset(self.offset_of(matrix, [own, 0.into()], 1));
        let (row, size) = (panel * buffer.dtype.size(), buffer.dtype.size());
        let describe = Hopper::Describe { row, panel: matrix.transposed.then_some(rows * row) };
        let name = self.names.local(&format!("{}_matrix", buffer.name.unwrap_or("staged")));
        let first = Expr::call(Intrinsic::Hopper(describe), [start], DType::I64);
        self.emit(Kind::Let(
            name.clone(),
            first + slot * (rows * columns * size / DESCRIPTOR_UNIT),
        ));
        Expr::name(&name, DType::I64)
    }

    pub(super) fn wgmma(&mut self, product: &Wgmma) {
        let (f, &Wgmma { var, ref a, ref b, accumulates }) = (self.f, product);
        let &[m, n] = &f.vars[var].axes[..] else { unreachable!("the sums are a matrix") };
        let right = &f.buffers[b.start.buffer];
        let (size, sides) = (right.dtype.size(), right.matrix().expect("it has panels"));
        let (axes, along) = (right.shared().map(|shared| &shared.axes), usize::from(!b.transposed));
        let (left, left_type) = match a {
            OperandA::Shared(a) => {
                let group = if f.threads > WARPGROUP { self.warpgroup() } else { 0.into() };
                (Some((a, self.describe(a, group * GROUP_ROWS))), f.buffers[a.start.buffer].dtype)
            }
            OperandA::Registers(a) => (None, f.vars[*a].dtype),
        };
        let instruction = Hopper::Wgmma {
            operands: [left_type, right.dtype],
            columns: f.axes[n].registers() * f.axes[n].width(),
            in_registers: left.is_none(),
            transposed: [left.as_ref().is_some_and(|a| a.0.transposed), b.transposed],
        };
        let right = self.describe(b, 0.into());
        self.call(Intrinsic::Hopper(Hopper::BeginWgmma), self.whole_arrays(product.vars()));
        let (depth, name) = (sides[along], axes.and_then(|axes| f.axes[axes[along]].name));
        self.repeat(
            name.unwrap_or("k"),
            [0.into(), depth.into()],
            DEPTH_BYTES / size,
            true,
            |this, k| {
                this.each_step(m, f.axes[m].registers(), 2, |this, pair| {
                    let moved = |this: &Self, (matrix, first): (&SharedMatrix, Expr), own| {
                        first + this.offset_of(matrix, [own, k.clone()], DESCRIPTOR_UNIT / size)
                    };
                    let mut args =
                        vec![this.fragment(&[(m, pair.clone())], 0.into(), |it| it.var(var))];
                    args.extend(
                        left.clone().map(|a| moved(this, a, pair.clone() * f.axes[m].width())),
                    );
                    if let &OperandA::Registers(a) = a {
                        let along = f.vars[a].axes[1];
                        for half in 0..2 {
                            let at = [
                                (m, pair.clone() + half),
                                (along, k.clone() / f.axes[along].width()),
                            ];
                            args.push(this.fragment(&at, 0.into(), |this| this.var(a)));
                        }
                    }
                    args.push(moved(this, (b, right.clone()), 0.into()));
                    args.extend((!accumulates).then(|| k.clone().binary(Binary::Gt, 0.into())));
                    this.call(Intrinsic::Hopper(instruction), args);
                });
            },
        );
        self.call(Intrinsic::Hopper(Hopper::CommitWgmma), []);
    }
}
