//! Integer expressions in affine form, in which common terms cancel and alignment can be read off.

use std::ops::{Add, Mul, Sub};

use super::{AxisId, CutId, LoopId, ValueId};
use crate::Size;

/// A variable of an affine expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atom {
    /// An element's position in its whole dimension: the axis's origin plus `Local`.
    Index(AxisId),
    /// An element's position in the axis's piece.
    Local(AxisId),
    /// The first index of this block's piece.
    Block(CutId),
    /// The number of blocks that share a grid-stride loop, which the launch chooses.
    Blocks(CutId),
    /// The elements that a loop has passed: 0, step, 2·step, …
    Step(LoopId),
    /// This block's position in its cluster.
    Rank,
    /// A dynamic dimension.
    Dim { param: usize, axis: usize },
    /// Any other integer tile.
    Value(ValueId),
}

/// Σ coefficient · atom + constant. No atom repeats, and no coefficient is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affine {
    pub terms: Vec<(Atom, i64)>,
    pub constant: i64,
}

impl Affine {
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The tile that this consists of, if it is one.
    pub fn as_value(&self) -> Option<ValueId> {
        let ([(Atom::Value(value), 1)], 0) = (&self.terms[..], self.constant) else { return None };
        Some(*value)
    }

    pub fn atoms(&self) -> impl Iterator<Item = Atom> {
        self.terms.iter().map(|term| term.0)
    }

    pub fn coefficient(&self, atom: Atom) -> i64 {
        self.terms.iter().find(|term| term.0 == atom).map_or(0, |term| term.1)
    }

    /// Replaces each atom for which `with` has something.
    pub fn substitute(&self, with: impl Fn(Atom) -> Option<Self>) -> Self {
        self.terms.iter().fold(self.constant.into(), |sum, &(atom, coefficient)| {
            sum + with(atom).unwrap_or_else(|| atom.into()) * coefficient
        })
    }

    /// Applies `change` to the constant and each coefficient.
    pub fn map(mut self, change: impl Fn(i64) -> i64) -> Self {
        self.constant = change(self.constant);
        self.terms.retain_mut(|term| {
            term.1 = change(term.1);
            term.1 != 0
        });
        self
    }
}

impl From<i64> for Affine {
    fn from(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }
}

impl From<usize> for Affine {
    fn from(constant: usize) -> Self {
        (constant as i64).into()
    }
}

impl From<Atom> for Affine {
    fn from(atom: Atom) -> Self {
        Self { terms: vec![(atom, 1)], constant: 0 }
    }
}

impl From<Size> for Affine {
    fn from(size: Size) -> Self {
        match size {
            Size::Static(n) => n.into(),
            Size::Dim { param, axis } => Atom::Dim { param, axis }.into(),
        }
    }
}

impl<T: Into<Affine>> Add<T> for Affine {
    type Output = Self;

    fn add(mut self, other: T) -> Self {
        let other = other.into();
        self.constant = self.constant.wrapping_add(other.constant);
        for (atom, coefficient) in other.terms {
            match self.terms.iter_mut().find(|term| term.0 == atom) {
                Some(term) => term.1 = term.1.wrapping_add(coefficient),
                None => self.terms.push((atom, coefficient)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }
}

impl<T: Into<Affine>> Sub<T> for Affine {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + other.into() * -1
    }
}

impl Mul<i64> for Affine {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        self.map(|n| n.wrapping_mul(factor))
    }
}
