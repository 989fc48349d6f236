//! The host's memory: how much there is, and aligned allocations that fail without aborting.

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
    slice,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytemuck::Pod;
use memmap2::MmapMut;
use rustix::process::{Resource, getrlimit};
use sysinfo::System;

use crate::{Error, Result, error::ensure, util::size};

const ALIGN: usize = 256;
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Bytes in every live [`HostBuffer`].
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The least of the machine's memory, the container's limit and the address-space limit.
pub fn host_memory() -> usize {
    static TOTAL: LazyLock<usize> = LazyLock::new(|| {
        let mut system = System::new().ok();
        system.iter_mut().for_each(System::refresh_memory);
        let machine = system.as_ref().map(System::total_memory);
        let container = system.and_then(|system| Some(system.cgroup_limits()?.total_memory));
        let limits = [machine, container, getrlimit(Resource::As).current];
        // A system that hides its figure reports 0.
        limits.into_iter().flatten().filter(|&limit| limit > 0).min().unwrap_or(u64::MAX) as usize
    });
    *TOTAL
}

/// Fails if the host has no room for another `bytes`. With overcommit the allocation itself would
/// often succeed, and the process be killed once it touched the pages.
pub fn check_host_memory(bytes: usize) -> Result<()> {
    let left = host_memory().saturating_sub(IN_USE.load(Relaxed));
    ensure!(
        bytes <= left,
        OutOfMemory,
        "{} of memory is needed, but the limit here is {}, of which {} is left",
        size(bytes),
        size(host_memory()),
        size(left)
    );
    Ok(())
}

fn refused(bytes: usize) -> Error {
    let (bytes, limit) = (size(bytes), size(host_memory()));
    Error::OutOfMemory(format!("the system refused {bytes} of memory; the limit here is {limit}"))
}

/// A vector of zeros, or an error where `vec!` would abort.
pub(crate) fn host_vec<T: Pod>(count: usize) -> Result<Vec<T>> {
    let bytes = count.saturating_mul(size_of::<T>());
    check_host_memory(bytes)?;
    bytemuck::try_zeroed_vec(count).map_err(|()| refused(bytes))
}

/// Zeroed bytes aligned to 256, on huge pages where they fill one.
pub(crate) struct HostBuffer {
    start: NonNull<u8>,
    bytes: usize,
    /// The mapping that holds a large buffer; a small one is on the heap.
    mapping: Option<MmapMut>,
}

// SAFETY: the buffer owns its bytes, like a `Box<[u8]>`.
unsafe impl Send for HostBuffer {}
// SAFETY: as above; writing through `as_ptr` is the writer's responsibility.
unsafe impl Sync for HostBuffer {}

impl HostBuffer {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        check_host_memory(bytes)?;
        let (start, mapping) = if bytes < HUGE_PAGE / 2 {
            // SAFETY: the layout's size isn't zero.
            (unsafe { alloc::alloc_zeroed(heap_layout(bytes)) }, None)
        } else {
            let padded = bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE;
            let mut mapping = MmapMut::map_anon(padded).map_err(|_| refused(bytes))?;
            // A refusal is harmless: small pages are only slower.
            #[cfg(target_os = "linux")]
            mapping.advise(memmap2::Advice::HugePage).ok();
            let skip = mapping.as_ptr().align_offset(HUGE_PAGE);
            (mapping[skip..].as_mut_ptr(), Some(mapping))
        };
        let start = NonNull::new(start).ok_or_else(|| refused(bytes))?;
        IN_USE.fetch_add(bytes, Relaxed);
        Ok(Self { start, bytes, mapping })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: the buffer owns this many initialised bytes.
        unsafe { slice::from_raw_parts(self.as_ptr(), self.bytes) }
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_slice`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.bytes) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.bytes, Relaxed);
        if self.mapping.is_none() {
            // SAFETY: `zeroed` allocated it with this layout.
            unsafe { alloc::dealloc(self.as_ptr(), heap_layout(self.bytes)) }
        }
    }
}

fn heap_layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes.max(1), ALIGN).expect("a heap buffer is small").pad_to_align()
}
