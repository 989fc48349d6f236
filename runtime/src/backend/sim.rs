//! The simulator, behind the same interface as a real device.

use std::{
    io::{self, Write},
    mem,
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use kdsl::{Program, Role, Target};
use kdsl_sim::{Counters, FaultKind, Memory, Report, SourceLine};

use super::{Argument, Arguments, Backend, Buffer, DeviceInfo, MapArgs, Owner, host_memory};
use crate::{
    Card, Error, Fault, Grid, Result,
    layout::{Layout, Runs},
    toolchain::{Image, Source},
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
        // Weights that the preceding launch writes may not be read before the dependent-launch wait.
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

pub(crate) struct Module {
    ptx: kdsl_sim::Module,
    entry: String,
    symbol: String,
    file: String,
    /// The folder of the source's project.
    folder: Option<PathBuf>,
    suppressed: Vec<[SourceLine; 2]>,
}

impl Module {
    pub fn load(source: &Source, image: &Image) -> Result<Self> {
        let symbol = image.symbol(source).to_owned();
        let ptx = kdsl_sim::Module::parse_entry(&String::from_utf8_lossy(&image.bytes), &symbol);
        let ptx = ptx.map_err(|error| match error {
            kdsl_sim::Error::Ptx { .. } => Error::Compile(format!("{}: {error}", source.file)),
            other => other.into(),
        })?;
        let folder = source.project.as_ref().map(|scanned| scanned.project.folder.clone());
        let Source { entry, file, suppressed, .. } = source;
        Ok(Self {
            ptx,
            entry: entry.clone(),
            symbol,
            file: file.clone(),
            folder,
            suppressed: suppressed.clone(),
        })
    }

    /// The simulator's description of a launch, given the `value` of each argument.
    pub fn prepare<'a, A: Argument<'a>>(
        &self,
        grid: &Grid,
        args: impl Iterator<Item = A> + Clone,
        value: impl Fn(A) -> u64,
    ) -> Result<kdsl_sim::Launch> {
        let bytes = args.clone().map(|arg| {
            let mut own = Vec::new();
            arg.write(&value, MapArgs::simulated, &mut own).map(|()| own)
        });
        let params = self.ptx.entry(&self.symbol)?.pack(&bytes.collect::<Result<Vec<_>>>()?);
        let params = params.map_err(|error| self.demangled(error))?;
        let mut launch = kdsl_sim::Launch::new(grid.blocks, grid.threads, params);
        launch.cluster = Some(grid.cluster).filter(|&cluster| cluster != [1; 3]);
        launch.suppressed.clone_from(&self.suppressed);
        launch.shared_bytes = grid.shared_bytes as u32;
        (launch.dependent, launch.cooperative) = (grid.dependent, grid.cooperative);
        if let Ok(steps) = std::env::var("KDSL_SIM_STEPS") {
            let invalid =
                |_| Error::Invalid(format!("KDSL_SIM_STEPS must be a whole number, not `{steps}`"));
            launch.step_limit = steps.trim().parse().map_err(invalid)?;
        }
        for arg in args.flat_map(Argument::leaves) {
            if let Some(Buffer { role: Role::Weights, layout, .. }) = arg.buffer() {
                launch.weights.push(span(value(arg), layout));
            }
        }
        Ok(launch)
    }

    pub fn run(&self, launch: &kdsl_sim::Launch, memory: &mut Memory) -> Result<Report> {
        self.ptx.launch(&self.symbol, launch, memory).map_err(|error| self.demangled(error))
    }

    /// The error, with the entry's source name in place of its mangled symbol.
    fn demangled(&self, error: kdsl_sim::Error) -> Error {
        match error {
            kdsl_sim::Error::Launch(message) => {
                Error::Invalid(message.replace(&self.symbol, &self.entry))
            }
            other => other.into(),
        }
    }

    /// Fails with the report's faults, if it has any.
    pub fn check(&self, report: &Report, program: Option<&Program>) -> Result<()> {
        let describe = |mut fault: kdsl_sim::Fault| {
            fault
                .accesses
                .iter_mut()
                .for_each(|access| self.locate(&mut access.site.source, program));
            Fault { kind: fault.kind.name(), message: fault.to_string() }
        };
        if let count @ 1.. = report.suppressed.len() {
            log::info!(
                "`{}` has suppressed races between {count} pairs of instructions",
                self.entry
            );
        }
        let faults: Vec<_> = report.faults.iter().cloned().map(describe).collect();
        if faults.is_empty() { Ok(()) } else { Err(Error::Faults(faults)) }
    }

    /// Turns lines of emitted CUDA into the line of Rust behind them, and drops the folders
    /// that compilers put before a file's name.
    fn locate(&self, lines: &mut Vec<SourceLine>, program: Option<&Program>) {
        let origin = lines.iter().rev().find_map(|line| program?.origin(line.line as usize));
        if let Some(origin) = origin {
            *lines = vec![SourceLine { file: origin.file().into(), line: origin.line() }];
        }
        for line in lines {
            let path = Path::new(&line.file);
            let in_project = self.folder.as_ref().and_then(|folder| path.strip_prefix(folder).ok());
            let in_toolkit = line.file.rsplit_once("/include/").map(|(_, header)| header.into());
            let short = path.ends_with(&self.file).then(|| self.file.clone());
            let short = short.or(in_project.map(|path| path.display().to_string()));
            line.file =
                short.or(in_toolkit.filter(|_| origin.is_none())).unwrap_or(line.file.clone());
        }
    }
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
