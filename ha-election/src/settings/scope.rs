//! [`ServiceScope`]: typed access to the `<name>.server.ha.*` keys of one service.

use std::fmt::Display;

use ha_config::values::{parse_flag, split_list, trim_non_blank};
use ha_config::{Settings, SettingsError};
use secrecy::SecretString;

use super::keys::{self, KeyDefinition};
use super::references::{ExpansionMode, expand_references};
use super::service_name::{list_key_prefixes, parse_identifier, resolve_service_name};
use super::validation::{check_election_prefix, check_unknown_keys};

/// The settings, with the service name that qualifies each [`KeyDefinition`].
pub(super) struct ServiceScope<'a> {
    pub settings: &'a Settings,
    pub service_name: String,
}

impl<'a> ServiceScope<'a> {
    /// Resolves the service name, and rejects HA keys that would be silently ignored.
    pub fn from_settings(settings: &'a Settings) -> Result<Self, SettingsError> {
        let prefixes = list_key_prefixes(settings);
        let service_name = resolve_service_name(settings, &prefixes)?;
        check_unknown_keys(settings, &service_name)?;
        check_election_prefix(settings, &service_name, &prefixes)?;
        Ok(Self { settings, service_name })
    }

    /// Returns `<service_name>.server.ha.<key_name>`.
    pub fn qualify_key(&self, key_name: &str) -> String {
        keys::qualify_key(&self.service_name, key_name)
    }

    pub fn build_error(&self, key: &KeyDefinition, message: impl Display) -> SettingsError {
        self.settings.invalid(&self.qualify_key(key.name), message)
    }

    /// Applies `parser` to the expanded value of `key`, or else to its default.
    pub fn read_optional<T, E: Display>(
        &self,
        key: &KeyDefinition,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, SettingsError> {
        self.read_for_id(key, "", parser)
    }

    /// Applies `parser` to the expanded value of the per-instance `key` for instance `id`, or else
    /// to its default.
    pub fn read_for_id<T, E: Display>(
        &self,
        key: &KeyDefinition,
        id: &str,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, SettingsError> {
        let qualified_key = self.qualify_key(&key.format_for_id(id));
        let value = self.read_expanded(&qualified_key, key.expansion)?;
        self.settings.parse_value(&qualified_key, value.as_deref().or(key.default), parser)
    }

    /// Applies `parser` to the expanded value of `key`, or else to its default. Fails if `key` has
    /// neither.
    pub fn read_required<T, E: Display>(
        &self,
        key: &KeyDefinition,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, SettingsError> {
        self.read_optional(key, parser)?.ok_or_else(|| self.build_error(key, "not set"))
    }

    pub fn read_string(&self, key: &KeyDefinition) -> Result<Option<String>, SettingsError> {
        self.read_optional(key, str::parse)
    }

    /// Reads the value of `key`, or the content of the file that `<key>.file` names.
    pub fn read_secret(&self, key: &KeyDefinition) -> Result<Option<SecretString>, SettingsError> {
        let value = self.read_string(key)?;
        self.settings.read_secret_or_file(&self.qualify_key(key.name), value.as_deref())
    }

    /// Returns the expanded, trimmed value of `qualified_key`, or `None` if the value is blank.
    pub fn read_expanded(
        &self,
        qualified_key: &str,
        expansion: ExpansionMode,
    ) -> Result<Option<String>, SettingsError> {
        let settings = self.settings;
        let value = settings.parse_value(qualified_key, settings.get(qualified_key), |value| {
            expand_references(settings, value, expansion)
        })?;
        Ok(value.as_deref().and_then(trim_non_blank).map(str::to_owned))
    }

    pub fn read_ids(&self) -> Result<Vec<String>, SettingsError> {
        Ok(self.read_optional(keys::IDS, parse_id_list)?.unwrap_or_default())
    }

    /// Returns the value of `enabled`, which defaults to whether `ids` lists at least two ids.
    pub fn is_ha_enabled(&self) -> Result<bool, SettingsError> {
        if let Some(is_enabled) = self.read_optional(keys::ENABLED, parse_flag)? {
            return Ok(is_enabled);
        }
        let is_enabled = self.read_ids()?.len() > 1;
        if !is_enabled && self.read_string(keys::CONNECT)?.is_some() {
            let message = format!(
                "set with fewer than two ids, which leaves HA off and every host active; \
                 list the instances in {}, or set {} to true or false",
                self.qualify_key(keys::IDS.name),
                self.qualify_key(keys::ENABLED.name),
            );
            return Err(self.build_error(keys::CONNECT, message));
        }
        Ok(is_enabled)
    }
}

fn parse_id_list(list: &str) -> Result<Vec<String>, String> {
    let mut ids = Vec::new();
    for item in split_list(list) {
        let id = parse_identifier(item)?;
        if ids.contains(&id) {
            return Err(format!("lists {id} twice; give each instance a unique id"));
        }
        ids.push(id);
    }
    Ok(ids)
}
