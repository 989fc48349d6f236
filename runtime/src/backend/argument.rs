//! What a backend knows of a launch's arguments.

use kdsl::Role;

use super::{MAP_BYTES, MapArgs};
use crate::{Result, layout::Layout};

/// A device's way to encode the tensor map of this name.
pub(crate) type Encode = fn(&MapArgs, &str) -> Result<[u8; MAP_BYTES]>;

/// A value for one parameter of an entry.
pub(crate) trait Argument<'a>: Copy {
    /// What the kernel receives, in the low bits.
    fn bits(self) -> u64;

    /// The size of that value.
    fn size(self) -> usize;

    /// Whether it is a struct or a tensor map, for which `bits` is not enough.
    fn is_aggregate(self) -> bool;

    /// Adds all that the kernel receives to `bytes`, given the `value` of each number and pointer.
    fn write(
        self,
        value: &impl Fn(Self) -> u64,
        encode: Encode,
        bytes: &mut impl Extend<u8>,
    ) -> Result<()>;

    /// The memory that it points to. Only the simulator asks.
    fn buffer(self) -> Option<Buffer<'a>>;

    /// The argument itself or, for a struct, its fields, flattened.
    fn leaves(self) -> Vec<Self> {
        vec![self]
    }
}

/// The arguments of an entry, in order. They are an iterator, so that a launch needn't store them.
pub(crate) trait Arguments<'a>: ExactSizeIterator<Item: Argument<'a>> + Clone {}

impl<'a, T: ExactSizeIterator<Item: Argument<'a>> + Clone> Arguments<'a> for T {}

/// The memory behind a pointer argument.
#[derive(Clone, Copy)]
pub(crate) struct Buffer<'a> {
    pub name: &'a str,
    pub role: Role,
    /// The address of the first element.
    pub address: u64,
    pub layout: &'a Layout,
}
