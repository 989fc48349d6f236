//! Which files make up a checkpoint: a model's folder, a safetensors index, a split GGUF.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::{LFS_ADVICE, LFS_START, gguf::Split};

/// A model with half a million tensors has an index of 60 MB.
const MAX_INDEX_BYTES: u64 = 256 << 20;
const INDEX: &str = ".safetensors.index.json";

/// The checkpoint in a model's folder: the one that transformers would load, or else the only one.
pub(super) fn checkpoint_in(folder: &Path) -> anyhow::Result<PathBuf> {
    let place = folder.display();
    let entries = fs::read_dir(folder).with_context(|| format!("can't read {place}"))?;
    // A hidden file is no model: macOS leaves a `._` beside each file that it copies.
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let names = names.filter(|name| !name.starts_with('.')).sorted().collect_vec();
    let usual = ["model.safetensors", "model.safetensors.index.json"];
    if let Some(name) = usual.iter().find(|&usual| names.iter().any(|name| name == usual)) {
        return Ok(folder.join(name));
    }
    let is_indexed = |name: &str| {
        let stem = numbered(name, ".safetensors").map(|(stem, ..)| stem);
        stem.is_some_and(|stem| names.contains(&format!("{stem}{INDEX}")))
    };
    let found = names
        .iter()
        .filter(|name| [INDEX, ".safetensors", ".gguf"].iter().any(|end| name.ends_with(end)))
        .filter(|name| !is_indexed(name))
        .unique_by(|name| {
            numbered(name, ".gguf").map(|(stem, _, count)| (stem, count)).ok_or(*name)
        })
        .collect_vec();
    let is_shard = |name: &&String| numbered(name, ".safetensors").is_some();
    match found[..] {
        [] => bail!("{place} has no safetensors or GGUF file"),
        _ if found.iter().all(is_shard) => bail!(
            "{place} has shards such as {}, but no *{INDEX}; fetch that, or name one shard",
            found[0]
        ),
        [only] => Ok(folder.join(only)),
        _ => bail!("{place} has several checkpoints; name one of {}", found.iter().join(", ")),
    }
}

pub(super) fn is_index(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Each tensor of a safetensors index, with the path of its shard.
pub(super) fn read_index(path: &Path) -> anyhow::Result<IndexMap<String, PathBuf>> {
    let text = kdsl_cases::read_text_up_to(path, MAX_INDEX_BYTES).context("can't read an index")?;
    parse_index(&text, path.parent().unwrap_or(path))
        .with_context(|| format!("can't read the index {}", path.display()))
}

fn parse_index(text: &str, folder: &Path) -> anyhow::Result<IndexMap<String, PathBuf>> {
    ensure!(!text.starts_with(LFS_START), LFS_ADVICE);
    let mut index: Value = serde_json::from_str(text).context("it is not JSON")?;
    let Some(Value::Object(weights)) = index.get_mut("weight_map").map(Value::take) else {
        bail!("it has no `weight_map` from tensors to their shards");
    };
    let place = |(tensor, shard): (String, Value)| {
        // An index is untrusted input, and so must not name a file outside its folder.
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let name = shard.as_str().filter(|name| !name.is_empty()).map(Path::new);
        match name.filter(|name| name.components().all(is_inside)) {
            Some(name) => Ok((tensor, folder.join(name))),
            None => bail!("the shard of `{tensor}` is {shard}, which is no file in its folder"),
        }
    };
    weights.into_iter().map(place).collect()
}

/// The paths of all shards of the GGUF at `path`, in order.
pub(super) fn split_paths(path: &Path, split: Split) -> anyhow::Result<Vec<PathBuf>> {
    let (number, count) = (split.index + 1, split.count);
    let name = path.file_name().and_then(|name| numbered(name.to_str()?, ".gguf"));
    let Some((stem, ..)) = name.filter(|name| (name.1, name.2) == (number, count)) else {
        bail!(
            "{} is shard {number} of {count}, and the others can be found only if its name ends \
             in -{number:05}-of-{count:05}.gguf",
            path.display()
        );
    };
    Ok((1..=count)
        .map(|at| path.with_file_name(format!("{stem}-{at:05}-of-{count:05}.gguf")))
        .collect())
}

/// The parts of a name such as `stem-00002-of-00005.gguf`.
fn numbered<'a>(name: &'a str, extension: &str) -> Option<(&'a str, u16, u16)> {
    let (start, count) = name.strip_suffix(extension)?.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    Some((stem, number.parse().ok()?, count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damaged_index_panics_or_leaves_its_folder() {
        let text = r#"{"metadata":{},"weight_map":{"a":"x/.s","b":"s./t"}}"#;
        let damages = itertools::iproduct!(0..text.len(), ' '..='~');
        let read = damages.map(|(at, new)| {
            let damaged = format!("{}{new}{}", &text[..at], &text[at + 1..]);
            let Ok(index) = parse_index(&damaged, Path::new("model")) else { return false };
            for path in index.values() {
                assert!(path.starts_with("model") && !path.iter().contains(&"..".as_ref()));
            }
            true
        });
        assert!(read.counts().values().filter(|&&count| count > 100).count() == 2);
    }

    #[test]
    fn a_folder_gives_its_one_checkpoint_or_says_why_not() {
        let split = "m-00001-of-00002.gguf m-00002-of-00002.gguf";
        let sharded = "d.safetensors.index.json d-00001-of-00002.safetensors";
        for (names, want) in [
            ("model.safetensors consolidated.safetensors", Ok("model.safetensors")),
            ("model.safetensors.index.json a.gguf", Ok("model.safetensors.index.json")),
            ("config.json a.gguf ._a.gguf", Ok("a.gguf")),
            (split, Ok("m-00001-of-00002.gguf")),
            (sharded, Ok("d.safetensors.index.json")),
            ("a.gguf b.gguf", Err("several checkpoints; name one of a.gguf, b.gguf")),
            ("model-00001-of-00002.safetensors", Err("but no *.safetensors.index.json")),
            ("pytorch_model.bin", Err("has no safetensors or GGUF file")),
        ] {
            let folder = tempfile::tempdir().unwrap();
            names.split(' ').for_each(|name| fs::write(folder.path().join(name), "").unwrap());
            match (checkpoint_in(folder.path()), want) {
                (Ok(path), Ok(name)) => assert_eq!(path, folder.path().join(name)),
                (Err(error), Err(words)) => assert!(error.to_string().contains(words), "{error}"),
                (got, _) => panic!("{names}: {got:?}"),
            }
        }
    }
}
