//! Skip-RMSNorm in f64, a row at a time.

use itertools::izip;

use super::Shape;
use crate::{
    exact::{self, EPSILON},
    harness::{HostTensor, HostTensors},
};

pub(super) struct Reference<'a> {
    shape: Shape,
    inputs: &'a HostTensors,
    gamma: Vec<f64>,
    bias: Vec<f64>,
}

impl<'a> Reference<'a> {
    pub fn new(shape: Shape, inputs: &'a HostTensors) -> Self {
        let bias = inputs.get("bias").map_or_else(|| vec![0.0; shape.hidden], HostTensor::to_f64);
        Self { shape, inputs, gamma: inputs["gamma"].to_f64(), bias }
    }

    pub fn residual(&self, row: usize, want: &mut [f64], bound: &mut [f64]) {
        // A shorter `skip` begins again after its last row.
        let [input, skip] = ["input", "skip"].map(|name| {
            let (tensor, hidden) = (&self.inputs[name], self.shape.hidden);
            let row = row % (tensor.layout().elements() / hidden);
            exact::rows(tensor, row..row + 1, hidden)
        });
        for (want, bound, input, skip, bias) in izip!(want, bound, &input, &skip, &self.bias) {
            *want = input + skip + bias;
            *bound = 128.0 * EPSILON * (input.abs() + skip.abs() + bias.abs());
        }
    }

    pub fn output(&self, row: usize, want: &mut [f64], bound: &mut [f64]) {
        self.residual(row, want, bound);
        let mean_square = want.iter().map(|sum| sum * sum).sum::<f64>() / want.len() as f64;
        let scale = (mean_square + f64::from(self.shape.epsilon)).sqrt().recip();
        for (want, bound, gamma) in izip!(want, bound, &self.gamma) {
            *want *= scale * gamma;
            *bound *= scale * gamma.abs();
        }
    }
}

#[cfg(test)]
mod tests {
    use kdsl::DType;

    use super::*;
    use crate::exact::testing::{Vector, assert_close, tensor};

    /// The output, its bounds and the residual.
    fn evaluate(inputs: &HostTensors, epsilon: f32) -> [Vec<f64>; 3] {
        let [size, hidden] = ["input", "gamma"].map(|name| inputs[name].layout().elements());
        let reference = Reference::new(Shape::new(hidden, DType::F32, epsilon), inputs);
        let [mut output, mut bound, mut residual] = [(); 3].map(|()| vec![0.0; size]);
        for row in 0..size / hidden {
            let at = row * hidden..(row + 1) * hidden;
            reference.residual(row, &mut residual[at.clone()], &mut bound[at.clone()]);
            reference.output(row, &mut output[at.clone()], &mut bound[at]);
        }
        [output, bound, residual]
    }

    #[test]
    fn repeats_the_skip_and_puts_epsilon_under_the_root() {
        let inputs = HostTensors::from([
            ("input", tensor(&[2, 1, 2], &[1., -4., -3., 0.])),
            ("skip", tensor(&[1, 2], &[1., 2.])),
            ("gamma", tensor(&[2], &[2., -1.])),
            ("bias", tensor(&[2], &[1., -1.])),
        ]);
        let [output, bound, residual] = evaluate(&inputs, 7.0);
        assert_eq!(residual, [3., -3., -1., 1.]);
        assert_close(&output, &[1.5, 0.75, -2. / 8f64.sqrt(), -1. / 8f64.sqrt()], 1e-15);
        assert_eq!(bound[..2], [128. * EPSILON * 1.5, 128. * EPSILON * 1.75]);
    }

    #[test]
    fn agrees_with_onnx_runtime() {
        for vector in Vector::all("com.microsoft.SkipSimplifiedLayerNormalization") {
            let inputs = vector.inputs(&["input", "skip", "gamma", "bias"]);
            let epsilon = vector.0["attrs"]["epsilon"].as_f64().unwrap();
            let [output, _, residual] = evaluate(&inputs, epsilon as f32);
            vector.assert_output("output", &output);
            if vector.0["outputs"].get("input_skip_bias_sum").is_some() {
                vector.assert_output("input_skip_bias_sum", &residual);
            }
        }
    }
}
