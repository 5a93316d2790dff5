//! Parses Java `.properties` files.

use java_properties::{LineContent, PropertiesIter};

use super::{Assignment, SourceText};
use crate::SettingsError;

pub(crate) fn parse_assignments(
    source_text: &SourceText,
) -> Result<Vec<Assignment>, SettingsError> {
    let lines: Vec<&str> = source_text.content.lines().map(str::trim_start).collect();
    let mut assignments = Vec::new();
    for line_result in
        PropertiesIter::new_with_encoding(source_text.content.as_bytes(), encoding_rs::UTF_8)
    {
        match line_result {
            Ok(line) => {
                let origin = source_text.format_origin(line.line_number());
                if let LineContent::KVPair(key, value) = line.consume_content() {
                    assignments.push(Assignment { key: key.trim().to_owned(), value, origin });
                }
            }
            Err(error) => {
                let line_number = error.line_number().unwrap_or(1);
                // Unlike Java, `java_properties` also unescapes comments, and fails on one that
                // contains `C:\users`. Such errors are ignored.
                let is_comment =
                    lines.get(line_number - 1).is_some_and(|line| line.starts_with(['#', '!']));
                if !is_comment {
                    let message =
                        r"invalid \u escape; write \\ for a backslash, or the character itself";
                    return Err(source_text.build_error(line_number, message));
                }
            }
        }
    }
    Ok(assignments)
}
