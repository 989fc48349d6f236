//! Functions that are written in the language itself. The compiler knows nothing of them.

use std::f32::consts::FRAC_2_PI;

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

    /// The sine, within 2·10⁻⁷ of the true value for |x| up to 2²⁴, and NaN past that.
    #[track_caller]
    pub fn sin(self) -> Self {
        self.sine_after(0)
    }

    /// The cosine, likewise.
    #[track_caller]
    pub fn cos(self) -> Self {
        self.sine_after(1)
    }

    /// sin(x + `turns`·π/2).
    #[track_caller]
    fn sine_after(self, turns: i32) -> Self {
        // Cody-Waite range reduction. π/2 is split in three parts, of which the first two have 12
        // bits. The number of quarter turns is split into `many` and `quarters`, of 12 bits each.
        // So their products are exact, and so are the first three differences.
        const PARTS: [f32; 3] = [3217.0 / 2048.0, -2391.0 / 536_870_912.0, -8.705_516e-10];
        let many = (self * (FRAC_2_PI / 4096.0)).round() * 4096.0;
        let rest = self - many * PARTS[0];
        let quarters = ((rest - many * (PARTS[1] + PARTS[2])) * FRAC_2_PI).round();
        let small = quarters * PARTS[1] + (many + quarters) * PARTS[2];
        let r = rest - quarters * PARTS[0] - many * PARTS[1] - small;
        let (z, quadrant) = (r * r, quarters.i32() + turns);
        let sine = (z * (1.0 / 362_880.0) - 1.0 / 5040.0) * z + 1.0 / 120.0;
        let sine = r + r * z * (sine * z - 1.0 / 6.0);
        let cosine = (1.0 / 40_320.0 - z * (1.0 / 3_628_800.0)) * z - 1.0 / 720.0;
        let cosine = 1.0 + z * ((cosine * z + 1.0 / 24.0) * z - 0.5);
        let value = select((quadrant & 1).eq(0), sine, cosine);
        select(self.abs().le(1 << 24), select((quadrant & 2).eq(0), value, -value), f32::NAN)
    }

    /// The largest along `axis`, and the lowest index that has it (`i32::MAX` if all are NaN).
    #[track_caller]
    pub fn argmax(self, axis: Axis) -> (Self, Self) {
        let most = self.max(axis);
        (most, select(self.eq(most), axis, i32::MAX).min(axis))
    }
}
