//! A wrapper of the system's allocator that counts allocations and notes failed ones.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    io::{self, Write},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use bytesize::ByteSize;
use kdsl_runtime::support::host_memory;
use signal_hook::{consts::SIGABRT, low_level};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static COUNT: AtomicU64 = AtomicU64::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// A wrapper of the system's allocator. As a program's `#[global_allocator]` it lets `bench` count
/// a launch's allocations, and turns running out of memory into a message.
pub struct Allocator;

fn note(allocation: *mut u8) -> *mut u8 {
    if IS_COUNTING.load(Relaxed) {
        COUNT.fetch_add(1, Relaxed);
    }
    if allocation.is_null() {
        HAS_FAILED.store(true, Relaxed);
    }
    allocation
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        note(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        note(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        note(unsafe { System.realloc(pointer, layout, size) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Gives the system back what has been freed. glibc keeps it otherwise, and reading a vocabulary
/// frees as much as a small model's weights take.
#[cfg(feature = "models")]
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Turns the abort that follows a failed allocation into a message and exit 2. Tensors that are too
/// large are refused beforehand, but a case's other memory is only estimated.
pub fn exit_when_out_of_memory() -> io::Result<()> {
    let limit = ByteSize(host_memory() as u64);
    let message = format!("error: out of memory; the limit here is {limit}\n");
    let refuse = move || {
        if HAS_FAILED.load(Relaxed) {
            io::stderr().write_all(message.as_bytes()).ok();
            low_level::exit(2);
        }
    };
    // SAFETY: the handler allocates nothing, and stderr is unbuffered behind a re-entrant lock.
    unsafe { low_level::register(SIGABRT, refuse) }.map(drop)
}

/// How many allocations any thread makes while `work` runs; `None` under another allocator.
pub fn count_during<E>(work: impl FnOnce() -> Result<(), E>) -> Result<Option<u64>, E> {
    COUNT.store(0, Relaxed);
    IS_COUNTING.store(true, Relaxed);
    drop(std::hint::black_box(Box::new(0u8)));
    let is_watched = COUNT.swap(0, Relaxed) > 0;
    let result = work();
    IS_COUNTING.store(false, Relaxed);
    result.map(|()| is_watched.then(|| COUNT.load(Relaxed)))
}

#[cfg(test)]
mod tests {
    #[global_allocator]
    static ALLOCATOR: super::Allocator = super::Allocator;

    #[test]
    fn an_allocation_is_counted() {
        let allocate = || std::hint::black_box(Vec::<u8>::new()).try_reserve(64);
        assert!(super::count_during(allocate).unwrap() >= Some(1));
    }
}
