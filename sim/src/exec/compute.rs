//! Executes the instructions that only compute, and follows undefined bits through them.

use super::registers::Registers;
use super::undefined::spread;
use crate::code::{Compute, Reg, STAGE};
use crate::lanes::{self, Lanes};

impl Registers {
    /// `converged` says that no other lane is alive, so that whole rows may be overwritten.
    #[inline(always)]
    pub fn compute(&mut self, op: &Compute, lanes: Lanes, converged: bool) {
        let undefined = op.operands.iter().fold(0, |any, &reg| any | self.undefined(reg)) & lanes;
        if undefined == 0 {
            self.compute_defined(op, lanes, converged);
        } else {
            self.compute_undefined(op, lanes, undefined);
        }
    }

    #[inline(always)]
    fn compute_defined(&mut self, op: &Compute, lanes: Lanes, converged: bool) {
        match op.vector {
            Some(vector) if converged => {
                vector(&mut self.rows, op.result, &op.operands);
                self.define(op.result.low, lanes);
                self.define(op.result.high, lanes);
            }
            _ => self.compute_masked(op, lanes),
        }
    }

    fn compute_masked(&mut self, op: &Compute, lanes: Lanes) {
        let Some(vector) = op.vector else {
            for lane in lanes::each(lanes) {
                let value = op.formula.evaluate(op.operands.map(|reg| self.get(reg, lane)));
                self.set(op.result, lane, value, 0);
            }
            return;
        };
        vector(&mut self.rows, Reg::at(STAGE, op.result.bits), &op.operands);
        for word in 0..op.result.bits.div_ceil(32) {
            let row = *self.row(STAGE + word);
            self.write(op.result.low + word, &row, lanes);
        }
    }

    #[cold]
    fn compute_undefined(&mut self, op: &Compute, lanes: Lanes, undefined: Lanes) {
        let origin = self.origin(&op.operands, undefined);
        let mut unknown = [0; lanes::WARP];
        for lane in lanes::each(undefined) {
            let values = op.operands.map(|reg| self.get(reg, lane));
            unknown[lane] =
                spread(&op.formula, values, op.operands.map(|reg| self.unknown(reg, lane)));
        }
        self.compute_masked(op, lanes);
        for lane in lanes::each(undefined) {
            self.set(op.result, lane, self.get(op.result, lane), unknown[lane]);
        }
        self.set_origin(op.result, origin);
    }
}
