//! The sources of users and groups, and the table that selects one from the settings.

mod audit_details;
mod file;
mod interface;
mod ldap;
mod lines;
mod listing;
mod origin;
mod unix;

use ha_core::{Settings, SettingsError};

pub use self::audit_details::AuditDetails;
pub use self::interface::{IntervalLimits, Source, TermReader};
pub use self::listing::{EntriesByFullName, SourceEntry, SourceListing};
pub use self::origin::{FULL_NAME_ATTRIBUTE, LDAP_URL_ATTRIBUTE, SyncOrigin};
use crate::keys::qualify_key;

/// Every source. To add one, write a module that implements [`Source`], and add a line here.
const SOURCE_TYPES: &[SourceType] = &[
    SourceType { name: "ldap", java_class: Some(ldap::JAVA_CLASS), create: ldap::create_source },
    SourceType { name: "unix", java_class: Some(unix::JAVA_CLASS), create: unix::create_source },
    SourceType { name: "file", java_class: Some(file::JAVA_CLASS), create: file::create_source },
];

/// The setting values that select a source, and its constructor.
struct SourceType {
    /// The value of `sync.source`, ignoring case.
    name: &'static str,
    /// The class of the equivalent source in Ranger's UserSync, which is accepted instead of
    /// `name`.
    java_class: Option<&'static str>,
    /// Creates the source from its settings. The constructor runs before the guard forks, so it
    /// must not start a thread.
    create: fn(&Settings) -> Result<Box<dyn Source>, SettingsError>,
}

/// Creates the source that `source.impl.class` selects or, if that is not set, `sync.source`.
pub fn create_source(settings: &Settings) -> Result<Box<dyn Source>, SettingsError> {
    let class_key = qualify_key("source.impl.class");
    let source_key =
        if settings.get(&class_key).is_some() { class_key } else { qualify_key("sync.source") };
    let valid_names = format_source_names();
    let configured_source = settings.require(&source_key, &valid_names)?;
    let source_type = SOURCE_TYPES.iter().find(|source_type| {
        configured_source.eq_ignore_ascii_case(source_type.name)
            || source_type.java_class == Some(configured_source)
    });
    match source_type {
        Some(source_type) => (source_type.create)(settings),
        None => Err(settings.invalid(
            &source_key,
            format!("unknown source {configured_source}; write {valid_names}"),
        )),
    }
}

/// The names in [`SOURCE_TYPES`], in the form `a, b or c`.
fn format_source_names() -> String {
    let names: Vec<_> = SOURCE_TYPES.iter().map(|source_type| source_type.name).collect();
    let (last_name, other_names) = names.split_last().expect("SOURCE_TYPES is not empty");
    format!("{} or {last_name}", other_names.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keys::build_test_settings;

    /// The `syncSource` of the source that `pairs` select, or the error message.
    fn select_source(pairs: &[(&str, &str)]) -> String {
        match create_source(&build_test_settings(pairs)) {
            Ok(source) => source.origin().sync_source.to_owned(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_source_is_selected_by_name_or_java_class_and_the_class_key_takes_precedence() {
        assert_eq!(select_source(&[("sync.source", "UNIX")]), "Unix");
        let file_class = ("source.impl.class", file::JAVA_CLASS);
        let pairs = [("sync.source", "unix"), file_class, ("filesource.file", "users.csv")];
        assert_eq!(select_source(&pairs), "File");
    }

    #[test]
    fn the_error_for_a_missing_or_unknown_source_lists_every_source() {
        for pairs in [&[][..], &[("sync.source", "nis")]] {
            let error = select_source(pairs);
            assert!(error.contains("ranger.usersync.sync.source"), "{error}");
            assert!(
                SOURCE_TYPES.iter().all(|source_type| error.contains(source_type.name)),
                "{error}"
            );
        }
    }
}
