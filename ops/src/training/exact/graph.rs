//! Reverse-mode differentiation of vectors of f64.

use itertools::{Itertools, izip};

/// Gives the gradient of each input, from their values and the gradient of the result.
type Backward = Box<dyn Fn(&[&[f64]], &[f64]) -> Vec<Vec<f64>>>;

#[derive(Clone, Copy)]
pub struct Node(usize);

#[derive(Default)]
pub struct Graph {
    values: Vec<Vec<f64>>,
    /// What each was computed from. A leaf has nothing.
    sources: Vec<Option<(Vec<Node>, Backward)>>,
}

/// The gradient of a node.
#[derive(Clone, Default)]
pub struct Gradient {
    pub values: Vec<f64>,
    /// If it was given as several terms, their root sum of squares for a typical element. Its
    /// rounding error scales with that, however much the terms cancel.
    pub spread: f64,
}

/// The gradients of a graph's leaves.
pub struct Gradients(Vec<Gradient>);

impl Gradients {
    pub fn take(&mut self, leaf: Node) -> Gradient {
        std::mem::take(&mut self.0[leaf.0])
    }
}

impl Gradient {
    /// Adds one or more terms of this length.
    fn add(&mut self, terms: Vec<f64>, len: usize) {
        if terms.len() > len {
            self.spread = self
                .spread
                .hypot((terms.iter().map(|term| term * term).sum::<f64>() / len as f64).sqrt());
        } else if self.values.is_empty() {
            self.values = terms;
            return;
        }
        self.values.resize(len, 0.0);
        terms
            .chunks(len)
            .for_each(|term| izip!(&mut self.values, term).for_each(|(sum, term)| *sum += term));
    }
}

impl Graph {
    pub fn leaf(&mut self, values: Vec<f64>) -> Node {
        self.values.push(values);
        self.sources.push(None);
        Node(self.values.len() - 1)
    }

    pub fn get(&self, node: Node) -> &[f64] {
        &self.values[node.0]
    }

    /// Adds a node. `backward` gets the inputs and the result's gradient. It may return an input's
    /// gradient as several terms, concatenated, which are then summed.
    pub fn apply<const N: usize>(
        &mut self,
        inputs: [Node; N],
        forward: impl FnOnce([&[f64]; N]) -> Vec<f64>,
        backward: impl Fn([&[f64]; N], &[f64]) -> [Vec<f64>; N] + 'static,
    ) -> Node {
        let node = self.leaf(forward(inputs.map(|input| self.get(input))));
        let erased = move |inputs: &[&[f64]], dy: &[f64]| {
            backward(std::array::from_fn(|at| inputs[at]), dy).into()
        };
        self.sources[node.0] = Some((inputs.into(), Box::new(erased)));
        node
    }

    /// The gradients of the last node, which must be a scalar.
    pub fn gradients(mut self) -> Gradients {
        let mut gradients = vec![Gradient::default(); self.values.len()];
        gradients[self.values.len() - 1].values.push(1.0);
        while let Some(source) = self.sources.pop() {
            self.values.pop();
            let Some((inputs, backward)) = source else { continue };
            let dy = std::mem::take(&mut gradients[self.values.len()]).values;
            let values = inputs.iter().map(|&input| self.get(input)).collect_vec();
            for (input, value, terms) in izip!(&inputs, &values, backward(&values, &dy)) {
                gradients[input.0].add(terms, value.len());
            }
        }
        Gradients(gradients)
    }
}
