//! What stops a kernel from being run at all. What a running kernel does wrong is a [`Fault`].
//!
//! [`Fault`]: crate::Fault

/// A module, a launch or a host access that the simulator refuses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The PTX is malformed, or uses something that the simulator doesn't implement.
    #[error("PTX line {line}: {message}")]
    Ptx {
        /// The line of the PTX text, from 1.
        line: u32,
        /// What is wrong there.
        message: String,
    },
    /// The launch names no entry of the module, its shape or parameters don't fit the entry, or
    /// it is too large to simulate.
    #[error("{0}")]
    Launch(String),
    /// The host named bytes that lie in no allocation.
    #[error("no allocation holds the {len} bytes at {address:#x}")]
    Address {
        /// The first byte's address.
        address: u64,
        /// How many bytes were named.
        len: usize,
    },
    /// An allocation is larger than the simulator or this machine can hold.
    #[error("cannot allocate {0} bytes of simulated memory")]
    OutOfMemory(usize),
}

impl Error {
    pub(crate) fn ptx(line: u32, message: impl Into<String>) -> Self {
        Self::Ptx { line, message: message.into() }
    }
}
