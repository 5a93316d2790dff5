//! The settings that all sources share.

use std::time::Duration;

use ha_core::{Settings, SettingsError};
use ranger_client::ClientProfile;

/// The keys and defaults of the Ranger Admin client.
pub const ADMIN_PROFILE: ClientProfile = ClientProfile {
    program: "tagsync",
    urls_key: "ranger.tagsync.dest.ranger.endpoint",
    prefix: "ranger.tagsync.dest.ranger",
    default_user: "rangertagsync",
    store_key: "ranger.tagsync.keystore.filename",
    default_alias: "tagadmin.user.password",
};

/// The default value of each key that the settings files may omit.
pub const DEFAULTS: &[(&str, &str)] =
    &[("ranger.service.name", "ranger-tagsync"), (ADMIN_PROFILE.urls_key, "http://localhost:6080")];

/// The prefix of the keys that enable and configure sources.
pub const SOURCE_PREFIX: &str = "ranger.tagsync.source.";

const SINK_CLASS_KEY: &str = "ranger.tagsync.dest.ranger.impl.class";
const BUILT_IN_SINK_CLASSES: [&str; 2] =
    ["ranger", "org.apache.ranger.tagsync.sink.tagadmin.TagAdminRESTSink"];

/// Whether `ranger.tagsync.source.<key_suffix>` enables a source.
pub fn is_source_enabled(settings: &Settings, key_suffix: &str) -> Result<bool, SettingsError> {
    let key = format!("{SOURCE_PREFIX}{key_suffix}");
    match settings.get(&key).map(str::to_ascii_lowercase).as_deref() {
        Some("true" | "enable" | "enabled") => Ok(true),
        None | Some("false" | "disable" | "disabled") => Ok(false),
        Some(_) => Err(settings.invalid(&key, "expected true or false")),
    }
}

/// Rejects settings that name a custom Java class as the sink or as an enabled source.
///
/// `is_built_in_source` receives a source's key suffix and the class that is configured for it.
pub fn reject_custom_classes(
    settings: &Settings,
    is_built_in_source: impl Fn(&str, &str) -> bool,
) -> Result<(), SettingsError> {
    let message = "names a custom Java class, which this program cannot load; remove this key";
    if settings.get(SINK_CLASS_KEY).is_some_and(|class| !BUILT_IN_SINK_CLASSES.contains(&class)) {
        return Err(settings.invalid(SINK_CLASS_KEY, message));
    }
    for key in settings.keys_under(SOURCE_PREFIX) {
        let Some(key_suffix) = key[SOURCE_PREFIX.len()..].strip_suffix(".class") else { continue };
        if settings.get(&key).is_some_and(|class| !is_built_in_source(key_suffix, class))
            && is_source_enabled(settings, key_suffix)?
        {
            return Err(settings.invalid(&key, message));
        }
    }
    Ok(())
}

/// Reads the interval or timeout in `key`, in milliseconds, and raises it to at least 100 ms. If
/// `key` is not set, the value is `default_ms`.
pub fn read_duration(
    settings: &Settings,
    key: &str,
    default_ms: u64,
) -> Result<Duration, SettingsError> {
    let duration = settings.millis(key)?.unwrap_or(Duration::from_millis(default_ms));
    Ok(duration.clamp(Duration::from_millis(100), Duration::from_secs(u32::MAX.into())))
}
