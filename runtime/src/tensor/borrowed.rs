//! Views that borrow their memory, for code that makes several at each launch.

use std::{marker::PhantomData, mem::ManuallyDrop, ops::Deref};

use super::{Tensor, view::Dims};
use crate::Result;

/// A view that doesn't count as an owner of its memory, and so costs no atomic operation.
pub struct Borrowed<'a> {
    /// Never dropped, moved out or lent mutably, and only its layout is ever changed.
    view: ManuallyDrop<Tensor>,
    owner: PhantomData<&'a Tensor>,
}

impl<'a> Borrowed<'a> {
    /// The same view as `tensor`.
    #[inline]
    pub fn new(tensor: &'a Tensor) -> Self {
        // SAFETY: the copy is never dropped, and `tensor` keeps the memory alive while it exists.
        Self { view: ManuallyDrop::new(unsafe { std::ptr::read(tensor) }), owner: PhantomData }
    }

    /// Makes one dimension of the first `count`, as [`Tensor::reshape`] would.
    #[inline]
    pub fn flatten(&mut self, count: usize) -> Result<()> {
        if self.view.layout.merge_leading(count) { Ok(()) } else { self.flatten_strided(count) }
    }

    fn flatten_strided(&mut self, count: usize) -> Result<()> {
        let (leading, rest) = self.view.shape().split_at(count);
        let rows = leading.iter().product();
        let shape: Dims = std::iter::once(rows).chain(rest.iter().copied()).collect();
        self.view.layout = self.view.reshape(&shape)?.layout;
        Ok(())
    }

    /// Becomes what [`Tensor::select`] gives.
    pub fn select(&mut self, axis: usize, index: usize) -> Result<()> {
        self.view.layout = self.view.select(axis, index)?.layout;
        Ok(())
    }

    /// Leaves to the launch the dimensions that have a bit in `axes`.
    #[inline]
    pub fn make_dynamic(&mut self, axes: u8) {
        self.view.layout.dynamic_dims |= axes;
    }
}

impl Deref for Borrowed<'_> {
    type Target = Tensor;

    #[inline]
    fn deref(&self) -> &Tensor {
        &self.view
    }
}
