//! Shared helpers for the unit tests of this crate.

mod formats;
mod layers;
#[cfg(feature = "legacy-ciphers")]
mod secrets;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{Settings, SettingsArgs, SettingsError};

/// A temporary directory of settings files.
struct ConfDirectory(TempDir);

impl ConfDirectory {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> &Path {
        TempDir::path(&self.0)
    }

    fn write_file(&self, file_name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(file_name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }
}

fn load_paths(paths: &[PathBuf]) -> Result<Settings, SettingsError> {
    SettingsArgs { config: paths.to_vec(), ..SettingsArgs::default() }
        .load_with_environment(&[], [])
}

fn load_file(file_name: &str, content: impl AsRef<[u8]>) -> Result<Settings, SettingsError> {
    load_paths(&[ConfDirectory::new().write_file(file_name, content)])
}

/// Builds a site file with one property per line, starting at line 2.
fn build_site_xml(pairs: &[(&str, &str)]) -> String {
    let format_property = |(key, value): &(&str, &str)| {
        format!("<property><name>{key}</name><value>{value}</value></property>\n")
    };
    format!(
        "<configuration>\n{}</configuration>\n",
        pairs.iter().map(format_property).collect::<String>()
    )
}

fn build_variables(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// The secret in all test inputs. No error message may contain it.
const SECRET: &str = "hunter2";

/// Asserts that `result` is an error that contains each of `expected_fragments` and not [`SECRET`].
#[track_caller]
fn assert_rejected(result: Result<impl Debug, SettingsError>, expected_fragments: &[&str]) {
    let message = result.unwrap_err().to_string();
    for fragment in expected_fragments {
        assert!(message.contains(fragment), "{fragment:?} is not in {message:?}");
    }
    assert!(!message.contains(SECRET), "{message:?} contains the secret");
}
