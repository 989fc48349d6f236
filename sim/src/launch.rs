//! The description of one launch.

use std::ops::Range;

/// The shape and arguments of one kernel launch. Start from [`Launch::new`] and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// Blocks in the grid. It counts blocks even when they form clusters.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Blocks in a cluster. `None` takes the entry's own, or no clusters.
    pub cluster: Option<[u32; 3]>,
    /// Bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// The parameters, laid out as [`Entry::params`] says ([`Entry::pack`] does that).
    ///
    /// [`Entry::params`]: crate::Entry::params
    /// [`Entry::pack`]: crate::Entry::pack
    pub params: Vec<u8>,
    /// Whether this is a programmatic dependent launch: until a thread has passed
    /// `griddepcontrol.wait`, it may only read `weights`.
    pub dependent: bool,
    /// Address ranges that the preceding launch is promised not to write.
    pub weights: Vec<Range<u64>>,
    /// How many warp instructions one cluster (or lone block) may execute before it times out.
    pub step_limit: u64,
    /// Runs at most this many blocks (whole clusters, at least one), spread evenly over the grid.
    /// Such a run is for its counters: outputs are incomplete.
    pub sample: Option<u64>,
}

impl Launch {
    /// The step limit that [`Launch::new`] sets.
    pub const DEFAULT_STEP_LIMIT: u64 = 200_000_000;

    /// An ordinary launch of the whole grid, with no dynamic shared memory.
    pub fn new(grid: [u32; 3], block: [u32; 3], params: Vec<u8>) -> Self {
        Self {
            grid,
            block,
            cluster: None,
            shared_bytes: 0,
            params,
            dependent: false,
            weights: Vec::new(),
            step_limit: Self::DEFAULT_STEP_LIMIT,
            sample: None,
        }
    }
}
