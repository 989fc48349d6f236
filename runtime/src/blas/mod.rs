//! cuBLAS and cuBLASLt, as baselines to time kernels against.

mod api;
mod classic;
mod lt;

use std::sync::{Arc, Mutex, Weak};

use cudarc::cublaslt::sys::cudaDataType;
use kdsl::DType;

pub use api::Cublas;

use crate::{
    Device, Error, Queue, Result, Tensor,
    backend::{Backend, Cuda, Launchable},
    error::ensure,
    util::lock,
};

/// What NVIDIA recommends for Hopper and later. Given a workspace, a library allocates nothing.
const WORKSPACE_BYTES: usize = 32 << 20;

/// One of NVIDIA's two GEMM libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlasKind {
    /// cuBLAS's `cublasGemmEx`, which has no bias.
    Cublas,
    /// cuBLASLt's `cublasLtMatmul`, with the algorithm that its heuristic prefers.
    CublasLt,
}

/// A GEMM library on one GPU. It has one workspace, so use it on one stream at a time.
#[derive(Clone)]
pub struct Blas(Arc<Inner>);

struct Inner {
    /// `None` only while it is dropped.
    handle: Mutex<Option<Handle>>,
    kind: BlasKind,
    launchable: Arc<Launchable>,
    workspace: Tensor,
    device: Device,
}

enum Handle {
    Classic(classic::Handle),
    Lt(lt::Handle),
}

/// A matrix as a column-major library sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Matrix {
    address: u64,
    dtype: DType,
    /// As stored, before any transposition.
    rows: i32,
    columns: i32,
    leading: i32,
    transposed: bool,
}

/// c (n × m) = a (n × k) · b (k × m), which in row-major terms is y = x · weightᵀ.
#[derive(Clone, Copy)]
struct Gemm {
    a: Matrix,
    b: Matrix,
    c: Matrix,
    k: i32,
    bias: Option<u64>,
}

impl Blas {
    /// A handle and a workspace of its own. [`Error::Unavailable`] means that [`Cublas::find`]
    /// fails, or that the device is no GPU.
    pub fn new(device: &Device, kind: BlasKind) -> Result<Self> {
        Self::open(device, kind, None)
    }

    /// The device's one handle of this kind, for as long as anyone holds it. Both kinds share a
    /// workspace, so all of them together serve one stream at a time.
    pub fn shared(device: &Device, kind: BlasKind) -> Result<Self> {
        static SHARED: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());
        let mut shared = lock(&SHARED);
        shared.retain(|other| other.strong_count() > 0);
        let live = shared.iter().filter_map(Weak::upgrade);
        let own: Vec<_> = live.filter(|other| other.device == *device).collect();
        if let Some(found) = own.iter().find(|other| other.kind == kind) {
            return Ok(Self(found.clone()));
        }
        let blas = Self::open(device, kind, own.first().map(|other| other.workspace.clone()))?;
        shared.push(Arc::downgrade(&blas.0));
        Ok(blas)
    }

    fn open(device: &Device, kind: BlasKind, workspace: Option<Tensor>) -> Result<Self> {
        let (cuda, api) = (cuda(device)?, Cublas::find()?);
        let workspace =
            workspace.map_or_else(|| device.zeros(DType::U8, &[WORKSPACE_BYTES]), Ok)?;
        let _current = cuda.enter()?;
        let (handle, call) = match kind {
            BlasKind::Cublas => {
                (Handle::Classic(classic::Handle::new(&api.classic)?), "cublasGemmEx")
            }
            BlasKind::CublasLt => (Handle::Lt(lt::Handle::new(&api.lt)?), "cublasLtMatmul"),
        };
        let (handle, launchable) = (Mutex::new(Some(handle)), cuda.in_flight().register(call));
        Ok(Self(Arc::new(Inner { handle, kind, launchable, workspace, device: device.clone() })))
    }

    /// `y[m, n] = x[m, k] · weight[n, k]ᵀ + bias[n]`, accumulated in f32 and never in TF32.
    ///
    /// `x` and `weight` have one float type, and either may be a transposed view. `y` has that type
    /// or f32, and `bias` has `y`'s. What the library can't do is an [`Error::Limit`].
    /// A recording queue accepts phantom tensors, but that recording can't be replayed.
    pub fn gemm(
        &self,
        queue: &Queue,
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        y: &Tensor,
    ) -> Result<()> {
        let tensors: Vec<Tensor> = [x, weight, y].into_iter().chain(bias).cloned().collect();
        let device = Some(&self.0.device);
        let is_phantom = |tensor: &Tensor| tensor.device().is_none();
        let fits = |t: &Tensor| t.device() == device || (is_phantom(t) && queue.is_recording());
        ensure!(
            queue.device() == device && tensors.iter().all(fits),
            Invalid,
            "a GEMM's queue and tensors must be on {}",
            self.0.device
        );
        let gemm = Gemm::new(x, weight, bias, y)?;
        let inner = self.0.clone();
        queue.call_library(Arc::new(move |stream| {
            ensure!(
                !tensors.iter().any(is_phantom),
                Invalid,
                "a GEMM on phantoms can only be recorded"
            );
            let cuda = cuda(&inner.device)?;
            let _current = cuda.enter()?;
            let workspace = &inner.workspace;
            // SAFETY: `Gemm::new` describes live tensors of this device, whose context is current.
            unsafe {
                match &*lock(&inner.handle) {
                    Some(Handle::Classic(handle)) => handle.gemm(&gemm, workspace, stream),
                    Some(Handle::Lt(handle)) => handle.gemm(&gemm, workspace, stream),
                    None => Ok(()),
                }
            }?;
            cuda.in_flight().launched(&inner.launchable);
            Ok(())
        }))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let _current = cuda(&self.device).and_then(Cuda::enter);
        lock(&self.handle).take();
    }
}

fn cuda(device: &Device) -> Result<&Cuda> {
    match device.backend() {
        Backend::Cuda(cuda) => Ok(cuda),
        _ => Err(Error::Unavailable(format!("cuBLAS needs a GPU, not {device}"))),
    }
}

impl Gemm {
    fn new(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>, y: &Tensor) -> Result<Self> {
        ensure!(
            matches!((x.shape(), weight.shape(), y.shape()), ([m, k], [n, wk], [ym, yn])
                if (k, m, n) == (wk, ym, yn) && bias.is_none_or(|bias| bias.shape() == [*n])),
            Invalid,
            "a GEMM takes x [m, k], weight [n, k], bias [n] and y [m, n], not {x}, {weight} and {y}"
        );
        ensure!(
            ![x, weight].into_iter().chain(bias).any(|input| y.may_overlap(input)),
            Invalid,
            "a GEMM's output overlaps an input"
        );
        let (a, b) = (Matrix::new(weight)?, Matrix::new(&x.transpose(0, 1)?)?);
        let c = Matrix::new(&y.transpose(0, 1)?)?;
        ensure!(
            matches!(a.dtype, DType::F32 | DType::F16 | DType::BF16)
                && b.dtype == a.dtype
                && [a.dtype, DType::F32].contains(&c.dtype)
                && !c.transposed
                && bias.is_none_or(|bias| bias.dtype() == c.dtype && bias.is_contiguous()),
            Limit,
            "cuBLAS has no GEMM from {x} and {weight} to {y} with this bias and these strides"
        );
        Ok(Self { a, b, c, k: x.shape()[1] as i32, bias: bias.map(Tensor::address) })
    }
}

impl Matrix {
    fn data_type(self) -> cudaDataType {
        match self.dtype {
            DType::F16 => cudaDataType::CUDA_R_16F,
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            _ => cudaDataType::CUDA_R_32F,
        }
    }

    /// Describes a column-major matrix, or else a row-major one as its transpose.
    fn new(tensor: &Tensor) -> Result<Self> {
        let stored = |fast: usize| {
            let (rows, columns) = (tensor.shape()[fast], tensor.shape()[1 - fast]);
            let leading = if columns == 1 { rows } else { tensor.strides()[1 - fast] };
            ((rows == 1 || tensor.strides()[fast] == 1) && leading >= rows).then_some(())?;
            let int = |value| i32::try_from(value).ok().filter(|&value| value > 0);
            let (rows, columns, leading) = (int(rows)?, int(columns)?, int(leading)?);
            let (address, dtype) = (tensor.address(), tensor.dtype());
            Some(Self { address, dtype, rows, columns, leading, transposed: fast == 1 })
        };
        let matrix = stored(0).or_else(|| stored(1));
        matrix.ok_or_else(|| Error::Limit(format!("cuBLAS can't take the matrix {tensor:?}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_major_operands_become_a_tn_gemm() {
        let tensor = |shape: &[usize]| Tensor::phantom(DType::F32, shape).unwrap();
        let x = tensor(&[3, 40]).narrow(1, 0, 32).unwrap();
        let gemm = Gemm::new(&x, &tensor(&[5, 32]), None, &tensor(&[3, 5])).unwrap();
        let facts = |m: Matrix| (m.rows, m.columns, m.leading, m.transposed);
        assert_eq!(facts(gemm.a), (32, 5, 32, true));
        assert_eq!(facts(gemm.b), (32, 3, 40, false));
        assert_eq!(facts(gemm.c), (5, 3, 5, false));
        assert!(Gemm::new(&x, &tensor(&[5, 31]), None, &tensor(&[3, 5])).is_err());
    }
}
