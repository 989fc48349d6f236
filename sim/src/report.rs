//! What a launch leaves behind, apart from memory.

use std::ops::AddAssign;

use crate::{Fault, Footprint};

/// Counts of what a launch executed. They are counts, and predict no time.
///
/// Bytes add up what threads asked for. A sector is a distinct 32-byte piece of global memory
/// that one warp instruction touches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Instructions issued, one for each warp or diverged part of one.
    pub warp_instructions: u64,
    /// The most instructions that any one warp issued, which shows serial work that holds up a
    /// launch. Adding counters sums it, since launches run one after another.
    pub longest_warp_instructions: u64,
    /// Instructions issued, one for each thread that took part.
    pub thread_instructions: u64,
    /// Bytes read from global memory, by `cp.async` and atomics too.
    pub global_load_bytes: u64,
    /// Sectors that those reads touched.
    pub global_load_sectors: u64,
    /// Bytes written to global memory, by atomics too.
    pub global_store_bytes: u64,
    /// Sectors that those writes touched.
    pub global_store_sectors: u64,
    /// Shared-memory wavefronts beyond the fewest that an access of that width needs.
    pub shared_bank_conflicts: u64,
    /// Multiply-adds done by `mma`, `wmma` and `wgmma` instructions.
    pub tensor_multiply_adds: u64,
    /// Those of them whose operands have 8 bits or fewer, for which a GPU's peak rate is higher.
    pub byte_multiply_adds: u64,
}

impl Counters {
    /// Counts the multiply-adds of a tensor-core instruction whose operands have `bits` bits.
    pub(crate) fn count_multiply_adds(&mut self, count: u64, bits: u32) {
        self.tensor_multiply_adds += count;
        self.byte_multiply_adds += if bits <= 8 { count } else { 0 };
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.warp_instructions += other.warp_instructions;
        self.longest_warp_instructions += other.longest_warp_instructions;
        self.thread_instructions += other.thread_instructions;
        self.global_load_bytes += other.global_load_bytes;
        self.global_load_sectors += other.global_load_sectors;
        self.global_store_bytes += other.global_store_bytes;
        self.global_store_sectors += other.global_store_sectors;
        self.shared_bank_conflicts += other.shared_bank_conflicts;
        self.tensor_multiply_adds += other.tensor_multiply_adds;
        self.byte_multiply_adds += other.byte_multiply_adds;
    }
}

/// One allocation's share of a launch's global traffic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The allocation's name.
    pub name: String,
    /// The address of its first byte.
    pub address: u64,
    /// Bytes read from it.
    pub load_bytes: u64,
    /// Sectors that those reads touched.
    pub load_sectors: u64,
    /// Bytes written to it.
    pub store_bytes: u64,
    /// Sectors that those writes touched.
    pub store_sectors: u64,
    /// The bytes touched, if the launch recorded them. Not part of the stable API.
    #[doc(hidden)]
    pub footprint: Footprint,
}

/// The outcome of a launch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// What the kernel did wrong, in the order found. Empty for a clean run.
    pub faults: Vec<Fault>,
    /// The races that were found and [`Launch::suppressed`](crate::Launch::suppressed).
    pub suppressed: Vec<Fault>,
    /// Counts over the blocks that ran.
    pub counters: Counters,
    /// The traffic of each allocation that was touched, in order of address.
    pub traffic: Vec<Traffic>,
    /// What the kernel printed with `printf`.
    pub printed: String,
    /// How many blocks ran: fewer than the grid's under [`Launch::sample`], or after a fault that
    /// stops the launch.
    ///
    /// [`Launch::sample`]: crate::Launch::sample
    pub blocks_run: u64,
}
