//! Loading and launching a kernel on a GPU.

use std::{
    ffi::{CString, c_void},
    mem, ptr,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
};

use cudarc::driver::{
    result::{self, function},
    sys::{self, CUdevice_attribute::*, CUfunction_attribute::*, CUlaunchAttributeID::*},
};
use smallvec::SmallVec;

use super::{Stream, context::Context, in_flight::Launchable, params, tensor_map};
use crate::{
    Error, Grid, Result,
    backend::{Argument, Arguments},
    driver::During,
    error::ensure,
    toolchain::{Image, Source},
};

/// The most shared memory that a kernel gets without opting in.
const DEFAULT_SHARED_BYTES: usize = 48 << 10;
/// The largest cluster that a kernel gets without opting in.
const PORTABLE_CLUSTER: u32 = 8;

pub(crate) struct Module {
    context: Arc<Context>,
    module: sys::CUmodule,
    function: sys::CUfunction,
    entry: String,
    launchable: Arc<Launchable>,
    max_threads: u64,
    static_shared: usize,
    max_dynamic_shared: usize,
    /// The size of each parameter, where the image tells.
    params: Option<Vec<usize>>,
    /// Whether each default limit has been lifted.
    large_shared: AtomicBool,
    large_clusters: AtomicBool,
}

// SAFETY: modules and functions belong to the context, not to a thread.
unsafe impl Send for Module {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn load(context: &Arc<Context>, source: &Source, image: &Image) -> Result<Self> {
        let (entry, symbol) = (source.entry.clone(), image.symbol(source));
        let name = CString::new(symbol)
            .map_err(|_| Error::Invalid(format!("{entry:?} is not the name of a kernel")))?;
        let params = params::sizes(&image.bytes, symbol);
        // PTX must end in a NUL, and a cubin doesn't mind one.
        let image = [&image.bytes[..], &[0]].concat();
        let module = {
            let _current = context.enter_outside_capture()?;
            // SAFETY: the image is NVRTC's checksummed output, or NUL-terminated text.
            unsafe { result::module::load_data(image.as_ptr().cast()) }
                .during(&format!("loading {} (cuModuleLoadData)", source.file))?
        };
        let mut loaded = Self {
            context: context.clone(),
            module,
            function: ptr::null_mut(),
            launchable: context.in_flight.register(&entry),
            entry,
            max_threads: 0,
            static_shared: 0,
            max_dynamic_shared: 0,
            params,
            large_shared: AtomicBool::new(false),
            large_clusters: AtomicBool::new(false),
        };
        loaded.find_function(name)?;
        Ok(loaded)
    }

    fn find_function(&mut self, name: CString) -> Result<()> {
        let _current = self.context.enter_outside_capture()?;
        // SAFETY: the module is loaded. Under lazy loading, this is what loads the function.
        let function = unsafe { result::module::get_function(self.module, name) }
            .during(&format!("finding the kernel `{}`", self.entry))?;
        // SAFETY: the function is loaded.
        let get = |attribute| unsafe {
            function::get_function_attribute(function, attribute).during("cuFuncGetAttribute")
        };
        let most = self.context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        self.function = function;
        self.max_threads = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)? as u64;
        self.static_shared = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as usize;
        self.max_dynamic_shared = most.saturating_sub(self.static_shared);
        Ok(())
    }

    /// Lifts the default limits, once, for a kernel that needs it. Other kernels keep the driver's
    /// own split between shared memory and L1.
    #[inline]
    pub fn opt_in(&self, grid: &Grid) -> Result<()> {
        let large_cluster = grid.cluster.iter().product::<u32>() > PORTABLE_CLUSTER;
        let large_shared = self.static_shared + grid.shared_bytes > DEFAULT_SHARED_BYTES;
        let set = |attribute, value| {
            let _current = self.context.enter()?;
            // SAFETY: the function is loaded.
            unsafe { function::set_function_attribute(self.function, attribute, value) }
                .during("cuFuncSetAttribute")
        };
        if large_shared && !self.large_shared.load(Acquire) {
            set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, self.max_dynamic_shared as i32)?;
            self.large_shared.store(true, Release);
        }
        if large_cluster && !self.large_clusters.load(Acquire) {
            set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
            self.large_clusters.store(true, Release);
        }
        Ok(())
    }

    #[inline]
    pub unsafe fn launch<'a>(
        &self,
        grid: &Grid,
        args: impl Arguments<'a>,
        stream: Stream,
    ) -> Result<()> {
        let Self { entry, max_threads, max_dynamic_shared, .. } = self;
        ensure!(
            grid.thread_count() <= *max_threads && grid.shared_bytes <= *max_dynamic_shared,
            Limit,
            "`{entry}` is given {} threads a block and {} bytes of dynamic shared memory; on this \
             card its limits are {max_threads} and {max_dynamic_shared}",
            grid.thread_count(),
            grid.shared_bytes
        );
        // The driver would read past too few arguments, and take a wrong one for a pointer.
        if let Some(params) = &self.params {
            let sizes = || args.clone().map(Argument::size);
            ensure!(
                sizes().eq(params.iter().copied()),
                Invalid,
                "`{entry}` takes arguments of {params:?} bytes, not {:?}",
                sizes().collect::<Vec<_>>()
            );
        }
        self.opt_in(grid)?;
        // The driver reads as many bytes of each value as the parameter has: the low ones.
        let mut values: SmallVec<[u64; 64]> = args.clone().map(Argument::bits).collect();
        let mut pointers: SmallVec<[*mut c_void; 64]> =
            values.iter_mut().map(|value| ptr::from_mut(value).cast()).collect();
        let _current = self.context.enter()?;
        // A launch with up to eight tensor maps allocates nothing.
        let mut aggregates = SmallVec::<[u8; 1024]>::new();
        for arg in args.clone().filter(|arg| arg.is_aggregate()) {
            arg.write(&Argument::bits, tensor_map::encode, &mut aggregates)?;
        }
        let mut rest = &mut aggregates[..];
        for (pointer, arg) in pointers.iter_mut().zip(args).filter(|pair| pair.1.is_aggregate()) {
            if let Some(bytes) = rest.split_off_mut(..arg.size()) {
                *pointer = bytes.as_mut_ptr().cast();
            }
        }

        // SAFETY: all zeros is an attribute that says to ignore it.
        let mut attributes: [sys::CUlaunchAttribute; 3] = unsafe { mem::zeroed() };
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
        if grid.cooperative {
            attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
            attributes[count].value.cooperative = 1;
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
        // SAFETY: the promise of `Backend::launch`'s caller; the driver copies the values.
        let status = unsafe {
            sys::cuLaunchKernelEx(&config, self.function, pointers.as_mut_ptr(), ptr::null_mut())
        };
        self.context.check(status.result(), "cuLaunchKernelEx")?;
        self.context.in_flight.launched(&self.launchable);
        Ok(())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // A launch may still be running it. After a fault the wait fails, and nothing is running.
        if let Ok(_current) =
            self.context.enter_idle().or_else(|_| self.context.enter_outside_capture())
        {
            // SAFETY: this is the module's only owner.
            unsafe { result::module::unload(self.module) }.ok();
        }
    }
}
