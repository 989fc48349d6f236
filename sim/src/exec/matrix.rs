//! `ldmatrix`, `stmatrix` and `movmatrix`.
//!
//! In memory, lane `8m + r` addresses row `r` of matrix `m`. In a register, lane `4r + w` holds
//! word `w` of row `r`.

use super::locate::Request;
use super::registers::Registers;
use super::stage::staged;
use super::warp::State;
use super::{Outcome, Turn};
use crate::FaultKind;
use crate::check::shadow::Kind;
use crate::code::{Fragments, Matrix, Reg};
use crate::lanes::{self, ALL, Lanes, Row};
use crate::types::low_bits;

const ROW_BYTES: u32 = 16;

impl Turn<'_, '_> {
    /// Executes the instruction if the whole warp is here, and otherwise waits for it.
    pub(super) fn matrix(&mut self, op: &Matrix, lanes: Lanes) -> Outcome<bool> {
        if self.warp.alive != ALL {
            let summary = format!(
                "a matrix instruction needs 32 lanes, and this warp has {}",
                self.warp.alive.count_ones()
            );
            return Err(self.fault(FaultKind::Barrier, summary, "executes it", lanes, None));
        }
        if lanes != ALL {
            return Ok(self.wait(lanes, State::Gathering));
        }
        match op {
            Matrix::Load(fragments) => self.load_fragments(fragments)?,
            Matrix::Store(fragments) => self.store_fragments(fragments)?,
            Matrix::Transpose { result, source } => {
                self.warp
                    .registers
                    .rearrange(&[*result], &[*source], |rows, _| transpose(&rows[0]));
            }
            Matrix::Converge => {}
            Matrix::Multiply(mma) => {
                let count = mma.row_groups as u64 * 64 * u64::from(mma.depth);
                self.machine.counters.count_multiply_adds(count, mma.a_type.bits);
                self.warp.registers.multiply(mma);
            }
        }
        Ok(true)
    }

    pub(super) fn require_matrix_aligned(
        &mut self,
        values: [Reg; 2],
        to: u32,
        lanes: Lanes,
    ) -> Outcome {
        for (value, what) in values.into_iter().zip(["address", "pitch"]) {
            self.require_defined(value, lanes, "an address")?;
            let odd =
                lanes & lanes::matching(self.warp.registers.row(value.low), |low| low % to != 0);
            if odd != 0 {
                let summary = format!("a `wmma` matrix's {what} is not a multiple of {to} bytes");
                return Err(self.fault(FaultKind::Misaligned, summary, "uses it", odd, None));
            }
        }
        Ok(())
    }

    fn load_fragments(&mut self, op: &Fragments) -> Outcome {
        let addresses = self.addresses(op.address, addressing(op))?;
        self.read(Request::new(Kind::Read, op.address, ROW_BYTES), &addresses, addressing(op))?;
        // The other lanes' words are not picked, and must not send this down the slow path.
        staged(ROW_BYTES).for_each(|word| self.warp.registers.define(word.low, !addressing(op)));
        self.warp.registers.rearrange(&op.values, &row_words(), |words, matrix| {
            let fragment = lanes::row_of(|lane| words[lane % 4][matrix % 4 * 8 + lane / 4]);
            if op.transposed { transpose(&fragment) } else { fragment }
        });
        Ok(())
    }

    fn store_fragments(&mut self, op: &Fragments) -> Outcome {
        let addresses = self.addresses(op.address, addressing(op))?;
        self.warp.registers.rearrange(&row_words(), &op.values, |fragments, word| {
            let fragments =
                if op.transposed { fragments.each_ref().map(transpose) } else { *fragments };
            lanes::row_of(|lane| fragments[lane / 8][lane % 8 * 4 + word])
        });
        self.write(Request::new(Kind::Write, op.address, ROW_BYTES), &addresses, addressing(op))
    }
}

/// The lanes that give an address.
fn addressing(op: &Fragments) -> Lanes {
    low_bits(8 * op.values.len() as u32) as Lanes
}

fn row_words() -> crate::code::Regs {
    staged(ROW_BYTES).collect()
}

#[inline]
fn transpose(fragment: &Row) -> Row {
    lanes::row_of(|lane| {
        let (column, rows) = (lane / 4, lane % 4 * 2);
        let element = |row: usize| fragment[row * 4 + column / 2] >> (column % 2 * 16) & 0xffff;
        element(rows) | element(rows + 1) << 16
    })
}

impl Registers {
    /// Sets each of `to` to bits picked from `from`. Undefined bits move with the rest.
    #[inline]
    fn rearrange(&mut self, to: &[Reg], from: &[Reg], pick: impl Fn(&[Row; 4], usize) -> Row) {
        let slots: [_; 4] = std::array::from_fn(|index| from.get(index).unwrap_or(&Reg::ZERO).low);
        let values = slots.map(|slot| *self.row(slot));
        let tainted = from.iter().any(|&reg| self.undefined(reg) != 0);
        let unknown = tainted
            .then(|| Box::new((slots.map(|slot| self.unknown_row(slot)), self.origin(from, ALL))));
        for (index, reg) in to.iter().enumerate() {
            self.write(reg.low, &pick(&values, index), ALL);
            if let Some((unknown, origin)) = unknown.as_deref() {
                self.taint(reg.low, &pick(unknown, index), ALL, *origin);
            }
        }
    }
}
