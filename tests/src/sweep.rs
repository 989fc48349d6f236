//! Exhaustive tests run a sample of their cases by default, and all of them with `KDSL_SWEEP=1`.
//!
//! A test's cost is mostly the distinct kernels that it compiles.

use itertools::Itertools;

/// Whether tests should run every case.
pub fn is_sweep() -> bool {
    std::env::var_os("KDSL_SWEEP").is_some_and(|value| !value.is_empty() && value != "0")
}

/// The first `count` cases, or in a sweep all of them.
pub fn sampled<T>(count: usize, cases: impl IntoIterator<Item = T>) -> Vec<T> {
    cases.into_iter().take(if is_sweep() { usize::MAX } else { count }).collect()
}

/// The fewest pairs that use every item of both lists, or in a sweep their whole product.
///
/// The shorter list repeats: `[a, b]` and `[1, 2, 3]` give `(a, 1)`, `(b, 2)` and `(a, 3)`.
pub fn covering<A: Clone, B: Clone>(
    left: impl IntoIterator<Item = A>,
    right: impl IntoIterator<Item = B>,
) -> Vec<(A, B)> {
    let (left, right) = (Vec::from_iter(left), Vec::from_iter(right));
    if is_sweep() {
        return left.into_iter().cartesian_product(right).collect();
    }
    let count = left.len().max(right.len());
    left.into_iter().cycle().zip(right.into_iter().cycle()).take(count).collect()
}
