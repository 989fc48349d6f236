//! Finding cuBLAS and cuBLASLt, and their calls as the headers declare them.

use std::{
    ffi::{c_int, c_void},
    path::Path,
    sync::{Mutex, OnceLock},
};

use cudarc::{
    cublas::sys::{cublasGemmAlgo_t, cublasMath_t, cublasOperation_t},
    cublaslt::sys::{
        cublasComputeType_t, cublasLtMatmulAlgo_t, cublasLtMatmulDescAttributes_t,
        cublasLtMatmulHeuristicResult_t, cublasLtMatmulPreferenceAttributes_t, cudaDataType,
    },
};

use crate::{
    Error, Nvrtc, Result,
    toolchain::{CUBLAS, Library},
    util::lock,
};

/// Any of the libraries' opaque pointers.
pub(super) type Object = *mut c_void;

/// A `cublasStatus_t`. It is no enum, since a later library may have more values.
#[repr(transparent)]
pub(super) struct Status(c_int);

impl Status {
    pub fn during(self, call: &str) -> Result<()> {
        let (kind, name): (fn(String) -> Error, _) = match self.0 {
            0 => return Ok(()),
            1 => (Error::Driver, "NOT_INITIALIZED"),
            3 => (Error::OutOfMemory, "ALLOC_FAILED"),
            7 => (Error::Driver, "INVALID_VALUE"),
            8 => (Error::Limit, "ARCH_MISMATCH"),
            13 => (Error::Driver, "EXECUTION_FAILED"),
            14 => (Error::Driver, "INTERNAL_ERROR"),
            15 => (Error::Limit, "NOT_SUPPORTED"),
            other => return Err(Error::Driver(format!("{call} failed with status {other}"))),
        };
        Err(kind(format!("{call} failed with CUBLAS_STATUS_{name}")))
    }
}

/// Declares a library's table of functions, with a method for each that turns its status into a
/// result.
macro_rules! calls {
    ($table:ident { $($name:ident($($arg:ident: $ty:ty),* $(,)?);)* }) => {
        #[allow(non_snake_case)]
        pub(super) struct $table {
            $($name: unsafe extern "C" fn($($ty),*) -> Status,)*
            #[allow(dead_code, reason = "it keeps the functions loaded")]
            library: Library,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $table {
            fn open(path: &Path) -> Result<Self> {
                let library = Library::open(path)?;
                // SAFETY: the signatures are the headers', and the table keeps the library loaded.
                unsafe { Ok(Self { $($name: library.symbol(stringify!($name))?,)* library }) }
            }

            $(pub unsafe fn $name(&self, $($arg: $ty),*) -> Result<()> {
                // SAFETY: the caller keeps to the function's documentation.
                unsafe { (self.$name)($($arg),*) }.during(stringify!($name))
            })*
        }
    };
}

calls!(Classic {
    cublasGetProperty(property: c_int, value: &mut c_int);
    cublasCreate_v2(handle: &mut Object);
    cublasDestroy_v2(handle: Object);
    cublasSetMathMode(handle: Object, mode: cublasMath_t);
    cublasSetStream_v2(handle: Object, stream: Object);
    cublasSetWorkspace_v2(handle: Object, workspace: u64, bytes: usize);
    cublasGemmEx(
        handle: Object, op_a: cublasOperation_t, op_b: cublasOperation_t,
        m: c_int, n: c_int, k: c_int,
        alpha: &f32, a: u64, a_type: cudaDataType, lda: c_int,
        b: u64, b_type: cudaDataType, ldb: c_int,
        beta: &f32, c: u64, c_type: cudaDataType, ldc: c_int,
        compute: cublasComputeType_t, algorithm: cublasGemmAlgo_t,
    );
});

calls!(Lt {
    cublasLtCreate(handle: &mut Object);
    cublasLtDestroy(handle: Object);
    cublasLtMatrixLayoutCreate(
        layout: &mut Object, dtype: cudaDataType, rows: u64, columns: u64, leading: i64,
    );
    cublasLtMatrixLayoutDestroy(layout: Object);
    cublasLtMatmulDescCreate(
        operation: &mut Object, compute: cublasComputeType_t, scale: cudaDataType,
    );
    cublasLtMatmulDescDestroy(operation: Object);
    cublasLtMatmulDescSetAttribute(
        operation: Object, attribute: cublasLtMatmulDescAttributes_t,
        value: *const u8, bytes: usize,
    );
    cublasLtMatmulPreferenceCreate(preference: &mut Object);
    cublasLtMatmulPreferenceDestroy(preference: Object);
    cublasLtMatmulPreferenceSetAttribute(
        preference: Object, attribute: cublasLtMatmulPreferenceAttributes_t,
        value: *const u8, bytes: usize,
    );
    cublasLtMatmulAlgoGetHeuristic(
        handle: Object, operation: Object, a: Object, b: Object, c: Object, d: Object,
        preference: Object, wanted: c_int, results: &mut cublasLtMatmulHeuristicResult_t,
        found: &mut c_int,
    );
    cublasLtMatmul(
        handle: Object, operation: Object,
        alpha: &f32, a: u64, a_layout: Object, b: u64, b_layout: Object,
        beta: &f32, c: u64, c_layout: Object, d: u64, d_layout: Object,
        algorithm: &cublasLtMatmulAlgo_t, workspace: u64, bytes: usize, stream: Object,
    );
});

/// NVIDIA's two GEMM libraries, which are installed together.
pub struct Cublas {
    pub(super) classic: Classic,
    pub(super) lt: Lt,
    version: String,
}

impl Cublas {
    /// Loads them from the folder in `KDSL_CUBLAS`, or else from beside NVRTC or any other place
    /// where [`Nvrtc::find`] looks. It never downloads.
    pub fn find() -> Result<&'static Self> {
        static FOUND: OnceLock<Cublas> = OnceLock::new();
        static SEARCHING: Mutex<()> = Mutex::new(());
        let _alone = lock(&SEARCHING);
        if let Some(found) = FOUND.get() {
            return Ok(found);
        }
        // The NVRTC in use supports this GPU. An older cuBLAS would lack its kernels, and be slow.
        let found = CUBLAS.search(Nvrtc::find().ok().map(Nvrtc::path), Self::load)?;
        Ok(FOUND.get_or_init(|| found))
    }

    /// The file of cuBLAS itself.
    pub fn path(&self) -> &Path {
        &self.classic.library.path
    }

    /// Its name and version, as in `cuBLAS 13.1.0`.
    pub fn version(&self) -> &str {
        &self.version
    }

    fn load(path: &Path) -> Result<Self> {
        // cuBLAS needs cuBLASLt by name, and takes one that is loaded over any on the library path.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let lt = Lt::open(&path.with_file_name(name.replacen("libcublas", "libcublasLt", 1)))?;
        let classic = Classic::open(path)?;
        // The major version, the minor one and the patch level are the properties 0, 1 and 2.
        let mut parts = [0; 3];
        for (property, part) in (0..).zip(&mut parts) {
            // SAFETY: this call needs no handle and no GPU.
            unsafe { classic.cublasGetProperty(property, part) }?;
        }
        let [major, minor, patch] = parts;
        Ok(Self { classic, lt, version: format!("cuBLAS {major}.{minor}.{patch}") })
    }
}
