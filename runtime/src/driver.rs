//! The CUDA driver's errors, and the queries that need no context.

use std::{ffi::c_int, sync::OnceLock};

use cudarc::driver::{
    DriverError, result,
    sys::{
        self,
        CUdevice_attribute::{self, *},
        CUresult,
    },
};
use kdsl::Target;

use crate::{Error, Result, error::ensure};

/// CUDA 12.0: the first driver with clusters, dependent launch and every call that kdsl makes.
const OLDEST_DRIVER: i32 = 12_000;

/// Names the call in a driver error.
pub(crate) trait During<T> {
    fn during(self, call: &str) -> Result<T>;
}

impl<T> During<T> for Result<T, DriverError> {
    #[inline]
    fn during(self, call: &str) -> Result<T> {
        self.map_err(|error| {
            let cause = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
            let message = format!("{call} failed with {:?}: {cause}", error.0);
            match error.0 {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory(message),
                CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
                | CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => Error::Limit(message),
                _ => Error::Driver(message),
            }
        })
    }
}

impl During<()> for CUresult {
    #[inline]
    fn during(self, call: &str) -> Result<()> {
        self.result().during(call)
    }
}

/// The newest CUDA that the driver supports, as 1000·major + 10·minor. cudarc panics where the
/// library is absent, so nothing may call it unless this has succeeded.
pub(crate) fn driver_version() -> Result<i32> {
    static VERSION: OnceLock<Result<i32>> = OnceLock::new();
    let version = VERSION.get_or_init(|| {
        // SAFETY: this only loads NVIDIA's library.
        let present = unsafe { sys::is_culib_present() };
        ensure!(
            present,
            Unavailable,
            "there is no NVIDIA driver here (libcuda.so.1 was not found)"
        );
        let mut version = 0;
        // SAFETY: the pointer is to a live integer, and this call needs no `cuInit`.
        unsafe { sys::cuDriverGetVersion(&mut version) }.during("cuDriverGetVersion")?;
        Ok(version)
    });
    version.clone()
}

/// Starts the driver and counts its cards, of which there is then at least one.
pub(crate) fn device_count() -> Result<usize> {
    let unavailable = |error| Error::Unavailable(format!("there is no usable GPU: {error}"));
    let version = driver_version()?;
    ensure!(
        version >= OLDEST_DRIVER,
        Unavailable,
        "the NVIDIA driver supports CUDA {}.{}, and kdsl needs 12.0 or later",
        version / 1000,
        version % 1000 / 10
    );
    result::init().during("cuInit").map_err(unavailable)?;
    let count = result::device::get_count().during("cuDeviceGetCount").map_err(unavailable)?;
    ensure!(count > 0, Unavailable, "the NVIDIA driver sees no GPU");
    Ok(count as usize)
}

/// A card's compute capability, as 10·major + minor.
pub(crate) fn capability(ordinal: usize) -> Result<u32> {
    let device = result::device::get(ordinal as c_int).during("cuDeviceGet")?;
    let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok((10 * major + minor) as u32)
}

pub(crate) fn attribute(device: sys::CUdevice, attribute: CUdevice_attribute) -> Result<usize> {
    // SAFETY: the device came from the driver.
    let value = unsafe { result::device::get_attribute(device, attribute) };
    Ok(value.during("cuDeviceGetAttribute")? as usize)
}

/// The highest compute capability among the cards, if there are any that kdsl has a target for.
pub(crate) fn newest_card() -> Option<u32> {
    let cards = (0..device_count().ok()?).filter_map(|card| capability(card).ok());
    cards.filter(|sm| format!("sm_{sm}").parse::<Target>().is_ok()).max()
}
