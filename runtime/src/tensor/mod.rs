//! Tensors: a layout over a device's memory.

mod borrowed;
mod convert;
mod element;
mod footprints;
mod host;
mod poison;
mod view;

use std::{fmt, ops::Range, sync::Arc};

use kdsl::{DType, TensorSpec};

pub use borrowed::Borrowed;
pub use convert::{decode, encode};
pub(crate) use element::Decoder;
pub use element::{E4M3, E5M2, Element};
pub use footprints::Footprints;
pub(crate) use poison::poison_byte;

use crate::{
    Device, Error, Result, backend::Owner, error::ensure, layout::Layout, modules::Placed,
};

/// A strided view of one device's memory. Clones and views share that memory, and allocate
/// nothing.
///
/// Kernels write through a shared reference: the device orders launches and host access, so safe
/// code can't race on the host.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) storage: Arc<Storage>,
    pub(crate) layout: Layout,
}

/// An allocation, or the stand-in for one.
pub(crate) struct Storage {
    /// Frees the bytes when dropped. `None` for a phantom, and for memory that others own.
    pub _owner: Option<Owner>,
    pub device: Option<Device>,
    pub address: u64,
    pub bytes: usize,
}

impl Storage {
    pub fn device(&self) -> Result<&Device> {
        self.device.as_ref().ok_or_else(|| Error::Invalid("a phantom tensor has no data".into()))
    }
}

impl Tensor {
    /// A row-major tensor with no memory. A [`Recording`](crate::Recording) accepts it, so a plan
    /// can be emitted, explained and warmed up at any size.
    pub fn phantom(dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::row_major(dtype, shape)?;
        let storage = Storage { _owner: None, device: None, address: 0, bytes: layout.span() };
        Ok(Self { storage: Arc::new(storage), layout })
    }

    /// Wraps memory that someone else owns on a `cuda` or `cpu` device, with no copy. Strides count
    /// elements.
    ///
    /// # Safety
    /// The bytes from the first element to the last must be initialised memory of `device` that
    /// outlives this tensor, its views, and each launch, recording and graph that uses them. While
    /// a launch or a host access runs, nothing else may write the elements that it reads, or touch
    /// those that it writes.
    pub unsafe fn from_raw(
        device: &Device,
        address: u64,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let layout = Layout::strided(dtype, shape, strides)?;
        let bytes = layout.span();
        ensure!(!device.is_sim(), Invalid, "the simulator can't use outside memory");
        ensure!(
            (address != 0 || bytes == 0) && address.checked_add(bytes as u64).is_some(),
            Invalid,
            "{address:#x} is not the address of {bytes} bytes"
        );
        ensure!(
            address.is_multiple_of(dtype.size() as u64),
            Invalid,
            "the address {address:#x} is not aligned for {dtype}"
        );
        let storage = Storage { _owner: None, device: Some(device.clone()), address, bytes };
        Ok(Self { storage: Arc::new(storage), layout })
    }

    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    /// The dimensions, outermost first.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The strides, in elements.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        self.layout.strides()
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether a dimension is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty
    }

    /// The size of the elements together.
    pub fn size_in_bytes(&self) -> usize {
        self.len() * self.dtype().size()
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.runs().length == self.size_in_bytes()
    }

    /// The device that holds the data; `None` for a phantom.
    #[inline]
    pub fn device(&self) -> Option<&Device> {
        self.storage.device.as_ref()
    }

    /// The address of the first element, on `cuda` and `cpu`.
    #[inline]
    pub fn address(&self) -> u64 {
        self.storage.address + self.layout.offset as u64
    }

    /// Bytes from the start of the allocation to the first element.
    pub fn byte_offset(&self) -> usize {
        self.layout.offset
    }

    /// Whether both are views of one allocation.
    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    /// The class of tensors that a kernel compiled for this one serves.
    #[inline]
    pub fn spec(&self) -> TensorSpec {
        self.layout.spec(self.address())
    }

    /// Whether the two may have a byte in common. It errs towards yes.
    #[inline]
    pub fn may_overlap(&self, other: &Self) -> bool {
        let (own, others) = (self.addresses(), other.addresses());
        own.start < others.end && others.start < own.end && self.may_overlap_nearby(other)
    }

    /// From the first element to the end of the last.
    #[inline]
    fn addresses(&self) -> Range<u64> {
        self.address()..self.address() + self.layout.span() as u64
    }

    /// The rest of that test, for the few tensors whose ranges of addresses meet.
    fn may_overlap_nearby(&self, other: &Self) -> bool {
        self.same_address_space(other)
            && self.layout.may_overlap(self.address(), &other.layout, other.address())
    }

    /// Whether each element of one is the same element of the other.
    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        self.same_address_space(other)
            && self.address() == other.address()
            && self.layout.same_elements(&other.layout)
    }

    /// A phantom's addresses count from the start of its own allocation, and each simulator's from
    /// its own.
    fn same_address_space(&self, other: &Self) -> bool {
        self.shares_storage(other) || (self.device().is_some() && self.device() == other.device())
    }
}

impl Placed for &Tensor {
    #[inline]
    fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    fn address(&self) -> u64 {
        Tensor::address(self)
    }
}

/// Shows the dtype and shape, as in `bf16[4, 6144]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.shape())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} with strides {:?} at {:#x}", self.strides(), self.address())
    }
}
