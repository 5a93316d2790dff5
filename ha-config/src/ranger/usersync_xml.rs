//! The rules of Java UserSync's XML loader, which differ from Hadoop's.

use crate::formats::Assignment;
use crate::formats::xml::Property;

const USERSYNC_KEY_PREFIXES: [&str; 2] = ["ranger.usersync.", "ranger-ugsync."];

/// Whether `properties` contain a UserSync key. The rules depend on the file's content and not on
/// the running program, so that `hactl` reads the same values as the daemon.
pub(crate) fn is_usersync_file(properties: &[Property]) -> bool {
    properties.iter().any(|property| {
        USERSYNC_KEY_PREFIXES.iter().any(|prefix| property.assignment.key.starts_with(prefix))
    })
}

/// Converts `properties` to assignments with trimmed values. Keeps empty values, so that they
/// override earlier files, and ignores `final`.
pub(crate) fn apply_usersync_rules(properties: Vec<Property>) -> Vec<Assignment> {
    properties
        .into_iter()
        .map(|Property { assignment, .. }| Assignment {
            value: assignment.value.trim().to_owned(),
            ..assignment
        })
        .collect()
}
