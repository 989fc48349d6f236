//! The `shape` of a [`TuningKey`](super::TuningKey), as text.

use std::fmt::Display;

use itertools::Itertools;
use kdsl::{DType, Extent, Options, TensorSpec};

/// All that selects a plan's code but its tunables: `causal=true q:f16[8,12,1024,64] dependent`.
#[derive(Default)]
pub struct KeyShape(Vec<String>);

impl KeyShape {
    /// Adds a dimension, an attribute or a pinned tunable.
    pub fn setting(&mut self, name: &str, value: impl Display) {
        self.0.push(format!("{name}={value}"));
    }

    /// Adds a row-major, aligned tensor.
    pub fn tensor(&mut self, name: &str, dtype: DType, dims: &[impl Display]) {
        self.0.push(format!("{name}:{dtype}[{}]", dims.iter().format(",")));
    }

    /// Adds any tensor, with its strides and alignment unless they are a new tensor's.
    pub(crate) fn view(&mut self, name: &str, spec: TensorSpec) {
        self.tensor(name, spec.dtype(), spec.dims());
        let fixed = |dim: &Extent| if let Extent::Static(dim) = dim { Some(*dim) } else { None };
        let shape: Option<Vec<_>> = spec.dims().iter().map(fixed).collect();
        if shape.is_none_or(|shape| spec != TensorSpec::new(spec.dtype(), &shape)) {
            let layout = format!("/{}@{}", spec.strides().iter().format(","), spec.align());
            self.0.last_mut().expect("the tensor was just added").push_str(&layout);
        }
    }

    /// The text, for launches with these options.
    pub fn finish(mut self, options: Options) -> String {
        self.0.extend(options.dependent.then(|| "dependent".into()));
        self.0.join(" ")
    }
}
