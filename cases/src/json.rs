//! JSON within limits, with errors and warnings that name the key.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::Error;

/// The most values in a file. Two bytes of text can make one that takes 300 bytes of memory.
pub(crate) const MAX_VALUES: usize = 2_000_000;

/// The deepest nesting that `serde_json` reads.
const MAX_DEPTH: usize = 127;

const MAX_WARNINGS: usize = 100;

/// The characters of a key's path that a message shows.
const MAX_PATH: usize = 200;

pub(crate) fn parse(text: &str) -> Result<Json, Error> {
    // A comma or an opening bracket precedes every value, so this bounds them without parsing.
    if text.bytes().filter(|byte| b"[{,".contains(byte)).count() > MAX_VALUES {
        return Err(Error::new(format!("the file is past the limit of {MAX_VALUES} values")));
    }
    let mut json = serde_json::from_str(text).map_err(|cause| {
        let limit = format!("nesting is past the limit of {MAX_DEPTH} levels");
        Error::new(cause.to_string().replace("recursion limit exceeded", &limit)).within("bad JSON")
    })?;
    make_whole(&mut json);
    Ok(json)
}

/// Turns `256.0` into `256`, since JSON has one kind of number and scripts write either.
fn make_whole(json: &mut Json) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(make_whole),
        Json::Object(fields) => fields.values_mut().for_each(make_whole),
        _ => {
            let whole = json.as_f64().filter(|x| json.is_f64() && *x == f64::from(*x as u32));
            *json = whole.map_or_else(|| json.take(), |x| (x as u32).into());
        }
    }
}

/// Deserialises, and warns of each key that is not read. A warning begins with `place`.
pub(crate) fn decode<T: DeserializeOwned>(
    json: Json,
    place: impl Display,
    warnings: &mut Vec<String>,
) -> Result<T, Error> {
    // serde would also accept an array, as a struct's fields in order.
    if !json.is_object() {
        return Err(Error::new("expected an object, in braces"));
    }
    let mut ignored = |key: serde_ignored::Path| match warnings.len() {
        ..MAX_WARNINGS => {
            warnings
                .push(format!("{place}: unknown key `{:.MAX_PATH$}` is ignored", key.to_string()));
        }
        MAX_WARNINGS => warnings.push(format!("{place}: further unknown keys are not listed")),
        _ => {}
    };
    let json = serde_ignored::Deserializer::new(json, &mut ignored);
    serde_path_to_error::deserialize(json).map_err(|error| match error.path().iter().len() {
        0 => Error::new(error.inner()),
        _ => Error::new(error.inner())
            .within(format_args!("`{:.MAX_PATH$}`", error.path().to_string())),
    })
}
