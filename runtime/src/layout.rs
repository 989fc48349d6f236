//! Where a tensor's elements lie, and whether two tensors meet.

use kdsl::{DType, MAX_DIM, MAX_RANK, TensorSpec};

use crate::{Error, Result, error::ensure};

/// The most bytes that a tensor may cover: far beyond any memory, and safe to add up.
const MAX_BYTES: usize = 1 << 56;

/// A dtype, a shape and strides. Its size and its span are at most [`MAX_BYTES`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    pub dtype: DType,
    /// Bytes from the start of the storage.
    pub offset: usize,
    /// A bit for each axis whose dimension is left to the launch.
    pub dynamic_dims: u8,
    /// A bit for each axis whose stride is left to the launch.
    pub dynamic_strides: u8,
    /// Bytes from the first element to the end of the last. This and the next three follow from the
    /// shape and the strides, and are kept because every launch asks.
    span: usize,
    /// Whether a dimension is 0.
    pub is_empty: bool,
    /// Whether its spec takes offsets of 64 bits.
    pub is_wide: bool,
    /// Whether two indices may name one element.
    pub may_overlap_itself: bool,
    rank: u8,
    /// Past the rank, dimensions are 1 and strides 0.
    shape: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
}

impl Layout {
    pub fn row_major(dtype: DType, shape: &[usize]) -> Result<Self> {
        check_rank(shape.len())?;
        let mut strides = [1usize; MAX_RANK];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
        }
        Self::strided(dtype, shape, &strides[..shape.len()])
    }

    pub fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Result<Self> {
        let rank = shape.len();
        check_rank(rank)?;
        ensure!(strides.len() == rank, Invalid, "the shape {shape:?} has the strides {strides:?}");
        let count = shape.iter().fold(1usize, |count, &dim| count.saturating_mul(dim.max(1)));
        let reaches = shape.iter().zip(strides).map(|(&dim, &by)| dim.max(1).saturating_mul(by));
        if reaches.fold(count, usize::max) > MAX_BYTES / (MAX_RANK * dtype.size()) {
            let message = format!("a tensor of {dtype}{shape:?} is larger than any memory");
            return Err(Error::OutOfMemory(message));
        }
        let is_empty = shape.contains(&0);
        let last = || shape.iter().zip(strides).map(|(dim, by)| (dim - 1) * by).sum::<usize>();
        let mut layout = Self {
            dtype,
            offset: 0,
            dynamic_dims: 0,
            dynamic_strides: 0,
            span: if is_empty { 0 } else { (last() + 1) * dtype.size() },
            is_empty,
            is_wide: is_wide(shape, strides),
            may_overlap_itself: false,
            rank: rank as u8,
            shape: [1; MAX_RANK],
            strides: [0; MAX_RANK],
        };
        layout.shape[..rank].copy_from_slice(shape);
        layout.strides[..rank].copy_from_slice(strides);
        Ok(Self { may_overlap_itself: layout.has_axis_within_finer_ones(), ..layout })
    }

    #[inline]
    fn rank(&self) -> usize {
        // The bound spares each slice a check.
        usize::from(self.rank).min(MAX_RANK)
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank()]
    }

    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank()]
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// The class of the tensor that has this layout, and its first element at `address`.
    #[inline]
    pub fn spec(&self, address: u64) -> TensorSpec {
        let Self { dtype, dynamic_dims, dynamic_strides, .. } = *self;
        TensorSpec::strided(
            dtype,
            self.shape(),
            self.strides(),
            address,
            dynamic_dims,
            dynamic_strides,
        )
    }

    /// A hash of the dtype and the static dimensions, which layouts of one spec share.
    #[inline]
    pub fn static_fingerprint(&self) -> usize {
        let dims = self.shape().iter().enumerate();
        dims.fold(self.dtype as usize, |hash, (axis, &dim)| {
            hash.rotate_left(13) ^ if self.is_dynamic(axis) { 0 } else { dim }
        })
    }

    /// Whether the two are the same, their offsets and dynamic dimensions apart.
    #[inline(always)]
    pub fn differs_only_in_dynamic_dims(&self, other: &Self) -> bool {
        let header = |one: &Self| (one.dtype, one.rank, one.dynamic_dims, one.dynamic_strides);
        header(self) == header(other)
            && (0..self.shape().len()).all(|axis| {
                self.strides[axis] == other.strides[axis]
                    && (self.shape[axis] == other.shape[axis] || self.is_dynamic(axis))
            })
    }

    #[inline]
    fn is_dynamic(&self, axis: usize) -> bool {
        self.dynamic_dims >> axis & 1 == 1
    }

    /// Bytes from the first element to the end of the last.
    #[inline]
    pub fn span(&self) -> usize {
        self.span
    }

    /// Makes one static dimension of the first `count`, if the layout is exactly row-major, and says
    /// whether it was. The result is that of a reshape, for a fraction of the work.
    #[inline]
    pub fn merge_leading(&mut self, count: usize) -> bool {
        let (rank, mut elements) = (self.rank(), 1);
        for axis in (0..rank).rev() {
            if self.strides[axis] != elements {
                return false;
            }
            elements *= self.shape[axis];
        }
        if self.is_empty || !(1..=rank).contains(&count) {
            return false;
        }
        let (mut shape, mut strides) = ([1; MAX_RANK], [0; MAX_RANK]);
        for (to, from) in (count - 1..rank).enumerate() {
            (shape[to], strides[to]) = (self.shape[from], self.strides[from]);
        }
        shape[0] = self.shape[..count].iter().product();
        (self.shape, self.strides, self.rank) = (shape, strides, (rank + 1 - count) as u8);
        (self.dynamic_dims, self.dynamic_strides) = (0, 0);
        self.is_wide = is_wide(&shape, &strides);
        true
    }

    /// The dimension and the stride in bytes of each axis that has more than one element.
    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + Clone {
        let (axes, size) = (self.shape().iter().zip(self.strides()), self.dtype.size());
        axes.filter(|&(&dim, _)| dim > 1).map(move |(&dim, &stride)| (dim, stride * size))
    }

    pub fn same_elements(&self, other: &Self) -> bool {
        self.dtype.size() == other.dtype.size()
            && self.shape() == other.shape()
            && self.axes().eq(other.axes())
    }

    /// Whether some axis fails to step over all the finer ones.
    fn has_axis_within_finer_ones(&self) -> bool {
        // The usual tensor has its axes in order, and one pass shows it.
        let step =
            |reach: usize, (dim, by): (usize, usize)| (by >= reach).then(|| reach + (dim - 1) * by);
        if self.axes().rev().try_fold(self.dtype.size(), step).is_some() {
            return false;
        }
        self.axes().enumerate().any(|(axis, (_, stride))| {
            let finer = self.axes().enumerate().filter(|&(i, (_, by))| i != axis && by <= stride);
            let reach: usize = finer.map(|(_, (dim, by))| (dim - 1) * by).sum();
            stride < reach + self.dtype.size()
        })
    }

    /// Whether this layout at `address` may share a byte with `other` at `other_address`.
    ///
    /// Column ranges of one matrix interleave and yet are apart. Modulo the row stride each is one
    /// short interval, so every stride is tried as such a period.
    #[inline]
    pub fn may_overlap(&self, address: u64, other: &Self, other_address: u64) -> bool {
        let (span, other_span) = (self.span() as u64, other.span() as u64);
        if address.max(other_address) >= (address + span).min(other_address + other_span) {
            return false;
        }
        let mut periods = self.axes().chain(other.axes()).map(|(_, by)| by).filter(|&by| by > 0);
        !periods.any(|period| {
            let start = |address: u64| (address % period as u64) as usize;
            let gap = (start(other_address) + period - start(address)) % period;
            self.span_modulo(period) <= gap && gap + other.span_modulo(period) <= period
        })
    }

    fn span_modulo(&self, period: usize) -> usize {
        self.axes().map(|(dim, by)| (dim - 1) * (by % period)).sum::<usize>() + self.dtype.size()
    }

    /// The elements in row-major order, as stretches of adjacent bytes.
    pub fn runs(&self) -> Runs {
        let mut runs = Runs::one(self.offset, if self.is_empty { 0 } else { self.dtype.size() });
        for (dim, stride) in self.axes().rev() {
            if runs.rank == 0 && stride == runs.length {
                runs.length *= dim;
            } else {
                runs.axes[runs.rank] = (dim, stride);
                runs.rank += 1;
            }
        }
        runs
    }
}

#[inline]
fn is_wide(shape: &[usize], strides: &[usize]) -> bool {
    shape.iter().zip(strides).map(|(dim, by)| dim * by).sum::<usize>() > MAX_DIM
}

fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, Invalid, "a tensor has {rank} dimensions; the limit is {MAX_RANK}");
    Ok(())
}

/// Equal stretches of an allocation's bytes.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    /// The offset of the first.
    pub start: usize,
    /// Bytes in each.
    pub length: usize,
    /// Counts and strides, innermost first.
    axes: [(usize, usize); MAX_RANK],
    rank: usize,
}

impl Runs {
    pub fn one(start: usize, length: usize) -> Self {
        Self { start, length, axes: [(1, 0); MAX_RANK], rank: 0 }
    }

    pub fn count(&self) -> usize {
        if self.length == 0 { 0 } else { self.axes.iter().map(|axis| axis.0).product() }
    }

    /// The offset just past the last.
    pub fn end(&self) -> usize {
        self.start + self.length + self.axes.iter().map(|(dim, by)| (dim - 1) * by).sum::<usize>()
    }

    /// The offset of each.
    pub fn offsets(self) -> impl Iterator<Item = usize> {
        (0..self.count()).map(move |mut index| {
            let mut offset = self.start;
            for &(dim, stride) in &self.axes[..self.rank] {
                offset += index % dim * stride;
                index /= dim;
            }
            offset
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;

    fn random(rng: &mut Pcg64) -> Layout {
        let rank = rng.random_range(0..4);
        let shape: Vec<_> = (0..rank).map(|_| rng.random_range(1..4)).collect();
        let strides: Vec<_> = (0..rank).map(|_| rng.random_range(0..13)).collect();
        let dtype = [DType::U8, DType::F16, DType::F32][rng.random_range(0..3)];
        let layout = Layout::strided(dtype, &shape, &strides).unwrap();
        Layout { offset: rng.random_range(0..8) * dtype.size(), ..layout }
    }

    fn bytes(layout: &Layout) -> BTreeSet<usize> {
        let runs = layout.runs();
        runs.offsets().flat_map(|offset| offset..offset + runs.length).collect()
    }

    #[test]
    fn no_overlap_is_missed() {
        let mut rng = Pcg64::seed_from_u64(1);
        for _ in 0..20_000 {
            let (a, b) = (random(&mut rng), random(&mut rng));
            assert_eq!(bytes(&a).last(), Some(&(a.offset + a.span() - 1)));
            if !a.may_overlap_itself {
                assert_eq!(bytes(&a).len(), a.len() * a.dtype.size(), "{a:?}");
            }
            if !a.may_overlap(a.offset as u64, &b, b.offset as u64) {
                assert!(bytes(&a).is_disjoint(&bytes(&b)), "{a:?} {b:?}");
            }
        }
    }

    #[test]
    fn merging_leading_dimensions_is_a_reshape() {
        let row_major = |shape: &[usize]| Layout::row_major(DType::F16, shape).unwrap();
        for shape in [&[2, 3, 4, 5][..], &[1, 1, 8], &[7], &[2, 1 << 14, 1 << 15], &[4, 1 << 30]] {
            for count in 1..=shape.len() {
                let mut layout = Layout { dynamic_dims: 1, ..row_major(shape) };
                assert!(layout.merge_leading(count));
                let rows = shape[..count].iter().product();
                assert_eq!(layout, row_major(&[&[rows], &shape[count..]].concat()));
            }
        }
        let mut padded = Layout::strided(DType::F16, &[2, 3, 4], &[16, 4, 1]).unwrap();
        assert!(!padded.merge_leading(2) && !row_major(&[0, 3, 4]).merge_leading(2));
    }

    #[test]
    fn column_ranges_are_apart() {
        let third = Layout::strided(DType::F16, &[2, 12, 9, 64], &[9 * 2304, 64, 2304, 1]).unwrap();
        assert!(!third.may_overlap_itself);
        assert!(!third.may_overlap(256, &third, 256 + 2 * 768));
        assert!(third.may_overlap(256, &third, 256 + 2 * 767));
    }
}
