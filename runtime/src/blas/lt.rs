//! `cublasLtMatmul`.

use std::ptr;

use cudarc::cublaslt::{
    result::{self, CublasError},
    sys::{
        self, cublasLtMatmulDescAttributes_t::*, cublasLtMatmulPreferenceAttributes_t::*,
        cudaDataType::*,
    },
};
use kdsl::DType;

use super::{Gemm, Matrix, failure};
use crate::{Result, Tensor, backend::Stream, error::ensure};

/// One of the library's objects, with the call that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the object's only owner.
        unsafe { self.1(self.0) }.ok();
    }
}

pub(super) struct Handle(Owned<sys::cublasLtHandle_t>);

// SAFETY: a handle may move between threads.
unsafe impl Send for Handle {}

impl Handle {
    pub fn new() -> Result<Self> {
        // SAFETY: this only loads NVIDIA's library.
        ensure!(unsafe { sys::is_culib_present() }, Unavailable, "libcublasLt.so was not found");
        let handle = result::create_handle().map_err(|error| failure("cublasLtCreate", error.0))?;
        Ok(Self(Owned(handle, result::destroy_handle)))
    }

    /// # Safety
    /// `gemm` and `workspace` must be live memory of the current context.
    pub unsafe fn gemm(&self, gemm: &Gemm, workspace: &Tensor, stream: Stream) -> Result<()> {
        let call = || {
            let operation = operation(gemm)?;
            let (a, b, c) = (layout(gemm.a)?, layout(gemm.b)?, layout(gemm.c)?);
            let (handle, preference) = (self.0.0, preference(gemm, workspace.len())?);
            // SAFETY: the caller's promise, and every descriptor is live.
            unsafe {
                let best = result::get_matmul_algo_heuristic(
                    handle,
                    operation.0,
                    a.0,
                    b.0,
                    c.0,
                    c.0,
                    preference.0,
                )?;
                result::matmul(
                    handle,
                    operation.0,
                    ptr::from_ref(&1f32).cast(),
                    ptr::from_ref(&0f32).cast(),
                    gemm.a.address as _,
                    a.0,
                    gemm.b.address as _,
                    b.0,
                    gemm.c.address as _,
                    c.0,
                    gemm.c.address as _,
                    c.0,
                    &best.algo,
                    workspace.address() as _,
                    workspace.len(),
                    stream.0.cast(),
                )
            }
        };
        call().map_err(|error: CublasError| failure("cublasLtMatmul", error.0))
    }
}

fn layout(matrix: Matrix) -> Result<Owned<sys::cublasLtMatrixLayout_t>, CublasError> {
    let Matrix { dtype, rows, columns, leading, .. } = matrix;
    let data_type = match dtype {
        DType::F16 => CUDA_R_16F,
        DType::BF16 => CUDA_R_16BF,
        _ => CUDA_R_32F,
    };
    let layout =
        result::create_matrix_layout(data_type, rows as u64, columns as u64, leading.into());
    Ok(Owned(layout?, result::destroy_matrix_layout))
}

fn operation(gemm: &Gemm) -> Result<Owned<sys::cublasLtMatmulDesc_t>, CublasError> {
    let made = result::create_matmul_desc(sys::cublasComputeType_t::CUBLAS_COMPUTE_32F, CUDA_R_32F);
    let operation = Owned(made?, result::destroy_matmul_desc);
    // SAFETY: the descriptor is live, and the library checks each value's size.
    let set = |attribute, value: &[u8]| unsafe {
        result::set_matmul_desc_attribute(
            operation.0,
            attribute,
            value.as_ptr().cast(),
            value.len(),
        )
    };
    // CUBLAS_OP_N is 0, and CUBLAS_OP_T is 1.
    set(CUBLASLT_MATMUL_DESC_TRANSA, &i32::from(gemm.a.transposed).to_ne_bytes())?;
    set(CUBLASLT_MATMUL_DESC_TRANSB, &i32::from(gemm.b.transposed).to_ne_bytes())?;
    if let Some(bias) = gemm.bias {
        let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue.to_ne_bytes())?;
        set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.to_ne_bytes())?;
    }
    Ok(operation)
}

fn preference(
    gemm: &Gemm,
    workspace_bytes: usize,
) -> Result<Owned<sys::cublasLtMatmulPreference_t>, CublasError> {
    let preference = Owned(result::create_matmul_pref()?, result::destroy_matmul_pref);
    // SAFETY: the descriptor is live, and the library checks each value's size.
    let set = |attribute, value: &[u8]| unsafe {
        result::set_matmul_pref_attribute(
            preference.0,
            attribute,
            value.as_ptr().cast(),
            value.len(),
        )
    };
    set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &(workspace_bytes as u64).to_ne_bytes())?;
    // The parts of a split-K GEMM must be added in f32.
    let in_f32 = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
    set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &in_f32.to_ne_bytes())?;
    // The heuristic takes 256-byte alignment for granted, which a view may not have.
    for (attribute, matrix) in [
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.a),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.b),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.c),
        (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.c),
    ] {
        set(attribute, &(1u32 << (matrix.address | 256).trailing_zeros()).to_ne_bytes())?;
    }
    Ok(preference)
}
