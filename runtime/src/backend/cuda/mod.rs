//! An NVIDIA GPU, through cudarc's driver bindings.
//!
//! cudarc's safe layer isn't used: it owns its memory and streams and tracks an event for each
//! argument, whereas an engine brings its own pointers and stream.

mod context;
mod graph;
mod in_flight;
mod module;
mod params;
mod tensor_map;

use std::{ptr, sync::Arc};

use cudarc::driver::{
    result::{self, stream::StreamKind},
    sys::{self, CUdevice_attribute::*},
};
use kdsl::Target;

use context::{Context, Current};
pub(crate) use graph::GraphExec;
pub(crate) use in_flight::{InFlight, Launchable};
pub(crate) use module::Module;

use super::{Backend, DeviceInfo, Owner, host_vec};
use crate::{
    Result,
    driver::{During, capability},
    error::ensure,
    layout::Runs,
    toolchain::{Image, Source},
    util::size,
};

/// A CUDA stream that outlives its holder. Other devices ignore it.
#[derive(Clone, Copy)]
pub(crate) struct Stream(pub sys::CUstream);

// SAFETY: any thread may use a stream.
unsafe impl Send for Stream {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Stream {}

impl Stream {
    pub const NONE: Self = Self(ptr::null_mut());
}

pub(crate) struct Cuda {
    context: Arc<Context>,
    /// The card's compute capability.
    sm: u32,
    memory_bytes: usize,
    /// For queues that bring no stream, and for copies.
    stream: Stream,
}

struct Allocation {
    context: Arc<Context>,
    address: u64,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // A launch may still be using it. After a fault the wait fails, and nothing is running.
        if let Ok(_current) =
            self.context.enter_idle().or_else(|_| self.context.enter_outside_capture())
        {
            // SAFETY: this is the allocation's only owner.
            unsafe { result::free_sync(self.address) }.ok();
        }
    }
}

impl Cuda {
    pub fn open(ordinal: usize, wanted: Option<u32>) -> Result<(Backend, DeviceInfo)> {
        let context = Arc::new(Context::retain(ordinal)?);
        let name = result::device::get_name(context.device).during("cuDeviceGetName")?;
        let sm = capability(ordinal)?;
        ensure!(sm >= 80, Unavailable, "the {name} is sm_{sm}, and kdsl needs sm_80 or later");
        let wanted = wanted.unwrap_or(sm);
        ensure!(wanted <= sm, Invalid, "the {name} is sm_{sm}, and can't run sm_{wanted} code");
        // SAFETY: the device came from the driver.
        let memory_bytes = unsafe { result::device::total_mem(context.device) };
        let memory_bytes = memory_bytes.during("cuDeviceTotalMem")?;
        let info = DeviceInfo {
            kind: "cuda",
            name,
            target: Target::Cuda(wanted),
            processors: context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory_bytes,
            cache_bytes: context.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        };
        let stream = {
            let _current = context.enter()?;
            Stream(result::stream::create(StreamKind::NonBlocking).during("cuStreamCreate")?)
        };
        Ok((Backend::Cuda(Self { context, sm, memory_bytes, stream }), info))
    }

    /// A cubin runs within its own major version. For any other the driver compiles PTX.
    pub fn runs_cubin(&self, sm: u32) -> bool {
        sm / 10 == self.sm / 10
    }

    pub fn stream(&self) -> Stream {
        self.stream
    }

    pub fn enter(&self) -> Result<Current<'_>> {
        self.context.enter()
    }

    pub fn in_flight(&self) -> &InFlight {
        &self.context.in_flight
    }

    pub fn load(&self, source: &Source, image: &Image) -> Result<Module> {
        Module::load(&self.context, source, image)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.context.enter_idle().map(drop)
    }

    pub fn wait_for(&self, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: a `Stream` is live.
        self.context.check(unsafe { result::stream::synchronize(stream.0) }, "cuStreamSynchronize")
    }

    pub fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: a `Stream` is live.
        let status = unsafe { result::stream::is_capturing(stream.0) };
        let none = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        Ok(self.context.check(status, "cuStreamIsCapturing")? != none)
    }

    pub fn check_memory(&self, bytes: usize) -> Result<()> {
        ensure!(
            bytes <= self.memory_bytes,
            OutOfMemory,
            "{} of memory is needed, but the card has {}",
            size(bytes),
            size(self.memory_bytes)
        );
        Ok(())
    }

    pub fn allocate(&self, bytes: usize) -> Result<(Owner, u64)> {
        let address = {
            let _current = self.context.enter_outside_capture()?;
            // SAFETY: the bytes are zeroed below, before anyone can read them.
            let address = unsafe { result::malloc_sync(bytes.max(1)) };
            self.context.check(address, &format!("cuMemAlloc of {}", size(bytes)))?
        };
        let allocation = Allocation { context: self.context.clone(), address };
        let _current = self.context.enter_outside_capture()?;
        // SAFETY: the allocation has this many bytes.
        unsafe { result::memset_d8_async(address, 0, bytes.max(1), self.stream.0) }
            .during("cuMemsetD8Async")?;
        self.wait_for(self.stream)?;
        Ok((Box::new(allocation), address))
    }

    /// Runs copies on the device's own stream, after every earlier launch and before any later one.
    /// A copy from pageable memory may return before it lands, hence the second wait.
    fn transfer(&self, copies: impl FnOnce(sys::CUstream) -> Result<()>) -> Result<()> {
        let _current = self.context.enter_idle()?;
        let issued = copies(self.stream.0);
        self.wait_for(self.stream).and(issued)
    }

    pub fn read(&self, base: u64, runs: Runs, into: &mut [u8]) -> Result<()> {
        let download = |into: &mut [u8]| {
            let address = base + runs.start as u64;
            // SAFETY: the runs lie within the allocation, and `transfer` waits for the copy.
            self.transfer(|stream| unsafe {
                result::memcpy_dtoh_async(into, address, stream).during("cuMemcpyDtoHAsync")
            })
        };
        if runs.count() == 1 {
            return download(into);
        }
        let mut span = host_vec(runs.end() - runs.start)?;
        download(&mut span)?;
        for (offset, into) in runs.offsets().zip(into.chunks_exact_mut(runs.length)) {
            into.copy_from_slice(&span[offset - runs.start..][..runs.length]);
        }
        Ok(())
    }

    pub fn write(&self, base: u64, runs: Runs, from: &[u8]) -> Result<()> {
        self.transfer(|stream| {
            runs.offsets().zip(from.chunks_exact(runs.length)).try_for_each(|(offset, from)| {
                // SAFETY: the run lies within the allocation, and `transfer` waits for the copy.
                unsafe { result::memcpy_htod_async(base + offset as u64, from, stream) }
                    .during("cuMemcpyHtoDAsync")
            })
        })
    }

    pub fn poison(&self, base: u64, runs: Runs, byte: u8) -> Result<()> {
        self.transfer(|stream| {
            runs.offsets().map(|offset| base + offset as u64).try_for_each(|address| {
                // SAFETY: the run lies within the allocation.
                unsafe { result::memset_d8_async(address, byte, runs.length, stream) }
                    .during("cuMemsetD8Async")
            })
        })
    }

    pub unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: the promise of `Backend::copy`'s caller.
        self.transfer(|stream| unsafe {
            result::memcpy_dtod_async(to, from, bytes, stream).during("cuMemcpyDtoDAsync")
        })
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        if let Ok(_current) = self.enter() {
            // SAFETY: every queue on this stream holds the device, so none is left.
            unsafe { result::stream::destroy(self.stream.0) }.ok();
        }
    }
}
