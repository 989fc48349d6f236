//! The simulator, behind the same interface as a real device.

mod module;

use std::{
    io::{self, Write},
    mem,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use kdsl::{Program, Role, Target};
use kdsl_sim::{Counters, FaultKind, Memory, Report};

pub(crate) use module::Module;

use super::{Argument, Arguments, Backend, Buffer, DeviceInfo, Owner, host_memory};
use crate::{
    Card, Error, Grid, Result,
    layout::{Layout, Runs},
    util::{lock, size},
};

pub(crate) struct Sim {
    memory: Arc<Mutex<Memory>>,
    /// Launches, and their counters.
    counted: Mutex<(u64, Counters)>,
    /// The last launch, until something waits for it: on a GPU it might still be running.
    running: Mutex<Running>,
}

#[derive(Default)]
struct Running {
    entry: String,
    /// The address and layout of each output that it stored to.
    written: Vec<(u64, Layout)>,
}

impl Running {
    fn new(entry: &str, buffers: &[Buffer<'_>], report: &Report) -> Self {
        let stored = report.traffic.iter().filter(|traffic| traffic.store_bytes > 0);
        let written = buffers.iter().filter(|buffer| {
            let allocation = buffer.address - buffer.layout.offset as u64;
            buffer.role == Role::Out && stored.clone().any(|traffic| traffic.address == allocation)
        });
        let written = written.map(|buffer| (buffer.address, *buffer.layout)).collect();
        Self { entry: entry.into(), written }
    }

    fn writes(&self, buffer: &Buffer<'_>) -> bool {
        let overlaps =
            |(at, layout): &(u64, Layout)| layout.may_overlap(*at, buffer.layout, buffer.address);
        self.written.iter().any(overlaps)
    }
}

fn span(address: u64, layout: &Layout) -> Range<u64> {
    address..address + layout.span() as u64
}

struct Allocation {
    memory: Arc<Mutex<Memory>>,
    address: u64,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        lock(&self.memory).free(self.address).ok();
    }
}

impl Sim {
    pub fn open(target: Target) -> (Backend, DeviceInfo) {
        let info = DeviceInfo {
            kind: "sim",
            name: "PTX simulator".into(),
            target,
            processors: Card::for_target(target).processors,
            memory_bytes: host_memory(),
            cache_bytes: 0,
        };
        let (memory, counted, running) = Default::default();
        (Backend::Sim(Self { memory, counted, running }), info)
    }

    pub fn synchronize(&self) -> Result<()> {
        drop(self.idle());
        Ok(())
    }

    /// Locks the memory for the host. On a GPU each host access synchronises, so this does too.
    fn idle(&self) -> MutexGuard<'_, Memory> {
        let memory = lock(&self.memory);
        lock(&self.running).written.clear();
        memory
    }

    pub fn take_counters(&self) -> (u64, Counters) {
        mem::take(&mut lock(&self.counted))
    }

    pub fn allocate(&self, bytes: usize) -> Result<(Owner, u64)> {
        let address = self.idle().allocate_zeroed("a tensor", bytes)?;
        Ok((Box::new(Allocation { memory: self.memory.clone(), address }), address))
    }

    pub fn read(&self, base: u64, runs: Runs, into: &mut [u8]) -> Result<()> {
        let memory = self.idle();
        for (offset, into) in runs.offsets().zip(into.chunks_exact_mut(runs.length)) {
            into.copy_from_slice(memory.read(base + offset as u64, into.len())?);
        }
        Ok(())
    }

    pub fn write(&self, base: u64, runs: Runs, from: &[u8]) -> Result<()> {
        let mut memory = self.idle();
        for (offset, from) in runs.offsets().zip(from.chunks_exact(runs.length)) {
            memory.write(base + offset as u64, from)?;
        }
        Ok(())
    }

    pub fn poison(&self, base: u64, runs: Runs, byte: u8) -> Result<()> {
        let mut memory = self.idle();
        for address in runs.offsets().map(|offset| base + offset as u64) {
            fill(&mut memory, address, runs.length, byte)?;
            memory.undefine(address, runs.length)?;
        }
        Ok(())
    }

    pub fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        let mut memory = self.idle();
        for offset in (0..bytes).step_by(PIECE) {
            let piece = memory.read(from + offset as u64, PIECE.min(bytes - offset))?;
            let piece = piece.to_vec();
            memory.write(to + offset as u64, &piece)?;
        }
        Ok(())
    }

    pub fn launch<'a>(
        &self,
        module: &Module,
        grid: &Grid,
        args: impl Arguments<'a>,
        program: Option<&Program>,
    ) -> Result<()> {
        let mut launch = module.prepare(grid, args.clone(), Argument::bits)?;
        let buffers = args.flat_map(Argument::leaves).filter_map(Argument::buffer);
        let buffers: Vec<_> = buffers.filter(|buffer| !buffer.layout.is_empty).collect();
        let mut memory = lock(&self.memory);
        let previous = mem::take(&mut *lock(&self.running));
        // Weights that the preceding launch writes can't be read before the dependent-launch wait.
        let weights = buffers.iter().filter(|buffer| buffer.role == Role::Weights);
        let (unready, ready): (Vec<&Buffer<'_>>, _) = weights.partition(|one| previous.writes(one));
        launch.weights = ready.iter().map(|buffer| span(buffer.address, buffer.layout)).collect();
        for buffer in &buffers {
            memory.rename(buffer.address, buffer.name)?;
        }
        let report = module.run(&launch, &mut memory)?;
        *lock(&self.running) = Running::new(&module.entry, &buffers, &report);
        drop(memory);
        let mut counted = lock(&self.counted);
        counted.0 += 1;
        counted.1 += report.counters;
        // A closed stderr is no fault of the kernel's.
        io::stderr().write_all(report.printed.as_bytes()).ok();
        let mut outcome = module.check(&report, program);
        if let Err(Error::Faults(faults)) = &mut outcome {
            let early = faults.iter_mut().filter(|f| f.kind == FaultKind::EarlyAccess.name());
            for fault in early {
                fault.message.extend(unready.iter().map(|Buffer { name, .. }| {
                    format!(
                        "\n  `{name}` is passed as weights, but the preceding launch, `{}`, writes \
                         it: synchronise between the two, or make it an ordinary input",
                        previous.entry
                    )
                }));
            }
        }
        outcome
    }

    /// How many of `count` adjacent elements of `size` bytes are still uninitialised.
    pub fn count_undefined(&self, address: u64, count: usize, size: usize) -> Result<usize> {
        Ok(self.idle().count_undefined(address, count, size)?)
    }
}

/// Bytes moved at a time, so that a large tensor needs no second copy on the host.
const PIECE: usize = 1 << 16;

fn fill(memory: &mut Memory, address: u64, bytes: usize, value: u8) -> Result<()> {
    let piece = vec![value; PIECE.min(bytes)];
    for offset in (0..bytes).step_by(PIECE) {
        memory.write(address + offset as u64, &piece[..PIECE.min(bytes - offset)])?;
    }
    Ok(())
}

impl From<kdsl_sim::Error> for Error {
    fn from(error: kdsl_sim::Error) -> Self {
        match error {
            kdsl_sim::Error::OutOfMemory(_) => {
                Self::OutOfMemory(format!("{error}; the limit here is {}", size(host_memory())))
            }
            kdsl_sim::Error::Ptx { .. } => Self::Compile(error.to_string()),
            _ => Self::Invalid(error.to_string()),
        }
    }
}
