//! The description of one launch.

use std::ops::Range;

use crate::address::MAX_SHARED_BYTES;
use crate::special::{MULTIPROCESSORS, unflatten};
use crate::{Entry, SourceLine, Survey};

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;
const MAX_CLUSTER_BLOCKS: u32 = 16;
/// The race check remembers when each block started.
const MAX_BLOCKS_RUN: u64 = 1 << 26;
/// The golden ratio's fractional part, in 32 bits. Its multiples spread evenly, with no period.
const GOLDEN_RATIO: u32 = 0x9e37_79b9;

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
    /// Whether this is a cooperative launch, whose blocks all run at once and may use `grid.sync()`.
    pub cooperative: bool,
    /// Address ranges that the preceding launch is promised not to write.
    pub weights: Vec<Range<u64>>,
    /// Races that are not to be reported, each as the lines of its two accesses, in either order.
    pub suppressed: Vec<[SourceLine; 2]>,
    /// How many steps may pass without a block or cluster ending. A warp instruction is one step,
    /// and a memory access ten more.
    pub step_limit: u64,
    /// Runs at most this many blocks (whole clusters, at least one), spread evenly over the grid.
    /// Such a run is for its counters: outputs are incomplete. A cooperative launch runs whole.
    pub sample: Option<u64>,
    /// Records which bytes are touched. It is for `kdsl-runtime`, and not part of the stable API.
    #[doc(hidden)]
    pub survey: Option<Survey>,
}

impl Launch {
    /// The step limit that [`Launch::new`] sets.
    pub const DEFAULT_STEP_LIMIT: u64 = 100_000_000;

    /// An ordinary launch of the whole grid, with no dynamic shared memory.
    pub fn new(grid: [u32; 3], block: [u32; 3], params: Vec<u8>) -> Self {
        Self {
            grid,
            block,
            cluster: None,
            shared_bytes: 0,
            params,
            dependent: false,
            cooperative: false,
            weights: Vec::new(),
            suppressed: Vec::new(),
            step_limit: Self::DEFAULT_STEP_LIMIT,
            sample: None,
            survey: None,
        }
    }
}

/// A launch's shape, checked against the limits of the hardware and of the entry.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub block_threads: u32,
    pub cluster: [u32; 3],
    pub cluster_blocks: u32,
    /// The grid, in clusters.
    clusters: [u32; 3],
    /// All of them, unless the launch is a sample.
    pub clusters_run: u64,
    survey: Option<Survey>,
}

impl Geometry {
    pub fn new(launch: &Launch, entry: &Entry) -> Result<Self, String> {
        let Launch { grid, block, .. } = *launch;
        let (name, cluster) = (&entry.name, launch.cluster.or(entry.cluster).unwrap_or([1; 3]));
        within("grid", grid, MAX_GRID)?;
        within("block", block, MAX_BLOCK)?;
        within("cluster", cluster, [MAX_CLUSTER_BLOCKS; 3])?;
        let (block_threads, cluster_blocks) = (volume(block) as u32, volume(cluster) as u32);
        let max_threads = entry.max_threads.unwrap_or(MAX_THREADS).min(MAX_THREADS);
        let shared = u64::from(entry.static_shared_bytes) + u64::from(launch.shared_bytes);
        if block_threads > max_threads {
            return Err(format!(
                "a block of `{name}` has at most {max_threads} threads, not {block_threads}"
            ));
        }
        if let Some(required) = entry.required_block.filter(|&required| required != block) {
            return Err(format!("`{name}` requires a block of {required:?}, not {block:?}"));
        }
        if let Some(required) = entry.cluster.filter(|&required| required != cluster) {
            return Err(format!("`{name}` requires a cluster of {required:?}, not {cluster:?}"));
        }
        if cluster_blocks > MAX_CLUSTER_BLOCKS {
            return Err(format!(
                "a cluster has at most {MAX_CLUSTER_BLOCKS} blocks, not {cluster_blocks}"
            ));
        }
        if (0..3).any(|axis| grid[axis] % cluster[axis] != 0) {
            return Err(format!("a grid of {grid:?} doesn't divide into clusters of {cluster:?}"));
        }
        if shared > MAX_SHARED_BYTES.into() {
            return Err(format!(
                "a block has at most {MAX_SHARED_BYTES} bytes of shared memory, not {shared}"
            ));
        }
        if launch.params.len() != entry.param_bytes() {
            let (wanted, given) = (entry.param_bytes(), launch.params.len());
            return Err(format!("`{name}` takes {wanted} bytes of parameters, not {given}"));
        }
        let clusters = std::array::from_fn(|axis| grid[axis] / cluster[axis]);
        let fitting = resident_blocks(block_threads, shared as u32);
        if launch.cooperative && volume(grid) > fitting.into() {
            let blocks = volume(grid);
            return Err(format!(
                "a cooperative launch needs all its {blocks} blocks at once, and an H100 holds at most {fitting}"
            ));
        }
        let sample = launch
            .sample
            .filter(|_| !launch.cooperative)
            .map_or(u64::MAX, |blocks| (blocks / u64::from(cluster_blocks)).max(1));
        let clusters_run = volume(clusters).min(sample);
        let blocks = clusters_run * u64::from(cluster_blocks);
        if blocks > MAX_BLOCKS_RUN {
            return Err(format!(
                "the simulator runs at most {MAX_BLOCKS_RUN} blocks, not {blocks}"
            ));
        }
        Ok(Self {
            block_threads,
            cluster,
            cluster_blocks,
            clusters,
            clusters_run,
            survey: launch.survey,
        })
    }

    pub fn block_warps(&self) -> u32 {
        self.block_threads.div_ceil(32)
    }

    /// The place in the grid of one block of the `serial`th cluster to run.
    pub fn block(&self, serial: u32, rank: u32) -> [u32; 3] {
        let start = |serial: u32| {
            u128::from(serial) * u128::from(volume(self.clusters)) / u128::from(self.clusters_run)
        };
        let index = match self.survey {
            None => start(serial),
            Some(Survey::Leading) => serial.into(),
            Some(Survey::Scattered) => {
                let fraction = u128::from(serial.wrapping_mul(GOLDEN_RATIO));
                start(serial) + (((start(serial + 1) - start(serial)) * fraction) >> 32)
            }
        };
        let (cluster, inside) =
            (unflatten(index as u64, self.clusters), unflatten(rank.into(), self.cluster));
        std::array::from_fn(|axis| cluster[axis] * self.cluster[axis] + inside[axis])
    }
}

/// How many blocks an H100 holds at once, if their registers allow it.
pub(crate) fn resident_blocks(threads: u32, shared_bytes: u32) -> u32 {
    let by_memory = (MAX_SHARED_BYTES + 1024) / (shared_bytes + 1024);
    MULTIPROCESSORS * (64 / threads.div_ceil(32)).min(32).min(by_memory)
}

fn within(what: &str, shape: [u32; 3], limits: [u32; 3]) -> Result<(), String> {
    if shape.iter().zip(limits).all(|(extent, limit)| (1..=limit).contains(extent)) {
        Ok(())
    } else {
        Err(format!(
            "a {what} must lie between [1, 1, 1] and {limits:?}, and this one is {shape:?}"
        ))
    }
}

fn volume(shape: [u32; 3]) -> u64 {
    shape.into_iter().map(u64::from).product()
}
