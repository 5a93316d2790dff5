//! [`Settings`]: key lookup across the layers, with typed getters.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::error::SettingsError;
use crate::formats::{self, SourceText};
use crate::layer::{Layer, LayerEntry, build_layer};
use crate::loader;
use crate::values::{
    parse_flag, parse_millis, parse_number, split_list, to_variable_name, trim_non_blank,
};

/// All settings of one program. The `Debug` output contains no values.
#[derive(Clone, Default)]
pub struct Settings {
    pub(crate) name: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) overrides: Layer,
    /// The environment variables, keyed by name. UPPER_SNAKE_CASE loses a key's case and
    /// punctuation, so a variable can be matched to a key only at lookup.
    pub(crate) environment: Layer,
    pub(crate) files: Layer,
    pub(crate) defaults: Layer,
    /// The `--config` paths that are directories.
    pub(crate) conf_directories: Vec<PathBuf>,
    /// Every key that has been looked up. Shared between clones.
    pub(crate) accessed_keys: Arc<Mutex<BTreeSet<String>>>,
}

impl Settings {
    /// Creates settings from `pairs` only, for programs with their own configuration system.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { overrides: build_layer("settings", pairs), ..Self::default() }
    }

    /// Returns the trimmed value of `key`, or `None` if it is unset or blank. `${...}` is not
    /// expanded.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.raw(key).and_then(trim_non_blank)
    }

    /// Returns the untrimmed value of `key`: `Some("")` if the key is present but empty.
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.access_entry(key).map(|entry| entry.value.as_str())
    }

    /// Returns the value of `key`, or an error that ends in "write `expected_format`".
    pub fn require(&self, key: &str, expected_format: &str) -> Result<&str, SettingsError> {
        self.get(key).ok_or_else(|| self.invalid(key, format!("not set; write {expected_format}")))
    }

    /// Parses the value of `key` as `true` or `false`, case-insensitively.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, SettingsError> {
        self.parse_value(key, self.get(key), parse_flag)
    }

    /// Parses the value of `key` as a decimal number, or a hexadecimal one with the prefix `0x`.
    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>, SettingsError> {
        self.parse_value(key, self.get(key), parse_number)
    }

    /// Parses the value of `key` as a non-negative integer number of milliseconds.
    pub fn millis(&self, key: &str) -> Result<Option<Duration>, SettingsError> {
        self.parse_value(key, self.get(key), parse_millis)
    }

    /// Splits the value of `key` at commas, and returns the trimmed, non-blank items.
    pub fn list(&self, key: &str) -> Vec<&str> {
        split_list(self.get(key).unwrap_or_default()).collect()
    }

    /// Returns the keys that start with `prefix`, sorted, including those with blank values.
    ///
    /// For a key that only an UPPER_SNAKE_CASE variable sets, the part after `prefix` is returned
    /// in lower case with dots. [`get`](Self::get) accepts that form.
    pub fn keys_under(&self, prefix: &str) -> impl Iterator<Item = String> + use<> {
        let dotted_keys = self.list_dotted_keys().filter(|key| key.starts_with(prefix));
        let mut keys: BTreeSet<String> = dotted_keys.map(str::to_owned).collect();
        let covered_variables: BTreeSet<_> = keys.iter().map(|key| to_variable_name(key)).collect();
        let variable_prefix = to_variable_name(prefix);
        for variable_name in self.list_snake_case_variables() {
            if let Some(suffix) = variable_name.strip_prefix(&variable_prefix)
                && !covered_variables.contains(variable_name)
            {
                keys.insert(format!("{prefix}{}", suffix.to_ascii_lowercase().replace('_', ".")));
            }
        }
        keys.into_iter()
    }

    /// Returns the value of `key` as a path, resolved by [`resolve_path`](Self::resolve_path).
    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.get(key).map(|value| self.resolve_path(key, value))
    }

    /// Returns a copy that also contains the file at `path`, which overrides the earlier files.
    pub fn with_file(&self, path: &Path) -> Result<Self, SettingsError> {
        let mut settings = self.clone();
        settings.files.extend(loader::load_files(&[path.to_owned()], None)?);
        Ok(settings)
    }

    /// Creates an error about `key`. It starts with the key's origin if the key is set.
    pub fn invalid(&self, key: &str, message: impl Display) -> SettingsError {
        match self.access_entry(key) {
            Some(entry) => {
                SettingsError::from_location(format_args!("{}: {key}", entry.origin), message)
            }
            None => SettingsError::from_location(key, message),
        }
    }

    /// The value of `--name`.
    pub fn name_option(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The value of `--id`.
    pub fn id_option(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Whether a layer other than the program's defaults sets `key`, even to a blank value.
    pub fn is_set_by_operator(&self, key: &str) -> bool {
        self.find_operator_entry(key).is_some()
    }

    /// Whether the environment has the UPPER_SNAKE_CASE variable for `key`.
    pub fn has_variable_for(&self, key: &str) -> bool {
        self.environment.contains_key(&to_variable_name(key))
    }

    /// Returns the trimmed, non-blank value of `key`. Unlike [`get`](Self::get), it ignores the
    /// program's defaults and does not mark `key` as used.
    pub fn get_untracked(&self, key: &str) -> Option<&str> {
        self.find_operator_entry(key).and_then(|entry| trim_non_blank(&entry.value))
    }

    /// Lists the keys of all layers. Environment variables count only if their name contains a dot.
    pub fn list_dotted_keys(&self) -> impl Iterator<Item = &str> {
        let variables = self.environment.keys().filter(|variable_name| variable_name.contains('.'));
        let layers = [&self.overrides, &self.files, &self.defaults];
        layers.into_iter().flat_map(Layer::keys).chain(variables).map(String::as_str)
    }

    /// Lists the names of the environment variables that are in UPPER_SNAKE_CASE.
    pub fn list_snake_case_variables(&self) -> impl Iterator<Item = &str> {
        self.environment
            .keys()
            .map(String::as_str)
            .filter(|variable_name| to_variable_name(variable_name) == *variable_name)
    }

    /// Resolves `path`, which is part of the value of `key`.
    ///
    /// A relative `path` is resolved against systemd's `$CREDENTIALS_DIRECTORY` or the working
    /// directory if it exists there, and otherwise against the directory of the file that sets
    /// `key`.
    pub fn resolve_path(&self, key: &str, path: &str) -> PathBuf {
        let credentials_directory = self.environment.get("CREDENTIALS_DIRECTORY");
        let credential_path = credentials_directory.map(|entry| Path::new(&entry.value).join(path));
        let mut candidate_paths = credential_path.into_iter().chain([PathBuf::from(path)]);
        candidate_paths
            .find(|candidate_path| candidate_path.exists())
            .unwrap_or_else(|| self.get_origin_directory(key).join(path))
    }

    /// Reads the file at `path`, enforcing the file size limit. Errors refer to `key`.
    pub fn read_file(&self, key: &str, path: &Path) -> Result<Vec<u8>, SettingsError> {
        formats::read_limited_file(path).map_err(|error| {
            self.invalid(key, format!("{} cannot be read: {error}", path.display()))
        })
    }

    /// Reads `path` with [`read_file`](Self::read_file), and decodes the file as UTF-8 or according
    /// to its byte-order mark. Line endings are normalized to `\n`.
    pub fn read_text(&self, key: &str, path: &Path) -> Result<String, SettingsError> {
        Ok(SourceText::decode_utf8(path, &self.read_file(key, path)?)?.content)
    }

    /// Returns the directory of the file that set `key`, or an empty path if no file set it.
    pub fn get_origin_directory(&self, key: &str) -> &Path {
        // The `:line` of an origin belongs to its last path component, and a label such as `--set`
        // has an empty parent.
        self.access_entry(key)
            .and_then(|entry| Path::new(&entry.origin).parent())
            .unwrap_or(Path::new(""))
    }

    /// Applies `parser` to `value`, and reports a failure as an error about `key`.
    pub fn parse_value<T, E: Display>(
        &self,
        key: &str,
        value: Option<&str>,
        parser: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, SettingsError> {
        value.map(parser).transpose().map_err(|error| self.invalid(key, error))
    }

    pub(crate) fn lock_accessed_keys(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.accessed_keys.lock().expect("the accessed_keys mutex is not poisoned")
    }

    /// Looks up `key` in all layers, and records it in `accessed_keys`.
    fn access_entry(&self, key: &str) -> Option<&LayerEntry> {
        self.lock_accessed_keys().insert(key.to_owned());
        self.find_operator_entry(key).or_else(|| self.defaults.get(key))
    }

    /// Looks up `key` in all layers except `defaults`.
    fn find_operator_entry(&self, key: &str) -> Option<&LayerEntry> {
        // A key without a dot, such as `path`, would match an unrelated variable.
        let find_variable =
            |variable_name: &str| self.environment.get(variable_name).filter(|_| key.contains('.'));
        self.overrides
            .get(key)
            .or_else(|| find_variable(key))
            .or_else(|| find_variable(&to_variable_name(key)))
            .or_else(|| self.files.get(key))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: BTreeSet<&str> = self.list_dotted_keys().collect();
        f.debug_struct("Settings").field("keys", &keys).finish_non_exhaustive()
    }
}
