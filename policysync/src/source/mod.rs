//! Selects and creates the policy source that the settings configure.

mod admin;
mod interface;

use ha_core::{Settings, SettingsError};

pub use self::interface::Source;

/// One implementation of [`Source`].
struct SourceType {
    /// The settings key that, if set, selects this source type.
    key: &'static str,
    /// Reads the source's settings. Runs before the guard forks, so it must not start a thread.
    create: fn(&Settings) -> Result<Box<dyn Source>, SettingsError>,
}

/// All source types. The first type is the default, and reports its missing key if no key is set.
#[rustfmt::skip]
const SOURCE_TYPES: &[SourceType] = &[
    SourceType { key: admin::ENDPOINT_KEY, create: admin::create_source },
];

/// Creates the source whose key is set. Fails if the keys of several types are set.
pub fn create_source(settings: &Settings) -> Result<Box<dyn Source>, SettingsError> {
    let mut configured_types =
        SOURCE_TYPES.iter().filter(|source_type| settings.get(source_type.key).is_some());
    let selected_type = configured_types.next().unwrap_or(&SOURCE_TYPES[0]);
    if let Some(conflicting_type) = configured_types.next() {
        let reason = format!("cannot be combined with {}; set only one source", selected_type.key);
        return Err(settings.invalid(conflicting_type.key, reason));
    }
    (selected_type.create)(settings)
}
