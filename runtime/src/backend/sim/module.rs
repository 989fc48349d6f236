//! A kernel's parsed PTX: describing its launch to the simulator, and placing its faults.

use std::path::{Path, PathBuf};

use kdsl::{Program, Role};
use kdsl_sim::{Memory, Report, SourceLine};

use super::span;
use crate::{
    Error, Fault, Grid, Result,
    backend::{Argument, Buffer, MapArgs},
    toolchain::{Image, Source},
};

pub(crate) struct Module {
    ptx: kdsl_sim::Module,
    pub(super) entry: String,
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
            let pairs = if count == 1 { "pair" } else { "pairs" };
            log::info!(
                "`{}` has suppressed races between {count} {pairs} of instructions",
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
