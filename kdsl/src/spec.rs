//! What the compiler knows of a tensor.

use std::fmt;

use itertools::Itertools;

use crate::DType;

/// The most dimensions that a kernel's tensor may have.
pub const MAX_RANK: usize = 5;

/// The largest dimension. Indices are 32-bit, with room left to run past a ragged edge; only
/// offsets, the sums of index × stride, widen to 64 bits.
pub const MAX_DIM: usize = (1 << 31) - (1 << 26);

/// A dimension or a stride, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extent {
    /// Known when compiling, and part of the compile key.
    Static(usize),
    /// An argument of the launch, known only to be a multiple of this power of two.
    Dynamic(u8),
}

/// The class of tensors that one compiled kernel serves: a dtype, static or dynamic dimensions and
/// strides, an alignment, and whether offsets need 64 bits. Making one allocates nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorSpec {
    dtype: DType,
    rank: u8,
    align: u8,
    wide: bool,
    dims: [Extent; MAX_RANK],
    strides: [Extent; MAX_RANK],
}

impl TensorSpec {
    /// A row-major, 16-byte aligned tensor with static dimensions.
    ///
    /// # Panics
    /// With more than [`MAX_RANK`] dimensions.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        let mut strides = [1usize; MAX_RANK];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
        }
        Self::strided(dtype, shape, &strides[..shape.len()], 0, 0, 0)
    }

    /// The class of the tensor at `address`. Bit `i` of `dynamic_dims` makes dimension `i` dynamic,
    /// along with the strides of the dimensions before it. Bit `i` of `dynamic_strides` makes just
    /// stride `i` dynamic.
    ///
    /// # Panics
    /// With more than [`MAX_RANK`] dimensions, or fewer strides than dimensions.
    #[inline]
    pub fn strided(
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        address: u64,
        dynamic_dims: u8,
        dynamic_strides: u8,
    ) -> Self {
        let mut spec = Self {
            dtype,
            rank: shape.len() as u8,
            align: 1 << (address | 16).trailing_zeros(),
            wide: false,
            dims: [Extent::Static(1); MAX_RANK],
            strides: [Extent::Static(0); MAX_RANK],
        };
        let mut span = 0usize;
        for (axis, &dim) in shape.iter().enumerate() {
            let stride = strides[axis];
            span = span.saturating_add(dim.saturating_mul(stride));
            let dynamic = dynamic_dims >> axis & 1 == 1;
            spec.dims[axis] = if dynamic { Extent::Dynamic(1) } else { Extent::Static(dim) };
            spec.strides[axis] = if stride == 0 || (dim == 1 && !dynamic) {
                Extent::Static(0)
            } else if dynamic_dims >> axis > 1 || dynamic_strides >> axis & 1 == 1 {
                Extent::Dynamic(1 << (stride | (16 / dtype.size())).trailing_zeros())
            } else {
                Extent::Static(stride)
            };
        }
        spec.wide = span > MAX_DIM;
        spec
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn dims(&self) -> &[Extent] {
        &self.dims[..self.rank as usize]
    }

    /// The strides, in elements.
    pub fn strides(&self) -> &[Extent] {
        &self.strides[..self.rank as usize]
    }

    /// The power of two, up to 16, that divides the address.
    pub fn align(&self) -> usize {
        self.align.into()
    }

    /// Whether an offset may not fit in 32 bits.
    #[doc(hidden)]
    pub fn is_wide(&self) -> bool {
        self.wide
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Static(n) => write!(f, "{n}"),
            Self::Dynamic(_) => f.write_str("?"),
        }
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, self.dims().iter().format(", "))
    }
}
