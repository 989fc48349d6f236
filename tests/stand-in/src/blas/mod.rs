//! cuBLAS and cuBLASLt: what their GEMMs share. Like a kernel, a GEMM waits in its stream.

mod classic;
mod lt;

use cudarc::cublas::sys::{
    cublasComputeType_t::{self, CUBLAS_COMPUTE_32F},
    cublasStatus_t::{self, *},
    cudaDataType::{self, *},
};
use half::{bf16, f16};

use crate::state::*;

/// The libraries' objects. A handle belongs to a card, and a descriptor to none.
#[derive(Default)]
pub struct Blas {
    classic: Objects<classic::Settings>,
    lt: Objects<()>,
    layouts: Objects<Matrix>,
    operations: Objects<lt::Operation>,
    preferences: Objects<lt::Preference>,
}

impl Blas {
    pub fn live(&self) -> usize {
        let descriptors = self.layouts.count() + self.operations.count() + self.preferences.count();
        self.classic.count() + self.lt.count() + descriptors
    }
}

pub fn status(result: CUresult) -> cublasStatus_t {
    match result {
        CUDA_SUCCESS => CUBLAS_STATUS_SUCCESS,
        CUDA_ERROR_INVALID_VALUE => CUBLAS_STATUS_INVALID_VALUE,
        CUDA_ERROR_NOT_SUPPORTED => CUBLAS_STATUS_NOT_SUPPORTED,
        CUDA_ERROR_OUT_OF_MEMORY => CUBLAS_STATUS_ALLOC_FAILED,
        CUDA_ERROR_NOT_INITIALIZED | CUDA_ERROR_INVALID_CONTEXT | CUDA_ERROR_INVALID_HANDLE => {
            CUBLAS_STATUS_NOT_INITIALIZED
        }
        _ => CUBLAS_STATUS_EXECUTION_FAILED,
    }
}

/// A column-major matrix, as it is stored.
#[derive(Clone, Copy)]
struct Matrix {
    address: u64,
    dtype: cudaDataType,
    shape: [usize; 2],
    leading: usize,
    transposed: bool,
}

/// c = alpha · a · b + bias, where the bias has a value for each row.
#[derive(Clone)]
pub struct Gemm {
    alpha: f32,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    bias: Option<Matrix>,
    /// Its address and size.
    workspace: Option<(u64, usize)>,
}

impl Matrix {
    fn new(dtype: cudaDataType, [rows, columns]: [i64; 2], leading: i64) -> Outcome<Self> {
        let is_float = matches!(dtype, CUDA_R_32F | CUDA_R_16F | CUDA_R_16BF);
        require(is_float, CUDA_ERROR_NOT_SUPPORTED, "the stand-in has only f32, f16 and bf16")?;
        require(rows >= 0 && columns >= 0, CUDA_ERROR_INVALID_VALUE, "a dimension is negative")?;
        let rule = "a leading dimension is less than the rows";
        require(leading >= rows.max(1), CUDA_ERROR_INVALID_VALUE, rule)?;
        let (shape, leading) = ([rows as usize, columns as usize], leading as usize);
        Ok(Self { address: 0, dtype, shape, leading, transposed: false })
    }

    fn size(&self) -> usize {
        if self.dtype == CUDA_R_32F { 4 } else { 2 }
    }

    /// The rows and columns after any transposition.
    fn dims(&self) -> [usize; 2] {
        let [rows, columns] = self.shape;
        if self.transposed { [columns, rows] } else { [rows, columns] }
    }

    fn address_of(&self, row: usize, column: usize) -> u64 {
        let (fast, slow) = if self.transposed { (column, row) } else { (row, column) };
        self.address + ((slow * self.leading + fast) * self.size()) as u64
    }
}

impl Gemm {
    /// The rules that need no pointer.
    fn check_shapes(&self, compute: cublasComputeType_t) -> Outcome {
        let Self { a, b, c, .. } = self;
        let rule = "the stand-in sums only in true f32";
        require(compute == CUBLAS_COMPUTE_32F, CUDA_ERROR_NOT_SUPPORTED, rule)?;
        let listed = a.dtype == b.dtype && [a.dtype, CUDA_R_32F].contains(&c.dtype);
        require(listed, CUDA_ERROR_NOT_SUPPORTED, "there is no GEMM of these types")?;
        let ([m, k], [also_k, n]) = (a.dims(), b.dims());
        require(k == also_k && c.dims() == [m, n], CUDA_ERROR_INVALID_VALUE, "the shapes disagree")
    }

    fn check_pointers(&self, beta: f32) -> Outcome {
        require(beta == 0.0, CUDA_ERROR_NOT_SUPPORTED, "the stand-in doesn't add to C")?;
        let mut matrices = [self.a, self.b, self.c].into_iter().chain(self.bias);
        let is_usable = |m: Matrix| m.address != 0 && m.address.is_multiple_of(m.size() as u64);
        require(matrices.all(is_usable), CUDA_ERROR_INVALID_VALUE, "a pointer is null or unaligned")
    }
}

fn check_workspace(address: u64) -> Outcome {
    let rule = "a workspace is aligned to 256 bytes";
    require(address.is_multiple_of(256), CUDA_ERROR_INVALID_VALUE, rule)
}

impl Driver {
    /// Does a GEMM, and gives the allocation that it wrote.
    pub fn multiply(&mut self, gemm: &Gemm) -> Outcome<u64> {
        let Gemm { alpha, a, b, c, bias, workspace } = gemm;
        if let Some((address, bytes)) = *workspace {
            // A GEMM may overwrite its workspace, so this does. The read checks that all of it
            // exists.
            self.memory.write(address, &[0xff; 256][..bytes.min(256)])?;
            self.memory.read(address, bytes)?;
        }
        let ([m, k], n) = (a.dims(), c.dims()[1]);
        let rows = (0..m).map(|row| (0..k).map(|at| self.element(a, row, at)).collect());
        let rows: Vec<Vec<f32>> = rows.collect::<Outcome<_>>()?;
        for column in 0..n {
            let factors = (0..k).map(|at| self.element(b, at, column));
            let factors: Vec<f32> = factors.collect::<Outcome<_>>()?;
            for (row, values) in rows.iter().enumerate() {
                let sum: f32 = values.iter().zip(&factors).map(|(a, b)| a * b).sum();
                let bias = bias.map_or(Ok(0.0), |bias| self.element(&bias, row, 0))?;
                let value = alpha * sum + bias;
                let bytes: &[u8] = match c.dtype {
                    CUDA_R_16F => &f16::from_f32(value).to_le_bytes(),
                    CUDA_R_16BF => &bf16::from_f32(value).to_le_bytes(),
                    _ => &value.to_le_bytes(),
                };
                self.memory.write(c.address_of(row, column), bytes)?;
            }
        }
        let starts = self.allocations.iter_mut().map(|(_, start, _)| start as u64);
        Ok(starts.filter(|&start| start <= c.address).max().unwrap_or(0))
    }

    fn element(&self, matrix: &Matrix, row: usize, column: usize) -> Outcome<f32> {
        let bytes = self.memory.read(matrix.address_of(row, column), matrix.size())?;
        Ok(match (matrix.dtype, bytes) {
            (CUDA_R_16F, &[low, high]) => f16::from_le_bytes([low, high]).into(),
            (_, &[low, high]) => bf16::from_le_bytes([low, high]).into(),
            _ => f32::from_le_bytes(bytes.try_into().expect("four bytes were read")),
        })
    }
}
