//! Numbers that are products of a launcher's sizes.

use itertools::Itertools;

/// The most times that one size is a factor: attention's scores have `seq` twice.
const MAX_POWER: usize = 2;

/// A constant times some of the sizes, as a dimension or a stride is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub constant: usize,
    /// Positions among the sizes, in order.
    pub sizes: Vec<usize>,
}

impl Term {
    pub fn constant(constant: usize) -> Self {
        Self { constant, sizes: Vec::new() }
    }

    /// The simplest term that has each of these values at its point.
    pub fn fit(samples: &[(&[usize], usize)]) -> Option<Self> {
        let &(point, value) = samples.iter().max_by_key(|sample| sample.1)?;
        let powers = point.iter().map(|_| 0..=MAX_POWER).multi_cartesian_product();
        let terms = powers.filter_map(|powers| {
            let sizes = powers.iter().enumerate().flat_map(|(at, &power)| vec![at; power]);
            let unit = Self { constant: 1, sizes: sizes.collect() };
            Some(Self { constant: value.checked_div(unit.at(point))?, ..unit })
        });
        terms
            .filter(|term| samples.iter().all(|&(point, value)| term.at(point) == value))
            .min_by_key(|term| (term.sizes.len(), term.constant))
    }

    /// Its value, saturating.
    pub fn at(&self, point: &[usize]) -> usize {
        self.sizes.iter().map(|&at| point[at]).fold(self.constant, usize::saturating_mul)
    }

    pub fn times(&self, other: &Self) -> Self {
        let sizes = self.sizes.iter().chain(&other.sizes).copied().sorted().collect();
        Self { constant: self.constant.saturating_mul(other.constant), sizes }
    }

    /// As in `4 * dim_seq`. A product is computed in the C type `wide`.
    pub fn spelled(&self, names: &[String], wide: Option<&str>) -> String {
        let constant =
            (self.constant != 1 || self.sizes.is_empty()).then(|| self.constant.to_string());
        let factors = self.sizes.iter().map(|&at| names[at].clone()).chain(constant).collect_vec();
        let cast = wide.filter(|_| factors.len() > 1).map(|wide| format!("({wide})"));
        cast.unwrap_or_default() + &factors.join(" * ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_found_and_a_quotient_is_not() {
        let points: [&[usize]; 3] = [&[3, 5], &[7, 11], &[2, 2]];
        let fit = |value: fn(&[usize]) -> usize| Term::fit(&points.map(|at| (at, value(at))));
        assert_eq!(fit(|at| 6 * at[1] * at[1]), Some(Term { constant: 6, sizes: vec![1, 1] }));
        assert_eq!(fit(|_| 15), Some(Term::constant(15)));
        assert_eq!(fit(|at| at[0].div_ceil(2)), None);
    }
}
