//! The untyped arguments that every launch is lowered to.

use kdsl::Role;

use crate::{
    Result, StructArg, Tensor, TensorBox,
    backend::{Argument, Buffer, Encode},
};

/// An argument of a handwritten kernel. A tensor is passed as the address of its first element;
/// its name is for faults and explanations.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum RawArg<'a> {
    /// A tensor that the kernel reads.
    In(&'a str, &'a Tensor),
    /// A tensor that it reads, and that the preceding launch doesn't write.
    Weights(&'a str, &'a Tensor),
    /// A tensor that it writes, and may read.
    Out(&'a str, &'a Tensor),
    I32(i32),
    U32(u32),
    I64(i64),
    /// A 64-bit integer; 0 also serves as a null pointer.
    U64(u64),
    F32(f32),
    F64(f64),
    /// Any 8-bit value, such as a `bool`.
    U8(u8),
    /// Any 16-bit value, such as the bits of an f16.
    U16(u16),
    /// A struct, by value.
    Struct(&'a StructArg),
    /// A `CUtensorMap` of the whole tensor, by value. What lies outside the tensor loads as 0.
    TensorMap(&'a str, Role, &'a Tensor, TensorBox),
}

impl<'a> RawArg<'a> {
    #[inline]
    pub(crate) fn new(name: &'a str, role: Role, tensor: &'a Tensor) -> Self {
        match role {
            Role::Out => Self::Out(name, tensor),
            Role::Weights => Self::Weights(name, tensor),
            _ => Self::In(name, tensor),
        }
    }

    /// The name, role and tensor, unless this is a scalar or a struct.
    #[inline]
    pub fn tensor(self) -> Option<(&'a str, Role, &'a Tensor)> {
        match self {
            Self::In(name, tensor) => Some((name, Role::In, tensor)),
            Self::Weights(name, tensor) => Some((name, Role::Weights, tensor)),
            Self::Out(name, tensor) => Some((name, Role::Out, tensor)),
            Self::TensorMap(name, role, tensor, _) => Some((name, role, tensor)),
            _ => None,
        }
    }
}

impl<'a> Argument<'a> for RawArg<'a> {
    #[inline]
    fn bits(self) -> u64 {
        match self {
            Self::In(_, tensor) | Self::Weights(_, tensor) | Self::Out(_, tensor) => {
                tensor.address()
            }
            Self::TensorMap(_, _, tensor, _) => tensor.address(),
            Self::Struct(_) => 0,
            Self::U8(value) => value.into(),
            Self::U16(value) => value.into(),
            Self::I32(value) => value.cast_unsigned().into(),
            Self::U32(value) => value.into(),
            Self::F32(value) => value.to_bits().into(),
            Self::I64(value) => value.cast_unsigned(),
            Self::U64(value) => value,
            Self::F64(value) => value.to_bits(),
        }
    }

    #[inline]
    fn size(self) -> usize {
        match self {
            Self::U8(_) => 1,
            Self::U16(_) => 2,
            Self::I32(_) | Self::U32(_) | Self::F32(_) => 4,
            _ => self.aggregate_size().unwrap_or(8),
        }
    }

    #[inline]
    fn is_aggregate(self) -> bool {
        matches!(self, Self::Struct(_) | Self::TensorMap(..))
    }

    fn write(
        self,
        value: &impl Fn(Self) -> u64,
        encode: Encode,
        bytes: &mut impl Extend<u8>,
    ) -> Result<()> {
        match self {
            Self::TensorMap(name, _, tensor, tile) => {
                bytes.extend(encode(&tile.describe(name, tensor, value(self))?, name)?)
            }
            Self::Struct(fields) => {
                let mut own = Vec::new();
                for (offset, field) in fields.fields() {
                    own.resize(offset, 0);
                    field.write(value, encode, &mut own)?;
                }
                own.resize(self.size(), 0);
                bytes.extend(own);
            }
            _ => bytes.extend(value(self).to_le_bytes().into_iter().take(self.size())),
        }
        Ok(())
    }

    fn buffer(self) -> Option<Buffer<'a>> {
        let (name, role, tensor) = self.tensor()?;
        Some(Buffer { name, role, address: tensor.address(), layout: &tensor.layout })
    }

    fn leaves(self) -> Vec<Self> {
        match self {
            Self::Struct(fields) => fields.fields().flat_map(|(_, field)| field.leaves()).collect(),
            _ => vec![self],
        }
    }
}
