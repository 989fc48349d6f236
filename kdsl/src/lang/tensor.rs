//! A kernel's parameters, and views of memory.

use std::{marker::PhantomData, ops::Deref};

use itertools::Itertools;

use super::{
    Axes, Axis, Operand, Tile,
    trace::{Handle, Trace, make, with},
};
use crate::{
    DType, Isa, Target,
    build::{self, Result},
    ir::{Access, Buffer, BufferId, Kind, ViewId},
};

/// A tensor of `N` dimensions that the kernel reads.
#[derive(Clone, Copy, Debug)]
pub struct In<const N: usize>(pub(super) Handle);

/// An [`In`] that the preceding launch doesn't write, so that a dependent launch can load it
/// before it waits for that launch.
pub type Weights<const N: usize> = In<N>;

/// A tensor of `N` dimensions that the kernel writes. It can be read too, as an [`In`].
#[derive(Clone, Copy, Debug)]
pub struct Out<const N: usize>(pub(super) In<N>);

/// An `f32` or `i32` that is passed at the launch, and so needs no new compile.
#[derive(Clone, Copy, Debug)]
pub struct Scalar<T>(pub(super) Tile, pub(super) PhantomData<T>);

/// Memory along some axes, not yet loaded.
#[derive(Clone, Copy, Debug)]
pub struct View(pub(super) Handle);

/// An index for each of `N` dimensions: a tuple of [`Operand`]s, or one alone.
///
/// An axis must be as long as its dimension. Any other index is bounds-checked: outside the tensor
/// a load gives 0 and a store does nothing.
#[diagnostic::on_unimplemented(
    message = "this tensor has {N} dimensions, and takes an index for each",
    label = "this must be a tuple of {N} axes, integer tiles or numbers, as in `(row, column)`"
)]
pub trait Indices<const N: usize> {
    #[doc(hidden)]
    fn operands(self, trace: &Trace) -> Result<[build::Operand; N]>;
}

impl<T: Operand> Indices<1> for T {
    fn operands(self, trace: &Trace) -> Result<[build::Operand; 1]> {
        Ok([self.operand(trace)?])
    }
}

macro_rules! tuples {
    ($($len:literal: $($index:ident $field:tt)*),*) => {$(
        impl<$($index: Operand),*> Indices<$len> for ($($index,)*) {
            fn operands(self, trace: &Trace) -> Result<[build::Operand; $len]> {
                Ok([$(self.$field.operand(trace)?),*])
            }
        }
    )*};
}

tuples!(1: A 0, 2: A 0 B 1, 3: A 0 B 1 C 2, 4: A 0 B 1 C 2 D 3, 5: A 0 B 1 C 2 D 3 E 4);

impl<const N: usize> In<N> {
    pub(super) fn access(self, t: &mut Trace, at: impl Indices<N>) -> Result<Access> {
        let (buffer, indices) = (t.get(self.0)?, at.operands(t)?);
        t.view(buffer, &indices)
    }

    /// A new axis over a whole dimension.
    #[track_caller]
    pub fn axis(self, dimension: usize) -> Axis {
        Axis(make(|t| t.dim(t.get(self.0)?, dimension).and_then(|extent| t.axis(extent))))
    }

    /// A dimension, which must be static.
    #[track_caller]
    pub fn dim(self, dimension: usize) -> usize {
        with(|t| t.static_size(t.dim(t.get(self.0)?, dimension)?)).unwrap_or(1)
    }

    /// The type of its elements.
    #[track_caller]
    pub fn dtype(self) -> DType {
        with(|t| Ok(t.f.buffers[t.get::<BufferId>(self.0)?].dtype)).unwrap_or(DType::F32)
    }

    /// The elements at these indices.
    #[track_caller]
    pub fn load(self, at: impl Indices<N>) -> Tile {
        Tile(make(|t| self.access(t, at).and_then(|access| t.load(access))))
    }

    /// The elements at these indices, for [`dot`](super::dot) or [`View::stage`].
    #[track_caller]
    pub fn view(self, at: impl Indices<N>) -> View {
        View::new(|t| self.access(t, at))
    }

    /// The same bytes as elements of another type. The last dimension scales to match.
    #[track_caller]
    pub fn bitcast(self, dtype: DType) -> Self {
        Self(make(|t| t.get(self.0).and_then(|buffer| t.bitcast_buffer(buffer, dtype))))
    }

    /// The same tensor, whose vector loads on a GPU have the evict-first hint, which leaves the
    /// caches to data that will be used again. [`Weights`] get that anyway where the compiler can
    /// see that only one block loads each element, once. It changes no result, and nothing on a
    /// CPU.
    #[track_caller]
    pub fn read_once(self) -> Self {
        Self(make(|t| {
            let buffer = t.f.buffers[t.get::<BufferId>(self.0)?].clone();
            t.add_buffer(Buffer { read_once: true, ..buffer })
        }))
    }
}

impl<const N: usize> Deref for Out<N> {
    type Target = In<N>;

    fn deref(&self) -> &In<N> {
        &self.0
    }
}

impl<const N: usize> Out<N> {
    /// Writes `value`, rounded to the tensor's type and broadcast to the indices' axes. Of the
    /// threads that hold the same element, one writes it.
    #[track_caller]
    pub fn store(self, at: impl Indices<N>, value: impl Operand) {
        with(|t| {
            let (access, value) = (self.0.access(t, at)?, value.operand(t)?);
            t.store(access, value)
        });
    }

    /// The same bytes as elements of another type. The last dimension scales to match.
    #[track_caller]
    pub fn bitcast(self, dtype: DType) -> Self {
        Self(self.0.bitcast(dtype))
    }

    /// The same tensor, whose stores on a CPU are non-temporal if it has at least `bytes` bytes.
    /// That saves reading each cache line before it is written, but is slower for a tensor that
    /// could have stayed in cache. A dynamic size is tested at the launch.
    ///
    /// Only aligned vectors in cache lines that a row fills are non-temporal, so give rows of odd
    /// length [`aligned_to`](Axis::aligned_to). It changes no result, and nothing on a GPU.
    #[track_caller]
    pub fn streaming(self, bytes: usize) -> Self {
        Self(In(make(|t| {
            let mut buffer = t.f.buffers[t.get::<BufferId>(self.0.0)?].clone();
            let has_instruction =
                matches!(t.f.options.target, Target::Cpu(Isa::Avx2 | Isa::Avx512));
            buffer.streams_from = has_instruction.then_some(bytes);
            t.add_buffer(buffer)
        })))
    }
}

impl<T: Copy> Operand for Scalar<T> {
    fn operand(self, trace: &Trace) -> Result<build::Operand> {
        self.0.operand(trace)
    }
}

impl View {
    #[track_caller]
    pub(super) fn new(access: impl FnOnce(&mut Trace) -> Result<Access>) -> Self {
        Self(make(|t| access(t).map(|access| t.f.views.push(access))))
    }

    pub(super) fn access(self, t: &Trace) -> Result<Access> {
        Ok(t.f.views[t.get::<ViewId>(self.0)?].clone())
    }

    /// Shared memory (on a CPU, scratch memory) that holds an `f32` zero for each element of these
    /// axes, the last varying fastest. Unlike a [`Var`](super::Var), it can be read and
    /// [`store`](Self::store)d a piece at a time.
    #[track_caller]
    pub fn zeros(axes: impl Axes) -> Self {
        Self::full(axes, 0.0)
    }

    /// As [`zeros`](Self::zeros), but it starts as `value`, and has its type.
    #[track_caller]
    pub fn full(axes: impl Axes, value: impl Operand) -> Self {
        Self::new(|t| {
            let (axes, value) = (t.axes(axes)?, value.operand(t)?);
            let value = t.tile(value, None)?;
            let axes = [&axes[..], &t.f.values[value].axes].concat();
            t.tile_axes(axes.iter().copied())?;
            t.share(value, axes.into_iter().unique().collect())
        })
    }

    /// The same memory with `index` in place of the index of `axis`, for a gather, a scatter or an
    /// atomic. Outside the memory a load gives 0, and the others do nothing.
    #[track_caller]
    pub fn at(self, axis: Axis, index: impl Operand) -> Self {
        Self::new(|t| {
            let (access, axis, index) = (self.access(t)?, t.get(axis.0)?, index.operand(t)?);
            let index = t.as_index(index)?;
            let (affine, axes) = (t.f.affine(index), t.f.values[index].axes.clone());
            t.index_by(access, axis, affine, &axes)
        })
    }

    /// Its elements.
    #[track_caller]
    pub fn load(self) -> Tile {
        Tile(make(|t| self.access(t).and_then(|access| t.load(access))))
    }

    /// Overwrites these elements of what [`Tile::shared`] or [`zeros`](Self::zeros) made. Through
    /// [`with`](Self::with), each step of a loop can change a piece.
    #[track_caller]
    pub fn store(self, value: impl Operand) {
        with(|t| {
            let (access, value) = (self.access(t)?, value.operand(t)?);
            match t.f.buffers[access.buffer].shared() {
                Some(shared) if !shared.zero_filled => t.store(access, value),
                _ => {
                    t.invalid("only `shared()` or `View::zeros` can be stored to; use `Out::store`")
                }
            }
        });
    }

    /// Prefetches it into a CPU's cache. The prefetch joins the loop of the statement before, if
    /// that has the same axes, and beside a [`streaming`](Out::streaming) store it is made only
    /// when that is non-temporal. The view may reach outside its tensor. A GPU ignores it.
    #[track_caller]
    pub fn prefetch(self) {
        with(|t| {
            let access = self.access(t)?;
            t.tile_axes(access.axes.iter().copied())?;
            if !t.f.is_cuda() {
                t.push(Kind::Prefetch(access));
            }
            Ok(())
        });
    }

    /// The same memory along other layouts or steps of its axes. Each replaces the axis that it
    /// was made from.
    #[track_caller]
    pub fn with(self, axes: impl Axes) -> Self {
        Self::new(|t| {
            let (access, axes) = (self.access(t)?, t.axes(axes)?);
            t.relayout(access, &axes)
        })
    }

    /// A copy in shared memory, made by all threads together, asynchronously, and swizzled against
    /// bank conflicts. On a CPU it is packed, with the vector axis innermost. In a loop with
    /// [`stages`](super::Steps::stages) the copy begins some iterations early, and any indices that
    /// it gathers by are loaded then. Rows that an index such as `k / 8` repeats are copied once.
    #[track_caller]
    pub fn stage(self) -> Self {
        Self::new(|t| {
            let (access, within) = (self.access(t)?, t.current_loop());
            t.stage(access, within)
        })
    }
}
