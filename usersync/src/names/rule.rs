//! One `s/PATTERN/REPLACEMENT/` rule, with the semantics of Java's `Matcher.replaceAll`.

use fancy_regex::Regex;

use super::pattern::compile_java_pattern;

/// The maximum length of a rule's result. Without a limit, rules that each multiply the length of a
/// name would exhaust the memory.
const MAX_RESULT_BYTES: usize = 1 << 16;

/// A compiled pattern and its replacement.
#[derive(Debug)]
pub struct MappingRule {
    pattern: Regex,
    replacement: Vec<ReplacementToken>,
}

#[derive(Debug)]
enum ReplacementToken {
    Literal(char),
    /// The text of the capture group with this index.
    CaptureGroup(usize),
}

/// The result of [`split_rules`].
#[derive(Debug, PartialEq)]
pub struct RuleTexts<'a> {
    /// The pattern and the replacement of each rule.
    pub rules: Vec<(&'a str, &'a str)>,
    /// Whether the value contains text outside the rules.
    pub has_extra_text: bool,
}

/// Finds the rules in `setting_value`, whose parts are delimited by `separator`.
pub fn split_rules(setting_value: &str, separator: char) -> RuleTexts<'_> {
    let rule_prefix = format!("s{separator}");
    let mut rules = Vec::new();
    let mut has_extra_text = false;
    let mut remaining_text = setting_value;
    while let Some((before_rule, rule_text)) = remaining_text.split_once(&rule_prefix) {
        let mut parts = rule_text.splitn(3, separator);
        let (Some(pattern), Some(replacement), Some(after_rule)) =
            (parts.next(), parts.next(), parts.next())
        else {
            break;
        };
        rules.push((pattern, replacement));
        has_extra_text |= !before_rule.is_empty();
        remaining_text = after_rule.strip_prefix('g').unwrap_or(after_rule);
    }
    RuleTexts { rules, has_extra_text: has_extra_text || !remaining_text.is_empty() }
}

impl MappingRule {
    /// Compiles `pattern` and `replacement`, both in Java's syntax.
    pub fn new(pattern: &str, replacement: &str) -> Result<Self, String> {
        let regex = compile_java_pattern(pattern)
            .map_err(|error| format!("the pattern {pattern} is not valid: {error}"))?;
        let tokens = parse_replacement(replacement, &regex)
            .map_err(|error| format!("the replacement {replacement} is not valid: {error}"))?;
        Ok(Self { pattern: regex, replacement: tokens })
    }

    /// Replaces every match in `name`. As in Java, and unlike [`Regex::replace_all`], this includes
    /// an empty match that directly follows another match.
    pub fn replace_all(&self, name: &str) -> Result<String, String> {
        let mut replaced_name = String::new();
        let mut copied_length = 0;
        let mut search_offset = 0;
        while search_offset <= name.len()
            && let Some(captures) = self
                .pattern
                .captures_from_pos(name, search_offset)
                .map_err(|error| error.to_string())?
            && let Some(full_match) = captures.get(0)
        {
            replaced_name.push_str(&name[copied_length..full_match.start()]);
            for token in &self.replacement {
                match *token {
                    ReplacementToken::Literal(c) => replaced_name.push(c),
                    ReplacementToken::CaptureGroup(index) => {
                        replaced_name
                            .push_str(captures.get(index).map_or("", |group| group.as_str()));
                    }
                }
            }
            if replaced_name.len() > MAX_RESULT_BYTES {
                return Err(format!("its result is longer than {MAX_RESULT_BYTES} bytes"));
            }
            copied_length = full_match.end();
            search_offset = full_match.end();
            if full_match.range().is_empty() {
                search_offset += name[search_offset..].chars().next().map_or(1, char::len_utf8);
            }
        }
        Ok(replaced_name + &name[copied_length..])
    }
}

/// Parses `replacement`, and resolves its `$1` and `${name}` references against `pattern`.
fn parse_replacement(replacement: &str, pattern: &Regex) -> Result<Vec<ReplacementToken>, String> {
    let parse_digit = |c: &char| c.to_digit(10).map(|digit| digit as usize);
    let mut tokens = Vec::new();
    let mut chars = replacement.chars().peekable();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '\\' => ReplacementToken::Literal(chars.next().ok_or("it ends with a backslash")?),
            '$' if chars.next_if_eq(&'{').is_some() => {
                let group_name: String = chars.by_ref().take_while(|c| *c != '}').collect();
                let group_index =
                    pattern.capture_names().position(|group| group == Some(&group_name));
                let group_index =
                    group_index.ok_or(format!("the pattern has no group named {group_name}"))?;
                ReplacementToken::CaptureGroup(group_index)
            }
            '$' => {
                let first_digit = chars.next().as_ref().and_then(parse_digit);
                let mut group_index =
                    first_digit.ok_or(r"$ needs a group number; for a literal $, write \$")?;
                if group_index >= pattern.captures_len() {
                    return Err(format!("the pattern has no group {group_index}"));
                }
                // A further digit extends `group_index` only if the result is also a valid group
                // number.
                while let Some(digit) = chars.peek().and_then(parse_digit)
                    && group_index * 10 + digit < pattern.captures_len()
                {
                    group_index = group_index * 10 + digit;
                    chars.next();
                }
                ReplacementToken::CaptureGroup(group_index)
            }
            c => ReplacementToken::Literal(c),
        });
    }
    Ok(tokens)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line has a pattern, a replacement, a name, and the result of `String.replaceAll` on
    /// Java 17.
    const JAVA_TEST_CASES: &str = include_str!("java-replacements.tsv");

    #[test]
    fn results_equal_those_of_java_replace_all() {
        for line in JAVA_TEST_CASES.lines() {
            let [pattern, replacement, name, expected] = line.split('\t').collect::<Vec<_>>()[..]
            else {
                panic!("expected four tab-separated fields in {line:?}");
            };
            let result =
                MappingRule::new(pattern, replacement).map(|rule| rule.replace_all(name).unwrap());
            assert_eq!(result.as_deref().unwrap_or("(error)"), expected, "{line}: {result:?}");
        }
    }

    #[test]
    fn split_rules_finds_every_rule_and_detects_extra_text() {
        for (setting_value, separator, rules, has_extra_text) in [
            ("s/a/b/g", '/', vec![("a", "b")], false),
            ("s#a/b##", '#', vec![("a/b", "")], false),
            ("s/a/b/g, s/c//i", '/', vec![("a", "b"), ("c", "")], true),
            ("s/a/b", '/', vec![], true),
        ] {
            assert_eq!(split_rules(setting_value, separator), RuleTexts { rules, has_extra_text });
        }
    }
}
