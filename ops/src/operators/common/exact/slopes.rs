//! Finite differences, which check the references' gradients.

use kdsl::DType;
use kdsl_cases::Distribution;

/// Seeded values of unit variance.
pub fn random(len: usize, seed: u64) -> Vec<f64> {
    let mut bytes = vec![0; 4 * len];
    Distribution::normal(1.0).fill(seed, DType::F32, &mut bytes);
    bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value).into()).collect()
}

/// The derivative of `loss` by each element of `inputs[which]`, by central differences.
pub fn slopes<T, K: Copy>(inputs: &T, which: K, loss: impl Fn(&T) -> f64) -> Vec<f64>
where
    T: Clone + std::ops::IndexMut<K, Output = Vec<f64>>,
{
    const STEP: f64 = 1e-6;
    let moved = |at: usize, by: f64| {
        let mut inputs = inputs.clone();
        inputs[which][at] += by;
        loss(&inputs)
    };
    (0..inputs[which].len()).map(|at| (moved(at, STEP) - moved(at, -STEP)) / (2.0 * STEP)).collect()
}
