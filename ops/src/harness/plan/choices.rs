//! How a plan settles its tunables: what the caller pinned, else the operator's own default.

use std::{cell::RefCell, rc::Rc};

use kdsl::Target;

use super::Knob;
use crate::harness::{Error, MAX_COUNT, Result, Tunable, Tunables, unknown};

/// Tunables that are being settled, by name. Its clones share what has been chosen.
#[derive(Clone)]
pub struct Choices {
    target: Target,
    pinned: Rc<Tunables>,
    chosen: Rc<RefCell<Tunables>>,
}

impl Choices {
    /// Nothing is chosen yet.
    pub fn new(target: Target, pinned: &Tunables) -> Self {
        Self { target, pinned: Rc::new(pinned.clone()), chosen: Rc::default() }
    }

    /// What they are for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// One of them, with a type.
    pub fn knob<T>(&self, name: &'static str) -> Knob<T> {
        Knob::new(name, self.clone())
    }

    /// All that has been chosen.
    pub fn chosen(&self) -> Tunables {
        self.chosen.borrow().clone()
    }

    /// The pins of one of an operator's [parts](crate::op::Op::parts).
    pub(crate) fn of_part(&self, position: usize) -> Tunables {
        let prefix = format!("{position}.");
        let own = self
            .pinned
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix(&prefix)?, value.clone())));
        own.collect()
    }

    pub(super) fn unreported(&self) -> Self {
        Self { chosen: Rc::default(), ..self.clone() }
    }

    pub(super) fn pinned(&self, name: &str) -> Option<&Tunable> {
        self.pinned.get(name)
    }

    /// The position of the pinned one of these words, else `default`.
    pub fn word(&self, name: &str, words: &[&'static str], default: usize) -> Result<usize> {
        let at = self.pinned(name).map(Tunable::to_string).map_or(Ok(default), |wanted| {
            let found = words.iter().position(|&word| word == wanted);
            found.ok_or_else(|| unknown(name, &wanted, words.iter().copied()))
        })?;
        self.chosen.borrow_mut().set(name, words[at]);
        Ok(at)
    }

    /// The pinned count of this name, else `default`.
    pub fn count(&self, name: &str, default: usize) -> Result<usize> {
        self.at_most(name, default, MAX_COUNT)
    }

    /// As [`count`](Self::count), clamped to `most`, beyond which a larger value would gain nothing.
    pub fn at_most(&self, name: &str, default: usize, most: usize) -> Result<usize> {
        let count = match self.pinned(name) {
            None => default.min(MAX_COUNT),
            Some(&Tunable::Count(count @ 1..=MAX_COUNT)) => count,
            Some(other) => {
                let wanted = format!("a whole number from 1 to {MAX_COUNT}");
                return Err(Error::Invalid(format!("`{name}` is {other}, but should be {wanted}")));
            }
        };
        self.chosen.borrow_mut().set(name, count.min(most));
        Ok(count.min(most))
    }

    /// As [`count`](Self::count), and refuses one that `unit` doesn't divide.
    pub fn multiple(&self, name: &str, default: usize, unit: usize) -> Result<usize> {
        let count = self.count(name, default)?;
        if !count.is_multiple_of(unit) {
            let message = format!("`{name}` is {count}, but should be a multiple of {unit}");
            return Err(Error::Limit(message));
        }
        Ok(count)
    }
}
