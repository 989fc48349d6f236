//! Tensors in host memory, for references and files.

use std::{
    fmt,
    ops::{Deref, DerefMut, Index, IndexMut, Range},
    sync::Arc,
};

use indexmap::IndexMap;
use kdsl::DType;
use kdsl_runtime::{
    Device, Tensor,
    support::{Bytes, decode},
};

use super::{Layout, Result};

/// A row-major, little-endian tensor. A clone shares its bytes.
#[derive(Clone)]
pub struct HostTensor {
    layout: Layout,
    storage: Bytes,
}

/// An operator's inputs and state by name: `inputs["x"]`, or `inputs.get("bias")` for an optional one.
#[derive(Clone, Debug, Default)]
pub struct HostTensors(IndexMap<&'static str, HostTensor>);

impl HostTensors {
    /// An optional tensor, if it is in use.
    pub fn get(&self, name: &str) -> Option<&HostTensor> {
        self.0.get(name)
    }
}

impl Index<&str> for HostTensors {
    type Output = HostTensor;

    #[track_caller]
    fn index(&self, name: &str) -> &HostTensor {
        self.get(name)
            .unwrap_or_else(|| panic!("{}", super::unknown("input", name, self.0.keys().copied())))
    }
}

impl IndexMut<&str> for HostTensors {
    fn index_mut(&mut self, name: &str) -> &mut HostTensor {
        &mut self.0[name]
    }
}

impl FromIterator<(&'static str, HostTensor)> for HostTensors {
    fn from_iter<I: IntoIterator<Item = (&'static str, HostTensor)>>(named: I) -> Self {
        Self(named.into_iter().collect())
    }
}

impl<const N: usize> From<[(&'static str, HostTensor); N]> for HostTensors {
    fn from(named: [(&'static str, HostTensor); N]) -> Self {
        Self(named.into())
    }
}

#[doc(hidden)]
impl Deref for HostTensors {
    type Target = IndexMap<&'static str, HostTensor>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[doc(hidden)]
impl DerefMut for HostTensors {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl HostTensor {
    /// Takes `bytes`, which must be as many as the layout has.
    #[doc(hidden)]
    pub fn new(layout: Layout, bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len(), layout.bytes(), "the size of a {layout}");
        Self { layout, storage: Arc::new(bytes) }
    }

    /// A copy of a device's tensor.
    pub fn download(tensor: &Tensor) -> Result<Self> {
        let layout = Layout { dtype: tensor.dtype(), shape: tensor.shape().into() };
        Ok(Self::new(layout, tensor.to_bytes()?))
    }

    /// A copy on `device`.
    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        device.upload_bytes(self.layout.dtype, &self.layout.shape, self.bytes())
    }

    /// Its dtype and shape.
    #[doc(hidden)]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Its dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Its element type.
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    pub(crate) fn storage(&self) -> Bytes {
        self.storage.clone()
    }

    /// Its bytes, which need not be aligned.
    pub fn bytes(&self) -> &[u8] {
        (*self.storage).as_ref()
    }

    /// Every element, as f64.
    pub fn to_f64(&self) -> Vec<f64> {
        self.read(0..self.layout.elements())
    }

    /// The elements at these row-major indices, as f64.
    pub fn read(&self, elements: Range<usize>) -> Vec<f64> {
        let size = self.dtype().size();
        decode(self.dtype(), &self.bytes()[elements.start * size..elements.end * size])
    }

    /// One row, as f64. A row is the last dimension, and all the others count rows.
    pub fn row(&self, row: usize) -> Vec<f64> {
        self.read(row * self.row_len()..(row + 1) * self.row_len())
    }

    /// The number of rows: the product of every dimension but the last.
    pub fn rows(&self) -> usize {
        self.layout.elements() / self.row_len().max(1)
    }

    fn row_len(&self) -> usize {
        self.layout.shape.last().copied().unwrap_or(1)
    }

    /// A copy in which each element of these rows is `edit(row, column, value)`, rounded.
    pub fn edited(
        &self,
        rows: impl IntoIterator<Item = usize>,
        edit: impl Fn(usize, usize, f64) -> f64,
    ) -> Self {
        let (dtype, len, mut bytes) = (self.layout.dtype, self.row_len(), self.bytes().to_vec());
        for row in rows {
            let elements = bytes[row * len * dtype.size()..].chunks_mut(dtype.size());
            let values = self.row(row);
            for (column, (value, element)) in values.into_iter().zip(elements).enumerate() {
                kdsl_runtime::support::encode(dtype, edit(row, column, value), element);
            }
        }
        Self::new(self.layout.clone(), bytes)
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.layout)
    }
}
