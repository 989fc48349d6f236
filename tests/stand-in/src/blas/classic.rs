//! cuBLAS's handle, and `cublasGemmEx`.

use std::ffi::c_int;

use cudarc::cublas::sys::{
    cublasComputeType_t,
    cublasGemmAlgo_t::{self, *},
    cublasMath_t::{self, *},
    cublasOperation_t::{self, *},
    cudaDataType,
};

use super::{Gemm, Matrix, check_workspace};
use crate::{blas_api, state::*, stream::Work};

#[derive(Default)]
pub struct Settings {
    stream: Handle,
    workspace: Option<(u64, usize)>,
    /// Whether the parts of a split sum are added in f32, even for a 16-bit output.
    sums_in_f32: bool,
}

impl Driver {
    fn settings(&mut self, handle: Handle) -> Outcome<&mut Settings> {
        let card = self.current()?;
        self.blas.classic.get(card, handle)
    }
}

/// An operand that has these rows and columns once `op` is applied.
fn operand(
    op: cublasOperation_t,
    [rows, columns]: [c_int; 2],
    (address, dtype, leading): (u64, cudaDataType, c_int),
) -> Outcome<Matrix> {
    let transposed = op != CUBLAS_OP_N;
    let stored = if transposed { [columns, rows] } else { [rows, columns] };
    Ok(Matrix { address, transposed, ..Matrix::new(dtype, stored.map(i64::from), leading.into())? })
}

blas_api! {
    fn cublasGetProperty(_, property: u32, value: Out<'_, c_int>) {
        let part = [13, 0, 0].get(property as usize).copied();
        give(value, part.ok_or(Refusal(CUDA_ERROR_INVALID_VALUE, "there is no such property".into()))?)
    }

    fn cublasCreate_v2(driver, handle: Out<'_, Handle>) {
        let card = driver.current()?;
        driver.forbid_in_capture()?;
        give(handle, driver.blas.classic.add(card, Settings::default()))
    }

    fn cublasDestroy_v2(driver, handle: Handle) {
        let card = driver.current()?;
        driver.forbid_in_capture()?;
        driver.blas.classic.remove(card, handle).map(drop)
    }

    fn cublasSetMathMode(driver, handle: Handle, mode: cublasMath_t) {
        let is_exact = mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        require(is_exact || mode == CUBLAS_DEFAULT_MATH, CUDA_ERROR_NOT_SUPPORTED, "the stand-in has no TF32")?;
        driver.settings(handle)?.sums_in_f32 = is_exact;
        Ok(())
    }

    /// As in cuBLAS, setting the stream also resets the workspace.
    fn cublasSetStream_v2(driver, handle: Handle, stream: Handle) {
        driver.stream(stream)?;
        let settings = driver.settings(handle)?;
        (settings.stream, settings.workspace) = (stream, None);
        Ok(())
    }

    fn cublasSetWorkspace_v2(driver, handle: Handle, address: u64, bytes: usize) {
        check_workspace(address)?;
        driver.check_range(address, bytes)?;
        driver.settings(handle)?.workspace = Some((address, bytes));
        Ok(())
    }

    fn cublasGemmEx(
        driver, handle: Handle, op_a: cublasOperation_t, op_b: cublasOperation_t, m: c_int, n: c_int, k: c_int,
        alpha: &f32, a: u64, a_type: cudaDataType, lda: c_int, b: u64, b_type: cudaDataType, ldb: c_int,
        beta: &f32, c: u64, c_type: cudaDataType, ldc: c_int, compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t,
    ) {
        let Settings { stream, workspace, sums_in_f32 } = *driver.settings(handle)?;
        require(algorithm == CUBLAS_GEMM_DFALT, CUDA_ERROR_NOT_SUPPORTED, "the stand-in has one algorithm")?;
        let (a, b) = (operand(op_a, [m, k], (a, a_type, lda))?, operand(op_b, [k, n], (b, b_type, ldb))?);
        let c = operand(CUBLAS_OP_N, [m, n], (c, c_type, ldc))?;
        require(sums_in_f32 || c.size() == 4, CUDA_ERROR_NOT_SUPPORTED, "this mode may add in 16 bits")?;
        let gemm = Gemm { alpha: *alpha, a, b, c, bias: None, workspace };
        gemm.check_shapes(compute)?;
        gemm.check_pointers(*beta)?;
        if workspace.is_none() {
            driver.count("pooled");
        }
        driver.submit(stream, Work::Gemm(gemm))
    }
}
