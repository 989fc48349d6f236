//! Vectors indexed by typed ids.

use std::{
    marker::PhantomData,
    ops::{Index, IndexMut},
};

pub trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($name:ident $prefix:literal),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl Id for $name {
            fn new(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }
    )*};
}

ids!(ValueId "%", AxisId "a", VarId "var", BufferId "buf", LoopId "step", CutId "block", ViewId "view", RingId "ring");

#[derive(Clone, Debug, PartialEq)]
pub struct Arena<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Arena<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> Arena<I, T> {
    pub fn next_id(&self) -> I {
        I::new(self.0.len())
    }

    pub fn push(&mut self, item: T) -> I {
        self.0.push(item);
        I::new(self.0.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.index())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        self.0.iter().enumerate().map(|(index, item)| (I::new(index), item))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }

    /// Removes the items from position `len` on, and returns them.
    pub fn split_off(&mut self, len: usize) -> Self {
        Self(self.0.split_off(len), PhantomData)
    }

    /// Whether the items from position `len` on are those of `other`.
    pub fn continues_with(&self, len: usize, other: &Self) -> bool
    where
        T: PartialEq,
    {
        self.0[len..] == other.0
    }

    /// The same, comparing the items as `plain` normalises them.
    pub fn continues_like(&self, len: usize, other: &Self, plain: impl Fn(&T) -> T) -> bool
    where
        T: PartialEq,
    {
        self.0[len..].iter().map(&plain).eq(other.0.iter().map(&plain))
    }

    /// A side table with `value` for each item.
    pub fn table<U: Clone>(&self, value: U) -> Arena<I, U> {
        Arena(vec![value; self.0.len()], PhantomData)
    }
}

impl<I: Id, T> Index<I> for Arena<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Arena<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}
