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
mod schedule;

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

use self::kernels::Tiling;
use crate::{
    Error, Result, Tunables,
    choices::{Choices, Chosen},
    validate,
    workspace::{self, Arena, Buffer},
};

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
#[non_exhaustive]
pub struct Shape {
    /// The product of all dimensions of `x` but the last.
    pub rows: usize,
    /// The channels of a row.
    pub d: usize,
    /// The equal runs of channels, each with a row of `b`.
    pub groups: usize,
    /// The type of `x`, `y` and their gradients.
    pub dtype: DType,
}

impl Shape {
    /// `rows` rows of `d` channels, which `groups` must divide.
    pub const fn new(rows: usize, d: usize, groups: usize, dtype: DType) -> Self {
        Self { rows, d, groups, dtype }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { rows, d, groups, dtype } = *self;
        validate::counts([("rows", rows)])?;
        validate::sizes([("d", d), ("groups", groups)])?;
        validate::float("x", dtype)?;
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
        let Self { rows, d, groups, dtype } = *self;
        let matrix = validate::rows(name, tensor, dtype, d)?;
        validate::tensor(name, &matrix, dtype, &[rows, d])?;
        matrix.reshape(&[rows, groups, self.channels()])
    }

    fn check_coefficients(&self, names: [&str; 2], [a, b]: [&Tensor; 2]) -> Result<()> {
        validate::tensor(names[0], a, DType::F32, &[6])?;
        validate::tensor(names[1], b, DType::F32, &[self.groups, 4])
    }
}

/// The activation, in one launch.
#[derive(Clone, Debug)]
pub struct Grkan {
    shape: Shape,
    tiling: Tiling,
    chosen: Chosen,
}

impl Grkan {
    /// Plans it, choosing whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        shape.validate()?;
        let mut choices = Choices::new(target, pinned);
        let tiling = schedule::choose(&shape, usize::MAX, &mut choices)?;
        Ok(Self { shape, tiling, chosen: choices.finish() })
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.chosen.tunables
    }

    /// Writes `y`, which may be `x`. Both are `[.., d]`, and their rows may be strided. `a` is `[6]`
    /// and `b` is `[groups, 4]`, in f32.
    pub fn launch(
        &self,
        queue: &Queue,
        x: &Tensor,
        a: &Tensor,
        b: &Tensor,
        y: &Tensor,
    ) -> Result<()> {
        self.chosen.check(queue)?;
        self.shape.check_coefficients(["a", "b"], [a, b])?;
        let (x, y) = (self.shape.grouped("x", x)?, self.shape.grouped("y", y)?);
        queue.launch(kernels::Grkan { tiling: self.tiling }.bind(&x, a, b, &y))
    }
}

/// The tensors of a backward launch.
#[derive(Clone, Copy, Debug)]
pub struct BackwardTensors<'a> {
    /// The activation's argument, `[.., d]`.
    pub x: &'a Tensor,
    /// The numerator's coefficients, f32 `[6]`.
    pub a: &'a Tensor,
    /// The denominators', f32 `[groups, 4]`.
    pub b: &'a Tensor,
    /// The gradient of the activation's result, like `x`.
    pub dy: &'a Tensor,
    /// Written: like `x`. It may be `dy` itself, and a first layer leaves it out.
    pub dx: Option<&'a Tensor>,
    /// Written: like `a`.
    pub da: &'a Tensor,
    /// Written: like `b`, and contiguous.
    pub db: &'a Tensor,
}

/// The gradients, in one launch with no float atomics: the same inputs give the same bits.
#[derive(Clone, Debug)]
pub struct GrkanBackward {
    shape: Shape,
    tiling: Tiling,
    chosen: Chosen,
    scale: f32,
    /// Counts the blocks that have finished.
    arrived: Buffer<1>,
    /// Each block's sums for `da` and for `db`.
    parts: [Buffer<2>; 2],
    workspace_bytes: usize,
}

impl GrkanBackward {
    /// Plans it, choosing whatever `pinned` leaves open.
    pub fn new(target: Target, shape: Shape, pinned: &Tunables) -> Result<Self> {
        shape.validate()?;
        let mut choices = Choices::new(target, pinned);
        let tiling = schedule::choose(&shape, schedule::MOST_SUMMED_BLOCKS, &mut choices)?;
        let (parts, mut arena) = (shape.rows.div_ceil(tiling.rows_per_block), Arena::default());
        Ok(Self {
            shape,
            tiling,
            chosen: choices.finish(),
            scale: 1.0,
            arrived: arena.take(DType::I32, [1]),
            parts: [[parts * shape.groups, 6], [parts, 4 * shape.groups]]
                .map(|shape| arena.take(DType::F32, shape)),
            workspace_bytes: arena.bytes,
        })
    }

    /// Multiplies `da` and `db`, and not `dx`, by `scale`: the inverse of a loss scale.
    pub fn coefficient_scale(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Everything that was chosen.
    pub fn tunables(&self) -> &Tunables {
        &self.chosen.tunables
    }

    /// The size of the [workspace](crate#workspaces).
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// Writes `da` and `db`, and `dx` if there is one.
    pub fn launch(
        &self,
        queue: &Queue,
        tensors: BackwardTensors<'_>,
        workspace: &Tensor,
    ) -> Result<()> {
        self.chosen.check(queue)?;
        let (BackwardTensors { x, a, b, dy, dx, da, db }, shape) = (tensors, &self.shape);
        shape.check_coefficients(["a", "b"], [a, b])?;
        shape.check_coefficients(["da", "db"], [da, db])?;
        let (x, dy) = (shape.grouped("x", x)?, shape.grouped("dy", dy)?);
        let dx = dx.map(|dx| shape.grouped("dx", dx)).transpose()?;
        let db = db.reshape(&[4 * shape.groups]);
        let db = db.map_err(|error| Error::Invalid(format!("`db`: {error}")))?;
        workspace::check(workspace, self.workspace_bytes)?;
        if shape.rows == 0 {
            return [da, &db].iter().try_for_each(|&sum| queue.launch(kernels::Clear.bind(sum)));
        }

        let (parts_a, parts_b) = (self.parts[0].of(workspace)?, self.parts[1].of(workspace)?);
        let arrived = self.arrived.of(workspace)?;
        let (kernel, dx) = (kernels::GrkanBackward { tiling: self.tiling }, dx.as_ref());
        queue.launch(
            kernel.bind(&x, a, b, &dy, dx, da, &db, &parts_a, &parts_b, &arrived, self.scale),
        )
    }
}
