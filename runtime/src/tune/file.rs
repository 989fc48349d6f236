//! A file of tuning results.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Tunables, TuningKey, Winner};
use crate::{Error, Result, json::whole_numbers, util::digest};

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 64 << 20;

pub(super) type Winners = BTreeMap<TuningKey, Winner>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(deserialize_with = "whole_numbers")]
    format: u32,
    /// Doubles as a checksum. Someone who edits the winners deletes it.
    fingerprint: Option<String>,
    winners: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    device: String,
    kernel: String,
    shape: String,
    version: String,
    #[serde(deserialize_with = "whole_numbers")]
    config: Tunables,
    median_us: Option<f64>,
}

/// Why a file gave no winners.
pub(super) enum ReadError {
    Missing(Error),
    /// Its bytes aren't tuning results.
    Damaged(Error),
    /// It may be fine, but this process can't read it.
    Inaccessible(Error),
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        let (ReadError::Missing(error)
        | ReadError::Damaged(error)
        | ReadError::Inaccessible(error)) = error;
        error
    }
}

/// Hashes all that decides which code runs, which leaves out the times.
pub(super) fn fingerprint(winners: &Winners) -> String {
    let rows = winners.iter().map(|(TuningKey { device, kernel, shape }, winner)| {
        serde_json::json!([device, kernel, shape, winner.version, winner.config]).to_string()
    });
    digest(rows)[..16].into()
}

fn about(path: &Path, why: &str) -> Error {
    Error::File(format!("the tuning file {} {why}", path.display()))
}

pub(super) fn read(path: &Path) -> Result<Winners, ReadError> {
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let size = size.map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            ReadError::Missing(Error::file("read", path, &error))
        }
        _ => ReadError::Inaccessible(Error::file("read", path, &error)),
    })?;
    if size as u64 > MAX_BYTES {
        let why = format!("is past the limit of {} MiB", MAX_BYTES >> 20);
        return Err(ReadError::Inaccessible(about(path, &why)));
    }
    decode(&bytes, path)
}

fn decode(bytes: &[u8], path: &Path) -> Result<Winners, ReadError> {
    #[derive(Deserialize)]
    struct Header {
        #[serde(deserialize_with = "whole_numbers")]
        format: u32,
    }
    #[derive(Deserialize)]
    struct Outline {
        winners: Option<IgnoredAny>,
    }
    let damaged = |why: String| ReadError::Damaged(about(path, &format!("is damaged: {why}")));
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let unreadable = |error: serde_json::Error| match serde_json::from_str(&text) {
        Ok(Outline { winners: None }) => ReadError::Damaged(Error::File(format!(
            "{} is not a tuning file: it has no `winners`",
            path.display()
        ))),
        _ => damaged(error.to_string()),
    };
    let Header { format } = serde_json::from_str(&text).map_err(unreadable)?;
    if format != FORMAT {
        let why = format!("has format {format}, and this version of kdsl reads format {FORMAT}");
        return Err(ReadError::Inaccessible(about(path, &why)));
    }
    let document: Document = serde_json::from_str(&text).map_err(unreadable)?;
    let rows = document.winners.into_iter().map(|row| {
        let Row { device, kernel, shape, version, config, median_us } = row;
        (TuningKey { device, kernel, shape }, Winner { config, version, median_us })
    });
    let winners = rows.collect();
    if document.fingerprint.is_some_and(|stated| stated != fingerprint(&winners)) {
        let why = "its winners don't match its fingerprint (after an edit, delete that field)";
        return Err(damaged(why.into()));
    }
    Ok(winners)
}

pub(super) fn encode(winners: &Winners) -> Vec<u8> {
    let rows = winners.clone().into_iter().map(|(key, winner)| {
        let (TuningKey { device, kernel, shape }, Winner { config, version, median_us }) =
            (key, winner);
        Row { device, kernel, shape, version, config, median_us }
    });
    let document = Document {
        format: FORMAT,
        fingerprint: Some(fingerprint(winners)),
        winners: rows.collect(),
    };
    (serde_json::to_string_pretty(&document).expect("its keys are strings") + "\n").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::mutants;

    #[test]
    fn a_damaged_file_never_gives_other_winners() {
        let key = TuningKey { device: "a, sm_90".into(), kernel: "k".into(), shape: "m=1".into() };
        let config = Tunables::new().with("block", 128).with("schedule", "split-k");
        let winners = Winners::from([(key, Winner::new(config, "v", 1.5))]);
        let path = Path::new("tuning.json");
        assert_eq!(decode(&encode(&winners), path).map_err(Error::from).unwrap(), winners);
        for mutant in mutants(&encode(&winners)) {
            match decode(&mutant, path).map_err(Error::from) {
                Ok(read) => assert_eq!(fingerprint(&read), fingerprint(&winners)),
                Err(error) => assert!(error.to_string().contains("tuning.json"), "{error}"),
            }
        }
    }
}
