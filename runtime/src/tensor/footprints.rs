//! A quick test that most of a launch's tensors are far apart.

use std::ops::Range;

use smallvec::SmallVec;

use super::Tensor;

/// The range of addresses of each of some tensors. Only a tensor that meets another's range needs
/// [`Tensor::may_overlap`], which costs several times as much.
#[derive(Default)]
pub struct Footprints(SmallVec<[Range<u64>; 32]>);

impl Footprints {
    /// Adds a tensor.
    #[inline]
    pub fn push(&mut self, tensor: &Tensor) {
        self.0.push(tensor.addresses());
    }

    /// How many of the ranges meet that of `tensor`, its own included.
    #[inline]
    pub fn meeting(&self, tensor: &Tensor) -> usize {
        let Range { start, end } = tensor.addresses();
        self.0.iter().filter(|other| other.start < end && start < other.end).count()
    }
}
