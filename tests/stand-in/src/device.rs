//! Cards and their primary contexts.

use std::ffi::{c_char, c_int};

use cudarc::driver::sys::CUdevice_attribute::{self, *};

use crate::{api, state::*};

pub const MEMORY_BYTES: usize = 1 << 30;

impl Card {
    /// The most shared memory that a block can opt in to.
    pub fn shared_bytes(&self) -> u32 {
        1024 * match self.capability {
            80 | 87 => 163,
            90..120 => 227,
            _ => 99,
        }
    }
}

impl Driver {
    fn card(&mut self, ordinal: c_int) -> Outcome<&mut Card> {
        self.cards
            .get_mut(ordinal as usize)
            .ok_or(Refusal(CUDA_ERROR_INVALID_DEVICE, "there is no such card".into()))
    }
}

api! {
    fn cuDriverGetVersion(_, version: Out<'_, c_int>) {
        give(version, std::env::var("STAND_IN_VERSION").ok().and_then(|text| text.parse().ok()).unwrap_or(13_000))
    }

    fn cuGetErrorString(_, _error: u32, text: Out<'_, *const c_char>) {
        give(text, c"an error of the stand-in driver".as_ptr())
    }

    fn cuInit(driver, flags: u32) {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0")?;
        require(!driver.cards.is_empty(), CUDA_ERROR_NO_DEVICE, "")?;
        driver.started = true;
        Ok(())
    }

    fn cuDeviceGetCount(driver, count: Out<'_, c_int>) {
        give(count, driver.cards.len() as c_int)
    }

    fn cuDeviceGet(driver, device: Out<'_, c_int>, ordinal: c_int) {
        driver.card(ordinal)?;
        give(device, ordinal)
    }

    fn cuDeviceGetName(driver, name: *mut u8, len: c_int, ordinal: c_int) {
        let text = format!("stand-in for sm_{} (its times are made up)\0", driver.card(ordinal)?.capability);
        require(text.len() <= len as usize, CUDA_ERROR_INVALID_VALUE, "the buffer is too short")?;
        // SAFETY: the caller's buffer has `len` bytes.
        unsafe { name.copy_from(text.as_ptr(), text.len()) };
        Ok(())
    }

    fn cuDeviceTotalMem_v2(driver, bytes: Out<'_, usize>, ordinal: c_int) {
        driver.card(ordinal)?;
        give(bytes, MEMORY_BYTES)
    }

    fn cuDeviceGetAttribute(driver, value: Out<'_, u32>, attribute: CUdevice_attribute, ordinal: c_int) {
        let card = driver.card(ordinal)?;
        give(value, match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => card.capability / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => card.capability % 10,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => card.shared_bytes(),
            // A small card keeps what is sized by it quick to simulate.
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 4,
            CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 16 << 10,
            _ => return lacks(attribute),
        })
    }

    fn cuDevicePrimaryCtxRetain(driver, context: Out<'_, Handle>, ordinal: c_int) {
        driver.card(ordinal)?.retained += 1;
        give(context, FIRST_CONTEXT + ordinal as usize)
    }

    fn cuDevicePrimaryCtxRelease_v2(driver, ordinal: c_int) {
        let card = driver.card(ordinal)?;
        require(card.retained > 0, CUDA_ERROR_INVALID_CONTEXT, "the context was not retained")?;
        card.retained -= 1;
        // The last release destroys a context. Only that frees what a faulted one still holds.
        if card.retained == 0 && card.fault.take().is_some() {
            let destroyed = ordinal as usize;
            driver.allocations.retain(|card, _| card != destroyed);
            driver.modules.retain(|card, _| card != destroyed);
            driver.streams.retain(|card, _| card != destroyed);
            driver.executables.retain(|card, _| card != destroyed);
        }
        Ok(())
    }

    fn cuCtxGetCurrent(_, context: Out<'_, Handle>) {
        give(context, CURRENT.get().map_or(0, |card| FIRST_CONTEXT + card))
    }

    fn cuCtxGetDevice(driver, device: Out<'_, c_int>) {
        give(device, driver.current()? as c_int)
    }

    fn cuCtxSetCurrent(driver, context: Handle) {
        let card = context.checked_sub(FIRST_CONTEXT).filter(|&card| card < driver.cards.len());
        require(context == 0 || card.is_some(), CUDA_ERROR_INVALID_CONTEXT, "there is no such context")?;
        CURRENT.set(card);
        Ok(())
    }
}
