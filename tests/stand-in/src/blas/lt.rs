//! cuBLASLt's descriptors, its heuristic, and `cublasLtMatmul`.

use std::{ffi::c_int, slice};

use cudarc::{
    cublas::sys::{cublasComputeType_t, cudaDataType},
    cublaslt::sys::{
        cublasLtEpilogue_t::*,
        cublasLtMatmulAlgo_t,
        cublasLtMatmulDescAttributes_t::{self, *},
        cublasLtMatmulHeuristicResult_t,
        cublasLtMatmulPreferenceAttributes_t::{self, *},
        cublasLtReductionScheme_t::*,
    },
};

use super::{Gemm, Matrix, check_workspace};
use crate::{blas_api, state::*, stream::Work};

/// The card that descriptors are filed under, since they need no context.
const NO_CARD: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct Operation {
    compute: cublasComputeType_t,
    transposed: [bool; 2],
    has_bias: bool,
    bias: u64,
}

/// The heuristic picks an algorithm that needs all the alignment and workspace that this allows.
#[derive(Clone, Copy)]
pub struct Preference {
    /// Of A, B, C and D.
    alignments: [u64; 4],
    workspace_bytes: u64,
    reductions: u64,
}

/// An attribute's value, which must have the `wanted` size.
///
/// # Safety
/// `value` must point to `bytes` bytes.
unsafe fn value_of(value: *const u8, bytes: usize, wanted: usize) -> Outcome<u64> {
    require(bytes == wanted, CUDA_ERROR_INVALID_VALUE, "the attribute has another size")?;
    let mut word = [0; 8];
    // SAFETY: the caller's promise.
    word[..bytes].copy_from_slice(unsafe { slice::from_raw_parts(value, bytes) });
    Ok(u64::from_le_bytes(word))
}

impl Driver {
    /// The product that the descriptors describe, with no addresses yet.
    fn product(
        &mut self,
        handle: Handle,
        operation: Handle,
        layouts: [Handle; 4],
    ) -> Outcome<Gemm> {
        let card = self.current()?;
        self.blas.lt.get(card, handle)?;
        let Operation { compute, transposed, has_bias, bias } =
            *self.blas.operations.get(NO_CARD, operation)?;
        let [a, b, c, d] = layouts.map(|layout| self.blas.layouts.get(NO_CARD, layout).copied());
        let (a, b) = (
            Matrix { transposed: transposed[0], ..a? },
            Matrix { transposed: transposed[1], ..b? },
        );
        let (c, d) = (c?, d?);
        require(
            (c.dtype, c.shape) == (d.dtype, d.shape),
            CUDA_ERROR_INVALID_VALUE,
            "C and D differ",
        )?;
        let bias = has_bias.then_some(Matrix { address: bias, shape: [d.shape[0], 1], ..d });
        let gemm = Gemm { alpha: 1.0, a, b, c: d, bias, workspace: None };
        gemm.check_shapes(compute).map(|()| gemm)
    }
}

blas_api! {
    fn cublasLtCreate(driver, handle: Out<'_, Handle>) {
        let card = driver.current()?;
        give(handle, driver.blas.lt.add(card, ()))
    }

    fn cublasLtDestroy(driver, handle: Handle) {
        let card = driver.current()?;
        driver.forbid_in_capture()?;
        driver.blas.lt.remove(card, handle)
    }

    fn cublasLtMatrixLayoutCreate(driver, layout: Out<'_, Handle>, dtype: cudaDataType, rows: i64, columns: i64, leading: i64) {
        give(layout, driver.blas.layouts.add(NO_CARD, Matrix::new(dtype, [rows, columns], leading)?))
    }

    fn cublasLtMatrixLayoutDestroy(driver, layout: Handle) {
        driver.blas.layouts.remove(NO_CARD, layout).map(drop)
    }

    fn cublasLtMatmulDescCreate(driver, operation: Out<'_, Handle>, compute: cublasComputeType_t, scale: cudaDataType) {
        require(scale == cudaDataType::CUDA_R_32F, CUDA_ERROR_NOT_SUPPORTED, "sums in f32 are scaled in f32")?;
        let made = Operation { compute, transposed: [false; 2], has_bias: false, bias: 0 };
        give(operation, driver.blas.operations.add(NO_CARD, made))
    }

    fn cublasLtMatmulDescDestroy(driver, operation: Handle) {
        driver.blas.operations.remove(NO_CARD, operation).map(drop)
    }

    fn cublasLtMatmulDescSetAttribute(driver, operation: Handle, attribute: cublasLtMatmulDescAttributes_t, value: *const u8, bytes: usize) {
        let operation = driver.blas.operations.get(NO_CARD, operation)?;
        // SAFETY: the caller passes this many bytes.
        let value = |wanted| unsafe { value_of(value, bytes, wanted) };
        match attribute {
            CUBLASLT_MATMUL_DESC_TRANSA => operation.transposed[0] = value(4)? != 0,
            CUBLASLT_MATMUL_DESC_TRANSB => operation.transposed[1] = value(4)? != 0,
            CUBLASLT_MATMUL_DESC_EPILOGUE if value(4)? == CUBLASLT_EPILOGUE_BIAS as u64 => operation.has_bias = true,
            CUBLASLT_MATMUL_DESC_BIAS_POINTER => operation.bias = value(8)?,
            other => return lacks(other),
        }
        Ok(())
    }

    fn cublasLtMatmulPreferenceCreate(driver, preference: Out<'_, Handle>) {
        let reductions = CUBLASLT_REDUCTION_SCHEME_MASK as u64;
        let defaults = Preference { alignments: [256; 4], workspace_bytes: 0, reductions };
        give(preference, driver.blas.preferences.add(NO_CARD, defaults))
    }

    fn cublasLtMatmulPreferenceDestroy(driver, preference: Handle) {
        driver.blas.preferences.remove(NO_CARD, preference).map(drop)
    }

    fn cublasLtMatmulPreferenceSetAttribute(driver, preference: Handle, attribute: cublasLtMatmulPreferenceAttributes_t, value: *const u8, bytes: usize) {
        let preference = driver.blas.preferences.get(NO_CARD, preference)?;
        let (field, wanted) = match attribute {
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES => (&mut preference.workspace_bytes, 8),
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK => (&mut preference.reductions, 4),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES => (&mut preference.alignments[0], 4),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES => (&mut preference.alignments[1], 4),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES => (&mut preference.alignments[2], 4),
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES => (&mut preference.alignments[3], 4),
            other => return lacks(other),
        };
        // SAFETY: the caller passes this many bytes.
        *field = unsafe { value_of(value, bytes, wanted) }?;
        Ok(())
    }

    fn cublasLtMatmulAlgoGetHeuristic(
        driver, handle: Handle, operation: Handle, a: Handle, b: Handle, c: Handle, d: Handle, preference: Handle,
        wanted: c_int, result: &mut cublasLtMatmulHeuristicResult_t, found: Out<'_, c_int>,
    ) {
        require(wanted > 0, CUDA_ERROR_INVALID_VALUE, "no algorithm is asked for")?;
        let gemm = driver.product(handle, operation, [a, b, c, d])?;
        let Preference { alignments: [a, b, c, d], workspace_bytes, reductions } = *driver.blas.preferences.get(NO_CARD, preference)?;
        let sums_in_f32 = reductions & !(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u64) == 0;
        require(sums_in_f32 || gemm.c.size() == 4, CUDA_ERROR_NOT_SUPPORTED, "these reductions may add in 16 bits")?;
        (result.algo.data, result.workspaceSize) = ([a, b, c, d, workspace_bytes, 0, 0, 0], workspace_bytes as usize);
        give(found, 1)
    }

    fn cublasLtMatmul(
        driver, handle: Handle, operation: Handle, alpha: &f32, a: u64, a_layout: Handle, b: u64, b_layout: Handle,
        beta: &f32, c: u64, c_layout: Handle, d: u64, d_layout: Handle, algorithm: &cublasLtMatmulAlgo_t,
        workspace: u64, bytes: usize, stream: Handle,
    ) {
        let mut gemm = driver.product(handle, operation, [a_layout, b_layout, c_layout, d_layout])?;
        (gemm.alpha, gemm.a.address, gemm.b.address, gemm.c.address) = (*alpha, a, b, d);
        gemm.workspace = (bytes > 0).then_some((workspace, bytes));
        gemm.check_pointers(*beta)?;
        check_workspace(workspace)?;
        require(bytes as u64 >= algorithm.data[4], CUDA_ERROR_INVALID_VALUE, "the algorithm needs more workspace")?;
        let aligned = [a, b, c, d].iter().zip(algorithm.data).all(|(address, to)| address.is_multiple_of(to));
        require(aligned, CUDA_ERROR_NOT_SUPPORTED, "a pointer is less aligned than the heuristic was told")?;
        driver.submit(stream, Work::Gemm(gemm))
    }
}
