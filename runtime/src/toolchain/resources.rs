//! What a CUDA kernel uses, as `ptxas -v` reports it.

/// A compiled CUDA kernel's demands on a multiprocessor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Resources {
    /// Registers per thread.
    pub registers: usize,
    /// Bytes of spill stores, in a thread's code.
    pub spill_bytes: usize,
    /// Local memory per thread: spills, and arrays that couldn't stay in registers.
    pub stack_bytes: usize,
    /// Shared memory per block, static and dynamic together.
    pub shared_bytes: usize,
}

impl Resources {
    /// The larger of each figure.
    pub fn max(self, other: Self) -> Self {
        Self {
            registers: self.registers.max(other.registers),
            spill_bytes: self.spill_bytes.max(other.spill_bytes),
            stack_bytes: self.stack_bytes.max(other.stack_bytes),
            shared_bytes: self.shared_bytes.max(other.shared_bytes),
        }
    }

    pub(crate) fn parse(log: &str, entry: &str) -> Option<Self> {
        let mut sections = log.split("Compiling entry function '").skip(1);
        let section = sections.find(|text| text.split('\'').next() == Some(entry))?;
        let before = |unit: &str| section.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
        Some(Self {
            registers: before(" registers")?,
            spill_bytes: before(" bytes spill stores")?,
            stack_bytes: before(" bytes stack frame")?,
            shared_bytes: before(" bytes smem").unwrap_or(0),
        })
    }
}
