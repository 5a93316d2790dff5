//! The registry of source types, which creates the sources that the settings enable.

mod file;
mod interface;
mod kafka;
mod rest;

use ha_core::{Settings, SettingsError};

pub use self::interface::{PlanContext, Source};
use crate::config::{self, SOURCE_PREFIX};

/// All source types. `plan`, `check` and a cycle's warnings list the sources in this order, and a
/// cycle syncs them in this order after the streaming sources.
#[rustfmt::skip]
const SOURCE_TYPES: &[SourceType] = &[
    SourceType { key_suffix: "file", java_class: Some(file::JAVA_CLASS), create: file::create_source },
    SourceType { key_suffix: "atlas", java_class: Some(kafka::JAVA_CLASS), create: kafka::create_source },
    SourceType { key_suffix: "atlasrest", java_class: Some(rest::JAVA_CLASS), create: rest::create_source },
];

struct SourceType {
    /// `ranger.tagsync.source.<key_suffix>` enables the source.
    key_suffix: &'static str,
    /// The class in Ranger's TagSync that the source replaces, which `<key_suffix>.class` may name.
    java_class: Option<&'static str>,
    create: SourceConstructor,
}

/// Creates a source from its settings. The constructor runs before the guard forks, so it must not
/// start a thread.
type SourceConstructor =
    fn(settings: &Settings, has_other_sources: bool) -> Result<Box<dyn Source>, SettingsError>;

/// Creates the sources that `settings` enable, in the order of `SOURCE_TYPES`.
pub fn create_enabled_sources(settings: &Settings) -> Result<Vec<Box<dyn Source>>, SettingsError> {
    config::reject_custom_classes(settings, is_built_in_source)?;
    let mut enabled_types = Vec::new();
    for source_type in SOURCE_TYPES {
        if config::is_source_enabled(settings, source_type.key_suffix)? {
            enabled_types.push(source_type);
        }
    }
    let has_other_sources = enabled_types.len() > 1;
    enabled_types
        .iter()
        .map(|source_type| (source_type.create)(settings, has_other_sources))
        .collect()
}

fn is_built_in_source(key_suffix: &str, java_class: &str) -> bool {
    SOURCE_TYPES.iter().any(|source_type| {
        source_type.key_suffix == key_suffix && source_type.java_class == Some(java_class)
    })
}

/// Returns the warning that no source is enabled, with the keys that enable one.
pub fn format_no_source_warning() -> String {
    let suffixes: Vec<_> = SOURCE_TYPES.iter().map(|source_type| source_type.key_suffix).collect();
    let (last_suffix, other_suffixes) = suffixes.split_last().expect("SOURCE_TYPES is not empty");
    format!(
        "No source is enabled; set {SOURCE_PREFIX}{} or .{last_suffix}",
        other_suffixes.join(", .")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_names_match_the_keys_in_stored_memos() {
        assert_eq!([file::NAME, rest::NAME], ["file", "rest"]);
    }

    #[test]
    fn the_no_source_warning_lists_every_key() {
        let expected = "No source is enabled; set ranger.tagsync.source.file, .atlas or .atlasrest";
        assert_eq!(format_no_source_warning(), expected);
    }
}
