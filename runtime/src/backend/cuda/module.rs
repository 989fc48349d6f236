//! Loading and launching a kernel on a GPU.

use std::{
    ffi::{CString, c_void},
    mem, ptr,
    sync::Arc,
};

use cudarc::driver::{
    result::{self, function},
    sys::{self, CUdevice_attribute::*, CUfunction_attribute::*, CUlaunchAttributeID::*},
};
use smallvec::SmallVec;

use super::{
    Stream,
    context::{Context, During},
};
use crate::{Error, Grid, RawArg, Result, error::ensure, handwritten::Source};

pub(crate) struct Module {
    context: Arc<Context>,
    module: sys::CUmodule,
    function: sys::CUfunction,
    entry: String,
    max_threads: u64,
    max_dynamic_shared: usize,
}

// SAFETY: modules and functions belong to the context, not to a thread.
unsafe impl Send for Module {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Module {}

impl Module {
    /// Does all that a launch could need, so that a launch is one call and safe to capture.
    pub(super) fn load(
        context: &Arc<Context>,
        sm: u32,
        source: &Source,
        image: &[u8],
    ) -> Result<Self> {
        let entry = source.entry.clone();
        let name = CString::new(&*entry)
            .map_err(|_| Error::Invalid(format!("{entry:?} is not the name of a kernel")))?;
        // PTX must end in a NUL, and a cubin doesn't mind one.
        let image = [image, &[0]].concat();
        let module = {
            let _current = context.enter_alone()?;
            // SAFETY: the image is NVRTC's checksummed output, or NUL-terminated text.
            unsafe { result::module::load_data(image.as_ptr().cast()) }
                .during(&format!("loading {} (cuModuleLoadData)", source.file))?
        };
        let (context, function) = (context.clone(), ptr::null_mut());
        let mut loaded =
            Self { context, module, function, entry, max_threads: 0, max_dynamic_shared: 0 };
        loaded.prepare(name, sm)?;
        Ok(loaded)
    }

    fn prepare(&mut self, name: CString, sm: u32) -> Result<()> {
        let _current = self.context.enter_alone()?;
        // SAFETY: the module is loaded. Under lazy loading, this is what loads the function.
        let function = unsafe { result::module::get_function(self.module, name) }
            .during(&format!("finding the `extern \"C\"` kernel `{}`", self.entry))?;
        // SAFETY: the function is loaded.
        let get = |attribute| unsafe {
            function::get_function_attribute(function, attribute).during("cuFuncGetAttribute")
        };
        // SAFETY: the function is loaded.
        let set = |attribute, value| unsafe {
            function::set_function_attribute(function, attribute, value)
                .during("cuFuncSetAttribute")
        };
        let opt_in =
            self.context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let dynamic = opt_in.saturating_sub(get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize);
        set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic as i32)?;
        if sm >= 90 {
            set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        }
        self.max_threads = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u64;
        (self.function, self.max_dynamic_shared) = (function, dynamic);
        Ok(())
    }

    #[inline]
    pub unsafe fn launch(&self, grid: &Grid, args: &[RawArg<'_>], stream: Stream) -> Result<()> {
        let Self { entry, max_threads, max_dynamic_shared, .. } = self;
        ensure!(
            grid.thread_count() <= *max_threads && grid.shared_bytes <= *max_dynamic_shared,
            Limit,
            "`{entry}` is given {} threads a block and {} bytes of dynamic shared memory; on this \
             card its limits are {max_threads} and {max_dynamic_shared}",
            grid.thread_count(),
            grid.shared_bytes
        );
        // The driver reads as many bytes of each value as the parameter has: the low ones.
        let mut values: SmallVec<[u64; 64]> = args.iter().map(|arg| arg.bits()).collect();
        let mut pointers: SmallVec<[*mut c_void; 64]> =
            values.iter_mut().map(|value| ptr::from_mut(value).cast()).collect();

        // SAFETY: all zeros is an attribute that says to ignore it.
        let mut attributes: [sys::CUlaunchAttribute; 2] = unsafe { mem::zeroed() };
        let mut count = 0;
        if grid.cluster != [1; 3] {
            let [x, y, z] = grid.cluster;
            attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            attributes[count].value.clusterDim =
                sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z };
            count += 1;
        }
        if grid.dependent {
            attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attributes[count].value.programmaticStreamSerializationAllowed = 1;
            count += 1;
        }
        let config = sys::CUlaunchConfig {
            gridDimX: grid.blocks[0],
            gridDimY: grid.blocks[1],
            gridDimZ: grid.blocks[2],
            blockDimX: grid.threads[0],
            blockDimY: grid.threads[1],
            blockDimZ: grid.threads[2],
            sharedMemBytes: grid.shared_bytes as u32,
            hStream: stream.0,
            attrs: if count == 0 { ptr::null_mut() } else { attributes.as_mut_ptr() },
            numAttrs: count as u32,
        };
        let _current = self.context.enter()?;
        // SAFETY: the promise of `Backend::launch`'s caller; the driver copies the values.
        unsafe {
            sys::cuLaunchKernelEx(&config, self.function, pointers.as_mut_ptr(), ptr::null_mut())
        }
        .during("cuLaunchKernelEx")
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // A launch may still be running it. After a fault the wait fails, and nothing is running.
        if let Ok(_current) = self.context.enter_idle().or_else(|_| self.context.enter_alone()) {
            // SAFETY: this is the module's only owner.
            unsafe { result::module::unload(self.module) }.ok();
        }
    }
}
