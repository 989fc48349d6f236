//! Functions that the primitives suffice for. The compiler knows nothing of them.

use super::{Axis, Tile, select};

impl Tile {
    /// 1 / (1 + e⁻ˣ).
    #[track_caller]
    pub fn sigmoid(self) -> Self {
        1.0 / (1.0 + (-self).exp())
    }

    /// The hyperbolic tangent, within 2·10⁻⁷ of the true value.
    #[track_caller]
    pub fn tanh(self) -> Self {
        1.0 - 2.0 / (1.0 + (2.0 * self).exp())
    }

    /// The error function, within 6·10⁻⁷ of the true value.
    #[track_caller]
    pub fn erf(self) -> Self {
        // Abramowitz and Stegun, formula 7.1.26.
        let t = 1.0 / (1.0 + 0.327_591_1 * self.abs());
        let series = ((1.061_405_4 * t - 1.453_152_1) * t + 1.421_413_8) * t - 0.284_496_72;
        let erf = 1.0 - (series * t + 0.254_829_6) * t * (-self * self).exp();
        select(self.lt(0.0), -erf, erf)
    }

    /// The largest along `axis`, and the lowest index that has it (`i32::MAX` if all are NaN).
    #[track_caller]
    pub fn argmax(self, axis: Axis) -> (Self, Self) {
        let most = self.max(axis);
        (most, select(self.eq(most), axis, i32::MAX).min(axis))
    }
}
