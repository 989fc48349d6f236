//! What differs between the devices: memory, loading and launching.

mod argument;
mod cpu;
mod cuda;
mod host_memory;
mod map_args;
mod sim;

use kdsl::{Program, Target};

pub(crate) use argument::{Argument, Arguments, Buffer, Encode};
pub(crate) use cpu::Cpu;
pub use cpu::host_isa;
pub(crate) use cuda::{Cuda, GraphExec, Launchable, Stream};
pub(crate) use host_memory::{HUGE_PAGE, HostBuffer, host_vec};
pub use host_memory::{check_host_memory, host_memory};
pub(crate) use map_args::{MAP_BYTES, MapArgs};
pub(crate) use sim::{Module as SimModule, Sim};

use crate::{
    Grid, Result,
    layout::Runs,
    toolchain::{Artifact, Image, Source},
};

/// What a device is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// `cuda`, `cpu` or `sim`.
    pub kind: &'static str,
    /// The GPU's or the CPU's name.
    pub name: String,
    /// What kernels are compiled for.
    pub target: Target,
    /// Units that run blocks side by side: threads of the pool, or multiprocessors. The simulator
    /// gives those of a typical card of its architecture.
    pub processors: usize,
    /// The memory that tensors can use.
    pub memory_bytes: usize,
    /// The last-level cache.
    pub cache_bytes: usize,
}

pub(crate) enum Backend {
    Cpu(Cpu),
    Cuda(Cuda),
    Sim(Sim),
}

/// A loaded kernel.
pub(crate) enum Module {
    Cpu(cpu::Module),
    Cuda(cuda::Module),
    Sim(sim::Module),
}

/// Frees an allocation when it is dropped.
pub(crate) type Owner = Box<dyn Send + Sync>;

/// Calls the method of the same name on whichever device this is.
macro_rules! on_each {
    ($backend:expr, $device:ident => $call:expr) => {
        match $backend {
            Backend::Cpu($device) => $call,
            Backend::Cuda($device) => $call,
            Backend::Sim($device) => $call,
        }
    };
}

/// `base` is always the address of memory of this device, `runs` lie within that memory,
/// and a slice is as long as the runs.
impl Backend {
    /// Zeroed memory, and its address.
    pub fn allocate(&self, bytes: usize) -> Result<(Owner, u64)> {
        on_each!(self, device => device.allocate(bytes))
    }

    pub fn read(&self, base: u64, runs: Runs, into: &mut [u8]) -> Result<()> {
        if into.is_empty() {
            return Ok(());
        }
        on_each!(self, device => device.read(base, runs, into))
    }

    pub fn write(&self, base: u64, runs: Runs, from: &[u8]) -> Result<()> {
        if from.is_empty() {
            return Ok(());
        }
        on_each!(self, device => device.write(base, runs, from))
    }

    pub fn poison(&self, base: u64, runs: Runs, byte: u8) -> Result<()> {
        on_each!(self, device => device.poison(base, runs, byte))
    }

    /// Copies from one allocation to another.
    ///
    /// # Safety
    /// `from` and `to` must each start `bytes` of this device's memory, which don't overlap.
    pub unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        match self {
            _ if bytes == 0 => Ok(()),
            // SAFETY: the caller's promise.
            Self::Cpu(cpu) => unsafe { cpu.copy(from, to, bytes) },
            // SAFETY: the caller's promise.
            Self::Cuda(cuda) => unsafe { cuda.copy(from, to, bytes) },
            Self::Sim(sim) => sim.copy(from, to, bytes),
        }
    }

    pub fn check_memory(&self, bytes: usize) -> Result<()> {
        match self {
            Self::Cuda(cuda) => cuda.check_memory(bytes),
            Self::Cpu(_) | Self::Sim(_) => check_host_memory(bytes),
        }
    }

    /// What this device loads.
    pub fn artifact(&self, target: Target) -> Artifact {
        match (self, target) {
            (Self::Sim(_), Target::Cuda(sm)) => Artifact::Ptx { sm, lines: true },
            (Self::Cuda(cuda), Target::Cuda(sm)) if !cuda.runs_cubin(sm) => {
                Artifact::Ptx { sm, lines: false }
            }
            _ => Artifact::native(target),
        }
    }

    pub fn load(&self, source: &Source, image: &Image) -> Result<Module> {
        image.warnings().for_each(|warning| log::warn!("{warning}"));
        match self {
            Self::Cpu(_) => cpu::Module::load(source, &image.bytes).map(Module::Cpu),
            Self::Cuda(cuda) => cuda.load(source, image).map(Module::Cuda),
            Self::Sim(_) => sim::Module::load(source, image).map(Module::Sim),
        }
    }

    /// Does now whatever the first launch of this shape would have to do.
    pub fn prepare(&self, module: &Module, grid: &Grid) -> Result<()> {
        match (self, module) {
            (Self::Cpu(cpu), _) => cpu.reserve_scratch(grid.shared_bytes),
            (_, Module::Cuda(module)) => module.opt_in(grid),
            _ => Ok(()),
        }
    }

    /// Launches a module of this device. `program` maps faults to lines of Rust.
    ///
    /// # Safety
    /// The kernel must be sound for this grid and these arguments, which are on this device.
    #[inline]
    pub unsafe fn launch<'a>(
        &self,
        module: &Module,
        grid: &Grid,
        args: impl Arguments<'a>,
        program: Option<&Program>,
        stream: Stream,
    ) -> Result<()> {
        match (self, module) {
            // SAFETY: the caller's promise.
            (Self::Cpu(cpu), Module::Cpu(module)) => unsafe { cpu.launch(module, grid, args) },
            // SAFETY: the caller's promise.
            (Self::Cuda(_), Module::Cuda(module)) => unsafe { module.launch(grid, args, stream) },
            (Self::Sim(sim), Module::Sim(module)) => sim.launch(module, grid, args, program),
            _ => unreachable!("a device launches only the modules that it loaded"),
        }
    }

    pub fn default_stream(&self) -> Stream {
        match self {
            Self::Cuda(cuda) => cuda.stream(),
            Self::Cpu(_) | Self::Sim(_) => Stream::NONE,
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        match self {
            Self::Cuda(cuda) => cuda.synchronize(),
            Self::Sim(sim) => sim.synchronize(),
            Self::Cpu(_) => Ok(()),
        }
    }
}
