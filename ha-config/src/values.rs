//! Parsers for setting values. An error states the expected format and never quotes the value.

use std::str::FromStr;
use std::time::Duration;

/// Converts `key` to the name of its environment variable, in UPPER_SNAKE_CASE.
pub fn to_variable_name(key: &str) -> String {
    key.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase()
}

/// Returns `text` without surrounding whitespace, or `None` if it is blank.
pub fn trim_non_blank(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Returns the trimmed, non-blank items of a comma-separated `list`.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter_map(trim_non_blank)
}

/// Parses `true` or `false`, case-insensitively.
pub fn parse_flag(text: &str) -> Result<bool, &'static str> {
    text.to_ascii_lowercase().parse().map_err(|_| "write true or false")
}

/// Parses a decimal integer, or a hexadecimal one with the prefix `0x`.
pub fn parse_number<T: FromStr>(text: &str) -> Result<T, &'static str> {
    let number = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex_digits) => u64::from_str_radix(hex_digits, 16)
            .ok()
            .and_then(|number| number.to_string().parse().ok()),
        None => text.parse().ok(),
    };
    number.ok_or("not an integer, or out of range; write digits only")
}

/// Parses a non-negative number of milliseconds.
pub fn parse_millis(text: &str) -> Result<Duration, &'static str> {
    // `i64` is the range of Java's `long`. It also keeps deadlines computed from the value from
    // overflowing.
    let millis = parse_number::<i64>(text).ok().and_then(|millis| millis.try_into().ok());
    millis.map(Duration::from_millis).ok_or("write an integer number of milliseconds, with no unit")
}
