//! Helpers for the settings keys under `ranger.usersync.`.

use ha_core::{Settings, SettingsError};

/// Prepends `ranger.usersync.` to `suffix`.
pub fn qualify_key(suffix: &str) -> String {
    format!("ranger.usersync.{suffix}")
}

/// Fails if `key` is set to a Java class that is not one of `built_in_classes`.
pub fn reject_custom_class(
    settings: &Settings,
    key: &str,
    built_in_classes: &[&str],
) -> Result<(), SettingsError> {
    match settings.get(key) {
        Some(class) if !built_in_classes.contains(&class) => {
            Err(settings.invalid(key, format!("cannot run the Java class {class}; clear this key")))
        }
        _ => Ok(()),
    }
}

/// Builds settings from `(key, value)` pairs whose keys omit the prefix `ranger.usersync.`.
#[cfg(test)]
pub fn build_test_settings(pairs: &[(&str, &str)]) -> Settings {
    Settings::from_pairs(pairs.iter().map(|(suffix, value)| (qualify_key(suffix), *value)))
}
