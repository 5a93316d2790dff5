//! Parses TOML files, and flattens them to dotted keys and string values.

use std::collections::BTreeMap;

use toml::de::{DeTable, DeValue};

use super::{Assignment, SourceText};
use crate::SettingsError;

/// The maximum length of a flattened key. The limit bounds memory use, because each flattened key
/// repeats the names of its enclosing tables.
const MAX_KEY_BYTES: usize = 1024;

pub(crate) fn parse_assignments(
    source_text: &SourceText,
) -> Result<Vec<Assignment>, SettingsError> {
    // The `Display` output of the parser's error quotes the line, which may contain a secret.
    let root_table = DeTable::parse(&source_text.content).map_err(|error| {
        let message = error.message();
        let is_key_conflict = message.contains("dotted key") || message.contains("duplicate key");
        let hint = if is_key_conflict {
            r#"; to set both a.b and a.b.c, quote them: "a.b" = ..."#
        } else {
            ""
        };
        let offset = error.span().unwrap_or_default().start;
        source_text.build_error_at(offset, format_args!("not valid TOML: {message}{hint}"))
    })?;
    let mut assignments = BTreeMap::new();
    flatten_table(source_text, "", root_table.get_ref(), &mut assignments)?;
    Ok(assignments.into_values().collect())
}

/// Adds the values in `table` and its subtables to `assignments`, with `prefix` before each key.
fn flatten_table(
    source_text: &SourceText,
    prefix: &str,
    table: &DeTable,
    assignments: &mut BTreeMap<String, Assignment>,
) -> Result<(), SettingsError> {
    for (key_segment, value) in table {
        let key = format!("{prefix}{}", key_segment.get_ref().trim());
        let line_number = source_text.find_line(key_segment.span().start);
        if key.len() > MAX_KEY_BYTES {
            let message = format!("a key is longer than the limit of {MAX_KEY_BYTES} bytes");
            return Err(source_text.build_error(line_number, message));
        }
        let build_error =
            |message: &str| source_text.build_error(line_number, format!("{key}: {message}"));
        let value = match value.get_ref() {
            DeValue::Table(subtable) => {
                flatten_table(source_text, &format!("{key}."), subtable, assignments)?;
                continue;
            }
            DeValue::Array(items) => items
                .iter()
                .map(|item| format_scalar(item.get_ref()).filter(|item| !item.contains(',')))
                .collect::<Option<Vec<_>>>()
                .map(|items| items.join(",")),
            value => format_scalar(value),
        };
        let value = value.ok_or_else(|| {
            build_error("write a string, a number, a boolean, or an array of those without commas")
        })?;
        let assignment =
            Assignment { key: key.clone(), value, origin: source_text.format_origin(line_number) };
        if let Some(previous_assignment) = assignments.insert(key.clone(), assignment) {
            return Err(build_error(&format!(
                "also set at {}; remove one",
                previous_assignment.origin
            )));
        }
    }
    Ok(())
}

fn format_scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(integer) => {
            Some(i128::from_str_radix(integer.as_str(), integer.radix()).ok()?.to_string())
        }
        DeValue::Float(float) => Some(float.as_str().to_owned()),
        DeValue::Boolean(boolean) => Some(boolean.to_string()),
        DeValue::Datetime(datetime) => Some(datetime.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
