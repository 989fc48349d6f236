//! A card's primary context.

use std::{
    ffi::c_int,
    ptr,
    sync::{Mutex, MutexGuard},
};

use cudarc::driver::{
    DriverError, result,
    sys::{self, CUdevice_attribute, CUresult},
};

use super::in_flight::InFlight;
use crate::{
    Error, Result,
    driver::{During, attribute, device_count},
    error::ensure,
    util::lock,
};

/// The errors that a running kernel causes. After one, every call in the process fails with it.
const FAULTS: [CUresult; 10] = [
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_INVALID_PC,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK,
];

pub(super) struct Context {
    pub device: sys::CUdevice,
    pub in_flight: InFlight,
    raw: sys::CUcontext,
    /// Held during a capture, and around every call that would invalidate one.
    capture_lock: Mutex<()>,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(ordinal: usize) -> Result<Self> {
        let count = device_count()?;
        ensure!(
            ordinal < count,
            Unavailable,
            "there is no cuda:{ordinal}; the GPUs are 0..{count}"
        );
        let device = result::device::get(ordinal as c_int).during("cuDeviceGet")?;
        // SAFETY: the driver has just given this device.
        let raw = unsafe { result::primary_ctx::retain(device) };
        let raw = raw.during("cuDevicePrimaryCtxRetain")?;
        Ok(Self { device, in_flight: InFlight::default(), raw, capture_lock: Mutex::new(()) })
    }

    pub fn attribute(&self, which: CUdevice_attribute) -> Result<usize> {
        attribute(self.device, which)
    }

    /// Converts the result of a call that may report an earlier kernel's fault.
    #[inline]
    pub fn check<T>(&self, outcome: Result<T, DriverError>, call: &str) -> Result<T> {
        let is_fault = outcome.as_ref().is_err_and(|error| FAULTS.contains(&error.0));
        outcome.during(call).map_err(|error| if is_fault { self.blame(&error) } else { error })
    }

    #[cold]
    fn blame(&self, error: &Error) -> Error {
        let kernel = self.in_flight.names().unwrap_or("a kernel".into());
        Error::Driver(format!(
            "{kernel} faulted on the GPU, which does no more work for this process ({error})"
        ))
    }

    /// Makes the context current, until the guard puts back whatever the caller's thread had.
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>> {
        let previous = result::ctx::get_current().during("cuCtxGetCurrent")?;
        if previous == Some(self.raw) {
            return Ok(Current { previous: None, _capture_lock: None });
        }
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { result::ctx::set_current(self.raw) }.during("cuCtxSetCurrent")?;
        Ok(Current { previous: Some(previous.unwrap_or(ptr::null_mut())), _capture_lock: None })
    }

    /// The same, once no capture of this crate's is under way.
    pub fn enter_outside_capture(&self) -> Result<Current<'_>> {
        let capture_lock = lock(&self.capture_lock);
        let mut current = self.enter()?;
        current._capture_lock = Some(capture_lock);
        Ok(current)
    }

    /// The same, once every stream has finished.
    pub fn enter_idle(&self) -> Result<Current<'_>> {
        let current = self.enter_outside_capture()?;
        let epoch = self.in_flight.end_epoch();
        self.check(result::ctx::synchronize(), "cuCtxSynchronize")?;
        self.in_flight.clear(epoch);
        Ok(current)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this balances `retain`, and whatever lives in the context holds `self`.
        unsafe { result::primary_ctx::release(self.device) }.ok();
    }
}

pub(crate) struct Current<'a> {
    previous: Option<sys::CUcontext>,
    _capture_lock: Option<MutexGuard<'a, ()>>,
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            // SAFETY: this was the thread's current context, or null for none.
            unsafe { result::ctx::set_current(previous) }.ok();
        }
    }
}
