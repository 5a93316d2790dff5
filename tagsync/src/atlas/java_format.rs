//! Formatting attribute values exactly as Java's `toString` does, since policies compare the text.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 32;

/// The Java type into which Ranger's TagSync parses a number with a fraction or an exponent.
#[derive(Clone, Copy)]
pub enum DecimalType {
    /// `java.math.BigDecimal`, which is used for notifications.
    BigDecimal,
    /// `java.lang.Double`, which is used for search results.
    Double,
}

/// Formats a JSON `value`, with arrays as Java lists and objects as Java maps.
pub fn format_value(value: &RawValue, decimal_type: DecimalType) -> Result<String> {
    format_at_depth(value, decimal_type, 0)
}

fn format_at_depth(value: &RawValue, decimal_type: DecimalType, depth: usize) -> Result<String> {
    ensure!(depth <= MAX_DEPTH, "an attribute is nested deeper than the limit of {MAX_DEPTH}");
    let json = value.get();
    let format_child = |child| format_at_depth(child, decimal_type, depth + 1);
    Ok(match json.as_bytes()[0] {
        b'"' => serde_json::from_str(json)?,
        b'[' => {
            let items = serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().map(format_child);
            format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(", "))
        }
        b'{' => {
            let entries = serde_json::from_str::<IndexMap<String, &RawValue>>(json)?.into_iter();
            let entries = entries.map(|(key, value)| Ok(format!("{key}={}", format_child(value)?)));
            format!("{{{}}}", entries.collect::<Result<Vec<_>>>()?.join(", "))
        }
        b'-' | b'0'..=b'9' if json.contains(['.', 'e', 'E']) => match decimal_type {
            DecimalType::BigDecimal => format_big_decimal(json)?,
            DecimalType::Double => format_double(json.parse()?),
        },
        _ => json.to_owned(),
    })
}

/// Formats a JSON number as `BigDecimal.stripTrailingZeros().toString()` does.
fn format_big_decimal(json: &str) -> Result<String> {
    let (mantissa, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all_digits = format!("{integer}{fraction}");
    let leading_zero_count = all_digits.len() - all_digits.trim_start_matches('0').len();
    let digits = all_digits.trim_matches('0');
    // The number of `digits` before the decimal point, which is negative if zeros follow the point.
    let point_index =
        integer.len() as i64 - leading_zero_count as i64 + i64::from(exponent.parse::<i32>()?);
    Ok(match point_index {
        _ if digits.is_empty() => "0".to_owned(),
        -5..=0 => format!("{sign}0.{}{digits}", "0".repeat(-point_index as usize)),
        1.. if point_index <= digits.len() as i64 => {
            format!("{sign}{}", insert_decimal_point(digits, point_index as usize))
        }
        _ => format!("{sign}{}E{:+}", insert_decimal_point(digits, 1), point_index - 1),
    })
}

fn insert_decimal_point(digits: &str, index: usize) -> String {
    match digits.split_at(index) {
        (integer, "") => integer.to_owned(),
        (integer, fraction) => format!("{integer}.{fraction}"),
    }
}

/// Formats `number` as `Double.toString` does.
fn format_double(number: f64) -> String {
    if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return format!("{number:?}");
    }
    match format!("{number:E}") {
        scientific_notation if number.is_infinite() => {
            scientific_notation.replace("inf", "Infinity")
        }
        scientific_notation if scientific_notation.contains('.') => scientific_notation,
        scientific_notation => scientific_notation.replace('E', ".0E"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn format_json(json: &str, decimal_type: DecimalType) -> Result<String> {
        format_value(serde_json::from_str(json)?, decimal_type)
    }

    #[test]
    fn numbers_are_formatted_as_in_java() {
        let cases = [
            ("2.50", "2.5", "2.5"),
            ("100.0", "1E+2", "100.0"),
            ("1200.00", "1.2E+3", "1200.0"),
            ("-0.0", "0", "-0.0"),
            ("0.000001", "0.000001", "1.0E-6"),
            ("1.0e-7", "1E-7", "1.0E-7"),
            ("12345678.9", "12345678.9", "1.23456789E7"),
            ("0.012e3", "12", "12.0"),
            ("1e999", "1E+999", "Infinity"),
            ("[100, {\"a\": 5.0}, null]", "[100, {a=5}, null]", "[100, {a=5.0}, null]"),
        ];
        for (json, expected_big_decimal, expected_double) in cases {
            assert_eq!(format_json(json, DecimalType::BigDecimal).unwrap(), expected_big_decimal);
            assert_eq!(format_json(json, DecimalType::Double).unwrap(), expected_double);
        }
    }

    #[test]
    fn deep_nesting_is_rejected() {
        let json = "[".repeat(100_000) + &"]".repeat(100_000);
        let error = format_json(&json, DecimalType::Double).unwrap_err();
        assert!(error.to_string().contains("limit of 32"));
    }

    proptest! {
        #![proptest_config(ha_fuzz::build_seeded_config(500))]

        #[test]
        fn formatting_preserves_the_numeric_value(
            json in r"-?(0|[1-9][0-9]{0,9})\.[0-9]{1,9}(e-?[0-9]{1,2})?",
        ) {
            for decimal_type in [DecimalType::BigDecimal, DecimalType::Double] {
                let formatted_number = format_json(&json, decimal_type).unwrap();
                prop_assert_eq!(formatted_number.parse(), json.parse::<f64>());
            }
        }
    }
}
