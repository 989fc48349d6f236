//! safetensors: a length, a JSON header, then the data.

use std::{io::Read, path::Path};

use anyhow::{Context, ensure};
use itertools::Itertools;
use kdsl_runtime::support;
use safetensors::tensor::{Metadata, TensorView};

use super::{
    LFS_ADVICE, LFS_START,
    shard::{Entries, Entry},
};
use crate::harness::{HostTensor, Layout};

/// The format's own limit on its header.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const FP8: &str = "F8_";

pub(super) fn entries(mut reader: impl Read) -> anyhow::Result<Entries> {
    let mut start = [0; 8];
    let length = reader.read_exact(&mut start).map_or(u64::MAX, |()| u64::from_le_bytes(start));
    ensure!(start != LFS_START.as_bytes(), LFS_ADVICE);
    ensure!(
        length <= MAX_HEADER_BYTES,
        "it is neither safetensors nor GGUF, or its header is past the limit of 100 MB"
    );
    let header: Metadata = serde_json::from_reader(reader.take(length))
        .context("its safetensors header is damaged or truncated")?;
    let tensors = header.tensors().into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
    let entries = tensors.map(|(name, info)| {
        // Both libraries spell a type nearly alike: `BF16` is `bf16`, and `F8_E4M3` is `e4m3`.
        let dtype = info.dtype.to_string();
        let layout = dtype
            .trim_start_matches(FP8)
            .parse()
            .map(|dtype| Layout { dtype, shape: info.shape.clone() });
        let offset = (8 + length).saturating_add(info.data_offsets.0 as u64);
        (name, Entry { layout: layout.map_err(|_| dtype), block_format: None, offset })
    });
    Ok(entries.collect())
}

/// Writes these tensors to `path`, or leaves it as it was.
pub fn save<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (&'a str, &'a HostTensor)>,
) -> anyhow::Result<()> {
    let view = |(name, tensor): (&'a str, &'a HostTensor)| {
        ensure!(name != "__metadata__", "safetensors keeps the name `{name}` for itself");
        let Layout { dtype, shape } = tensor.layout();
        let prefix = if dtype.is_float() && dtype.size() == 1 { FP8 } else { "" };
        let dtype = serde_json::from_value(format!("{prefix}{dtype}").to_uppercase().into())?;
        anyhow::Ok((name, TensorView::new(dtype, shape.clone(), tensor.bytes())?))
    };
    let views: Vec<_> = tensors.into_iter().map(view).try_collect()?;
    Ok(support::save(path, &safetensors::serialize(views, None)?)?)
}
