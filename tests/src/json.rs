//! Accessors for JSON fields that Admin omits when they are empty.

use serde_json::Value;

/// Returns the items of `list`, or an empty slice if it is not an array.
pub(crate) fn as_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the string in `value`, or `""` if it is not a string.
pub(crate) fn as_text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
