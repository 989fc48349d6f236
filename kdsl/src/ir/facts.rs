//! What can be proved about integers: their ranges and their divisors.
//!
//! These facts remove redundant masks and bounds checks, and allow wider memory accesses.

use itertools::Itertools;

use super::{
    Access, Affine, Atom, AxisId, Binary, Cuts, Function, Loop, Op, RANK, Stride, ValueId,
};
use crate::{DType, MAX_DIM, Size};

/// The integers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub low: i64,
    pub high: i64,
}

impl Range {
    fn new(low: i64, high: i64) -> Self {
        Self { low, high }
    }

    pub fn of(dtype: DType) -> Self {
        let bits = 8 * dtype.size().min(4);
        match dtype {
            DType::Bool => Self::new(0, 1),
            DType::U8 | DType::U16 | DType::U32 => Self::new(0, (1 << bits) - 1),
            _ => Self::new(-1 << (bits - 1), (1 << (bits - 1)) - 1),
        }
    }

    pub fn contains(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }
}

/// The greatest common divisor. Everything divides 0.
pub fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn most(size: Size) -> i64 {
    match size {
        Size::Static(n) => n as i64,
        Size::Dim { .. } => MAX_DIM as i64,
    }
}

impl Function {
    /// A tile of `i32` in affine form.
    pub fn affine(&self, value: ValueId) -> Affine {
        match &self.values[value].op {
            Op::Affine(affine) => affine.clone(),
            _ => Atom::Value(value).into(),
        }
    }

    /// Writes each `Index` as its origin plus `Local`, so that origins can cancel.
    pub fn localize(&self, affine: &Affine) -> Affine {
        affine.substitute(|atom| match atom {
            Atom::Index(axis) => Some(self.axes[axis].origin.clone() + Atom::Local(axis)),
            _ => None,
        })
    }

    /// The axes that `affine` varies along.
    pub fn axes_of(&self, affine: &Affine) -> Vec<AxisId> {
        let of_atom = |atom| match atom {
            Atom::Index(axis) => [self.axes_of(&self.axes[axis].origin), vec![axis]].concat(),
            Atom::Local(axis) => vec![axis],
            Atom::Value(value) => self.values[value].axes.clone(),
            _ => Vec::new(),
        };
        affine.atoms().flat_map(of_atom).unique().collect()
    }

    /// The range over valid elements.
    pub fn range(&self, affine: &Affine) -> Range {
        let mut sum = Range::new(affine.constant, affine.constant);
        for &(atom, coefficient) in &affine.terms {
            let range = self.atom_range(atom);
            let (a, b) =
                (range.low.saturating_mul(coefficient), range.high.saturating_mul(coefficient));
            sum = Range::new(sum.low.saturating_add(a.min(b)), sum.high.saturating_add(a.max(b)));
        }
        sum
    }

    /// Whether the terms can be added up in 32 bits, in any order.
    pub fn fits(&self, affine: &Affine) -> bool {
        let terms = affine.terms.iter().map(|&(atom, by)| Affine::from(atom) * by);
        let ranges = terms.chain([affine.constant.into()]).map(|term| self.range(&term));
        Range::of(DType::I32).contains(ranges.fold(Range::new(0, 0), |sum, Range { low, high }| {
            Range::new(sum.low.saturating_add(low.min(0)), sum.high.saturating_add(high.max(0)))
        }))
    }

    fn atom_range(&self, atom: Atom) -> Range {
        let last_start = |len: i64, step: usize| (len - 1).max(0) / step as i64 * step as i64;
        match atom {
            Atom::Index(axis) => Range::new(0, most(self.axes[axis].extent) - 1),
            Atom::Local(axis) => Range::new(0, self.axes[axis].span.unwrap_or(MAX_DIM) as i64 - 1),
            Atom::Block(cut) => {
                let cut = self.grid[cut].0;
                Range::new(0, last_start(most(cut.extent), cut.piece))
            }
            Atom::Blocks(cut) => {
                let cut = self.grid[cut].0;
                Range::new(1, (most(cut.extent) - 1) / cut.piece as i64 + 1)
            }
            Atom::Step(id) => {
                let len = self.range(&self.loops[id].len).high.min(i32::MAX.into());
                Range::new(0, last_start(len, self.loops[id].step))
            }
            Atom::Rank => Range::new(0, self.cluster as i64 - 1),
            Atom::Dim { .. } => Range::new(1, MAX_DIM as i64),
            Atom::Value(value) => self.values[value].range,
        }
    }

    /// Whether `a <= b` for all valid elements.
    pub fn at_most(&self, a: &Affine, b: &Affine) -> bool {
        let mut excess = a.clone() - b.clone();
        // A counter stays below its own loop's length, whose terms may cancel others.
        while self.range(&excess).high > 0 {
            let counters = excess.terms.iter().filter_map(|&term| match term {
                (Atom::Step(id), 1..) => Some(id),
                _ => None,
            });
            let Some(id) = counters.max() else { return false };
            let Loop { len, step, .. } = &self.loops[id];
            let last = len.clone() - gcd(self.multiple(len), *step as u64) as i64;
            excess = excess.substitute(|atom| (atom == Atom::Step(id)).then(|| last.clone()));
        }
        true
    }

    /// Whether no more than one element of the axis is ever valid.
    pub fn holds_at_most_one(&self, id: AxisId) -> bool {
        let axis = &self.axes[id];
        let second = axis.origin.clone() + 1i64;
        axis.span == Some(1) || axis.end.as_ref().is_some_and(|end| self.at_most(end, &second))
    }

    /// A number that divides every value of `affine`.
    pub fn multiple(&self, affine: &Affine) -> u64 {
        self.multiple_at_vector_start(affine, None)
    }

    /// A number that divides `affine` at the first element of each vector of `axis`.
    pub fn multiple_at_vector_start(&self, affine: &Affine, axis: Option<AxisId>) -> u64 {
        let divisor = |affine: &Affine| {
            affine.terms.iter().fold(affine.constant.unsigned_abs(), |all, &(atom, coefficient)| {
                let own = match atom {
                    Atom::Local(local) if Some(local) == axis => self.axes[local].vector as u64,
                    Atom::Block(cut) => self.grid[cut].0.piece as u64,
                    Atom::Step(id) => self.loops[id].step as u64,
                    Atom::Value(value) => self.values[value].multiple,
                    _ => 1,
                };
                gcd(all, own.checked_mul(coefficient.unsigned_abs()).unwrap_or(1))
            })
        };
        let affine = self.localize(affine);
        // `x & (m - 1)` is congruent to x modulo m, which is how a shifted row's offset cancels.
        let congruent = affine.atoms().find_map(|atom| {
            let Atom::Value(value) = atom else { return None };
            let Op::Binary(Binary::And, x, mask) = self.values[value].op else { return None };
            let modulus = u64::try_from(self.affine(mask).as_constant()? + 1).ok()?;
            let x = self.localize(&self.affine(x));
            let cancelled = affine.substitute(|other| (other == atom).then(|| x.clone()));
            modulus.is_power_of_two().then(|| gcd(divisor(&cancelled), modulus))
        });
        let plain = divisor(&affine);
        congruent.filter(|&by| plain != 0 && by.is_multiple_of(plain)).unwrap_or(plain)
    }

    /// The range and a divisor of a new tile.
    pub fn facts(&self, op: &Op, dtype: DType) -> (Range, u64) {
        let whole = Range::of(dtype);
        let known = |value: ValueId| (self.values[value].range, self.values[value].multiple);
        let facts = match *op {
            _ if dtype.is_float() => None,
            Op::Const(bits) => Some((Range::new(bits.into(), bits.into()), bits.into())),
            Op::Affine(ref affine) => Some((self.range(affine), self.multiple(affine))),
            Op::Cast(value) if !self.values[value].dtype.is_float() && dtype != DType::Bool => {
                Some(known(value))
            }
            Op::Select(_, a, b) => {
                let ((a, a_by), (b, b_by)) = (known(a), known(b));
                Some((Range::new(a.low.min(b.low), a.high.max(b.high)), gcd(a_by, b_by)))
            }
            Op::Binary(op, a, b) if !op.compares() => binary_facts(op, known(a), known(b)),
            _ => None,
        };
        // Nothing is known of a result that may wrap, not even a divisor.
        facts.filter(|facts| whole.contains(facts.0)).unwrap_or((whole, 1))
    }

    /// The cuts along which `affine` may differ from block to block.
    pub fn cuts_of(&self, affine: &Affine) -> Cuts {
        affine.atoms().fold(0, |cuts, atom| {
            cuts | match atom {
                Atom::Index(axis) => self.axes[axis].cuts | self.cuts_of(&self.axes[axis].origin),
                Atom::Block(cut) => cut.bit(),
                Atom::Rank => RANK,
                Atom::Value(value) => self.values[value].cuts,
                _ => 0,
            }
        })
    }

    /// The cuts along which blocks may touch different elements.
    pub fn cuts_of_access(&self, access: &Access) -> Cuts {
        access.index.iter().fold(0, |cuts, index| cuts | self.cuts_of(index))
    }

    /// Whether the blocks of a cluster each touch elements of their own.
    pub fn varies_by_rank(&self, access: &Access) -> bool {
        self.cuts_of_access(access) & RANK != 0
            || access.axes.iter().any(|&axis| self.axes[axis].cluster)
    }

    /// The cuts that make more than one block.
    pub fn real_cuts(&self) -> Cuts {
        let several = self.grid.iter().filter(|(_, (cut, _))| most(cut.extent) > cut.piece as i64);
        several.fold(0, |cuts, (id, _)| cuts | id.bit())
    }

    /// How much `affine` grows from one element of `axis` to the next, if that is a constant.
    pub fn slope(&self, affine: &Affine, axis: AxisId) -> Option<i64> {
        let affine = self.localize(affine);
        let hidden = |atom| matches!(atom, Atom::Value(v) if self.values[v].axes.contains(&axis));
        let linear = !affine.atoms().any(hidden);
        linear.then(|| affine.coefficient(Atom::Local(axis)))
    }

    /// How far apart in memory neighbours along `axis` lie, if that is a constant.
    pub fn pitch(&self, access: &Access, axis: AxisId) -> Option<i64> {
        let strides = &self.buffers[access.buffer].strides;
        access.index.iter().zip(strides).try_fold(0i64, |sum, (index, stride)| {
            match (self.slope(index, axis)?, stride) {
                (0, _) => Some(sum),
                (slope, &Stride::Static(stride)) => {
                    sum.checked_add(slope.checked_mul(stride as i64)?)
                }
                (_, Stride::Dynamic { .. }) => None,
            }
        })
    }

    /// The part of an access's offset that static strides give, and a divisor of the remainder.
    pub fn offset(&self, access: &Access) -> (Affine, u64) {
        let (mut offset, mut multiple) = (Affine::default(), 0);
        for (index, stride) in access.index.iter().zip(&self.buffers[access.buffer].strides) {
            match *stride {
                Stride::Static(stride) => offset = offset + index.clone() * stride as i64,
                Stride::Dynamic { multiple: by, .. } => multiple = gcd(multiple, by as u64),
            }
        }
        (offset, multiple)
    }

    /// The most elements along `axis`, a power of two of at most 16 bytes, that one instruction
    /// can move, if `axis` has vectors at least that long.
    pub fn access_width(&self, access: &Access, axis: AxisId) -> usize {
        if self.pitch(access, axis) != Some(1) {
            return 1;
        }
        let buffer = &self.buffers[access.buffer];
        let (offset, dynamic) = self.offset(access);
        let multiple = gcd(self.multiple_at_vector_start(&offset, Some(axis)), dynamic);
        gcd(multiple, (buffer.align / buffer.dtype.size()).max(1) as u64) as usize
    }

    /// The registers that a GPU thread needs to load its share of an access. A narrow element that
    /// is loaded by itself takes a whole register.
    pub fn load_words(&self, access: &Access) -> usize {
        let dtype = self.buffers[access.buffer].dtype;
        let width =
            self.vector_axis(&access.axes).map_or(1, |axis| self.access_width(access, axis));
        self.words(&access.axes, if width * dtype.size() < 4 { DType::U32 } else { dtype })
    }
}

fn binary_facts(op: Binary, a: (Range, u64), b: (Range, u64)) -> Option<(Range, u64)> {
    let ((a, a_by), (b, b_by)) = (a, b);
    let (both, natural) = (gcd(a_by, b_by), a.low >= 0 && b.low >= 0);
    Some(match op {
        Binary::Add => (Range::new(a.low + b.low, a.high + b.high), both),
        Binary::Sub => (Range::new(a.low - b.high, a.high - b.low), both),
        Binary::Min => (Range::new(a.low.min(b.low), a.high.min(b.high)), both),
        Binary::Max => (Range::new(a.low.max(b.low), a.high.max(b.high)), both),
        Binary::Mul if natural => (
            Range::new(a.low.checked_mul(b.low)?, a.high.checked_mul(b.high)?),
            a_by.checked_mul(b_by)?,
        ),
        Binary::Div if natural && b.low > 0 => {
            let is_exact = b.low == b.high && a_by.is_multiple_of(b.low as u64);
            let by = if is_exact { a_by / b.low as u64 } else { 1 };
            (Range::new(a.low / b.high, a.high / b.low), by)
        }
        Binary::Rem if natural => (Range::new(0, a.high.min(b.high - both as i64)), both),
        Binary::And if b.low >= 0 => (Range::new(0, b.high), 1),
        Binary::And if a.low >= 0 => (Range::new(0, a.high), 1),
        Binary::Or | Binary::Xor if natural => {
            (Range::new(0, ((a.high | b.high) as u64 + 1).next_power_of_two() as i64 - 1), 1)
        }
        Binary::Shr if natural && b.high < 32 => (Range::new(a.low >> b.high, a.high >> b.low), 1),
        Binary::Shr if b.low == b.high && (0..32).contains(&b.low) => {
            (Range::new(a.low >> b.low, a.high >> b.low), 1)
        }
        _ => return None,
    })
}
