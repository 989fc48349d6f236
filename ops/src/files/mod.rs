//! Tensor files. Only headers and the tensors in use are read, so one tensor of a large checkpoint
//! costs only itself.

mod gguf;
mod overwrite;
mod safetensors;
mod shard;
mod sharding;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use kdsl::MAX_RANK;

use self::{gguf::Split, shard::Shard};
pub use self::{
    overwrite::{check_output, check_store},
    safetensors::save,
    shard::Stored,
};
use crate::harness::HostTensor;

/// What a clone made without Git LFS has in place of a large file starts with this.
const LFS_START: &str = "version ";
const LFS_ADVICE: &str = "it is a Git LFS pointer; fetch the file with `git lfs pull`";

/// A checkpoint: one safetensors or GGUF file, or the shards of either.
pub struct TensorFile {
    path: PathBuf,
    /// The shard that has each tensor.
    shard_of: IndexMap<String, PathBuf>,
    /// The shards whose headers have been read. An index's are read only as they are needed.
    opened: IndexMap<PathBuf, Shard>,
    /// The shards of a split GGUF that aren't there, whose tensors are then unknown.
    missing: Vec<PathBuf>,
}

impl TensorFile {
    /// Opens a file, a safetensors index, any shard of a split GGUF, or a folder with one of those.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = Self::open_in_part(path)?;
        match file.missing_shards() {
            Some(missing_shards) => {
                bail!("can't read all of {}: {missing_shards}", file.path.display())
            }
            None => Ok(file),
        }
    }

    /// The same, for finding tensors by name: the shards that don't have them need not be there.
    pub fn open_in_part(path: &Path) -> anyhow::Result<Self> {
        let path = if path.is_dir() { &sharding::checkpoint_in(path)? } else { path };
        let mut file = Self {
            path: path.into(),
            shard_of: IndexMap::new(),
            opened: IndexMap::new(),
            missing: Vec::new(),
        };
        if sharding::is_index(path) {
            file.shard_of = sharding::read_index(path)?;
            return Ok(file);
        }
        let named = Shard::open(path)?;
        match named.split {
            Split { count: 0 | 1, .. } => file.add(named)?,
            split => file.add_split(split)?,
        }
        Ok(file)
    }

    fn add_split(&mut self, split: Split) -> anyhow::Result<()> {
        for (path, index) in sharding::split_paths(&self.path, split)?.into_iter().zip(0..) {
            if !path.exists() {
                self.missing.push(path);
                continue;
            }
            let shard = Shard::open(&path)?;
            ensure!(
                shard.split == Split { index, ..split },
                "{} is named as shard {} of {}, but its header says {} of {}",
                path.display(),
                index + 1,
                split.count,
                shard.split.index + 1,
                shard.split.count.max(1)
            );
            self.add(shard)?;
        }
        Ok(())
    }

    fn add(&mut self, shard: Shard) -> anyhow::Result<()> {
        for name in shard.entries.keys() {
            if let Some(other) = self.shard_of.insert(name.clone(), shard.path.clone()) {
                bail!("`{name}` is both in {} and in {}", other.display(), shard.path.display());
            }
        }
        self.opened.insert(shard.path.clone(), shard);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.shard_of.keys().map(String::as_str)
    }

    /// All of its files, whether or not they are read.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let shards = self.shard_of.values().chain(self.opened.keys());
        [&self.path].into_iter().chain(shards).unique().cloned()
    }

    /// Reads the tensor of this name.
    pub fn tensor(&self, name: &str) -> anyhow::Result<HostTensor> {
        self.find(name)?.read()
    }

    /// The tensor of this name, or for `NAME[I]` slice I of its first dimension.
    pub fn find(&self, name: &str) -> anyhow::Result<Stored> {
        let (mut whole, mut indices) = (name, Vec::new());
        while !self.shard_of.contains_key(whole) {
            let sliced = whole.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
            let (rest, index) = sliced.ok_or_else(|| self.no_such_tensor(whole))?;
            indices.push(index);
            whole = rest;
        }
        let tensor = indices.into_iter().rev().try_fold(self.whole(whole)?, Stored::slice)?;
        let (rank, path) = (tensor.layout.shape.len(), self.path.display());
        ensure!(
            rank <= MAX_RANK,
            "`{name}` in {path} has {rank} dimensions; the limit is {MAX_RANK}"
        );
        tensor.check_length()?;
        Ok(tensor)
    }

    fn whole(&self, name: &str) -> anyhow::Result<Stored> {
        let shard_path = &self.shard_of[name];
        if let Some(shard) = self.opened.get(shard_path) {
            return shard.find(name);
        }
        let listed = || format!("{} lists `{name}`", self.path.display());
        ensure!(
            shard_path.exists(),
            "{}, but its shard {} is missing",
            listed(),
            shard_path.display()
        );
        Shard::open(shard_path).and_then(|shard| shard.find(name)).with_context(listed)
    }

    /// Says which shards are missing, if any are.
    fn missing_shards(&self) -> Option<String> {
        let first = self.missing.first()?.display();
        Some(match self.missing.len() - 1 {
            0 => format!("the shard {first} is missing"),
            more => format!("the shard {first} is missing, and {more} more"),
        })
    }

    /// Lists the names most like the missing one, since a checkpoint has thousands.
    fn no_such_tensor(&self, name: &str) -> anyhow::Error {
        const SHOWN: usize = 12;
        if let Some(missing_shards) = self.missing_shards() {
            return anyhow!("`{name}` is in no shard that is there, and {missing_shards}");
        }
        let likeness = |other: &&str| std::cmp::Reverse((1e3 * strsim::jaro(name, other)) as u32);
        let nearest = self.names().sorted_by_cached_key(likeness).take(SHOWN).join(", ");
        let others = match self.shard_of.len() {
            0 => "it is empty".into(),
            1..=SHOWN => format!("it has {nearest}"),
            count => format!("the nearest of its {count} are {nearest}"),
        };
        anyhow!("{} has no tensor `{name}`; {others}", self.path.display())
    }
}

#[cfg(feature = "models")]
impl TensorFile {
    /// Opens it for reading every tensor, so each shard's header is read once.
    pub fn open_whole(path: &Path) -> anyhow::Result<Self> {
        let mut file = Self::open(path)?;
        let unread = file
            .shard_of
            .values()
            .unique()
            .filter(|&shard_path| !file.opened.contains_key(shard_path));
        for shard_path in unread.cloned().collect_vec() {
            file.opened.insert(shard_path.clone(), Shard::open(&shard_path)?);
        }
        Ok(file)
    }

    pub fn has(&self, name: &str) -> bool {
        self.shard_of.contains_key(name)
    }

    /// Some keys of a GGUF file's metadata, or `None` for safetensors.
    pub fn metadata(
        &self,
        keeps: impl Fn(&str) -> bool,
    ) -> anyhow::Result<Option<serde_json::Map<String, serde_json::Value>>> {
        let Some(first) = self.opened.values().next().filter(|shard| shard.is_gguf) else {
            return Ok(None);
        };
        let read =
            || gguf::read(std::io::BufReader::new(std::fs::File::open(&first.path)?), &keeps);
        Ok(Some(read().with_context(|| format!("can't read {}", first.path.display()))?.metadata))
    }
}

#[cfg(test)]
mod tests {
    use kdsl::DType;

    use super::*;
    use crate::harness::Layout;

    #[test]
    fn a_file_that_shrinks_while_in_use_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shrinks");
        let layout = Layout { dtype: DType::U8, shape: vec![1 << 16] };
        save(&path, [("w", &HostTensor::new(layout, vec![7; 1 << 16]))]).unwrap();
        let found = TensorFile::open(&path).unwrap().find("w").unwrap();
        let before = found.read().unwrap();
        std::fs::write(&path, "").unwrap();
        assert_eq!(before.bytes(), [7; 1 << 16]);
        let message = found.read().unwrap_err().to_string();
        assert!(message.ends_with("shrinks was truncated before `w` could be read"), "{message}");
    }
}
