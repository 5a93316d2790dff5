//! Expands `${...}` references in `atlas-application.properties`, as Atlas does.

use std::collections::HashMap;

use crate::formats::Assignment;

pub(crate) const ATLAS_FILE_NAME: &str = "atlas-application.properties";

/// The maximum number of references expanded in one value. The limit terminates the expansion of a
/// value that refers to itself.
const MAX_REFERENCE_COUNT: usize = 32;
/// A value longer than this limit is neither expanded further nor substituted into another value.
const MAX_VALUE_BYTES: usize = 4096;

/// Replaces `${key}` with the value of `key` in `assignments`, and `${env:NAME}` with that
/// environment variable. Other references are left unchanged.
pub(crate) fn expand_atlas_references(assignments: &mut [Assignment]) {
    let values_by_key: HashMap<_, _> = assignments
        .iter()
        .map(|assignment| (assignment.key.clone(), assignment.value.clone()))
        .collect();
    let resolve_reference = |reference_name: &str| match reference_name.strip_prefix("env:") {
        Some(variable_name) => std::env::var(variable_name).ok(),
        None => values_by_key
            .get(reference_name)
            .filter(|value| value.len() <= MAX_VALUE_BYTES)
            .cloned(),
    };
    for Assignment { value, .. } in assignments {
        let mut search_start = 0;
        for _ in 0..MAX_REFERENCE_COUNT {
            if value.len() > MAX_VALUE_BYTES {
                break;
            }
            let Some(offset) = value[search_start..].find("${") else { break };
            let reference_start = search_start + offset;
            let Some(reference_end) =
                value[reference_start..].find('}').map(|offset| reference_start + offset)
            else {
                break;
            };
            match resolve_reference(&value[reference_start + 2..reference_end]) {
                Some(replacement) => {
                    value.replace_range(reference_start..=reference_end, &replacement)
                }
                None => search_start = reference_end,
            }
        }
    }
}
