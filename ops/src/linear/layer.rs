//! The typed API.

use kdsl::{DType, MAX_DIM, Target};
use kdsl_runtime::{Queue, Tensor};

use super::{
    Activation, Format,
    blocks::{PackBlocks, packed_shape},
    plan::Kernels,
};
use crate::{Error, Result, Tunables, choices::Choices, validate};

/// Each power of two of rows up to this one gets a schedule of its own.
const LAST_BUCKET: usize = 512;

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
    pub fn new(k: usize, n: usize, dtype: DType, weight: Format) -> Self {
        Self { k, n, dtype, weight, activation: Activation::None, exact: false }
    }

    /// The same layer with this activation.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// The same layer, forbidding or allowing the rounding of `x`.
    pub fn exact(self, exact: bool) -> Self {
        Self { exact, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        validate::positive([("k", self.k), ("n", self.n)])?;
        validate::floats([("x", Some(self.dtype))])?;
        match self.weight {
            Format::Dense(dtype) => validate::floats([("weight", Some(dtype))]),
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
    target: Target,
    layer: Layer,
    /// The most rows that each serves, in rising order.
    buckets: Vec<(usize, Kernels)>,
    tunables: Tunables,
}

impl Linear {
    /// Plans for up to `max_rows` rows. What is `pinned` holds for any number of them.
    pub fn new(target: Target, layer: Layer, max_rows: usize, pinned: &Tunables) -> Result<Self> {
        layer.validate()?;
        let Layer { k, n, .. } = layer;
        let elements = [k.checked_mul(n), max_rows.checked_mul(k), max_rows.checked_mul(n)];
        if k.max(n).max(max_rows) > MAX_DIM || elements.iter().any(|&len| len > Some(1 << 40)) {
            return Err(Error::Limit(format!("a layer of {max_rows} × {k} × {n} is too large")));
        }
        let powers = (0..=LAST_BUCKET.ilog2()).map(|power| 1 << power);
        let (mut buckets, mut tunables) = (Vec::new(), Tunables::new());
        for rows in powers.take_while(|&rows| rows < max_rows).chain([max_rows.max(1)]) {
            let mut choices = Choices::new(pinned);
            buckets.push((rows, Kernels::choose(target, layer, rows, &mut choices)?));
            tunables = choices.chosen;
        }
        Ok(Self { target, layer, buckets, tunables })
    }

    /// All that was chosen for `max_rows` rows.
    pub fn tunables(&self) -> &Tunables {
        &self.tunables
    }

    /// The size of the workspace, a `u8` tensor that starts as zeros and that launches share only
    /// if they are of this layer's shape and run one after another.
    pub fn workspace_bytes(&self) -> usize {
        let each = self.buckets.iter().map(|(m, kernels)| kernels.workspace_bytes(self.layer, *m));
        each.max().unwrap_or(0)
    }

    /// The size of a quantised weight once it is [packed](Self::pack); 0 for a dense one.
    pub fn packed_bytes(&self) -> usize {
        self.packed_shape().map_or(0, |shape| 4 * shape.iter().product::<usize>())
    }

    /// Rearranges a quantised `weight`, `u8` of `[n, bytes of a row]`, into `packed`, which
    /// launches take in its place. The layout depends on the target, so it is not for storing.
    pub fn pack(&self, queue: &Queue, weight: &Tensor, packed: &Tensor) -> Result<()> {
        self.check_target(queue)?;
        let Format::Blocks(quant) = self.layer.weight else {
            return Err(Error::Invalid("a dense `weight` is launched as it is, unpacked".into()));
        };
        validate::layout(
            "weight",
            Some(weight),
            Some(DType::U8),
            &[self.layer.n, quant.row_bytes(self.layer.k)?],
        )?;
        queue.launch(PackBlocks { quant }.bind(weight, &self.words("packed", packed)?))?;
        // A dependent launch reads its weights without waiting for the launch before it.
        if queue.options().dependent { queue.synchronize() } else { Ok(()) }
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
        self.check_target(queue)?;
        let Layer { k, n, dtype, .. } = self.layer;
        let (x, y) = (as_rows("x", x, dtype, k)?, as_rows("y", y, dtype, n)?);
        let m = x.shape()[0];
        validate::layout("y", Some(&y), Some(dtype), &[m, n])?;
        validate::floats([("bias", bias.map(Tensor::dtype))])?;
        validate::layout("bias", bias, None, &[n])?;
        let weight = match self.layer.weight {
            Format::Dense(dtype) => validate::layout("weight", Some(weight), Some(dtype), &[n, k])
                .map(|()| weight.clone()),
            _ => self.words("weight", weight),
        }?;
        let Some((_, kernels)) = self.buckets.iter().find(|bucket| m <= bucket.0) else {
            let most = self.buckets.last().map_or(0, |bucket| bucket.0);
            return Err(Error::Invalid(format!(
                "`x` has {m} rows, but the plan is for up to {most}"
            )));
        };
        let needed = kernels.workspace_bytes(self.layer, m);
        if workspace.size_in_bytes() < needed {
            let wanted = self.workspace_bytes();
            return Err(Error::Invalid(format!(
                "`workspace` is {workspace}, but should be u8[{wanted}]"
            )));
        }
        if m == 0 {
            return Ok(());
        }
        kernels.launch(queue, self.layer, [&x, &weight, &y], bias, workspace)
    }

    fn packed_shape(&self) -> Option<[usize; 5]> {
        let Format::Blocks(quant) = self.layer.weight else { return None };
        Some(packed_shape(self.target, quant, self.layer.n, self.layer.k))
    }

    fn words(&self, name: &str, packed: &Tensor) -> Result<Tensor> {
        validate::layout(name, Some(packed), Some(DType::U8), &[self.packed_bytes()])?;
        packed.carve(0, DType::U32, &self.packed_shape().unwrap_or_default())
    }

    fn check_target(&self, queue: &Queue) -> Result<()> {
        let (planned, given) = (self.target, queue.target());
        match planned == given {
            true => Ok(()),
            false => {
                Err(Error::Invalid(format!("the plan is for {planned}, and the queue for {given}")))
            }
        }
    }
}

/// A matrix with a dynamic number of rows.
fn as_rows(name: &str, tensor: &Tensor, dtype: DType, width: usize) -> Result<Tensor> {
    if (tensor.dtype(), tensor.shape().last()) != (dtype, Some(&width)) {
        return Err(Error::Invalid(format!(
            "`{name}` is {tensor}, but should be {dtype}[.., {width}]"
        )));
    }
    tensor.reshape(&[tensor.len() / width, width])?.dynamic(0)
}
