//! `NAME=VALUE` arguments, and the points of their sweeps.

use indexmap::IndexMap;
use itertools::Itertools;
use kdsl_cases::{MAX_CASES, sweep_values};

use super::{Job, Request};
use crate::harness::{Error, Operator, Result, Tunables, unknown};

/// Names, each with one value or a sweep of several.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub(crate) IndexMap<String, Vec<String>>);

impl Settings {
    /// Reads `NAME=VALUE` arguments.
    pub fn parse<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut settings = IndexMap::<_, Vec<String>>::new();
        for argument in arguments {
            let bad =
                |cause: &dyn std::fmt::Display| Error::Invalid(format!("`{argument}`: {cause}"));
            let (name, text) =
                argument.split_once('=').ok_or_else(|| bad(&"expected NAME=VALUE"))?;
            let values = sweep_values(text).map_err(|cause| bad(&cause))?;
            let earlier = settings.entry(name.to_owned()).or_default();
            if matches!(name, "with" | "without") {
                *earlier = vec![earlier.iter().chain(&values).join("+")];
            } else if earlier.is_empty() {
                *earlier = values;
            } else {
                return Err(bad(&format_args!("`{name}` is set twice")));
            }
        }
        Ok(Self(settings))
    }

    /// These settings, over `base`. `with` and `without` add to the base's, and overrule it only
    /// for the tensors that they name.
    pub fn over(self, mut base: Self) -> Self {
        let switched = [self.switched("with"), self.switched("without")].concat();
        let switches = ["with", "without"].map(|switch| {
            let kept = base.switched(switch).into_iter().filter(|name| !switched.contains(name));
            (switch.to_owned(), kept.chain(self.switched(switch)).join("+"))
        });
        base.0.extend(self.0);
        for (switch, names) in switches {
            match names.is_empty() {
                true => base.0.shift_remove(&switch),
                false => base.0.insert(switch, vec![names]),
            };
        }
        base
    }

    fn switched(&self, switch: &str) -> Vec<&str> {
        self.0.get(switch).into_iter().flatten().flat_map(|names| names.split('+')).collect()
    }

    /// The first name that has several values.
    pub fn sweep(&self) -> Option<&str> {
        self.0.iter().find(|(_, values)| values.len() > 1).map(|(name, _)| name.as_str())
    }

    /// Refuses a name that has several values.
    pub(crate) fn check_no_sweep(&self) -> Result<()> {
        match self.sweep() {
            Some(name) => Err(Error::Invalid(format!("`{name}` takes one value here"))),
            None => Ok(()),
        }
    }

    /// Each name with its first value.
    pub fn values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, values)| (name.as_str(), values[0].as_str()))
    }

    /// Refuses a name that none of these operators has.
    pub fn check_names(&self, operators: &[&'static dyn Operator]) -> Result<()> {
        let Some(name) = self.0.keys().find(|name| !operators.iter().any(|&op| knows(op, name)))
        else {
            return Ok(());
        };
        let params = operators.iter().flat_map(|op| &op.signature().params).map(|param| param.name);
        let tunables = operators.iter().flat_map(|op| op.signature().tunable_names());
        Err(unknown("parameter", name, params.chain(tunables).chain(["with", "without"])))
    }

    /// Takes out the sweeps of the operator's own tunables, and refuses a value that none can have.
    pub(crate) fn split_off_space(&mut self, operator: &dyn Operator) -> Result<Self> {
        let is_space = |name: &String, values: &mut Vec<String>| {
            values.len() > 1 && operator.signature().tunes(name)
        };
        let space = Self(self.0.extract_if(.., is_space).collect());
        for (name, values) in &space.0 {
            values
                .iter()
                .try_for_each(|text| Job::pin(operator, &mut Tunables::new(), name, text))?;
        }
        space.points()?;
        Ok(space)
    }

    /// Warns of a name that only operators left out have, and of one that means two things.
    pub(crate) fn warn_of_mixed_names(&self, operators: &[&'static dyn Operator]) {
        for name in self.0.keys().map(String::as_str) {
            let knowing = operators.iter().copied().filter(|&op| knows(op, name));
            let (tuned, shaped): (Vec<_>, Vec<_>) =
                knowing.partition(|op| op.signature().tunes(name));
            let list = |operators: &[&dyn Operator]| {
                operators.iter().map(|op| op.signature().name).join(", ")
            };
            match (tuned.is_empty(), shaped.is_empty()) {
                (true, true) => log::warn!("`{name}` means nothing to {}", list(operators)),
                (false, false) => log::warn!(
                    "`{name}` sets a parameter of {} and a tunable of {}",
                    list(&shaped),
                    list(&tuned)
                ),
                _ => {}
            }
        }
    }

    /// The settings that mean something to `operator`.
    pub(crate) fn known_to(&self, operator: &'static dyn Operator) -> Self {
        let known = self.0.iter().filter(|(name, _)| knows(operator, name));
        Self(known.map(|(name, values)| (name.clone(), values.clone())).collect())
    }

    /// Every combination of values. The last name changes fastest.
    pub(crate) fn points(&self) -> Result<Vec<Vec<(&str, &str)>>> {
        check_count(self.0.values().map(Vec::len).fold(1, usize::saturating_mul))?;
        let axes = self.0.iter().map(|(name, values)| values.iter().map(|v| (&**name, &**v)));
        Ok(axes.multi_cartesian_product().collect())
    }
}

fn knows(operator: &'static dyn Operator, name: &str) -> bool {
    Request::new(operator).takes(name) || operator.signature().tunes(name)
}

pub(crate) fn check_count(cases: usize) -> Result<()> {
    if cases > MAX_CASES {
        return Err(Error::Limit(format!("{cases} cases are past the limit of {MAX_CASES}")));
    }
    Ok(())
}
