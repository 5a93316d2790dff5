//! Determines the service name, which is the `<name>` in `<name>.server.ha.*`.

use std::collections::BTreeMap;

use ha_config::values::to_variable_name;
use ha_config::{SERVICE_NAME_KEY, Settings, SettingsError};

use super::keys::HA_INFIX;
use super::references::{ExpansionMode, expand_references};

const MAX_IDENTIFIER_BYTES: usize = 100;

/// Lists each `<name>` that has HA keys. A name that occurs only in UPPER_SNAKE_CASE variables is
/// converted to Ranger's style, lower case with hyphens.
pub(super) fn list_key_prefixes(settings: &Settings) -> Vec<String> {
    let variable_infix = to_variable_name(HA_INFIX);
    // `prefixes` is keyed by the UPPER_SNAKE_CASE form, so that the prefix of a dotted key replaces
    // the prefix converted from a variable.
    let mut prefixes = BTreeMap::new();
    for variable_name in settings.list_snake_case_variables() {
        if let Some((prefix, _)) = variable_name.split_once(&variable_infix) {
            prefixes.insert(prefix.to_owned(), prefix.to_ascii_lowercase().replace('_', "-"));
        }
    }
    for key in settings.list_dotted_keys() {
        if let Some((prefix, _)) = key.split_once(HA_INFIX) {
            prefixes.insert(to_variable_name(prefix), prefix.to_owned());
        }
    }
    prefixes.into_values().collect()
}

/// Returns `--name`, or else the operator's `ranger.service.name`, or else the only element of
/// `prefixes`, or else the program's default for `ranger.service.name`.
pub(super) fn resolve_service_name(
    settings: &Settings,
    prefixes: &[String],
) -> Result<String, SettingsError> {
    if let Some(service_name) = settings.name_option() {
        return parse_identifier(service_name)
            .map_err(|error| SettingsError::from_location("--name", error));
    }
    let configured_name =
        settings.parse_value(SERVICE_NAME_KEY, settings.get(SERVICE_NAME_KEY), |value| {
            parse_identifier(&expand_references(settings, value, ExpansionMode::Full)?)
        })?;
    match (configured_name, prefixes) {
        (Some(service_name), _) if settings.is_set_by_operator(SERVICE_NAME_KEY) => {
            Ok(service_name)
        }
        (_, [prefix]) => {
            parse_identifier(prefix).map_err(|error| SettingsError::from_location(prefix, error))
        }
        (Some(default_name), _) => Ok(default_name),
        // Ranger falls back to the string `ranger.service.name` as the service name.
        (None, []) => Ok(SERVICE_NAME_KEY.to_owned()),
        (None, _) => {
            let choices = prefixes.join(" or ");
            let message =
                format!("not set, and HA keys have several prefixes; add --name {choices}");
            Err(settings.invalid(SERVICE_NAME_KEY, message))
        }
    }
}

/// Parses a service name or an instance id. These become parts of keys, file names and znode paths.
pub(super) fn parse_identifier(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.:@".contains(c);
    let is_empty_or_dots = text.chars().all(|c| c == '.');
    if text.len() > MAX_IDENTIFIER_BYTES || is_empty_or_dots || !text.chars().all(is_allowed) {
        return Err(format!(
            "write a name as up to {MAX_IDENTIFIER_BYTES} letters, digits and -_.:@"
        ));
    }
    Ok(text.to_owned())
}
