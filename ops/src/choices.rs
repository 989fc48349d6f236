//! How a plan settles its tunables: what the caller pinned, else the operator's own default.

use crate::{Error, Result, Tunable, Tunables, harness};

/// Keeps products of a few tunables far from overflow.
const MAX_COUNT: usize = 1 << 20;

/// One way to compute an operator.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub name: &'static str,
    pub tunables: &'static [&'static str],
    /// What it needs and this problem or target lacks, such as "a GPU".
    pub lacks: Option<&'static str>,
}

pub(crate) struct Choices<'a> {
    pinned: &'a Tunables,
    pub chosen: Tunables,
}

impl<'a> Choices<'a> {
    pub fn new(pinned: &'a Tunables) -> Self {
        Self { pinned, chosen: Tunables::new() }
    }

    /// The pinned schedule; else, of those that can run, the one with the most pinned tunables,
    /// `preferred` winning a tie.
    pub fn schedule(&mut self, all: &[Schedule], preferred: &str) -> Result<&'static str> {
        let schedule = match self.pinned.get("schedule").map(Tunable::to_string) {
            Some(name) => all.iter().find(|schedule| schedule.name == name).ok_or_else(|| {
                harness::unknown("schedule", &name, all.iter().map(|schedule| schedule.name))
            })?,
            None => {
                let rank = |schedule: &&Schedule| {
                    let pins =
                        schedule.tunables.iter().filter(|name| self.pinned.get(name).is_some());
                    (schedule.lacks.is_none(), pins.count(), schedule.name == preferred)
                };
                all.iter().rev().max_by_key(rank).expect("an operator has a schedule")
            }
        };
        if let Some(lacks) = schedule.lacks {
            return Err(Error::Limit(format!("schedule `{}` needs {lacks}", schedule.name)));
        }
        self.chosen.set("schedule", schedule.name);
        Ok(schedule.name)
    }

    /// The pinned count of this name, else `default`.
    pub fn count(&mut self, name: &str, default: usize) -> Result<usize> {
        let count = match self.pinned.get(name) {
            None => default,
            Some(&Tunable::Count(count @ 1..=MAX_COUNT)) => count,
            Some(other) => {
                let wanted = format!("a whole number from 1 to {MAX_COUNT}");
                return Err(Error::Invalid(format!("`{name}` is {other}, but should be {wanted}")));
            }
        };
        self.chosen.set(name, count);
        Ok(count)
    }
}
