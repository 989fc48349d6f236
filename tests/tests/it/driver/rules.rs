//! The stand-in itself: the other tests mean something only if it refuses what the driver does.

use std::ptr;

use cudarc::driver::{
    DriverError, result,
    sys::{self, CUresult::*},
};

use super::{Engine, with_driver};

fn code<T>(result: Result<T, DriverError>) -> sys::CUresult {
    result.err().map_or(CUDA_SUCCESS, |error| error.0)
}

#[test]
fn it_needs_a_context_and_forbids_allocation_in_a_capture() {
    // SAFETY: every handle is the driver's own, and no pointer is used.
    with_driver("90", 4, || unsafe {
        assert_eq!(code(result::malloc_sync(4)), CUDA_ERROR_NOT_INITIALIZED);
        result::init().unwrap();
        assert_eq!(code(result::malloc_sync(4)), CUDA_ERROR_INVALID_CONTEXT);
        let engine = Engine::new();
        result::stream::begin_capture(
            engine.0,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
        )
        .unwrap();
        assert_eq!(code(result::malloc_sync(4)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(
            code(result::stream::end_capture(engine.0)),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        );
    });
}

#[test]
fn it_limits_grids_and_shared_memory() {
    // SAFETY: the kernel takes no arguments, and all zeros is a config with no attributes.
    with_driver("90", 2, || unsafe {
        let _engine = Engine::new();
        let module = result::module::load_data(
            c".version 8.0 .target sm_90 .entry k { ret; }".as_ptr().cast(),
        )
        .unwrap();
        let function = result::module::get_function(module, c"k".into()).unwrap();
        let launch = |rows: u32, shared: u32| {
            let mut config: sys::CUlaunchConfig = std::mem::zeroed();
            (config.gridDimX, config.gridDimY, config.gridDimZ, config.sharedMemBytes) =
                (1, rows, 1, shared);
            (config.blockDimX, config.blockDimY, config.blockDimZ) = (1, 1, 1);
            sys::cuLaunchKernelEx(&config, function, ptr::null_mut(), ptr::null_mut())
        };
        let codes = [launch(1, 48 << 10), launch(1, (48 << 10) + 1), launch(65_536, 0)];
        assert_eq!(codes, [CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE]);
        result::ctx::synchronize().and(result::module::unload(module)).unwrap();
    });
}
