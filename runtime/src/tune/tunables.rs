//! The choices that change a kernel's speed and not its meaning.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
};

use indexmap::IndexMap;
use itertools::{Itertools, iproduct};
use kdsl::Kernel;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Error, Result};

/// The largest count, which keeps products of a few tunables far from overflow.
pub const MAX_COUNT: usize = 1 << 20;

/// Tunables by name: those that a caller pins, a candidate of a search, or all that an
/// operator chose. Their order matters only to how they print.
///
/// A plan ignores a name that its schedule lacks, so one pinned set can serve every target.
/// It refuses a count of 0 or above 2²⁰. `ops list` shows each operator's names.
///
/// ```
/// let pinned = kdsl_runtime::Tunables::new().with("schedule", "split-k").with("block", 128);
/// assert_eq!((pinned.word("schedule"), pinned.count("block")), (Some("split-k"), Some(128)));
/// assert_eq!(pinned.to_string(), "schedule=split-k block=128");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Tunables(IndexMap<String, Tunable>);

/// A tunable's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Tunable {
    /// A size or a number of things.
    Count(usize),
    /// A name, such as a schedule's.
    Word(String),
}

impl Tunables {
    /// No tunables: pinning these leaves every choice to the operator.
    pub fn new() -> Self {
        Self::default()
    }

    /// These, with one added or replaced.
    pub fn with(mut self, name: &str, value: impl Into<Tunable>) -> Self {
        self.set(name, value);
        self
    }

    /// Adds or replaces one.
    pub fn set(&mut self, name: &str, value: impl Into<Tunable>) {
        self.0.insert(name.into(), value.into());
    }

    /// The value of this name.
    pub fn get(&self, name: &str) -> Option<&Tunable> {
        self.0.get(name)
    }

    /// The value of this name, if it is a count.
    pub fn count(&self, name: &str) -> Option<usize> {
        if let Tunable::Count(count) = self.get(name)? { Some(*count) } else { None }
    }

    /// The value of this name, if it is a word.
    pub fn word(&self, name: &str) -> Option<&str> {
        if let Tunable::Word(word) = self.get(name)? { Some(word) } else { None }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each name and value, in the order they were set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tunable)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// These, with every combination of the values in `space`. The last name changes fastest.
    pub fn product(&self, space: &[(&str, impl AsRef<[usize]>)]) -> Vec<Self> {
        space.iter().fold(vec![self.clone()], |so_far, (name, values)| {
            let pairs = iproduct!(so_far, values.as_ref());
            pairs.map(|(tunables, &value)| tunables.with(name, value)).collect()
        })
    }

    /// `kernel` with these values in its `#[tune]` constexprs.
    pub fn apply<K: Kernel>(&self, kernel: &K) -> Result<K> {
        let mut kernel = kernel.clone();
        for (name, value) in self.iter() {
            let Some((constexpr, count)) = kernel.tunable(name).zip(self.count(name)) else {
                let message = format!("`{}` has no tunable `{name}` that can be {value}", K::NAME);
                return Err(Error::Invalid(message));
            };
            *constexpr = count;
        }
        Ok(kernel)
    }

    fn sorted(&self) -> BTreeMap<&str, &Tunable> {
        self.iter().collect()
    }
}

impl Hash for Tunables {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.sorted().hash(hasher);
    }
}

/// In the order of the names, which a tuning file's fingerprint relies on.
impl Serialize for Tunables {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.sorted().serialize(serializer)
    }
}

impl<N: Into<String>, V: Into<Tunable>> FromIterator<(N, V)> for Tunables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl From<usize> for Tunable {
    fn from(count: usize) -> Self {
        Self::Count(count)
    }
}

impl From<&str> for Tunable {
    fn from(word: &str) -> Self {
        Self::Word(word.into())
    }
}

impl fmt::Display for Tunable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Word(word) => word.fmt(f),
        }
    }
}

impl fmt::Display for Tunables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(|(name, value)| format!("{name}={value}")).join(" "))
    }
}
