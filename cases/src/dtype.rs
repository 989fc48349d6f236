//! The element types that a case file can name.

use serde::Deserialize;

/// An element type, read from its long name (`bfloat16`) or its short one (`bf16`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Dtype {
    #[serde(rename = "float32", alias = "f32")]
    F32,
    #[serde(rename = "float16", alias = "f16")]
    F16,
    #[serde(rename = "bfloat16", alias = "bf16")]
    BF16,
    #[serde(rename = "int32", alias = "i32")]
    I32,
    #[serde(rename = "uint8", alias = "u8")]
    U8,
}

impl Dtype {
    /// The type of this long or short name.
    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(serde_json::Value::from(name)).ok()
    }

    /// The short name.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I32 => "i32",
            Self::U8 => "u8",
        }
    }

    /// Bytes an element.
    pub const fn size(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 => 1,
        }
    }
}
