//! The shape of a launch, and each target's limits on it.

use kdsl::Target;

use crate::{Result, error::ensure};

/// The shape of a launch. A CPU has one-dimensional grids of one-thread blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// The grid's size in blocks, not in clusters.
    pub blocks: [u32; 3],
    /// Threads per block.
    pub threads: [u32; 3],
    /// Blocks per cluster, from `sm_90` on.
    pub cluster: [u32; 3],
    /// Dynamic shared memory per block. On a CPU, the 64-byte aligned `scratch` of each thread.
    pub shared_bytes: usize,
    /// Whether this is a programmatic dependent launch.
    pub dependent: bool,
    /// Whether this is a cooperative launch.
    pub cooperative: bool,
}

impl Grid {
    /// A one-dimensional launch.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Self::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// A three-dimensional launch.
    pub const fn new_3d(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self {
            blocks,
            threads,
            cluster: [1; 3],
            shared_bytes: 0,
            dependent: false,
            cooperative: false,
        }
    }

    /// Groups the blocks in clusters of this shape.
    pub const fn cluster(self, cluster: [u32; 3]) -> Self {
        Self { cluster, ..self }
    }

    /// Sets the dynamic shared memory.
    pub const fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Lets the launch begin before its predecessor ends. The kernel must then execute
    /// `griddepcontrol.wait` before it touches anything but weights. Pass
    /// `queue.options().dependent` to follow the queue.
    pub const fn dependent(self, dependent: bool) -> Self {
        Self { dependent, ..self }
    }

    /// Runs all the blocks at once, so that a handwritten kernel may call `grid.sync()`. The launch
    /// fails if the device can't hold them.
    pub const fn cooperative(self, cooperative: bool) -> Self {
        Self { cooperative, ..self }
    }

    /// The number of blocks in the grid.
    pub fn block_count(&self) -> u64 {
        product(self.blocks)
    }

    /// The number of threads in a block.
    pub fn thread_count(&self) -> u64 {
        product(self.threads)
    }

    /// Applies the target's limits.
    pub(crate) fn check(&self, target: Target) -> Result<()> {
        let Self { blocks, threads, cluster, shared_bytes, dependent, cooperative } = *self;
        ensure!(
            ![blocks, threads, cluster].as_flattened().contains(&0),
            Invalid,
            "a launch's blocks {blocks:?}, threads {threads:?} and cluster {cluster:?} must not be 0"
        );
        let (most_blocks, most_threads, in_all) = if target.is_cuda() {
            ([i32::MAX as u32, 65_535, 65_535], [1024, 1024, 64], 1024)
        } else {
            ([i32::MAX as u32, 1, 1], [1; 3], 1)
        };
        let within = |shape: [u32; 3], most: [u32; 3]| (0..3).all(|i| shape[i] <= most[i]);
        ensure!(
            within(blocks, most_blocks),
            Limit,
            "a grid of {blocks:?} blocks is past the limit of {most_blocks:?} on {target}"
        );
        ensure!(
            within(threads, most_threads) && product(threads) <= in_all,
            Limit,
            "a block of {threads:?} threads is past the limit on {target}: {in_all} in all, and \
             {most_threads:?}"
        );
        ensure!(
            shared_bytes <= target.max_shared_bytes(),
            Limit,
            "{shared_bytes} bytes of shared memory are past the limit of {} on {target}",
            target.max_shared_bytes()
        );
        ensure!(
            target.has_clusters() || (cluster == [1; 3] && !dependent),
            Limit,
            "clusters and dependent launch need sm_90 or later, not {target}"
        );
        ensure!(target.is_cuda() || !cooperative, Limit, "{target} has no cooperative launch");
        ensure!(product(cluster) <= 16, Limit, "a cluster of {cluster:?} is past the limit of 16");
        ensure!(
            (0..3).all(|i| blocks[i].is_multiple_of(cluster[i])),
            Invalid,
            "a grid of {blocks:?} blocks doesn't divide into clusters of {cluster:?}"
        );
        Ok(())
    }
}

fn product(shape: [u32; 3]) -> u64 {
    shape.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

#[cfg(test)]
mod tests {
    use kdsl::Isa;

    use super::*;

    #[test]
    fn each_limit_is_a_refusal() {
        let (gpu, cpu) = (Target::Cuda(90), Target::Cpu(Isa::Generic));
        let largest = Grid::new_3d([16, 65_535, 65_535], [16, 1, 64]).cluster([16, 1, 1]);
        largest.shared_bytes(gpu.max_shared_bytes()).check(gpu).unwrap();
        for (grid, target, cause) in [
            (Grid::new(1 << 31, 1), gpu, "blocks is past the limit"),
            (Grid::new_3d([1, 65_536, 1], [1; 3]), gpu, "blocks is past the limit"),
            (Grid::new_3d([1; 3], [1, 1, 65]), gpu, "threads is past the limit"),
            (Grid::new_3d([1; 3], [32, 33, 1]), gpu, "threads is past the limit"),
            (Grid::new(17, 1).cluster([17, 1, 1]), gpu, "limit of 16"),
            (Grid::new(3, 1).cluster([2, 1, 1]), gpu, "doesn't divide"),
            (Grid::new(1, 1).dependent(true), Target::Cuda(80), "need sm_90"),
            (Grid::new_3d([1, 2, 1], [1; 3]), cpu, "blocks is past the limit"),
            (Grid::new(1, 2), cpu, "threads is past the limit"),
            (Grid::new(1, 1).cooperative(true), cpu, "no cooperative launch"),
        ] {
            let error = grid.check(target).unwrap_err().to_string();
            assert!(error.contains(cause), "{grid:?}: {error}");
        }
    }
}
