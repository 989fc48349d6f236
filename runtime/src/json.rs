//! Reading JSON as scripts write it.

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// 2⁵³. From here on, an f64 can't hold every integer, so it may differ from what was written.
const INEXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// For `deserialize_with`: takes `2.0` for `2` throughout a field, since JSON has one kind of
/// number.
pub fn whole_numbers<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    field: D,
) -> Result<T, D::Error> {
    T::deserialize(made_whole(Value::deserialize(field)?)).map_err(de::Error::custom)
}

fn made_whole(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(made_whole).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, v)| (key, made_whole(v))).collect(),
        _ => match value.as_f64() {
            Some(number) if number.fract() == 0.0 && number.abs() < INEXACT => {
                (number as i64).into()
            }
            _ => value,
        },
    }
}
