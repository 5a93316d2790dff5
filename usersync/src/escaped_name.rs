//! Escaping of user and group names in logs and reports.

use std::fmt;

/// Displays a name quoted and escaped if it is empty, has leading or trailing whitespace, or
/// contains a character that needs escaping. Any other name is displayed unchanged.
pub struct EscapedName<'a>(pub &'a str);

impl fmt::Display for EscapedName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(name) = *self;
        let quoted_name = format!("{name:?}");
        let has_escapes = quoted_name.len() != name.len() + 2;
        let needs_quotes = has_escapes || name.is_empty() || name.trim() != name;
        f.pad(if needs_quotes { &quoted_name } else { name })
    }
}

#[cfg(test)]
mod tests {
    use super::EscapedName;

    #[test]
    fn empty_and_padded_names_and_control_characters_are_quoted() {
        let escaped_names =
            ["zoë b", "a\nb", " a", "", "a\u{1b}[2J"].map(|name| EscapedName(name).to_string());
        assert_eq!(escaped_names, ["zoë b", r#""a\nb""#, r#"" a""#, r#""""#, r#""a\u{1b}[2J""#]);
    }
}
