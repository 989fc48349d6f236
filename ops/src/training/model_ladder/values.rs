//! The parameters that a rung is checked and timed on.

use crate::{
    harness::Distribution,
    op::{DType, Values},
    operators::grkan::{IDENTITY, SWISH},
    training::transformer::{Parameter, Transformer},
};

/// Values near the usual initialisation, which keep each layer's outputs near unit variance. No two
/// parameters are equal, so a kernel that reads the wrong one fails.
pub fn parameters(model: Transformer) -> Values {
    Values::with(move |_, seed, bytes| {
        for (at, parameter) in model.parameters().iter().enumerate() {
            let own = &mut bytes[4 * parameter.elements.start..4 * parameter.elements.end];
            let (centres, scale) = start(&model, parameter);
            Distribution::Uniform { scale, offset: 0.0 }.fill(
                seed ^ (at as u64) << 8,
                DType::F32,
                own,
            );
            for (element, centre) in own.as_chunks_mut().0.iter_mut().zip(centres.iter().cycle()) {
                *element = (f32::from_le_bytes(*element) + centre).to_le_bytes();
            }
        }
    })
}

/// The centres of a parameter's elements, repeated cyclically, and the half-width of the noise
/// around them.
fn start(model: &Transformer, Parameter { name, shape, .. }: &Parameter) -> (Vec<f32>, f64) {
    let fan_in = (3.0 / shape[shape.len() - 1] as f64).sqrt();
    let rational = if name.contains("act_1") { IDENTITY } else { SWISH };
    match name.rsplit('.').next().unwrap_or_default() {
        "a" => (rational.a.into(), 1e-4),
        "b" => (rational.b.into(), 1e-2),
        "alpha" => (vec![0.2], 0.1),
        "bias" if name.contains("hyper") => {
            let n = shape[1];
            let res = (0..n * n).map(|at| f32::from(at / n == at % n));
            ([vec![1.0 / n as f32; n], vec![1.0; n], res.collect()].concat(), 0.2)
        }
        "bias" => (Vec::new(), 0.1),
        _ if name.contains("ln_") => (vec![1.0], 0.25),
        _ if name.contains("c_proj") => (Vec::new(), fan_in / (2.0 * model.layers as f64).sqrt()),
        _ => (Vec::new(), fan_in),
    }
}
