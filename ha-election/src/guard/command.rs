//! Runs a child process as the work of a term.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use crate::clock::BootInstant;
use crate::lease::{Lease, LeaseError};
use crate::process::descendants::{self, MARKER_VARIABLE, ProcessTreeId};
use crate::process::kernel::{self, SignalOnClose};
use crate::runtime_file::RuntimeStateFile;

/// Runs `command` under `lease`, and returns only when it and all of its descendants are dead.
///
/// The command gets `HA_SERVER_ID` and `HA_FENCING_TOKEN` in its environment. When it exits, its
/// remaining descendants are killed. When the lease is cancelled, all of its processes get SIGTERM,
/// then SIGKILL shortly before the deadline, and the result is [`LeaseError::Ended`].
///
/// It requires a `ha_core::Service`, and treats every child of this process as part of the command:
/// spawn no other child while it runs.
pub async fn supervise(lease: &Lease, mut command: Command) -> anyhow::Result<ExitStatus> {
    let state_file = lease
        .state_file()
        .context("supervise requires a guard process: run the election with ha_core::Service")?;
    let store_process_tree = |process_tree| {
        state_file
            .update_state(|runtime_state| runtime_state.process_tree = Some(process_tree))
            .map_err(LeaseError::RuntimeStateFile)
    };
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut sigchld = signal(SignalKind::child())?;

    let mut process_tree = ProcessTreeId::new()?;
    command
        .process_group(0)
        .env(MARKER_VARIABLE, &process_tree.marker)
        .env("HA_SERVER_ID", lease.server_id())
        .env("HA_FENCING_TOKEN", lease.token().to_string());
    kernel::kill_on_parent_exit(&mut command);
    store_process_tree(process_tree.clone())?;

    // The command counts as one write. `kill_on_drop` is declared later and so is dropped first,
    // which keeps the write in flight until every process is dead.
    let write = lease.begin_write()?;
    let kill_on_drop = KillDescendantsOnDrop(state_file.clone());
    let child_pid = match command.spawn() {
        Ok(child) => Pid::from_raw(child.id().cast_signed()),
        Err(error) => {
            write.finish();
            return Err(error).with_context(|| format!("cannot run {:?}", command.get_program()));
        }
    };
    let process_group = Pid::from_raw(-child_pid.as_raw());
    let _kill_group_on_exit = SignalOnClose::new(process_group, Signal::SIGKILL)?;
    process_tree.set_group(child_pid);
    store_process_tree(process_tree)?;

    loop {
        if let Some(exit_status) = find_exit_status(descendants::reap_children(), child_pid) {
            drop(kill_on_drop);
            if exit_status.success() {
                write.finish();
            }
            return Ok(exit_status);
        }
        tokio::select! {
            _ = sigchld.recv() => {}
            () = lease.cancelled() => break,
        }
    }

    request_termination(process_group);
    descendants::wait_for_quick_exits();
    for descendant in descendants::list_descendants()? {
        if descendant.pgrp != child_pid.as_raw() {
            request_termination(Pid::from_raw(descendant.pid));
        }
    }
    loop {
        descendants::reap_children();
        if descendants::list_descendants()?.is_empty() {
            break;
        }
        tokio::select! {
            _ = sigchld.recv() => {}
            () = lease.wait_for_kill_margin() => {
                tracing::warn!("Killing the command, because it has not exited before the lease's kill deadline");
                break;
            }
        }
    }
    Err(LeaseError::Ended.into())
}

/// Sends SIGTERM to `target_pid`, and then SIGCONT in case it is stopped.
fn request_termination(target_pid: Pid) {
    _ = kill(target_pid, Signal::SIGTERM);
    _ = kill(target_pid, Signal::SIGCONT);
}

fn find_exit_status(wait_statuses: Vec<WaitStatus>, child_pid: Pid) -> Option<ExitStatus> {
    wait_statuses.into_iter().find_map(|wait_status| match wait_status {
        WaitStatus::Exited(pid, code) if pid == child_pid => Some(ExitStatus::from_raw(code << 8)),
        WaitStatus::Signaled(pid, signal, _) if pid == child_pid => {
            Some(ExitStatus::from_raw(signal as i32))
        }
        _ => None,
    })
}

/// Kills the command's processes on drop, so that no return path of [`supervise`] leaks one.
struct KillDescendantsOnDrop(Arc<RuntimeStateFile>);

impl Drop for KillDescendantsOnDrop {
    fn drop(&mut self) {
        if let Err(error) =
            descendants::kill_descendants(BootInstant::now() + descendants::KILL_TIMEOUT)
        {
            // Returning would release leadership while a process may still write.
            panic!("cannot kill the command: {error}");
        }
        _ = self.0.update_state(|runtime_state| runtime_state.process_tree = None);
    }
}
