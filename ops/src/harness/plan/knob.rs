//! One tunable of an operator, with its type.

use std::marker::PhantomData;

use super::Choices;
use crate::harness::{Choice, Error, Result, Tunable, Tunables};

/// A tunable that is being settled: a count, or a [`Choice`] such as a schedule.
///
/// A search or a user may have pinned it. A plan reports the ones that it asked for, and ignores
/// a pin of any other.
pub struct Knob<T = usize> {
    name: &'static str,
    choices: Choices,
    kind: PhantomData<T>,
}

impl<T> Knob<T> {
    pub(super) fn new(name: &'static str, choices: Choices) -> Self {
        Self { name, choices, kind: PhantomData }
    }

    /// The same pins, for a choice that the plan doesn't report.
    pub(crate) fn unreported(&self) -> Choices {
        self.choices.unreported()
    }

    /// Whether it is pinned.
    pub fn is_pinned(&self) -> bool {
        self.choices.pinned(self.name).is_some()
    }
}

impl Knob {
    /// The pinned count, else `default`.
    pub fn or(&self, default: usize) -> Result<usize> {
        self.choices.count(self.name, default)
    }

    /// As [`or`](Self::or), clamped to `most`, beyond which a larger value would gain nothing.
    pub fn at_most(&self, default: usize, most: usize) -> Result<usize> {
        self.choices.at_most(self.name, default, most)
    }

    /// As [`or`](Self::or), and refuses one that `unit` doesn't divide.
    pub fn multiple(&self, default: usize, unit: usize) -> Result<usize> {
        self.choices.multiple(self.name, default, unit)
    }

    /// The pinned count, if any, without reporting it as chosen.
    pub fn pinned(&self) -> Option<usize> {
        if let Tunable::Count(count) = self.choices.pinned(self.name)? {
            Some(*count)
        } else {
            None
        }
    }

    /// These values of it, as one axis of [`Tunables::product`].
    pub fn among<'a>(&self, values: &'a [usize]) -> (&'static str, &'a [usize]) {
        (self.name, values)
    }
}

/// One way to compute an operator, among those that [`Knob::choose`] picks from.
#[derive(Clone, Copy)]
pub struct Schedule<T> {
    which: T,
    pins: usize,
    /// What it needs and this problem or target lacks, such as "a GPU".
    lacks: Option<&'static str>,
}

impl<T> Schedule<T> {
    /// A schedule with these tunables. Pinning any of them favours it over the others.
    pub fn new(which: T, tunables: &[&Knob]) -> Self {
        Self { which, pins: tunables.iter().filter(|knob| knob.is_pinned()).count(), lacks: None }
    }

    /// It can run only if the problem or the target `has` this.
    pub fn needs(self, what: &'static str, has: bool) -> Self {
        Self { lacks: self.lacks.or((!has).then_some(what)), ..self }
    }

    /// Which it is, if it can run.
    pub fn runnable(self) -> Option<T> {
        self.lacks.is_none().then_some(self.which)
    }
}

impl<T: Choice> Knob<T> {
    /// The pinned word, else `default`.
    pub fn word_or(&self, default: T) -> Result<T> {
        let all: Vec<_> = T::ALL.iter().map(|known| Schedule::new(known.1, &[])).collect();
        self.choose(&all, default)
    }

    /// The pinned schedule; else, of those that can run, the one with the most pinned tunables,
    /// `preferred` winning a tie.
    pub fn choose(&self, all: &[Schedule<T>], preferred: T) -> Result<T> {
        let rank = |of: &Schedule<T>| (of.lacks.is_none(), of.pins, of.which == preferred);
        let best = (0..all.len()).rev().max_by_key(|&at| rank(&all[at]));
        let best =
            best.ok_or_else(|| Error::Invalid(format!("there is no {} to choose", self.name)))?;
        let words: Vec<_> = all.iter().map(|schedule| schedule.which.word()).collect();
        match all[self.choices.word(self.name, &words, best)?] {
            Schedule { which, lacks: Some(lacks), .. } => {
                Err(Error::Limit(format!("{} `{}` needs {lacks}", self.name, which.word())))
            }
            Schedule { which, .. } => Ok(which),
        }
    }

    /// Chooses where one schedule is for GPUs and the other for CPUs.
    pub fn by_device(&self, gpu: T, cpu: T) -> Result<T> {
        let on_gpu = self.choices.target().is_cuda();
        let both = [
            Schedule::new(gpu, &[]).needs("a GPU", on_gpu),
            Schedule::new(cpu, &[]).needs("a CPU", !on_gpu),
        ];
        self.choose(&both, gpu)
    }

    /// Every combination of the values in `space`, each with this word.
    pub fn candidates(&self, word: T, space: &[(&str, &[usize])]) -> Vec<Tunables> {
        Tunables::new().with(self.name, word.word()).product(space)
    }
}
