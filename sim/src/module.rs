//! A parsed PTX module and its kernels.

use crate::{Error, Launch, Memory, Report};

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

    /// Lays out arguments, each given as its little-endian bytes, for [`Launch::params`].
    pub fn pack(&self, args: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
        if args.len() != self.params.len() {
            let (name, wanted, given) = (&self.name, self.params.len(), args.len());
            return Err(Error::Launch(format!("`{name}` takes {wanted} arguments, not {given}")));
        }
        let mut bytes = vec![0; self.param_bytes()];
        for (index, (param, arg)) in self.params.iter().zip(args).enumerate() {
            let (arg, size) = (arg.as_ref(), param.size);
            if arg.len() != size {
                let (name, given) = (&self.name, arg.len());
                return Err(Error::Launch(format!(
                    "argument {index} of `{name}` takes {size} bytes, not {given}"
                )));
            }
            bytes[param.offset..][..size].copy_from_slice(arg);
        }
        Ok(bytes)
    }
}

/// PTX that has been parsed and decoded, ready for any number of launches from any thread.
#[derive(Debug)]
pub struct Module {
    entries: Vec<Entry>,
}

impl Module {
    /// Parses PTX text. Anything malformed or unsupported is an [`Error::Ptx`] with its line.
    pub fn parse(_ptx: &str) -> Result<Self, Error> {
        Err(Error::ptx(1, "the interpreter is not written yet"))
    }

    /// The module's kernels, in order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    /// The kernel called `name`. The error lists the names that there are.
    pub fn entry(&self, name: &str) -> Result<&Entry, Error> {
        self.entries().find(|entry| entry.name == name).ok_or_else(|| Error::Launch(name.into()))
    }

    /// Runs a kernel to its end. What the kernel does wrong is in the report, and is no `Err`.
    pub fn launch(
        &self,
        entry: &str,
        _launch: &Launch,
        _memory: &mut Memory,
    ) -> Result<Report, Error> {
        self.entry(entry).map(|_| Report::default())
    }
}
