//! The parser for a JSON user list: `{"user": ["group", ...], ...}`.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail};
use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::source::listing::SourceListing;

const FORMAT_HINT: &str = r#"the expected format is {"mira": ["ops", "dev"], "tomas": []}"#;

/// Parses the content of a JSON user list.
pub fn parse_listing(text: &str) -> Result<SourceListing> {
    let text = convert_single_quotes(text);
    let groups_by_user: IndexMap<String, &RawValue> =
        serde_json::from_str(&text).map_err(|error| anyhow!("{error}; {FORMAT_HINT}"))?;
    let mut listing = SourceListing::default();
    for (user, groups_json) in groups_by_user {
        let Some(group_names) = parse_group_names(groups_json) else {
            bail!("the groups of {user:?} are not a list of names; {FORMAT_HINT}");
        };
        listing.add_user_with_groups(&user, group_names.iter().map(String::as_str));
    }
    Ok(listing)
}

/// Parses one user's list of groups. As in Ranger, `null` is accepted as an empty list, and an
/// integer as a name.
fn parse_group_names(json: &RawValue) -> Option<Vec<String>> {
    let parse_name = |value| match value {
        Value::String(name) => Some(name),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    };
    let values: Option<Vec<Value>> = serde_json::from_str(json.get()).ok()?;
    values.unwrap_or_default().into_iter().map(parse_name).collect()
}

/// Rewrites single-quoted strings, which Ranger accepts, as JSON strings.
fn convert_single_quotes(text: &str) -> Cow<'_, str> {
    if !text.contains('\'') {
        return text.into();
    }
    let mut json = String::with_capacity(text.len());
    let mut open_quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c, open_quote) {
            ('\\', _) => match chars.next() {
                Some('\'') => json.push('\''),
                Some(escaped_char) => json.extend(['\\', escaped_char]),
                None => json.push('\\'),
            },
            ('"', Some('\'')) => json.push_str("\\\""),
            ('"' | '\'', None) => {
                open_quote = Some(c);
                json.push('"');
            }
            (_, Some(quote)) if c == quote => {
                open_quote = None;
                json.push('"');
            }
            _ => json.push(c),
        }
    }
    json.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_and_double_quoted_strings_are_parsed() {
        let text = r#"{'ann': ['say "hi"', 'it\'s'], "o'hara": ["a\\", 7], 'bo': null}"#;
        let users = parse_listing(text).unwrap().format_users();
        assert_eq!(users, [r#"ann:say "hi",it's"#, r"o'hara:a\,7", "bo:"]);
    }

    #[test]
    fn invalid_json_is_rejected_with_its_location_or_the_expected_format() {
        let get_error = |text| parse_listing(text).unwrap_err().to_string();
        assert!(get_error("{\n\"ann\": [\"ops\"],\n\"bo\": [").contains("line 3"));
        assert!(get_error(r#"{"ann": "ops"}"#).starts_with(r#"the groups of "ann" are not"#));
        assert!(get_error("[]").contains("the expected format is"));
        assert!(get_error("").contains("the expected format is"));
    }
}
