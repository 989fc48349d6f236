//! A choice of values for named tunables.

use std::{collections::BTreeMap, fmt};

use itertools::Itertools;
use kdsl::Kernel;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, error::ensure};

/// The most candidates that a space may have.
const MAX_CANDIDATES: usize = 100_000;

/// A tunable's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Value {
    /// A size or a count.
    Int(usize),
    /// A name, such as a schedule's.
    Text(String),
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::Int(value)
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        Self::Text(value.into())
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::Text(value)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

/// Values of tunables, in the order of their names. It prints as `block=128 schedule=gemv`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Config(BTreeMap<String, Value>);

impl Config {
    /// No values.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a value.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.into(), value.into());
        self
    }

    /// The value of this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    /// The number of this name.
    pub fn int(&self, name: &str) -> Result<usize> {
        match self.get(name) {
            Some(&Value::Int(value)) => Ok(value),
            _ => Err(Error::Invalid(format!("the config `{self}` has no number called `{name}`"))),
        }
    }

    /// Each name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// This config with every combination of the values in `space`.
    pub fn product(&self, space: &[(&str, Vec<usize>)]) -> Result<Vec<Self>> {
        let count = space.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul);
        ensure!(
            count <= MAX_CANDIDATES,
            Limit,
            "a space of {count} candidates is past the limit of {MAX_CANDIDATES}"
        );
        Ok(space.iter().fold(vec![self.clone()], |configs, (name, values)| {
            let pairs = configs.iter().cartesian_product(values);
            pairs.map(|(config, &value)| config.clone().with(name, value)).collect()
        }))
    }

    /// `kernel` with these values in its `#[tune]` constexprs.
    pub fn apply<K: Kernel>(&self, kernel: &K) -> Result<K> {
        let mut kernel = kernel.clone();
        for name in self.0.keys() {
            let unknown = || Error::Invalid(format!("`{}` has no tunable `{name}`", K::NAME));
            *kernel.tunable(name).ok_or_else(unknown)? = self.int(name)?;
        }
        Ok(kernel)
    }
}

impl<N: Into<String>, V: Into<Value>> FromIterator<(N, V)> for Config {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(|(name, value)| format!("{name}={value}")).join(" "))
    }
}
