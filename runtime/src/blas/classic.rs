//! `cublasGemmEx`.

use std::ptr;

use cudarc::cublas::{
    result,
    sys::{self, cublasOperation_t::*, cudaDataType::*},
};
use kdsl::DType;

use super::{Gemm, Matrix, failure};
use crate::{Result, Tensor, backend::Stream, error::ensure};

pub(super) struct Handle(sys::cublasHandle_t);

// SAFETY: a handle may move between threads; `Blas` lets one use it at a time.
unsafe impl Send for Handle {}

impl Handle {
    pub fn new() -> Result<Self> {
        // SAFETY: this only loads NVIDIA's library.
        ensure!(unsafe { sys::is_culib_present() }, Unavailable, "libcublas.so was not found");
        let handle =
            Self(result::create_handle().map_err(|error| failure("cublasCreate", error.0))?);
        // The default mode has no TF32, but lets a split-K GEMM add its parts in 16 bits.
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live.
        let set = unsafe { sys::cublasSetMathMode(handle.0, mode) }.result();
        set.map_err(|error| failure("cublasSetMathMode", error.0))?;
        Ok(handle)
    }

    /// # Safety
    /// `gemm` and `workspace` must be live memory of the current context.
    pub unsafe fn gemm(&self, gemm: &Gemm, workspace: &Tensor, stream: Stream) -> Result<()> {
        let Gemm { a, b, c, k, bias } = *gemm;
        ensure!(bias.is_none(), Limit, "cublasGemmEx has no bias");
        let operation = |matrix: Matrix| if matrix.transposed { CUBLAS_OP_T } else { CUBLAS_OP_N };
        let data_type = |matrix: Matrix| match matrix.dtype {
            DType::F16 => CUDA_R_16F,
            DType::BF16 => CUDA_R_16BF,
            _ => CUDA_R_32F,
        };
        // SAFETY: the caller's promise. Setting the stream resets the workspace, so it comes first.
        let call = || unsafe {
            result::set_stream(self.0, stream.0.cast())?;
            sys::cublasSetWorkspace_v2(self.0, workspace.address() as _, workspace.len())
                .result()?;
            result::gemm_ex(
                self.0,
                operation(a),
                operation(b),
                c.rows,
                c.columns,
                k,
                ptr::from_ref(&1f32).cast(),
                a.address as _,
                data_type(a),
                a.leading,
                b.address as _,
                data_type(b),
                b.leading,
                ptr::from_ref(&0f32).cast(),
                c.address as _,
                data_type(c),
                c.leading,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        };
        call().map_err(|error| failure("cublasGemmEx", error.0))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner.
        unsafe { result::destroy_handle(self.0) }.ok();
    }
}
