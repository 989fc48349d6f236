//! Copies of a caller's tensors, for candidates to run on.

use itertools::Itertools;

use crate::{Result, Tensor};

/// One copy of the inputs and the outputs, with the originals' strides, alignment and aliasing.
pub(crate) struct Scratch<'a> {
    originals: [&'a [Tensor]; 2],
    copies: Vec<Tensor>,
}

impl<'a> Scratch<'a> {
    pub fn new(inputs: &'a [Tensor], outputs: &'a [Tensor]) -> Result<Self> {
        let copies = Tensor::duplicate_all(&[inputs, outputs].concat())?;
        Ok(Self { originals: [inputs, outputs], copies })
    }

    pub fn inputs(&self) -> &[Tensor] {
        &self.copies[..self.originals[0].len()]
    }

    pub fn outputs(&self) -> &[Tensor] {
        &self.copies[self.originals[0].len()..]
    }

    /// Undoes whatever an earlier run did, and poisons each output that isn't also an input, so
    /// that no candidate passes on another's result.
    pub fn reset(&self) -> Result<()> {
        let pairs = self.originals.into_iter().flatten().zip(&self.copies);
        for (original, copy) in pairs.unique_by(|(_, copy)| copy.storage.address) {
            let to = copy.address() - original.byte_offset() as u64;
            let from = &original.storage;
            // SAFETY: `duplicate_all` put a copy of the whole storage there.
            unsafe { copy.storage.device()?.backend().copy(from.address, to, from.bytes) }?;
        }
        let is_input =
            |output: &Tensor| self.inputs().iter().any(|input| input.may_overlap(output));
        self.outputs().iter().filter(|output| !is_input(output)).try_for_each(Tensor::poison)
    }
}
