//! Namespaces for one rig. Its network links, packet filters, mounts and processes are invisible
//! outside the namespaces, and are removed on any exit of the rig.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

/// The shell remains PID 1, to reap orphans.
const INIT_SCRIPT: &str = r#"mount -t tmpfs scratch "$TMPDIR" && "$@"; exit"#;

/// A sandbox command, to which the caller appends a program and its arguments. Temporary files are
/// on a tmpfs at `temp_directory`, so that disk latency adds no fault.
pub fn build_command(temp_directory: &Path) -> Result<Command> {
    fs::create_dir_all(temp_directory)?;
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare"]);
    if !geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc"]);
    command.args(["sh", "-c", INIT_SCRIPT, "init"]).env("TMPDIR", temp_directory);
    // On Debian, `ip` and `nft` are not on an unprivileged user's PATH.
    command.env("PATH", std::env::var("PATH")? + ":/usr/sbin:/sbin");
    Ok(command)
}

/// Fails with the reason if this machine does not support the sandbox.
pub fn check_support() -> Result<()> {
    let temp_directory = tempfile::tempdir()?;
    let probe_script = "ip link add hub type bridge && ip link add one type veth \
                        peer name other && \
                        nft add table bridge probe";
    let output = build_command(temp_directory.path())?.args(["sh", "-c", probe_script]).output();
    let output = output.context("util-linux is not installed")?;
    let stderr_text = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "namespaces or nftables are unavailable: {}",
        stderr_text.trim()
    );
    Ok(())
}

/// Runs `command`, and panics with its standard error if it fails.
#[track_caller]
pub fn run_checked(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
