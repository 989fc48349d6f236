//! A random kernel's tensors: their types, their places in memory and their contents.

use kdsl::{
    DType, TensorSpec,
    interpreter::{Memory, Number},
};
use kdsl_runtime::{Device, Result, Tensor};

use super::{
    dice::Dice,
    kernel::MAX_CLUSTER,
    recipe::{Extent, Recipe, Reduction},
    term::DTYPES,
};

#[derive(Clone, Debug)]
pub struct Placement {
    pub name: &'static str,
    pub dtype: DType,
    pub shape: Vec<usize>,
    strides: Vec<usize>,
    offset: usize,
    dynamic_dims: Vec<usize>,
    dynamic_stride: bool,
}

pub struct Data {
    pub placement: Placement,
    /// The elements, row-major.
    bytes: Vec<u8>,
}

/// The tensors in the order of the kernel's parameters.
pub fn tensors(recipe: &Recipe, dice: &mut Dice) -> Vec<Data> {
    let (c, [left, right]) = (dice.pick(&DTYPES), recipe.factors);
    let (x, w) = match recipe.reduction {
        Reduction::Dot(_) if recipe.fragments => (Some(left), Some(right)),
        Reduction::Dot(_) => (None, Some(right)),
        _ => (None, None),
    };
    let parts = if let Extent::Split(parts) = recipe.extent { parts } else { 1 };
    let [m, n, k] = [0, 1, 2].map(|dim| (recipe.sizes[dim], recipe.layouts[dim].dynamic));
    let fixed = |size| (size, false);
    let wanted = [
        ("x", x, vec![m, k]),
        ("w", w, vec![n, k]),
        ("cube", None, vec![m, n, k]),
        ("c", Some(c), vec![m, n]),
        ("table", None, vec![(dice.between(1, 12), dice.one_in(3))]),
        ("bytes", Some(DType::I8), vec![n, fixed(4 * k.0)]),
        ("y", recipe.in_place.then_some(c), vec![m, n]),
        ("echo", None, vec![m, n]),
        ("z", None, if recipe.again.is_some() { vec![m, n, k] } else { vec![fixed(1); 3] }),
        ("parts", Some(DType::F32), vec![fixed(parts), m, n]),
        (
            "tally",
            Some(if matches!(recipe.tally, Some(("f32", _))) { DType::F32 } else { DType::I32 }),
            vec![fixed(7)],
        ),
        ("counter", Some(DType::I32), vec![fixed(m.0 * n.0 * MAX_CLUSTER)]),
    ];
    // A masked product multiplies its zeros by as many weights as the cut of the axes lets in, so a
    // NaN among those would depend on the layout.
    let masks_weights = matches!(
        (recipe.reduction, recipe.extent),
        (Reduction::Dot(_), Extent::Causal | Extent::Stopped)
    );
    let special = dice.one_in(8) && !masks_weights;
    let data = wanted.map(|(name, dtype, dims)| {
        let dtype = dtype.unwrap_or_else(|| dice.pick(&DTYPES));
        let placement = Placement::new(dice, name, dtype, &dims, recipe.warpgroups);
        let elements = (0..placement.shape.iter().product()).flat_map(|_| {
            let value = match name {
                "counter" => 0.0,
                "bytes" => dice.around_zero(127).into(),
                _ if dtype == DType::I64 && special && dice.one_in(50) => dice.pick(&[-1e10, 2e10]),
                _ if !dtype.is_float() => (dice.around_zero(8) + 2 * i32::from(name != "x")).into(),
                _ if special && dice.one_in(200) => dice.pick(&[f64::NAN, f64::INFINITY]),
                _ => f64::from(dice.around_zero(16)) / 4.0,
            };
            // A negative number would wrap to one so large that the others vanish beside it.
            let value = if matches!(dtype, DType::U16 | DType::U32) { value.abs() } else { value };
            Number { value, slack: 0.0 }.to_bits(dtype).to_le_bytes().into_iter().take(dtype.size())
        });
        Data { bytes: elements.collect(), placement }
    });
    data.into()
}

impl Placement {
    /// With `for_tma`, most tensors have their rows at multiples of 16 bytes.
    fn new(
        dice: &mut Dice,
        name: &'static str,
        dtype: DType,
        dims: &[(usize, bool)],
        for_tma: bool,
    ) -> Self {
        let is_aligned = for_tma && !dice.one_in(6);
        let shape: Vec<_> = dims.iter().map(|dim| dim.0).collect();
        // `bytes` is read as words, so its rows stay whole and aligned.
        let odd = |dice: &mut Dice, odds| name != "bytes" && dice.one_in(odds);
        let order =
            if odd(dice, 6) { dice.shuffled(dims.len()) } else { (0..dims.len()).collect() };
        let (mut strides, mut stride) =
            (vec![0; dims.len()], if odd(dice, 12) && !is_aligned { 2 } else { 1 });
        let multiple = if is_aligned { 16 } else { dice.pick(&[1, 1, 4, 16]) };
        for dim in order.into_iter().rev() {
            strides[dim] = stride;
            let gap = if odd(dice, 6) { dice.between(1, 3) } else { 0 };
            stride = (stride * shape[dim] + gap).next_multiple_of(multiple);
        }
        Self {
            offset: if odd(dice, 5) && !is_aligned { dice.between(1, 4) } else { 0 },
            dynamic_dims: (0..dims.len()).filter(|&dim| dims[dim].1).collect(),
            dynamic_stride: dims.len() > 1 && dice.one_in(8),
            name,
            dtype,
            shape,
            strides,
        }
    }
}

/// A tensor on a device, within an allocation whose other bytes are all ones.
pub struct Placed {
    pub tensor: Tensor,
    allocation: Tensor,
}

impl Data {
    pub fn memory(&self) -> Memory {
        Memory::new(self.placement.dtype, &self.placement.shape, &self.bytes)
    }

    pub fn plain_spec(&self) -> TensorSpec {
        TensorSpec::new(self.placement.dtype, &self.placement.shape)
    }

    pub fn place(&self, device: &Device) -> Result<Placed> {
        let Placement { dtype, shape, strides, offset, .. } = &self.placement;
        let last: usize = shape.iter().zip(strides).map(|(dim, stride)| (dim - 1) * stride).sum();
        // The simulator faults past the end of an allocation; a processor needs a margin to tell.
        let len = offset + last + if device.is_sim() { 1 } else { 64 };
        let allocation = device.upload_bytes(*dtype, &[len], &vec![0xff; len * dtype.size()])?;
        let mut tensor = allocation.as_strided(shape, strides, *offset)?;
        tensor.write_bytes(&self.bytes)?;
        for &dim in &self.placement.dynamic_dims {
            tensor = tensor.dynamic(dim)?;
        }
        if self.placement.dynamic_stride {
            tensor = tensor.dynamic_stride(0)?;
        }
        Ok(Placed { tensor, allocation })
    }
}

impl Placed {
    /// Takes the elements out, unless something was written between or around them.
    pub fn take(&self) -> Result<Option<Memory>> {
        let (tensor, bytes) = (&self.tensor, self.tensor.to_bytes()?);
        tensor.write_bytes(&vec![0xff; bytes.len()])?;
        let clean = self.allocation.to_bytes()?.iter().all(|&byte| byte == 0xff);
        Ok(clean.then(|| Memory::new(tensor.dtype(), tensor.shape(), &bytes)))
    }
}
