//! Deserializers that accept the same JSON type coercions as Admin.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// An integer, which may also be a JSON string, as Java UserSync sends it.
#[derive(Clone, Copy, Default)]
pub(super) struct LenientInt(pub(super) i64);

impl<'de> Deserialize<'de> for LenientInt {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        LenientString::deserialize(deserializer)?.0.parse().map(Self).map_err(Error::custom)
    }
}

/// A string, which may also be a JSON number or boolean.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct LenientString(pub(super) String);

impl<'de> Deserialize<'de> for LenientString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(scalar.to_string())),
            value => Err(Error::custom(format!("expected a string, not {value}"))),
        }
    }
}

/// Deserializes `null` as `T::default()`, like a missing field.
pub(super) fn deserialize_or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
