//! Views: other layouts over the same memory.

use kdsl::{DType, MAX_RANK};
use smallvec::SmallVec;

use super::{Layout, Tensor};
use crate::{Result, error::ensure};

pub(super) type Dims = SmallVec<[usize; MAX_RANK]>;

impl Tensor {
    /// `length` elements of an axis, from `start`.
    pub fn narrow(&self, axis: usize, start: usize, length: usize) -> Result<Self> {
        self.check_axis(axis)?;
        ensure!(
            start.checked_add(length).is_some_and(|end| end <= self.shape()[axis]),
            Invalid,
            "axis {axis} of {self} has no {length} elements from {start}"
        );
        let mut shape = Dims::from_slice(self.shape());
        shape[axis] = length;
        let layout = Layout::strided(self.dtype(), &shape, self.strides())?;
        let skipped = start * self.strides()[axis] * self.dtype().size();
        Ok(self.view(layout, skipped)?.dynamic_like(self, Some))
    }

    /// The slice at one index of an axis, without that axis.
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        let slice = self.narrow(axis, index, 1)?;
        let (mut shape, mut strides) = (Dims::from(self.shape()), Dims::from(self.strides()));
        shape.remove(axis);
        strides.remove(axis);
        let view = slice.view(Layout::strided(self.dtype(), &shape, &strides)?, 0)?;
        Ok(view.dynamic_like(self, |new| Some(new + usize::from(new >= axis))))
    }

    /// The same elements, in row-major order, in another shape. It fails where that would take a
    /// copy. Every dimension of the result is static.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let dense = Layout::row_major(self.dtype(), shape)?;
        ensure!(dense.len() == self.len(), Invalid, "{self} can't take the shape {shape:?}");
        if self.is_contiguous() {
            return self.view(dense, 0);
        }
        let mut strides = Dims::from_slice(dense.strides());
        let old = self.shape().iter().zip(self.strides()).filter(|&(&dim, _)| dim > 1);
        let mut old = old.rev();
        // What is left of the old axes taken so far, which merge into one: its length and stride.
        let (mut left, mut stride) = (1usize, 1);
        for (axis, &dim) in shape.iter().enumerate().rev() {
            while !left.is_multiple_of(dim)
                && let Some((&outer, &outer_stride)) = old.next()
            {
                if left == 1 {
                    stride = outer_stride;
                }
                ensure!(
                    outer_stride == left * stride,
                    Invalid,
                    "{self} with strides {:?} can't take the shape {shape:?} without a copy",
                    self.strides()
                );
                left *= outer;
            }
            strides[axis] = stride;
            (left, stride) = (left / dim, stride * dim);
        }
        self.view(Layout::strided(self.dtype(), shape, &strides)?, 0)
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub fn permute(&self, order: &[usize]) -> Result<Self> {
        ensure!(
            order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis)),
            Invalid,
            "{order:?} is not an order of the axes of {self}"
        );
        let pick = |from: &[usize]| order.iter().map(|&axis| from[axis]).collect::<Dims>();
        let layout = Layout::strided(self.dtype(), &pick(self.shape()), &pick(self.strides()))?;
        Ok(self.view(layout, 0)?.dynamic_like(self, |new| Some(order[new])))
    }

    /// Swaps two axes.
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        self.check_axis(a.max(b))?;
        let mut order: Dims = (0..self.rank()).collect();
        order.swap(a, b);
        self.permute(&order)
    }

    /// Repeats dimensions of 1, and adds leading ones, by NumPy's rule.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        let mut pairs = self.shape().iter().rev().zip(shape.iter().rev());
        ensure!(
            shape.len() >= self.rank() && pairs.all(|(&old, &new)| old == new || old == 1),
            Invalid,
            "{self} can't be broadcast to {shape:?}"
        );
        let old_axis = |new: usize| new.checked_sub(shape.len() - self.rank());
        let stride = |new: usize| match old_axis(new) {
            Some(old) if self.shape()[old] == shape[new] => self.strides()[old],
            _ => 0,
        };
        let strides: Dims = (0..shape.len()).map(stride).collect();
        let view = self.view(Layout::strided(self.dtype(), shape, &strides)?, 0)?;
        Ok(view.dynamic_like(self, old_axis))
    }

    /// Any layout within this tensor's allocation, `offset` elements after its first one.
    pub fn as_strided(&self, shape: &[usize], strides: &[usize], offset: usize) -> Result<Self> {
        let layout = Layout::strided(self.dtype(), shape, strides)?;
        self.view(layout, offset.saturating_mul(self.dtype().size()))
    }

    /// The same bytes as another type. Where the sizes differ, the last dimension changes to match.
    pub fn bitcast(&self, dtype: DType) -> Result<Self> {
        let (from, to) = (self.dtype().size(), dtype.size());
        let (mut shape, mut strides) = (Dims::from(self.shape()), Dims::from(self.strides()));
        if from != to {
            let adjacent = strides.pop().is_some_and(|by| by == 1 || shape[strides.len()] <= 1);
            let last = shape.last_mut();
            let mut exact = adjacent && self.address().is_multiple_of(to as u64);
            for count in strides.iter_mut().chain(last) {
                exact &= (*count * from).is_multiple_of(to);
                *count = *count * from / to;
            }
            ensure!(exact, Invalid, "the rows of {self:?} are not whole, aligned {dtype} values");
            strides.push(1);
        }
        Ok(self.view(Layout::strided(dtype, &shape, &strides)?, 0)?.dynamic_like(self, Some))
    }

    /// A row-major tensor laid over this contiguous one, `offset` bytes in: how a plan cuts its
    /// buffers out of a workspace.
    pub fn carve(&self, offset: usize, dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::row_major(dtype, shape)?;
        ensure!(
            self.is_contiguous() && offset.saturating_add(layout.span()) <= self.size_in_bytes(),
            Invalid,
            "{self} has no {} adjacent bytes from {offset} for {dtype}{shape:?}",
            layout.span()
        );
        self.view(layout, offset)
    }

    /// Leaves a dimension to the launch, so that one compiled kernel serves every size of it.
    pub fn dynamic(&self, axis: usize) -> Result<Self> {
        self.check_axis(axis)?;
        let mut view = self.clone();
        view.layout.dynamic_dims |= 1 << axis;
        Ok(view)
    }

    /// Leaves a stride to the launch.
    pub fn dynamic_stride(&self, axis: usize) -> Result<Self> {
        self.check_axis(axis)?;
        let mut view = self.clone();
        view.layout.dynamic_strides |= 1 << axis;
        Ok(view)
    }

    fn check_axis(&self, axis: usize) -> Result<()> {
        ensure!(axis < self.rank(), Invalid, "{self} has no axis {axis}");
        Ok(())
    }

    /// Every view is made here, so every view is aligned and lies within its storage.
    fn view(&self, mut layout: Layout, skipped_bytes: usize) -> Result<Self> {
        let span = layout.span();
        layout.offset =
            if span == 0 { 0 } else { self.layout.offset.saturating_add(skipped_bytes) };
        let (dtype, offset) = (layout.dtype, layout.offset);
        ensure!(
            offset.saturating_add(span) <= self.storage.bytes,
            Invalid,
            "a view of {span} bytes from byte {offset} is outside an allocation of {}",
            self.storage.bytes
        );
        let view = Self { storage: self.storage.clone(), layout };
        ensure!(
            view.address().is_multiple_of(dtype.size() as u64),
            Invalid,
            "a view from byte {offset} is not aligned for {dtype}"
        );
        Ok(view)
    }

    /// Marks each axis dynamic if the axis of `old` that it came from is.
    fn dynamic_like(mut self, old: &Self, old_axis: impl Fn(usize) -> Option<usize>) -> Self {
        for new in 0..self.rank() {
            if let Some(axis) = old_axis(new) {
                self.layout.dynamic_dims |= (old.layout.dynamic_dims >> axis & 1) << new;
                self.layout.dynamic_strides |= (old.layout.dynamic_strides >> axis & 1) << new;
            }
        }
        self
    }
}
