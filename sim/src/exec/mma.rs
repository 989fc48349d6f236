//! `mma.sync`.
//!
//! Every shape lays its operands out alike. Lane `4g + t` holds parts of row `g` (and `g + 8`) of
//! A and of column `g` of B, and the same `t`, register step and element mean the same k in both.
//! Of C and D it holds columns `2t` and `2t + 1` of row `g` (and `g + 8`).
//!
//! Except for f64, products are summed in f32, which is exact for integers, and then added to C.

use multiversion::multiversion;

use super::registers::Registers;
use crate::code::{Mma, Reg};
use crate::float::{Format, f16_to_f32, f32_to_f16};
use crate::lanes::{self, ALL, Row, WARP};
use crate::types::Type;

/// The tensor core ignores the bits of an f32 that a tf32 lacks.
const TF32_BITS: u32 = !0x1fff;

/// One element of a register, for each lane.
pub(super) type Plane = [f32; WARP];
/// Eight rows of eight sums.
type Sums = [[f32; 8]; 8];

/// Element `index` of each lane's register.
#[inline(always)]
pub(super) fn plane(row: &Row, ty: Type, index: u32) -> Plane {
    let (shift, spare) = (index * ty.bits, 32 - ty.bits);
    match ty.format() {
        Some(Format::F16) => lanes::row_of(|lane| f16_to_f32((row[lane] >> shift) as u16)),
        Some(Format::BF16) => lanes::row_of(|lane| f32::from_bits(row[lane] >> shift << 16)),
        Some(Format::TF32) => lanes::row_of(|lane| f32::from_bits(row[lane] & TF32_BITS)),
        Some(format) => {
            lanes::row_of(|lane| format.decode((row[lane] >> shift & 0xff).into()) as f32)
        }
        None if ty.is_signed() => {
            lanes::row_of(|lane| ((row[lane] >> shift << spare) as i32 >> spare) as f32)
        }
        None => lanes::row_of(|lane| (row[lane] >> shift << spare >> spare) as i32 as f32),
    }
}

/// Adds four steps of k to eight rows. `b` has a row of eight columns for each step.
#[multiversion(targets("x86_64+avx2+fma"))]
#[inline(never)]
fn accumulate(sums: &mut Sums, a: &Plane, b: &Plane) {
    for (sums, a) in sums.iter_mut().zip(a.as_chunks::<4>().0) {
        for column in 0..8 {
            sums[column] += (a[0] * b[column] + a[1] * b[8 + column])
                + (a[2] * b[16 + column] + a[3] * b[24 + column]);
        }
    }
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn multiply(rows: &[Row], mma: &Mma) -> [Row; 4] {
    let mut sums = [Sums::default(); 2];
    for (step, b) in mma.b.iter().enumerate() {
        for element in 0..32 / mma.b_type.bits {
            let b = plane(&rows[b.low as usize], mma.b_type, element);
            let b: Plane = lanes::row_of(|at| b[at % 8 * 4 + at / 8]);
            for (sums, a) in sums.iter_mut().zip(&mma.a[step * mma.row_groups..][..mma.row_groups])
            {
                let a = plane(&rows[a.low as usize], mma.a_type, element);
                accumulate(sums, &a, &b);
            }
        }
    }

    let mut d = [[0; WARP]; 4];
    for index in 0..2 * mma.row_groups {
        let (sums, half) = (sums[index / 2].as_flattened(), index % 2);
        let sums: Plane = lanes::row_of(|lane| sums[2 * lane + half]);
        let c = &rows[mma.c[if mma.c_type.bits == 16 { index / 2 } else { index }].low as usize];
        if mma.d_type == Type::S32 {
            let add = |c: i32, sum: i32| {
                if mma.saturate { c.saturating_add(sum) } else { c.wrapping_add(sum) }
            };
            d[index] = lanes::row_of(|lane| add(c[lane] as i32, sums[lane] as i32) as u32);
            continue;
        }
        let c = if mma.c_type.bits == 16 {
            plane(c, mma.c_type, half as u32)
        } else {
            lanes::row_of(|lane| f32::from_bits(c[lane]))
        };
        if mma.d_type.bits == 16 {
            let packed = d[index / 2];
            d[index / 2] = lanes::row_of(|lane| {
                packed[lane] | u32::from(f32_to_f16(c[lane] + sums[lane])) << (16 * half)
            });
        } else {
            d[index] = lanes::row_of(|lane| (c[lane] + sums[lane]).to_bits());
        }
    }
    d
}

impl Registers {
    pub(super) fn multiply(&mut self, mma: &Mma) {
        let operands = || mma.a.iter().chain(&mma.b).chain(&mma.c).copied();
        let tainted = operands().any(|reg| self.undefined(reg) != 0).then(|| {
            Box::new((
                self.unknown_products(mma),
                self.origin(&operands().collect::<Vec<_>>(), ALL),
            ))
        });
        if mma.d_type.bits == 64 {
            self.multiply_doubles(mma);
        } else {
            let d = multiply(&self.rows, mma);
            mma.d.iter().zip(&d).for_each(|(reg, row)| self.write(reg.low, row, ALL));
        }
        let Some((unknown, origin)) = tainted.as_deref() else { return };
        for (reg, unknown) in mma.d.iter().zip(unknown) {
            (0..mma.d_type.bits.div_ceil(32))
                .for_each(|word| self.taint(reg.low + word, unknown, ALL, *origin));
        }
    }

    fn multiply_doubles(&mut self, mma: &Mma) {
        let value = |reg: Reg, lane: usize| f64::from_bits(self.get(reg, lane));
        let sum = |index: usize, lane: usize| {
            let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
            (0..mma.depth as usize).fold(value(mma.c[index], lane), |sum, k| {
                let a = value(mma.a[k / 4 * mma.row_groups + index / 2], 4 * row + k % 4);
                a.mul_add(value(mma.b[k / 4], 4 * column + k % 4), sum)
            })
        };
        let d: Vec<_> =
            (0..mma.d.len()).map(|index| lanes::row_of(|lane| sum(index, lane))).collect();
        for (&reg, sums) in mma.d.iter().zip(d) {
            (0..WARP).for_each(|lane| self.set(reg, lane, sums[lane].to_bits(), 0));
        }
    }

    /// An undefined element of A taints only its row of D, and one of B only its column.
    #[cold]
    fn unknown_products(&self, mma: &Mma) -> [Row; 4] {
        let read = if mma.a_type.format() == Some(Format::TF32) { TF32_BITS.into() } else { !0 };
        let any = |regs: &mut dyn Iterator<Item = &Reg>| {
            regs.fold(0, |lanes, &reg| lanes | self.undefined_in(reg, read))
        };
        let columns = any(&mut mma.b.iter());
        let mut unknown = [[0; WARP]; 4];
        for index in 0..2 * mma.row_groups {
            let rows = any(&mut mma.a.iter().skip(index / 2).step_by(mma.row_groups));
            let part = |ty: Type| {
                if ty.bits == 16 { (index / 2, 0xffff << (index % 2 * 16)) } else { (index, !0u32) }
            };
            let ((c, c_bits), (d, d_bits)) = (part(mma.c_type), part(mma.d_type));
            let inherited = self.undefined_in(mma.c[c], c_bits.into());
            for (lane, unknown) in unknown[d].iter_mut().enumerate() {
                let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
                let factors = (rows >> (4 * row) | columns >> (4 * column)) & 0xf;
                if factors != 0 || lanes::has(inherited, lane) {
                    *unknown |= d_bits;
                }
            }
        }
        unknown
    }
}
