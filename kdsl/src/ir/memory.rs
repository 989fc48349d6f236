//! Tensors and shared memory, and accesses to them.

use super::{Affine, AxisId, BufferId, Name};
use crate::{DType, Size};

/// Memory, seen as an array of one dtype.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub name: Name,
    pub home: Home,
    pub dtype: DType,
    pub dims: Vec<Size>,
    pub strides: Vec<Stride>,
    /// The power of two that divides the address.
    pub align: usize,
    /// Whether an offset may need 64 bits.
    pub wide: bool,
    /// The tensor's size in bytes from which a CPU's stores to it are non-temporal.
    pub streams_from: Option<usize>,
    /// Whether the kernel says that a launch loads each element once.
    pub read_once: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Home {
    /// The tensor at this position in the parameters.
    Param(usize),
    Shared(Shared),
}

/// A block's own memory: shared memory on a GPU, scratch on a CPU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared {
    /// The axis whose piece each dimension holds, after a leading one of `slots` if above 1.
    pub axes: Vec<AxisId>,
    /// The number of copies that a pipelined loop rotates through.
    pub slots: usize,
    /// Whether its invalid elements hold zero.
    pub zero_filled: bool,
    /// The roots of the axes that are exceptions to `zero_filled`: TMA loads the tensor's own data
    /// past their ends.
    pub unmasked: Vec<AxisId>,
    /// The columns of a panel, if it has the layout that TMA and `wgmma` need.
    pub panel: Option<usize>,
    /// Whether it is read right after it is written. There may be many such buffers, so their
    /// memory is reused however small they are.
    pub is_short_lived: bool,
    /// Element `i` lies at `i ^ (i >> shift & mask)`.
    pub swizzle: Option<(u32, usize)>,
    /// Its bytes within the block's memory, once a pass has placed it.
    pub place: std::ops::Range<usize>,
}

/// The elements from one index to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    Static(usize),
    /// The launch's stride for this dimension, times `scale.0 / scale.1` after a bitcast.
    Dynamic {
        multiple: usize,
        scale: (usize, usize),
    },
}

/// The elements of a buffer that a tile's elements correspond to.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub buffer: BufferId,
    pub index: Vec<Affine>,
    /// A bit for each index that is an axis of its dimension, and so needs no bounds check.
    pub trusted: u8,
    /// In the order that the indices name them.
    pub axes: Vec<AxisId>,
    /// The rank of the cluster's block whose shared memory this is, if not the thread's own.
    pub peer: Option<Affine>,
    /// An axis whose index is clamped to the tensor, so that its edge needs no mask.
    pub clamped: Option<AxisId>,
    /// Whether invalid elements are masked in shared memory too, as their indices may be anything.
    pub masked: bool,
}

impl Buffer {
    pub fn shared(&self) -> Option<&Shared> {
        match &self.home {
            Home::Shared(shared) => Some(shared),
            Home::Param(_) => None,
        }
    }

    /// The dimensions of a shared buffer, which are all static.
    pub fn static_dims(&self) -> Vec<usize> {
        self.dims.iter().map(|&dim| if let Size::Static(n) = dim { n } else { 1 }).collect()
    }

    /// The elements of a shared buffer, without its padding.
    pub fn elements(&self) -> usize {
        self.static_dims().into_iter().product()
    }

    /// Whether a pipelined loop rotates through copies of it.
    pub fn is_pipelined(&self) -> bool {
        self.shared().is_some_and(|shared| shared.slots > 1)
    }
}

impl Access {
    /// Whether the index of this dimension is an axis of it, and so needs no bounds check.
    pub fn is_trusted(&self, dimension: usize) -> bool {
        self.trusted >> dimension & 1 == 1
    }
}
