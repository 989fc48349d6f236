//! One instance of an operator: every parameter's value and every tensor's layout.

use std::fmt;

use indexmap::IndexMap;
use kdsl::DType;

use crate::harness::{Params, Port, TensorRole, Value, declare};

/// A row-major tensor's dtype and shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Layout {
    /// The number of elements, saturating.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &dim| count.saturating_mul(dim))
    }

    /// The size in bytes, saturating.
    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Tensors' layouts by name.
pub type Layouts = IndexMap<&'static str, Layout>;

/// What to compute. Its getters panic on a name or a kind that the operator doesn't declare.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problem {
    /// Every parameter.
    pub params: Params,
    /// The inputs and the state in use.
    pub inputs: Layouts,
    /// The outputs and the state in use.
    pub outputs: Layouts,
}

impl Problem {
    /// A size.
    #[track_caller]
    pub fn size(&self, name: &str) -> usize {
        let Some(&Value::Size(size)) = self.params.get(name) else { undeclared(name) };
        size
    }

    /// Several sizes.
    pub fn sizes<const N: usize>(&self, names: [&str; N]) -> [usize; N] {
        names.map(|name| self.size(name))
    }

    /// A float.
    #[track_caller]
    pub fn float(&self, name: &str) -> f64 {
        let Some(&Value::Float(float)) = self.params.get(name) else { undeclared(name) };
        float
    }

    /// A flag.
    #[track_caller]
    pub fn flag(&self, name: &str) -> bool {
        let Some(&Value::Flag(flag)) = self.params.get(name) else { undeclared(name) };
        flag
    }

    /// A choice.
    #[track_caller]
    pub fn choice(&self, name: &str) -> &'static str {
        let Some(&Value::Choice(word)) = self.params.get(name) else { undeclared(name) };
        word
    }

    /// A dtype.
    #[track_caller]
    pub fn dtype(&self, name: &str) -> DType {
        self.choice(name).parse().unwrap_or_else(|_| undeclared(name))
    }

    /// The layout of an input or an output, if it is in use.
    pub fn layout(&self, name: &str) -> Option<&Layout> {
        self.inputs.get(name).or(self.outputs.get(name))
    }

    /// Whether these parameters let this tensor exist, in use or not.
    pub(crate) fn allows(&self, port: &Port) -> bool {
        port.exists(|name| self.params.get(name).copied())
    }

    /// Whether an optional tensor is in use.
    pub fn has(&self, name: &str) -> bool {
        self.layout(name).is_some()
    }

    /// What the operator does with a tensor that is in use.
    pub fn role(&self, name: &str) -> TensorRole {
        match (self.inputs.contains_key(name), self.outputs.contains_key(name)) {
            (true, true) => TensorRole::State,
            (true, false) => TensorRole::Input,
            (false, _) => TensorRole::Output,
        }
    }

    /// The inputs and the state, then the outputs.
    pub fn layouts(&self) -> impl Iterator<Item = (&'static str, &Layout)> {
        let outputs = self.outputs.iter().filter(|output| !self.inputs.contains_key(output.0));
        self.inputs.iter().chain(outputs).map(|(&name, layout)| (name, layout))
    }

    /// The size of all inputs and outputs, saturating.
    pub fn bytes(&self) -> usize {
        self.layouts().fold(0, |sum, (_, layout)| sum.saturating_add(layout.bytes()))
    }

    /// The size of one of a port's `dims`, before the operator adjusts it.
    pub(super) fn declared_size(&self, dim: &str) -> usize {
        let factor = |factor| declare::size(factor, &|name| self.params.get(name).copied());
        dim.trim_start_matches("...").split('*').map(factor).fold(1, usize::saturating_mul)
    }

    /// Whether it has this tensor, in another shape than the one declared.
    #[cfg(feature = "cli")]
    pub(crate) fn adjusts(&self, port: &Port) -> bool {
        let sizes = self.layout(port.name).and_then(|layout| port.sizes(&layout.shape));
        let declared = port.dims.iter().map(|dim| self.declared_size(dim));
        self.allows(port) && !port.is_broadcast && sizes.is_some_and(|sizes| declared.ne(sizes))
    }
}

#[track_caller]
fn undeclared(name: &str) -> ! {
    panic!("the operator's signature has no parameter `{name}` of that kind")
}
