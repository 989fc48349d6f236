//! GR-KAN, the group-rational activation of the Kolmogorov-Arnold Transformer, and its gradients.
//!
//! `y = P(x) / Q(x)`, with `P = Σ aᵢ·xⁱ` for i = 0..=5 and `Q = 1 + Σ |bⱼ|·|x|ʲ` for j = 1..=4. All
//! channels share `a`, and each group of adjacent channels has a row of `b`.
//!
//! ```
//! use kdsl::DType;
//! use kdsl_ops::{Tunables, grkan::{self, Grkan, Shape}};
//!
//! let device = kdsl_runtime::Device::cpu()?;
//! let x = device.upload(&[1, 2], &[-1.0f32, 3.0])?;
//! let (a, b) = (device.upload(&[6], &grkan::SWISH.a)?, device.upload(&[1, 4], &grkan::SWISH.b)?);
//! let plan = Grkan::new(device.target(), Shape::new(1, 2, 1, DType::F32), &Tunables::new())?;
//! plan.launch(&device.queue(), &x, &a, &b, &x)?;
//! assert!((x.to_f64()?[1] - 2.857721).abs() < 1e-5);
//! # Ok::<(), kdsl_ops::Error>(())
//! ```

mod kernels;
pub(crate) mod operator;
pub(crate) mod reference;
mod rival;
mod tiling;

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

use self::kernels::Tiling;
use crate::{Error, Result, Tunables, validate};

/// The coefficients of one group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coefficients {
    /// The numerator's, from the constant term up.
    pub a: [f32; 6],
    /// The denominator's, from the linear term up.
    pub b: [f32; 4],
}

/// y = x.
pub const IDENTITY: Coefficients = Coefficients { a: [0.0, 1.0, 0.0, 0.0, 0.0, 0.0], b: [0.0; 4] };

/// The paper's fit of x·sigmoid(x).
pub const SWISH: Coefficients = Coefficients {
    a: [3.054_879_7e-7, 0.500_000_8, 0.249_997_83, 0.053_266_283, 0.005_803_034_6, 0.000_275_196_1],
    b: [-4.111_555e-6, 0.106_528_99, -1.269_000_7e-6, 0.000_550_233_1],
};

/// The size and type of `x`, and the number of groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    rows: usize,
    d: usize,
    groups: usize,
    dtype: DType,
}

impl Shape {
    /// `rows` rows of `d` channels, which `groups` must divide.
    pub const fn new(rows: usize, d: usize, groups: usize, dtype: DType) -> Self {
        Self { rows, d, groups, dtype }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { d, groups, .. } = *self;
        validate::positive([("d", d), ("groups", groups)])?;
        validate::floats([("x", Some(self.dtype))])?;
        if !d.is_multiple_of(groups) {
            let message = format!("`groups` is {groups}, but should divide the {d} channels");
            return Err(Error::Invalid(message));
        }
        Ok(())
    }

    fn channels(&self) -> usize {
        self.d / self.groups
    }

    /// A tensor like `x`, as the kernels see it.
    fn grouped(&self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        let Self { rows, d, dtype, .. } = *self;
        let fits = tensor.shape().last() == Some(&d) && tensor.len() / d == rows;
        if !fits || tensor.dtype() != dtype {
            let message = format!("`{name}` is {tensor}, but should be {rows} rows of {d} {dtype}");
            return Err(Error::Invalid(message));
        }
        let grouped = tensor.reshape(&[rows, self.groups, self.channels()]);
        grouped.map_err(|error| Error::Invalid(format!("`{name}`: {error}")))
    }

    fn check_coefficients(&self, a: (&str, &Tensor), b: (&str, &Tensor)) -> Result<()> {
        for ((name, tensor), shape) in [(a, &[6][..]), (b, &[self.groups, 4])] {
            if tensor.dtype() != DType::F32 || tensor.shape() != shape {
                let message = format!("`{name}` is {tensor}, but should be f32{shape:?}");
                return Err(Error::Invalid(message));
            }
        }
        Ok(())
    }
}

/// The activation, in one launch.
#[derive(Clone, Debug)]
pub struct Grkan {
    shape: Shape,
    tiling: Tiling,
    tunables: Tunables,
}

impl Grkan {
    /// Plans for one shape, choosing whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        let (tiling, tunables) = tiling::choose(target, &shape, pinned, usize::MAX)?;
        Ok(Self { shape, tiling, tunables })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// Writes `y`, which may be `x`. Both are […, d]; `a` is [6] and `b` [groups, 4], in f32.
    pub fn launch(
        &self,
        queue: &Queue,
        x: &Tensor,
        a: &Tensor,
        b: &Tensor,
        y: &Tensor,
    ) -> Result<()> {
        self.shape.check_coefficients(("a", a), ("b", b))?;
        let (x, y) = (self.shape.grouped("x", x)?, self.shape.grouped("y", y)?);
        queue.launch(kernels::Grkan { tiling: self.tiling }.bind(&x, a, b, &y))
    }
}

/// What [`GrkanBackward`] writes.
#[derive(Clone, Copy, Debug)]
pub struct Gradients<'a> {
    /// Like `x`. It may be `dy` itself, and a first layer leaves it out.
    pub dx: Option<&'a Tensor>,
    /// Like `a`.
    pub da: &'a Tensor,
    /// Like `b`, and contiguous.
    pub db: &'a Tensor,
}

/// The gradients, in one launch with no float atomics: the same inputs give the same bits.
#[derive(Clone, Debug)]
pub struct GrkanBackward {
    shape: Shape,
    tiling: Tiling,
    tunables: Tunables,
    scale: f32,
}

impl GrkanBackward {
    /// One block adds up all blocks' sums, so by default there are no more than this.
    const MOST_BLOCKS: usize = 2048;
    /// The counter comes first in the workspace, and keeps the rest aligned.
    const COUNTER_BYTES: usize = 16;

    /// Plans for one shape, choosing whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        let (tiling, tunables) = tiling::choose(target, &shape, pinned, Self::MOST_BLOCKS)?;
        Ok(Self { shape, tiling, tunables, scale: 1.0 })
    }

    /// Multiplies `da` and `db`, and not `dx`, by `scale`: the inverse of a loss scale.
    pub fn coefficient_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// The size of the workspace: bytes that start as zeros, and that one launch at a time uses.
    pub fn workspace_bytes(&self) -> usize {
        Self::COUNTER_BYTES + 4 * 10 * self.parts() * self.shape.groups
    }

    fn parts(&self) -> usize {
        self.shape.rows.div_ceil(self.tiling.rows_per_block)
    }

    /// Writes the gradients of the activation at `x`, `a` and `b`, given `dy`, which is like `x`.
    pub fn launch(
        &self,
        queue: &Queue,
        [x, a, b, dy]: [&Tensor; 4],
        Gradients { dx, da, db }: Gradients<'_>,
        workspace: &Tensor,
    ) -> Result<()> {
        let (shape, parts, bytes) = (&self.shape, self.parts(), self.workspace_bytes());
        shape.check_coefficients(("a", a), ("b", b))?;
        shape.check_coefficients(("da", da), ("db", db))?;
        let (x, dy) = (shape.grouped("x", x)?, shape.grouped("dy", dy)?);
        let dx = dx.map(|dx| shape.grouped("dx", dx)).transpose()?;
        let db = db.reshape(&[4 * shape.groups]);
        let db = db.map_err(|error| Error::Invalid(format!("`db`: {error}")))?;
        if workspace.size_in_bytes() < bytes {
            let message = format!("`workspace` is {workspace}, but should have {bytes} bytes");
            return Err(Error::Invalid(message));
        }
        if shape.rows == 0 {
            return [da, &db].iter().try_for_each(|&sum| queue.launch(kernels::Clear.bind(sum)));
        }

        let arrived = workspace.carve(0, DType::I32, &[1])?;
        let parts_b = workspace.carve(Self::COUNTER_BYTES, DType::F32, &[parts, db.len()])?;
        let offset = Self::COUNTER_BYTES + parts_b.size_in_bytes();
        let parts_a = workspace.carve(offset, DType::F32, &[parts * shape.groups, 6])?;
        let (kernel, dx) = (kernels::GrkanBackward { tiling: self.tiling }, dx.as_ref());
        queue.launch(
            kernel.bind(&x, a, b, &dy, dx, da, &db, &parts_a, &parts_b, &arrived, self.scale),
        )
    }
}
