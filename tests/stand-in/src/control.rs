//! What a test may ask of the stand-in. The real driver has none of these.

use std::ffi::{CStr, c_char};

use crate::{
    api,
    state::{Out, error_of, give},
};

api! {
    /// Makes the next call of this name fail.
    fn standInFail(driver, name: *const c_char, code: u32) {
        // SAFETY: the test passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        driver.failure = Some((name.into(), error_of(code)));
        Ok(())
    }

    /// How often a call has been made, or for `live`, how many objects are alive.
    fn standInCount(driver, name: *const c_char, count: Out<'_, u64>) {
        // SAFETY: the test passes a C string.
        match &*unsafe { CStr::from_ptr(name) }.to_string_lossy() {
            "live" => give(count, driver.live() as u64),
            name => give(count, driver.counts.get(name).copied().unwrap_or(0)),
        }
    }

    /// Gives the PTX to run when this cubin is loaded.
    fn standInPair(driver, cubin: *const u8, len: usize, ptx: *const c_char) {
        // SAFETY: the test passes this many bytes, and a C string.
        let (cubin, ptx) = unsafe { (std::slice::from_raw_parts(cubin, len), CStr::from_ptr(ptx)) };
        driver.pairs.push((cubin.to_vec(), ptx.to_string_lossy().into()));
        Ok(())
    }
}
