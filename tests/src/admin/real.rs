//! Locates a real Admin, and serializes the tests that use it.

use std::env;
use std::fs::File;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Returns the URL in the environment `variable` without trailing slashes, or `None` if it is
/// unset or empty.
pub(super) fn read_url_variable(variable: &str) -> Option<String> {
    let url = env::var(variable).ok().filter(|url| !url.is_empty())?;
    Some(url.trim_end_matches('/').to_owned())
}

/// Waits for the exclusive, cross-process lock on the Admin at `url`. Closing the returned file
/// releases the lock.
pub(super) fn lock_admin(url: &str) -> File {
    let file_name = format!("ha-tests-{}.lock", utf8_percent_encode(url, NON_ALPHANUMERIC));
    let file = File::create(env::temp_dir().join(file_name)).expect("create a lock file");
    file.lock().expect("acquire the Admin lock file");
    file
}
