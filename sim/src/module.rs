//! A parsed PTX module and its kernels.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::code::Kernel;
use crate::decode::{self, Symbols};
use crate::exec::{self, Job};
use crate::launch::Geometry;
use crate::ptx::{self, ast::Source, lines::LineTable};
use crate::variables::{self, Variable};
use crate::{Error, Launch, Memory, Report};

/// The size of the workspace that the driver gives `grid.sync()`: its length and an arrival count.
const WORKSPACE_BYTES: usize = 8;

/// A kernel parameter's place in [`Launch::params`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Its name in the PTX.
    pub name: String,
    /// Bytes from the start of the parameters.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

/// What a kernel's declaration says about launching it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The kernel's name.
    pub name: String,
    /// Its parameters, in order.
    pub params: Vec<Param>,
    /// Bytes of shared memory that it declares.
    pub static_shared_bytes: u32,
    /// The only block shape that it accepts (`.reqntid`).
    pub required_block: Option<[u32; 3]>,
    /// The most threads a block may have (`.maxntid`).
    pub max_threads: Option<u32>,
    /// Its cluster shape (`.reqnctapercluster`).
    pub cluster: Option<[u32; 3]>,
}

impl Entry {
    /// The size of all the parameters together.
    pub fn param_bytes(&self) -> usize {
        self.params.last().map_or(0, |param| param.offset + param.size)
    }

    /// Says what is wrong with a launch's shape or parameters, without running it.
    pub fn check(&self, launch: &Launch) -> Result<(), Error> {
        Geometry::new(launch, self).map(drop).map_err(Error::Launch)
    }

    /// Lays out arguments, each given as its little-endian bytes, for [`Launch::params`].
    pub fn pack(&self, args: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
        if args.len() != self.params.len() {
            let (name, wanted, given) = (&self.name, self.params.len(), args.len());
            let sizes: Vec<_> = self.params.iter().map(|param| param.size).collect();
            return Err(Error::Launch(format!(
                "`{name}` takes {wanted} arguments, not {given}: their sizes in bytes are {sizes:?}"
            )));
        }
        let mut bytes = vec![0; self.param_bytes()];
        for (index, (param, arg)) in self.params.iter().zip(args).enumerate() {
            let (arg, size) = (arg.as_ref(), param.size);
            if arg.len() != size {
                let (name, given) = (&self.name, arg.len());
                return Err(Error::Launch(format!(
                    "argument {index} of `{name}`, counting from 0, takes {size} bytes, not {given}"
                )));
            }
            bytes[param.offset..][..size].copy_from_slice(arg);
        }
        Ok(bytes)
    }
}

/// PTX that has been parsed and decoded, ready for any number of launches from any thread.
pub struct Module {
    /// Tells this module's variables from another's in a [`Memory`].
    id: u64,
    kernels: Vec<Kernel>,
    refused: Vec<decode::Refusal>,
    variables: Vec<Variable>,
    lines: LineTable,
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries()).finish()
    }
}

impl Module {
    /// Parses PTX text. What is malformed or unsupported is an [`Error::Ptx`] with its line. If
    /// some kernels can still be run, this succeeds, and [`Module::entry`] and [`Module::launch`]
    /// give the error for each of the others.
    pub fn parse(ptx: &str) -> Result<Self, Error> {
        Self::decode(ptx::parse(ptx, ptx::MAX_BYTES)?, |_| true)
    }

    /// Like [`Module::parse`], but decodes one kernel alone, so it is quicker and takes a longer
    /// text.
    pub fn parse_entry(ptx: &str, entry: &str) -> Result<Self, Error> {
        let source = ptx::parse(ptx, ptx::MAX_BYTES_FOR_ONE)?;
        let names = || source.functions.iter().filter(|one| one.is_entry).map(|one| one.name);
        if !names().any(|name| name == entry) {
            return Err(no_kernel(entry, names()));
        }
        Self::decode(source, |name| name == entry)
    }

    fn decode(source: Source<'_>, wanted: impl Fn(&str) -> bool) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (symbols, mut kernels, mut refused) = (Symbols::of(&source), Vec::new(), Vec::new());
        for kernel in decode::kernels(&source, &symbols, wanted)? {
            match kernel {
                Ok(kernel) => kernels.push(kernel),
                Err(refusal) => refused.push(refusal),
            }
        }
        if kernels.is_empty() && !refused.is_empty() {
            return Err(refused.swap_remove(0).1);
        }
        let variables = source.variables.iter().map(|one| Variable::new(one, &symbols)).collect();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Ok(Self { id, kernels, refused, variables, lines: source.lines })
    }

    /// The module's kernels that can be run, in order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.kernels.iter().map(|kernel| &kernel.entry)
    }

    /// The kernel called `name`. The error lists the names that there are.
    pub fn entry(&self, name: &str) -> Result<&Entry, Error> {
        self.kernel(name).map(|kernel| &kernel.entry)
    }

    fn kernel(&self, name: &str) -> Result<&Kernel, Error> {
        self.kernels.iter().find(|kernel| kernel.entry.name == name).ok_or_else(|| {
            match self.refused.iter().find(|(refused, _)| refused == name) {
                Some((_, error)) => error.clone(),
                None => no_kernel(name, self.entries().map(|entry| &*entry.name)),
            }
        })
    }

    /// Runs a kernel to its end. The kernel's faults are in the report: `Err` means that it
    /// couldn't be run.
    pub fn launch(
        &self,
        entry: &str,
        launch: &Launch,
        memory: &mut Memory,
    ) -> Result<Report, Error> {
        let kernel = self.kernel(entry)?;
        let geometry = Geometry::new(launch, &kernel.entry).map_err(Error::Launch)?;
        if !memory.variables.contains_key(&self.id) {
            let addresses = variables::load(&self.variables, memory)?;
            memory.variables.insert(self.id, addresses);
        }
        let variables = &memory.variables[&self.id].clone();
        let workspace = match launch.cooperative {
            true => memory.allocate_zeroed("the workspace of `grid.sync()`", WORKSPACE_BYTES)?,
            false => 0,
        };
        let report = exec::run(
            Job { kernel, lines: &self.lines, launch, geometry, variables, workspace },
            memory,
        );
        if launch.cooperative {
            memory.free(workspace)?;
        }
        report
    }
}

fn no_kernel<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let names: Vec<_> = known.map(|name| format!("`{name}`")).collect();
    let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    Error::Launch(format!("there is no kernel `{name}`; the module has {known}"))
}
