//! One safetensors or GGUF file, and a tensor within it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail, ensure};
use indexmap::IndexMap;
use kdsl_runtime::support::check_host_memory;

use super::{gguf, gguf::Split, safetensors};
use crate::harness::{HostTensor, Layout};

pub(super) type Entries = IndexMap<String, Entry>;

/// Where a tensor lies in its file.
pub(super) struct Entry {
    /// Its layout, or the name of a type that kdsl doesn't have.
    pub layout: Result<Layout, String>,
    pub block_format: Option<&'static str>,
    pub offset: u64,
}

/// A file whose header has been read.
pub(super) struct Shard {
    pub path: PathBuf,
    pub entries: Entries,
    pub split: Split,
    #[cfg_attr(not(feature = "models"), expect(dead_code))]
    pub is_gguf: bool,
    file: Arc<File>,
}

impl Shard {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            // Opening a pipe would wait for its writer.
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            let file = File::open(path)?;
            let mut reader = BufReader::new(&file);
            let is_gguf = reader.fill_buf()?.starts_with(b"GGUF");
            let (entries, split) = match is_gguf {
                true => {
                    gguf::read(reader, &|_| false).map(|header| (header.entries, header.split))?
                }
                false => (safetensors::entries(reader)?, Split::default()),
            };
            Ok(Self { path: path.into(), entries, split, is_gguf, file: Arc::new(file) })
        };
        open().with_context(|| format!("can't read {}", path.display()))
    }

    pub fn find(&self, name: &str) -> anyhow::Result<Stored> {
        let path = self.path.display();
        let entry =
            self.entries.get(name).with_context(|| format!("{path} has no tensor `{name}`"))?;
        let layout = entry.layout.clone().map_err(|dtype| {
            anyhow!("`{name}` in {path} has the type {dtype}, which is not supported")
        })?;
        Ok(Stored {
            layout,
            block_format: entry.block_format,
            name: name.into(),
            path: self.path.clone(),
            file: self.file.clone(),
            offset: entry.offset,
        })
    }
}

/// A tensor that has been found, and not yet read.
#[derive(Clone)]
pub struct Stored {
    pub layout: Layout,
    /// The block format of a quantised weight, such as `q4_k`. Its layout is then rows of bytes.
    pub block_format: Option<&'static str>,
    name: String,
    path: PathBuf,
    file: Arc<File>,
    offset: u64,
}

impl Stored {
    /// One slice of the first dimension, which `index` gives as the user typed it.
    pub(super) fn slice(mut self, index: &str) -> anyhow::Result<Self> {
        let whole = format!("`{}` in {}", self.name, self.path.display());
        // The last dimension of a quantised tensor counts bytes of blocks, and so can't be sliced.
        let kept = usize::from(self.block_format.is_some());
        ensure!(self.layout.shape.len() > kept, "{whole} has no dimension to take [{index}] of");
        let count = self.layout.shape.remove(0);
        let Some(at) = index.trim().parse().ok().filter(|&at: &usize| at < count) else {
            bail!("{whole} has {count} slices, numbered from 0, and [{index}] is none of them");
        };
        self.offset = self.offset.saturating_add(at.saturating_mul(self.layout.bytes()) as u64);
        self.name += &format!("[{at}]");
        Ok(self)
    }

    /// These rows, as a matrix. A row is its last dimension.
    #[cfg(feature = "models")]
    pub fn rows(&self, rows: std::ops::Range<usize>) -> Self {
        let (mut part, row) = (self.clone(), self.layout.shape.last().copied().unwrap_or(1));
        part.layout.shape = vec![rows.len(), row];
        part.offset += (rows.start * row * self.layout.dtype.size()) as u64;
        part
    }

    /// Fails unless the file holds all of the tensor.
    pub(super) fn check_length(&self) -> anyhow::Result<()> {
        let end = self.offset.saturating_add(self.layout.bytes() as u64);
        let (size, name, path) = (self.file.metadata()?.len(), &self.name, self.path.display());
        ensure!(
            end <= size,
            "{path} is truncated: `{name}` ends at byte {end}, and the file at {size}"
        );
        Ok(())
    }

    /// Copies it into memory. A mapping would end in SIGBUS if the file shrank while in use.
    pub fn read(&self) -> anyhow::Result<HostTensor> {
        let failed = || format!("can't read `{}` of {}", self.name, self.path.display());
        check_host_memory(self.layout.bytes()).with_context(failed)?;
        let mut bytes = vec![0; self.layout.bytes()];
        let read = self.file.read_exact_at(&mut bytes, self.offset);
        if read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof) {
            bail!("{} was truncated before `{}` could be read", self.path.display(), self.name);
        }
        read.with_context(failed)?;
        Ok(HostTensor::new(self.layout.clone(), bytes))
    }
}
