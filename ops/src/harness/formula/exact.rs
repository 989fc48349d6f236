//! A formula in f64, with how far a kernel's f32 may be from it.

use super::{Formula, Function, Node, Operation, Slot};
use crate::harness::{HostTensor, HostTensors};

/// The unit roundoff of f32.
const UNIT: f64 = 1.0 / (1 << 24) as f64;
/// The magnitude below which an f32 function may flush its result to 0.
const FLOOR: f64 = 4e-38;

/// A value, and its bound.
type Bounded = (f64, f64);

impl Formula {
    /// For a reference: a function that applies it in f64 to a row, given that row's index, its
    /// values and their bounds. The bounds grow by what the formula and its f32 can do to them.
    pub fn reference(
        self,
        inputs: &HostTensors,
    ) -> impl Fn(usize, &mut [f64], &mut [f64]) + Sync + use<> {
        let mut steps = Vec::new();
        self.fold(true, |_, node| {
            steps.push(node);
            steps.len() - 1
        });
        let tensors = Slot::ALL.map(|slot| {
            self.along(slot).and(inputs.get(slot.name())).map_or(Vec::new(), HostTensor::to_f64)
        });
        move |i, values, bounds| {
            let (width, mut done) = (values.len(), Vec::<Bounded>::new());
            for (j, (value, bound)) in values.iter_mut().zip(bounds).enumerate() {
                done.clear();
                for step in &steps {
                    done.push(match step.map(|operand| done[operand]) {
                        Node::X => (*value, *bound),
                        Node::Number(bits) => (f32::from_bits(bits).into(), 0.0),
                        Node::Tensor(slot, along) => {
                            (tensors[slot as usize][along.index(i, j, width)], 0.0)
                        }
                        Node::Call(function, a) => call(function, a),
                        Node::Binary(operation, a, b) => binary(operation, a, b),
                    });
                }
                (*value, *bound) = done[steps.len() - 1];
            }
        }
    }
}

/// The errors are those that docs/language.md gives.
fn call(function: Function, (a, slack): Bounded) -> Bounded {
    let monotonic = |of: fn(f64) -> f64, units: f64, absolute: f64| {
        let reach = (of(a + slack) - of(a)).abs().max((of(a - slack) - of(a)).abs());
        (of(a), reach + units * UNIT * (of(a).abs() + reach) + absolute)
    };
    match function {
        Function::Neg => (-a, slack),
        Function::Abs => (a.abs(), slack),
        Function::Sin => (a.sin(), slack + 2e-7),
        Function::Cos => (a.cos(), slack + 2e-7),
        Function::Exp => monotonic(f64::exp, 5.0, FLOOR),
        Function::Ln => monotonic(f64::ln, 5.0, 0.0),
        Function::Sqrt => monotonic(f64::sqrt, 1.0, 0.0),
        Function::Sigmoid => monotonic(|a| 1.0 / (1.0 + (-a).exp()), 11.0, FLOOR),
        Function::Tanh => monotonic(f64::tanh, 0.0, 2e-7),
        Function::Erf => monotonic(libm::erf, 0.0, 6e-7),
        Function::Step => monotonic(|a| f64::from(a > 0.0), 0.0, 0.0),
        Function::Relu => monotonic(|a| if a < 0.0 { 0.0 } else { a }, 0.0, 0.0),
        Function::Silu | Function::Gelu | Function::GeluTanh => unreachable!("it was expanded"),
    }
}

fn binary(operation: Operation, (a, of_a): Bounded, (b, of_b): Bounded) -> Bounded {
    let (value, slack) = match operation {
        Operation::Add => (a + b, of_a + of_b),
        Operation::Sub => (a - b, of_a + of_b),
        Operation::Mul => (a * b, a.abs() * of_b + of_a * (b.abs() + of_b)),
        Operation::Div if b.abs() <= of_b => (a / b, f64::INFINITY),
        Operation::Div => (a / b, (of_a + (a / b).abs() * of_b) / (b.abs() - of_b)),
        Operation::Max => return (a.max(b), of_a.max(of_b)),
        Operation::Min => return (a.min(b), of_a.max(of_b)),
    };
    (value, slack + UNIT * (value.abs() + slack) + FLOOR)
}
