//! PTX's fundamental types.

use crate::float::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// Held as 32 equal bits, so that it is also a select mask.
    Predicate,
    Unsigned,
    Signed,
    Float(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub class: Class,
    /// The width of the whole value, both halves of a pair included.
    pub bits: u32,
    /// Whether the value is two numbers, as `f16x2` is.
    pub paired: bool,
}

impl Type {
    pub const PRED: Self = Self::scalar(Class::Predicate, 32);
    pub const U32: Self = Self::unsigned(32);
    pub const S32: Self = Self::scalar(Class::Signed, 32);
    pub const U64: Self = Self::unsigned(64);

    const fn scalar(class: Class, bits: u32) -> Self {
        Self { class, bits, paired: false }
    }

    pub const fn unsigned(bits: u32) -> Self {
        Self::scalar(Class::Unsigned, bits)
    }

    /// The type that a modifier names. Untyped bits (`b32`) behave as unsigned.
    pub fn named(name: &str) -> Option<Self> {
        let (element, paired) = name.strip_suffix("x2").map_or((name, false), |half| (half, true));
        let (class, bits) = match element {
            "pred" if !paired => (Class::Predicate, 32),
            "b8" | "u8" if !paired => (Class::Unsigned, 8),
            "b16" | "u16" => (Class::Unsigned, 16),
            "b32" | "u32" if !paired => (Class::Unsigned, 32),
            "b64" | "u64" if !paired => (Class::Unsigned, 64),
            "s8" if !paired => (Class::Signed, 8),
            "s16" => (Class::Signed, 16),
            "s32" if !paired => (Class::Signed, 32),
            "s64" if !paired => (Class::Signed, 64),
            "e4m3" => (Class::Float(Format::E4M3), 8),
            "e5m2" => (Class::Float(Format::E5M2), 8),
            "f16" => (Class::Float(Format::F16), 16),
            "bf16" => (Class::Float(Format::BF16), 16),
            "tf32" if !paired => (Class::Float(Format::TF32), 32),
            "f32" => (Class::Float(Format::F32), 32),
            "f64" if !paired => (Class::Float(Format::F64), 64),
            _ => return None,
        };
        Some(Self { class, bits: bits << u32::from(paired), paired })
    }

    pub fn bytes(self) -> u32 {
        self.bits / 8
    }

    pub fn mask(self) -> u64 {
        low_bits(self.bits)
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn format(self) -> Option<Format> {
        if let Class::Float(format) = self.class { Some(format) } else { None }
    }

    /// The type of one number of a pair, or the type itself.
    pub fn element(self) -> Self {
        Self::scalar(self.class, self.bits >> u32::from(self.paired))
    }

    /// The low bits of `value`, extended to 64 as the type's sign says.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.is_signed() && !self.paired {
            ((value << spare) as i64 >> spare) as u64
        } else {
            value << spare >> spare
        }
    }

    /// The number that the bits of an integer of this type stand for.
    pub fn integer(self, value: u64) -> i128 {
        let value = self.extend(value);
        if self.is_signed() { (value as i64).into() } else { value.into() }
    }

    /// The integer of this type that is nearest to `value`.
    pub fn saturate(self, value: i128) -> u64 {
        let limit = 1i128 << (self.bits - u32::from(self.is_signed()));
        value.clamp(if self.is_signed() { -limit } else { 0 }, limit - 1) as u64
    }
}

/// A mask of the lowest `count` bits.
#[inline]
pub(crate) fn low_bits(count: u32) -> u64 {
    u64::MAX.checked_shl(count).map_or(u64::MAX, |high| !high)
}

/// Every bit set if `condition` holds: a predicate's value, and a mask.
#[inline]
pub(crate) fn truth(condition: bool) -> u64 {
    u64::from(condition).wrapping_neg()
}

/// The value of up to eight bytes.
#[inline]
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}
