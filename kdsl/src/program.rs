//! The compiler's result: source, and how to launch it.

use crate::{Error, Location, MAX_DIM, Options, Param, ir::Effect};

/// The largest stride of a grid-stride loop that runs more than once. An `i32` index has this much
/// headroom past the largest dimension.
pub const MAX_STRIDE: usize = i32::MAX as usize - MAX_DIM;

/// One specialisation of a kernel.
///
/// For CUDA the entry is an `extern "C" __global__` function with one parameter for each [`Slot`],
/// on a one-dimensional grid of one-dimensional blocks. For a CPU it is
/// `void entry(const uint64_t *slots, int first, int end, void *scratch)`, which runs the blocks
/// `first..end`; a value narrower than its slot is in the low bits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    /// The entry's symbol.
    pub entry: String,
    /// CUDA C with no headers, or GNU C11.
    pub source: String,
    /// What it was compiled for.
    pub options: Options,
    /// The kernel's parameters, which slots and sizes refer to by position.
    pub params: &'static [Param],
    /// What the entry takes, in order.
    pub slots: Vec<Slot>,
    /// Threads per block; 1 on a CPU.
    pub threads: usize,
    /// Blocks per cluster, which the source also declares; 1 without clusters.
    pub cluster: usize,
    /// The dynamic shared memory to launch with. On a CPU, the size of `scratch`, which is 64-byte
    /// aligned and private to the calling thread.
    pub shared_bytes: usize,
    /// The grid is `cluster` times the product of these.
    pub grid: Vec<Cut>,
    /// How the kernel uses each of `params`. For the runtime; not part of the API.
    #[doc(hidden)]
    pub effects: Vec<Effect>,
    /// Each `dot` of narrow types that misses the tensor cores. For the runtime too.
    #[doc(hidden)]
    pub fallbacks: Vec<Fallback>,
    /// What each [`Slot::Map`] describes, for the runtime to encode.
    #[doc(hidden)]
    pub maps: Vec<TensorMap>,
    /// If the kernel is persistent, its resident blocks per SM.
    #[doc(hidden)]
    pub persistent: Option<usize>,
    /// If a GPU kernel has a grid-stride loop, that loop's cut and the resident blocks per SM.
    pub(crate) strided: Option<(Cut, usize)>,
    pub(crate) equal: Vec<Equal>,
    pub(crate) origins: Vec<Option<Location>>,
}

/// A `dot` of 16-bit or 8-bit operands that a GPU computes without its tensor cores.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The line of the `dot`.
    pub at: Location,
    /// What tensor cores need, and what to change.
    pub reason: String,
}

/// A tensor as TMA sees it: with no interleave, element strides of 1, and zeros outside it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorMap {
    /// The tensor's position in [`Program::params`].
    pub param: usize,
    /// Each of its dimensions with the box's length along it, the contiguous one first.
    pub sides: Vec<(usize, usize)>,
    /// The bytes of a row of the box, which are swizzled: 32, 64 or 128.
    pub swizzle: usize,
}

/// A dimension and the length of the axis that indexes it. The emitted source assumes that they are
/// equal, so each launch checks.
#[derive(Clone, Debug, PartialEq)]
pub struct Equal {
    pub sizes: (Size, Size),
    /// For the error message: the dimension, the axis, and the line that uses them together.
    pub dimension: String,
    pub axis: String,
    pub at: Location,
}

/// A value passed to the entry. `param` is a position in [`Program::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Slot {
    /// The address of a tensor's first element.
    Pointer { param: usize },
    /// A run-time scalar, of 32 bits.
    Scalar { param: usize },
    /// A dynamic dimension, as an `int`.
    Dim { param: usize, axis: usize },
    /// A dynamic stride in elements, as a `long long`.
    Stride { param: usize, axis: usize },
    /// A `CUtensorMap` of 128 bytes, by value. Only a kernel with `warpgroups` has any.
    Map { index: usize },
}

/// A number of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Size {
    /// Known when compiling.
    Static(usize),
    /// A dynamic dimension of the parameter at this position.
    Dim { param: usize, axis: usize },
}

impl Size {
    fn value(self, dim: impl Fn(usize, usize) -> usize) -> usize {
        match self {
            Self::Static(n) => n,
            Self::Dim { param, axis } => dim(param, axis),
        }
    }
}

/// An axis divided among ⌈extent / piece⌉ blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cut {
    /// The axis's length.
    pub extent: Size,
    /// Elements per block.
    pub piece: usize,
}

impl Program {
    /// The number of blocks to launch, given `dim(param, axis)` of the actual tensors. Fails if
    /// their dynamic dimensions disagree, so every launch must ask. Allocates only to fail.
    pub fn blocks(&self, dim: impl Fn(usize, usize) -> usize) -> Result<u32, Error> {
        let value = |size: Size| size.value(&dim);
        if let Some(Equal { sizes, dimension, axis, at }) =
            self.equal.iter().find(|equal| value(equal.sizes.0) != value(equal.sizes.1))
        {
            let (dim, extent) = (value(sizes.0), value(sizes.1));
            let message = match sizes.1 {
                Size::Static(_) => format!("{dimension} is {dim}, but {axis} has length {extent}"),
                Size::Dim { param, axis } => {
                    let other = format!("dimension {axis} of `{}`", self.params[param].name);
                    format!("{dimension} ({dim}) must equal {other} ({extent})")
                }
            };
            return Err(Error::Invalid { message, at: Some(at) });
        }
        for &slot in &self.slots {
            if let Slot::Dim { param, axis } = slot
                && dim(param, axis) > MAX_DIM
            {
                let (name, dim) = (self.params[param].name, dim(param, axis));
                return Err(Error::limit(format!(
                    "dimension {axis} of `{name}` ({dim}) is past the limit of {MAX_DIM}"
                )));
            }
        }
        let counts = self.grid.iter().map(|cut| value(cut.extent).div_ceil(cut.piece));
        let blocks = counts.fold(self.cluster, usize::saturating_mul);
        let most = self.max_blocks();
        if blocks > most {
            return Err(Error::limit(format!(
                "a grid of {blocks} blocks is past the limit of {most}"
            )));
        }
        Ok(blocks as u32)
    }

    /// The largest grid. A persistent block's counter overshoots the grid by up to the grid's own
    /// size, and must still fit in an `i32`.
    #[doc(hidden)]
    pub fn max_blocks(&self) -> usize {
        i32::MAX as usize / if self.persistent.is_some() { 2 } else { 1 }
    }

    /// As [`blocks`](Self::blocks), but for a persistent kernel or a grid-stride loop, no more
    /// blocks than can be resident at once on `processors` SMs. Such a kernel is correct with
    /// either number.
    pub fn blocks_on(
        &self,
        processors: usize,
        dim: impl Fn(usize, usize) -> usize,
    ) -> Result<u32, Error> {
        let all = self.blocks(&dim)?;
        if let Some(resident) = self.persistent {
            let clusters = (processors.saturating_mul(resident) / self.cluster).max(1);
            return Ok((clusters * self.cluster).min(all as usize) as u32);
        }
        let Some((cut, resident)) = self.strided.filter(|_| all > 0) else { return Ok(all) };
        let pieces = cut.extent.value(&dim).div_ceil(cut.piece);
        let across = all as usize / pieces;
        let held = (processors.saturating_mul(resident) / across).clamp(1, MAX_STRIDE / cut.piece);
        Ok((held.min(pieces) * across) as u32)
    }

    /// The line of Rust that produced this line of [`source`](Self::source), counted from 1.
    pub fn origin(&self, line: usize) -> Option<Location> {
        *self.origins.get(line.checked_sub(1)?)?
    }
}
