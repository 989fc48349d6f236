//! `mma.sync` on fragments of 16 × 8 by 32 bytes, and `ldmatrix` to fetch them.
//!
//! A lane `(row, column)` holds rows `row` and `row + 8` of A and of the result, column `row` of B,
//! and two words along k. Which of a thread's elements along k make up those words doesn't matter,
//! as long as A and B agree, so k may have any vector length. Nor need the two rows belong to one
//! axis: a piece of 8 rows takes its second row from another axis of A, or else leaves half of the
//! instruction unused.

use itertools::Itertools;

use super::Lower;
use crate::{
    ir::{self, Access, AxisId, Digit, Matrices, ValueId, VarId, WARP},
    thread::{Expr, Intrinsic},
};

impl Lower<'_> {
    /// The address of an element, at these registers and this lane.
    pub(super) fn fragment(
        &mut self,
        registers: &[(AxisId, Expr)],
        lane: Expr,
        of: impl FnOnce(&mut Self) -> Expr,
    ) -> Expr {
        let outer = self.registers.len();
        self.registers.extend_from_slice(registers);
        let element = self.at_lane(lane, of);
        self.registers.truncate(outer);
        element.address()
    }

    pub(super) fn each_step(
        &mut self,
        axis: AxisId,
        len: usize,
        step: usize,
        lower: impl FnOnce(&mut Self, Expr),
    ) {
        let name = self.f.axes[axis].name.unwrap_or("i");
        self.repeat(name, [0.into(), len.into()], step, true, lower);
    }

    pub(super) fn mma(&mut self, var: VarId, [a, b]: [ValueId; 2], [m, n, column, k]: [AxisId; 4]) {
        let f = self.f;
        let in_a = f.values[a].axes.iter().filter(|axis| !f.values[b].axes.contains(axis));
        let m = [m]
            .into_iter()
            .chain(in_a.copied())
            .find(|&id| f.axes[id].registers() > 1)
            .unwrap_or(m);
        let batch =
            f.vars[var].axes.iter().copied().filter(|axis| ![m, n].contains(axis)).collect_vec();
        let per_word = 4 / f.values[a].dtype.size();
        let (rows, words) = (f.axes[m].registers(), f.axes[k].vector / per_word);
        let products = |this: &mut Self, word: &Expr, rows: &[Expr]| {
            let along_k = [0, 1].map(|half| {
                ((k, (word.clone() + half) / words), (word.clone() + half) % words * per_word)
            });
            this.each_step(n, f.axes[n].registers(), 1, |this, col| {
                let mut args = Vec::new();
                for row in rows {
                    let registers = [(m, row.clone()), (n, col.clone())];
                    args.push(this.fragment(&registers, 0.into(), |this| this.var(var)));
                }
                for ((register, lane), row) in along_k.iter().cartesian_product(rows) {
                    let registers = [(m, row.clone()), register.clone()];
                    args.push(this.fragment(&registers, lane.clone(), |this| this.value(a)));
                }
                for (register, lane) in along_k {
                    let registers = [(column, col.clone()), register];
                    args.push(this.fragment(&registers, lane, |this| this.value(b)));
                }
                let operands = [a, b].map(|id| f.values[id].dtype);
                this.call(Intrinsic::Mma { operands, half: rows.len() == 1 }, args);
            });
        };
        self.each_register(&batch, &mut |this| {
            this.each_step(k, f.axes[k].registers() * words, 2, |this, word| {
                if rows > 1 {
                    this.each_step(m, rows - rows % 2, 2, |this, row| {
                        products(this, &word, &[row.clone(), row + 1]);
                    });
                }
                if rows % 2 == 1 {
                    products(this, &word, &[(rows - 1).into()]);
                }
            });
        });
    }

    /// Loads up to four matrices an instruction. Each eight lanes give the addresses of one's rows.
    pub(super) fn load_matrices(&mut self, id: ValueId, access: &Access, matrices: Matrices) {
        let (f, Matrices { row, column, across }) = (self.f, matrices);
        // The registers come out in the order that `mma` wants them side by side.
        let [fast, slow] = if self.plan.operand_b[id] { [column, row] } else { [row, column] };
        let group = |axis: AxisId, most: usize| {
            ir::gcd(f.axes[axis].registers() as u64, most as u64) as usize
        };
        let fast_len = group(fast, 4 / group(slow, 2));
        let slow_len = group(slow, 4 / fast_len);
        let batch =
            access.axes.iter().copied().filter(|axis| ![row, column].contains(axis)).collect_vec();
        let load = |this: &mut Self, outer: Expr, inner: Expr| {
            let lane = this.digit(Digit { stride: 1, size: WARP });
            let own = [
                (fast, inner.clone() + lane.clone() / 8 % fast_len),
                (slow, outer.clone() + lane.clone() / (8 * fast_len) % slow_len),
            ];
            for (axis, register) in own {
                this.registers.push((axis, register));
                let first = this.local_of_digits(axis, f.axes[axis].digits.len() - 1);
                this.registers.pop();
                this.locals
                    .push((axis, if axis == across { first + lane.clone() % 8 } else { first }));
            }
            let mut args = vec![this.pointer(access)];
            this.locals.clear();
            for (i, j) in (0..slow_len).cartesian_product(0..fast_len) {
                let registers = [(slow, outer.clone() + i), (fast, inner.clone() + j)];
                args.push(this.fragment(&registers, 0.into(), |this| this.value(id)));
            }
            let (count, transposed) = (fast_len * slow_len, across == column);
            this.call(Intrinsic::LoadMatrices { count, transposed }, args);
        };
        self.each_register(&batch, &mut |this| {
            this.each_step(slow, f.axes[slow].registers(), slow_len, |this, outer| {
                this.each_step(fast, f.axes[fast].registers(), fast_len, |this, inner| {
                    load(this, outer, inner)
                });
            });
        });
    }
}
