//! Rust's types for a tensor's elements.

use bytemuck::Pod;
use half::{bf16, f16, slice::HalfFloatSliceExt};
use kdsl::DType;

/// A Rust type that a tensor can hold.
pub trait Element: Pod + Send + Sync {
    /// The same type, as a value.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        })*
    };
}
elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64,
          i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

/// Widens elements of one dtype to `f64`.
#[derive(Clone, Copy)]
pub(crate) struct Decoder(pub DType);

impl Decoder {
    /// Fills `values` from `bytes`, which are aligned for the dtype.
    pub fn decode(self, bytes: &[u8], values: &mut [f64]) {
        fn widen<T: Pod>(bytes: &[u8], values: &mut [f64], convert: impl Fn(T) -> f64) {
            for (value, &element) in values.iter_mut().zip(bytemuck::cast_slice(bytes)) {
                *value = convert(element);
            }
        }
        match self.0 {
            DType::F16 => bytemuck::cast_slice::<_, f16>(bytes).convert_to_f64_slice(values),
            DType::BF16 => widen(bytes, values, |x: u16| f32::from_bits(u32::from(x) << 16).into()),
            DType::F32 => widen::<f32>(bytes, values, f64::from),
            DType::F64 => widen::<f64>(bytes, values, f64::from),
            DType::I8 => widen::<i8>(bytes, values, f64::from),
            DType::U16 => widen::<u16>(bytes, values, f64::from),
            DType::I16 => widen::<i16>(bytes, values, f64::from),
            DType::U32 => widen::<u32>(bytes, values, f64::from),
            DType::I32 => widen::<i32>(bytes, values, f64::from),
            DType::U64 => widen(bytes, values, |x: u64| x as f64),
            DType::I64 => widen(bytes, values, |x: i64| x as f64),
            _ => widen::<u8>(bytes, values, f64::from),
        }
    }
}
