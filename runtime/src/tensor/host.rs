//! Making tensors, and moving their data to and from the host.

use std::sync::Arc;

use half::{bf16, f16, slice::HalfFloatSliceExt};
use kdsl::DType;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use super::{Decoder, E4M3, E5M2, Element, Layout, Storage, Tensor};
use crate::{
    Device, Error, Result,
    backend::{Backend, HostBuffer, host_vec},
    error::ensure,
    forks::in_parallel,
};

/// Elements converted at a time: enough to pay for a task, few enough to stay in cache.
const CHUNK: usize = 1 << 14;

impl Device {
    /// A row-major tensor of zeros, aligned to 256 bytes.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::row_major(dtype, shape)?;
        Ok(Tensor { storage: self.storage(layout.span())?, layout })
    }

    /// A row-major tensor for a kernel to fill: see [`Tensor::poison`].
    pub fn poisoned(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.zeros(dtype, shape)?;
        tensor.poison()?;
        Ok(tensor)
    }

    /// A row-major tensor of these values.
    pub fn upload<T: Element>(&self, shape: &[usize], values: &[T]) -> Result<Tensor> {
        self.upload_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// A row-major tensor of these little-endian bytes.
    pub fn upload_bytes(&self, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
        Tensor::phantom(dtype, shape)?.check_size(bytes.len())?;
        let tensor = self.zeros(dtype, shape)?;
        tensor.write_bytes(bytes)?;
        Ok(tensor)
    }

    /// A row-major tensor of these values, rounded to a float of up to 32 bits.
    pub fn upload_as(&self, dtype: DType, shape: &[usize], values: &[f32]) -> Result<Tensor> {
        fn round<T: Element>(values: &[f32]) -> Result<Vec<T>>
        where
            [T]: HalfFloatSliceExt,
        {
            let mut rounded = host_vec::<T>(values.len())?;
            let chunks = rounded.par_chunks_mut(CHUNK).zip(values.par_chunks(CHUNK));
            in_parallel(|| {
                chunks.for_each(|(rounded, values)| rounded.convert_from_f32_slice(values))
            })?;
            Ok(rounded)
        }
        fn each<T: Element>(values: &[f32], round: fn(f32) -> T) -> Result<Vec<T>> {
            let mut rounded = host_vec::<T>(values.len())?;
            rounded.iter_mut().zip(values).for_each(|(rounded, &value)| *rounded = round(value));
            Ok(rounded)
        }
        match dtype {
            DType::E4M3 => self.upload(shape, &each(values, E4M3::from_f32)?),
            DType::E5M2 => self.upload(shape, &each(values, E5M2::from_f32)?),
            DType::F32 => self.upload(shape, values),
            DType::F16 => self.upload(shape, &round::<f16>(values)?),
            DType::BF16 => self.upload(shape, &round::<bf16>(values)?),
            _ => Err(Error::Invalid(format!("{dtype} is not f32, f16 or bf16, nor e4m3 or e5m2"))),
        }
    }

    /// A row-major float tensor, uniform between −1 and 1. A seed gives the same values anywhere.
    pub fn random(&self, dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor> {
        let mut values = host_vec::<f32>(Layout::row_major(dtype, shape)?.len())?;
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(seed);
        values.fill_with(|| rng.random::<f32>() * 2.0 - 1.0);
        self.upload_as(dtype, shape, &values)
    }

    /// How many elements of one of its row-major tensors are still uninitialised. Only the simulator
    /// can tell, so elsewhere it is 0. It is for `kdsl-ops`, and not part of the stable API.
    #[doc(hidden)]
    pub fn unwritten_elements(&self, tensor: &Tensor) -> Result<usize> {
        match self.backend() {
            Backend::Sim(sim) if !tensor.is_empty() => {
                sim.count_undefined(tensor.address(), tensor.len(), tensor.dtype().size())
            }
            _ => Ok(0),
        }
    }

    fn storage(&self, bytes: usize) -> Result<Arc<Storage>> {
        self.check_memory(bytes)?;
        let (owner, address) = self.backend().allocate(bytes)?;
        Ok(Arc::new(Storage { _owner: Some(owner), device: Some(self.clone()), address, bytes }))
    }
}

impl Tensor {
    /// The elements in row-major order, once the device's launches have finished. `T` must be the
    /// tensor's type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            T::DTYPE == self.dtype(),
            Invalid,
            "{self} can't be read as {}; `to_f64` reads any type",
            T::DTYPE
        );
        self.download(self.len())
    }

    /// The elements' bytes, in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.download(self.size_in_bytes())
    }

    /// The elements of any type, widened, in row-major order.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        let bytes = self.to_aligned_bytes()?;
        let mut values = host_vec(self.len())?;
        let chunks = values.par_chunks_mut(CHUNK);
        let chunks = chunks.zip(bytes.as_slice().par_chunks(CHUNK * self.dtype().size()));
        in_parallel(|| {
            chunks.for_each(|(values, bytes)| Decoder(self.dtype()).decode(bytes, values))
        })?;
        Ok(values)
    }

    /// Overwrites the elements, in row-major order. `T` must be the tensor's type.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        ensure!(T::DTYPE == self.dtype(), Invalid, "{self} can't be written as {}", T::DTYPE);
        self.write_bytes(bytemuck::cast_slice(values))
    }

    /// Overwrites the elements' bytes, in row-major order.
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.check_size(bytes.len())?;
        self.storage.device()?.backend().write(self.storage.address, self.layout.runs(), bytes)
    }

    /// Fills the tensor with what no kernel should leave there, so that a check notices an element
    /// that was never written: NaN, or for integers `0xA5` in each byte. The simulator also takes
    /// the elements to be uninitialised.
    pub fn poison(&self) -> Result<()> {
        let byte = super::poison_byte(self.dtype());
        self.storage.device()?.backend().poison(self.storage.address, self.layout.runs(), byte)
    }

    /// Copies of these tensors in fresh memory, with the same strides and alignment. Views of one
    /// allocation become views of one copy.
    pub fn duplicate_all(tensors: &[Self]) -> Result<Vec<Self>> {
        let mut copies: Vec<Self> = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            let original = tensors.iter().zip(&copies).find(|pair| pair.0.shares_storage(tensor));
            let padding = (tensor.storage.address % 256) as usize;
            let storage = match original {
                Some((_, copy)) => copy.storage.clone(),
                None => {
                    let storage =
                        tensor.storage.device()?.storage(padding + tensor.storage.bytes)?;
                    let Storage { address: from, bytes, .. } = *tensor.storage;
                    let to = storage.address + padding as u64;
                    // SAFETY: the new storage has room for the old one after the padding.
                    unsafe { storage.device()?.backend().copy(from, to, bytes) }?;
                    storage
                }
            };
            let mut layout = tensor.layout;
            layout.offset += padding;
            copies.push(Self { storage, layout });
        }
        Ok(copies)
    }

    /// A copy in fresh memory, with the same strides and alignment.
    pub fn duplicate(&self) -> Result<Self> {
        Ok(Self::duplicate_all(std::slice::from_ref(self))?.remove(0))
    }

    pub(crate) fn to_aligned_bytes(&self) -> Result<HostBuffer> {
        let backend = self.storage.device()?.backend();
        let mut bytes = HostBuffer::zeroed(self.size_in_bytes())?;
        backend.read(self.storage.address, self.layout.runs(), bytes.as_mut_slice())?;
        Ok(bytes)
    }

    fn download<T: Element>(&self, count: usize) -> Result<Vec<T>> {
        let backend = self.storage.device()?.backend();
        let mut values = host_vec(count)?;
        if count > 0 {
            backend.read(
                self.storage.address,
                self.layout.runs(),
                bytemuck::cast_slice_mut(&mut values),
            )?;
        }
        Ok(values)
    }

    fn check_size(&self, bytes: usize) -> Result<()> {
        let size = self.size_in_bytes();
        ensure!(
            bytes == size,
            Invalid,
            "{self} holds {} elements in {size} bytes, but {bytes} bytes were given",
            self.len()
        );
        Ok(())
    }
}
