//! Expands `${key}` and `${env.NAME}` references in the values of HA keys.

use ha_config::Settings;

const MAX_SUBSTITUTIONS: usize = 20;
const ENVIRONMENT_PREFIX: &str = "env.";

/// Which `${...}` references are expanded in a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExpansionMode {
    /// Expands both `${key}` and `${env.NAME}`.
    Full,
    /// Expands only `${env.NAME}`. Used for secrets, which may contain a literal `${...}`.
    EnvironmentOnly,
    /// Expands no reference. Used for commands, whose variables the shell expands.
    Disabled,
}

/// Expands the references in `value` as Hadoop does, except that an unresolved reference is an
/// error.
pub(super) fn expand_references(
    settings: &Settings,
    value: &str,
    expansion: ExpansionMode,
) -> Result<String, String> {
    let mut value = value.to_owned();
    for _ in 0..=MAX_SUBSTITUTIONS {
        let Some((start_offset, reference_name)) = find_reference(&value, expansion) else {
            return Ok(value);
        };
        let replacement = match reference_name.strip_prefix(ENVIRONMENT_PREFIX) {
            Some(expression) => resolve_variable(expression),
            None => settings.raw(reference_name).map(str::to_owned),
        };
        let replacement = replacement.ok_or_else(|| match expansion {
            // `reference_name` is part of a secret, so it is not quoted.
            ExpansionMode::EnvironmentOnly => {
                "refers to an environment variable that is not set".to_owned()
            }
            _ => format!("refers to ${{{reference_name}}}, which is not set"),
        })?;
        value.replace_range(
            start_offset..start_offset + reference_name.len() + "${}".len(),
            &replacement,
        );
    }
    Err(format!(
        "needs over {MAX_SUBSTITUTIONS} substitutions of ${{...}}; check for a circular reference"
    ))
}

/// Returns the byte offset and the name of the first reference in `value` that `expansion` allows.
fn find_reference(value: &str, expansion: ExpansionMode) -> Option<(usize, &str)> {
    value.match_indices("${").find_map(|(start_offset, _)| {
        let text_after_brace = &value[start_offset + 2..];
        let (reference_name, text_after_name) =
            text_after_brace.split_at(text_after_brace.find([' ', '$', '}'])?);
        let is_allowed = match expansion {
            ExpansionMode::Full => true,
            ExpansionMode::EnvironmentOnly => reference_name.starts_with(ENVIRONMENT_PREFIX),
            ExpansionMode::Disabled => false,
        };
        (is_allowed && !reference_name.is_empty() && text_after_name.starts_with('}'))
            .then_some((start_offset, reference_name))
    })
}

/// Evaluates `expression`, which is `NAME`, `NAME-fallback` (the fallback applies if the variable
/// is unset) or `NAME:-fallback` (it applies if the variable is unset or empty).
fn resolve_variable(expression: &str) -> Option<String> {
    let Some((variable_name, fallback)) = expression.split_once('-') else {
        return std::env::var(expression).ok();
    };
    let value = match variable_name.strip_suffix(':') {
        Some(variable_name) => std::env::var(variable_name).ok().filter(|value| !value.is_empty()),
        None => std::env::var(variable_name).ok(),
    };
    Some(value.unwrap_or_else(|| fallback.to_owned()))
}
