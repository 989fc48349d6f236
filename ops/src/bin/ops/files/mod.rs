//! Tensor files. Only the header is read, and only the tensors in use are mapped, so one tensor of
//! a large checkpoint costs only itself.

mod gguf;
mod safetensors;

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use kdsl::MAX_RANK;
use kdsl_ops::harness::{HostTensor, Layout};
use memmap2::MmapOptions;

pub use self::safetensors::save;

/// A safetensors or GGUF file.
pub struct TensorFile {
    path: PathBuf,
    file: File,
    entries: IndexMap<String, Entry>,
}

/// Where a tensor lies in its file.
struct Entry {
    /// Its layout, or the name of a type that kdsl doesn't have.
    layout: Result<Layout, String>,
    /// The block format of a quantised weight, which is then laid out as rows of bytes.
    block_format: Option<&'static str>,
    offset: u64,
}

impl TensorFile {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            let file = File::open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            let mut reader = BufReader::new(&file);
            let entries = match reader.fill_buf()?.starts_with(b"GGUF") {
                true => gguf::entries(reader)?,
                false => safetensors::entries(reader)?,
            };
            Ok(Self { path: path.into(), file, entries })
        };
        open().with_context(|| format!("can't read {}", path.display()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The block format of a quantised tensor, such as `q4_k`.
    pub fn block_format(&self, name: &str) -> Option<&'static str> {
        self.entries.get(name)?.block_format
    }

    /// Maps the tensor of this name.
    pub fn tensor(&self, name: &str) -> anyhow::Result<HostTensor> {
        let path = self.path.display();
        let entry = self.entries.get(name).ok_or_else(|| self.lacks(name))?;
        let layout = entry.layout.clone().map_err(|dtype| {
            anyhow!("`{name}` in {path} has the type {dtype}, which is not supported")
        })?;
        let rank = layout.shape.len();
        ensure!(
            rank <= MAX_RANK,
            "`{name}` in {path} has {rank} dimensions; the limit is {MAX_RANK}"
        );
        let end = entry.offset.saturating_add(layout.bytes() as u64);
        let size = self.file.metadata()?.len();
        ensure!(
            end <= size,
            "{path} is truncated: `{name}` ends at byte {end}, and the file at {size}"
        );
        if layout.bytes() == 0 {
            return Ok(HostTensor::new(layout, Vec::new()));
        }
        // SAFETY: the mapping is only read, as plain bytes. As with any mapped file, nothing may
        // rewrite it in place meanwhile; `--out` replaces a file by renaming, which is harmless.
        let mapped =
            unsafe { MmapOptions::new().offset(entry.offset).len(layout.bytes()).map(&self.file) };
        let mapped = mapped.with_context(|| format!("can't map `{name}` of {path}"))?;
        Ok(HostTensor::shared(layout, Arc::new(mapped)))
    }

    /// Lists the names most like the missing one, since a checkpoint has thousands.
    fn lacks(&self, name: &str) -> anyhow::Error {
        const SHOWN: usize = 12;
        let likeness = |other: &&str| std::cmp::Reverse((1e3 * strsim::jaro(name, other)) as u32);
        let nearest = self.names().sorted_by_cached_key(likeness).take(SHOWN).join(", ");
        let others = match self.entries.len() {
            0 => "it is empty".into(),
            1..=SHOWN => format!("it has {nearest}"),
            count => format!("the nearest of its {count} are {nearest}"),
        };
        anyhow!("{} has no tensor `{name}`; {others}", self.path.display())
    }
}
