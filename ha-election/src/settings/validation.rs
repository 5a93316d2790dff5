//! Rejects misspelled HA keys and keys with the wrong prefix, which would be silently ignored.

use ha_config::{Settings, SettingsError};

use super::keys::{self, HA_INFIX, qualify_key};

/// The maximum edit distance at which an infix counts as a misspelling of `server.ha`.
const MAX_INFIX_DISTANCE: usize = 2;

/// Rejects an unknown key under `<service_name>.server.ha.`, and a known key whose `server.ha` is
/// misspelled. Keys with blank values are ignored.
pub(super) fn check_unknown_keys(
    settings: &Settings,
    service_name: &str,
) -> Result<(), SettingsError> {
    let service_prefix = format!("{service_name}.");
    let ha_prefix = qualify_key(service_name, "");
    for key in settings.keys_under(&service_prefix) {
        if settings.get_untracked(&key).is_none() {
            continue;
        }
        let suggested_key_name = match key.strip_prefix(&ha_prefix) {
            Some(key_name) if keys::is_known_key(key_name) => continue,
            Some(key_name) => keys::suggest_key(key_name),
            None => match strip_misspelled_infix(&key[service_prefix.len()..]) {
                Some(key_name) => Some(key_name.to_owned()),
                None => continue,
            },
        };
        let hint = match suggested_key_name {
            Some(key_name) => format!("did you mean {ha_prefix}{key_name}?"),
            None => "docs/settings.md lists the keys".to_owned(),
        };
        return Err(settings.invalid(&key, format_args!("unknown key; {hint}")));
    }
    Ok(())
}

/// Rejects an election that is configured under one of `prefixes` but not under `service_name`.
/// That would leave HA disabled and every instance active.
pub(super) fn check_election_prefix(
    settings: &Settings,
    service_name: &str,
    prefixes: &[String],
) -> Result<(), SettingsError> {
    if find_election_key(settings, service_name).is_some() {
        return Ok(());
    }
    for prefix in prefixes {
        if let Some(key) = find_election_key(settings, prefix) {
            let message = format!(
                "this service is named {service_name}, and no election is configured for it; \
                 start the keys with {service_name}{HA_INFIX}, add --name {prefix}, or set \
                 {service_name}{HA_INFIX}enabled to false"
            );
            return Err(settings.invalid(&key, message));
        }
    }
    Ok(())
}

/// Returns the first key under `prefix` that is set and that decides whether HA is enabled.
fn find_election_key(settings: &Settings, prefix: &str) -> Option<String> {
    [keys::CONNECT, keys::ENABLED, keys::IDS]
        .iter()
        .map(|key| qualify_key(prefix, key.name))
        .find(|key| settings.get(key).is_some())
}

/// If `suffix` is a misspelling of `server.ha.` followed by a known key name, returns that name.
fn strip_misspelled_infix(suffix: &str) -> Option<&str> {
    suffix.match_indices('.').find_map(|(dot_offset, _)| {
        let infix = suffix[..dot_offset].to_ascii_lowercase();
        let key_name = &suffix[dot_offset + 1..];
        let is_similar =
            infix == "ha" || strsim::damerau_levenshtein(&infix, "server.ha") <= MAX_INFIX_DISTANCE;
        (is_similar && keys::is_known_key(key_name)).then_some(key_name)
    })
}
