//! Mapping a name in the source to its name in Admin: trim, convert case, apply rules, validate.

mod pattern;
mod rule;

use ha_core::{Settings, SettingsError};
use indexmap::IndexMap;
use tracing::warn;

use crate::item::{ItemKind, SkippedItem};
use crate::keys::{qualify_key, reject_custom_class};
use rule::MappingRule;

/// The maximum length of a mapped name, in characters. Admin stores a longer group name, but then
/// never responds to a request that adds a member.
const MAX_NAME_LENGTH: usize = 767;

/// The characters that cannot be the rule separator. Ranger inserts the separator into a regular
/// expression unescaped, so each of these characters breaks every rule.
const INVALID_SEPARATORS: &str = r"\|$^+*?.()[{";

const BUILT_IN_HANDLER_CLASSES: [&str; 2] =
    ["org.apache.ranger.usergroupsync.RegEx", "org.apache.ranger.ugsyncutil.transform.RegEx"];

#[derive(Debug)]
enum CaseConversion {
    None,
    Lower,
    Upper,
}

/// Maps the names of one kind of item: users or groups.
#[derive(Debug)]
pub struct NameMapper {
    kind: ItemKind,
    case_conversion: CaseConversion,
    rules: Vec<MappingRule>,
    /// `name.validation.enabled`.
    validates_names: bool,
}

impl NameMapper {
    /// Parses the settings for `kind`, which is [`ItemKind::User`] or [`ItemKind::Group`].
    pub fn from_settings(settings: &Settings, kind: ItemKind) -> Result<Self, SettingsError> {
        let handler_key = qualify_key(&format!("mapping.{kind}name.handler"));
        reject_custom_class(settings, &handler_key, &BUILT_IN_HANDLER_CLASSES)?;
        let case_key = qualify_key(&format!("ldap.{kind}name.caseconversion"));
        let case_value = settings.raw(&case_key).unwrap_or("none").trim().to_lowercase();
        let case_conversion = match case_value.as_str() {
            "none" => CaseConversion::None,
            "lower" => CaseConversion::Lower,
            "upper" => CaseConversion::Upper,
            _ => {
                warn!("{case_key} is {case_value:?}, which is treated as upper, as in Ranger");
                CaseConversion::Upper
            }
        };
        let validates_names =
            settings.flag(&qualify_key("name.validation.enabled"))?.unwrap_or(false);
        Ok(Self { kind, case_conversion, rules: read_rules(settings, kind)?, validates_names })
    }

    /// The kind of item whose names this maps.
    pub fn kind(&self) -> ItemKind {
        self.kind
    }

    /// Returns the name in Admin for `source_name`, or the reason why the entry is skipped.
    pub fn map_name(&self, source_name: &str) -> Result<Box<str>, Box<SkippedItem>> {
        let skip_entry = |reason: &str| SkippedItem::new(self.kind, source_name, reason);
        let trimmed_name = source_name.trim_matches(|c| c <= ' ');
        let mut mapped_name = match self.case_conversion {
            CaseConversion::None => trimmed_name.to_owned(),
            CaseConversion::Lower => trimmed_name.to_lowercase(),
            CaseConversion::Upper => trimmed_name.to_uppercase(),
        };
        for rule in &self.rules {
            mapped_name = rule
                .replace_all(&mapped_name)
                .map_err(|error| skip_entry(&format!("a mapping rule failed: {error}")))?;
        }
        let skipped_item = if mapped_name.trim().is_empty() {
            skip_entry("its name is blank").mark_intentional()
        } else if self.validates_names && !is_valid_name(&mapped_name) {
            skip_entry("its name does not pass name validation").mark_intentional()
        } else if mapped_name.eq_ignore_ascii_case("null") || mapped_name.contains('\0') {
            skip_entry("Admin cannot store this name")
        } else if mapped_name.contains(|c: char| c.is_control() && !c.is_whitespace()) {
            skip_entry("its name has a control character")
        } else if mapped_name.contains(char::REPLACEMENT_CHARACTER) {
            skip_entry("its name is not UTF-8 text")
        } else if mapped_name.chars().count() > MAX_NAME_LENGTH {
            skip_entry(&format!("its name is longer than {MAX_NAME_LENGTH} characters"))
        } else {
            return Ok(mapped_name.into());
        };
        Err(Box::new(skipped_item))
    }
}

/// Whether `name` passes Ranger's name validation.
fn is_valid_name(name: &str) -> bool {
    let is_word_character =
        |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '\u{c0}'..='\u{17f}');
    let mut chars = name.chars();
    chars.next().is_some_and(is_word_character)
        && !chars.as_str().is_empty()
        && chars.all(|c| is_word_character(c) || " \t\n\x0b\x0c\r,.-+/@=".contains(c))
}

/// Reads `mapping.KINDname.regex`, then its suffixes `.1`, `.2` and so on until one is missing.
fn read_rules(settings: &Settings, kind: ItemKind) -> Result<Vec<MappingRule>, SettingsError> {
    let base_key = qualify_key(&format!("mapping.{kind}name.regex"));
    let numbered_keys = (1..).map(|number| format!("{base_key}.{number}"));
    let rule_keys: Vec<_> = std::iter::once(base_key.clone())
        .chain(numbered_keys)
        .take_while(|key| settings.raw(key).is_some())
        .collect();
    let ignored_count = settings.keys_under(&base_key).count().saturating_sub(rule_keys.len());
    if ignored_count > 0 {
        warn!("{ignored_count} rules under {base_key} are ignored, after a gap in the numbering");
    }

    // A repeated pattern keeps the index of its first occurrence, with the last replacement.
    let mut rules_by_pattern = IndexMap::new();
    for key in &rule_keys {
        let rule_texts =
            rule::split_rules(settings.get(key).unwrap_or(""), read_separator(settings)?);
        if rule_texts.has_extra_text {
            warn!("{key} contains text that is not an s/PATTERN/REPLACEMENT/ rule; it is ignored");
        }
        for (pattern, replacement) in rule_texts.rules {
            if !pattern.is_empty() {
                let rule = MappingRule::new(pattern, replacement);
                rules_by_pattern
                    .insert(pattern, rule.map_err(|error| settings.invalid(key, error))?);
            }
        }
    }
    Ok(rules_by_pattern.into_values().collect())
}

fn read_separator(settings: &Settings) -> Result<char, SettingsError> {
    let separator_key = qualify_key("mapping.regex.separator");
    match settings.get(&separator_key).unwrap_or("/").parse() {
        Ok(separator) if !INVALID_SEPARATORS.contains(separator) => Ok(separator),
        _ => Err(settings.invalid(
            &separator_key,
            format!(
                "must be one character other than {INVALID_SEPARATORS}, such as #; Ranger applies \
                 no rule with this separator, so applying the rules would rename users"
            ),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::build_test_settings;
    use crate::roles::RoleRules;

    fn create_mapper(pairs: &[(&str, &str)]) -> Result<NameMapper, String> {
        NameMapper::from_settings(&build_test_settings(pairs), ItemKind::User)
            .map_err(|error| error.to_string())
    }

    /// The mapped name, or the reason why `source_name` is skipped.
    fn map_name(pairs: &[(&str, &str)], source_name: &str) -> String {
        let mapping_result = create_mapper(pairs).unwrap().map_name(source_name);
        mapping_result.map_or_else(|skipped_item| skipped_item.reason, String::from)
    }

    #[test]
    fn case_is_converted_after_trimming_and_before_the_rules() {
        let lower_case_setting = ("ldap.username.caseconversion", "Lower");
        assert_eq!(map_name(&[], " Mira\t"), "Mira");
        assert_eq!(
            map_name(&[lower_case_setting, ("mapping.username.regex", "s/^m/X/")], " MIRA"),
            "Xira"
        );
        assert_eq!(map_name(&[("ldap.username.caseconversion", "")], "strauß"), "STRAUSS");
    }

    #[test]
    fn rules_require_the_base_key_and_a_repeated_pattern_keeps_its_index() {
        assert_eq!(map_name(&[("mapping.username.regex.1", "s/a/b/")], "a"), "a");
        let rules = [
            ("mapping.username.regex", "s/a/x/"),
            ("mapping.username.regex.1", "s/b/c/"),
            ("mapping.username.regex.2", "s/a/b/"),
        ];
        assert_eq!(map_name(&rules, "a"), "c");
    }

    #[test]
    fn names_that_admin_cannot_process_are_skipped() {
        assert_eq!(map_name(&[("mapping.username.regex", "s/.*//")], "a"), "its name is blank");
        assert_eq!(map_name(&[], "NULL"), "Admin cannot store this name");
        assert_eq!(map_name(&[], "a\0b"), "Admin cannot store this name");
        assert_eq!(map_name(&[], "\x1b[32mann\x1b[0m"), "its name has a control character");
        assert_eq!(map_name(&[], &"é".repeat(767)), "é".repeat(767));
        assert_eq!(map_name(&[], &"é".repeat(768)), "its name is longer than 767 characters");
    }

    #[test]
    fn a_name_is_skipped_if_a_rule_exceeds_the_backtrack_or_length_limit() {
        let rules = [("mapping.username.regex", r"s/(a+)+\1b//")];
        assert!(map_name(&rules, &"a".repeat(60)).starts_with("a mapping rule failed"));
        let rules = [("mapping.username.regex", "s/(?=(.*))/$1/ s/(?=(.+))/$1/")];
        assert!(map_name(&rules, &"a".repeat(60)).ends_with("longer than 65536 bytes"));
    }

    /// The first line of the input is a name. The rest is parsed as mapping rules and as role
    /// rules.
    #[test]
    fn fuzz_rules() {
        ha_fuzz::run_fuzz_target("rules", |bytes| {
            let text = String::from_utf8_lossy(bytes);
            let (source_name, rules) = text.split_once('\n').unwrap_or(("mira", &text));
            let keys = ["mapping.username.regex", "group.based.role.assignment.rules"];
            let settings = build_test_settings(&keys.map(|key| (key, rules)));
            _ = RoleRules::from_settings(&settings);
            if let Ok(mapper) = NameMapper::from_settings(&settings, ItemKind::User)
                && let Ok(name) = mapper.map_name(source_name)
            {
                assert!(!name.trim().is_empty() && name.chars().count() <= MAX_NAME_LENGTH);
            }
        });
    }

    #[test]
    fn an_invalid_separator_pattern_or_handler_is_rejected() {
        let get_error = |pairs: &[_]| create_mapper(pairs).unwrap_err();
        let pairs = [("mapping.regex.separator", "|"), ("mapping.username.regex", "s|a|b|")];
        assert!(get_error(&pairs).contains("mapping.regex.separator"));
        assert!(create_mapper(&pairs[..1]).is_ok());
        assert!(get_error(&[("mapping.username.regex", "s/(/b/")]).contains("the pattern ("));
        assert!(get_error(&[("mapping.username.handler", "com.example.Mine")]).contains("handler"));
    }
}
