//! What a kernel is compiled for.

use std::{fmt, str::FromStr};

use crate::Error;

/// A processor's vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Any processor that the C compiler knows.
    Generic,
    /// x86-64-v3: AVX2, FMA and F16C.
    Avx2,
    /// x86-64-v4: AVX-512 F, BW, DQ and VL.
    Avx512,
}

/// An architecture, named as `sm_90`, `avx2`, `avx512` or `generic`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// An NVIDIA GPU of this compute capability: 90 is `sm_90`.
    Cuda(u32),
    /// A processor, which runs each block on one thread.
    Cpu(Isa),
}

impl Target {
    /// Whether this is a GPU.
    pub const fn is_cuda(self) -> bool {
        matches!(self, Self::Cuda(_))
    }

    /// Whether thread-block clusters and programmatic dependent launch exist here.
    pub const fn has_clusters(self) -> bool {
        matches!(self, Self::Cuda(90..))
    }

    /// Bytes in the widest vector: a thread's widest access on a GPU, a register on a CPU.
    pub const fn vector_bytes(self) -> usize {
        match self {
            Self::Cuda(_) | Self::Cpu(Isa::Generic) => 16,
            Self::Cpu(Isa::Avx2) => 32,
            Self::Cpu(Isa::Avx512) => 64,
        }
    }

    /// The vector registers that a CPU's accumulators and operands may fill. Without a fused
    /// multiply-add, two are kept for the products.
    pub(crate) const fn vector_registers(self) -> usize {
        match self {
            Self::Cpu(Isa::Avx512) => 32,
            Self::Cpu(Isa::Avx2) => 16,
            _ => 14,
        }
    }

    /// The most shared memory that a block may have; on a CPU, the most scratch memory.
    pub const fn max_shared_bytes(self) -> usize {
        match self {
            Self::Cuda(80 | 87) => 163 << 10,
            Self::Cuda(90..120) => 227 << 10,
            Self::Cuda(_) => 99 << 10,
            Self::Cpu(_) => 64 << 20,
        }
    }

    /// The most blocks of this many threads that can be resident on an SM, by its warp and block
    /// slots.
    pub(crate) fn max_resident_blocks(self, threads: usize) -> usize {
        let (warps, blocks) = match self {
            Self::Cuda(80 | 90..110) => (64, 32),
            Self::Cuda(86..=88) => (48, 16),
            _ => (48, 24),
        };
        (warps / threads.div_ceil(32)).min(blocks)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(sm) => f.pad(&format!("sm_{sm}")),
            Self::Cpu(Isa::Generic) => f.pad("generic"),
            Self::Cpu(Isa::Avx2) => f.pad("avx2"),
            Self::Cpu(Isa::Avx512) => f.pad("avx512"),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match (text, text.strip_prefix("sm_").and_then(|sm| sm.parse().ok())) {
            ("generic", _) => Ok(Self::Cpu(Isa::Generic)),
            ("avx2", _) => Ok(Self::Cpu(Isa::Avx2)),
            ("avx512", _) => Ok(Self::Cpu(Isa::Avx512)),
            ("sm_90a", _) => Ok(Self::Cuda(90)),
            (_, Some(sm @ (80 | 86..=90 | 100 | 103 | 110 | 120 | 121))) => Ok(Self::Cuda(sm)),
            _ => Err(Error::invalid(format!(
                "unknown architecture `{text}`; the architectures are sm_80, sm_86, sm_87, sm_88, \
                 sm_89, sm_90, sm_100, sm_103, sm_110, sm_120, sm_121, avx2, avx512 and generic"
            ))),
        }
    }
}

/// How to compile a kernel. A [`Target`] converts into the plain options for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// The architecture.
    pub target: Target,
    /// Whether the launch may begin before its predecessor ends. The kernel then waits before its
    /// first access to anything but `Weights`. Always false before `sm_90`.
    pub dependent: bool,
}

impl Options {
    /// Asks for programmatic dependent launch, where the target has it.
    pub const fn dependent(self, dependent: bool) -> Self {
        Self { dependent: dependent && self.target.has_clusters(), ..self }
    }
}

impl From<Target> for Options {
    fn from(target: Target) -> Self {
        Self { target, dependent: false }
    }
}
