//! Cleans up after a test process that runs no destructors, because it is killed or because it
//! exits with a shared server in a `static`.
//!
//! A shell waits for EOF on a pipe whose write end only this process holds. It then kills every
//! registered process group and removes the temporary files.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

const CLEANUP_SCRIPT: &str = r#"
read -r _
for group in "$1"/groups/*; do kill -s KILL -- "-${group##*/}"; done
rm -rf "$1" || { sleep 1; rm -rf "$1"; }
"#;

struct CleanupProcess {
    /// The parent of all temporary directories. `groups/` has one empty file per process group.
    dir: PathBuf,
    _shell: Child,
}

static CLEANUP_PROCESS: LazyLock<CleanupProcess> = LazyLock::new(|| {
    let dir = TempDir::with_prefix("ha-tests.").expect("create a temporary directory").keep();
    fs::create_dir(dir.join("groups")).expect("create the process group directory");
    let shell = Command::new("sh")
        .args(["-c", CLEANUP_SCRIPT, "cleanup"])
        .arg(&dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0) // Does not receive the SIGINT that Ctrl-C sends to the tests.
        .spawn()
        .expect("start sh");
    CleanupProcess { dir, _shell: shell }
});

/// Creates a private directory, which is removed when it is dropped or when this process exits.
pub fn create_temp_dir() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder.prefix("").tempdir_in(&CLEANUP_PROCESS.dir).expect("create a temporary directory")
}

/// Until this value is dropped, the process group is killed if the test process exits.
pub(crate) struct ProcessGroupRegistration(PathBuf);

impl ProcessGroupRegistration {
    pub(crate) fn new(group_id: u32) -> Self {
        let marker_path = CLEANUP_PROCESS.dir.join("groups").join(group_id.to_string());
        fs::write(&marker_path, "").expect("register a process group");
        Self(marker_path)
    }
}

impl Drop for ProcessGroupRegistration {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
