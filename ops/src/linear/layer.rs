//! The typed API.

use kdsl::{DType, Target};
use kdsl_runtime::{Queue, Tensor};

use super::{
    Activation, Format,
    blocks::{PackBlocks, packed_shape},
    schedule::Kernels,
};
use crate::{
    Error, Result, Tunables,
    choices::{Choices, Chosen},
    validate, workspace,
};

/// Each power of two of rows up to this one gets a schedule of its own.
const LAST_BUCKET: usize = 512;
/// Far above any memory, and low enough that the sizes of buffers can't overflow.
const MAX_ELEMENTS: usize = 1 << 40;

/// A layer's dimensions, types and attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Layer {
    /// The length of an input row.
    pub k: usize,
    /// The length of an output row.
    pub n: usize,
    /// The type of `x` and `y`.
    pub dtype: DType,
    /// How the weight is stored.
    pub weight: Format,
    /// What follows the bias.
    pub activation: Activation,
    /// Whether `x` must not be rounded beside a quantised weight.
    pub exact: bool,
}

impl Layer {
    /// A layer from `k` values to `n`, with no activation.
    pub const fn new(k: usize, n: usize, dtype: DType, weight: Format) -> Self {
        Self { k, n, dtype, weight, activation: Activation::None, exact: false }
    }

    /// The same layer with this activation.
    pub const fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The same layer, forbidding or allowing the rounding of `x`.
    pub const fn exact(self, exact: bool) -> Self {
        Self { exact, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        validate::sizes([("k", self.k), ("n", self.n)])?;
        validate::float("x", self.dtype)?;
        match self.weight {
            Format::Dense(dtype) => validate::float("weight", dtype),
            Format::Blocks(quant) => quant.row_bytes(self.k).map(drop),
        }
    }
}

/// A linear layer, planned for any number of rows up to a limit.
///
/// A launch picks its schedule by the rows that it is given. They are a dynamic dimension, so a
/// layer compiles at most one schedule for each power of two.
///
/// ```
/// use kdsl::DType::{F32, U8};
/// use kdsl_ops::{Tunables, linear::{Format, Layer, Linear, Quant}};
///
/// let device = kdsl_runtime::Device::cpu()?;
/// let layer = Layer::new(256, 64, F32, Format::Blocks(Quant::Q4K));
/// let linear = Linear::new(device.target(), layer, 128, &Tunables::new())?;
///
/// let (queue, weight) = (device.queue(), device.zeros(U8, &[64, 144])?);
/// let packed = device.zeros(U8, &[linear.packed_bytes()])?;
/// linear.pack(&queue, &weight, &packed)?;
///
/// let workspace = device.zeros(U8, &[linear.workspace_bytes()])?;
/// let (x, y) = (device.random(F32, &[1, 256], 0)?, device.zeros(F32, &[1, 64])?);
/// linear.launch(&queue, &x, &packed, None, &y, &workspace)?;
/// # Ok::<(), kdsl_ops::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    layer: Layer,
    /// The most rows that each serves, in rising order.
    buckets: Vec<(usize, Kernels)>,
    /// For the last of them.
    chosen: Chosen,
    max_rows: usize,
    workspace_bytes: usize,
}

impl Linear {
    /// Plans for up to `max_rows` rows. What is `pinned` holds for any number of them.
    pub fn new(target: Target, layer: Layer, max_rows: usize, pinned: &Tunables) -> Result<Self> {
        layer.validate()?;
        validate::counts([("max_rows", max_rows)])?;
        let Layer { k, n, .. } = layer;
        if (k * n).max(max_rows * k.max(n)) > MAX_ELEMENTS {
            return Err(Error::Limit(format!("a layer of {max_rows} × {k} × {n} is too large")));
        }
        let powers = (0..=LAST_BUCKET.ilog2()).map(|power| 1 << power);
        let (mut buckets, mut choices) = (Vec::new(), Choices::new(target, pinned));
        for rows in powers.take_while(|&rows| rows < max_rows).chain([max_rows.max(1)]) {
            choices = Choices::new(target, pinned);
            buckets.push((rows, Kernels::choose(layer, rows, &mut choices)?));
        }
        let workspaces = buckets.iter().map(|(_, kernels)| kernels.workspace_bytes());
        let workspace_bytes = workspaces.max().unwrap_or(0);
        Ok(Self { layer, buckets, chosen: choices.finish(), max_rows, workspace_bytes })
    }

    /// Everything that was chosen for `max_rows` rows.
    pub fn tunables(&self) -> &Tunables {
        &self.chosen.tunables
    }

    /// The size of the [workspace](crate#workspaces).
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// The size of a quantised weight once it is [packed](Self::pack); 0 for a dense one.
    pub fn packed_bytes(&self) -> usize {
        self.packed_shape().map_or(0, |shape| 4 * shape.iter().product::<usize>())
    }

    /// Rearranges a quantised `weight`, `u8` of `[n, bytes of a row]`, into `packed`, which
    /// launches take in its place. The layout depends on the target, so it is not for storing.
    /// It waits for the queue.
    pub fn pack(&self, queue: &Queue, weight: &Tensor, packed: &Tensor) -> Result<()> {
        self.chosen.check(queue)?;
        let Format::Blocks(quant) = self.layer.weight else {
            return Err(Error::Invalid("a dense `weight` is launched as it is, unpacked".into()));
        };
        let row_bytes = quant.row_bytes(self.layer.k)?;
        validate::tensor("weight", weight, DType::U8, &[self.layer.n, row_bytes])?;
        queue.launch(PackBlocks { quant }.bind(weight, &self.words("packed", packed)?))?;
        // A dependent launch reads its weights without waiting for the launch before it.
        queue.synchronize()
    }

    /// Writes `y` of `[.., n]` from `x` of `[.., k]`. A dense `weight` is `[n, k]`, with any
    /// strides; a quantised one is what [`pack`](Self::pack) wrote. It allocates nothing.
    pub fn launch(
        &self,
        queue: &Queue,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        y: &Tensor,
        workspace: &Tensor,
    ) -> Result<()> {
        self.chosen.check(queue)?;
        let Layer { k, n, dtype, .. } = self.layer;
        let (x, y) = (validate::rows("x", x, dtype, k)?, validate::rows("y", y, dtype, n)?);
        let m = x.shape()[0];
        validate::planned_rows(m, self.max_rows)?;
        validate::tensor("y", &y, dtype, &[m, n])?;
        validate::bias("bias", bias, n)?;
        let weight = match self.layer.weight {
            Format::Dense(dtype) => {
                validate::tensor("weight", weight, dtype, &[n, k])?;
                weight
            }
            Format::Blocks(_) => &self.words("weight", weight)?,
        };
        let tensors = [("x", &x), ("weight", weight), ("y", &y)].into_iter();
        let tensors = tensors.chain(bias.map(|bias| ("bias", bias)));
        workspace::check_apart(workspace, self.workspace_bytes, tensors)?;
        if m == 0 {
            return Ok(());
        }
        let (_, kernels) = &self.buckets[self.buckets.partition_point(|&(most, _)| most < m)];
        kernels.launch(queue, self.layer.activation, [&x, weight, &y], bias, workspace)
    }

    fn packed_shape(&self) -> Option<[usize; 5]> {
        let Format::Blocks(quant) = self.layer.weight else { return None };
        Some(packed_shape(self.chosen.target, quant, self.layer.n, self.layer.k))
    }

    fn words(&self, name: &str, packed: &Tensor) -> Result<Tensor> {
        validate::tensor(name, packed, DType::U8, &[self.packed_bytes()])
            .map_err(|error| Error::Invalid(format!("{error}: the bytes that `pack` fills")))?;
        let words = packed.carve(0, DType::U32, &self.packed_shape().unwrap_or_default());
        words.map_err(|error| Error::Invalid(format!("`{name}`: {error}")))
    }
}
