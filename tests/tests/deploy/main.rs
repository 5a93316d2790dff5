//! Tests of the files shipped with the programs: sample settings, systemd units and the package
//! layout.

mod layout;
mod samples;

use std::path::{Path, PathBuf};

/// Returns the absolute path of `relative_path` in the repository.
fn get_source_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative_path)
}

/// Returns the paths in `directory`, and asserts that it is not empty.
fn list_directory(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let paths: Vec<_> =
        directory.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} is empty", directory.as_ref().display());
    paths
}
