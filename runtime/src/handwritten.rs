//! Kernels that kdsl didn't write, and the untyped launch that all kernels come down to.

use std::{fmt, sync::Arc};

use kdsl::{Role, Target};

use crate::{Result, Tensor, error::ensure, util::digest};

/// What a kernel's source is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C with no headers. The entry is `extern "C" __global__`.
    Cuda,
    /// PTX.
    Ptx,
    /// GNU C11. The entry is `void entry(const uint64_t *slots, int first, int end, void *scratch)`
    /// and runs the blocks `first..end`. Each argument is a slot, in its low bits.
    C,
}

/// The source of a kernel, for any device that reads its language. It is built on first use,
/// through the same caches as a DSL kernel. Making one hashes the source; a clone is free.
#[derive(Clone)]
pub struct Handwritten(pub(crate) Arc<Source>);

/// What a compiler is given.
#[derive(PartialEq, Eq)]
pub(crate) struct Source {
    /// Stands for all the other fields.
    pub digest: String,
    pub language: Language,
    pub file: String,
    pub entry: String,
    pub text: String,
}

impl Handwritten {
    /// The function `entry` of `source`.
    pub fn new(language: Language, source: impl Into<String>, entry: &str) -> Self {
        let extension = match language {
            Language::Cuda => "cu",
            Language::Ptx => "ptx",
            Language::C => "c",
        };
        Self::from_file(language, source, entry, &format!("{entry}.{extension}"))
    }

    /// The same, with the file name that compile errors and faults should show.
    pub fn from_file(
        language: Language,
        source: impl Into<String>,
        entry: &str,
        file: &str,
    ) -> Self {
        let text = source.into();
        let digest = digest([&format!("{language:?}"), file, entry, &text]);
        Self(Arc::new(Source { digest, language, file: file.into(), entry: entry.into(), text }))
    }

    /// What it is written in.
    pub fn language(&self) -> Language {
        self.0.language
    }

    /// The source.
    pub fn source(&self) -> &str {
        &self.0.text
    }

    /// The function to launch.
    pub fn entry(&self) -> &str {
        &self.0.entry
    }
}

impl fmt::Debug for Handwritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` of {}", self.0.entry, self.0.file)
    }
}

/// The shape of a launch. A CPU has one-dimensional grids of one-thread blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// Blocks, even when they form clusters.
    pub blocks: [u32; 3],
    /// Threads a block.
    pub threads: [u32; 3],
    /// Blocks a cluster, from `sm_90` on.
    pub cluster: [u32; 3],
    /// Dynamic shared memory a block. On a CPU, the 64-byte aligned `scratch` of each thread.
    pub shared_bytes: usize,
    /// Whether this is a programmatic dependent launch.
    pub dependent: bool,
}

impl Grid {
    /// A one-dimensional launch.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Self::new_3d([blocks, 1, 1], [threads, 1, 1])
    }

    /// A three-dimensional launch.
    pub const fn new_3d(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, cluster: [1; 3], shared_bytes: 0, dependent: false }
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
    /// `griddepcontrol.wait` before it touches anything but [`RawArg::Weights`]. Pass
    /// `queue.options().dependent` to follow the queue.
    pub const fn dependent(self, dependent: bool) -> Self {
        Self { dependent, ..self }
    }

    /// Blocks in all.
    pub fn block_count(&self) -> u64 {
        product(self.blocks)
    }

    /// Threads a block, in all.
    pub fn thread_count(&self) -> u64 {
        product(self.threads)
    }

    /// Applies the target's limits.
    pub(crate) fn check(&self, target: Target) -> Result<()> {
        let Self { blocks, threads, cluster, shared_bytes, dependent } = *self;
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

/// An argument of a handwritten kernel. A tensor is passed as the address of its first element;
/// its name is for faults and explanations.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum RawArg<'a> {
    /// A tensor that the kernel reads.
    In(&'a str, &'a Tensor),
    /// A tensor that it reads, and that the preceding launch doesn't write.
    Weights(&'a str, &'a Tensor),
    /// A tensor that it writes, and may read.
    Out(&'a str, &'a Tensor),
    I32(i32),
    U32(u32),
    I64(i64),
    /// A 64-bit integer; 0 also serves as a null pointer.
    U64(u64),
    F32(f32),
    F64(f64),
}

impl<'a> RawArg<'a> {
    #[inline]
    pub(crate) fn new(name: &'a str, role: Role, tensor: &'a Tensor) -> Self {
        match role {
            Role::Out => Self::Out(name, tensor),
            Role::Weights => Self::Weights(name, tensor),
            _ => Self::In(name, tensor),
        }
    }

    /// The name, role and tensor, unless this is a scalar.
    #[inline]
    pub fn tensor(self) -> Option<(&'a str, Role, &'a Tensor)> {
        match self {
            Self::In(name, tensor) => Some((name, Role::In, tensor)),
            Self::Weights(name, tensor) => Some((name, Role::Weights, tensor)),
            Self::Out(name, tensor) => Some((name, Role::Out, tensor)),
            _ => None,
        }
    }

    /// The value that the kernel receives, in the low bits.
    #[inline]
    pub(crate) fn bits(self) -> u64 {
        match self {
            Self::In(_, tensor) | Self::Weights(_, tensor) | Self::Out(_, tensor) => {
                tensor.address()
            }
            Self::I32(value) => value.cast_unsigned().into(),
            Self::U32(value) => value.into(),
            Self::F32(value) => value.to_bits().into(),
            Self::I64(value) => value.cast_unsigned(),
            Self::U64(value) => value,
            Self::F64(value) => value.to_bits(),
        }
    }

    /// The size of that value.
    pub(crate) fn size(self) -> usize {
        if matches!(self, Self::I32(_) | Self::U32(_) | Self::F32(_)) { 4 } else { 8 }
    }
}
