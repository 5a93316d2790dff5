//! Finds settings that are present but have no effect, for the `check` command.

use std::collections::BTreeSet;

use crate::values::to_variable_name;
use crate::{Settings, ranger};

/// The maximum edit distance between an unused key and the key that is suggested for it.
const MAX_SUGGESTION_DISTANCE: usize = 2;

impl Settings {
    /// Describes the settings that have not been looked up so far: one message for each probable
    /// typo, and one message for all other unused keys. Keys for which `is_known` returns true are
    /// omitted.
    pub fn describe_unused_keys(
        &self,
        program: &str,
        is_known: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let accessed_keys = self.lock_accessed_keys().clone();
        let mut messages = Vec::new();
        let mut keys_without_suggestion = Vec::new();
        for key in self.find_unused_keys(program, &accessed_keys) {
            if is_known(key) {
                continue;
            }
            match self.suggest_unset_key(key, &accessed_keys) {
                Some(suggested_key) => {
                    messages.push(format!("{key} has no effect; did you mean {suggested_key}?"));
                }
                None => keys_without_suggestion.push(key),
            }
        }
        if !keys_without_suggestion.is_empty() {
            messages.push(format!("unused keys: {}", keys_without_suggestion.join(", ")));
        }
        messages
    }

    /// Returns one message for each `*-env*` script in a conf directory, and for `JAVA_OPTS`, that
    /// sets security-related Java system properties.
    pub fn describe_java_options(&self) -> Vec<String> {
        let java_opts = self.environment.get("JAVA_OPTS").map(|entry| entry.value.as_str());
        let is_set = |key: &str| self.get(key).is_some();
        ranger::describe_java_options(&self.conf_directories, java_opts, is_set)
    }

    /// Returns the keys and `program`'s environment variables that have a value and are not in
    /// `accessed_keys`.
    fn find_unused_keys(&self, program: &str, accessed_keys: &BTreeSet<String>) -> BTreeSet<&str> {
        let accessed_variables: BTreeSet<_> =
            accessed_keys.iter().map(|key| to_variable_name(key)).collect();
        let variable_prefix = to_variable_name(&ranger::build_program_prefix(program));
        let variable_entries = self.environment.iter().filter(|(variable_name, _)| {
            to_variable_name(variable_name).starts_with(&variable_prefix)
                && !accessed_variables.contains(*variable_name)
        });
        // A name without a dot is not a key. It may be the continuation of a multi-line secret.
        let key_entries = self.overrides.iter().chain(&self.files).filter(|(key, entry)| {
            key.contains('.') && !ranger::is_shared_file_origin(&entry.origin)
        });
        key_entries
            .chain(variable_entries)
            .filter(|(_, entry)| !matches!(entry.value.trim(), "" | ranger::EMPTY_PLACEHOLDER))
            .map(|(key, _)| key.as_str())
            .filter(|key| !accessed_keys.contains(*key))
            .collect()
    }

    /// Returns the unset key in `accessed_keys` with the smallest edit distance to `unused_key`.
    fn suggest_unset_key<'a>(
        &self,
        unused_key: &str,
        accessed_keys: &'a BTreeSet<String>,
    ) -> Option<&'a String> {
        let compute_distance = |candidate_key: &&String| {
            strsim::damerau_levenshtein(&unused_key.to_lowercase(), &candidate_key.to_lowercase())
        };
        accessed_keys
            .iter()
            .filter(|candidate_key| self.get_untracked(candidate_key).is_none())
            .min_by_key(compute_distance)
            .filter(|nearest_key| compute_distance(nearest_key) <= MAX_SUGGESTION_DISTANCE)
    }
}
