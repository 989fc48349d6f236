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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::mutants;

    #[test]
    fn a_damaged_log_gives_only_numbers_that_it_has() {
        let log = "ptxas info : Compiling entry function 'k2' for 'sm_90'
            0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
            ptxas info : Used 9 registers
            ptxas info : Compiling entry function 'k' for 'sm_90'
            24 bytes stack frame, 16 bytes spill stores, 8 bytes spill loads
            ptxas info : Used 40 registers, used 1 barriers, 512 bytes smem";
        let k = Resources { registers: 40, spill_bytes: 16, stack_bytes: 24, shared_bytes: 512 };
        let k2 = Resources { registers: 9, ..Resources::default() };
        assert_eq!(["k", "k2", "k3"].map(|k| Resources::parse(log, k)), [Some(k), Some(k2), None]);
        for mutant in mutants(log.as_bytes()) {
            let log = String::from_utf8_lossy(&mutant);
            if let Some(Resources { registers, .. }) = Resources::parse(&log, "k") {
                assert!(log.contains(&format!("{registers} registers")), "{log}");
            }
        }
    }
}
