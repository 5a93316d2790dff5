//! Ranger's key names and placeholder values.

use std::path::{Path, PathBuf};

/// The key whose value is the service name, unless `--name` is given.
pub const SERVICE_NAME_KEY: &str = "ranger.service.name";

/// Lower-case suffixes of Ranger's keys whose values have an embedded password.
pub(crate) const SECRET_KEY_SUFFIXES: [&str; 2] = [".zookeeper.auth", ".jaas.config"];

/// The value that the installers write for a key that has no value.
pub(crate) const EMPTY_PLACEHOLDER: &str = "_";

/// Returns the prefix of the keys of `program`, such as `ranger.usersync.`.
pub(crate) fn build_program_prefix(program: &str) -> String {
    format!("ranger.{program}.")
}

/// Whether `value` is what an installer writes for a secret that it moved to a credential store.
pub(crate) fn is_secret_placeholder(value: &str) -> bool {
    matches!(value, EMPTY_PLACEHOLDER | "crypted")
}

/// Whether `secret`, read from a credential store, counts as unset: it is blank or `none`.
pub(crate) fn is_unset_stored_secret(secret: &str) -> bool {
    let secret = secret.trim();
    secret.is_empty() || secret.eq_ignore_ascii_case("none")
}

/// Resolves the `path` of a credential store as Ranger does: relative to the root directory.
pub(crate) fn resolve_store_path(path: &str) -> PathBuf {
    Path::new("/").join(path)
}
