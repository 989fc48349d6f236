//! Element types.

use std::{fmt, str::FromStr};

use crate::Error;

/// The type of a tensor's or a tile's elements. Kernels compute on 32 bits. They take `i64`
/// tensors too; `u64` and `f64` are for the tensors of handwritten kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
    /// An 8-bit float with 4 bits of exponent. It reaches ±448, and has no infinity.
    E4M3,
    /// An 8-bit float with 5 bits of exponent: the upper byte of an `f16`. It reaches ±57,344.
    E5M2,
}

/// Each type with its short name, its long name and its size.
const TABLE: [(DType, &str, &str, usize); 15] = [
    (DType::Bool, "bool", "bool", 1),
    (DType::U8, "u8", "uint8", 1),
    (DType::I8, "i8", "int8", 1),
    (DType::U16, "u16", "uint16", 2),
    (DType::I16, "i16", "int16", 2),
    (DType::U32, "u32", "uint32", 4),
    (DType::I32, "i32", "int32", 4),
    (DType::U64, "u64", "uint64", 8),
    (DType::I64, "i64", "int64", 8),
    (DType::F16, "f16", "float16", 2),
    (DType::BF16, "bf16", "bfloat16", 2),
    (DType::F32, "f32", "float32", 4),
    (DType::F64, "f64", "float64", 8),
    (DType::E4M3, "e4m3", "float8_e4m3fn", 1),
    (DType::E5M2, "e5m2", "float8_e5m2", 1),
];

impl DType {
    /// The short name, such as `bf16`.
    pub const fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    /// The size of an element, in bytes.
    pub const fn size(self) -> usize {
        TABLE[self as usize].3
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64 | Self::E4M3 | Self::E5M2)
    }

    /// Whether this is a float of 8 or 16 bits.
    pub(crate) const fn is_narrow_float(self) -> bool {
        self.is_float() && self.size() < 4
    }

    /// The type of this short or long name.
    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Reads a short name (`bf16`) or a long one (`bfloat16`), in either case.
impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is = |name: &str| name.eq_ignore_ascii_case(text);
        let row = TABLE.iter().find(|row| is(row.1) || is(row.2));
        row.map(|row| row.0).ok_or_else(|| {
            let names = TABLE.map(|row| row.1).join(", ");
            Error::invalid(format!("unknown dtype `{text}`; the dtypes are {names}"))
        })
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for DType {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
