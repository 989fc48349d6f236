//! How an output differs from its reference.

use std::fmt;

/// An element outside its bound.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// Where it is.
    pub index: Vec<usize>,
    /// What the kernel gave.
    pub value: f64,
    /// What the reference gave.
    pub wanted: f64,
    /// How far apart they may be, the output's own rounding included.
    pub bound: f64,
}

/// How an output compares with its reference.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// The output's name.
    pub name: String,
    /// How many elements were compared.
    pub elements: usize,
    /// The largest |value − wanted| / bound. It passes at 1 or less; an unwanted NaN gives ∞.
    pub error_over_bound: f64,
    /// How many elements are outside their bound.
    pub failures: usize,
    /// The first few of those.
    pub mismatches: Vec<Mismatch>,
    /// How many elements are infinite because the wanted value is past the type's range. Any value
    /// that is too large would pass there.
    pub overflows: usize,
    /// Whether some wrong element still holds the poison (the fill value of unwritten outputs).
    pub(crate) has_poison: bool,
}

impl Comparison {
    /// Whether every element is within its bound.
    pub fn passed(&self) -> bool {
        self.failures == 0
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, elements, error_over_bound, failures, mismatches, .. } = self;
        if self.passed() {
            return write!(
                f,
                "`{name}` is right: the worst error is {error_over_bound:.3} of its bound"
            );
        }
        write!(f, "{failures} of the {elements} elements of `{name}` are wrong")?;
        mismatches.iter().try_for_each(|Mismatch { index, value, wanted, bound }| {
            write!(f, "\n  {name}{index:?} is {value:?}, wanted {wanted:?} ± {bound:.2e}")
        })?;
        if self.has_poison {
            write!(f, "\nsome were never written; if that is meant, `{name}` is state")?;
        }
        Ok(())
    }
}
