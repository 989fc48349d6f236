//! The conditions under which an element is valid, or an access is in bounds. Those that provably
//! hold are left out.

use super::{Access, Affine, Atom, AxisId, Digit, Function, LoopId};

/// `low < high`.
#[derive(Clone, Debug, PartialEq)]
pub struct Less {
    pub low: Affine,
    pub high: Affine,
    /// The axis whose edge this is, unless it is a bounds check.
    pub edge_of: Option<AxisId>,
}

impl Less {
    /// `high - low`, which is positive where it holds.
    pub fn slack(&self) -> Affine {
        self.high.clone() - self.low.clone()
    }

    /// The same without the terms that both sides have.
    pub fn cancelled(&self) -> Self {
        let both = self.low.terms.iter().filter(|term| self.high.terms.contains(term));
        let both = Affine { terms: both.copied().collect(), constant: 0 };
        Self { low: self.low.clone() - both.clone(), high: self.high.clone() - both, ..*self }
    }
}

/// A load from shared memory seen as matrices of 8 rows of 16 bytes, for `ldmatrix`.
#[derive(Clone, Copy)]
pub struct Matrices {
    /// The axes over the fragment's row digit and its column digit.
    pub row: AxisId,
    pub column: AxisId,
    /// Whichever of the two steps from one 16-byte row in memory to the next.
    pub across: AxisId,
}

impl Function {
    /// The conditions for an element of the axis to be valid. `full` is a loop that is known not to
    /// be in its ragged last iteration.
    pub fn validity(&self, id: AxisId, full: Option<LoopId>) -> Vec<Less> {
        let axis = &self.axes[id];
        let less = |low: Affine, high: Affine| Less { low, high, edge_of: Some(id) };
        let index = self.localize(&Atom::Index(id).into());
        let end = axis.end.as_ref().filter(|_| full.is_none() || axis.ragged_in != full);
        let past = axis.origin.clone() + axis.span.unwrap_or(0);
        let mut conditions = Vec::new();
        conditions.extend(axis.shifted.then(|| less((-1i64).into(), index.clone())));
        if !end.is_some_and(|end| self.at_most(end, &past)) {
            conditions.extend(self.overhang(id));
        }
        conditions.extend(end.map(|end| less(index, end.clone())));
        conditions
    }

    fn overhang(&self, id: AxisId) -> Option<Less> {
        let span = self.axes[id].span.filter(|_| self.axes[id].overhangs())?;
        Some(Less { low: Atom::Local(id).into(), high: span.into(), edge_of: Some(id) })
    }

    /// The conditions for an element of an access to touch memory. Shared memory has room for whole
    /// pieces, so it needs fewer.
    pub fn guards(&self, access: &Access, full: Option<LoopId>) -> Vec<Less> {
        let buffer = &self.buffers[access.buffer];
        let mut guards: Vec<_> = match buffer.shared() {
            Some(_) if !access.masked => {
                access.axes.iter().filter_map(|&axis| self.overhang(axis)).collect()
            }
            _ => {
                let masked = access.axes.iter().filter(|&&axis| access.clamped != Some(axis));
                masked.flat_map(|&axis| self.validity(axis, full)).collect()
            }
        };
        for (at, (index, &dim)) in access.index.iter().zip(&buffer.dims).enumerate() {
            let bounds = [((-1i64).into(), index.clone()), (index.clone(), Affine::from(dim))];
            for (low, high) in bounds {
                let holds = |low: &Affine, high| self.at_most(&(low.clone() + 1i64), high);
                let (local_low, local_high) = (self.localize(&low), self.localize(&high));
                if !access.is_trusted(at) && !holds(&low, &high) && !holds(&local_low, &local_high)
                {
                    guards.push(Less { low: local_low, high: local_high, edge_of: None });
                }
            }
        }
        guards
    }

    /// The length, a power of two, of the aligned runs along a vector in which `less` holds for all
    /// elements or for none.
    pub fn uniform_run(&self, less: &Less, axis: AxisId) -> usize {
        let (slack, vector) = (less.slack(), self.axes[axis].vector);
        let edge = match self.slope(&slack, axis) {
            Some(0) => return vector,
            Some(-1) => slack,
            Some(1) => slack - 1i64,
            _ => return 1,
        };
        super::gcd(self.multiple_at_vector_start(&edge, Some(axis)), vector as u64) as usize
    }

    /// How `ldmatrix` can make this load, if it can.
    pub fn as_matrices(&self, access: &Access) -> Option<Matrices> {
        let buffer = &self.buffers[access.buffer];
        let over = |digit: Digit, vector: usize| {
            let fits = |id: &AxisId| {
                self.axes[*id].digits.last() == Some(&digit) && self.axes[*id].vector == vector
            };
            access.axes.iter().copied().find(fits)
        };
        let per_word = Some(4 / buffer.dtype.size()).filter(|&elements| elements > 1)?;
        let (row, column) =
            (over(Digit::FRAGMENT_ROW, 1)?, over(Digit::FRAGMENT_COLUMN, per_word)?);
        let (along, across) =
            if self.pitch(access, column)? == 1 { (column, row) } else { (row, column) };
        let start = self.localize(&self.offset(access).0) - Atom::Local(along);
        let fits = buffer.shared().is_some()
            // `ldmatrix` transposes only 16-bit elements.
            && (per_word == 2 || along == column)
            && access.peer.is_none()
            && self.threads.is_multiple_of(super::WARP)
            && self.pitch(access, along)? == 1
            && self.pitch(access, across).is_some()
            && self.multiple(&start).is_multiple_of(4 * per_word as u64)
            && self.guards(access, None).is_empty();
        fits.then_some(Matrices { row, column, across })
    }
}
