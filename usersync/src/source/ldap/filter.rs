//! Normalizing, building and inspecting LDAP search filters.

use std::fmt::Write;

/// The maximum nesting depth of a filter. The filter parser of `ldap3` is recursive, so deeper
/// nesting could overflow the stack.
const MAX_NESTING_DEPTH: isize = 50;

/// Rewrites a filter that Java accepts as a strict RFC 4515 filter, or returns `None` if it is
/// invalid. In `input`, the outer parentheses may be missing or doubled, whitespace may separate
/// the components, and a backslash escapes any character.
pub fn normalize_filter(input: &str) -> Option<String> {
    let input = input.trim();
    let parenthesized_input =
        if input.starts_with('(') { input.into() } else { format!("({input})") };
    let mut filter = String::new();
    let mut remaining_input = parenthesized_input.as_str();
    let mut is_in_comparison = false;
    while let Some(c) = remaining_input.chars().next() {
        remaining_input = &remaining_input[c.len_utf8()..];
        match c {
            '\\' if !remaining_input.get(..2).is_some_and(is_hexadecimal) => {
                let escaped_length = remaining_input.chars().next()?.len_utf8();
                for byte in remaining_input[..escaped_length].bytes() {
                    write!(filter, "\\{byte:02x}").ok()?;
                }
                remaining_input = &remaining_input[escaped_length..];
            }
            _ if c.is_whitespace() && !is_in_comparison => {}
            '(' if filter.ends_with('(') => filter.push_str("&("),
            _ => {
                is_in_comparison =
                    !matches!(c, '(' | ')') && (is_in_comparison || !matches!(c, '&' | '|' | '!'));
                filter.push(c);
            }
        }
    }
    let is_valid = compute_max_depth(&filter) <= MAX_NESTING_DEPTH
        && ldap3::parse_filter(build_and([&filter])).is_ok();
    is_valid.then_some(filter)
}

fn compute_max_depth(filter: &str) -> isize {
    let mut depth = 0;
    let mut max_depth = 0;
    for c in filter.chars() {
        match c {
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
        max_depth = max_depth.max(depth);
    }
    max_depth
}

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The conjunction of `filters`.
pub fn build_and(filters: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    join_filters('&', filters)
}

/// The disjunction of `filters`.
pub fn build_or(filters: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    join_filters('|', filters)
}

/// A filter that matches if `attribute` equals one of `values`. The values are escaped.
pub fn build_equals_any(
    attribute: &str,
    values: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let build_equality_filter =
        |value: &str| format!("({attribute}={})", ldap3::ldap_escape(value));
    build_or(values.into_iter().map(|value| build_equality_filter(value.as_ref())))
}

fn join_filters(operator: char, filters: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let prefix = format!("({operator}");
    filters.into_iter().fold(prefix, |joined_filter, filter| joined_filter + filter.as_ref()) + ")"
}

/// The value of each comparison with `attribute` in the normalized `filter`. The value is `None`
/// for a wildcard or an extensible match, such as Active Directory's match through nested groups.
pub fn find_compared_values(filter: &str, attribute: &str) -> Vec<Option<String>> {
    let mut values = Vec::new();
    for (description, value) in filter.split(['(', ')']).filter_map(|item| item.split_once('=')) {
        let attribute_name = description.split(':').next().unwrap_or_default();
        if attribute_name.eq_ignore_ascii_case(attribute) {
            let is_equality = attribute_name == description && !value.contains('*');
            values.push(ldap3::ldap_unescape(value).ok().filter(|_| is_equality).map(String::from));
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dn::{EntryKey, extract_short_name};

    #[test]
    fn filters_that_java_accepts_are_normalized_and_invalid_ones_are_rejected() {
        for (input, expected) in [
            ("!(employeeType=left)", "(!(employeeType=left))"),
            ("(|\n  (cn=a b)\n  (cn=R&D !) )", "(|(cn=a b)(cn=R&D !))"),
            ("((cn=*))", "(&(cn=*))"),
            ("(a=b)(c=d)", "(a=b)(c=d)"),
            (r"cn=a\(b\) \2a\é", r"(cn=a\28b\29 \2a\c3\a9)"),
        ] {
            assert_eq!(normalize_filter(input).as_deref(), Some(expected));
        }
        for input in ["(cn=a", "cn", "(cn=a))(|(cn=*)", r"(cn=a)\", &"(!".repeat(99_999)] {
            assert_eq!(normalize_filter(input), None, "{input}");
        }
    }

    #[test]
    fn fuzz_ldap() {
        ha_fuzz::run_fuzz_target("ldap", |bytes| {
            let text = String::from_utf8_lossy(bytes);
            EntryKey::from_dn(&text);
            assert!(
                ldap3::parse_filter(build_equals_any("cn", [extract_short_name(&text)])).is_ok()
            );
            if let Some(filter) = normalize_filter(&text) {
                find_compared_values(&filter, "memberof");
            }
        });
    }

    #[test]
    fn special_characters_in_a_value_are_escaped() {
        let filter = build_equals_any("member", [r"cn=a\, *)(b"]);
        assert_eq!(filter, r"(|(member=cn=a\5c, \2a\29\28b))");
    }

    #[test]
    fn compared_values_are_unescaped_and_an_extensible_match_has_none() {
        let filter = r"(&(cn=x)(!(MemberOf=cn=a\5c,b))(memberOf:1.2.840.113556.1.4.1941:=cn=c))";
        assert_eq!(find_compared_values(filter, "memberof"), [Some(r"cn=a\,b".to_owned()), None]);
    }
}
